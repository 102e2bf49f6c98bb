"""Forecasts after the last training date: trends, drifts, intervals and exports."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import GA2M, GA2MClassifier, GA2MRegressor
from skdigest.additive import ForecastDisplay, ShapeDisplay
from skdigest.additive._fit.options import FitOptions
from skdigest.additive.ga2m import estimator
from tests.additive.test_export import ENGINES, evaluate_sql

DAYS = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=360)})
STEPS = np.arange(360)
IS_WEEKEND = DAYS["date"].dt.day_of_week.to_numpy() > 4
NOISE = np.random.default_rng(0).normal(size=360)
LINE_DATES = pd.date_range("2021-01-01", periods=820, unit="s")
LINE = 100 + 0.2 * np.arange(820)
LINE_Y = np.random.default_rng(0).normal(LINE, 3)


def forecast_days(y, **parameters):
    """Fit the first 300 days, and predict the other 60."""
    model = GA2MRegressor(random_state=0, **parameters).fit(DAYS[:300], y[:300])
    return model.predict(DAYS[300:])


def make_panel():
    X = DAYS.merge(pd.DataFrame({"shop": ["up", "flat", "down"]}), how="cross")
    slopes = X["shop"].map({"up": 0.1, "flat": 0, "down": -0.1}).to_numpy()
    expected = 50 + slopes * STEPS.repeat(3) + 5 * IS_WEEKEND.repeat(3)
    return X, expected, np.random.default_rng(1).normal(expected)


@pytest.fixture(scope="module")
def panel_model():
    X, _, y = make_panel()
    return GA2MRegressor(random_state=0).fit(X[:900], y[:900])


def test_final_outliers_do_not_set_the_level():
    y = 100 + NOISE.cumsum() / 2
    last_level = y[297]
    y[298:300] = 40
    assert_allclose(forecast_days(y), last_level, atol=8)


def test_lasting_change_sets_the_level():
    assert_allclose(forecast_days(NOISE + 20 * (STEPS > 270))[:10], 20, atol=3)


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("extrapolation", ["auto", "linear"])
def test_line_is_continued_beside_a_cycle(extrapolation, shuffle):
    expected = 0.2 * STEPS + 10 * IS_WEEKEND
    forecast = forecast_days(
        expected + NOISE, trend_extrapolation=extrapolation, shuffle=shuffle
    )
    assert_allclose(forecast, expected[300:], atol=2)


def test_annual_pattern_is_in_the_season_and_not_in_the_trend():
    X = pd.DataFrame({"date": LINE_DATES})
    season = 40 * np.cos(2 * np.pi * LINE_DATES.day_of_year.to_numpy() / 365)
    holiday = -80 * (LINE_DATES.strftime("%m-%d") == "07-04")
    y = LINE_Y + season + holiday
    model = GA2MRegressor(random_state=0).fit(X[:790], y[:790])
    components = ForecastDisplay.from_estimator(model, X).components_
    # Noise alone has a standard deviation of 3.
    assert np.std(components["trend"] - LINE) < 2
    assert np.std(components["date (season)"] - season) < 2
    assert np.ptp(components["date (special day)"]) == pytest.approx(80, abs=6)


def test_constant_extrapolation_has_no_slope():
    forecast = forecast_days(0.2 * STEPS + NOISE, trend_extrapolation="constant")
    assert_allclose(forecast[7:], forecast[:-7])
    assert_allclose(forecast, 60, atol=3)


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "gamma"])
def test_trend_is_continued_under_every_loss(loss):
    expected = 100 * np.exp(STEPS / 300)
    assert_allclose(forecast_days(expected + NOISE, loss=loss), expected[300:], 0.08)


def test_changed_weekday_effect_is_forecast():
    expected = 10.0 * IS_WEEKEND * np.where(STEPS < 200, 1, 2)
    assert_allclose(forecast_days(expected + NOISE), expected[300:], atol=2.5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_probabilities_follow_their_trend(n_classes):
    rng = np.random.default_rng(0)
    X = DAYS.loc[DAYS.index.repeat(10)]
    expected = 1 / (1 + np.exp(2 - STEPS.repeat(10) / 150))
    y = np.where(rng.random(3600) < expected, 0, rng.integers(1, n_classes, 3600))
    model = GA2MClassifier(random_state=0).fit(X[:3000], y[:3000])
    assert_allclose(model.predict_proba(X[3000:])[:, 0], expected[3000:], atol=0.12)


def test_each_series_has_its_own_trend(panel_model):
    X, expected, _ = make_panel()
    assert_allclose(panel_model.predict(X[900:]), expected[900:], atol=2)
    new_shop = X[900:].assign(shop="new")
    assert panel_model.predict(new_shop).mean() == pytest.approx(51.4, abs=2)


def test_series_has_its_own_trend_without_a_boosted_pair(monkeypatch):
    monkeypatch.setattr(FitOptions, "searches_pairs", False)
    X, expected, y = make_panel()
    model = GA2MRegressor(random_state=0).fit(X[:900], y[:900])
    pair = model.contributions(X)[:, model.term_names_.index("date & shop")]
    assert not pair[:900].any()
    assert_allclose(model.predict(X[900:]), expected[900:], atol=2)


def test_forecast_changes_no_prediction_in_the_training_period(
    panel_model, monkeypatch
):
    X, _, y = make_panel()
    monkeypatch.setattr(estimator, "extrapolate_trends", lambda model, *_: model)
    boosted = GA2MRegressor(random_state=0).fit(X[:900], y[:900])
    assert_allclose(panel_model.predict(X[:900]), boosted.predict(X[:900]))
    assert_allclose(
        panel_model.predict_interval(X[:900]), boosted.predict_interval(X[:900])
    )


@pytest.mark.parametrize("parameters", [{"interactions": 0}, {"max_terms": 2}])
def test_drift_adds_no_pair_beyond_the_limits(parameters):
    y = STEPS * (0.1 + IS_WEEKEND / 10) + NOISE
    model = GA2MRegressor(random_state=0, **parameters).fit(DAYS, y)
    assert model.term_names_ == ["date", "date (weekday)"]


def test_monotonic_constraint_holds_in_the_future():
    X = DAYS.assign(price=np.random.default_rng(0).random(360))
    y = X["price"] * (STEPS - 200) / -10 + NOISE
    model = GA2MRegressor(
        monotonic_cst={"price": 1},
        interactions=[("date", "price")],
        max_pair_bins=8,
        random_state=0,
    ).fit(X, y)
    grid = pd.DataFrame({"date": pd.Timestamp("2023-03"), "price": np.linspace(0, 1)})
    assert np.diff(model.predict(grid)).min() > -1e-9


def assert_line_is_continued(X, y=LINE_Y, **parameters):
    """Fit two years of LINE, check the next 90 days, and return the model."""
    model = GA2MRegressor(random_state=0, **parameters).fit(X[:730], y[:730])
    assert_allclose(model.predict(X[730:]), LINE[730:], atol=3)
    lower, upper = model.predict_interval(X[730:]).T
    assert 0.8 < np.mean((lower <= y[730:]) & (y[730:] <= upper)) < 0.99
    return model


@pytest.mark.parametrize(
    "index",
    [
        LINE_DATES.year,
        pd.Categorical(LINE_DATES.year),
        LINE_DATES.year - 2021,
        100 * LINE_DATES.year + LINE_DATES.month,
        -(np.arange(820) ** 2),
        LINE_DATES.to_period("Y").to_timestamp(),
    ],
)
def test_time_index_takes_no_part_of_the_trend(index):
    X = pd.DataFrame({"date": LINE_DATES, "index": index})
    model = assert_line_is_continued(X)
    assert model.term_importances_[model.term_names_.index("index")] == 0


@pytest.mark.parametrize(
    ("values", "required_terms"), [((0, 1), None), ((5, 8), None), ((1, 2), ["state"])]
)
def test_state_that_changes_once_keeps_its_effect(values, required_terms):
    X = DAYS.assign(state=np.where(STEPS < 200, *values))
    model = GA2MRegressor(required_terms=required_terms, random_state=0)
    model.fit(X, 20 * (STEPS >= 200) + NOISE)
    assert model.feature_importances_[1] > 0.3


@pytest.mark.parametrize(
    "date", ["1970-01-01", "2023-01-06", "2024-01-06", "2032-01-06", "9999-12-31", None]
)
def test_isolated_date_does_not_change_the_forecast(date):
    X = pd.DataFrame({"date": LINE_DATES})
    X.loc[5, "date"] = pd.Timestamp(date)
    assert_line_is_continued(X)


def test_frequent_sentinel_keeps_its_effect_beside_the_forecast():
    X = pd.DataFrame({"date": LINE_DATES})
    is_sentinel = np.isin(np.arange(820), np.arange(5, 700, 20))
    X.loc[is_sentinel, "date"] = pd.Timestamp("9999-12-31")
    model = assert_line_is_continued(X, LINE_Y + is_sentinel * (50 - LINE))
    loaded = GA2M.from_json(model.to_json())
    assert_allclose(loaded.predict(X[5:6]), 50, atol=5)
    assert_allclose(loaded.predict_interval(X[5:6]), 50, atol=20)
    assert "9999-12-31 (special)" in loaded.term_table("date")["bin"]
    report = loaded.to_html()
    assert "direction: 9999-12-31" in report
    assert "<h2>Backtest</h2>" in report


@pytest.mark.parametrize(("effect", "link"), [(0, None), (300, None), (300, "log")])
def test_holiday_that_occurs_once_is_kept_and_predicted(effect, link):
    easter = pd.to_datetime(["2021-04-04", "2022-04-17"])
    X = pd.DataFrame({"date": LINE_DATES})
    expected = 100 + effect * LINE_DATES.isin(easter)
    y = np.random.default_rng(0).normal(expected, 5)
    model = GA2MRegressor(holidays=list(easter), link=link, random_state=0)
    model.fit(X[:400], y[:400])
    assert not len(model.dropped_rows_)
    loaded = GA2M.from_json(model.to_json())
    assert_allclose(loaded.predict(X[400:500]), expected[400:500], rtol=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_short_irregular_history_has_a_finite_forecast(seed):
    rng = np.random.default_rng(seed)
    days = rng.exponential(size=rng.integers(3, 12)).cumsum() ** 3
    days = rng.choice(days, 200)
    X = pd.DataFrame({"date": pd.to_datetime(days, unit="D"), "shop": [*"ab"] * 100})
    model = GA2MRegressor(random_state=0).fit(X, days + rng.normal(size=200))
    later = X.assign(date=X["date"] + pd.Timedelta(days=5000))
    assert np.isfinite(model.predict_interval(later, 0.5)).all()


def test_intervals_widen_and_cover_random_walks():
    coverages = []
    for seed in range(8):
        y = np.random.default_rng(seed).normal(size=360).cumsum()
        model = GA2MRegressor(interactions=0, random_state=0).fit(DAYS[:300], y[:300])
        lower, upper = model.predict_interval(DAYS[300:]).T
        assert np.mean((upper - lower)[-7:]) > 1.5 * np.mean((upper - lower)[:7])
        coverages.append(np.mean((lower <= y[300:]) & (y[300:] <= upper)))
    assert np.mean(coverages) > 0.75


def test_intervals_stay_narrow_around_a_line(panel_model):
    widths = np.diff(panel_model.predict_interval(make_panel()[0][900:]))
    assert 2 * 1.645 * 0.8 < widths.mean() < 2 * 1.645 * 2


def test_backtest_errors_start_at_the_noise_level(panel_model):
    errors = panel_model.backtest_["errors"]["RMSE"]
    assert errors.min() > 1
    assert errors[:-1].max() < 1.5
    # Up to 60 days ahead, from as few as 150 days.
    assert errors[-1] < 2


@ENGINES
def test_sql_matches_the_forecast(panel_model, engine):
    X = make_panel()[0][::7]
    X = pd.concat([X, X.assign(date=X["date"] + pd.Timedelta(days=1000), shop="new")])
    result = evaluate_sql(engine, panel_model.to_sql(), X)
    assert_allclose(result, panel_model.predict(X), atol=1e-9)


def test_json_and_interpret_match_the_forecast(panel_model):
    X = make_panel()[0]
    loaded = GA2M.from_json(panel_model.to_json())
    assert_array_equal(loaded.predict_interval(X), panel_model.predict_interval(X))
    features = pd.DataFrame(panel_model.feature_table(X))
    assert_allclose(panel_model.to_interpret().predict(features), loaded.predict(X))


@pytest.mark.parametrize(
    "damage", [{"feature": 1}, {"growth": [1, -1, 0]}, {"errors": {}}, {"end": None}]
)
def test_damaged_backtest_is_refused(panel_model, damage):
    document = json.loads(panel_model.to_json())
    document["backtest"] |= damage
    with pytest.raises(ValueError, match="damaged"):
        GA2M.from_json(json.dumps(document))


def test_edits_apply_to_the_forecast(panel_model):
    X = make_panel()[0][900:]
    index = panel_model.term_names_.index("date & shop")
    edited = panel_model.scale_term(index, 0.5)
    change = panel_model.predict(X) - edited.predict(X)
    assert_allclose(change, panel_model.contributions(X)[:, index] / 2, atol=1e-9)
    assert edited.backtest_ is None
    assert np.ptp(panel_model.drop_feature("date").predict(X[::3])) == 0


def test_reasons_include_the_forecast_of_a_series(panel_model):
    row = make_panel()[0][-1:]
    assert set(panel_model.reasons(row, adverse="low")["feature"]) >= {"date", "shop"}


def test_shape_display_shows_the_future(panel_model):
    ax = ShapeDisplay.from_estimator(panel_model, ["date", "date & shop"]).axes_[0]
    last_date = max(
        np.max(line.get_xdata())
        for line in ax.lines
        if line.get_drawstyle() == "steps-post"
    )
    assert last_date > np.datetime64("2022-12-01")


def test_forecast_display_components_add_up(panel_model):
    X, _, y = make_panel()
    display = ForecastDisplay.from_estimator(panel_model, X[::-3], y[::-3])
    assert list(display.components_) == ["trend", "other columns", "date (weekday)"]
    total = panel_model.intercept_ + sum(display.components_.values())
    assert_allclose(total, display.table_["prediction"])
    assert_array_equal(display.table_["actual"], y[2::3])
    with pytest.raises(ValueError, match="one series"):
        ForecastDisplay.from_estimator(panel_model, X)
