"""Scale the rows and columns of a matrix so that its noise is homoscedastic."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skdigest._stats.factor_model import sample_posterior_predictive
from skdigest.decomposition._lanczos import count_leading_true
from skdigest.decomposition._pip.centered_matrix import CenteredMatrix
from skdigest.decomposition._pip.ordinal_items import OrdinalItems
from skdigest.decomposition._pip.spectrum import (
    MIN_FACTOR_VARIANCE,
    MIN_GAP_RATIO,
    RELATIVE_PRECISION,
    compute_noise_edges,
    denoise_spectrum,
    estimate_noise_level,
)

# Time bounds on factor analysis, and on the stochastic EM around it.
MAX_FACTOR_ITERATIONS = 40
MAX_EM_ITERATIONS = 25
# An EM iteration costs n_cells * n_factors**2. EM stops once the total cost exceeds
# this, but not before MIN_EM_ITERATIONS.
MAX_EM_COST = 2e9
MIN_EM_ITERATIONS = 5
# The relative change at which the column scales have converged.
SCALE_TOLERANCE = 0.02
# The same for the three values of ``_compute_convergence_statistics``.
EM_TOLERANCES = np.array([SCALE_TOLERANCE, 0.1, 0.05])
# The same for the latent correlations of ordinal items.
CORRELATION_TOLERANCE = 0.01
# A column's ratio of noise to standard deviation is at most this factor below the
# median ratio, so that a near-duplicate column cannot dominate.
MAX_NOISE_RATIO = 10
# A sparser column is scaled as if it had this fraction of non-zero values.
MIN_DENSITY = 0.02
# The first imputation uses the factors with this fraction of the largest variance.
INITIAL_MIN_RELATIVE_VARIANCE = 0.15
# Rows get equal weights if their noise variances have a smaller coefficient of
# variation than this.
MIN_ROW_VARIATION = 0.2


class FactorFit(NamedTuple):
    """The column scales of a matrix, and the SVD of the scaled matrix."""

    scale: np.ndarray
    singular_values: np.ndarray
    axes: np.ndarray  # (n_factors, n_columns)
    noise_level: float


@dataclass(frozen=True)
class EqualizedMatrix:
    """Imputed rows, their centred and row-weighted form, and the factors of that."""

    imputed: np.ndarray
    centered: CenteredMatrix
    factors: FactorFit

    def compute_loadings(self, axes: np.ndarray) -> np.ndarray:
        """Return the columns' correlations with the factors of the leading ``axes``."""
        factors = self.factors
        shape = self.centered.shape
        spectrum = denoise_spectrum(
            factors.singular_values, factors.noise_level, *shape
        )
        factor_stds = spectrum[: len(axes), None] / np.sqrt(shape[0])
        return np.asarray(axes * factor_stds * factors.scale / self.centered.std)

    def compute_latent_loadings(self, axes: np.ndarray) -> np.ndarray:
        """Like ``compute_loadings``, with each item replaced by its latent variable."""
        loadings = self.compute_loadings(axes)
        items = self.centered.items
        return loadings if items is None else items.to_latent_loadings(loadings)


def equalize_dense_noise(rows: np.ndarray, rng: np.random.Generator) -> EqualizedMatrix:
    """Estimate in turn the column noise, the row noise and the missing values.

    The latent correlations of binary and ordinal items are updated in the same loop.
    Missing values are sampled, not set to their means, so that the imputed matrix has
    the noise of a complete one (stochastic EM).
    """
    missing = np.isnan(rows)
    is_complete = not missing.any()
    imputed = rows
    if not is_complete:
        noise = rng.standard_normal(rows.shape) * np.nanstd(rows, axis=0)
        imputed = np.where(missing, np.nanmean(rows, axis=0) + noise, rows)
    # Imputations without a factor attenuate it, so lower the threshold accordingly.
    min_variance = MIN_FACTOR_VARIANCE * (1 - missing.mean()) ** 2
    items = OrdinalItems.from_rows(rows)
    if items is not None:
        min_variance *= np.mean(items.attenuations**2)
    row_weights = None
    history = [np.full(3, np.inf)]
    cost = 0
    for iteration in range(1, MAX_EM_ITERATIONS + 1):
        centered = CenteredMatrix(imputed, row_weights, items)
        factors = _fit_column_noise(centered, min_variance)
        result = EqualizedMatrix(imputed, centered, factors)
        row_weights = _estimate_row_weights(centered, factors)
        history.append(_compute_convergence_statistics(factors))
        cost += rows.size * len(factors.axes) ** 2
        is_over_budget = cost > MAX_EM_COST and iteration >= MIN_EM_ITERATIONS
        has_converged = _has_converged(history)
        if items is not None:
            previous = items.latent_correlations
            items = items.with_loadings(result.compute_loadings(factors.axes))
            # With missing values the draws add noise, and each iteration is slow.
            change = np.abs(items.latent_correlations - previous).max()
            has_converged &= change < CORRELATION_TOLERANCE or not is_complete
        elif is_complete and row_weights is None:
            break
        if has_converged or is_over_budget:
            break
        if not is_complete:
            # The initial imputations cause weak factors that would sustain themselves.
            threshold = INITIAL_MIN_RELATIVE_VARIANCE if iteration == 1 else 0
            sample = _sample_matrix(centered, factors, missing, threshold, rng)
            imputed = np.where(missing, sample, rows)
    return result


