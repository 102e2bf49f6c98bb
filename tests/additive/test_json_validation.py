"""``from_json`` refuses a damaged document, or returns a model that works."""

import json
from functools import cache, reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skdigest import GA2M, GA2MClassifier, GA2MRegressor

DELETED = "(deleted)"


@cache
def make_rows():
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=400, freq="5h", tz="-05:00")
    X = pd.DataFrame(
        {
            "size": rng.integers(1, 6, 400).astype(float),
            "city": ["Paris", "Berlin", "Rome"] * 133 + ["Ulm"],
            "when": [time.isoformat() for time in times],
            "price": [f"${i % 4}.50" for i in range(400)],
        }
    )
    y = X["size"] + 2 * (X["city"] == "Rome") + 3 * (times.hour < 9)
    return X, y * rng.gamma(30, 1 / 30, 400)


@cache
def fit_model(name):
    X, y = make_rows()
    if name == "multiclass":
        labels = np.digitize(y, [3, 6])
        return GA2MClassifier(interactions=0, random_state=0).fit(X, labels)
    return GA2MRegressor(
        "gamma",
        interactions=[("size", "city")],
        monotonic_cst={"size": 1},
        special_values={"size": [5]},
        random_state=0,
    ).fit(X, y)


def mutate_document(document, path, value):
    parent = reduce(getitem, path[:-1], document)
    if value == DELETED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value(parent[path[-1]]) if callable(value) else value
    return json.dumps(document)


def test_format_keys_round_trip_in_a_version_that_older_releases_refuse():
    model = fit_model("gamma")
    text = model.to_json()
    loaded = GA2M.from_json(text)
    formats = loaded.encoder_.formats_
    assert json.loads(text)["version"] > 2
    assert formats == model.encoder_.formats_
    assert (formats[1]["other_rows"], formats[2]["offsets"]) == (1, "optional")
    X = make_rows()[0][:24].replace({"when": "-05:00"}, "-04:00", regex=True)
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_format_keys_of_older_models_round_trip():
    document = json.loads(fit_model("multiclass").to_json()) | {"version": 2}
    migrated = GA2M.from_json(json.dumps(document))
    loaded = GA2M.from_json(migrated.to_json())
    assert loaded.encoder_.formats_ == migrated.encoder_.formats_
    assert loaded.encoder_.formats_[3]["infers_from_batch"]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("features", 1, "categories"), ["Rome"] * 3, "occurs 3 times"),
        (("features", 1, "counts"), [1], "counts does not match"),
        (("features", 0, "kind"), "numeric", "kind must be"),
        (("features", 0, "name"), "city", "occurs 2 times"),
        (("features", 0, "bounds"), [2, 1], "bounds must be"),
        (("features", 0, "format", "zone"), "UTC", "unknown for a number"),
        (("features", 2, "format", "zone"), "Mars/Olympus", "a time zone"),
        (("features", 2, "format", "zone"), None, "offsets, but no zone"),
        (("features", 2, "format", "offsets"), "always", "offsets must be"),
        (("features", 3, "format", "decimal"), ";", "decimal must be"),
        (("features", 4, "column"), -2, "column must be"),
        (("intervals", "ratios"), lambda ratios: ratios[::-1], "sorted"),
        (("terms", 0, "edges", 0), lambda edges: edges[::-1], "sorted"),
        (("terms", 0, "scores", 0), "1", "scores must be"),
        (("intervals", "lower_ratios"), DELETED, "lower_ratios is absent"),
        (("monotonic",), [[99, 1]], "feature 99"),
        (("special_values",), [[1, [0]]], "special values"),
        (("validation", "share"), [], "differ in length"),
        (("parameters", "max_bins"), -1, "max_bins"),
        (("intercept",), 1000, "overflow"),
    ],
)
def test_from_json_names_the_invalid_value(path, value, message):
    document = json.loads(fit_model("gamma").to_json())
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        GA2M.from_json(mutate_document(document, path, value))


def list_paths(node, path=()):
    """Return the path of every value, but only of the first items of a long list."""
    paths = [path] if path else []
    if isinstance(node, dict | list):
        is_records = isinstance(node, list) and node and isinstance(node[0], dict)
        keys = node if isinstance(node, dict) else range(len(node))
        for key in list(keys)[: None if isinstance(node, dict) or is_records else 2]:
            paths += list_paths(node[key], (*path, key))
    return paths


def reverse_list(value):
    return value[::-1] if isinstance(value, list) else [value]


def repeat_first_item(value):
    return value[:1] + value if isinstance(value, list) else [value, value]


MUTATIONS = [
    *(DELETED, None, True, -1, 0, 1, 99, 10**30, 0.5, 1e308, np.nan, np.inf),
    *("", "x", "date", "category", [], [[]], {}, reverse_list, repeat_first_item),
]
# With another valid name or format, predict rightly rejects the training rows.
KEYS_THAT_DESCRIBE_X = {"format", "kind", "has_feature_names", "column_labels"}


def check_mutation(name, path, value):
    text = mutate_document(json.loads(fit_model(name).to_json()), path, value)
    X = make_rows()[0][:20]
    try:
        loaded = GA2M.from_json(text)
    except ValueError as error:
        loaded = str(error)
    if isinstance(loaded, str):
        assert "damaged" in loaded
        return
    if KEYS_THAT_DESCRIBE_X.intersection(path):
        X = pd.DataFrame(None, X.index, X.columns)
        X = X if hasattr(loaded, "feature_names_in_") else X.to_numpy()
    outputs = loaded.predict(X) if name == "gamma" else loaded.predict_proba(X)
    assert np.isfinite(outputs).all()
    assert GA2M.from_json(loaded.to_json()).to_json() == loaded.to_json()


@pytest.mark.parametrize("name", ["gamma", "multiclass"])
@settings(max_examples=75)
@given(data=st.data())
def test_mutated_document_is_refused_or_predicts_finite_values(name, data):
    document = json.loads(fit_model(name).to_json())
    del document["format"], document["version"]  # these have their own messages
    path = data.draw(st.sampled_from(list_paths(document)))
    check_mutation(name, path, data.draw(st.sampled_from(MUTATIONS)))
