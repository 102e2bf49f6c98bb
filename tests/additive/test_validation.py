"""Reported metrics, and the selection of terms that they must not flatter."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.feature_selection import RFE, SelectFromModel

from skdigest import GA2MClassifier, GA2MRegressor
from skdigest.additive._fit import rows, screening


def make_rows(n_rows, seed=0):
    """Return X and a number that depends on its first two of five columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5)).round(1)
    return X, 2 * X[:, 0] + X[:, 1] + rng.normal(size=n_rows)


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_of_a_rare_class_get_few_terms_and_no_auc(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 100))
    model = GA2MClassifier(random_state=0).fit(X, rng.random(2000) < 0.03)
    # With 60 positives, the AUC has a standard error of 0.04.
    assert model.validation_["figures"]["AUC"] < 0.62
    assert np.count_nonzero(model.feature_importances_) <= 10


def test_early_stopping_has_no_effect_on_the_metrics_of_a_weak_signal():
    X, signal = make_rows(300)
    y = signal + np.random.default_rng(1).normal(0, 10, 300)
    early = GA2MRegressor(n_iter_no_change=1, tol=0.1, random_state=0).fit(X, y)
    default = GA2MRegressor(random_state=0).fit(X, y)
    assert default.feature_importances_[0] > 0
    assert early.n_iter_ == default.n_iter_
    # The terms are updated in another random order.
    expected = pytest.approx(default.validation_["figures"]["R²"], abs=0.002)
    assert early.validation_["figures"]["R²"] == expected


@pytest.mark.parametrize("seed", range(5))
def test_false_discovery_control_matches_scipy(seed):
    p_values = np.random.default_rng(seed).random((30, 8)) ** 2
    adjusted = stats.false_discovery_control(p_values, axis=0)
    expected = adjusted <= screening.FALSE_DISCOVERY_RATE
    assert_array_equal(screening._control_false_discoveries(p_values), expected)


@pytest.mark.parametrize("seed", range(3))
def test_compute_metrics_matches_scikit_learn_and_keeps_the_model(seed):
    X, signal = make_rows(600, seed)
    y = np.where(signal > 1, "yes", "no")
    weights = np.random.default_rng(seed).uniform(0, 2, 300)
    model = GA2MClassifier(max_iter=3, random_state=0).fit(X[:300], y[:300])
    saved = pickle.dumps(model)
    actual = model.compute_metrics(X[300:], y[300:], weights)["figures"]

    arguments = (y[300:] == "yes", model.predict_proba(X[300:])[:, 1])
    fpr, tpr, _ = metrics.roc_curve(*arguments, sample_weight=weights)
    assert actual["KS"] == pytest.approx(np.abs(tpr - fpr).max())
    for name, oracle in {
        "AUC": metrics.roc_auc_score,
        "average precision": metrics.average_precision_score,
        "log-loss": metrics.log_loss,
    }.items():
        assert actual[name] == pytest.approx(oracle(*arguments, sample_weight=weights))
    assert pickle.dumps(model) == saved


def test_validation_rows_set_metrics_and_intervals_but_not_predictions():
    X, y = make_rows(400)
    X_val, y_val = make_rows(500, seed=1)
    y_val += np.random.default_rng(0).normal(0, 5, 500)
    model = GA2MRegressor(random_state=0)
    expected = model.fit(X, y).predict(X_val)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert_array_equal(model.predict(X_val), expected)
    rmse = metrics.root_mean_squared_error(y_val, expected)
    assert model.validation_["figures"]["RMSE"] == pytest.approx(rmse)
    low, high = model.predict_interval(X_val).T
    assert np.mean((low <= y_val) & (y_val <= high)) == pytest.approx(0.9, abs=0.01)
    with pytest.raises(ValueError, match="X_val and y_val"):
        model.fit(X, y, X_val=X_val)


@pytest.mark.parametrize("is_classifier", [True, False])
def test_report_opens_with_the_metrics_of_the_given_rows(is_classifier):
    X, y = make_rows(300)
    y = y > 0 if is_classifier else y
    estimator_class = GA2MClassifier if is_classifier else GA2MRegressor
    model = estimator_class(max_terms=1, random_state=0).fit(X[:200, :1], y[:200])
    page = model.to_html(X[200:, :1], y[200:])
    opening = page[: page.index("<h2>Columns")]
    assert "100 rows given to to_html" in opening
    assert ("<h3>Lift" if is_classifier else "<h3>Actual against") in opening
    assert "<h2>Largest terms" in opening
    with pytest.raises(ValueError, match="title="):
        model.to_html("A title")


def test_feature_importances_drive_scikit_learn_selectors():
    X, y = make_rows(300)
    model = GA2MRegressor(interactions=0, random_state=0)
    expected = [True, True, False, False, False]
    assert RFE(model, n_features_to_select=2).fit(X, y).support_.tolist() == expected
    assert SelectFromModel(model).fit(X, y).get_support().tolist() == expected


def test_feature_importances_assign_calendar_terms_to_their_column():
    dates = pd.date_range("2021-01-01", periods=300)
    X = pd.DataFrame({"noise": np.cos(np.arange(300) ** 2), "date": dates})
    model = GA2MRegressor(random_state=0).fit(X, 1.0 * (dates.day_of_week > 4))
    assert_allclose(model.feature_importances_, [0, 1], atol=0.02)


def test_terms_selected_on_a_sample_are_fitted_on_all_rows(monkeypatch):
    monkeypatch.setattr(rows, "TRIAL_ROWS", 1000)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(12_000, 4))
    mean = np.sin(3 * X[:, 0]) + np.sign(X[:, 1] * X[:, 2])
    model = GA2MRegressor(random_state=0).fit(X, mean + rng.normal(size=len(X)))
    assert "x1 & x2" in model.term_names_
    assert model.term_weights_[0].sum() == len(X)
    assert np.abs(model.predict(X) - mean).mean() < 0.13
