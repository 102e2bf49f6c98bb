"""The ranges of columns, and the library's one definition of an extreme value.

A value is extreme if the less distant values make it implausible. Distances are
measured from the opposite tail. The largest distance so far, times a factor from
``compute_tail_factors``, is the limit for the next one. So a light tail has a near
limit and a heavy tail a distant one, in any unit and with any offset.
"""

from collections.abc import Iterator

import numpy as np

from skdigest._stats.subsampling import subsample_rows

# Extreme values are at most this fraction of each tail of a column.
MAX_EXTREME_FRACTION = 0.05
# A column with fewer values has none.
MIN_VALUES = 20
# The probability with which a new value of a Pareto tail exceeds its limit.
EXCEEDANCE_PROBABILITY = 1e-6
# A limit lies between one and ten ranges beyond the other values.
MIN_TAIL_FACTOR = 2
MAX_TAIL_FACTOR = 11
# More values than this fraction may be a second mode, so they get the largest factor.
MAX_ISOLATED_FRACTION = 0.01
_SAMPLE_ROWS = 500
_ROWS_PER_BLOCK = 32
_CELLS_PER_BATCH = 2**17


def compute_column_bounds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return minima and maxima, shape (2, n_columns), and which columns have NaN."""
    minima = _reduce_columns(np.minimum, values)
    has_missing = np.isnan(minima)
    if has_missing.any():
        bounds = [_reduce_columns(np.fmin, values), _reduce_columns(np.fmax, values)]
    else:
        bounds = [minima, _reduce_columns(np.maximum, values)]
    return np.array(bounds), has_missing


def _reduce_columns(function: np.ufunc, values: np.ndarray) -> np.ndarray:
    n_blocks = len(values) // _ROWS_PER_BLOCK
    if values.flags.c_contiguous and n_blocks:
        # numpy reduces a few long rows much faster than many short ones.
        end = n_blocks * _ROWS_PER_BLOCK
        block = function.reduce(values[:end].reshape(n_blocks, -1))
        values = np.concatenate([block.reshape(_ROWS_PER_BLOCK, -1), values[end:]])
    return np.asarray(function.reduce(values))


def compute_trimmed_range(rows: np.ndarray) -> np.ndarray:
    """Return minima and maxima, shape (2, n_columns), without the extreme values."""
    return compute_column_bounds(replace_extreme_values(rows))[0]


def find_extreme_rows(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Mask the rows that have an extreme value or a sentinel in one of ``columns``."""
    is_extreme = np.zeros(len(values), bool)
    for _, row_mask in _iter_extreme_values(values, columns):
        is_extreme |= row_mask
    return is_extreme


def replace_extreme_values(values: np.ndarray) -> np.ndarray:
    """Return ``values`` with NaN for extreme values; a copy only if there are any."""
    extremes = list(_iter_extreme_values(values, np.arange(values.shape[1])))
    if extremes:
        values = values.copy()
    for column, row_mask in extremes:
        values[row_mask, column] = np.nan
    return values


def compute_limits(ordered: np.ndarray) -> np.ndarray:
    """Return the lower and upper limits outside which a value is extreme.

    ``ordered`` has shape (n_values,) or (n_columns, n_values), and is sorted along its
    last axis, with NaN last. The result has shape (2,) or (2, n_columns). The limits
    apply to these values and to new ones. A side without a tail is unlimited.
    """
    columns = np.atleast_2d(ordered)
    limits = np.tile([[-np.inf], [np.inf]], len(columns))
    n_missing = np.isnan(columns).sum(axis=1, keepdims=True)
    n_observed = columns.shape[1] - n_missing
    indices = np.flatnonzero(n_observed >= MIN_VALUES)
    for batch in _split_columns(indices, columns.shape[1]):
        values = columns[batch].astype(np.float64, copy=False)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            resolution = compute_resolution(values)[:, None]
            limits[0, batch] = -_compute_upper_limits(
                -values[:, ::-1], n_missing[batch], n_observed[batch], resolution
            )
            limits[1, batch] = _compute_upper_limits(
                values, 0, n_observed[batch], resolution
            )
    return limits.reshape(2, *ordered.shape[:-1])


def compute_resolution(ordered: np.ndarray) -> np.ndarray:
    """Return the smallest positive step along the last axis; inf if it is constant."""
    steps = ordered[..., 1:] - ordered[..., :-1]
    return np.asarray(steps.min(axis=-1, where=steps > 0, initial=np.inf))


