"""Find the differences between two date columns that predict a target."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from skdigest._inputs.group_gains import MIN_GAIN, compute_held_out_gains
from skdigest._inputs.time_zones import DAY
from skdigest._stats.scaling import compute_robust_center_and_scale
from skdigest._stats.subsampling import subsample_rows

N_ELAPSED_BINS = 12
MAX_ELAPSED_ROWS = 20_000


def find_elapsed_times(
    codes: np.ndarray, target: np.ndarray, columns: list[int]
) -> dict[int, dict[str, Any]]:
    """Return, for each date, the settings of its best difference to an earlier one."""
    codes = subsample_rows(codes, MAX_ELAPSED_ROWS)
    target = subsample_rows(target, MAX_ELAPSED_ROWS)
    settings: dict[int, dict[str, Any]] = {}
    best_gains = dict.fromkeys(columns, MIN_GAIN)
    for end in columns:
        for start in columns:
            days = (codes[:, end] - codes[:, start]) / DAY
            is_known = ~np.isnan(days)
            days = days[is_known]
            if len(np.unique(days)) < 2 or (days.mean(), end) < (0, start):
                continue
            dates = codes[is_known][:, [start, end]]
            gain = _compute_elapsed_gain(days, dates, target[is_known])
            if gain > best_gains[end]:
                best_gains[end] = gain
                scaling = list(map(float, compute_robust_center_and_scale(days)))
                settings[end] = {"since": start, "elapsed_scaling": scaling}
    return settings


def _compute_elapsed_gain(
    days: np.ndarray, dates: np.ndarray, target: np.ndarray
) -> float:
    """Return the held-out gain of binned ``days``, beyond that of the two ``dates``."""

    def bin_by_quantile(values: np.ndarray) -> np.ndarray:
        edges = np.quantile(values, np.arange(1, N_ELAPSED_BINS) / N_ELAPSED_BINS)
        return np.asarray(edges.searchsorted(values))

    residuals = pd.Series(target).rank()  # ranks bound the influence of outliers
    for values in dates.T:
        residuals -= residuals.groupby(bin_by_quantile(values)).transform("mean")
    standardized = residuals.to_numpy() / (residuals.std() or 1)
    membership = sparse.csr_array(
        1.0 * (np.c_[:N_ELAPSED_BINS] == bin_by_quantile(days))
    )
    mask = np.ones(len(days), bool)
    return float(compute_held_out_gains(membership, standardized, mask).sum())
