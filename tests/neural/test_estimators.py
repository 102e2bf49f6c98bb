import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import load_digits, make_moons
from torch import nn

from skdigest import NeuralClassifier, NeuralRegressor

DIGITS = load_digits()
MOONS = make_moons(400, noise=0.1, random_state=0)


def test_classifier_fits_nonlinear_boundary_and_stops_early():
    X, y = MOONS
    model = NeuralClassifier(random_state=0).fit(X[:300] * [1e6, 1e-3], y[:300])
    assert model.score(X[300:] * [1e6, 1e-3], y[300:]) > 0.97
    assert model.n_iter_ < model.max_iter


def test_multioutput_predictions_have_the_scale_of_each_target():
    X = np.random.default_rng(0).uniform(-1, 1, size=(600, 2))
    y = np.column_stack(
        [1e6 * X[:, 0] * X[:, 1], 5 + 1e-3 * X[:, 0], np.full(600, 2.0)]
    )
    predicted = NeuralRegressor(max_iter=30, random_state=0).fit(X, y).predict(X)
    assert (np.abs(predicted - y).mean(axis=0) <= 0.1 * y.std(axis=0)).all()


def test_regressor_fits_high_cardinality_column():
    rng = np.random.default_rng(0)
    level = np.arange(4000) % 400
    effect = rng.normal(size=400)
    X = pd.DataFrame({"shop": [f"s{i}" for i in level]})
    model = NeuralRegressor(32, max_iter=15, random_state=0).fit(X, effect[level])
    assert model.score(X, effect[level]) > 0.95
    assert np.isfinite(model.predict(pd.DataFrame({"shop": ["new", None]}))).all()


@pytest.mark.parametrize(
    ("class_weight", "minority_weight", "expected_prior"),
    [(None, 1, 0.1), ("balanced", 1, 0.5), ({True: 3}, 1, 0.25), (None, 9, 0.5)],
)
def test_class_and_sample_weights_change_predicted_prior(
    class_weight, minority_weight, expected_prior
):
    X = np.zeros((1000, 1))
    y = np.arange(1000) < 100
    model = NeuralClassifier(
        16, class_weight=class_weight, dropout=0, learning_rate=0.02, random_state=0
    )
    model.fit(X, y, sample_weight=np.where(y, minority_weight, 1))
    assert model.predict_proba(X)[0, 1] == pytest.approx(expected_prior, abs=0.03)


def test_zero_weight_equals_dropping_the_row():
    X, y = MOONS
    weights = np.arange(400) % 4 > 0
    weighted = NeuralClassifier(8, max_iter=2, random_state=0).fit(
        np.where(weights[:, None], X, 1e9), y, weights
    )
    dropped = NeuralClassifier(8, max_iter=2, random_state=0).fit(
        X[weights], y[weights]
    )
    assert_allclose(weighted.predict_proba(X), dropped.predict_proba(X))


def test_image_input_builds_convnet_with_named_layers():
    images = DIGITS.images
    y = DIGITS.target
    model = NeuralClassifier(max_iter=4, random_state=0).fit(images[::2], y[::2])
    assert model.score(images[1::2], y[1::2]) > 0.9
    features = model.layer_features(images[:5])
    assert list(features) == ["conv1", "conv2", "conv3", "hidden1", "output"]
    maps = model.layer_features(images[:5], ["conv1"], pool=False)["conv1"]
    assert_allclose(features["conv1"], maps.mean(axis=(2, 3)), rtol=1e-5)
    assert_allclose(
        softmax(features["output"], axis=1), model.predict_proba(images[:5])
    )
    with pytest.raises(ValueError, match=r"\(1, 7, 8\).*fitted on \(1, 8, 8\)"):
        model.predict(images[:, 1:])
    with pytest.raises(ValueError, match="must be a stack of images"):
        model.predict(DIGITS.data)
    with pytest.raises(ValueError, match="layers names 'conv9'"):
        model.layer_features(images, ["conv9"])


def test_predictions_are_invariant_to_image_layout():
    channels_last = np.random.default_rng(0).integers(
        256, size=(40, 6, 7, 3), dtype=np.uint8
    )

    def fit_and_predict(X, **options):
        return (
            NeuralRegressor(max_iter=1, random_state=0, **options)
            .fit(X, np.arange(40))
            .predict(X)
        )

    expected = fit_and_predict(channels_last)
    assert_allclose(
        fit_and_predict(channels_last.transpose(0, 3, 1, 2).copy()), expected, rtol=1e-4
    )
    assert_allclose(
        fit_and_predict(channels_last.reshape(40, -1), image_shape=(6, 7, 3)),
        expected,
        rtol=1e-4,
    )
    with pytest.raises(ValueError, match="42 pixels, but X has 126 columns"):
        fit_and_predict(channels_last.reshape(40, -1), image_shape=(6, 7))


def build_module(input_shape, n_outputs):
    return nn.Sequential(
        nn.Linear(input_shape[0], 16),
        nn.Dropout(0.2),
        nn.ReLU(inplace=True),
        nn.Linear(16, n_outputs),
    )


def test_fit_trains_a_copy_of_user_module():
    module = build_module((2,), 2)
    initial_weight = module[0].weight.clone()
    model = NeuralClassifier(
        module=module, max_iter=20, learning_rate=0.02, random_state=0
    ).fit(*MOONS)
    assert model.score(*MOONS) > 0.85
    assert torch.equal(module[0].weight, initial_weight)
    assert model.layer_features(MOONS[0])["0"].min() < 0  # before the in-place ReLU
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(MOONS[0]),
        model.predict_proba(MOONS[0]),
    )


@pytest.mark.parametrize(
    "module",
    [build_module, nn.Sequential(nn.LazyLinear(4), nn.Dropout(), nn.Linear(4, 2))],
)
def test_stochastic_user_module_is_reproducible_in_threads_and_keeps_global_rng(module):
    def fit_and_predict(_):
        return (
            NeuralClassifier(module=module, max_iter=3, random_state=0)
            .fit(*MOONS)
            .predict_proba(MOONS[0])
        )

    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(*pool.map(fit_and_predict, range(2)))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("module", [nn.Linear(2, 1), nn.Linear(5, 2)])
def test_module_with_wrong_shape_raises_value_error(module):
    with pytest.raises(ValueError, match=r"module must map \(2, 2\) to \(2, 2\)"):
        NeuralClassifier(module=module).fit(*MOONS)
