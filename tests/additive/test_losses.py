"""The loss functions, and the estimators' behaviour under each loss."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor

from skdigest import GA2M, GA2MClassifier, GA2MRegressor
from skdigest.additive import _losses

RNG = np.random.default_rng(0)
POSITIVE_TARGET = RNG.gamma(2, size=30)


def make_tweedie_oracle(power):
    """Return scikit-learn's half deviance, as a function of y and the mean."""
    return lambda y, mean: metrics.mean_tweedie_deviance(y, mean, power=power) / 2


CASES = [
    (_losses.SquaredError(), POSITIVE_TARGET, make_tweedie_oracle(0)),
    (
        _losses.SmoothedPinball(0.8, 1e-9),
        POSITIVE_TARGET,
        lambda y, q: metrics.mean_pinball_loss(y, q, alpha=0.8),
    ),
    (_losses.TweedieDeviance(1), POSITIVE_TARGET.round(), make_tweedie_oracle(1)),
    (_losses.TweedieDeviance(1.5), POSITIVE_TARGET.round(), make_tweedie_oracle(1.5)),
    (_losses.TweedieDeviance(2), POSITIVE_TARGET, make_tweedie_oracle(2)),
    (_losses.BinaryLogLoss(), np.arange(30.0) % 2, metrics.log_loss),
    (_losses.MulticlassLogLoss(3), np.arange(30.0) % 3, metrics.log_loss),
]


@pytest.mark.parametrize(("loss", "y", "oracle"), CASES)
def test_loss_matches_scikit_learn_and_finite_differences(loss, y, oracle):
    n_outputs = len(loss.compute_baseline(y, np.ones(30)))
    scores = np.random.default_rng(1).normal(size=(n_outputs, 30))
    predicted = _losses.apply_inverse_link(loss.link, scores.T.squeeze())
    assert loss.compute_losses(y, scores).mean() == pytest.approx(oracle(y, predicted))
    for output, (gradient, hessian) in enumerate(loss.iter_derivatives(y, scores)):
        step = 1e-6 * np.eye(n_outputs)[:, [output]]
        loss_above = loss.compute_losses(y, scores + step)
        loss_below = loss.compute_losses(y, scores - step)
        slope = (loss_above - loss_below) / 2e-6
        assert_allclose(gradient, -slope, atol=1e-6)
        assert (hessian > 0).all()


