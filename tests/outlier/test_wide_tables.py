"""Mahalanobis distances with more columns than rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import MahalanobisOODDetector
from skdigest._stats import gaussian


def make_wide_rows(n_rows, n_columns=250, seed=0):
    loadings = np.random.default_rng(9).normal(size=(3, n_columns))
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    X = rng.choice([-1, 1], (n_rows, 3)) @ loadings + rng.normal(
        size=(n_rows, n_columns)
    )
    X[:, 0] = 7
    X[:, 1] = X[:, 1] > 0
    X[:, 2:] += 3 * y[:, None]
    return X, y


@pytest.mark.parametrize("parameters", [{}, {"shrinkage": 0.05}, {"relative": True}])
def test_low_rank_scores_match_dense_scores(parameters, monkeypatch):
    X, y = make_wide_rows(60)
    X_test, _ = make_wide_rows(20, seed=1)
    low_rank = MahalanobisOODDetector(random_state=0, **parameters).fit(X, y)
    monkeypatch.setattr(gaussian, "MAX_NARROW_COLUMNS", 1000)
    dense = MahalanobisOODDetector(random_state=0, **parameters).fit(X, y)
    assert len(pickle.dumps(low_rank)) < len(pickle.dumps(dense)) / 2

    assert low_rank.shrinkage_ == pytest.approx(dense.shrinkage_)
    assert low_rank.offset_ == pytest.approx(dense.offset_)
    assert_allclose(low_rank.covariance_, dense.covariance_, atol=1e-10)
    assert_array_equal(low_rank.predict_class(X_test), dense.predict_class(X_test))
    scores = low_rank.score_samples(X_test)
    assert_allclose(scores, dense.score_samples(X_test))
    assert_allclose(low_rank.contributions(X_test).sum(axis=1), -scores)

    low_rank.missing_penalty_ = dense.missing_penalty_ = 0
    fractions = np.linspace(0, 0.5, 20)[:, None]
    X_test[np.random.default_rng(0).random(X_test.shape) < fractions] = np.nan
    scores = low_rank.score_samples(X_test)
    assert_allclose(scores, dense.score_samples(X_test), rtol=5e-3, atol=0.05)
    assert_allclose(low_rank.score_samples(X_test[5:6]), scores[5])


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_saved_size_is_linear_in_columns(missing_fraction):
    def measure_size(n_columns):
        X, _ = make_wide_rows(40, n_columns)
        X[np.random.default_rng(0).random(X.shape) < missing_fraction] = np.nan
        return len(pickle.dumps(MahalanobisOODDetector(random_state=0).fit(X)))

    assert measure_size(900) < 3.3 * measure_size(300)


def test_partial_fit_matches_fit_while_rows_outgrow_columns():
    X, y = make_wide_rows(300)
    streamed = MahalanobisOODDetector(random_state=0)
    for stop in (100, 200, 300):
        streamed.partial_fit(X[stop - 100 : stop], y[stop - 100 : stop])
        full = MahalanobisOODDetector(random_state=0).fit(X[:stop], y[:stop])
        assert_allclose(streamed.score_samples(X), full.score_samples(X))
    assert "covariance" in streamed.moments_
