"""NewSamp against scikit-learn's exact solvers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.preprocessing import StandardScaler

from skdigest import NewSampClassifier, NewSampRegressor

EXACT_SOLVER = {"solver": "newton-cholesky", "tol": 1e-13, "max_iter": 500}
SEEDS = st.integers(0, 999)
SAMPLING = st.sampled_from([{}, {"subsample": 150}, {"subsample": 300, "rank": 3}])


def make_correlated_data(seed, n_rows=1500):
    """Return X with mixed units and a sparse column, scores, weights and the rng."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6)) + 2 * rng.normal(size=(n_rows, 1))
    X[:, 5] = np.arange(n_rows) < 4
    scores = X @ rng.normal(0, 0.3, (6, 4))
    X = X * rng.lognormal(0, 1, 6) + 3
    weights = rng.integers(0, 4, n_rows)
    return X, scores, weights, rng


def assert_same_model(model, reference):
    assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-6, rtol=1e-6)


@given(SEEDS, st.sampled_from([2, 4]), SAMPLING, st.sampled_from([0.01, 1.0]))
def test_classifier_matches_logistic_regression(seed, n_classes, sampling, C):
    X, scores, weights, rng = make_correlated_data(seed)
    y = rng.gumbel(scores[:, :n_classes]).argmax(axis=1)
    model = NewSampClassifier(C=C, scale=False, random_state=0, **sampling)
    model.fit(X, y, weights)
    reference = LogisticRegression(**EXACT_SOLVER).fit(X, y, C * weights)
    assert_same_model(model, reference)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-6)


@given(SEEDS, SAMPLING)
def test_regressor_matches_ridge_and_poisson_regression(seed, sampling):
    X, scores, weights, rng = make_correlated_data(seed)
    model = NewSampRegressor(alpha=5, scale=False, random_state=0, **sampling)
    y = rng.normal(scores[:, 0])
    assert_same_model(model.fit(X, y, weights), Ridge(5).fit(X, y, weights))
    y = rng.poisson(np.exp(scores[:, 0] / 2))
    reference = PoissonRegressor(alpha=5 / weights.sum(), **EXACT_SOLVER).fit(
        X, y, weights
    )
    assert_same_model(model.set_params(loss="poisson").fit(X, y, weights), reference)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_default_classifier_matches_logistic_regression_after_scaling(class_weight):
    X, y = load_breast_cancer(return_X_y=True)
    standardized = StandardScaler().fit_transform(X)
    model = NewSampClassifier(class_weight=class_weight).fit(X, y)
    reference = LogisticRegression(class_weight=class_weight, **EXACT_SOLVER).fit(
        standardized, y
    )
    assert_allclose(
        model.decision_function(X), reference.decision_function(standardized), atol=1e-6
    )
    assert_allclose(
        X @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-9
    )


def test_unpenalized_regressor_predicts_category_means():
    frame = pd.DataFrame({"shop": list("abc") * 20})
    y = np.arange(60.0) % 3 + np.arange(60) % 2
    for loss in ("squared_error", "poisson"):
        model = NewSampRegressor(loss=loss, alpha=0).fit(frame, y)
        assert_allclose(model.predict(frame[:3]), [0.5, 1.5, 2.5], rtol=1e-6)


def test_reaching_max_iter_warns_at_the_call_site():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as warnings:
        NewSampClassifier(max_iter=2).fit(X, y)
    assert warnings[0].filename == __file__


def test_poisson_loss_rejects_negative_target():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.raises(ValueError, match="needs y >= 0"):
        NewSampRegressor(loss="poisson").fit(X, y - 1)


def test_high_cardinality_column_has_named_bounded_coefficients():
    frame = pd.DataFrame({"shop": [f"s{i}" for i in range(200)] * 3})
    y = np.arange(600.0) % 200
    model = NewSampRegressor(alpha=0).fit(frame, y)
    assert_allclose(model.predict(frame), y, atol=1e-5)
    assert np.abs(model.coef_).max() < 1000
    assert model.encoder_.get_feature_names_out()[0] == "shop=s0"
