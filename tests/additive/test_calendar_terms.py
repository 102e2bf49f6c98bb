"""Holidays, special days, days of the month and elapsed times in a GA2M."""

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import GA2M, GA2MRegressor, NeuralRegressor
from skdigest.additive import ContributionDisplay, ShapeDisplay
from tests.additive.test_export import ENGINES, evaluate_sql

DATES = pd.date_range("2020-06-01", "2024-12-31")
IS_TRAINING = DATES.year < 2024
SALES = dict.fromkeys(DATES[40::97], "sale")
EFFECTS = {
    "4 July": -60.0 * ((DATES.month == 7) & (DATES.day == 4)),
    "Thanksgiving": -50.0
    * DATES.isin(pd.date_range("2020", "2025", freq="WOM-4THU"))
    * (DATES.month == 11),
    "15th": 20.0 * (DATES.day == 15),
    "month end": 30.0 * DATES.is_month_end,
    "sale": 40.0 * DATES.isin(SALES),
}
EXPECTED = 100 + sum(EFFECTS.values())
Y = np.random.default_rng(0).normal(EXPECTED, 2)
HALF_HOURS = pd.DataFrame({"time": pd.date_range("2024", periods=500, freq="30min")})
IS_HALF_PAST_NINE = HALF_HOURS["time"].dt.strftime("%H:%M") == "09:30"


def make_orders():
    delays = np.random.default_rng(0).integers(10, size=len(DATES))
    return pd.DataFrame({"due": DATES, "paid": DATES + pd.to_timedelta(delays, "D")})


def fit_dates(estimator, dates, y):
    return estimator.fit(pd.DataFrame({"date": dates})[IS_TRAINING], y[IS_TRAINING])


@pytest.fixture(scope="module")
def calendar_model():
    return fit_dates(GA2MRegressor(holidays=SALES, random_state=0), DATES, Y)


@pytest.fixture(scope="module")
def half_hour_model():
    # Boosting stops much sooner on a target with noise.
    y = np.random.default_rng(0).normal(IS_HALF_PAST_NINE, 0.02)
    return GA2MRegressor(random_state=0).fit(HALF_HOURS[:400], y[:400])


@pytest.fixture(scope="module")
def elapsed_model():
    X = make_orders()
    y = np.random.default_rng(1).normal(10 * ((X["paid"] - X["due"]).dt.days > 6))
    return GA2MRegressor(random_state=0).fit(X[IS_TRAINING], y[IS_TRAINING])


@pytest.mark.parametrize("name", EFFECTS)
def test_day_effect_is_forecast_in_a_leap_year(calendar_model, name):
    rows = ~IS_TRAINING & (EFFECTS[name] != 0)
    forecast = calendar_model.predict(pd.DataFrame({"date": DATES[rows]}))
    assert_allclose(forecast, EXPECTED[rows], atol=np.abs(EFFECTS[name]).max() / 3)


def test_terms_and_levels_have_names(calendar_model):
    assert "sale" in calendar_model.term_table("date (holiday)")["bin"]
    bins = calendar_model.term_table("date (special day)")["bin"]
    assert {"Jul 4", "4th Thu of Nov"} <= set(bins)
    row = pd.DataFrame({"date": pd.to_datetime(["2024-07-04"])})
    display = ContributionDisplay.from_estimator(calendar_model, row)
    assert display.labels_[0] == "date (special day) = Jul 4"
    assert calendar_model.reasons(row, adverse="low")["contribution"][0] > 40
    ShapeDisplay.from_estimator(calendar_model, calendar_model.term_names_)


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("offset", ["", "-05:00"])
def test_sql_matches_calendar_terms(calendar_model, engine, offset):
    def format_dates(dates):
        return dates.strftime(f"%Y-%m-%dT22:30:00{offset}")

    model = calendar_model
    if offset:
        model = GA2MRegressor(holidays=SALES, interactions=0, random_state=0)
        fit_dates(model, format_dates(DATES), Y)
    dates = pd.date_range("1968-02-25", periods=9).union(DATES[-366:])
    X = pd.DataFrame({"date": [*format_dates(dates), None]})
    assert_allclose(evaluate_sql(engine, model.to_sql(), X), model.predict(X))


def test_half_hours_are_told_apart(half_hour_model):
    assert_allclose(half_hour_model.predict(HALF_HOURS), IS_HALF_PAST_NINE, atol=0.2)


@ENGINES
def test_sql_matches_half_hours(half_hour_model, engine):
    X = HALF_HOURS[-100:]
    result = evaluate_sql(engine, half_hour_model.to_sql(), X)
    assert_allclose(result, half_hour_model.predict(X), atol=1e-9)


def test_json_and_interpret_match_calendar_terms(calendar_model, elapsed_model):
    tables = [pd.DataFrame({"date": DATES}), make_orders()]
    for model, X in zip([calendar_model, elapsed_model], tables, strict=True):
        assert_array_equal(GA2M.from_json(model.to_json()).predict(X), model.predict(X))
        features = pd.DataFrame(model.feature_table(X))
        assert_allclose(model.to_interpret().predict(features), model.predict(X))


def test_elapsed_time_belongs_to_both_columns(elapsed_model):
    X = make_orders()[~IS_TRAINING]
    is_late = (X["paid"] - X["due"]).dt.days > 6
    assert_allclose(elapsed_model.predict(X), 10 * is_late, atol=1.5)
    assert "paid (days since due)" in elapsed_model.term_names_
    assert_allclose(elapsed_model.feature_contributions(X)[is_late], 3.5, atol=1)
    assert "paid (days since due)" not in elapsed_model.drop_feature("due").term_names_


@ENGINES
def test_sql_matches_elapsed_time(elapsed_model, engine):
    X = make_orders()[::9].copy()
    X.loc[0, "due"] = None
    result = evaluate_sql(engine, elapsed_model.to_sql(), X)
    assert_allclose(result, elapsed_model.predict(X), atol=1e-9)


def test_calendar_of_the_holidays_package_covers_later_years():
    calendar = holidays.US()
    y = 10.0 * DATES.isin(pd.to_datetime(list(holidays.US(years=range(2020, 2025)))))
    model = fit_dates(GA2MRegressor(holidays=calendar, random_state=0), DATES, y)
    assert not calendar
    X = pd.DataFrame({"date": DATES[-366:]})
    assert_array_equal(model.predict(X) > 5, y[-366:] > 5)


def test_network_learns_day_effects():
    model = NeuralRegressor(holidays=SALES, max_iter=15, random_state=0)
    forecast = fit_dates(model, DATES, Y).predict(pd.DataFrame({"date": DATES}))
    rows = ~IS_TRAINING & (EXPECTED != 100)
    assert np.abs(forecast - EXPECTED)[rows].mean() < 12


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_holiday_with_one_row_has_its_effect_under_a_log_link(loss):
    days = pd.date_range("2023-01-01", periods=500)
    y = np.random.default_rng(0).poisson(np.where(days == "2023-06-06", 400, 100))
    holidays = ["2023-06-06", "2024-06-20"]
    model = GA2MRegressor(loss=loss, holidays=holidays, random_state=0)
    model.fit(pd.DataFrame({"day": days}), y)
    future = pd.DataFrame({"day": pd.to_datetime(["2024-06-19", "2024-06-20"])})
    assert model.predict(future) == pytest.approx([100, 400], rel=0.15)
