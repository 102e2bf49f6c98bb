"""Find the columns that are linear combinations of others, up to rounding.

A *dependent* column is a combination of *source* columns, such as a total of its parts.
``resolutions`` holds each column's rounding step, in standard deviations.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lstsq

from skdigest._base.arrays import normalize_rows
from skdigest._stats.factor_model import impute_conditional_means
from skdigest._stats.subsampling import subsample_rows
from skdigest.decomposition._pip.centered_matrix import (
    CenteredMatrix,
    standardize_columns,
)

# The fraction of a dependent column's variance that its sources may leave unexplained:
# the minimum in any case, and up to the maximum if rounding accounts for it.
MIN_TOLERANCE = 1e-3
MAX_TOLERANCE = 0.05
# The sources' noise in a dependent column is at least this multiple of its residual.
MIN_SHARED_NOISE_RATIO = 2
# A combination is dense if it involves this fraction of the basis columns.
DENSE_SOURCE_FRACTION = 0.7
# More dense combinations than this per basis column, and than two, indicate a
# noise-free matrix of low rank.
MAX_DENSE_PER_COLUMN = 0.25
# With fewer residual degrees of freedom, the other columns explain any column.
MIN_DEGREES_OF_FREEDOM = 8
# Time bounds on the search.
MAX_SOURCES = 40
MAX_SWEEPS = 10
_SAMPLE_ROWS = 500
_MAX_IMPUTED_ROWS = 3000
_MAX_APPROXIMATION_RANK = 15
_RIDGE = 1e-10


class _LinearCombination(NamedTuple):
    column: int
    sources: np.ndarray
    coefficients: np.ndarray
    intercept: float
    residual_variance: float


def find_linear_combinations(rows: np.ndarray) -> np.ndarray:
    """Return the indices of the dependent columns; ``rows`` may contain NaN."""
    n_rows, n_columns = rows.shape
    resolutions = _estimate_resolutions(rows)
    complete = rows
    if np.isnan(rows.sum()):
        sample = subsample_rows(rows, max(_MAX_IMPUTED_ROWS, 10 * n_columns))
        complete = _impute_preserving_combinations(sample, resolutions)
    unit_columns = normalize_rows((complete - complete.mean(axis=0)).T)
    correlation = unit_columns @ unit_columns.T
    # A column that is constant in the sample counts as independent.
    np.fill_diagonal(correlation, 1 + _RIDGE)
    # Coarse columns come first, so that the tolerance of a combination includes them.
    order = np.argsort(-resolutions, kind="stable")
    dependent = _search_correlation_matrix(
        correlation[np.ix_(order, order)], resolutions[order], len(complete)
    )
    if not len(dependent) and n_rows < n_columns + MIN_DEGREES_OF_FREEDOM:
        return _search_wide_matrix(rows, resolutions)
    return np.asarray(order[dependent])


def _estimate_resolutions(rows: np.ndarray) -> np.ndarray:
    """Return each column's least difference of two values, in standard deviations."""
    sample = np.sort(subsample_rows(rows, _SAMPLE_ROWS), axis=0)
    differences = np.diff(sample, axis=0)
    is_distinct = differences > 1e-12 * np.abs(sample[1:])
    min_differences = np.where(is_distinct, differences, np.inf).min(axis=0)
    resolutions = np.nan_to_num(min_differences, posinf=0) / np.nanstd(rows, axis=0)
    return np.asarray(resolutions.round(2))


def _compute_tolerance(coefficients: np.ndarray, resolutions: np.ndarray) -> float:
    """Return the residual variance that rounding may cause in a combination."""
    rounding_variance = 2 * resolutions**2 / 12 @ coefficients**2
    return float(np.clip(rounding_variance, MIN_TOLERANCE, MAX_TOLERANCE))


