import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

from skdigest.model_selection import NoiseDisplay, noise_test
from skdigest.model_selection._noise_test import compute_shifted_scores


class SignClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.array([False, True])
        return self

    def predict(self, X):
        return X[:, 0] > 0


def make_autocorrelated_noise(rng, *shape):
    return lfilter([1], [1, -0.8], rng.normal(size=shape), axis=0)


@given(st.integers(0, 99), st.integers(3, 20))
def test_shifted_scores_equal_brute_force(seed, n_rows):
    predicted, expected = np.random.default_rng(seed).normal(size=(2, n_rows, 1))
    assert_allclose(
        compute_shifted_scores(predicted, expected, False),
        [r2_score(np.roll(expected, k), predicted) for k in range(n_rows)],
        atol=1e-9,
    )
    actual = compute_shifted_scores(
        *(1.0 * np.hstack([v > 0, v <= 0]) for v in (predicted, expected)), True
    )
    assert_allclose(
        actual,
        [np.mean((np.roll(expected, k) > 0) == (predicted > 0)) for k in range(n_rows)],
    )


@pytest.mark.slow
def test_familywise_error_rate_matches_alpha_under_autocorrelation():
    rng = np.random.default_rng(0)
    results = [
        noise_test(
            SignClassifier(),
            make_autocorrelated_noise(rng, 400, 1),
            make_autocorrelated_noise(rng, 400, 40) > 0,
            n_splits=2,
        )
        for _ in range(120)
    ]
    assert 0.01 <= np.mean([result.beats_luck.any() for result in results]) <= 0.11
    assert np.mean([result.p_value.min() < 0.05 for result in results]) > 0.7


def test_only_candidates_with_signal_are_significant():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = pd.DataFrame(rng.normal(size=(600, 10))).add_prefix("s")
    y["s3"] += 0.4 * X[:, 0]
    result = noise_test({"light": Ridge(), "heavy": Ridge(100)}, X, y)
    assert list(result.candidate[result.beats_luck & result.beats_baselines]) == [
        "light, s3",
        "heavy, s3",
    ]
    assert (
        "s3" in NoiseDisplay.from_result(result).ax_.get_legend().texts[-1].get_text()
    )
    assert pd.DataFrame(result.to_table()).shape == (20, 9)


def test_scores_baselines_and_returns_equal_reference():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    returns = rng.normal(X[:, 0])
    y = returns > -0.8
    folds = TimeSeriesSplit(5, gap=2)
    result = noise_test(
        {"a": LogisticRegression(), "b": SignClassifier()},
        X,
        y,
        gap=2,
        returns=returns,
        cost=0.1,
    )
    assert result.score[0] == pytest.approx(
        cross_val_score(LogisticRegression(), X, y, cv=folds).mean()
    )
    assert_allclose(
        [result.majority[0], result.persistence[0]],
        [y[50:].mean(), np.mean(y[50:] == y[47:-3])],
    )
    position = np.sign(X[50:, 0])
    gross = position @ returns[50:]
    turnover = 1 + np.abs(np.diff(position)).sum()
    assert result.net_return[1] == pytest.approx((gross - 0.1 * turnover) / 250)
    assert result.break_even_cost[1] == pytest.approx(gross / turnover)


def test_too_few_test_rows_raise():
    with pytest.raises(ValueError, match="50 are needed"):
        noise_test(Ridge(), np.ones((30, 1)), np.ones(30))


def test_random_walk_warns_and_ambiguous_positions_raise():
    differences = pd.DataFrame(
        np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"]
    )
    with pytest.warns(UserWarning, match="'a' resembles a random walk"):
        noise_test(Ridge(), differences[["a"]].cumsum(), differences["b"])
    with pytest.raises(ValueError, match="same order"):
        noise_test(Ridge(), differences, differences, returns=differences[["b", "a"]])
    with pytest.raises(ValueError, match="which is long"):
        noise_test(
            LogisticRegression(),
            differences,
            np.where(differences["a"] > 0, "buy", "sell"),
            returns=differences["a"],
        )


def test_beats_baselines_requires_beating_buy_and_hold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1))
    returns = 1 + 0.3 * X[:, 0] + 0.1 * rng.normal(size=600)
    result = noise_test(LogisticRegression(), X, returns > 1, returns=returns)
    assert result.buy_and_hold[0] == pytest.approx(returns[100:].mean())
    assert result.beats_luck[0]
    assert not result.beats_baselines[0]
    ax = NoiseDisplay.from_result(result).ax_
    assert not any("best:" in text.get_text() for text in ax.get_legend().get_texts())
