import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline

from skdigest import (
    MAMLClassifier,
    MAMLRegressor,
    SelectiveTransferClassifier,
    adapted_scorer,
)
from skdigest.transfer import TaskWarning

X = np.random.default_rng(0).normal(size=(1000, 1))
SHOPS = np.arange(1000) % 25
Y = np.random.default_rng(1).normal(size=25)[SHOPS] * X[:, 0]


def test_cross_validation_scores_after_adaptation():
    model = make_pipeline(MAMLRegressor(max_iter=50, random_state=0))
    scoring = adapted_scorer(["r2", "neg_mean_absolute_error"])
    with sklearn.config_context(enable_metadata_routing=True):
        results = cross_validate(
            model, X, Y, scoring=scoring, cv=GroupKFold(2), params={"groups": SHOPS}
        )
    assert results["test_r2"].mean() > 0.6


def test_adapted_accuracy_equals_score_with_groups():
    model = MAMLClassifier(max_iter=30, random_state=0).fit(X, Y > 0, SHOPS)
    accuracy, auc = (
        adapted_scorer(name)(model, X, Y > 0, SHOPS) for name in ("accuracy", "roc_auc")
    )
    assert accuracy == pytest.approx(model.score(X, Y > 0, groups=SHOPS))
    assert auc > 0.7
    with pytest.raises(ValueError, match="needs groups"):
        adapted_scorer("accuracy")(model, X, Y > 0)
    with pytest.warns(TaskWarning, match="adapted_scorer"):
        sklearn.metrics.get_scorer("accuracy")(model, X, Y > 0)


def test_single_class_task_has_zero_probability_for_other_classes():
    labels = np.arange(1000) % 20
    model = MAMLClassifier(n_ways=2, max_iter=2, random_state=0).fit(X, labels)
    y = np.repeat([0, 1, 2], 4)

    def get_probabilities(estimator, X_query, y_query):
        return estimator.predict_proba(X_query)

    probabilities = adapted_scorer(get_probabilities)(model, X[:12], y, groups=y // 2)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities[:, 2], [0] * 6 + [1] * 3)


def test_selective_transfer_without_source_warns():
    with pytest.warns(TaskWarning, match="nothing is transferred"):
        SelectiveTransferClassifier(max_iter=1).fit(X, Y > 0)
