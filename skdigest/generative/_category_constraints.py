"""Find pairs of values that never occur together, and remove them from drawn rows."""

from itertools import combinations
from typing import TypedDict

import numpy as np

from skdigest._inputs import Schema
from skdigest.generative._privacy import MIN_COUNT

# A pattern is a constraint if its negative log-probability under independent columns
# exceeds this value.
MIN_SURPRISAL = 12
# Time and memory bounds: every pair of columns has a contingency table.
MAX_COLUMNS = 100
MAX_CELLS = 10**7
# The column index that stands for the class label.
_LABEL_COLUMN = -1


class CategoryConstraint(TypedDict):
    """The states of one column that are allowed, given those of earlier columns.

    A state is an index into ``values``, and the last state is "missing". A continuous
    column has no ``values``, and only the states "present" and "missing".
    """

    column: int
    is_number: bool
    values: np.ndarray
    frequencies: np.ndarray  # of each state
    allowed: dict[int, np.ndarray]  # by column: a mask (its states, these states)


def find_category_constraints(
    codes: np.ndarray, schema: Schema, labels: np.ndarray | None, n_classes: int
) -> list[CategoryConstraint]:
    """Return the constrained columns: the label, then by decreasing cardinality."""
    if len(codes) < MIN_SURPRISAL:
        return []
    constraints = []
    for j, levels in enumerate(schema.categories):
        values = None if levels is None else np.arange(len(levels))
        constraint = _describe_column(codes[:, j], j, values)
        if np.count_nonzero(constraint["frequencies"]) > 1:
            constraints.append(constraint)
    constraints.sort(key=lambda constraint: constraint["is_number"])
    constraints = constraints[:MAX_COLUMNS]
    constraints.sort(key=lambda constraint: -len(constraint["frequencies"]))
    states = {
        constraint["column"]: _to_states(
            codes[:, constraint["column"]], constraint["values"]
        )
        for constraint in constraints
    }
    if labels is not None:
        classes = np.arange(n_classes)
        constraints.insert(0, _describe_column(labels, _LABEL_COLUMN, classes))
        states[_LABEL_COLUMN] = labels

    constrained_columns = set()
    for first, second in combinations(constraints, 2):
        allowed = _find_allowed_pairs(
            states[first["column"]],
            states[second["column"]],
            first["frequencies"],
            second["frequencies"],
        )
        if allowed is not None:
            second["allowed"][first["column"]] = allowed
            constrained_columns |= {first["column"], second["column"]}
    return [
        constraint
        for constraint in constraints
        if constraint["column"] in constrained_columns
    ]


def _describe_column(
    column: np.ndarray, index: int, values: np.ndarray | None
) -> CategoryConstraint:
    """Return an empty constraint; ``values`` is None for a numeric column."""
    is_number = values is None
    if values is None:
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if (counts < MIN_COUNT).any():
            values = values[:0]
    n_states = max(len(values), 1) + 1
    state_counts = np.bincount(_to_states(column, values), minlength=n_states)
    return CategoryConstraint(
        column=index,
        is_number=is_number,
        values=values,
        frequencies=state_counts / len(column),
        allowed={},
    )


def _to_states(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of ``values``, or the last state for NaN."""
    midpoints = (values[1:] + values[:-1]) / 2
    missing_state = max(len(values), 1)
    return np.where(np.isnan(column), missing_state, midpoints.searchsorted(column))


def _find_allowed_pairs(
    first_states: np.ndarray,
    second_states: np.ndarray,
    first_frequencies: np.ndarray,
    second_frequencies: np.ndarray,
) -> np.ndarray | None:
    """Return the mask of the allowed pairs of states; None if all are allowed."""
    n_first = len(first_frequencies)
    n_second = len(second_frequencies)
    if n_first * n_second > MAX_CELLS:
        return None
    cells = first_states * n_second + second_states
    counts = np.bincount(cells, minlength=n_first * n_second).reshape(n_first, n_second)
    expected_counts = len(cells) * np.outer(first_frequencies, second_frequencies)
    allowed = (counts > 0) | (expected_counts < MIN_SURPRISAL)

    # Test the non-missing states for a functional dependency, as of country on city.
    observed = counts[:-1, :-1] > 0
    n_repeats = counts[:-1, :-1].sum() - observed.sum()
    marginals = (first_frequencies[:-1], second_frequencies[:-1])
    for axis, frequencies in enumerate(marginals):
        collision_entropy = -np.log(np.sum(frequencies**2) / frequencies.sum() ** 2)
        is_determined = observed.sum(axis).max() == 1
        if is_determined and n_repeats * collision_entropy > MIN_SURPRISAL:
            allowed[:-1, :-1] = observed | ~observed.any(axis, keepdims=True)
    return None if allowed.all() else np.asarray(allowed)


def enforce_category_constraints(
    constraints: list[CategoryConstraint],
    codes: np.ndarray,
    complete_codes: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Replace forbidden values in place; return the mask of rows with no allowed one.

    ``complete_codes`` supplies the value of a missing number that must be present.
    """
    states = {_LABEL_COLUMN: labels}
    is_infeasible = np.zeros(len(codes), bool)
    for constraint in constraints:
        j = constraint["column"]
        if j == _LABEL_COLUMN:
            continue
        values = constraint["values"]
        frequencies = constraint["frequencies"]
        states[j] = _to_states(codes[:, j], values)
        is_allowed = np.ones(len(codes), bool)
        for i, allowed in constraint["allowed"].items():
            is_allowed &= allowed[states[i], states[j]]
        violating = np.flatnonzero(~is_allowed)

        # Shape (n_violating, n_states).
        is_candidate = np.tile(frequencies > 0, (len(violating), 1))
        for i, allowed in constraint["allowed"].items():
            is_candidate &= allowed[states[i][violating]]
        # A category is drawn by frequency (Gumbel-max); a number moves to the nearest.
        scores = np.log(frequencies + 1e-300) + rng.gumbel(size=is_candidate.shape)
        if constraint["is_number"]:
            nearest = _to_states(complete_codes[violating, j], values)
            scores = -np.abs(np.arange(len(frequencies)) - nearest[:, None])
        states[j][violating] = np.where(is_candidate, scores, -np.inf).argmax(axis=1)
        is_infeasible[violating] |= ~is_candidate.any(axis=1)

        if len(values):
            codes[:, j] = np.append(values, np.nan)[states[j]]
        else:
            codes[:, j] = np.where(states[j], np.nan, complete_codes[:, j])
    return is_infeasible
