"""Regular grids of times, in steps of fixed length or of the calendar."""

import datetime
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

SECONDS_PER_DAY = 86_400
SECONDS_PER_MONTH = 365.25 * SECONDS_PER_DAY / 12
# Two time steps are the same step if they differ by less than this fraction.
STEP_TOLERANCE = 0.25


@dataclass(frozen=True)
class TimeGrid:
    """A step, which is only approximate if there is a calendar ``offset``.

    Dates are seconds since 1970, and ``zone`` is the time zone of their calendar.
    With a zone and no offset, the steps are those of its local time.
    """

    step: float
    offset: pd.DateOffset | None = None
    zone: str | None = None

    def make_times(self, times: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the grid over sorted ``times``, which may be ``tolerance`` off."""
        if self.offset is not None:
            start, end = _to_dates(times[[0, -1]] + [0, tolerance], self.zone)
            return _to_seconds(pd.date_range(start, end, freq=self.offset))
        if self.zone is not None:
            local_grid = TimeGrid(self.step).make_times(
                _to_local_seconds(times, self.zone), tolerance
            )
            dates = _to_dates(local_grid, None).tz_localize(
                self.zone, ambiguous=np.ones(len(local_grid), bool), nonexistent="NaT"
            )
            return _to_seconds(dates.dropna())
        # The grid follows most of the rows, as the first may be an exception.
        phases = (times - times[0] + self.step / 2) % self.step - self.step / 2
        phase = np.quantile(phases, 0.5, method="lower")
        has_common_phase = np.mean(np.abs(phases - phase) <= tolerance) > 0.5
        first = (
            times[0] + phase
            if has_common_phase and abs(phase) > tolerance
            else times[0]
        )
        rounded = round(first / self.step) * self.step
        start = rounded if abs(rounded - first) <= tolerance else first
        n_steps = int((times[-1] + tolerance - start) / self.step)
        return np.asarray(start + self.step * np.arange(n_steps + 1))


def parse_frequency(frequency: Any, time_kind: str, zone: str | None) -> TimeGrid:
    """Return the grid of a number, or of a pandas frequency for dates and durations."""
    message = "frequency must be 'auto' or, as the times are {}, {}; got {!r}."
    if time_kind == "numbers":
        is_number = isinstance(frequency, Real) and not isinstance(frequency, bool)
        if not (is_number and 0 < frequency < np.inf):
            raise ValueError(message.format(time_kind, "a positive number", frequency))
        return TimeGrid(float(frequency))
    expected = "a positive pandas frequency such as '15min'"
    if isinstance(frequency, np.timedelta64):
        frequency = pd.Timedelta(frequency)
    try:
        offset = to_offset(frequency)
        # The mean of 20 steps covers offsets of unequal length, such as business days.
        origin = pd.Timestamp(2000, 1, 1) + offset
        step = (origin + 20 * offset - origin).total_seconds() / 20
    except (TypeError, ValueError) as error:
        raise ValueError(message.format(time_kind, expected, frequency)) from error
    is_days = isinstance(offset, pd.offsets.Day)
    is_fixed = isinstance(offset, pd.offsets.Tick) and not is_days
    if step <= 0 or not (is_fixed or is_days or time_kind == "dates"):
        raise ValueError(message.format(time_kind, expected, frequency))
    if is_fixed or (is_days and zone is None):
        return TimeGrid(step)
    return TimeGrid(step, offset, zone)


def infer_grid(
    times: np.ndarray,
    time_steps: np.ndarray,
    training_step: float,
    time_kind: str,
    zone: str | None,
) -> TimeGrid:
    """Return the grid of the shortest common step, or of the training rows if finer."""
    if time_kind != "numbers":
        # Seconds since 1970 have rounding errors of a fraction of a microsecond.
        time_steps = time_steps.round(6)
        training_step = round(training_step, 6) or training_step
    time_steps = time_steps[time_steps > 0]
    step = _estimate_step(time_steps, time_kind) if len(time_steps) else np.inf
    if step > (1 + STEP_TOLERANCE) * training_step:
        step = training_step
    if time_kind != "dates":
        return TimeGrid(step)
    if step < 0.9 * SECONDS_PER_DAY:
        return TimeGrid(
            step, zone=zone if _follows_local_time(times, step, zone) else None
        )
    dates = _to_dates(np.unique(times), zone)
    if len(set(dates.time)) > 1:
        return TimeGrid(step)
    if step >= 0.9 * SECONDS_PER_MONTH:
        n_months = round(step / SECONDS_PER_MONTH)
        if dates.is_month_end.all():
            return TimeGrid(step, pd.offsets.MonthEnd(n_months), zone)
        is_one_day = dates.day.nunique() == 1
        for offset in pd.offsets.BMonthEnd(n_months), pd.offsets.BMonthBegin(n_months):
            if not is_one_day and all(map(offset.is_on_offset, dates)):
                return TimeGrid(step, offset, zone)
        if is_one_day or step == n_months * SECONDS_PER_MONTH:
            return TimeGrid(step, pd.DateOffset(months=n_months), zone)
    elif step >= 0.4 * SECONDS_PER_MONTH:
        for offset in pd.offsets.SemiMonthBegin(), pd.offsets.SemiMonthEnd():
            if all(map(offset.is_on_offset, dates)):
                return TimeGrid(step, offset, zone)
    n_days = round(step / SECONDS_PER_DAY)
    return parse_frequency(f"{n_days}D", time_kind, zone)


def find_median_step(time_steps: np.ndarray) -> float:
    """Return the median positive step, as mean months if it follows the calendar."""
    time_steps = time_steps[time_steps > 0]
    if not len(time_steps):
        return 1.0
    median = float(np.median(time_steps))
    return _find_month_step(time_steps, median) or median


def _find_month_step(time_steps: np.ndarray, step: float) -> float:
    """Return ``step`` in mean months if most steps vary as months do, and else 0.

    In steps of 31 days, a grid or a cycle would drift against the calendar.
    """
    month_step = round(step / SECONDS_PER_MONTH) * SECONDS_PER_MONTH
    near_steps = time_steps[np.abs(time_steps - month_step) < 3 * SECONDS_PER_DAY]
    is_common = 2 * len(near_steps) > len(time_steps)
    return month_step if is_common and np.ptp(near_steps) >= SECONDS_PER_DAY else 0.0


def _follows_local_time(times: np.ndarray, step: float, zone: str | None) -> bool:
    """Return whether more time differences are multiples of ``step`` in local time."""
    if zone is None:
        return False

    def count_multiples(seconds: np.ndarray) -> int:
        n_steps = np.diff(seconds) / step
        return int(np.sum(np.abs(n_steps - n_steps.round()) < 0.01))

    return count_multiples(_to_local_seconds(times, zone)) > count_multiples(times)


def _estimate_step(time_steps: np.ndarray, time_kind: str) -> float:
    """Return the common step; absent rows make others multiples of it."""
    quartile = np.quantile(time_steps, 0.25, method="lower")
    is_single = np.abs(time_steps - quartile) <= STEP_TOLERANCE * quartile
    step = float(np.quantile(time_steps[is_single], 0.5, method="lower"))
    if month_step := _find_month_step(time_steps[is_single], step):
        return month_step
    if np.isclose(time_steps[is_single], step, rtol=1e-9, atol=0).mean() > 0.5:
        # Differences of floats such as 0.1 have rounding errors.
        return float(f"{step:.10g}")
    # In a sum of consecutive steps, the jitter of the timestamps cancels.
    step = float(time_steps.sum() / (time_steps / step).round().sum())
    if time_kind != "numbers":
        for unit in (60, 1, 1e-3):
            if abs(round(step / unit) * unit - step) < 1e-3 * step:
                return round(step / unit) * unit
    return step


def _to_local_seconds(seconds: np.ndarray, zone: str) -> np.ndarray:
    return _to_seconds(_to_dates(seconds, zone).tz_localize(None))


def _to_seconds(dates: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(dates.as_unit("us").asi8 / 1e6)


def _to_dates(seconds: np.ndarray, zone: str | None) -> pd.DatetimeIndex:
    microseconds = (1e6 * seconds).round().astype("M8[us]")
    return pd.DatetimeIndex(microseconds, tz=datetime.UTC).tz_convert(zone)
