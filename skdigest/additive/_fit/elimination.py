"""Reduce a model to its best terms, by backward elimination.

Each term's held-out contribution is a column of a regression on the loss's quadratic
approximation. When a term is dropped, the coefficients of the others are refitted, so
of several correlated terms only the best is kept.
"""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.linalg.blas import dger

from skdigest.additive._fit.bags import Bags
from skdigest.additive._fit.purification import BaggedTable
from skdigest.additive._fit.terms import Features

# A term's coefficient has a Gaussian prior with mean 1 and this standard deviation.
PRIOR_SCALE = 0.5
# The held-out gradient is shrunk by this factor, as it also reflects sampling noise.
GRADIENT_SHRINKAGE = 0.4
# This bounds the time: any further optional main effects are dropped untested.
MAX_CANDIDATES = 600
_SCORES_PER_CHUNK = 2**20


class TermEliminator:
    """The regression on the contributions of ``terms``, which are sorted largest first.

    Optional main effects beyond the first ``max_candidates`` are dropped untested.
    """

    def __init__(
        self,
        bags: Bags,
        tables: Mapping[Features, BaggedTable],
        terms: list[Features],
        fixed: Collection[Features],
        max_candidates: int = 0,
    ) -> None:
        self._terms = _limit_candidates(
            terms, fixed, max(MAX_CANDIDATES, max_candidates)
        )
        self._fixed = fixed
        term_tables = [tables[term] for term in self._terms]
        self._gram, self._gradient = _build_normal_equations(bags, term_tables)
        by_bag = np.array([table.mean_squares[:-1] for table in term_tables])
        self._bag_scales = np.sqrt(
            by_bag / by_bag.mean(axis=1, keepdims=True).clip(1e-300)
        )

    def eliminate_terms(
        self,
        terms: Collection[Features],
        n_terms: int,
        slack: float = 0,
        bag: int | None = None,
    ) -> list[Features]:
        """Return at most ``n_terms`` of ``terms``, with the fixed ones.

        The main effects of every kept pair are kept. Further terms are dropped while
        their total cost is below ``slack`` dispersions. A ``bag`` uses the terms' sizes
        in that bag, and ignores the held-out gradient.
        """
        indices = np.flatnonzero([term in terms for term in self._terms])
        gram = self._gram[np.ix_(indices, indices)]
        gradient = self._gradient[indices]
        if bag is not None:
            scales = self._bag_scales[indices, bag]
            gram *= np.outer(scales, scales)
            gradient[:] = 0
        regression = _BackwardRegression(gram, gradient)
        candidates = [self._terms[index] for index in indices]
        return _drop_cheapest_terms(regression, candidates, self._fixed, n_terms, slack)


def _drop_cheapest_terms(
    regression: "_BackwardRegression",
    terms: list[Features],
    fixed: Collection[Features],
    n_terms: int,
    slack: float,
) -> list[Features]:
    is_optional = np.array([term not in fixed for term in terms], bool)
    term_indices = {term: index for index, term in enumerate(terms)}
    main_effects_by_pair = {}
    n_dependent_pairs = np.zeros(len(terms), int)
    for term, index in term_indices.items():
        if len(term) == 2:
            main_effects = [term_indices[(feature,)] for feature in term]
            main_effects_by_pair[index] = main_effects
            n_dependent_pairs[main_effects] += 1

    while True:
        can_drop = regression.is_active & is_optional & (n_dependent_pairs == 0)
        if not can_drop.any():
            break
        costs = np.where(can_drop, regression.compute_drop_costs(), np.inf)
        cheapest = int(costs.argmin())
        if regression.is_active.sum() <= n_terms:
            slack -= max(costs[cheapest], 0)
            if slack <= 0:
                break
        regression.drop_term(cheapest)
        n_dependent_pairs[main_effects_by_pair.get(cheapest, [])] -= 1
    return [terms[index] for index in np.flatnonzero(regression.is_active)]


