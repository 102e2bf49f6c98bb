import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from skdigest import SequenceClassifier
from skdigest.sequence._batching import LengthBatches
from tests.estimators import compute_output, make_tiny_estimator

RNG = np.random.default_rng(0)
SERIES = [RNG.normal(size=(2 + i % 5, 2)) for i in range(60)]
TOKENS = [RNG.integers(9, size=2 + i % 5).tolist() for i in range(60)]
LABELS = np.arange(60) % 2
FAST_PARAMETERS = {
    "hidden_size": 16,
    "learning_rate": 0.02,
    "dropout": 0,
    "random_state": 0,
}


def fit_and_compute_output(X, name="SequenceClassifier"):
    return compute_output(make_tiny_estimator(name).fit(X, LABELS), X)


@pytest.mark.parametrize("cell", ["lstm", "gru", "relational"])
def test_classifier_learns_event_order(cell):
    rng = np.random.default_rng(0)
    X = [rng.permutation(list("abxyz")[: 2 + i % 4]).tolist() for i in range(400)]
    y = [row.index("a") < row.index("b") for row in X]
    model = SequenceClassifier(cell=cell, max_iter=6, **FAST_PARAMETERS).fit(
        X[:300], y[:300]
    )
    assert model.score(X[300:], y[300:]) > 0.95


@pytest.mark.parametrize("pretrain", ["language_model", "autoencoder"])
def test_pretraining_generalizes_to_words_absent_from_labeled_rows(pretrain):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    words = rng.integers(12, size=(600, 6))
    words[:40] %= 4
    X = (2 * words + y[:, None]).tolist()
    unseen = (2 * rng.integers(4, 12, size=(600, 6)) + y[:, None]).tolist()
    partial_labels = np.where(np.arange(600) < 40, y, -1)
    baseline, pretrained = (
        SequenceClassifier(
            pretrain=kind, pretrain_iter=2, max_iter=15, **FAST_PARAMETERS
        ).fit(X, partial_labels)
        for kind in (None, pretrain)
    )
    assert baseline.score(unseen, y) == 0.5
    assert pretrained.score(unseen, y) > 0.9
    assert pretrained.score(X, partial_labels) == pretrained.score(X[:40], y[:40])


def test_language_model_loss_on_random_tokens_equals_entropy():
    noise = np.random.default_rng(0).integers(8, size=(300, 8)).tolist()
    model = SequenceClassifier(
        pretrain="language_model", pretrain_iter=3, max_iter=1, **FAST_PARAMETERS
    )
    history = model.fit(noise, np.arange(300) % 2).history_
    assert history[2]["train_loss"] == pytest.approx(np.log(8), abs=0.05)


def pad_rows(rows, fill_value):
    return np.array([[*row, *[fill_value] * (7 - len(row))] for row in rows])


@pytest.mark.parametrize("name", ["SequenceClassifier", "SequenceEncoder"])
def test_output_is_invariant_to_input_container(name):
    words = [list(map(str, row)) for row in TOKENS]
    for container in (
        words,
        list(map(" ".join, words)),
        list(map(np.array, TOKENS)),
        pd.Series(TOKENS, index=np.arange(60)[::-1]),
        pd.DataFrame({"events": TOKENS}),
        pl.Series(TOKENS),
        pl.DataFrame({"events": words}),
        pad_rows(words, None),
        pad_rows(words, ""),
        np.ma.masked_equal(pad_rows(TOKENS, -1), -1),
        pl.DataFrame(pad_rows(TOKENS, None)[:, :6].tolist(), orient="row"),
        [torch.tensor(row) for row in TOKENS],
    ):
        assert_allclose(
            fit_and_compute_output(container, name),
            fit_and_compute_output(TOKENS, name),
        )
    for container in (
        [series.tolist() for series in SERIES],
        [pd.DataFrame(series).astype("Float64") for series in SERIES],
        list(map(pl.DataFrame, SERIES)),
        pd.Series(SERIES),
        pad_rows(SERIES, [np.nan] * 2),
        [1e9 + 1e6 * series for series in SERIES],
    ):
        assert_allclose(
            fit_and_compute_output(container, name),
            fit_and_compute_output(SERIES, name),
            atol=1e-4,
        )


