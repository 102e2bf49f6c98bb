"""What the order of a table's rows reveals: counters and serial correlation."""

import numpy as np

from skdigest._inputs import Schema
from skdigest._stats.extremes import MAX_ISOLATED_FRACTION, MIN_VALUES

# Distinct integers are a counter if independent draws would give this many ties.
MIN_EXPECTED_TIES = 10
# An id that adjacent rows share changes at least this often, mostly by equal steps.
MIN_ID_CHANGE_FRACTION = 0.1
MIN_EQUAL_STEP_FRACTION = 0.8
# A counter's fastest increase over its mean increase; a sorted Gaussian sample has 1.9.
MAX_RATE_RATIO = 1.6
# The years 2001 to 2039 in Unix seconds, and the factors to smaller units.
UNIX_TIME_RANGE = (1e9, 2.2e9)
UNIX_TIME_FACTORS = (1, 1e3, 1e6, 1e9)
# Rows are serially correlated if, in some column, adjacent rows differ by at most this
# fraction of what rows differ that lie a twentieth of the table apart.
MAX_ADJACENT_DIFFERENCE = 0.7
DISTANT_LAG_FRACTION = 0.05
# A column that changes between fewer adjacent rows is a key by which they were sorted.
MIN_CHANGE_FRACTION = 0.2
# At the decorrelation lag, rows differ by this fraction of what the most distant do.
DECORRELATED_DIFFERENCE = 0.9
# Time bounds.
MAX_PAIRS = 2000
MAX_COLUMNS = 200


def find_quantity_columns(schema: Schema) -> np.ndarray:
    """Return the indices of the numeric columns, except for dates."""
    numeric = schema.numeric_columns
    return np.asarray(numeric[np.array(schema.kinds)[numeric] != "date"])


def find_counters(
    codes: np.ndarray, columns: np.ndarray, is_sample: bool = False
) -> np.ndarray:
    """Return those ``columns`` that hold row numbers, sequential ids or timestamps.

    With ``is_sample``, the rows are a random subset of a table, in its order.
    """
    n_rows = len(codes)
    if n_rows < MIN_VALUES:
        return columns[:0]
    rows = np.linspace(0, n_rows - 1, MIN_VALUES, dtype=int)
    sample = np.sort(codes[np.ix_(rows, columns)], axis=0)
    is_fractional = (sample > np.floor(sample)) & (sample < UNIX_TIME_RANGE[0])
    n_ties = np.count_nonzero(sample[1:] == sample[:-1], axis=0)
    is_candidate = ~is_fractional.any(axis=0) & (n_ties <= MIN_VALUES // 4)
    counters = [j for j in columns[is_candidate] if _is_counter(codes[:, j], is_sample)]
    return np.array(counters, int)


def _is_counter(values: np.ndarray, is_sample: bool) -> bool:
    """Tell a counter from a quantity, by which the rows may have been sorted.

    Missing values are ignored, and a few values may be duplicated or out of order.
    """
    values = values[~np.isnan(values)]
    n_values = len(values)
    if n_values < MIN_VALUES:
        return False
    max_exceptions = max(MAX_ISOLATED_FRACTION * n_values, 1)
    steps = np.diff(values)
    is_monotonic = min(np.sum(steps < 0), np.sum(steps > 0)) <= max_exceptions
    quantiles = np.quantile(values, np.linspace(0.02, 0.98, 9))
    increases = np.diff(quantiles)
    if is_monotonic and increases.all() and _is_unix_time(quantiles):
        return True
    if (values != values.round()).any():
        return False

    is_steady = is_monotonic and increases.max() <= MAX_RATE_RATIO * increases.mean()
    distinct = np.unique(values)
    n_ties = n_values - len(distinct)
    if n_ties <= max_exceptions:
        expected_ties = n_values**2 / 2 / np.ptp(values)
        is_dense = expected_ties >= MIN_EXPECTED_TIES * (1 + n_ties)
        return bool(is_dense or is_steady or (steps > 0).all())
    min_distinct_count = max(MIN_ID_CHANGE_FRACTION * n_values, MIN_VALUES)
    if not is_steady or len(distinct) < min_distinct_count:
        return False
    if is_sample:  # it skips ids, so their steps differ
        return True
    id_steps = np.diff(distinct)
    return bool(np.mean(id_steps == id_steps.min()) >= MIN_EQUAL_STEP_FRACTION)


def _is_unix_time(values: np.ndarray) -> bool:
    """Return whether all values lie in ``UNIX_TIME_RANGE``, in one unit."""
    seconds = np.divide.outer(values, UNIX_TIME_FACTORS)
    low, high = UNIX_TIME_RANGE
    return bool(((low <= seconds) & (seconds <= high)).all(axis=0).any())


def estimate_decorrelation_lag(codes: np.ndarray, columns: np.ndarray) -> int:
    """Return how many rows apart the ``columns`` are independent; 0 if adjacent are.

    A table that is sorted by a class or by a column is not serially correlated: its
    adjacent rows differ as much as any other near rows do.
    """
    n_rows = len(codes)
    if n_rows < 2 * MIN_VALUES:
        return 0
    rng = np.random.default_rng(0)
    columns = columns[:: len(columns) // MAX_COLUMNS + 1]
    max_lag = n_rows // 4
    starts = np.arange(n_rows - max_lag)
    if len(starts) > MAX_PAIRS:
        starts = rng.choice(starts, MAX_PAIRS, replace=False)
    first_values = codes[np.ix_(starts, columns)]
    # Clipping bounds the effect of extreme values. NaN sorts last, and clips nothing.
    tail_size = len(starts) // 50
    low, high = np.sort(first_values, axis=0)[[tail_size, -1 - tail_size]]

    def compute_differences(lag: int) -> np.ndarray:
        values = np.array([first_values, codes[np.ix_(starts + lag, columns)]])
        clipped = np.where(values > high, high, np.where(values < low, low, values))
        return np.nan_to_num(clipped[1] - clipped[0])

    def measure_difference(lag: int) -> np.ndarray:
        return np.asarray(np.abs(compute_differences(lag)).mean(axis=0))

    steps = compute_differences(1)
    is_sort_key = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    is_sort_key |= (steps != 0).mean(axis=0) < MIN_CHANGE_FRACTION
    distant = measure_difference(max(round(DISTANT_LAG_FRACTION * n_rows), 5))
    # The ratio's standard error is below 1 / √n_pairs.
    max_ratio = min(MAX_ADJACENT_DIFFERENCE, 1 - 4 / np.sqrt(len(starts)))
    is_serial = ~is_sort_key & (np.abs(steps).mean(axis=0) < max_ratio * distant)
    if not is_serial.any():
        return 0

    required = DECORRELATED_DIFFERENCE * measure_difference(max_lag)
    lag = 2
    while lag < max_lag and (measure_difference(lag) < required)[is_serial].any():
        lag *= 2
    return min(lag, max_lag)
