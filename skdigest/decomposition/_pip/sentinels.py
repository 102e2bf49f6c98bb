"""Treat extreme values and sentinels as missing, in the same way in and after fit."""

import re
from collections import Counter

import numpy as np

from skdigest._stats.extremes import (
    MAX_TAIL_FACTOR,
    compute_column_bounds,
    compute_limits,
)
from skdigest.decomposition._pip.ordinal_items import MAX_COLUMNS, MAX_LEVELS

# A missing-value code must occur in this number and fraction of the items, at least
# MIN_CODE_COUNT times in each. The isolated values in a count's tail rarely repeat.
MIN_CODE_ITEMS = 3
MIN_CODE_ITEM_FRACTION = 0.1
MIN_CODE_COUNT = 3
# The convention of surveys: 7, 8, 9, 77, 98, 99, 999 and so on, with either sign.
_CONVENTIONAL_CODE = re.compile(r"-?[7-9]+")
_MAX_DISTINCT_VALUES = 2 * MAX_LEVELS


def fit_limits(matrix: np.ndarray) -> np.ndarray:
    """Return the limits of the values that count as observed, shape (2, n_columns)."""
    ordered = np.sort(matrix.T, axis=1)
    limits = compute_limits(ordered)
    # A side without a tail, such as that below a rare flag, gets the widest limit.
    low, high = compute_column_bounds(matrix)[0]
    with np.errstate(over="ignore"):
        width = MAX_TAIL_FACTOR * (high - low)
    limits = np.where(np.isinf(limits), [low - width, high + width], limits)
    if len(ordered) <= MAX_COLUMNS:
        for j, (lower_limit, upper_limit) in _fit_code_limits(ordered).items():
            limits[:, j] = limits[:, j].clip(lower_limit, upper_limit)
    return limits


def mask_extreme_values(matrix: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return ``matrix`` with NaN outside the limits; a copy only if any value is."""
    is_extreme = (matrix < limits[0]) | (matrix > limits[1])
    return np.where(is_extreme, np.nan, matrix) if is_extreme.any() else matrix


def _fit_code_limits(ordered: np.ndarray) -> dict[int, tuple[float, float]]:
    """Return the limits that exclude shared missing-value codes, for each item.

    ``ordered`` has the sorted values of one column in each row. A code, such as 9 on a
    scale from 1 to 5, may be too near or too frequent to be an extreme value.
    """
    scales = {}
    item_counts: Counter[float] = Counter()
    n_steps = np.sum(ordered[:, 1:] > ordered[:, :-1], axis=1)
    for j in np.flatnonzero(n_steps < _MAX_DISTINCT_VALUES).tolist():
        column = ordered[j]
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        is_on_scale = _find_scale_values(values)
        if is_on_scale.any():
            scales[j] = values[is_on_scale]
            item_counts.update(values[~is_on_scale & (counts >= MIN_CODE_COUNT)])
    min_items = max(MIN_CODE_ITEMS, MIN_CODE_ITEM_FRACTION * len(scales))
    codes = np.array([code for code, n in item_counts.items() if n >= min_items])
    # These limits also apply to an item in which no code has occurred.
    return {
        j: (
            codes.max(where=codes < scale[0] - 1, initial=-np.inf) + 0.5,
            codes.min(where=codes > scale[-1] + 1, initial=np.inf) - 0.5,
        )
        for j, scale in scales.items()
    }


def _find_scale_values(values: np.ndarray) -> np.ndarray:
    """Mask the first run of consecutive non-negative integers in sorted ``values``.

    The mask is empty unless the run has several values and all others may be codes.
    """
    is_negative = values < 0
    start = values.min(where=~is_negative, initial=np.inf)
    offsets = np.arange(len(values)) - is_negative.sum()
    is_on_scale = ~is_negative & (values == start + offsets)
    is_code = np.array(
        [_CONVENTIONAL_CODE.fullmatch(f"{v:.15g}") for v in values], bool
    )
    # Negative values that are many, or continue the run, belong to a bipolar scale.
    if (
        2 * is_negative.sum() <= is_on_scale.sum()
        and start - 1 not in values[is_negative]
    ):
        is_code |= is_negative
    is_item = is_on_scale.sum() > 1 and start < MAX_LEVELS and start.is_integer()
    return np.asarray(is_on_scale & (is_item and np.all(is_on_scale | is_code)))
