"""Estimators work where numpy's default integer is int32: numpy 1 on Windows."""

import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import skdigest
from skdigest._training.tensors import as_tensor
from tests.estimators import (
    NAMES,
    TINY_WARNINGS,
    compute_output,
    make_tiny_estimator,
    make_typical_data,
)

pytestmark = pytest.mark.filterwarnings(*TINY_WARNINGS)
TORCH_NAMES = [
    name
    for name in NAMES
    if "device" in make_tiny_estimator(name).get_params() or name == "PredictionDepth"
]


def narrow_integers(convert):
    """Wrap a conversion to tensors, so that it receives int32 in place of int64."""

    def convert_narrowed(data, *args, **kwargs):
        if isinstance(data, np.ndarray) and data.dtype == np.int64:
            data = data.astype(np.int32)
        return convert(data, *args, **kwargs)

    return convert_narrowed


def simulate_int32_default(monkeypatch):
    monkeypatch.setattr(torch, "tensor", narrow_integers(torch.tensor))
    monkeypatch.setattr(torch, "as_tensor", narrow_integers(torch.as_tensor))
    for name, module in list(sys.modules.items()):
        if name.startswith("skdigest.") and vars(module).get("as_tensor") is as_tensor:
            monkeypatch.setattr(module, "as_tensor", narrow_integers(as_tensor))


@pytest.mark.parametrize("name", TORCH_NAMES)
def test_int32_indices_give_the_same_output(name, monkeypatch):
    X, y = make_typical_data(name)
    expected = compute_output(make_tiny_estimator(name).fit(X, y), X)
    simulate_int32_default(monkeypatch)
    assert_array_equal(compute_output(make_tiny_estimator(name).fit(X, y), X), expected)


def test_adversarial_transfer_accepts_int32_labels(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = (X[:, 0] > 0).astype(int)
    model = make_tiny_estimator("NeuralClassifier").fit(X, y)
    options = {"n_surrogates": 1, "random_state": 0}
    expected = skdigest.adversarial_transfer(model, X, y, **options)
    simulate_int32_default(monkeypatch)
    result = skdigest.adversarial_transfer(model, X, y, **options)
    np.testing.assert_equal(vars(result), vars(expected))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int64, np.float32])
def test_other_dtypes_are_not_copied(dtype):
    array = np.ones(3, dtype)
    converted = as_tensor(array).numpy()
    assert converted.dtype == dtype
    assert np.shares_memory(converted, array)
