"""An inferred grid must contain the timestamps of a regular schedule."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skdigest.impute._tables.time_grids import find_median_step, infer_grid


def infer_grid_times(seconds, zone=None):
    steps = np.diff(seconds, prepend=np.nan)
    grid = infer_grid(seconds, steps, np.nanmedian(steps), "dates", zone)
    return grid.make_times(seconds, 0.1 * grid.step)


def to_seconds(dates):
    return dates.as_unit("s").asi8.astype(float)


@pytest.mark.parametrize("frequency", ["BME", "BMS", "SMS", "SME", "ME", "2W"])
def test_calendar_schedule_is_recovered(frequency):
    seconds = to_seconds(pd.date_range("2015", periods=100, freq=frequency))
    assert_array_equal(infer_grid_times(np.delete(seconds, [9, 40, 41])), seconds)


@pytest.mark.parametrize("is_local", [True, False])
def test_schedule_is_recovered_across_daylight_saving(is_local):
    zone = "Europe/Berlin"
    dates = pd.date_range("2024-03-10", periods=120, freq="6h")
    seconds = to_seconds(dates.tz_localize(zone if is_local else "UTC"))
    assert_array_equal(infer_grid_times(np.delete(seconds, [9, 100]), zone), seconds)


def test_monthly_readings_on_varying_days_have_step_of_mean_month():
    days = np.random.default_rng(0).integers(2, size=240)
    seconds = to_seconds(pd.date_range("2000", periods=240, freq="MS")) + 86_400 * days
    mean_month = 365.25 * 86_400 / 12
    assert find_median_step(np.diff(seconds)) == mean_month
    assert find_median_step(np.full(20, 30 * 86_400.0)) == 30 * 86_400
    assert np.abs(infer_grid_times(seconds) - seconds).max() < 4 * 86_400


def test_early_first_row_does_not_shift_the_grid():
    seconds = 3600.0 * np.arange(1, 11)
    assert_array_equal(infer_grid_times(np.r_[2700, seconds[1:]]), seconds)
