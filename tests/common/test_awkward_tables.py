"""Equivalent representations of a table give the same output."""

import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.estimators import (
    COUNTS_ONLY,
    NUMBERS_ONLY,
    TABLE_NAMES,
    compute_output,
    make_default_estimator,
    make_small_data,
    make_tiny_estimator,
    make_typical_data,
)

SCALE_INVARIANT = [
    n for n in TABLE_NAMES if n not in {*COUNTS_ONLY, "EmbeddingAligner"}
]
MISSING_VALUES = st.sampled_from([None, np.nan, pd.NA])


@cache
def fit_reference(name):
    X, y = make_typical_data(name)
    frame = pd.DataFrame(X).infer_objects()
    return frame, y, compute_output(make_tiny_estimator(name).fit(frame, y), frame)


def to_object_series(column, missing_value):
    return pd.Series(
        [missing_value if pd.isna(cell) else cell for cell in column], dtype=object
    )


def make_numeric_strategy(column):
    as_text = st.sampled_from(["", " ", "NA", "?", "null"]).map(
        lambda missing_value: pd.Series(
            [missing_value if np.isnan(cell) else repr(cell) for cell in column]
        )
    )
    typed = st.sampled_from(["float64", "Float64", "double[pyarrow]"]).map(
        column.astype
    )
    return (
        typed
        | MISSING_VALUES.map(
            lambda missing_value: to_object_series(column, missing_value)
        )
        | as_text
    )


def make_categorical_strategy(column):
    orders = st.permutations(["red", "blue", "unused"]).map(pd.CategoricalDtype)
    typed = (st.sampled_from(["string", "string[pyarrow]"]) | orders).map(column.astype)
    return typed | MISSING_VALUES.map(
        lambda missing_value: to_object_series(column, missing_value)
    )


def draw_representation(draw, frame, labels):
    """Draw a dtype for each column, a data frame library and a row index."""
    columns = [
        draw(
            (
                make_numeric_strategy
                if c.dtype.kind == "f"
                else make_categorical_strategy
            )(c)
        )
        for _, c in frame.items()
    ]
    table = pd.concat(columns, axis=1).set_axis(labels, axis=1)
    if isinstance(labels[0], str) and draw(st.booleans()):
        return pl.from_pandas(table)
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    return table.set_axis(
        rng.choice(len(table), len(table), replace=draw(st.booleans()))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLE_NAMES)
@settings(max_examples=12)
@given(st.data())
def test_output_is_independent_of_table_representation(name, data):
    frame, y, expected = fit_reference(name)
    label = data.draw(st.sampled_from([str, int, float, lambda j: ("a", j)]))
    labels = [label(9 - j) for j in frame.columns]
    X_train, X_test = (draw_representation(data.draw, frame, labels) for _ in range(2))
    assert_allclose(
        compute_output(make_tiny_estimator(name).fit(X_train, y), X_test),
        expected,
        rtol=1e-5,
        atol=1e-6,
    )


@pytest.mark.parametrize("name", SCALE_INVARIANT)
@settings(max_examples=6)
@given(
    st.lists(
        st.sampled_from([(1e-12, 0), (1e12, 0), (1, 1e9), (1, 0)]),
        min_size=5,
        max_size=5,
    )
)
def test_output_is_invariant_to_column_scale_and_offset(name, affine_maps):
    frame, y, expected = fit_reference(name)
    factors, offsets = np.transpose(affine_maps)
    rescaled = frame.copy()
    rescaled.iloc[:, :5] = frame.iloc[:, :5] * factors + offsets
    actual = compute_output(make_tiny_estimator(name).fit(rescaled, y), rescaled)
    actual = (actual - offsets) / factors if name == "GRUIImputer" else actual
    if name == "RollingFeatures":  # changes and means are in the units of X
        actual[:, 0::3] /= factors
        actual[:, 1::3] = (actual[:, 1::3] - offsets) / factors
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("word", ["unknown", "1,5", "<0.1"])
@pytest.mark.parametrize("name", TABLE_NAMES)
def test_unparsable_cell_in_numeric_text_raises_value_error(name, word):
    frame, y, _ = fit_reference(name)
    text = [word, *map(repr, frame[0][1:])]
    with pytest.raises(ValueError, match="Column 'price'"):
        make_tiny_estimator(name).fit(frame.add_prefix("x").assign(price=text), y)


MIXED_TABLE_NAMES = [n for n in TABLE_NAMES if n not in NUMBERS_ONLY]
VALUES_OF_OTHER_KIND = {
    "amount": pd.Timestamp("2020-01-01"),
    "day": 18_000,
    "colour": 3,
    "moment": pd.Timestamp("2020-01-01 12:00"),
}


