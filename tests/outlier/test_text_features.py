"""The detectors use a text column only if it is named."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdigest import GeometricAnomalyDetector, MahalanobisOODDetector
from tests.text_data import make_reviews


@pytest.mark.parametrize(
    "detector_class", [GeometricAnomalyDetector, MahalanobisOODDetector]
)
def test_named_text_flags_foreign_words(detector_class):
    X, _ = make_reviews(800)
    foreign = X[600:620].assign(review="nobody wrote such words in training")
    detector = detector_class(random_state=0).fit(X[:600])
    assert_allclose(detector.score_samples(foreign), detector.score_samples(X[600:620]))
    assert b"refund" not in pickle.dumps(detector)

    detector.set_params(text_features=["review"]).fit(X[:600])
    assert (detector.predict(foreign) == -1).all()
    assert np.mean(detector.predict(X[600:]) == -1) < 0.12
    contributions = detector.contributions(foreign)
    assert contributions.shape == (20, 2)
    assert (contributions.argmax(axis=1) == 0).all()
    assert_allclose(
        contributions.sum(axis=1), -detector.score_samples(foreign), rtol=1e-5
    )
