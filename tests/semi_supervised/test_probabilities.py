"""Missing values, class priors and weights in the predicted probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skdigest import FlowGMMClassifier


def make_two_gaussians(positive_rate, n_rows=2000, seed=0):
    """Return classes whose means differ by 1.5 in each of the first two columns."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < positive_rate).astype(int)
    return rng.normal(size=(n_rows, 4)) + y[:, None] * [1.5, 1.5, 0, 0], y


def keep_labels_per_class(y, counts):
    y_partial = np.full(len(y), -1)
    for label, count in enumerate(counts):
        y_partial[np.flatnonzero(y == label)[:count]] = label
    return y_partial


def fit_model(X, y, sample_weight=None, **options):
    model = FlowGMMClassifier(max_iter=30, hidden_size=8, random_state=0, **options)
    return model.fit(X, y, sample_weight=sample_weight)


def test_predict_proba_marginalizes_missing_numbers():
    X, y = make_two_gaussians(0.5)
    model = fit_model(X, y)
    X[:, 1] = np.nan
    expected = expit(1.5 * X[:, 0] - 1.5**2 / 2)
    assert np.abs(model.predict_proba(X)[:, 1] - expected).mean() < 0.05
    assert_allclose(model.predict_proba([[np.nan] * 4]), [[0.5, 0.5]], atol=0.12)


@pytest.mark.parametrize("counts", [(20, 20), (25, 40)])
@pytest.mark.slow
def test_stratified_labels_do_not_determine_class_prior(counts):
    positive_rates = []
    for seed in range(3):
        X, y = make_two_gaussians(0.1, seed=seed)
        model = fit_model(X, keep_labels_per_class(y, counts))
        positive_rates.append(model.predict_proba(X)[:, 1].mean())
        assert model.class_prior_[1] == pytest.approx(positive_rates[-1], abs=0.01)
    assert np.mean(positive_rates) == pytest.approx(0.1, abs=0.07)


@pytest.mark.parametrize("counts", [(30, 30), (280, 280)])
def test_class_prior_and_class_weight_scale_odds(counts):
    X, y = make_two_gaussians(0.5, 600)
    y_partial = keep_labels_per_class(y, counts)
    midpoint = [[0.75, 0.75, 0, 0]]

    def compute_odds(**options):
        ((no, yes),) = fit_model(X, y_partial, **options).predict_proba(midpoint)
        return yes / no

    uniform_odds = compute_odds(class_prior=[0.5, 0.5])
    assert compute_odds(class_prior=[0.5, 0.5], class_weight={1: 3}) == pytest.approx(
        3 * uniform_odds
    )
    assert 0.12 < compute_odds(class_prior=[0.8, 0.2]) / uniform_odds < 0.5
    assert (
        0.5
        < compute_odds(class_prior=[0.8, 0.2], class_weight="balanced") / uniform_odds
        < 2
    )
    with pytest.raises(ValueError, match="class_prior must have 2 probabilities that"):
        compute_odds(class_prior=[0.5, 0.2])


def test_sample_weight_counts_as_rows_and_zero_removes_them():
    X, y = make_two_gaussians(0.5, 600)
    weighted = fit_model(X, y, np.where(y, 4, 1))
    assert weighted.class_prior_[1] == pytest.approx(0.8, abs=0.04)
    assert weighted.predict_proba([[0.75, 0.75, 0, 0]])[0, 1] == pytest.approx(
        0.8, abs=0.12
    )
    y_partial = keep_labels_per_class(y, (15, 15))
    corrupted = fit_model(
        np.vstack([X, 50 + X]), np.append(y_partial, 1 - y), np.arange(1200) < 600
    )
    assert_allclose(
        corrupted.predict_proba(X), fit_model(X, y_partial).predict_proba(X)
    )


def test_class_prior_ignores_weights_and_duplicates_of_labels():
    X, y = make_two_gaussians(0.2, 400)
    y_partial = keep_labels_per_class(y, (10, 10))
    expected = fit_model(X, y_partial).class_prior_
    for weights in (
        np.where(y_partial == 1, 10, 1),
        np.where(y_partial == 1, 1e-60, 1),
        np.full(400, 1e-12),
    ):
        assert_allclose(
            fit_model(X, y_partial, weights).class_prior_, expected, atol=0.01
        )
    rows = np.append(np.arange(400), np.flatnonzero(y_partial == 1).repeat(5))
    assert_allclose(
        fit_model(X[rows], y_partial[rows]).class_prior_, expected, atol=0.08
    )


def test_all_missing_row_gets_prior_after_training_with_missing_values():
    X, y = make_two_gaussians(0.3, 600)
    rng = np.random.default_rng(0)
    X = np.hstack([X, rng.normal(size=(600, 8))])
    model = fit_model(
        np.where(rng.random(X.shape) < 0.15, np.nan, X),
        keep_labels_per_class(y, (15, 15)),
    )
    assert_allclose(
        model.predict_proba([[np.nan] * 12])[0], model.class_prior_, atol=0.12
    )


def test_third_positional_argument_of_fit_is_sample_weight():
    X, y = make_two_gaussians(0.5, 200)
    weights = np.where(y, 4, 1)
    model = FlowGMMClassifier(max_iter=1, hidden_size=8, random_state=0)
    model.fit(X, y, weights)
    assert model.class_prior_[1] == pytest.approx(
        np.average(y, weights=weights), abs=1e-3
    )
