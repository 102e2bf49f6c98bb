"""Inputs that services and batch jobs pass after ``fit``."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from tests.estimators import (
    CAUSAL,
    COUNTS_ONLY,
    METHODS,
    NAMES,
    NUMBERS_ONLY,
    TABLE_NAMES,
    compute_output,
    make_small_data,
    make_tiny_estimator,
)

NUMERIC_NAMES = {"EmbeddingAligner", *COUNTS_ONLY}
MIXED_NAMES = [name for name in TABLE_NAMES if name not in NUMERIC_NAMES]
ROW_METHODS = (
    *METHODS,
    "decision_function",
    "contributions",
    "p_values",
    "raw_score",
    "predict_interval",
)


@cache
def fit_on_frame(name):
    model = make_tiny_estimator(name)
    X, y = make_small_data(model)
    frame = pd.DataFrame(X, columns=list("abcde"))
    if name not in NUMBERS_ONLY:
        frame["colour"] = ["red", "blue", None] * 40
        frame["day"] = pd.date_range("2020", periods=120, freq="101h")
    return model.fit(frame, y), frame


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_dicts_are_matched_by_column_name(name):
    model, frame = fit_on_frame(name)
    rows = frame[:3]
    reordered = rows[rows.columns[::-1]].assign(request_id=7)
    expected = compute_output(model, rows)
    if name != "DRAGANSampler":  # which has no output for a row
        records = reordered.to_dict("records")
        for X in (records, reordered.to_dict("list")):
            assert_allclose(compute_output(model, X), expected, atol=1e-9)
        if name in CAUSAL:
            with pytest.raises(ValueError, match="only one row"):
                compute_output(model, records[0])
        else:
            assert_allclose(
                compute_output(model, records[0]),
                compute_output(model, rows[:1]),
                atol=1e-9,
            )
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        compute_output(model, rows.drop(columns="b").to_dict("records"))


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_record_batch_is_read_like_a_table(name):
    model, frame = fit_on_frame(name)
    (batch,) = pa.table(frame).to_batches()
    assert_allclose(
        compute_output(model, batch), compute_output(model, pa.table(frame))
    )
    with pytest.raises(ValueError, match="order"):
        compute_output(model, batch.select(batch.column_names[::-1]))


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_empty_input_gives_empty_output(name):
    model, frame = fit_on_frame(name)
    for method in filter(lambda method: hasattr(model, method), ROW_METHODS):
        expected = np.asarray(getattr(model, method)(frame[:2]))[:0]
        for X in (frame[:0], pa.table(frame).slice(0, 0)):
            assert np.shape(getattr(model, method)(X)) == expected.shape, method
    with pytest.raises(ValueError, match=r"empty|0 sample"):
        make_tiny_estimator(name).fit(frame[:0], make_small_data(model)[1])


# RollingFeatures takes text only in its key columns.
@pytest.mark.parametrize("name", [n for n in MIXED_NAMES if n != "RollingFeatures"])
def test_values_that_occur_once_are_not_stored(name):
    model = make_tiny_estimator(name)
    X, y = make_small_data(model)
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame["email"] = [
        f"once{i}@example.org" if i % 2 else f"shared{i % 3}@example.org"
        for i in range(len(X))
    ]
    saved = pickle.dumps(model.fit(frame, y))
    assert b"shared0@" in saved or name.startswith("GA2M")  # which may drop the column
    assert b"once" not in saved


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_tags_declare_strings_if_they_are_accepted(name):
    assert get_tags(make_tiny_estimator(name)).input_tags.string == (
        name in MIXED_NAMES
    )


@pytest.mark.parametrize(
    "name", [name for name in NAMES if is_classifier(make_tiny_estimator(name))]
)
def test_score_accepts_integer_labels_of_object_dtype(name):
    model = make_tiny_estimator(name)
    X, y = make_small_data(model)
    assert model.fit(X, y).score(X, pd.Series(y, dtype=object)) == model.score(X, y)
