"""The link function, exposures, and the shape of prediction intervals."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skdigest import GA2M, GA2MRegressor


def make_multiplicative_rows(n_rows, seed=0):
    """Return X, y and the mean of y, which is a product of four effects."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, size=(n_rows, 4)), columns=list("abcd"))
    mean = 50 * np.exp(X.sum(axis=1).to_numpy())
    return X, mean * rng.gamma(100, 0.01, n_rows), mean


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_log_link_recovers_multiplicative_effects(loss):
    X, y, _ = make_multiplicative_rows(1500)
    X_test, _, mean = make_multiplicative_rows(500, seed=1)
    model = GA2MRegressor(loss, link="log", interactions=0, random_state=0).fit(X, y)
    assert model.link_ == "log"
    assert np.abs(np.log(model.predict(X_test) / mean)).mean() < 0.08


def test_exports_follow_the_log_link():
    X, y, _ = make_multiplicative_rows(300)
    model = GA2MRegressor(link="log", max_iter=5, random_state=0).fit(X, y)
    expected = np.exp(model.intercept_ + model.contributions(X).sum(axis=1))
    with duckdb.connect(config={"threads": 1}) as database:
        query = f"SELECT {model.to_sql()} FROM rows"
        from_sql = np.ravel(database.register("rows", X).sql(query).fetchall())
    restored = GA2M.from_json(model.to_json())
    assert_allclose(model.predict(X), expected)
    assert_allclose(from_sql, expected)
    assert_allclose(model.to_interpret().predict(X), expected)
    assert_allclose(restored.predict(X), expected)
    assert_allclose(restored.predict_interval(X), model.predict_interval(X))
    assert "relativity" in model.scorecard()


def test_auto_link_follows_the_data():
    X, y, mean = make_multiplicative_rows(600)
    additive_y = np.log(mean) + 1 + np.random.default_rng(0).normal(0, 0.1, 600)
    model = GA2MRegressor(link="auto", random_state=0)
    assert model.fit(X, y).link_ == "log"
    assert model.fit(X, additive_y).link_ == "identity"
    assert model.fit(X, y - 10).link_ == "identity"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": "poisson", "link": "identity"}, "link cannot be 'identity'"),
        ({"link": "auto", "offset_column": 0}, "link cannot be 'auto'"),
        ({"loss": "log_loss", "link": "log"}, "only for regression"),
        ({"link": "log"}, "positive mean"),
    ],
)
def test_impossible_link_raises_value_error(parameters, message):
    X = np.arange(60.0).reshape(30, 2)
    with pytest.raises(ValueError, match=message):
        GA2M(**parameters).fit(X, -0.5 - np.arange(30))


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_exposure_weighs_each_rate_as_in_a_glm(loss):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"urban": np.arange(2000) % 2, "n": rng.choice([1, 50], 2000)})
    severity = np.where((X["urban"] == 0) & (X["n"] == 1), 200, 100)
    y = rng.gamma(2 * X["n"], severity / 2)
    model = GA2MRegressor(loss, exposure_column="n", random_state=0).fit(X, y)
    totals = X.assign(y=y, predicted=model.predict(X)).groupby("urban").sum()
    assert_allclose(totals["predicted"], totals["y"], rtol=0.02)


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_interval_of_skewed_target_misses_equally_on_both_sides(loss):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(3000, 2))
    distribution = stats.expon(scale=1000 * np.exp(X[:, 0] / 2))
    y = distribution.rvs(random_state=rng)
    low, high = GA2MRegressor(loss, random_state=0).fit(X, y).predict_interval(X).T
    assert distribution.cdf(low).mean() == pytest.approx(0.05, abs=0.02)
    assert distribution.sf(high).mean() == pytest.approx(0.05, abs=0.02)
    assert loss != "gamma" or low.min() > 0
