"""The teacher against scikit-learn's regressions, and on planted classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer

from skdigest import FlowGMMClassifier
from skdigest.semi_supervised._distances import MetricSpace
from skdigest.semi_supervised._gaussian_processes import (
    GaussianProcess,
    _predict_with_process,
)


@given(st.integers(0, 999))
def test_gaussian_process_matches_kernel_ridge_and_refitted_folds(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(20, 3))
    labels = rng.normal(size=(12, 2))
    weights = rng.uniform(0.5, 2, 12)
    labeled = np.arange(12)
    unlabeled = np.arange(12, 20)
    folds = np.arange(12) % 3
    predictions, cv_predictions = _predict_with_process(
        GaussianProcess(MetricSpace(points), 0.4, 0.3, 0),
        labeled,
        labels,
        weights,
        folds,
        unlabeled,
    )
    kernel = rbf_kernel(points, points[labeled], gamma=0.4)
    kernel = KernelCenterer().fit(kernel[labeled]).transform(kernel)
    kernel /= kernel.diagonal().mean()
    ridge = KernelRidge(alpha=0.3, kernel="precomputed")
    assert_allclose(
        predictions,
        ridge.fit(kernel[labeled], labels, weights).predict(kernel[unlabeled]),
        atol=1e-8,
    )
    validation = labeled[folds == 0]
    training = labeled[folds > 0]
    ridge.fit(kernel[np.ix_(training, training)], labels[training], weights[training])
    assert_allclose(
        cv_predictions[validation],
        ridge.predict(kernel[np.ix_(validation, training)]),
        atol=1e-8,
    )


def make_sparse_signal(rng, y):
    X = rng.normal(size=(len(y), 80))
    X[:, :2] += 2.2 * y[:, None]
    return X


def make_signal_under_common_factor(rng, y):
    X = 10 * rng.normal(size=(len(y), 1)) + 0.3 * rng.normal(size=(len(y), 5))
    X[:, 0] += 1.5 * y
    return X


def make_skewed_columns(rng, y):
    X = rng.normal(size=(len(y), 12))
    X[:, 0] += 3 * y
    return np.exp(2 * X)


@pytest.mark.parametrize(
    "make_features",
    [make_sparse_signal, make_signal_under_common_factor, make_skewed_columns],
)
def test_teacher_outperforms_logistic_regression_where_distance_matters(make_features):
    y = np.arange(500) % 2
    X = make_features(np.random.default_rng(0), y)
    X /= X.std(axis=0)
    flow_gmm = FlowGMMClassifier(random_state=0).fit(
        X, np.where(np.arange(500) < 20, y, -1)
    )
    errors = [
        1 - roc_auc_score(y[20:], model.predict_proba(X[20:])[:, 1])
        for model in (flow_gmm, LogisticRegression().fit(X[:20], y[:20]))
    ]
    assert errors[0] < 0.7 * errors[1]


def test_suggest_labels_selects_distinct_unlabeled_rows_from_new_clusters():
    rng = np.random.default_rng(0)
    cluster = np.arange(400) % 4
    X = np.array([[-9, 0], [9, 0], [0, 9], [0, -9]])[cluster] + rng.normal(
        size=(400, 2)
    )
    X[100:200] = X[3]  # a hundred duplicates of one row
    y_partial = np.where((np.arange(400) < 40) & (cluster < 2), cluster, -1)
    model = FlowGMMClassifier(random_state=0).fit(X, y_partial)
    selected = model.suggest_labels(X, y_partial, 4)
    assert (y_partial[selected] == -1).all()
    assert len(np.unique(X[model.suggest_labels(X, y_partial, 30)], axis=0)) == 30
    assert (X[selected, 1] > 5).any()
    assert (X[selected, 1] < -5).any()
    assert sorted(model.suggest_labels(X[:8], y_partial[:8], 100)) == [2, 3, 6, 7]
    assert len(model.suggest_labels(X[:2], y_partial[:2])) == 0
    with pytest.raises(ValueError, match="'n'"):
        model.suggest_labels(X, y_partial, 0)
