"""The calendar parts that a date alone determines."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skdigest._inputs.isolated_dates import find_isolated_dates
from skdigest._inputs.time_zones import DAY, compute_local_seconds

# Dates this far apart label periods, such as half months, rather than single days.
_MIN_PERIOD_LABEL_STEP = 13 * DAY


class Cycle(NamedTuple):
    """A calendar part's number of values, its period, and its number of harmonics."""

    n_values: int
    seconds: int
    n_harmonics: int


# Three harmonics represent any pattern of seven weekdays, and two peaks a day.
CYCLES = {
    "hour": Cycle(24, DAY, 3),
    "weekday": Cycle(7, 7 * DAY, 3),
    "season": Cycle(366, 365 * DAY, 2),
}
# The values of the parts that repeat each month.
MONTHLY_PARTS = {"day of month": range(1, 32), "days to month end": range(31)}
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def compute_calendar_part(
    seconds: np.ndarray, zone: str | None, part: str
) -> np.ndarray:
    """Return a part in ``CYCLES`` or ``MONTHLY_PARTS``, local to ``zone``.

    Weekday 0 is Monday. The season is the day of a common year, from 1 to 365, so that
    a date keeps it in a leap year; 29 February shares that of the 28th.
    """
    local = compute_local_seconds(seconds, zone)
    if part in ("hour", "weekday"):
        # 1970 began on a Thursday.
        count = np.floor(local / 3600) if part == "hour" else np.floor(local / DAY) + 3
        period = CYCLES[part].n_values
        return np.asarray(count - period * np.floor(count / period))  # % is slower
    days_before, n_days = _locate_days(local, "Y" if part == "season" else "M")
    if part == "days to month end":
        return np.asarray(n_days - 1 - days_before)
    follows_leap_day = (n_days == 366) & (days_before >= 59)
    return np.asarray(days_before + 1 - follows_leap_day)


def compute_utc_day_of_year(seconds: np.ndarray) -> np.ndarray:
    """Return the season of a format with "utc_season": 1 to 366, in UTC."""
    return _locate_days(seconds, "Y")[0] + 1


def _locate_days(seconds: np.ndarray, unit: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each day's index in its year ("Y") or month ("M"), and that's length."""
    days = np.floor(np.nan_to_num(seconds) / DAY).astype("M8[D]")
    periods = days.astype(f"M8[{unit}]")
    starts = periods.astype("M8[D]")
    indices = (days - starts).astype(np.float64)
    lengths = ((periods + 1).astype("M8[D]") - starts).astype(np.float64)
    return np.where(np.isnan(seconds), np.nan, indices), lengths


def compute_resolution(seconds: np.ndarray) -> float:
    """Return the step between distinct times, in seconds; 0 if there is only one.

    It is a low quantile of the steps, so that a few stray rows do not set it.
    """
    steps = np.diff(np.sort(seconds))
    steps = steps[steps > 0]
    return float(np.quantile(steps, 0.05, method="higher")) if len(steps) else 0.0


def find_supported_parts(seconds: np.ndarray, zone: str | None) -> list[str]:
    """Return the calendar parts that the dates' resolution and span support.

    The dates must span a part's cycle, and vary within it. A monthly date falls on
    some weekday, and daylight saving moves a daily one between two hours of UTC, but
    neither has that part. Isolated dates, such as typos, do not extend the span.
    """

    def has_more_values(part: str, count: int) -> bool:
        for subset in (seconds[:1000], seconds):  # the first rows usually suffice
            values = compute_calendar_part(subset, zone, part)
            if len(np.unique(values[~np.isnan(values)])) > count:
                return True
        return False

    def is_resolved(part: str) -> bool:
        if resolution < 0.9 * CYCLES[part].seconds:
            return has_more_values(part, 1)
        return resolution < _MIN_PERIOD_LABEL_STEP and has_more_values(part, 2)

    seconds = seconds[~np.isin(seconds, find_isolated_dates(seconds))]
    resolution = compute_resolution(seconds)
    span = np.fmax.reduce(seconds) - np.fmin.reduce(seconds)
    return [
        part
        for part, cycle in CYCLES.items()
        if span >= cycle.seconds and is_resolved(part)
    ]


def get_harmonic_names(part: str) -> list[str]:
    """Return the names of the columns of ``compute_harmonics``."""
    orders = range(1, CYCLES[part].n_harmonics + 1)
    return [f"{part} {function} {k}" for k in orders for function in ("sin", "cos")]


def compute_harmonics(values: np.ndarray, part: str) -> np.ndarray:
    """Return the sine and cosine of each harmonic of a part; zeros where missing."""
    period, _, n_harmonics = CYCLES[part]
    indices, distinct = pd.factorize(values, use_na_sentinel=False)
    angles = 2 * np.pi * np.outer(distinct, np.arange(1, n_harmonics + 1)) / period
    lookup = np.dstack([np.sin(angles), np.cos(angles)]).reshape(-1, 2 * n_harmonics)
    # Rounded, so that a harmonic that is 0 on all dates is exactly constant.
    return np.asarray(np.nan_to_num(lookup.round(12))[indices])