def make_uniform_rows(n_rows=6000):
    """Return a generator, training rows, and test rows inside the training range."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(n_rows, 2))
    X_test = rng.uniform(0.02, 0.98, size=(2000, 2))
    return rng, X, X_test


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.95])
def test_quantile_loss_fits_heteroscedastic_noise(quantile):
    rng, X, X_test = make_uniform_rows()
    y = 5 * X[:, 0] + (0.2 + X[:, 1]) * rng.exponential(size=len(X))
    model = GA2MRegressor("quantile", quantile=quantile, random_state=0).fit(X, y)
    noise_quantiles = (model.predict(X_test) - 5 * X_test[:, 0]).clip(0)
    coverage = 1 - np.exp(-noise_quantiles / (0.2 + X_test[:, 1]))
    assert coverage.mean() == pytest.approx(quantile, abs=0.02)
    assert np.abs(coverage - quantile).mean() < 0.05


def test_quantile_loss_fits_median_of_heavy_tailed_target():
    rng, X, X_test = make_uniform_rows()
    y = np.exp(6 * X[:, 0] + 0.3 * rng.normal(size=len(X)))
    model = GA2MRegressor("quantile", random_state=0).fit(X, y)
    assert (
        np.median(np.abs(model.predict(X_test) / np.exp(6 * X_test[:, 0]) - 1)) < 0.06
    )


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
@pytest.mark.parametrize("residue", [0, 1e-15, 1e-6])
def test_regressor_fits_target_that_is_mostly_near_zero(loss, residue):
    rng, X, X_test = make_uniform_rows(2000)
    y = (X[:, 0] > 0.85) * (5 + X[:, 1]) + residue * rng.normal(size=len(X))
    model = GA2MRegressor(loss, random_state=0).fit(X, y)
    assert model.score(X_test, (X_test[:, 0] > 0.85) * (5 + X_test[:, 1])) > 0.95


def test_huber_loss_ignores_extreme_outliers():
    rng, X, X_test = make_uniform_rows(2000)
    y = np.sin(6 * X[:, 0]) + 0.1 * rng.normal(size=len(X))
    y[::20] = 1e6
    model = GA2MRegressor("huber", random_state=0).fit(X, y)
    assert np.abs(model.predict(X_test) - np.sin(6 * X_test[:, 0])).mean() < 0.04


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_log_link_recovers_mean_across_orders_of_magnitude(loss):
    rng, X, X_test = make_uniform_rows()

    def compute_true_mean(X):
        return np.exp(5 * X[:, 0] + 2 * (X[:, 1] > 0.5))

    y = (
        rng.gamma(4, compute_true_mean(X) / 4)
        if loss == "gamma"
        else rng.poisson(compute_true_mean(X))
    )
    model = GA2MRegressor(loss, random_state=0).fit(X, y)
    assert (
        np.abs(np.log(model.predict(X_test) / compute_true_mean(X_test))).mean() < 0.06
    )


def test_exposure_multiplies_prediction_and_has_no_term():
    rng, X, _ = make_uniform_rows()
    table = pd.DataFrame({"years": 0.1 + 3 * X[:, 0], "risky": X[:, 1] > 0.5})
    claims = rng.poisson(table["years"] * np.where(table["risky"], 2, 0.5))
    model = GA2MRegressor("poisson", exposure_column="years", random_state=0)
    model.fit(table, claims)
    assert model.term_names_ == ["risky"]
    rate = claims[table["risky"]].sum() / table["years"][table["risky"]].sum()
    X_test = pd.DataFrame({"years": [0, 1, 10], "risky": True})
    assert_allclose(model.predict(X_test), rate * X_test["years"], rtol=0.01)
    with pytest.raises(ValueError, match="exposure_column must hold a number >= 0"):
        model.predict(X_test.assign(years=np.nan))
    with pytest.raises(ValueError, match="is 0 in a row whose y is not"):
        model.fit(table.assign(years=0), claims)
    with pytest.raises(ValueError, match="exposure_column needs link='log' or a loss"):
        model.set_params(loss="huber").fit(table, claims)


@pytest.mark.parametrize(("loss", "low"), [("poisson", -1), ("gamma", 0)])
def test_target_outside_loss_domain_raises_value_error(loss, low):
    with pytest.raises(ValueError, match="needs y to be"):
        GA2MRegressor(loss).fit([[0], [1], [2]], [low, 1, 2])


X_RANGE = np.arange(40.0)[:, None]


@pytest.mark.parametrize(
    "y",
    [
        np.array(list("abcd") * 10),
        np.arange(40) > 20,
        np.where(np.arange(40) > 20, 0.5, 2.5),
        pd.Series(np.arange(40) // 10, dtype="category"),
    ],
)
def test_auto_loss_selects_classification(y):
    assert not is_classifier(GA2M())
    assert not hasattr(GA2M(), "predict_proba")
    model = GA2M(random_state=0).fit(X_RANGE, y)
    assert is_classifier(model)
    assert model.predict_proba(X_RANGE).shape == (40, len(set(y)))
    assert set(model.predict(X_RANGE)) <= set(y)


@pytest.mark.parametrize("y", [np.arange(40), np.arange(40) % 5 / 2, np.full(40, 3)])
def test_auto_loss_selects_regression(y):
    model = GA2M(random_state=0).fit(X_RANGE, y)
    assert is_regressor(model)
    assert not hasattr(model, "predict_proba")
    assert model.predict(X_RANGE).mean() == pytest.approx(y.mean(), abs=0.2)


@pytest.mark.parametrize("n_values", [3, 20])
def test_auto_loss_rejects_low_cardinality_integer_target(n_values):
    with pytest.raises(ValueError, match="GA2MClassifier or GA2MRegressor"):
        GA2M().fit(X_RANGE, np.arange(40.0) % n_values)


def test_explicit_loss_sets_estimator_type_before_fit():
    assert is_classifier(GA2M("log_loss"))
    assert hasattr(GA2M("log_loss"), "predict_proba")
    assert is_regressor(GA2M("poisson"))
    with pytest.raises(ValueError, match="'loss' parameter"):
        GA2MRegressor("log_loss").fit(X_RANGE, np.arange(40) % 2)


def test_class_weight_shifts_predicted_probability():
    X = np.zeros((400, 1))
    y = np.where(np.arange(400) < 40, "rare", "usual")
    for class_weight, expected in [(None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)]:
        model = GA2MClassifier(class_weight=class_weight, random_state=0).fit(X, y)
        assert model.predict_proba(X)[0, 0] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="class_weight names"):
        GA2MClassifier(class_weight={"Rare": 3}).fit(X, y)
