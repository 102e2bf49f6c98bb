"""The neural regressor's losses with a log link, and its exposure."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from skorch.callbacks import EpochScoring
from torch import nn

from skdigest import NeuralRegressor
from skdigest.neural import VariationalDropout
from skdigest.nn.losses import compute_tweedie_deviance

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(1500, 2))
EXPOSURE = RNG.uniform(0.2, 3, size=1500)
X = np.column_stack([FEATURES, EXPOSURE])
RATES = np.exp(1 + FEATURES @ [0.5, -0.3])
COUNTS = RNG.poisson(RATES * EXPOSURE)


def make_regressor(**parameters):
    defaults = {"loss": "poisson", "exposure_column": 2, "max_iter": 8}
    return NeuralRegressor(16, random_state=0, **defaults | parameters)


def draw_totals(loss):
    """Return sums over the exposure, whose mean rates are proportional to RATES."""
    rng = np.random.default_rng(1)
    if loss == "gamma":
        return rng.gamma(4 * EXPOSURE, 250 * RATES)
    return rng.gamma(4 * COUNTS, 250) if loss == "tweedie" else COUNTS


@pytest.fixture(scope="module")
def model():
    return make_regressor().fit(X, COUNTS)


@pytest.mark.parametrize("power", [1, 1.2, 1.9, 2])
def test_deviance_equals_scikit_learn(power):
    y = COUNTS + float(power == 2)
    losses = compute_tweedie_deviance(
        torch.tensor(np.log(RATES))[:, None], torch.tensor(y)[:, None], power
    )
    assert losses.mean() == pytest.approx(mean_tweedie_deviance(y, RATES, power=power))


@pytest.mark.parametrize("loss", POWERS)
def test_linear_module_equals_glm(loss):
    y = draw_totals(loss)
    weights = np.where(y > np.median(y), 3, 1)
    model = make_regressor(
        loss=loss,
        module=lambda shape, n_outputs: nn.Linear(shape[0], n_outputs),
        batch_size=len(y),
        max_iter=120,
        learning_rate=0.1,
        weight_decay=0,
        early_stopping=False,
        tol=0,
        n_iter_no_change=120,
    ).fit(X, y, weights)
    inputs = model.encoder_.transform(X)[:, :2]
    glm = TweedieRegressor(power=POWERS[loss], alpha=0)
    glm.fit(inputs, y / EXPOSURE, weights * EXPOSURE)
    assert_allclose(model.predict(X), glm.predict(inputs) * EXPOSURE, rtol=0.01)


def test_ensemble_recovers_planted_rates(model):
    assert np.abs(np.log(model.predict(X) / EXPOSURE / RATES)).mean() < 0.1
    assert model.predict(X).sum() == pytest.approx(COUNTS.sum(), rel=0.05)


def test_prediction_is_proportional_to_exposure(model):
    factors = np.arange(1500) % 3
    scaled = np.column_stack([FEATURES, EXPOSURE * factors])
    unpickled = pickle.loads(pickle.dumps(model))
    assert_allclose(unpickled.predict(scaled), model.predict(X) * factors)
    with pytest.raises(ValueError, match="exposure_column must hold a number >= 0"):
        model.predict([[0, 0, np.nan]])


def test_column_table_reports_the_exposure(model):
    table = model.column_table()
    assert table["kind"].tolist() == ["number"] * 3
    assert table["read_as"][2] == "exposure"
    assert table["used"].all()


def test_rows_without_exposure_or_weight_are_ignored():
    padded = np.vstack([X, [[9, 9, 0], [9, 9, np.nan]]])
    weights = np.append(np.ones(1501), 0)
    actual = make_regressor(max_iter=1).fit(padded, [*COUNTS, 0, -1], weights)
    expected = make_regressor(max_iter=1).fit(X, COUNTS)
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-4)


def test_exposure_as_text_equals_numbers():
    frame = pd.DataFrame(X.round(2), columns=["a", "b", "years"])
    text = frame.assign(years=[f"{years:.2f} yr" for years in frame["years"]])
    model = make_regressor(exposure_column="years", max_iter=1)
    expected = model.fit(frame, COUNTS).predict(frame)
    assert_array_equal(model.fit(text, COUNTS).predict(text), expected)


def test_multioutput_rates_have_separate_means_and_scales():
    y = np.column_stack([RATES, 1e9 + 1e5 * FEATURES[:, 0], np.full(1500, 2.0)])
    predictions = (
        make_regressor(exposure_column=None).fit(FEATURES, y).predict(FEATURES)
    )
    assert (np.abs(predictions - y).mean(axis=0) <= 0.2 * y.std(axis=0) + 1e-12).all()


def test_validation_loss_is_proportional_to_deviance():
    scoring = EpochScoring("neg_mean_poisson_deviance", name="deviance")
    model = make_regressor(exposure_column=None, callbacks=[scoring], max_iter=3)
    model.fit(X[:1000], COUNTS[:1000], X_val=X[1000:], y_val=COUNTS[1000:])
    deviance = mean_tweedie_deviance(COUNTS[1000:], model.predict(X[1000:]), power=1)
    relative_deviance = deviance / model.target_mean_
    best = min(model.history_, key=lambda epoch: epoch["valid_loss"])
    assert -best["deviance"] == pytest.approx(relative_deviance, rel=1e-3)
    loss = best["valid_loss"] * model.target_scale_**2
    assert loss == pytest.approx(relative_deviance, rel=1e-3)


def test_rate_continues_its_exponential_trend():
    rng = np.random.default_rng(0)
    dates = pd.date_range("2022-06-01", periods=400).repeat(2)
    frame = pd.DataFrame({"date": dates, "shop": ["north", "south"] * 400})
    frame["hours"] = rng.uniform(4, 12, size=800)
    growth = 0.006 * np.arange(400).repeat(2)
    expected = frame["hours"] * 20 * np.exp(growth)
    model = make_regressor(exposure_column="hours")
    model.fit(frame[:600], rng.poisson(expected[:600]))
    assert np.abs(np.log(model.predict(frame[600:]) / expected[600:])).mean() < 0.15


def compute_poisson_loss(predictions, y):
    return -torch.distributions.Poisson(predictions).log_prob(y.round())


@pytest.mark.parametrize(
    "criterion",
    [nn.PoissonNLLLoss, nn.PoissonNLLLoss(log_input=False), compute_poisson_loss],
)
def test_poisson_criterion_predicts_counts(criterion):
    y = np.random.default_rng(0).poisson(RATES)
    model = NeuralRegressor(16, criterion=criterion, max_iter=5, random_state=0)
    predictions = model.fit(FEATURES, y).predict(FEATURES)
    assert np.abs(np.log(predictions / RATES)).mean() < 0.15


def test_criterion_that_accepts_negative_predictions_has_no_log_link():
    model = NeuralRegressor(4, criterion=nn.L1Loss, max_iter=1).fit(X, COUNTS)
    assert model.log_link_ is None


@pytest.mark.parametrize(
    ("parameters", "rows", "y", "message"),
    [
        ({}, X, COUNTS - 1, "needs y to be non-negative"),
        ({"loss": "gamma"}, X, COUNTS, "needs y to be positive"),
        ({}, X, 0 * COUNTS, "positive mean"),
        ({}, X * [1, 1, -1], COUNTS, "number >= 0"),
        ({}, X * [1, 1, 0], COUNTS, "0 in a row whose y is not 0"),
        ({}, X * [1, 1, 0], 0 * COUNTS, "0 in every row"),
        ({}, FEATURES, COUNTS, "not a column of X"),
        ({}, X.reshape(-1, 3, 1), COUNTS, "needs X to be a table"),
        ({"loss": "squared_error"}, X, COUNTS, "exposure_column needs a loss"),
        ({"criterion": nn.L1Loss}, X, COUNTS, "do not combine"),
    ],
)
def test_invalid_target_or_exposure_raises_value_error(parameters, rows, y, message):
    with pytest.raises(ValueError, match=message):
        make_regressor(**parameters).fit(rows, y)


def test_return_std_under_log_link_raises_value_error():
    model = make_regressor(techniques=VariationalDropout(), max_iter=1).fit(X, COUNTS)
    with pytest.raises(ValueError, match="without a log link"):
        model.predict(X, return_std=True)
