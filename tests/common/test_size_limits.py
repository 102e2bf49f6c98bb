"""Input just beyond a size limit is rejected before memory is spent on it."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from skdigest._base.limits import check_input_width
from skdigest.outlier import _mahalanobis_table
from skdigest.sequence.displays import MAX_TOKENS, AttentionDisplay
from tests.estimators import make_small_data, make_tiny_estimator

WIDTH_LIMITS = {
    "MahalanobisOODDetector": 10_000,
    "NewSampClassifier": 5000,
    "NewSampRegressor": 5000,
    "FlowGMMClassifier": 10_000,
    "DRAGANSampler": 20_000,
}


def measure_rejection_bytes(model, *arguments, match="limit"):
    """Return the peak allocation of a ``fit`` that must raise for a size limit."""
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=match):
            model.fit(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", WIDTH_LIMITS)
def test_wide_sparse_input_is_not_made_dense(name):
    X = sparse.eye_array(1000, WIDTH_LIMITS[name] + 1, format="csr")
    y = np.arange(1000) % 2
    assert measure_rejection_bytes(make_tiny_estimator(name), X, y) < 4e6


@pytest.mark.parametrize(
    "name",
    [
        "MahalanobisOODDetector",
        "NewSampClassifier",
        "FlowGMMClassifier",
        pytest.param("DRAGANSampler", marks=pytest.mark.slow),
    ],
)
def test_categories_are_not_expanded(name):
    n_columns = WIDTH_LIMITS[name] // 64 + 1
    X = np.random.default_rng(0).integers(64, size=(1500, n_columns)).astype(float)
    X[::7, 0] = np.nan
    model = make_tiny_estimator(name, categorical_features=list(range(n_columns)))
    assert measure_rejection_bytes(model, X, np.arange(1500) % 2) < 15 * X.nbytes


def test_detector_fits_no_fold_if_only_the_final_model_is_too_wide(monkeypatch):
    X = np.repeat(np.arange(30), 2)[:, None]  # a fold lacks some of the 31 features
    model = make_tiny_estimator("MahalanobisOODDetector", categorical_features=[0])
    monkeypatch.setattr(_mahalanobis_table, "MAX_FEATURES", 31)
    assert model.fit(X).n_features_in_ == 1
    monkeypatch.setattr(_mahalanobis_table, "MAX_FEATURES", 30)
    monkeypatch.delattr(_mahalanobis_table, "compute_moments")
    with pytest.raises(ValueError, match="31 columns"):
        model.fit(X)


@pytest.mark.parametrize("name", ["FlowGMMClassifier", "DRAGANSampler"])
def test_large_images_are_not_converted(name):
    X = np.zeros((400, 100, WIDTH_LIMITS[name] // 100 + 1), np.uint8)
    y = np.arange(400) % 2
    assert measure_rejection_bytes(make_tiny_estimator(name), X, y) < X.nbytes


def test_segmenter_counts_classes_before_encoding_them():
    X = np.zeros((500, 64, 64), np.uint8)
    y = np.resize(np.arange(256, dtype=np.int16), X.shape)
    model = make_tiny_estimator("ImageSegmenter")
    assert len(model.fit(X[:2], y[:2]).classes_) == 256
    y[-1, -1, -1] = 256
    assert measure_rejection_bytes(model, X, y) < y.nbytes


def test_ranked_pairs_are_counted_before_the_rows_are_encoded():
    X = sparse.eye_array(2**14 + 1, 500, format="csr")
    y = np.arange(2**14 + 1) % 2
    model = make_tiny_estimator("SelectiveTransferClassifier", n_neighbors=2**14)
    assert measure_rejection_bytes(model, X, y, X, y) < 4e6


def test_rows_times_classes_is_checked_before_the_rows_are_encoded():
    X = sparse.eye_array(2**14 + 2, 500, format="csr")
    y = np.arange(2**14 + 2) % 2**13
    assert measure_rejection_bytes(make_tiny_estimator("GA2MClassifier"), X, y) < 4e6


@pytest.mark.parametrize("name", ["SequenceClassifier", "SequenceEncoder", "Seq2Seq"])
def test_long_measurements_are_not_concatenated(name):
    X = np.ones((100, 1001, 8))
    model = make_tiny_estimator(name, max_length=1000)
    peak_bytes = measure_rejection_bytes(model, X, ["a", "b"] * 50, match="max_length")
    assert peak_bytes < X.nbytes / 4


def test_attention_display_counts_tokens_before_running_the_network(monkeypatch):
    model = make_tiny_estimator("AttentiveReader")
    model.fit(*make_small_data(model))
    monkeypatch.delattr(type(model), "attention_weights")
    with pytest.raises(ValueError, match="at most 2,000 tokens"):
        AttentionDisplay.from_estimator(model, "a1 " * (MAX_TOKENS + 1), "what is it?")


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        sparse.csr_array,
        pl.DataFrame,
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float)),
        lambda X: pd.DataFrame(X).assign(identifier=["a", "b"]),
    ],
)
def test_input_width_counts_only_numeric_columns(convert):
    X = convert(np.ones((2, 3)))
    check_input_width(X, 3)
    with pytest.raises(ValueError, match="3 numeric columns"):
        check_input_width(X, 2)
