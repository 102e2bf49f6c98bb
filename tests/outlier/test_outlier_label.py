"""Which value of y marks the known outliers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skdigest import MahalanobisOODDetector
from skdigest.outlier import ScoreDisplay
from tests.estimators import make_tiny_estimator
from tests.outlier.test_detectors import PARAMETRIZE_DETECTORS

IS_OUTLIER = np.arange(200) % 20 == 0
X = np.random.default_rng(0).normal(size=(200, 4)) + 6 * IS_OUTLIER[:, None]


@PARAMETRIZE_DETECTORS
@pytest.mark.parametrize(
    ("outlier", "normal"), [(1, 0), (0, 1), (True, False), ("fraud", "ok")]
)
def test_outlier_label_is_equivalent_to_minus_one(name, outlier, normal):
    y = np.where(IS_OUTLIER, outlier, normal)
    detector = make_tiny_estimator(name, outlier_label=outlier).fit(X, y)
    expected = make_tiny_estimator(name).fit(X, np.where(IS_OUTLIER, -1, 1))
    assert_array_equal(detector.score_samples(X), expected.score_samples(X))
    assert detector.score(X, y) == 1


@PARAMETRIZE_DETECTORS
@pytest.mark.parametrize("dtype", [int, float, bool, object])
def test_rare_value_in_zero_one_labels_raises_value_error(name, dtype):
    y = IS_OUTLIER.astype(dtype)
    with pytest.raises(ValueError, match=r"1 in 5\.0% .* outlier_label=1"):
        make_tiny_estimator(name).fit(X, y)
    with pytest.raises(ValueError, match="outlier_label=0"):
        make_tiny_estimator(name).fit(X).score(X, 1 - y)


def test_text_label_for_numeric_y_raises_value_error():
    with pytest.raises(ValueError, match="outlier_label='fraud' is text"):
        MahalanobisOODDetector(outlier_label="fraud").fit(X, IS_OUTLIER)


def test_every_label_is_a_class_if_outlier_label_is_none():
    for y in (IS_OUTLIER.astype(int), np.where(IS_OUTLIER, -1, 1)):
        detector = MahalanobisOODDetector(outlier_label=None).fit(X, y)
        assert_array_equal(detector.predict_class(X), y)


def test_partial_fit_and_display_use_outlier_label():
    y = IS_OUTLIER.astype(int)
    detector = MahalanobisOODDetector(outlier_label=1).fit(X, y).partial_fit(X, y)
    assert detector.classes_.tolist() == [0]
    assert (
        len(ScoreDisplay.from_estimator(detector, X, y).scores_["known outliers"]) == 10
    )


@PARAMETRIZE_DETECTORS
def test_absent_outlier_label_warns_with_the_values_of_y(name):
    y = np.where(IS_OUTLIER, "fraud", "ok")
    detector = make_tiny_estimator(name, outlier_label="Fraud")
    for method in (detector.fit, detector.score):
        with pytest.warns(UserWarning, match="'Fraud' does not .* 'fraud', 'ok'"):
            method(X, y)


@pytest.mark.filterwarnings("error")
def test_later_batch_and_default_label_need_no_outliers():
    y = np.where(IS_OUTLIER, "fraud", "ok")
    detector = MahalanobisOODDetector(outlier_label="fraud").fit(X).fit(X, y)
    detector.partial_fit(X[~IS_OUTLIER], y[~IS_OUTLIER])
    assert detector.classes_.tolist() == ["ok"]
    for label in ("auto", -1):
        assert len(MahalanobisOODDetector(outlier_label=label).fit(X, y).classes_) == 2
