"""Fitting and every method, inside ``torch.inference_mode`` and ``torch.autocast``."""

from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import pytest
import torch

import skdigest
from tests.estimators import list_estimators_with, make_small_data, make_tiny_estimator
from tests.saved.branches import BRANCHES
from tests.saved.outputs import assert_outputs_close, compute_branch_outputs

USES_TORCH = {*list_estimators_with("device"), *list_estimators_with("estimator")}
QUICK_BRANCHES = {"NeuralClassifier-images", "MahalanobisOODDetector-network"}


@contextmanager
def enter_torch_modes():
    with torch.inference_mode(), torch.autocast("cpu"):
        yield
        assert torch.is_inference_mode_enabled()
        assert torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK_BRANCHES else pytest.mark.slow)
        for name in BRANCHES
        if name.partition("-")[0] in USES_TORCH
    ],
)
def test_modes_change_no_result(name):
    branch = BRANCHES[name]
    expected = compute_branch_outputs(branch, branch.fit())
    # A module that the user creates in inference mode is unusable in torch itself.
    estimator = branch.make_estimator()
    with enter_torch_modes():
        model = branch.fit(estimator)
        assert_outputs_close(compute_branch_outputs(branch, model), expected)
    # The networks that were cached inside the modes serve outside them.
    assert_outputs_close(compute_branch_outputs(branch, model), expected)


@pytest.mark.parametrize("function", ["saliency_sanity_check", "adversarial_transfer"])
def test_modes_change_no_audit(function):
    model = make_tiny_estimator("NeuralClassifier")
    X, y = make_small_data(model)
    model.fit(X, y)

    def run_audit():
        if function == "saliency_sanity_check":
            return skdigest.saliency_sanity_check(model, X[:8], random_state=0)
        return skdigest.adversarial_transfer(
            model, X, y, n_surrogates=1, random_state=0
        )

    expected = run_audit()
    with enter_torch_modes():
        actual = run_audit()
    np.testing.assert_equal(asdict(actual), asdict(expected))