def _limit_candidates(
    terms: list[Features], fixed: Collection[Features], max_candidates: int
) -> list[Features]:
    """Return ``terms`` with only the first ``max_candidates`` optional main effects."""
    paired = {(feature,) for term in terms if len(term) == 2 for feature in term}
    optional = [
        term
        for term in terms
        if len(term) == 1 and term not in paired and term not in fixed
    ]
    excluded = set(optional[max_candidates:])
    return [term for term in terms if term not in excluded]


def _build_normal_equations(
    bags: Bags, tables: list[BaggedTable]
) -> tuple[np.ndarray, np.ndarray]:
    """Return CᵀHC and the shrunk Cᵀg, both divided by the dispersion.

    C holds the tables' held-out contributions, H the hessians and g the gradients.
    """
    n_terms = len(tables)
    gram = np.zeros((n_terms, n_terms))
    term_gradients = np.zeros(n_terms)
    deviance_increases = np.zeros(n_terms)  # from dropping each term without a refit
    squared_gradient_sum = 0.0
    hessian_sum = 0.0
    chunk_size = _SCORES_PER_CHUNK // (n_terms * bags.n_outputs) + 100
    for start in range(0, bags.n_rows, chunk_size):
        rows = slice(start, start + chunk_size)
        y = bags.y[rows]
        weights = bags.weights[rows]
        scores = bags.get_held_out_scores(rows)
        losses = bags.loss.compute_losses(y, scores)

        contributions = np.zeros((n_terms, *scores.shape), np.float32)
        for index, table in enumerate(tables):
            contributions[index] = table.compute_held_out_scores(rows, bags.folds[rows])
            losses_without = bags.loss.compute_losses(y, scores - contributions[index])
            deviance_increases[index] += 2 * (losses_without - losses) @ weights

        derivatives = bags.loss.iter_derivatives(y, scores)
        for output, (gradient, hessian) in enumerate(derivatives):
            hessian = np.maximum(hessian, np.abs(gradient) / bags.max_step) * weights
            gradient = gradient * weights
            term_gradients += contributions[:, output] @ gradient
            scaled = contributions[:, output] * np.sqrt(hessian)
            gram += scaled @ scaled.T
            squared_gradient_sum += np.sum(gradient**2 / bags.counts[rows], dtype=float)
            hessian_sum += np.sum(hessian, dtype=float)

    if bags.loss.link != "identity":
        # A term that saturates its rows leaves no curvature there. So each is scaled
        # until the quadratic approximation gives the true cost of dropping it alone.
        ratios = (deviance_increases - 2 * term_gradients) / gram.diagonal().clip(1e-30)
        scales = np.sqrt(ratios.clip(0.5, 1e4))
        gram *= np.outer(scales, scales)
    dispersion = max(squared_gradient_sum / hessian_sum, 1e-14)
    return gram / dispersion, term_gradients / dispersion * GRADIENT_SHRINKAGE


class _BackwardRegression:
    """A ridge regression that drops terms by downdating its posterior covariance."""

    def __init__(self, gram: np.ndarray, gradient: np.ndarray) -> None:
        # float32 sums can leave the Gram matrix slightly indefinite.
        self._prior_precisions = PRIOR_SCALE**-2 + 1e-6 * gram.diagonal()
        self._covariance = np.linalg.inv(gram + np.diag(self._prior_precisions))
        self._coefficients = 1 + self._covariance @ gradient
        self.is_active = np.ones(len(gradient), bool)

    def compute_drop_costs(self) -> np.ndarray:
        """Return how much the deviance would increase without each term."""
        variances = np.where(self.is_active, self._covariance.diagonal(), 1)
        signed_squares = self._coefficients * np.abs(self._coefficients)
        return np.asarray(signed_squares / variances - self._prior_precisions)

    def drop_term(self, index: int) -> None:
        """Fix a term's coefficient at 0, and refit the others."""
        column = self._covariance[index].copy()
        self._coefficients -= column * (self._coefficients[index] / column[index])
        # BLAS updates the transpose of the symmetric matrix in place.
        dger(-1 / column[index], column, column, a=self._covariance.T, overwrite_a=True)
        self.is_active[index] = False