def compute_tail_factors(
    ratios_to_median: np.ndarray | float, counts: np.ndarray | int
) -> np.ndarray:
    """Return how far a new value may exceed the largest of ``counts`` positive values.

    ``ratios_to_median`` is that largest value over the median. In a Pareto tail with k
    values above the median, the m-th power of this ratio is exceeded with a probability
    of about k⁻ᵐ.
    """
    exponents = -np.log(EXCEEDANCE_PROBABILITY) / np.log(np.maximum(counts / 2, 2))
    with np.errstate(over="ignore"):
        factors = np.power(ratios_to_median, exponents - 1)
    return np.asarray(np.maximum(factors, MIN_TAIL_FACTOR))


def _split_columns(columns: np.ndarray, n_rows: int) -> Iterator[np.ndarray]:
    """Yield batches of ``columns`` that have about ``_CELLS_PER_BATCH`` cells."""
    batch_size = _CELLS_PER_BATCH // max(n_rows, 1) + 1
    for start in range(0, len(columns), batch_size):
        yield columns[start : start + batch_size]


def _compute_upper_limits(
    ordered: np.ndarray,
    first_observed: np.ndarray | int,
    n_observed: np.ndarray,
    resolution: np.ndarray,
) -> np.ndarray:
    """Return each row's first limit in the upper tail that the next value exceeds.

    The other arguments have shape (len(ordered), 1). A row is NaN outside its
    ``n_observed`` ascending values, which start at the index ``first_observed``.
    """
    rows = np.arange(len(ordered))[:, None]
    tail_size = np.ceil(MAX_EXTREME_FRACTION * n_observed).astype(int)
    origin = ordered[rows, first_observed + tail_size]
    # Ties with the origin are omitted, so a sparse column's other values are its tail.
    n_distances = np.sum(ordered > origin, axis=1, keepdims=True)
    last_tie = first_observed + n_observed - n_distances - 1

    min_count = np.maximum(n_distances - tail_size, n_distances // 2)
    min_count = np.maximum(min_count, np.minimum(n_distances, 3))
    # A row with a shorter tail repeats its last count.
    counts = np.minimum(min_count + np.arange(tail_size.max() + 1), n_distances)
    distances = ordered[rows, last_tie + counts] - origin
    medians = ordered[rows, last_tie + (counts + 1) // 2] - origin
    largest = distances + resolution
    factors = compute_tail_factors(largest / medians, counts)
    max_isolated_count = np.maximum(MAX_ISOLATED_FRACTION * n_observed, 2)
    factors[n_distances - counts > max_isolated_count] = MAX_TAIL_FACTOR
    limits = largest * np.fmin(factors, MAX_TAIL_FACTOR)

    is_final = counts == n_distances
    is_final[:, :-1] |= distances[:, 1:] > limits[:, :-1]
    first_limits = limits[rows, is_final.argmax(axis=1, keepdims=True)]
    return np.where(n_distances > 0, origin + first_limits, np.inf).ravel()


def _iter_extreme_values(
    values: np.ndarray, columns: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and a row mask of each column that has extreme values."""
    sample = np.sort(subsample_rows(values, _SAMPLE_ROWS)[:, columns], axis=0)
    n_observed = np.count_nonzero(~np.isnan(sample), axis=0)
    tail_sizes = np.ceil(MAX_EXTREME_FRACTION * n_observed).astype(int)
    tail_sizes = tail_sizes.clip(max=len(sample) - 1)
    ranks = np.array([tail_sizes, n_observed - 1 - tail_sizes])
    low, high = np.take_along_axis(sample, ranks, axis=0)

    # Only a column that extends beyond the nearest possible limits is sorted.
    margin = (MIN_TAIL_FACTOR - 1) * (high - low)
    minima, maxima = compute_column_bounds(values)[0][:, columns]
    candidates = columns[(maxima > high + margin) | (minima < low - margin)]
    for batch in _split_columns(candidates, len(values)):
        batch_values = values.T[batch]
        limits = compute_limits(np.sort(batch_values))[:, :, None]
        is_extreme = (batch_values < limits[0]) | (batch_values > limits[1])
        has_extremes = is_extreme.any(axis=1)
        yield from zip(batch[has_extremes], is_extreme[has_extremes], strict=True)
