"""Find the dates far outside the period of the others."""

import numpy as np

# With fewer distinct dates, none is isolated.
MIN_DISTINCT_DATES = 20
# The dates' period includes each run of this many distinct dates that is no wider than
# MAX_GAP_RATIO times the 90th percentile of the gaps.
CLUSTER_SIZE = 3
# Outside those, it ends at a gap above this ratio to each of the N_PREVIOUS_GAPS.
MAX_GAP_RATIO = 4
N_PREVIOUS_GAPS = 20


def find_isolated_dates(seconds: np.ndarray) -> np.ndarray:
    """Return the sorted dates far outside the others' period: typos and sentinels."""
    times = np.unique(seconds[~np.isnan(seconds)])
    if len(times) < MIN_DISTINCT_DATES:
        return times[:0]
    earlier_dates = -_find_late_outliers(-times[::-1])[::-1]
    return np.append(earlier_dates, _find_late_outliers(times))


def _find_late_outliers(times: np.ndarray) -> np.ndarray:
    """Return those of the sorted distinct ``times`` that follow their period."""
    gaps = np.diff(times)
    widths = times[CLUSTER_SIZE - 1 :] - times[: 1 - CLUSTER_SIZE]
    is_cluster = widths <= MAX_GAP_RATIO * np.quantile(gaps, 0.9)
    last_clustered = np.flatnonzero(is_cluster)[-1] + CLUSTER_SIZE - 1
    for index in range(last_clustered, len(gaps)):
        if gaps[index] > MAX_GAP_RATIO * gaps[:index][-N_PREVIOUS_GAPS:].max():
            return times[index + 1 :]
    return times[:0]
