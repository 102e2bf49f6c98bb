"""Settings for the tests and the doctests."""

import doctest
import os
import pickle
import re
import sys
from numbers import Integral
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import settings
from skorch import NeuralNet

import skdigest
from skdigest._base import parameters
from tests.doctest_checker import ApproxOutputChecker

SAVED_MODEL_DIRECTORY = Path(__file__).parent / "tests" / "saved"
# Its examples write files, and import libraries that load slowly.
DEPLOYMENT_GUIDE = "deployment.md"

# Both libraries would otherwise report their usage to their makers.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1")
matplotlib.use("Agg")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None)
settings.load_profile("quick")

MAIN_ESTIMATOR = re.compile(
    "GA2M|Mahalanobis|Geometric|GRUI|FlowGMM|PIP|Neural|TableEncoder"
)
SECONDARY_ESTIMATORS = {
    name for name in skdigest.__all__ if not MAIN_ESTIMATOR.match(name)
}
SECONDARY_FAMILIES = {
    "embedding",
    "generative",
    "image",
    "inspection",
    "sequence",
    "transfer",
}


def pytest_addoption(parser):
    parser.addoption(
        "--seed-offset",
        type=int,
        default=0,
        metavar="N",
        help="add N to every integer random_state, to find seed-dependent tests",
    )


def pytest_configure(config):
    # The tests that cover every estimator fit independent random columns.
    config.addinivalue_line("filterwarnings", "ignore:X has no factor that stands out")
    doctest.OutputChecker = ApproxOutputChecker
    offset = config.getoption("seed_offset")
    if not offset:
        return
    if offset < 0:
        raise pytest.UsageError("--seed-offset must not be negative")

    def make_offset_rng(seed):
        return np.random.default_rng(
            int(seed) + offset if isinstance(seed, Integral) else seed
        )

    # Modules import make_rng by name, so replace the numpy that it sees. The tests'
    # own data stays the same, and so do fits in other processes.
    random = SimpleNamespace(**vars(np.random) | {"default_rng": make_offset_rng})
    patch = pytest.MonkeyPatch()
    patch.setattr(parameters, "np", SimpleNamespace(**vars(np) | {"random": random}))
    config.add_cleanup(patch.undo)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def check_thread_count():
    """Fail the test that changes torch's thread count, and so slows all later ones."""
    count = torch.get_num_threads()
    yield
    assert torch.get_num_threads() == count


@pytest.fixture(autouse=True)
def isolate_files_of_the_deployment_guide(request):
    if request.node.path.name == DEPLOYMENT_GUIDE:
        output_directory = request.getfixturevalue("tmp_path")
        request.getfixturevalue("monkeypatch").chdir(output_directory)


def can_unpickle_skorch_net():
    net = NeuralNet(
        torch.nn.Linear(1, 1, device="meta").to_empty(device="cpu"), torch.nn.MSELoss
    ).initialize()
    try:
        pickle.loads(pickle.dumps(net))
    except pickle.UnpicklingError:
        return False
    return True


def pytest_itemcollected(item):
    """Mark as slow what does not concern the main estimators."""
    if item.path.name == DEPLOYMENT_GUIDE:
        item.add_marker(pytest.mark.slow)
    if item.path.parent.name in SECONDARY_FAMILIES:
        item.add_marker(pytest.mark.slow)
    if item.path.parent.name in ("common", "saved", "gpu"):
        names = set(re.findall(r"[A-Z][A-Za-z0-9]+", item.name))
        if names & SECONDARY_ESTIMATORS:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    needs_skorch_copy = item.name.endswith(
        ("-skorch]", "test_adversarial_inputs_are_detected")
    )
    if needs_skorch_copy and not can_unpickle_skorch_net():
        pytest.skip("skorch cannot load its own nets under this torch")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    is_saved_model_test = SAVED_MODEL_DIRECTORY in item.path.parents
    if is_saved_model_test and item.config.getoption("seed_offset"):
        pytest.skip("its outputs were saved without a seed offset")
