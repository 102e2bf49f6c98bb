"""Separate signal from noise in the singular values of a matrix."""

import numpy as np
from scipy.integrate import cumulative_trapezoid

from skdigest.decomposition._lanczos import MAX_EXACT_SIZE, count_leading_true

# Singular values below this fraction of the largest are rounding error: they come from
# a Gram matrix, which has only half of float64's digits.
RELATIVE_PRECISION = 1e-6
# In units of the Tracy–Widom scale; noise exceeds it with a probability of about 1e-4.
TRACY_WIDOM_QUANTILE = 4.5
# The same for the factors after the first, where another test removes false ones.
LENIENT_QUANTILE = 0
# A factor with less than this fraction of one column's noise variance counts as noise:
# with enough rows, any real table has many such factors.
MIN_FACTOR_VARIANCE = 0.5
# A spectral gap is this ratio between a factor's variance and the detection threshold.
MIN_GAP_RATIO = 2.5


def estimate_noise_level(
    singular_values: np.ndarray, n_rows: int, n_columns: int
) -> float:
    """Estimate σ from the noise floor of the spectrum, or else from its median."""
    size = len(singular_values)
    long_side = max(n_rows, n_columns)
    rounding_error = RELATIVE_PRECISION * singular_values[0]
    numerical_rank = np.count_nonzero(singular_values > rounding_error)
    min_level = rounding_error / np.sqrt(long_side)
    if size <= MAX_EXACT_SIZE:
        if 2 * numerical_rank < size:
            return min_level
        # A few zeros come from collinear columns, and are not part of the floor.
        floor_level = _estimate_floor_level(singular_values[:numerical_rank], long_side)
        if floor_level:
            return max(floor_level, min_level)
        if size - numerical_rank >= _get_min_floor_length(size):
            return min_level
    return max(_estimate_median_level(singular_values, long_side), min_level)


def compute_noise_edges(
    n_rows: int, n_columns: int, is_lenient: bool = False
) -> np.ndarray:
    """Return, for each rank, an upper bound on unit noise's squared singular value."""
    ranks = np.arange(min(n_rows, n_columns))
    root_rows = np.sqrt(n_rows - ranks)
    root_columns = np.sqrt(n_columns - ranks)
    bulk_edges = root_rows + root_columns
    tracy_widom_scales = bulk_edges * (1 / root_rows + 1 / root_columns) ** (1 / 3)
    quantiles = np.full(len(ranks), TRACY_WIDOM_QUANTILE)
    if is_lenient:
        quantiles[1:] = LENIENT_QUANTILE
    return np.asarray(bulk_edges**2 + quantiles * tracy_widom_scales)


def count_significant_values(
    singular_values: np.ndarray, n_rows: int, n_columns: int, is_lenient: bool = False
) -> int:
    """Count the leading singular values that unit noise does not explain."""
    edges = compute_noise_edges(n_rows, n_columns, is_lenient)
    return count_leading_true(singular_values**2 > edges)


def find_rank_at_gap(
    singular_values: np.ndarray, noise_level: float, n_rows: int, n_columns: int
) -> int:
    """Count the values above the noise if a spectral gap follows them; else 0."""
    scaled = singular_values / noise_level
    rank = count_significant_values(scaled, n_rows, n_columns)
    signal_squares = np.append(denoise_spectrum(scaled, 1, n_rows, n_columns), 0) ** 2
    detection_threshold = np.sqrt(n_rows * n_columns)
    below_gap = max(signal_squares[rank], detection_threshold)
    min_square = max(MIN_FACTOR_VARIANCE * n_rows, MIN_GAP_RATIO * below_gap)
    return rank if signal_squares[rank - 1] > min_square else 0


def denoise_spectrum(
    singular_values: np.ndarray, noise_level: float, n_rows: int, n_columns: int
) -> np.ndarray:
    """Estimate the signal's singular values; 0 for those within the noise bulk."""
    scaled = singular_values / noise_level
    excess = scaled**2 - n_rows - n_columns
    discriminant = np.maximum(excess**2 - 4.0 * n_rows * n_columns, 0)
    squares = (excess + np.sqrt(discriminant)) / 2
    is_detectable = scaled > np.sqrt(n_rows) + np.sqrt(n_columns)
    return np.asarray(noise_level * np.sqrt(np.where(is_detectable, squares, 0)))


def _get_min_floor_length(size: int) -> int:
    return max(size // 10, 2)


def _estimate_floor_level(singular_values: np.ndarray, long_side: int) -> float | None:
    """Return σ of the last tail that is consistent with noise and follows a gap."""
    size = len(singular_values)
    ranks = np.arange(size)
    n_cells = (long_side - ranks) * (size - ranks)
    tail_variances = np.cumsum(singular_values[::-1] ** 2)[::-1] / n_cells
    edges = tail_variances * compute_noise_edges(long_side, size)
    # The margin covers the sampling error of a variance from few cells.
    margins = np.exp(6 / np.sqrt(n_cells))
    previous_squares = np.append(np.inf, singular_values[:-1] ** 2)
    follows_gap = previous_squares > edges * margins
    is_noise = singular_values**2 <= edges
    is_long_enough = size - ranks >= _get_min_floor_length(size)
    starts_floor = follows_gap & is_noise & is_long_enough
    if not starts_floor.any():
        return None
    return float(np.sqrt(tail_variances[starts_floor][-1]))


def _estimate_median_level(singular_values: np.ndarray, long_side: int) -> float:
    """Return the σ that matches the median singular value to Marchenko–Pastur's."""
    ratio = len(singular_values) / long_side
    # With eigenvalue = 1 + ratio − 2√ratio·cos θ, the density of θ is bounded.
    angles = np.linspace(1e-6, np.pi, 2001)
    eigenvalues = (1 - ratio**0.5) ** 2 + 4 * ratio**0.5 * np.sin(angles / 2) ** 2
    mass = cumulative_trapezoid(np.sin(angles) ** 2 / eigenvalues, angles, initial=0)
    median_eigenvalue = np.interp(mass[-1] / 2, mass, eigenvalues)
    return float(np.median(singular_values) / np.sqrt(long_side * median_eigenvalue))
