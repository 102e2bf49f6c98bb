"""Audits of rare classes and of integer features."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression

from skdigest import PredictionDepth, adversarial_transfer, feature_dependencies
from skdigest.inspection._perturbations import round_integer_steps
from skdigest.inspection.embedding import _is_quantity


def test_predictors_of_rare_class_are_needed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    y = rng.random(len(X)) < expit(X @ [1, 0.6, 0] - 5.2)
    result = feature_dependencies(LogisticRegression(), X, y)
    assert result.kind[:2].tolist() == ["needed", "needed"]
    assert result.tolerance < result.loss[1] < result.gain < 0.01


def test_uninformative_model_emits_warning():
    X = np.random.default_rng(0).normal(size=(200, 2))
    with pytest.warns(UserWarning, match="not significantly better than a constant"):
        feature_dependencies(LogisticRegression(), X, np.arange(200) % 2)


def test_attack_perturbs_integer_ratings():
    X = np.random.default_rng(0).integers(1, 11, (600, 9))
    y = X.sum(axis=1) > 49
    model = LogisticRegression(max_iter=1000).fit(X[:300], y[:300])
    options = {"epsilons": [0.2], "n_surrogates": 1, "random_state": 0}
    result = adversarial_transfer(model, X[300:], y[300:], **options)
    assert result.attacked[1] < min(0.8, result.control[1])
    assert result.moved.tolist() == pytest.approx([0, 5 / 9], abs=0.05)


def test_integer_steps_stay_within_budget():
    rng = np.random.default_rng(0)
    scales = np.array([0.5, 2, 3, 20])
    perturbation = rng.choice([-0.3, 0.3], (50, 4)) * scales
    steps = round_integer_steps(
        perturbation, rng.normal(size=(50, 4)), 0 * perturbation, scales, 0.3
    )
    assert not (steps % 1).any()
    assert (np.abs(steps / scales).mean(axis=1) <= 0.3 + 1e-9).all()
    assert (np.count_nonzero(steps, axis=1) >= 2).all()


def test_separable_rare_class_has_high_label_quality():
    X, y = make_blobs([400, 400, 12], n_features=5, random_state=0)
    audit = PredictionDepth(n_repeats=1, random_state=0).fit(X, y)
    assert set(audit.group_[y == 2]) == {"easy"}
    assert audit.label_quality_[y == 2].min() > 0.5


@pytest.mark.slow
def test_consensus_retains_most_labels_of_overlapping_rare_class():
    y = np.arange(1000) % 12 == 0
    X = np.random.default_rng(0).normal(size=(1000, 3)) + y[:, None] * 0.8
    is_unchanged = (
        PredictionDepth(n_repeats=1, random_state=0).fit(X, y).consensus_class_ == y
    )
    assert is_unchanged[y].mean() > 0.55
    assert is_unchanged[~y].mean() > 0.95


def test_many_distinct_integers_are_a_quantity():
    assert _is_quantity(np.arange(50))
    assert not _is_quantity(np.arange(50) % 5 * 1.0)
