"""Find inequalities and sums among numeric columns, and enforce them in drawn rows."""

from collections import Counter
from collections.abc import Collection
from itertools import permutations
from typing import Any, TypedDict

import numpy as np
from scipy.linalg import solve_triangular

from skdigest._inputs import Schema
from skdigest.generative._category_constraints import MAX_COLUMNS, MIN_SURPRISAL
from skdigest.generative._privacy import compute_private_quantiles

# Most pairs of columns are rejected on this many leading rows.
_N_SCREENING_ROWS = 50


class LinearConstraint(TypedDict):
    """Restricts ``column - sources @ weights`` to the range of ``residuals``.

    An inequality stores quantiles of the residual, and an equality its one value.
    """

    column: int
    sources: list[int]
    weights: list[float]
    residuals: np.ndarray


def find_linear_constraints(
    codes: np.ndarray, schema: Schema, excluded_columns: Collection[int]
) -> list[LinearConstraint]:
    """Return the constraints, ordered so that sources are final before their use."""
    binary_columns = []
    multivalued_columns = []
    for j in schema.numeric_columns.tolist()[:MAX_COLUMNS]:
        if j in excluded_columns:
            continue
        n_values = len(np.unique(codes[~np.isnan(codes[:, j]), j][:1000]))
        if n_values == 2:
            binary_columns.append(j)
        elif n_values > 2:
            multivalued_columns.append(j)
    multivalued_columns.sort(key=lambda j: np.nanmean(codes[:, j]))

    # A binary column may be a term of a sum, but is never computed from others.
    equalities = [
        constraint
        for constraint in _find_equalities(codes, binary_columns + multivalued_columns)
        if constraint["column"] in multivalued_columns
        and not find_violations([constraint], codes).any()
    ]
    dependent_columns = {constraint["column"] for constraint in equalities}
    free_columns = [j for j in multivalued_columns if j not in dependent_columns]
    return _find_inequalities(codes, free_columns, schema.kinds) + equalities


def _find_inequalities(
    codes: np.ndarray, columns: list[int], kinds: list[str]
) -> list[LinearConstraint]:
    """Find each column that is never below another, though their ranges overlap."""
    rng = np.random.default_rng(0)
    leading_rows = codes[:_N_SCREENING_ROWS]
    constraints = []
    for i, j in permutations(columns, 2):
        if (kinds[i] == "date") != (kinds[j] == "date"):
            continue
        if any(leading_rows[:, j] < leading_rows[:, i]):
            continue
        pairs = codes[:, [i, j]]
        lower, upper = pairs[~np.isnan(pairs).any(axis=1)].T
        n_shuffled_violations = np.sum(upper < rng.permutation(lower))
        is_ordered = (upper >= lower).all() and (upper > lower).any()
        if is_ordered and n_shuffled_violations >= MIN_SURPRISAL:
            residuals = compute_private_quantiles(upper - lower)
            constraints.append(
                LinearConstraint(
                    column=j, sources=[i], weights=[1.0], residuals=residuals
                )
            )
    # A column follows its lower bounds, and its tightest constraint is applied last.
    n_bounds = Counter(constraint["column"] for constraint in constraints)
    return sorted(
        constraints,
        key=lambda constraint: (
            n_bounds[constraint["column"]],
            -constraint["residuals"].mean(),
        ),
    )


def _find_equalities(codes: np.ndarray, columns: list[int]) -> list[LinearConstraint]:
    """Find each of ``columns`` that is an exact affine function of earlier ones."""
    columns, is_complete = _select_complete_cases(codes, columns)
    if not columns:
        return []
    rows = codes[is_complete][:, columns]
    mean = rows.mean(axis=0)
    full_factor: Any = np.linalg.qr(rows - mean, "r")
    basis: list[int] = []
    constraints = []
    for index, column in enumerate(columns):
        # The last diagonal entry is the residual norm of the regression on the basis.
        factor: Any = np.linalg.qr(full_factor[:, [*basis, index]], "r")
        column_norm = np.linalg.norm(factor[:, -1])
        if abs(factor[-1, -1]) > 1e-9 * column_norm:
            basis.append(index)
        elif column_norm:
            weights = solve_triangular(factor[:-1, :-1], factor[:-1, -1])
            term_norms = np.abs(weights) * np.linalg.norm(factor[:, :-1], axis=0)
            is_term = term_norms > 1e-7 * column_norm
            terms = np.array(basis)[is_term]
            weights = weights[is_term]
            constraints.append(
                LinearConstraint(
                    column=column,
                    sources=[columns[i] for i in terms],
                    weights=weights.tolist(),
                    residuals=np.array([mean[index] - mean[terms] @ weights]),
                )
            )
    return constraints


def _select_complete_cases(
    codes: np.ndarray, columns: list[int]
) -> tuple[list[int], np.ndarray]:
    """Return the columns that leave enough complete rows, and those rows' mask."""
    is_complete = np.ones(len(codes), bool)
    selected: set[int] = set()
    for j in sorted(columns, key=lambda j: np.isnan(codes[:, j]).sum()):
        remaining = is_complete & ~np.isnan(codes[:, j])
        if remaining.sum() > 2 * len(selected) + MIN_SURPRISAL:
            is_complete = remaining
            selected.add(j)
    return [j for j in columns if j in selected], is_complete


def enforce_linear_constraints(
    constraints: list[LinearConstraint], codes: np.ndarray, rng: np.random.Generator
) -> None:
    """Resample, in place, each value whose residual is outside the training range."""
    for constraint in constraints:
        column = codes[:, constraint["column"]]
        quantiles = constraint["residuals"]
        predicted = codes[:, constraint["sources"]] @ constraint["weights"]
        residuals = column - predicted
        is_outside = (residuals < quantiles[0]) | (residuals > quantiles[-1])
        new_residuals = rng.choice(quantiles, is_outside.sum())
        column[is_outside] = predicted[is_outside] + new_residuals


def find_violations(
    constraints: list[LinearConstraint], codes: np.ndarray
) -> np.ndarray:
    """Return the mask of the rows that violate an inequality or an equality."""
    is_violated = np.zeros(len(codes), bool)
    for constraint in constraints:
        sources = codes[:, constraint["sources"]]
        residuals = codes[:, constraint["column"]] - sources @ constraint["weights"]
        min_residual = constraint["residuals"][0]
        if len(constraint["residuals"]) > 1:
            is_strict = min_residual > 0
            is_violated |= (residuals < 0) | ((residuals == 0) & is_strict)
        else:
            magnitudes = np.abs(sources) @ np.abs(constraint["weights"])
            is_violated |= np.abs(residuals - min_residual) > 1e-6 * magnitudes + 1e-9
    return is_violated
