"""Variables that are constant within each series, such as a patient's sex.

All rows here are sorted by series and time, and series are numbered from 0.
"""

import numpy as np


def find_constant_variables(codes: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the mask of the variables that vary between series, but not within one."""
    is_constant = np.zeros(codes.shape[1], bool)
    for variable, column in enumerate(codes.T):
        is_observed = ~np.isnan(column)
        value_changes = np.diff(column[is_observed]) != 0
        series_changes = np.diff(series[is_observed]) != 0
        is_constant[variable] = (
            value_changes.any() and series_changes[value_changes].all()
        )
    return is_constant


def find_donor_rows(
    missing: np.ndarray, series: np.ndarray, causal: bool
) -> np.ndarray:
    """Return each row's latest observed row in its series, or else the next one.

    ``causal`` excludes the next one. The fallback is the first row of the series.
    """
    rows = np.arange(len(series))
    series_starts = series.searchsorted(series)
    latest_observed = np.maximum.accumulate(np.where(missing, 0, rows))
    donors = np.maximum(latest_observed, series_starts)
    if causal:
        return np.asarray(donors)
    next_observed = np.minimum.accumulate(np.where(missing, rows[-1], rows)[::-1])[::-1]
    has_next = ~missing[next_observed] & (series[next_observed] == series)
    return np.where(missing[donors] & has_next, next_observed, donors)


def summarize_series(
    channels: np.ndarray, series: np.ndarray, first_only: np.ndarray | bool
) -> np.ndarray:
    """Return means of shape (n_series, n_channels); first rows where ``first_only``."""
    starts = np.flatnonzero(np.diff(series, prepend=-1))
    is_observed = ~np.isnan(channels)
    counts = np.add.reduceat(is_observed, starts, dtype=np.int32)
    sums = np.add.reduceat(np.where(is_observed, channels, 0), starts)
    means = np.where(counts, sums / counts.clip(1), np.nan)
    return np.where(first_only, channels[starts], means)
