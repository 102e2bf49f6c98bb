"""Find the annual dates and the days of the month on which a target differs."""

import numpy as np
import pandas as pd
from scipy import sparse

from skdigest._inputs.calendar import (
    MONTHLY_PARTS,
    compute_calendar_part,
)
from skdigest._inputs.group_gains import MIN_GAIN, compute_held_out_gains
from skdigest._inputs.named_days import (
    ANNUAL_RULES,
    N_RULE_KEYS,
    compute_rule_keys,
)
from skdigest._inputs.time_zones import DAY
from skdigest._stats.extremes import replace_extreme_values

# One day counts as at most this many standard deviations.
MAX_RESIDUAL = 5.0
MAX_SPECIAL_DAYS = 40
# The fraction of the accepted rules that shuffled days may explain.
MAX_FALSE_DISCOVERY_RATE = 0.2
N_SHUFFLES = 20
# Day effects need this many days with rows, and this fraction of all days in the span.
MIN_DAYS = 90
MIN_DAY_COVERAGE = 0.5


def find_day_effects(days: np.ndarray, target: np.ndarray) -> list[str]:
    """Return names of annual rules and monthly parts, by decreasing gain."""
    days, residuals = _compute_daily_residuals(days, target)
    if len(days) < MIN_DAYS:
        return []
    names, membership = _list_day_groups(days)
    min_gain = _find_gain_threshold(membership, residuals)
    selected: list[str] = []
    is_open = np.ones(len(days), bool)
    for _ in range(MAX_SPECIAL_DAYS):
        gains = compute_held_out_gains(membership, residuals, is_open)
        best = np.where(np.isin(names, selected), 0, gains).argmax()
        if gains[best] < min_gain or names[best] in selected:
            break
        selected.append(str(names[best]))
        if names[best] in ANNUAL_RULES:
            is_open[membership[[best]].indices] = False
        else:
            part_groups = membership[np.flatnonzero(names == names[best])]
            means = part_groups @ (residuals * is_open) / (part_groups @ is_open + 1)
            residuals = residuals - means @ part_groups
    return selected


def _compute_daily_residuals(
    days: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return days, and their standardised means without the level and the weekday."""
    is_inlier = ~np.isnan(replace_extreme_values(days[:, None].astype(float))[:, 0])
    by_day = pd.Series(target[is_inlier], dtype=float).groupby(days[is_inlier])
    means = by_day.mean()
    if len(means) < MIN_DAYS or len(means) < MIN_DAY_COVERAGE * np.ptp(means.index):
        return np.zeros(0), np.zeros(0)
    weekdays = means.index % 7

    def subtract_weekdays(values: pd.Series, deviations: pd.Series) -> pd.Series:
        return values - deviations.groupby(weekdays).transform("median")

    deviations = means - means.rolling(29, min_periods=1, center=True).mean()
    adjusted = subtract_weekdays(means, deviations)
    residuals = adjusted - adjusted.rolling(15, min_periods=1, center=True).median()
    residuals = subtract_weekdays(residuals, residuals) * np.sqrt(by_day.size())
    # The mean absolute deviation of normal noise is 0.8 standard deviations.
    scales = residuals.abs().rolling(365, min_periods=1, center=True).mean() / 0.8
    # The floor keeps rounding errors from becoming effects.
    scales = scales.clip(lower=1e-6 * means.abs().mean() + 1e-300)
    standardized = (residuals / scales).clip(-MAX_RESIDUAL, MAX_RESIDUAL)
    return means.index.to_numpy(), standardized.to_numpy()


def _list_day_groups(days: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the candidates' names, and an indicator of shape (n_candidates, n_days).

    A monthly part has a candidate for each of its values.
    """
    rule_sizes = list(map(len, ANNUAL_RULES.values()))
    rule_keys = np.concatenate(list(ANNUAL_RULES.values()))
    keys_by_rule = sparse.csr_array(
        (np.ones(len(rule_keys)), rule_keys, np.cumsum([0, *rule_sizes])),
        shape=(len(rule_sizes), N_RULE_KEYS),
    )
    blocks = [keys_by_rule[:, compute_rule_keys(days)]]
    names = list(ANNUAL_RULES)
    for part, values in MONTHLY_PARTS.items():
        part_values = compute_calendar_part(days * DAY, None, part)
        blocks.append(sparse.csr_array(np.c_[values] == part_values))
        names += [part] * len(values)
    return np.array(names), sparse.csr_array(sparse.vstack(blocks))


def _find_gain_threshold(membership: sparse.csr_array, residuals: np.ndarray) -> float:
    """Return the lowest gain at which few of the accepted groups arise by chance."""
    mask = np.ones(len(residuals), bool)
    gains = np.sort(compute_held_out_gains(membership, residuals, mask))[::-1]
    gains = gains[gains > MIN_GAIN]
    rng = np.random.default_rng(0)
    n_null_groups = np.zeros(len(gains))
    for _ in range(N_SHUFFLES):
        shuffled = compute_held_out_gains(membership, rng.permutation(residuals), mask)
        n_null_groups += np.sum(shuffled[:, None] >= gains, axis=0) / N_SHUFFLES
    n_accepted = np.arange(1, len(gains) + 1)
    is_reliable = n_null_groups <= MAX_FALSE_DISCOVERY_RATE * n_accepted
    return float(gains[is_reliable].min(initial=np.inf))
