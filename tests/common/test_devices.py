"""The choice of a device, and what runs on a GPU."""

import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils._python_dispatch import TorchDispatchMode

from skdigest._training import devices
from tests.estimators import (
    compute_output,
    list_estimators_with,
    make_default_estimator,
    make_small_data,
    make_tiny_estimator,
)

pytestmark = pytest.mark.parametrize("name", list_estimators_with("device"))


def make_models_by_step_count(name, **parameters):
    """Return two models with equal epoch counts; the second takes more steps."""
    if name in list_estimators_with("batch_size"):
        return [
            make_tiny_estimator(name, batch_size=size, **parameters) for size in (50, 5)
        ]
    return [
        make_tiny_estimator(name, max_iter=steps, **parameters) for steps in (4, 20)
    ]


class DeviceReadCounter(TorchDispatchMode):
    """Counts the operations that would synchronize the host with a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        operation = function.overloadpacket.__name__
        self.count += operation in ("_local_scalar_dense", "nonzero", "masked_select")
        if operation in ("index", "index_put", "index_put_"):
            self.count += any(getattr(i, "dtype", None) == torch.bool for i in args[1])
        return function(*args, **(kwargs or {}))


def test_device_reads_do_not_grow_with_step_count(name):
    counts = []
    for model in make_models_by_step_count(name, device="cpu"):
        with DeviceReadCounter() as counter:
            model.fit(*make_small_data(model))
        counts.append(counter.count)
    assert counts[1] - counts[0] < 16


def test_auto_device_selects_cpu_for_small_workload(name, monkeypatch):
    requested_devices = []
    monkeypatch.setattr(
        devices,
        "resolve_device",
        lambda d: requested_devices.append(d) or torch.device("cpu"),
    )
    model = make_default_estimator(name, max_iter=1)
    model.fit(*make_small_data(model))
    assert (
        set(requested_devices) == {"cpu"} or name == "ViewportLocator"
    )  # always a large workload
    monkeypatch.setattr(devices, "MIN_WORK_PER_LAUNCH", 0)
    model.fit(*make_small_data(model))
    assert "cuda" in requested_devices


def test_missing_gpu_raises_in_fit_but_not_in_predict(name):
    X, y = make_small_data(make_tiny_estimator(name))
    with pytest.raises(ValueError, match="device='cuda:99'"):
        make_tiny_estimator(name, device="cuda:99").fit(X, y)
    model = make_tiny_estimator(name, device="cpu").fit(X, y)
    expected = compute_output(model, X)
    assert_allclose(compute_output(model.set_params(device="cuda:99"), X), expected)
    if name != "EmbeddingAligner":  # it uses no device after fit
        with pytest.raises(ValueError, match="'device' parameter"):
            compute_output(model.set_params(device="mps"), X)
    model.device_ = "cuda:99"
    assert_allclose(compute_output(model.set_params(device="auto"), X), expected)


@pytest.mark.gpu
def test_model_fitted_on_gpu_predicts_identically_on_cpu(name):
    X, y = make_small_data(make_tiny_estimator(name))
    model = make_tiny_estimator(name, device="cuda").fit(X, y)
    program = """
import pickle, sys, torch
from tests.estimators import compute_output
assert not torch.cuda.is_available()
pickle.dump(compute_output(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""
    stdout = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps((model, X)),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert_allclose(
        pickle.loads(stdout), compute_output(model, X), rtol=1e-6, atol=1e-6
    )


@pytest.mark.gpu
def test_gpu_training_scores_like_cpu_training(name):
    X, y = make_small_data(make_tiny_estimator(name), 600)
    # The locator's default training would take minutes on the CPU.
    options = {"max_iter": 100} if name == "ViewportLocator" else {}
    cpu_scores, gpu_scores = (
        [
            make_default_estimator(name, device=device, random_state=seed, **options)
            .fit(X, y)
            .score(X, y)
            for seed in range(3)
        ]
        for device in ("cpu", "cuda")
    )
    # The two devices draw different random numbers from one seed.
    assert np.mean(gpu_scores) == pytest.approx(
        np.mean(cpu_scores), abs=0.05 + 2 * np.ptp(cpu_scores)
    )


@pytest.mark.gpu
def test_gpu_synchronizations_do_not_grow_with_step_count(name):
    counts = []
    for model in make_models_by_step_count(name, device="cuda"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.fit(*make_small_data(model))
            finally:
                torch.cuda.set_sync_debug_mode("default")
        counts.append(sum("synchroniz" in str(warning.message) for warning in caught))
    assert counts[1] - counts[0] < 16