@pytest.mark.parametrize("X", [TOKENS, SERIES], ids=["tokens", "frames"])
@pytest.mark.parametrize("name", ["SequenceClassifier", "SequenceEncoder"])
def test_rows_are_independent_and_may_be_empty(name, X):
    model = make_tiny_estimator(name).fit([[], *X[1:]], LABELS)
    X = [*X[:6], [], None]
    batch_output = compute_output(model, X)
    assert np.isfinite(batch_output).all()
    assert_allclose(
        np.vstack([compute_output(model, [row]) for row in X]), batch_output, atol=1e-12
    )


def test_classifier_accepts_missing_values_and_imputer_output():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = rng.normal(size=(200, 6, 2)) + 3 * y[:, None, None]
    X[rng.random(X.shape) < 0.3] = np.nan
    model = SequenceClassifier(max_iter=2, **FAST_PARAMETERS)
    assert model.fit(X, y).score(X, y) > 0.95
    pipeline = make_pipeline(make_tiny_estimator("GRUIImputer"), model)
    assert pipeline.fit(X, y).score(X, y) > 0.95


def test_invalid_sequences_raise_value_error():
    frames = [pd.DataFrame(series, columns=["a", "b"]) for series in SERIES]
    frame_model, token_model = (
        make_tiny_estimator("SequenceClassifier", max_length=6).fit(X, LABELS)
        for X in (frames, TOKENS)
    )
    for model, X, message in [
        (token_model, "one string", "single sequence in a list"),
        (
            token_model,
            [[1], range(7)],
            "Sequence 1 of X has 7 steps, and max_length is 6",
        ),
        (token_model, [1, 2], "Row 0 of X is 1"),
        (token_model, SERIES, "Tokens must be strings or integers"),
        (
            token_model,
            pd.DataFrame({"a": ["two words"], "b": ["c"]}),
            "one column of text",
        ),
        (token_model, [[1.0, 2.5]], "got 2.5"),
        (token_model, [[1, [2, 3]]], "Tokens must be strings or integers"),
        (token_model, frames, "got a table"),
        (token_model, {"a": [1]}, "not one dict"),
        (
            make_tiny_estimator("SequenceClassifier").fit(["a b", "c"], [0, 1]),
            [["a b"]],
            "Pass strings",
        ),
        (frame_model, [[[1.0, 2.0], [3.0]]], "Row 0 of X"),
        (frame_model, ["text"], "reads measurements"),
        (frame_model, [np.ones((2, 3))], "3 variables"),
        (frame_model, [frames[0][["b", "a"]]], "same order"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X)
    with pytest.raises(ValueError, match="no labelled rows"):
        token_model.fit(TOKENS, [None] * 60)


@given(st.lists(st.integers(0, 900), min_size=1, max_size=50), st.booleans())
def test_length_batches_cover_each_row_once_with_bounded_size(lengths, per_step):
    lengths = np.array(lengths)
    rng = np.random.default_rng(0)
    batches = LengthBatches(
        lambda rows: (rows,),
        lengths,
        np.arange(len(lengths)),
        4,
        rng,
        per_step=per_step,
    )
    batch_rows = [rows for rows, _ in batches]
    assert len(batch_rows) == len(batches)
    assert sorted(np.concatenate(batch_rows)) == list(range(len(lengths)))
    assert max(len(rows) * lengths[rows].max() for rows in batch_rows) <= 1.25 * 4 * 900


def test_date_columns_are_encoded_equally_from_pandas_and_polars():
    days = pd.date_range("2020", periods=6)
    frames = [
        pd.DataFrame({"x": series[:, 0], "day": days[: len(series)]})
        for series in SERIES
    ]
    model = make_tiny_estimator("SequenceEncoder")
    assert_allclose(
        model.fit_transform(iter(frames)), model.transform(map(pl.from_pandas, frames))
    )
