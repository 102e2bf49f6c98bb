import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdigest import DRAGANSampler
from skdigest.generative._privacy import compute_private_quantiles


def make_customers(n=600):
    rng = np.random.default_rng(0)
    city = rng.integers(12, size=n)
    has_loan = rng.random(n) < 0.6
    start = pd.Timestamp("2021") + pd.to_timedelta(rng.integers(0, 1000, n), "D")
    net, tax = rng.lognormal([[9], [7]], 1, (2, n)).round(2)
    names = np.where(np.arange(n) % 3, [f"secret{i}" for i in range(n)], "guest")
    return pd.DataFrame(
        {
            "id": 7000 + rng.permutation(n),
            "mail": pd.Categorical([f"secret{i}@example.org" for i in range(n)]),
            "name": names,
            "job": ["secret agent", *rng.choice(["cook", "clerk"], n - 1)],
            "city": [f"c{k}" for k in city],
            "country": [f"k{k // 3}" for k in city],
            "latitude": 40.5 + 1.25 * city,
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(1, 15, n), "D"),
            "net": net,
            "tax": tax,
            "gross": (net + tax).round(2),
            "loan": np.where(has_loan, rng.lognormal(8, 1, n).round(1), np.nan),
            "bank": np.where(has_loan, rng.choice(["north", "south"], n), None),
            "shop": rng.integers(100, 150, n).astype(str),
            "price": [f"${value:,.2f}" for value in rng.lognormal(7, 1, n)],
        }
    )


@pytest.fixture(scope="module")
def fitted():
    real = make_customers()
    model = DRAGANSampler(hidden_size=16, max_iter=20, random_state=0).fit(real)
    return real, model, model.sample(2000)[0]


def test_unique_values_are_neither_sampled_nor_stored(fitted):
    real, model, drawn = fitted
    assert "secret" not in drawn.to_csv()
    assert not drawn["id"].isin(real["id"]).any()
    assert drawn["net"].isin(real["net"]).mean() < 0.01
    saved = pickle.dumps(model)
    assert b"secret" not in saved
    assert not [value for value in real["net"].to_numpy() if value.tobytes() in saved]


def test_sample_satisfies_training_constraints(fitted):
    real, _, drawn = fitted
    location_columns = ["city", "country", "latitude"]
    assert len(
        drawn[location_columns].merge(real[location_columns].drop_duplicates())
    ) == len(drawn)
    assert (drawn["end"] - drawn["start"]).dt.days.between(1, 14).all()
    assert (drawn["loan"].isna() == drawn["bank"].isna()).all()
    assert_allclose(drawn["gross"], drawn["net"] + drawn["tax"])


def test_sample_keeps_text_format_and_decimals(fitted):
    drawn = fitted[2]
    assert drawn["shop"].str.isdecimal().all()
    assert drawn["price"].str.fullmatch(r"\$\d{1,3}(,\d{3})*\.\d\d").all()
    assert drawn["net"].equals(drawn["net"].round(2))


def test_constraints_and_identifiers_are_detected_with_missing_values():
    real = make_customers()[["id", "start", "end", "net", "job"]].astype(
        {"job": "category"}
    )
    real["end"] = real["end"].where(real["start"] < "2022-06")
    real["id"] = real["id"].where(real.index > 0)
    real["fee"] = 5 * (real.index % 2)
    real["total"] = (real["net"] + real["fee"]).round(2)
    real["once"] = np.where(real.index == 0, 123456.78, np.nan)
    model = DRAGANSampler(hidden_size=16, max_iter=20, random_state=0)
    resampled = model.fit_resample(real, real.index < 9)[0]
    drawn = resampled[len(real) :]
    saved = pickle.dumps(model)
    assert resampled["job"].dtype == real["job"].dtype
    assert not (drawn["end"] <= drawn["start"]).any()
    assert_allclose(drawn["total"], drawn["net"] + drawn["fee"])
    assert drawn["id"].dropna().between(7600, 10_000).all()
    assert drawn["once"].isna().all()
    assert b"secret" not in saved
    assert real["once"][0].tobytes() not in saved


def test_independent_columns_have_no_constraints():
    rng = np.random.default_rng(0)
    X = np.c_[rng.zipf(2, (500, 6)).clip(max=9), rng.normal(size=(500, 4))]
    model = DRAGANSampler(hidden_size=4, max_iter=1, categorical_features=[0, 1, 2])
    assert model.fit(X).category_constraints_ == model.linear_constraints_ == []


@given(st.integers(0, 99), st.floats(0, 0.8))
def test_private_quantiles_approximate_empirical_quantiles(seed, zero_fraction):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(size=500) * (rng.random(500) > zero_fraction)
    quantiles = compute_private_quantiles(values)
    assert (np.diff(quantiles) >= 0).all()
    assert np.mean(quantiles == 0) == pytest.approx(np.mean(values == 0), abs=0.01)
    assert not np.isin(quantiles, values[values > 0]).any()
    ranks = np.mean(values[:, None] <= quantiles[quantiles > 0], axis=0)
    assert_allclose(ranks, np.flatnonzero(quantiles > 0) / 1000, atol=0.015)
