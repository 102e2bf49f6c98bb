"""The neural regressor's predictions after the last training date."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import NeuralRegressor

DATES = pd.date_range("2022-06-01", periods=400).repeat(2)
X = pd.DataFrame({"date": DATES, "shop": ["up", "down"] * 400, "year": DATES.year})
SLOPES = np.tile([0.2, -0.1], 400)
EXPECTED = 100 + SLOPES * np.arange(400).repeat(2) + 10 * (DATES.day_of_week > 4)
Y = np.random.default_rng(0).normal(EXPECTED)


def make_regressor(**parameters):
    return NeuralRegressor(max_iter=10, random_state=0, **parameters)


@pytest.fixture(scope="module")
def model():
    return make_regressor().fit(X[:600], np.column_stack([Y, -Y])[:600])


def test_each_series_and_target_continues_its_trend(model):
    errors = model.predict(X[600:]) - np.column_stack([EXPECTED, -EXPECTED])[600:]
    assert np.abs(errors).mean(axis=0).max() < 3


def test_time_index_does_not_change_the_forecast(model):
    future = X[600:]
    assert_array_equal(model.predict(future.assign(year=2030)), model.predict(future))


def test_only_later_rows_are_forecast(model):
    network_only = pickle.loads(pickle.dumps(model))
    assert_array_equal(network_only.predict(X), model.predict(X))
    network_only.trend_ = None
    assert_allclose(network_only.predict(X)[:600], model.predict(X)[:600])
    assert_allclose(model.predict(X[700:701]), model.predict(X)[700:701])


def test_mistyped_date_and_extreme_target_do_not_set_the_forecast():
    rows = X[:600].copy()
    rows.loc[5, "date"] = pd.Timestamp("2032-01-01")
    y = np.append(Y[:599], 300)
    forecast = make_regressor().fit(rows, y).predict(X[600:700])
    assert np.abs(forecast - EXPECTED[600:700]).mean() < 5


def test_partial_fit_has_no_trend():
    assert make_regressor().partial_fit(X, Y).trend_ is None
