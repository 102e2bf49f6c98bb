"""Classes without any label, and the first batch of rows to label."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from skdigest import FlowGMMClassifier
from skdigest.semi_supervised._graph import LabelMasses
from skdigest.semi_supervised._novelty import _compute_soft_auroc, estimate_novelty

RNG = np.random.default_rng(0)
Y = np.arange(600) % 6
X = RNG.normal(RNG.normal(size=(6, 30))[Y], 0.8)
IS_KNOWN = Y < 4
Y_PARTIAL = np.where((np.arange(600) < 36) & IS_KNOWN, Y, -1)


def test_classes_without_labels_get_low_confidence_and_density():
    model = FlowGMMClassifier(random_state=0).fit(X, Y_PARTIAL)
    confidence = model.predict_proba(X).max(axis=1)
    assert roc_auc_score(IS_KNOWN, confidence) > 0.95
    assert np.mean(confidence[~IS_KNOWN] > 0.9) < 0.05
    assert roc_auc_score(IS_KNOWN, model.score_samples(X)) > 0.8
    assert model.score(X[IS_KNOWN], Y[IS_KNOWN]) > 0.95
    # A class that absorbed one of the others would have 1/3, and with both 1/2.
    assert model.class_prior_.max() < 1 / 3


def test_class_prior_declares_that_every_class_has_labels():
    model = FlowGMMClassifier(class_prior=[0.25] * 4, max_iter=10, random_state=0)
    log_densities = model.fit(X, Y_PARTIAL).score_samples(X)
    assert roc_auc_score(IS_KNOWN, log_densities) < 0.7


def test_labels_from_earliest_dates_do_not_make_later_rows_new_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    frame = pd.DataFrame(rng.normal(2 * y[:, None], size=(400, 4))).add_prefix("x")
    frame["day"] = pd.date_range("2020", periods=400)
    y_partial = np.where(np.arange(400) < 60, y, -1)
    model = FlowGMMClassifier(random_state=0).fit(frame, y_partial)
    # As new classes, the later rows would get probabilities near 0.5.
    assert log_loss(y[200:], model.predict_proba(frame[200:])) < 0.35


def test_soft_auroc_matches_roc_auc_score():
    rng = np.random.default_rng(0)
    scores = rng.integers(5, size=40)
    is_positive = rng.random(40) < (1 + scores) / 6
    auroc = _compute_soft_auroc(scores, is_positive.astype(float))
    assert auroc == pytest.approx(roc_auc_score(is_positive, scores))


@pytest.mark.parametrize(("n_labels", "n_unlabeled"), [(20, 500), (200, 500), (200, 3)])
def test_exchangeable_labels_give_no_novelty(n_labels, n_unlabeled):
    rng = np.random.default_rng(0)
    labels = np.eye(2)[np.arange(n_labels) % 2]
    probabilities = np.full((n_unlabeled, 2), 0.5)
    mean_novelties = []
    for _ in range(30):
        masses = LabelMasses(rng.random((n_unlabeled, 2)), rng.random((n_labels, 2)))
        mean_novelties.append(estimate_novelty(masses, probabilities, labels).mean())
    assert np.mean(mean_novelties) < 0.01


@pytest.mark.parametrize("y", [None, np.full(600, -1), [None] * 600])
def test_unfitted_estimator_suggests_row_of_every_cluster(y):
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=np.where(Y < 3, "a", "b"))
    estimator = FlowGMMClassifier(random_state=0)
    attributes = dict(vars(estimator))
    assert set(Y[estimator.suggest_labels(frame, y, n=6)]) == set(range(6))
    assert vars(estimator) == attributes
