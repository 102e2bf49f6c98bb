"""A model stores only the levels that it uses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skdigest import GA2M, GA2MRegressor
from skdigest._inputs import Schema, Table


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    cities = ["Paris"] * 200 + ["Berlin"] * 190 + [str(1000 + i) for i in range(10)]
    return pd.DataFrame(
        {"city": cities, "owner": rng.choice(["alice@x.org", "bob@x.org"], 400)}
    )


@pytest.fixture(scope="module")
def city_model(rows):
    y = 10.0 * (rows["city"] == "Paris") - 10.0 * (rows["city"] == "Berlin")
    return GA2MRegressor(max_terms=1, random_state=0).fit(rows, y)


def test_fit_drops_rare_levels_and_those_of_unused_columns(city_model, rows):
    assert city_model.encoder_.categories_ == [["Paris", "Berlin"], []]
    assert b"alice" not in pickle.dumps(city_model)
    assert city_model.column_table()["read_as"].tolist() == [
        "2 categories; 10 rows of rarer ones",
        "no stored categories",
    ]
    features = city_model.feature_table(rows.iloc[[0, -1]])
    assert features["city"].tolist() == ["Paris", "(other)"]


def test_batch_of_dropped_levels_is_not_rejected_as_another_kind(city_model, rows):
    expected = city_model.predict(rows)[-10:]
    for estimator in (city_model, GA2M.from_json(city_model.to_json())):
        assert_array_equal(estimator.predict(rows[-10:]), expected)


def test_drop_feature_drops_its_levels_from_the_copy(city_model):
    for estimator in (city_model, GA2M.from_json(city_model.to_json())):
        edited = estimator.drop_feature("city")
        assert b"Paris" not in pickle.dumps(edited)
        assert edited.encoder_.formats_[0]["other_rows"] == 400
        assert estimator.encoder_.categories_[0] == ["Paris", "Berlin"]


def test_summary_keys_with_their_own_score_are_stored():
    X = pd.DataFrame({"region": [f"region {letter}" for letter in "abcdef"]})
    y = 10.0 * np.arange(6)
    estimator = GA2MRegressor(summarized=True, random_state=0)
    estimator.fit(X, y, sample_weight=np.full(6, 500))
    assert pickle.loads(pickle.dumps(estimator)).predict(X) == pytest.approx(y, abs=3)


NAMES = ["a", "A", " a", "b", "B ", "7", "07", "7.0", "?", "none", "(identifier)"]


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(NAMES), unique=True, min_size=1),
    st.integers(0, 6),
    st.sampled_from([{}, {"literal": True}, {"rest": "(identifier)"}]),
)
def test_truncating_levels_preserves_the_bins(levels, count, format_keys):
    count = min(count, len(levels))
    column_format = {"kind": "category"} | format_keys
    schema = Schema([column_format], [levels], [None], np.zeros(1, bool), None, [])
    table = Table(pd.DataFrame({"c": [*NAMES, "new"]}))
    expected = np.minimum(schema.encode_table(table), count)
    actual = schema.truncate_levels({0: count}).encode_table(table)
    assert_array_equal(np.minimum(actual, count), expected)
