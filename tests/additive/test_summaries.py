"""Aggregated tables give the model of their observations; survey weights do not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skdigest import GA2MClassifier, GA2MRegressor

PROBABILITIES = np.array([0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.3])


def compute_rmse(predicted, truth):
    return np.sqrt(np.mean((np.asarray(predicted) - truth) ** 2))


def make_observations(n_rows, seed=0):
    """Return rows in a grid of 6 by 5 cells, and an effect with an interaction."""
    rng = np.random.default_rng(seed)
    a = rng.integers(6, size=n_rows)
    b = rng.integers(5, size=n_rows)
    X = pd.DataFrame({"a": np.array(list("abcdef"))[a], "b": b})
    return rng, X, 0.4 * np.cos(2 * a) + 0.15 * b - 0.6 * ((a == 1) & (b > 2))


@pytest.mark.parametrize("factor", [1, 1.37, 1 / 14_000])
@pytest.mark.parametrize("n_periods", [1, 2, 12])
def test_class_counts_are_recovered_at_any_weight_scale(factor, n_periods):
    X = pd.DataFrame({"grade": list("ABCDEFG") * 2 * n_periods})
    y = np.tile(np.repeat([1, 0], 7), n_periods)
    counts = np.tile(np.r_[PROBABILITIES, 1 - PROBABILITIES] * 2000, n_periods)
    model = GA2MClassifier(random_state=0).fit(X, y, counts * factor)
    assert_allclose(model.predict_proba(X[:7])[:, 1], PROBABILITIES, atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [1500, 100_000])
@pytest.mark.parametrize("n_periods", [1, 3])
@pytest.mark.parametrize("loss", ["log_loss", "poisson", "squared_error", "gamma"])
def test_summary_is_as_accurate_as_its_observations(loss, n_periods, n_rows):
    observation_error = 0
    summary_error = 0
    for seed in range(3 if n_rows < 10_000 else 1):
        rng, X, truth = make_observations(n_rows, seed)
        y = {
            "log_loss": rng.random(n_rows) < expit(truth),
            "poisson": rng.poisson(np.exp(truth)),
            "squared_error": truth + rng.normal(size=n_rows),
            "gamma": rng.gamma(2, np.exp(truth) / 2),
        }[loss]
        keys = ["a", "b", "period"]
        if loss == "log_loss":
            keys.append("y")
        table = X.assign(y=y, value=y, period=np.arange(n_rows) % n_periods)
        cells = table.groupby(keys)["value"].agg(["mean", "size"]).reset_index()
        model = GA2MClassifier() if loss == "log_loss" else GA2MRegressor(loss)
        model.set_params(random_state=0)
        model.fit(X, y)
        observation_error += compute_rmse(model.raw_score(X), truth)
        model.fit(cells[["a", "b"]], cells["mean"], sample_weight=cells["size"])
        summary_error += compute_rmse(model.raw_score(X), truth)
    # Means alone do not show the variance within cells, which is then overestimated.
    margin = 1.8 if n_periods == 1 and loss in ("squared_error", "gamma") else 1.4
    assert summary_error < margin * observation_error + 0.015


@pytest.mark.parametrize("has_covariate", [False, True])
def test_rates_are_recovered_from_one_row_per_zone(has_covariate):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"zone": [f"z{i}" for i in range(50)], "years": 20_000.0})
    if has_covariate:
        X["density"] = rng.random(50)
    rate = np.geomspace(0.04, 0.2, 50)
    model = GA2MRegressor("poisson", exposure_column="years", random_state=0)
    model.fit(X, rng.poisson(X["years"] * rate))
    assert_allclose(model.predict(X) / X["years"], rate, rtol=0.12)


def test_means_are_recovered_from_one_row_per_zone():
    X = pd.DataFrame({"zone": [f"z{i}" for i in range(50)]})
    means = np.cos(np.arange(50))
    model = GA2MRegressor(random_state=0).fit(X, means, np.full(50, 2000))
    assert_allclose(model.predict(X), means, atol=0.05)


@pytest.mark.parametrize("estimator_class", [GA2MClassifier, GA2MRegressor])
@pytest.mark.parametrize("n_levels", [3, 12, 10**6])
@pytest.mark.parametrize("has_extreme_weight", [False, True])
def test_survey_and_extreme_weights_do_not_cause_overfitting(
    estimator_class, n_levels, has_extreme_weight
):
    rng = np.random.default_rng(0)
    values = rng.integers(n_levels, size=(4000, 4)) / n_levels
    X = pd.DataFrame(values).add_prefix("x").assign(who=[f"p{i}" for i in range(4000)])
    truth = 2 * values[:, 0] - 1
    y = truth + rng.normal(size=4000)
    if estimator_class is GA2MClassifier:
        y = rng.random(4000) < expit(truth)
    if has_extreme_weight:
        weights = np.r_[1e5, np.ones(999)]
    else:
        weights = rng.integers(500, 3000, 1000)
    model = estimator_class(random_state=0).fit(X[:1000], y[:1000], weights)
    error = np.std(model.raw_score(X[1000:]) - truth[1000:])
    assert error < (1.1 * truth.std() if has_extreme_weight else 0.25)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "tweedie"])
def test_predictions_sum_to_training_total(loss):
    rng = np.random.default_rng(0)
    X = rng.uniform(0.1, 1, size=(2000, 4))
    weights = rng.uniform(1, 3, 2000)
    y = rng.lognormal(2 * X[:, 0], 1.3) * X[:, 3]
    exposure = None if loss == "squared_error" else 3
    model = GA2MRegressor(loss, exposure_column=exposure, random_state=0)
    assert weights @ model.fit(X, y, weights).predict(X) == pytest.approx(weights @ y)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_sum_to_class_counts(n_classes):
    X = np.random.default_rng(0).normal(size=(1000, 3))
    y = np.digitize(X[:, 0] + np.cos(np.arange(1000)), [1.5, 2, 2.5][: n_classes - 1])
    totals = GA2MClassifier(random_state=0).fit(X, y).predict_proba(X).sum(axis=0)
    assert_allclose(totals, np.bincount(y), rtol=1e-3)


def test_weighted_panel_is_not_overfitted():
    rng = np.random.default_rng(0)
    person, year = np.divmod(np.arange(1500), 3)
    X = pd.DataFrame({"person": [f"p{i}" for i in person], "year": year})
    weights = rng.uniform(500, 3000, 500)[person]
    model = GA2MRegressor(random_state=0).fit(X, rng.normal(size=1500), weights)
    assert model.predict(X).std() < 0.15


def test_identifier_column_is_not_an_aggregation_key():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"policy": [f"p{i}" for i in range(2000)], "x": rng.normal(size=2000)}
    )
    counts = rng.poisson(rng.gamma(2, np.exp(2 + X["x"] / 2) / 2))
    model = GA2MRegressor("poisson", exposure_column="years", random_state=0)
    assert model.fit(X.assign(years=1.0), counts).term_names_ == ["x"]
    assert not model.summarized_


@pytest.mark.parametrize("n_repeated", [1, 10, 30])
def test_summary_is_detected_with_partly_repeated_keys(n_repeated):
    zone = np.r_[:50, :n_repeated]
    X = pd.DataFrame({"zone": [f"z{i}" for i in zone], "years": 20_000.0})
    claims = 20_000 * np.geomspace(0.04, 0.2, 50)[zone]
    model = GA2MRegressor("poisson", exposure_column="years", random_state=0)
    model.fit(X, np.random.default_rng(0).poisson(claims))
    assert_allclose(model.predict(X), claims, rtol=0.12)
    assert model.summarized_


def test_summarized_parameter_overrides_detection():
    X = pd.DataFrame({"zone": [f"z{i}" for i in range(50)], "urban": np.arange(50) % 2})
    means = np.cos(np.arange(50))
    sizes = np.full(50, 2000)
    model = GA2MRegressor(summarized=True, random_state=0).fit(X, means, sizes)
    assert_allclose(model.predict(X), means, atol=0.06)

    X = X.iloc[[*range(7)] * 2]
    y = np.repeat([0, 1], 7)
    counts = np.arange(1, 15) * 100
    assert not GA2MClassifier(summarized=False).fit(X, y, counts).summarized_


@pytest.mark.parametrize("decay", [1, 0.97])
def test_unit_and_recency_weights_do_not_make_a_panel_a_summary(decay):
    store, week = np.divmod(np.arange(400), 40)
    X = pd.DataFrame({"store": [f"s{i}" for i in store], "week": week})
    y = store + np.random.default_rng(0).normal(size=400)
    model = GA2MRegressor(random_state=0).fit(X, y, decay ** (39 - week))
    assert not model.summarized_
    assert model.validation_["n_rows"] == 400


def test_few_means_with_large_weights_are_recovered():
    X = np.c_[[1, 2, 5, 10, 20]]
    means = np.array([3.0, 4, 8, 9, 15])
    model = GA2MRegressor(random_state=0).fit(X, means, [900, 1200, 3000, 700, 500])
    assert_allclose(model.predict(X), means, atol=0.4)
