"""The smoothers and the forecast that GA2M and the neural regressor share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest._forecasting.forecast import History, fit_forecast
from skdigest._forecasting.grid import Series, fit_local_lines, make_time_grid
from skdigest._forecasting.groupings import Grouping, locate_bins
from skdigest._forecasting.smoothing import smooth_series
from skdigest._inputs import find_isolated_dates

DAY = 86400.0
# 120 days of five series; the columns are the time and the series.
CODES = np.column_stack([DAY * np.arange(120).repeat(5), np.tile(np.arange(5), 120)])
GRID = make_time_grid(CODES[:, 0])


def forecast_panel(values, n_days):
    """Return the forecast from the first ``n_days``, and its values on the others."""
    edges = np.arange(5) + 0.5
    grouping = Grouping(edges, locate_bins(CODES[:, 1], edges), True, 0)
    history = History(CODES[:, 0], values[None], np.ones((1, 600)), {1: grouping})
    forecast = fit_forecast(history, GRID.truncate_steps(n_days), "auto")
    return forecast, forecast.predict_scores(CODES[5 * n_days :], 0)[:, 0]


@pytest.mark.parametrize("seed", range(5))
def test_forecast_is_independent_of_the_rows_after_its_origin(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(120, 5)).cumsum(axis=0).ravel()
    n_days = rng.integers(10, 110)
    changed = np.append(values[: 5 * n_days], rng.normal(0, 100, 600 - 5 * n_days))
    assert_array_equal(
        forecast_panel(values, n_days)[1], forecast_panel(changed, n_days)[1]
    )


def test_one_series_continues_its_recent_trend():
    days = CODES[:, 0] / DAY
    expected = (CODES[:, 1] == 3) * (days - 60).clip(0) / 2
    _, values = forecast_panel(np.random.default_rng(0).normal(expected), 110)
    assert_allclose(values, expected[550:], atol=3)


def test_noise_has_no_drift():
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=600)
        assert not forecast_panel(noise, 110)[0].drifts


def test_level_is_an_average_of_exponential_means():
    means = np.random.default_rng(0).normal(size=(1, 40)).cumsum(axis=1)
    smoothing = smooth_series(Series(means, np.ones((1, 40))), [0], False)
    averages = [
        pd.Series(means[0]).ewm(halflife=2.0**power).mean().iloc[-1]
        for power in range(-1, 7)
    ]
    assert min(averages) <= smoothing.levels[0] <= max(averages)
    assert smoothing.levels[0] == pytest.approx(averages[1], abs=0.5)


def test_local_lines_match_weighted_least_squares():
    means, weights = np.random.default_rng(0).random((2, 1, 30))
    steps = np.arange(30)
    expected = []
    for step in steps:
        kernel = weights[0] * np.exp(-0.5 * ((steps - step) / 4) ** 2)
        expected.append(np.polyfit(steps - step, means[0], 1, w=kernel**0.5)[1])
    assert_allclose(fit_local_lines(Series(means, weights), 4)[0], expected, atol=1e-3)


def test_dates_after_an_outage_are_not_isolated():
    days = np.r_[0:300, 500:505]
    assert not len(find_isolated_dates(DAY * days))
