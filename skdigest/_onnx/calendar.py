"""Compute the calendar parts of a date from its seconds since 1970."""

from functools import cached_property

import numpy as np

from skdigest._inputs import (
    CYCLES,
    DAY,
    ZONE_DAY_RANGE,
    Format,
    compute_calendar_part,
    compute_utc_day_of_year,
    find_offset_changes,
    tabulate_holidays,
    tabulate_special_days,
)
from skdigest._onnx.graph import Tensor, select_where, take_entries
from skdigest._onnx.lookup import look_up_integers

# The keys of a format on which its parts depend.
CALENDAR_SETTINGS = ("zone", "hour_step", "utc_season", "holidays", "special_days")
# The Gregorian calendar repeats after 400 years.
_YEAR_STARTS = np.arange(401).astype("M8[Y]").astype("M8[D]").astype(np.int64)
# The days of 1971, a common year, and of 1972, a leap year.
_REFERENCE_SECONDS = DAY * np.arange(_YEAR_STARTS[1], _YEAR_STARTS[3], dtype=float)
# A sentinel such as 1e300 would overflow int64.
_MAX_SECONDS = 2.0**52


class DateColumns:
    """Seconds since 1970, shape (n_rows, n_columns), in one format.

    Each part is an integer index into a table, which takes the fewest operators.
    """

    def __init__(self, seconds: Tensor, date_format: Format, n_columns: int) -> None:
        self.is_missing = seconds.isnan()
        filled = select_where(self.is_missing, 0.0, seconds)
        self.seconds = filled.clip(-_MAX_SECONDS, _MAX_SECONDS).floor()
        self.format = date_format
        self.n_columns = n_columns

    def compute_part(self, part: str) -> Tensor:
        """Return a part other than the elapsed time; NaN where the date is missing."""
        return select_where(self.is_missing, np.nan, self._compute_values(part))

    def _compute_values(self, part: str) -> Tensor:
        if part == "hour":
            step = self.format.get("hour_step", 3600)
            hours = np.arange(0, DAY, step) / 3600
            return take_entries(hours, self._local_seconds % DAY / step)
        if part == "weekday":
            weekdays = compute_calendar_part(DAY * np.arange(7.0), None, part)
            return take_entries(weekdays, self._days % 7)
        if part == "holiday":
            first_day, codes = tabulate_holidays(self.format["holidays"])
            return take_entries(codes, (self._days - first_day).clip(0, len(codes) - 1))
        if part == "special day":
            keys = self._compute_values("weekday") * CYCLES["season"].n_values
            keys += self._look_up_annual_part("season")
            codes = tabulate_special_days(self.format["special_days"])
            return take_entries(codes, keys)
        if part == "season" and "utc_season" in self.format:
            utc_days = _count_days(self.seconds.astype(np.int64))
            indices = _find_reference_days(utc_days, self.n_columns)
            return take_entries(compute_utc_day_of_year(_REFERENCE_SECONDS), indices)
        return self._look_up_annual_part(part)

    def _look_up_annual_part(self, part: str) -> Tensor:
        values = compute_calendar_part(_REFERENCE_SECONDS, None, part)
        return take_entries(values, self._reference_days)

    @cached_property
    def _local_seconds(self) -> Tensor:
        times, offsets = find_offset_changes(self.format.get("zone"), ZONE_DAY_RANGE)
        seconds = self.seconds.astype(np.int64)
        if not len(times):
            return seconds + offsets[0]
        return seconds + look_up_integers(
            self.seconds, self.n_columns, times - 0.5, offsets
        )

    @cached_property
    def _days(self) -> Tensor:
        return _count_days(self._local_seconds)

    @cached_property
    def _reference_days(self) -> Tensor:
        return _find_reference_days(self._days, self.n_columns)


def _count_days(seconds: Tensor) -> Tensor:
    """Round down to days; integer division alone would round towards zero."""
    return (seconds - seconds % DAY) / DAY


def _find_reference_days(days: Tensor, n_columns: int) -> Tensor:
    """Return the index in ``_REFERENCE_SECONDS`` of each day's month and day."""
    days_in_cycle = days % _YEAR_STARTS[-1]
    is_leap = np.diff(_YEAR_STARTS) == 366
    shifts = 365 * is_leap - _YEAR_STARTS[:-1]
    edges = _YEAR_STARTS[1:-1] - 0.5
    return days_in_cycle + look_up_integers(days_in_cycle, n_columns, edges, shifts)
