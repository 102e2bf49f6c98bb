"""Select the dimension of a matrix, and fit its principal components."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import orthogonal_procrustes

from skdigest._base.arrays import to_dense
from skdigest._base.duplicates import find_duplicates
from skdigest._stats.extremes import compute_column_bounds
from skdigest.decomposition._lanczos import MAX_EXACT_SIZE
from skdigest.decomposition._pip.centered_matrix import CenteredMatrix
from skdigest.decomposition._pip.collinearity import find_redundant_columns
from skdigest.decomposition._pip.contrasts import fit_contrast_coding
from skdigest.decomposition._pip.dimension import DimensionRule, DimensionSelection
from skdigest.decomposition._pip.noise import (
    EqualizedMatrix,
    equalize_dense_noise,
    equalize_sparse_noise,
    estimate_permutation_noise_level,
)
from skdigest.decomposition._pip.ordinal_items import clip_communalities
from skdigest.decomposition._pip.probabilistic_pca import ProbabilisticPCA, build_pca
from skdigest.decomposition._pip.rotation import count_interpretable_factors
from skdigest.decomposition._pip.sentinels import fit_limits, mask_extreme_values
from skdigest.decomposition._pip.spectrum import (
    count_significant_values,
    denoise_spectrum,
    estimate_noise_level,
    find_rank_at_gap,
)

# A matrix with a smaller fraction of non-zero cells is fitted as a sparse one.
MAX_SPARSE_DENSITY = 0.1
# A binary matrix within these limits is fitted as a dense one at any density. It may be
# a list of rare symptoms, whose items need their latent correlations.
MAX_CHECKLIST_COLUMNS = 100
MAX_CHECKLIST_CELLS = 10**7
MIN_CHECKLIST_COUNT = 10  # of the ones in the median column
# Rows repeat by chance if this fraction of the distinct ones are equal to another in
# four of five columns.
MIN_NEAR_REPEAT_FRACTION = 0.01


class MatrixFit(NamedTuple):
    """The results of ``fit_matrix``. ``MatrixModel`` documents the fields."""

    pca: ProbabilisticPCA
    selection: DimensionSelection
    factor_loadings: np.ndarray
    limits: np.ndarray | None


class _ScaledFit(NamedTuple):
    """The principal axes of a matrix whose columns are divided by their noise."""

    selection: DimensionSelection
    scale: np.ndarray
    axes: np.ndarray  # (n_components, n_columns)
    imputed: Any
    factor_loadings: np.ndarray | None = None  # (n_components, n_columns)


def fit_matrix(
    matrix: Any,
    sources: np.ndarray,
    rule: DimensionRule,
    *,
    scale: bool,
    noise_level: float | None,
) -> MatrixFit:
    """Fit a matrix that may contain NaN. A given ``noise_level`` disables ``scale``.

    ``sources`` has the index of the table's column from which each column was made.
    """
    rng = np.random.default_rng(0)
    scale = scale and noise_level is None
    limits = None
    if _is_mostly_zero(matrix):
        matrix = _to_sparse_without_nan(matrix)
    elif scale:
        matrix = to_dense(matrix)
        limits = fit_limits(matrix)
        matrix = mask_extreme_values(matrix, limits)
    else:
        matrix = to_dense(matrix)
    is_varying = _find_varying_columns(matrix)
    if not scale and np.isnan(matrix.sum()):
        matrix = matrix.copy()
        matrix[:, is_varying] = equalize_dense_noise(matrix[:, is_varying], rng).imputed

    # Duplicate rows and redundant columns have correlated noise, which resembles
    # signal. The dimension is selected without them.
    rows, row_indices = _drop_duplicate_rows(matrix)
    is_used = is_varying.copy()
    is_used[is_varying] = ~find_redundant_columns(_select_columns(rows, is_varying))
    rows = _select_columns(rows, is_used)

    if not scale:
        if sparse.issparse(rows) and noise_level is None:
            selection = _fit_scaled_sparse(rows, rule).selection
        else:
            selection = _select_unscaled_dimension(rows, rule, noise_level)
        pca = _fit_unscaled_pca(matrix, is_varying, selection.n_components)
        return MatrixFit(pca, selection, pca.compute_factor_loadings(), limits)

    if sparse.issparse(rows):
        fit = _fit_scaled_sparse(rows, rule)
    else:
        fit = _fit_scaled_dense(rows, sources[is_used], rule, rng)
    pca = build_pca(matrix, is_used, fit.imputed[row_indices], fit.scale, fit.axes)
    loadings = pca.compute_factor_loadings()
    if fit.factor_loadings is not None:
        # The unused columns have loadings only in the basis of the components.
        fitted = fit.factor_loadings
        rotation, _ = orthogonal_procrustes(fitted.T, loadings[:, is_used].T)
        loadings[:, is_used] = clip_communalities(rotation.T @ fitted)
    return MatrixFit(pca, fit.selection, loadings, limits)


def _is_mostly_zero(matrix: Any) -> bool:
    """Return whether the density is low, and no column needs a dense fit."""
    n_rows, n_columns = matrix.shape
    densities = (matrix != 0).sum(axis=0) / n_rows  # NaN counts as non-zero
    has_dense_columns = np.sum(densities > 0.98) >= 3 and n_columns <= MAX_EXACT_SIZE
    if densities.mean() >= MAX_SPARSE_DENSITY or has_dense_columns:
        return False
    is_checklist = (
        n_columns <= MAX_CHECKLIST_COLUMNS
        and n_rows * n_columns <= MAX_CHECKLIST_CELLS
        and np.median(densities) * n_rows >= MIN_CHECKLIST_COUNT
        and not (matrix > 1).sum()
    )
    return not is_checklist


def _to_sparse_without_nan(matrix: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    if np.isnan(matrix.data).any():
        matrix.data = np.nan_to_num(matrix.data)
        matrix.eliminate_zeros()
    return matrix


def _find_varying_columns(matrix: Any) -> np.ndarray:
    """Return a mask of the columns that are not constant."""
    if sparse.issparse(matrix):
        low = to_dense(matrix.min(axis=0)).ravel()
        high = to_dense(matrix.max(axis=0)).ravel()
    else:
        low, high = compute_column_bounds(matrix)[0]
    is_varying = high - low > 1e-14 * np.abs(high)
    ranges = (high - low)[is_varying]
    extreme_ranges = ranges[np.abs(np.log10(ranges)) > 140]
    if len(extreme_ranges):
        raise ValueError(
            "The range of each column of X must be between 1e-140 and 1e140; got "
            f"{extreme_ranges[0]:g}. Change its unit."
        )
    if not is_varying.any():
        raise ValueError(
            f"Every column of X is constant (n_samples={matrix.shape[0]})."
        )
    return np.asarray(is_varying)


def _drop_duplicate_rows(matrix: Any) -> tuple[Any, np.ndarray | slice]:
    """Return the distinct rows, and the index into them that restores ``matrix``."""
    originals = find_duplicates(matrix, exempt_natural_repeats=False)
    if originals is None:
        return matrix, slice(None)
    distinct_indices, inverse = np.unique(originals, return_inverse=True)
    distinct_rows = matrix[distinct_indices]
    # Correlated items give common patterns of answers, which all have to count.
    if not sparse.issparse(matrix) and _has_near_repeats(distinct_rows):
        return matrix, slice(None)
    return distinct_rows, inverse


def _has_near_repeats(distinct_rows: np.ndarray) -> bool:
    n_rows, n_columns = distinct_rows.shape
    shortened_rows = np.nan_to_num(distinct_rows[:, np.arange(n_columns) % 5 < 4])
    n_patterns = len(np.unique(shortened_rows, axis=0))
    return bool(1 - n_patterns / n_rows > MIN_NEAR_REPEAT_FRACTION)


def _select_columns(matrix: Any, mask: np.ndarray) -> Any:
    return matrix if mask.all() else matrix[:, mask]


def _fit_scaled_dense(
    rows: np.ndarray, sources: np.ndarray, rule: DimensionRule, rng: np.random.Generator
) -> _ScaledFit:
    coding = fit_contrast_coding(rows, sources)
    coded_rows = rows if coding is None else rows @ coding.to_contrasts
    equalized = equalize_dense_noise(coded_rows, rng)
    factors = equalized.factors
    selection = _select_factors(equalized, rule)
    axes = factors.axes
    if len(axes) < selection.n_components:
        axes = equalized.centered.compute_leading_axes(
            factors.scale, selection.n_components
        )
    axes = axes[: selection.n_components]
    loadings = equalized.compute_latent_loadings(axes)
    if coding is None:
        return _ScaledFit(selection, factors.scale, axes, equalized.imputed, loadings)

    # Map the contrasts back to the columns: orthonormal axes whose scores have the
    # same span. The variance outside the contrasts counts as noise.
    mean = np.nanmean(rows, axis=0)
    centered_contrasts = equalized.imputed - mean @ coding.to_contrasts
    reconstructed = mean + centered_contrasts @ coding.to_columns
    squared_weights = coding.to_columns.power(2)
    contrast_variance = equalized.imputed.var(axis=0) @ squared_weights
    other_variance = np.nanvar(rows, axis=0) - contrast_variance
    scale = np.sqrt(factors.scale**2 @ squared_weights + other_variance.clip(0))
    directions = coding.to_contrasts @ (axes / factors.scale).T * scale[:, None]
    axes = np.linalg.qr(directions)[0].T
    imputed = np.where(np.isnan(rows), reconstructed, rows)
    covariances = loadings * equalized.imputed.std(axis=0) @ coding.to_columns
    loadings = covariances / imputed.std(axis=0)
    return _ScaledFit(selection, scale, axes, imputed, loadings)


def _select_factors(
    equalized: EqualizedMatrix, rule: DimensionRule
) -> DimensionSelection:
    """Minimise the PIP loss, but retain every factor that has its own columns."""
    factors = equalized.factors
    shape = equalized.centered.shape
    values = factors.singular_values
    noise_level = factors.noise_level
    spectrum = denoise_spectrum(values, noise_level, *shape)
    min_factors = rule.count_useful_components(spectrum / noise_level, shape)
    # Real questionnaires have minor factors, and a gap may follow any of them.
    if not equalized.centered.is_mostly_items:
        min_factors = max(min_factors, find_rank_at_gap(values, noise_level, *shape))
    n_significant = count_significant_values(
        values / noise_level, *shape, is_lenient=equalized.centered.is_mostly_items
    )
    loadings = equalized.compute_latent_loadings(factors.axes[:n_significant])
    min_factors = count_interpretable_factors(loadings, min_factors)
    return rule.select_dimension(values, spectrum, noise_level, shape, min_factors)


def _fit_scaled_sparse(rows: sparse.csr_array, rule: DimensionRule) -> _ScaledFit:
    centered, scale = equalize_sparse_noise(rows)
    min_level = estimate_permutation_noise_level(centered, scale)

    def make_selection(values: np.ndarray) -> DimensionSelection:
        level = max(estimate_noise_level(values, *centered.shape), min_level)
        return _select_at_gap(values, level, centered.shape, rule)

    singular_values, axes = centered.compute_svd(
        scale, select_rank=lambda values: make_selection(values).n_components
    )
    return _ScaledFit(make_selection(singular_values), scale, axes, rows)


def _select_unscaled_dimension(
    rows: Any, rule: DimensionRule, noise_level: float | None
) -> DimensionSelection:
    centered = CenteredMatrix(rows)

    def make_selection(values: np.ndarray) -> DimensionSelection:
        level = noise_level or estimate_noise_level(values, *centered.shape)
        return _select_at_gap(values, level, centered.shape, rule)

    singular_values, _ = centered.compute_svd(
        np.ones(rows.shape[1]),
        select_rank=lambda values: make_selection(values).n_components,
    )
    return make_selection(singular_values)


def _select_at_gap(
    values: np.ndarray, noise_level: float, shape: tuple[int, int], rule: DimensionRule
) -> DimensionSelection:
    """Minimise the PIP loss, but retain every factor above a spectral gap."""
    spectrum = denoise_spectrum(values, noise_level, *shape)
    min_factors = find_rank_at_gap(values, noise_level, *shape)
    return rule.select_dimension(values, spectrum, noise_level, shape, min_factors)


def _fit_unscaled_pca(
    matrix: Any, is_varying: np.ndarray, n_components: int
) -> ProbabilisticPCA:
    columns = _select_columns(matrix, is_varying)
    scale = np.ones(columns.shape[1])
    axes = CenteredMatrix(columns).compute_leading_axes(scale, n_components)
    return build_pca(matrix, is_varying, columns, scale, axes)