def _search_correlation_matrix(
    correlation: np.ndarray, resolutions: np.ndarray, n_rows: int
) -> np.ndarray:
    """Return the indices of the dependent columns, by elimination and pivoting."""
    is_dependent = _find_dependent_on_earlier(correlation, resolutions, n_rows)
    basis = np.flatnonzero(~is_dependent)
    dependent = np.flatnonzero(is_dependent)
    if not 0 < len(dependent) <= 2 * len(basis):
        return dependent[:0]

    def regress_on_basis() -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients (n_dependent, n_basis) and the precision of the basis."""
        precision = np.linalg.inv(correlation[np.ix_(basis, basis)])
        return correlation[np.ix_(dependent, basis)] @ precision, precision

    for _ in range(MAX_SWEEPS):
        coefficients, precision = regress_on_basis()
        if not _pivot_basis(basis, dependent, coefficients, precision, resolutions):
            break
    coefficients, precision = regress_on_basis()
    explained = np.sum(coefficients * correlation[np.ix_(dependent, basis)], axis=1)
    residual_variances = (1 - explained) * n_rows / (n_rows - 1 - len(basis))
    # The variance of each source's noise in each combination, relative to the residual.
    shared_noise = coefficients**2 / np.diag(precision)
    noise_ratios = shared_noise / residual_variances[:, None].clip(1e-8)
    has_shared_noise = noise_ratios.sum(axis=1) > MIN_SHARED_NOISE_RATIO
    n_sources = np.sum(noise_ratios[has_shared_noise] > max(20 / n_rows, 0.05), axis=1)
    n_dense = np.sum(n_sources >= DENSE_SOURCE_FRACTION * len(basis))
    if n_dense > max(MAX_DENSE_PER_COLUMN * len(basis), 2):
        return dependent[:0]
    return dependent[has_shared_noise]


def _find_dependent_on_earlier(
    correlation: np.ndarray, resolutions: np.ndarray, n_rows: int
) -> np.ndarray:
    """Return a mask of the columns that earlier unmasked ones explain."""
    n_columns = len(resolutions)
    is_dependent = np.zeros(n_columns, bool)
    degrees_of_freedom = n_rows - 1 - np.arange(n_columns)  # by the size of the basis
    if degrees_of_freedom[-1] >= MIN_DEGREES_OF_FREEDOM:
        variances = np.diag(cholesky(correlation)) ** 2 * n_rows / degrees_of_freedom
        if variances.min() > MAX_TOLERANCE:
            return is_dependent
    # Gram–Schmidt: a row has the coefficients of a basis column's unit residual.
    whitening = np.zeros((n_columns, n_columns))
    basis_size = 0
    for j in range(n_columns):
        if degrees_of_freedom[basis_size] < MIN_DEGREES_OF_FREEDOM:
            return np.zeros(n_columns, bool)
        basis = whitening[:basis_size, : j + 1]
        overlaps = basis @ correlation[j, : j + 1]
        coefficients = -overlaps @ basis
        coefficients[j] = 1
        residual_variance = correlation[j, j] - overlaps @ overlaps
        unbiased_variance = residual_variance * n_rows / degrees_of_freedom[basis_size]
        tolerance = _compute_tolerance(coefficients, resolutions[: j + 1])
        is_dependent[j] = unbiased_variance < tolerance
        if not is_dependent[j]:
            whitening[basis_size, : j + 1] = coefficients / np.sqrt(residual_variance)
            basis_size += 1
    return is_dependent


def _pivot_basis(
    basis: np.ndarray,
    dependent: np.ndarray,
    coefficients: np.ndarray,
    precision: np.ndarray,
    resolutions: np.ndarray,
) -> bool:
    """Exchange dependent and basis columns, in place; return whether any changed.

    The parts of a total have independent noise. So a dependent column is exchanged
    with a source if that brings the precision of the basis closer to a diagonal.
    """
    initial_dependent = dependent.copy()
    for i in range(len(dependent)):
        magnitudes = np.abs(coefficients[i])
        sources = np.flatnonzero(magnitudes > 0.05 * magnitudes.max())
        ratios = coefficients[i, sources, None] / coefficients[i, sources]
        block = precision[np.ix_(sources, sources)]
        diagonal = np.diag(block)
        # growth[a, b]: the factor on the precision of source a, if source b leaves.
        growth = 1 + (ratios**2 * diagonal - 2 * ratios * block) / diagonal[:, None]
        np.fill_diagonal(growth, 1)
        # Of two duplicates, the one with the finer resolution belongs in the basis.
        is_finer = resolutions[dependent[i]] < resolutions[basis[sources]]
        costs = np.log(growth).sum(axis=0) - 0.1 * is_finer
        if costs.min() < -0.05:
            j = sources[costs.argmin()]
            # The coefficients of source j in the new basis, minus the unit vector j.
            update = -coefficients[i] / coefficients[i, j]
            update[j] = 1 / coefficients[i, j] - 1
            precision += np.outer(precision[:, j], update)
            precision += np.outer(update, precision[j])
            coefficients[i] = np.arange(len(basis)) == j
            coefficients += np.outer(coefficients[:, j], update)
            leaving_column = basis[j]
            basis[j] = dependent[i]
            dependent[i] = leaving_column
    return bool((dependent != initial_dependent).any())


def _search_wide_matrix(rows: np.ndarray, resolutions: np.ndarray) -> np.ndarray:
    """Return the indices of the dependent columns, if rows are too few to eliminate.

    The noise of a total is correlated with that of each part; the parts' noise is not.
    """
    n_rows, n_columns = rows.shape
    observed = ~np.isnan(rows)
    standardized = standardize_columns(rows)
    imputed = _impute_low_rank(np.where(observed, standardized, np.nan))
    rank = min(n_rows // 10, _MAX_APPROXIMATION_RANK)
    axes = CenteredMatrix(imputed).compute_leading_axes(np.ones(n_columns), rank)
    noise = normalize_rows((imputed - imputed @ axes.T @ axes).T)  # (n_columns, n_rows)
    z_scores = np.abs(noise @ noise.T) * np.sqrt(n_rows)
    np.fill_diagonal(z_scores, 0)
    dependent = []
    for j in np.argsort(-np.sum(z_scores**4, axis=1)):
        if z_scores[j].max() < 4:
            continue
        # Sources with little noise are detectable once the others are regressed out.
        significant = noise[z_scores[j] > 3.5].T
        coefficients = lstsq(significant, noise[j], lapack_driver="gelsy")[0]
        residual = noise[j] - significant @ coefficients
        normalizer = np.sqrt(n_rows / (residual @ residual + 1e-12))
        residual_z_scores = np.abs(noise @ residual) * normalizer
        scores = np.maximum(z_scores[j], residual_z_scores)
        scores = np.where(z_scores[j] > 0, scores, 0)
        if _fit_combination(standardized, observed, j, scores, resolutions):
            dependent.append(j)
            z_scores[:, j] = 0
    if len(dependent) >= n_columns * 2 / 3:  # a noise-free matrix of low rank
        dependent = []
    return np.array(dependent, int)


def _impute_preserving_combinations(
    rows: np.ndarray, resolutions: np.ndarray
) -> np.ndarray:
    """Return standardised, imputed rows in which the observed combinations hold.

    Partial correlations propose the sources of each column, and a regression on the
    rows where all of those are observed confirms them.
    """
    n_rows, n_columns = rows.shape
    observed = ~np.isnan(rows)
    imputed = _impute_low_rank(np.where(observed, standardize_columns(rows), np.nan))
    precision = np.linalg.inv(imputed.T @ imputed / n_rows + 0.01 * np.eye(n_columns))
    combinations = []
    is_independent = np.ones(n_columns, bool)
    # Two passes, as removing one combination can reveal another.
    for j in np.tile(np.argsort(-np.diag(precision)), 2):
        if not is_independent[j]:
            continue
        variances = np.diag(precision).clip(1e-12) * precision[j, j]
        z_scores = np.abs(precision[j]) * np.sqrt(n_rows / variances) * is_independent
        z_scores[j] = 0
        if z_scores.max() < 5:
            continue
        combination = _fit_combination(imputed, observed, j, z_scores, resolutions)
        if combination is not None:
            combinations.append(combination)
            precision -= np.outer(precision[j], precision[j] / precision[j, j])
            is_independent[j] = False
    rng = np.random.default_rng(0)
    for combination in reversed(combinations):  # sources before their dependents
        sums = imputed[:, combination.sources] @ combination.coefficients
        imputed[:, combination.column] = rng.normal(
            sums + combination.intercept, np.sqrt(combination.residual_variance)
        )
    return imputed


def _fit_combination(
    standardized: np.ndarray,
    observed: np.ndarray,
    column: int,
    z_scores: np.ndarray,
    resolutions: np.ndarray,
) -> _LinearCombination | None:
    """Regress ``column`` on the columns with the highest ``z_scores``.

    Return None unless rounding accounts for the residual variance.
    """
    n_candidates = min(MAX_SOURCES, np.sum(z_scores > 1))
    sources = np.argsort(-z_scores)[:n_candidates]
    # is_complete[i, k]: row i has the column and the first k + 1 sources.
    is_complete = np.logical_and.accumulate(
        observed[:, sources] & observed[:, [column]], axis=1
    )
    sources = sources[is_complete.sum(axis=0) > 2 * np.arange(len(sources)) + 10]
    if not len(sources):
        return None
    row_indices = np.flatnonzero(is_complete[:, len(sources) - 1])[:_SAMPLE_ROWS]
    target = standardized[row_indices, column]
    design = np.c_[standardized[np.ix_(row_indices, sources)], np.ones(len(target))]
    solution = lstsq(design, target, lapack_driver="gelsy")[0]
    residual_squares = np.sum((target - design @ solution) ** 2)
    variance = residual_squares / (len(target) - len(solution))
    coefficients = solution[:-1]
    tolerance = _compute_tolerance(
        np.append(coefficients, 1), resolutions[[*sources, column]]
    )
    if variance < tolerance:
        return _LinearCombination(column, sources, coefficients, solution[-1], variance)
    return None


def _impute_low_rank(standardized: np.ndarray) -> np.ndarray:
    """Impute NaN by a probabilistic PCA of the mean-imputed rows."""
    n_rows, n_columns = standardized.shape
    centered = CenteredMatrix(np.nan_to_num(standardized))
    rank = min(min(centered.shape) // 3, _MAX_APPROXIMATION_RANK)
    singular_values, axes = centered.compute_svd(np.ones(n_columns), lambda _: rank)
    noise_squares = np.sum(singular_values[rank:] ** 2) / (n_columns - rank)
    noise_squares = max(noise_squares, 1e-3 * n_rows)
    factor_variances = (singular_values[:rank, None] ** 2 / noise_squares - 1).clip(0)
    loadings = axes * np.sqrt(factor_variances)
    noise_std = np.sqrt(noise_squares / n_rows)
    imputed = impute_conditional_means(standardized / noise_std, loadings)
    return np.asarray(imputed * noise_std)