def _compute_convergence_statistics(factors: FactorFit) -> np.ndarray:
    """Return the logs of the noise, of the least factor variance and of the rank."""
    rank = max(len(factors.axes), 1)
    log_noise = np.log(factors.scale * factors.noise_level).mean()
    log_variance = 2 * np.log(factors.singular_values[rank - 1] / factors.noise_level)
    return np.array([log_noise, log_variance, np.log(rank)])


def _has_converged(history: list[np.ndarray]) -> bool:
    # A long run converges slowly, so the lag grows with the number of iterations.
    lag = max(len(history) // 2, 2)
    tolerances = EM_TOLERANCES * [len(history) // 5 + 1, 1, 1]
    return bool(np.all(np.abs(history[-lag] - history[-1]) < tolerances))


def _fit_column_noise(centered: CenteredMatrix, min_variance: float) -> FactorFit:
    """Alternate between the SVD and the estimate of each column's noise."""
    n_rows, n_columns = centered.shape
    if centered.is_small and n_rows >= 2 * n_columns:
        return _fit_factor_analysis(centered, min_variance)

    def select_rank(singular_values: np.ndarray) -> int:
        noise_level = estimate_noise_level(singular_values, n_rows, n_columns)
        spectrum = denoise_spectrum(singular_values, noise_level, n_rows, n_columns)
        return int(np.sum(spectrum > 0))

    scale = centered.std
    singular_values, axes = centered.compute_svd(scale, select_rank)
    max_iterations = 12 if min(n_rows, n_columns) <= 200 else 2
    for _ in range(max_iterations):
        previous_scale = scale
        scale = _estimate_residual_std(centered, scale, singular_values, axes)
        singular_values, axes = centered.compute_svd(scale, select_rank)
        if np.ptp(np.log(scale / previous_scale)) < SCALE_TOLERANCE:
            break
    noise_level = estimate_noise_level(singular_values, n_rows, n_columns)
    return FactorFit(scale, singular_values, axes, noise_level)


def _fit_factor_analysis(centered: CenteredMatrix, min_variance: float) -> FactorFit:
    """Fit the noise at a fixed rank, and raise the rank while factors are detected."""
    std = centered.std
    n_rows, n_columns = centered.shape
    # Start from the residuals of regressions on the other columns. Otherwise a very
    # noisy column would become a factor.
    ridge = n_rows * RELATIVE_PRECISION**2 * np.eye(n_columns)
    precision = np.linalg.inv(centered.compute_gram(std) + ridge)
    uniquenesses = 1 / np.diag(precision) / (n_rows - n_columns + 1)
    scale = _clip_noise_std(std**2 * uniquenesses, std)
    edges = compute_noise_edges(n_rows, n_columns, is_lenient=centered.is_mostly_items)
    thresholds = np.maximum(edges, (1 + min_variance) * n_rows)
    # At this rank, the model has as many parameters as the covariance (Ledermann).
    max_rank = max(int(np.ceil(n_columns + 0.5 - np.sqrt(2 * n_columns + 0.25))), 1)
    if np.median(uniquenesses) < 1000 * RELATIVE_PRECISION**2:  # no noise
        max_rank = n_columns
    rank = max_rank
    for iteration in range(1, MAX_FACTOR_ITERATIONS + 1):
        singular_values, axes = centered.compute_svd(scale, select_rank=len)
        n_detected = min(count_leading_true(singular_values**2 > thresholds), max_rank)
        rank = min(rank, n_detected)
        updated = _estimate_residual_std(centered, scale, singular_values, axes[:rank])
        has_converged = np.abs(np.log(updated / scale)).max() < SCALE_TOLERANCE
        if (has_converged and rank == n_detected) or iteration == MAX_FACTOR_ITERATIONS:
            break
        if has_converged:
            rank = n_detected
            updated = _estimate_residual_std(
                centered, scale, singular_values, axes[:rank]
            )
        scale = updated
    return FactorFit(scale, singular_values, axes[:rank], noise_level=1.0)


def _estimate_residual_std(
    centered: CenteredMatrix,
    scale: np.ndarray,
    singular_values: np.ndarray,
    axes: np.ndarray,
) -> np.ndarray:
    """Return each column's noise, from its residual after projection on ``axes``."""
    n_rows = centered.shape[0]
    rank = len(axes)
    explained_squares = scale**2 * (singular_values[:rank] ** 2 @ axes**2)
    residual_squares = n_rows * centered.std**2 - explained_squares
    # The axes absorb this fraction of a column's noise.
    leverage = np.square(axes).sum(axis=0).clip(max=0.999)
    variances = residual_squares / (1 - leverage) / max(n_rows - rank, 1)
    return _clip_noise_std(variances, centered.std)


def _clip_noise_std(noise_variances: np.ndarray, std: np.ndarray) -> np.ndarray:
    ratios = np.sqrt(noise_variances.clip(0)) / std
    min_ratio = max(np.median(ratios) / MAX_NOISE_RATIO, 1e-4)
    return np.asarray(std * ratios.clip(min_ratio, 1))


def _estimate_row_weights(
    centered: CenteredMatrix, factors: FactorFit
) -> np.ndarray | None:
    """Return the reciprocal of each row's noise, or None if the noise is equal."""
    # An item's residual depends on the answer, so it does not measure the row's noise.
    if centered.is_mostly_items:
        return None
    rank = len(factors.axes)
    degrees_of_freedom = centered.shape[1] - rank
    scores = centered.matvec((factors.axes / factors.scale).T)
    total_squares = centered.compute_squared_row_norms(factors.scale)
    squares = total_squares - np.square(scores).sum(axis=1)
    is_noise_free = 100 * squares.mean() < factors.noise_level**2 * degrees_of_freedom
    if degrees_of_freedom < 1 or is_noise_free:
        return None
    # A very noisy row attracts an axis, so use leave-one-out residuals.
    leverage = np.square(scores / factors.singular_values[:rank]).sum(axis=1)
    squares = squares.clip(0) / (1 - leverage.clip(max=0.99)) ** 2
    return _compute_shrunk_weights(squares / centered.weights**2, degrees_of_freedom)


def _compute_shrunk_weights(
    squares: np.ndarray, degrees_of_freedom: float
) -> np.ndarray | None:
    """Return empirical Bayes row weights from sums of squares; None if all equal."""
    variances = squares / squares.mean()
    overdispersion = (variances.var() + 1) / (1 + 2 / degrees_of_freedom) - 1
    if overdispersion < MIN_ROW_VARIATION**2:
        return None
    # The posterior under an inverse-gamma prior with that dispersion.
    prior_count = 4 + 2 / overdispersion
    posterior_squares = prior_count + degrees_of_freedom * variances
    return np.asarray(np.sqrt((prior_count + degrees_of_freedom) / posterior_squares))


def _sample_matrix(
    centered: CenteredMatrix,
    factors: FactorFit,
    missing: np.ndarray,
    min_relative_variance: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample every cell given the observed cells, in the units of the input."""
    n_rows, n_columns = centered.shape
    singular_values = factors.singular_values[: len(factors.axes)] / factors.noise_level
    spectrum = denoise_spectrum(singular_values, 1, n_rows, n_columns)
    # Imputations would reinforce a spurious factor near the detection threshold.
    spectrum *= spectrum**2 > MIN_GAP_RATIO * np.sqrt(n_rows * n_columns)
    spectrum *= spectrum**2 > min_relative_variance * spectrum[:1] ** 2
    loadings = factors.axes * spectrum[:, None] / np.sqrt(n_rows)
    noise_std = factors.scale * factors.noise_level
    rows = np.where(missing, np.nan, centered.values / noise_std)
    sample = sample_posterior_predictive(rows, loadings, centered.weights, rng)
    return np.asarray(centered.mean + sample * noise_std / centered.weights[:, None])


def equalize_sparse_noise(
    matrix: sparse.csr_array,
) -> tuple[CenteredMatrix, np.ndarray]:
    """Return the matrix with weighted rows, and its column scales.

    Noise dominates a mostly zero matrix, so the total variances estimate the noise.
    """
    n_rows, n_columns = matrix.shape
    density = np.bincount(matrix.indices, minlength=n_columns) / n_rows
    inflation = np.sqrt(np.maximum(MIN_DENSITY / density, 1))
    centered = CenteredMatrix(matrix)
    for _ in range(3):
        weighted_squares = centered.compute_squared_row_norms(centered.std * inflation)
        squares = weighted_squares / centered.weights**2
        row_weights = _compute_shrunk_weights(squares, density.sum())
        centered = CenteredMatrix(matrix, row_weights)
    return centered, centered.std * inflation


def estimate_permutation_noise_level(
    centered: CenteredMatrix, scale: np.ndarray
) -> float:
    """Return the σ that gives the largest singular value of permuted sparse columns.

    The noise of mostly zero columns has heavier tails than Gaussian noise.
    """
    columns = centered.values.tocsc()
    n_rows, n_columns = columns.shape
    rng = np.random.default_rng(0)
    # One permutation and a cyclic shift per column make the columns independent.
    shifts = np.repeat(rng.integers(n_rows, size=n_columns), np.diff(columns.indptr))
    row_indices = (rng.permutation(n_rows)[columns.indices] + shifts) % n_rows
    permuted = sparse.csc_array(
        (columns.data, row_indices, columns.indptr), columns.shape
    )
    singular_values, _ = CenteredMatrix(permuted.tocsr()).compute_svd(
        scale, select_rank=lambda _: 0
    )
    return float(singular_values[0] / np.sqrt(centered.shape).sum())
