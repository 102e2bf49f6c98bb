"""One training row decides neither the model nor a whole bin."""

import numpy as np
import pandas as pd
import pytest

from skdigest import GA2M, GA2MRegressor


def make_rows(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(20, 1, (n_rows, 3)), columns=list("abc"))
    return X, 30 + 5 * (X["a"] - 20) + rng.normal(size=n_rows)


@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.parametrize("is_total", [True, False])
def test_totals_row_and_sentinel_are_dropped(is_total, link):
    X, y = make_rows(400)
    if is_total:
        X.loc[400] = X.sum()
    y.loc[len(X) - 1] = y.sum() if is_total else 9999
    with pytest.warns(UserWarning, match="dropped_rows_") as warnings:
        model = GA2MRegressor(link=link, random_state=0).fit(X, y)
    assert warnings[0].filename == __file__
    assert GA2M.from_json(model.to_json()).dropped_rows_.tolist() == [len(X) - 1]
    assert model.score(*make_rows(200, seed=1)) > 0.9


def test_rare_group_with_extreme_targets_is_kept_beside_an_error():
    X, y = make_rows(400)
    X["is_large"] = np.arange(400) < 10
    y += 2000 * X["is_large"]
    y[99] = 1e9
    with pytest.warns(UserWarning, match="dropped_rows_"):
        model = GA2MRegressor(random_state=0).fit(X, y)
    assert model.dropped_rows_.tolist() == [99]


@pytest.mark.parametrize("seed", range(10))
def test_heavy_tail_keeps_every_row(seed):
    y = np.random.default_rng(seed).pareto(0.8, 300)
    model = GA2MRegressor(max_iter=1, random_state=0).fit(np.c_[:300], y)
    assert not len(model.dropped_rows_)


def test_count_loss_keeps_every_row():
    X, y = make_rows(200)
    y[5] = 9999
    assert not len(GA2MRegressor("poisson", max_iter=1).fit(X, y).dropped_rows_)


@pytest.mark.parametrize(("n_missing", "expected"), [(1, 0), (40, 20)])
def test_missing_value_bin_needs_several_rows(n_missing, expected):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 2))
    X[:n_missing, 0] = 2
    y = 10 * X[:, 0] + X[:, 1] + rng.normal(size=800)
    X[:n_missing, 0] = np.nan
    model = GA2MRegressor(interactions=1, random_state=0).fit(X, y)
    assert model.predict([[np.nan, 0]])[0] == pytest.approx(expected, abs=3)


def test_one_rare_level_does_not_score_unseen_levels():
    rng = np.random.default_rng(0)
    city = rng.choice(["Paris", "Berlin", "Madrid"], 600).astype(object)
    y = 10.0 * (city == "Paris") + rng.normal(size=600)
    city[np.flatnonzero(city == "Paris")[0]] = "Lyon"
    model = GA2MRegressor(random_state=0).fit(pd.DataFrame({"city": city}), y)
    assert abs(model.contributions(pd.DataFrame({"city": ["Rome"]}))[0, 0]) < 1


@pytest.mark.parametrize("edge", [0.1, 0.3, 0.7, 0.8])
def test_float32_value_at_a_fixed_edge_is_in_the_lower_bin(edge):
    X = np.c_[:420] % 21 / 20
    model = GA2MRegressor(bin_edges={0: [edge]}, random_state=0)
    model.fit(X, 1.0 * (X[:, 0] > edge))
    assert model.predict(np.float32([[edge]])) == model.predict([[edge]]) < 0.1
    assert model.term_table(0)["bin"][1] == f"(-inf, {edge}]"
