"""What marks a missing label, an unlabelled row and an outlier."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import NewSampRegressor, TableEncoder
from tests.estimators import make_tiny_estimator

X = np.random.default_rng(0).normal(size=(120, 3))
IS_LABELED = np.arange(120) < 40
WORDS = np.where(X[:, 0] > 0, "cat", "dog")
MISSING_LABELS = {
    "empty": np.where(IS_LABELED, WORDS, ""),
    "spaces": pd.Series(np.where(IS_LABELED, WORDS, " ")),
    "masked": np.ma.array(WORDS, mask=~IS_LABELED),
}


@pytest.mark.parametrize("missing_label", MISSING_LABELS)
def test_blank_and_masked_labels_are_missing(missing_label):
    model = make_tiny_estimator("FlowGMMClassifier").fit(
        X, MISSING_LABELS[missing_label]
    )
    assert model.classes_.tolist() == ["cat", "dog"]
    with pytest.raises(ValueError, match="missing labels"):
        make_tiny_estimator("GA2MClassifier").fit(X, MISSING_LABELS[missing_label])


@pytest.mark.parametrize("name", ["GA2M", "NewSamp", "Neural"])
def test_masked_target_or_weight_raises(name):
    masked = np.ma.array(np.ones(120), mask=IS_LABELED)
    with pytest.raises(ValueError, match="y contains NaN"):
        make_tiny_estimator(f"{name}Regressor").fit(X, masked)
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        make_tiny_estimator(f"{name}Regressor").fit(X, X[:, 0], sample_weight=masked)


def test_minus_one_beside_missing_labels_raises():
    with pytest.raises(ValueError, match="both -1 and missing"):
        make_tiny_estimator("FlowGMMClassifier").fit(
            X, np.where(IS_LABELED, np.arange(120) % 3 - 1, np.nan)
        )


@pytest.mark.parametrize("name", ["MahalanobisOODDetector", "GeometricAnomalyDetector"])
def test_missing_label_is_not_an_outlier(name):
    marks = np.where(IS_LABELED, -1, np.nan)
    assert_allclose(
        make_tiny_estimator(name).fit(X, marks).score_samples(X),
        make_tiny_estimator(name).fit(X, np.where(IS_LABELED, -1, 1)).score_samples(X),
    )


def test_extreme_row_on_the_regression_line_is_retained():
    far = np.vstack([[[9999, 0, 0]], X[1:]])
    model = NewSampRegressor(scale=False)
    assert not len(model.fit(far, far[:, 0] + X[:, 1] ** 2).dropped_rows_)
    assert model.fit(far, X[:, 0] + X[:, 1] ** 2).dropped_rows_.tolist() == [0]


@pytest.mark.parametrize("n_rows", [2, 400])
def test_arrow_integers_may_be_large(n_rows):
    values = 2**60 + 2**20 * np.arange(n_rows)
    codes = TableEncoder(encoding="ordinal").fit_transform(pa.table({"n": values}))
    assert_array_equal(codes.ravel(), values.astype(float))