@cache
def fit_table_with_dates(name):
    X, y = make_small_data(make_tiny_estimator(name))
    hours = pd.to_timedelta(np.random.default_rng(0).integers(0, 20_000, len(X)), "h")
    frame = pd.DataFrame({"amount": (1000 * X[:, 0]).round(2), "other": X[:, 2]})
    frame["day"] = (pd.Timestamp("2020-01-01") + hours).normalize()
    frame["moment"] = pd.Timestamp("2020-01-01", tz="Europe/Oslo") + hours
    frame["colour"] = np.where(X[:, 1] > 0, "Red", "Blue")
    return frame, y, make_tiny_estimator(name).fit(frame, y)


@pytest.mark.parametrize("name", MIXED_TABLE_NAMES)
def test_formatted_text_equals_typed_columns(name):
    frame, y, model = fit_table_with_dates(name)
    formatted = frame.assign(
        amount=frame["amount"].map("${:,.2f}".format),
        day=frame["day"].dt.strftime("%b %d, %Y"),
        moment=frame["moment"].astype(str),
        colour=frame["colour"].str.upper() + " ",
    )
    expected = compute_output(model, frame)
    assert_allclose(compute_output(model, formatted), expected, rtol=1e-5, atol=1e-6)
    actual = compute_output(make_tiny_estimator(name).fit(formatted, y), frame)
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("column", VALUES_OF_OTHER_KIND)
@pytest.mark.parametrize("name", MIXED_TABLE_NAMES)
def test_changed_column_kind_raises_value_error(name, column):
    frame, _, model = fit_table_with_dates(name)
    with pytest.raises(ValueError, match=f"Column '{column}'"):
        compute_output(model, frame.assign(**{column: VALUES_OF_OTHER_KIND[column]}))


@pytest.mark.parametrize("name", sorted(NUMBERS_ONLY))
def test_numeric_only_estimator_parses_units(name):
    frame, y, expected = fit_reference(name)
    formatted = frame.copy()
    formatted[0] = [f"{value!r} kg" for value in frame[0]]
    model = make_tiny_estimator(name).fit(formatted, y)
    assert_allclose(compute_output(model, formatted), expected, rtol=1e-5, atol=1e-6)
    formatted[0] = [f"{value!r} lb" for value in frame[0]]
    with pytest.raises(ValueError, match=r"Column 0.*'kg'"):
        compute_output(model, formatted)


@pytest.mark.parametrize("name", MIXED_TABLE_NAMES)
def test_identifiers_and_free_text_are_ignored_and_not_pickled(name):
    frame, y, _ = fit_table_with_dates(name)
    frame = frame.assign(
        mail=[f"user{i}@example.org" for i in range(len(frame))],
        note=[f"call the secret number {i} soon" for i in range(len(frame))],
    )
    model = make_tiny_estimator(name).fit(frame, y)
    assert list(model.column_table()["kind"][-2:]) == ["identifier", "free text"]
    assert not re.search(b"example.org|secret", pickle.dumps(model))
    assert_allclose(
        compute_output(model, frame.assign(mail="a", note=None)),
        compute_output(model, frame),
    )


CORRUPTIONS = {
    "extreme value": lambda X, y: (np.vstack([[[9999, 0, 0]], X[1:]]), y),
    "sentinel": lambda X, y: (np.where(np.c_[:600] % 60 + [0, 1, 1], X, -999), y),
    "duplicates": lambda X, y: (np.tile(X[:200], (3, 1)), np.tile(y[:200], 3)),
}
ROBUST_ESTIMATORS = {
    "FlowGMMClassifier": {"max_iter": 60},
    "GA2MClassifier": {},
    "GA2MRegressor": {},
    "GeometricAnomalyDetector": {"max_iter": 30},
    "MahalanobisOODDetector": {},
    "NeuralClassifier": {"hidden_layer_sizes": 16, "learning_rate": 0.03},
    "NeuralRegressor": {"hidden_layer_sizes": 16, "learning_rate": 0.03},
    "NewSampClassifier": {},
    "NewSampRegressor": {},
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("name", ROBUST_ESTIMATORS)
def test_accuracy_is_robust_to_corrupted_rows(name, corruption):
    X, X_test = np.random.default_rng(0).normal(size=(2, 600, 3))
    model = make_default_estimator(name, random_state=0, **ROBUST_ESTIMATORS[name])
    if name.endswith("Detector"):
        model.fit(CORRUPTIONS[corruption](X, X[:, 0])[0])
        assert np.mean(model.predict(X_test) < 0) < 0.15
        assert np.mean(model.predict(X_test + np.array([8, 0, 0])) < 0) > 0.8
    else:
        y, y_test = (
            a[:, 0] > 0 if "Classifier" in name else a[:, 0] for a in (X, X_test)
        )
        assert model.fit(*CORRUPTIONS[corruption](X, y)).score(X_test, y_test) > 0.8
