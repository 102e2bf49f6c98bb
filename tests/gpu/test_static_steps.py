"""Training steps have the three properties that a CUDA graph needs.

A graph replays recorded kernels on recorded addresses. So the shapes must be fixed,
state must change in place, and no Python number may differ between steps.
"""

from dataclasses import dataclass, field
from itertools import count

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from skdigest._training import engine
from skdigest._training.batches import DrawnBatches
from tests.estimators import TINY_WARNINGS, make_tiny_estimator, make_typical_data
from tests.gpu.fake_cuda import SUPPORTED_TORCH_VERSIONS, simulate_cuda
from tests.gpu.test_simulated import (
    GPU,
    make_high_cardinality_table,
    make_images,
    make_partly_labeled_table,
)

pytestmark = [
    pytest.mark.filterwarnings(*TINY_WARNINGS),
    pytest.mark.skipif(
        not torch.__version__.startswith(SUPPORTED_TORCH_VERSIONS),
        reason="the simulation uses private parts of torch",
    ),
]

# SOAP updates its bases at step 16 and then every 40 or 60 steps, outside any graph.
# It accumulates moments in every second step, so these are compared in pairs. They
# span the end of an epoch, and so validation.
RECORDED_STEPS = range(21, 29)
STORAGE_IDS = count()


class RecordingComplete(Exception):
    """Ends a fit after the last recorded step."""


@dataclass
class StepRecord:
    """A step's operations, and the ids of the storages that it reads or allocates."""

    operations: list = field(default_factory=list)
    state: list = field(default_factory=list)
    allocated: set = field(default_factory=set)


def get_storage_id(tensor):
    """Return a number that, unlike an address, no later storage has."""
    storage = tensor.untyped_storage()
    if not hasattr(storage, "unique_id"):
        storage.unique_id = next(STORAGE_IDS)
    return storage.unique_id


def list_storage_ids(values):
    leaves = tree_leaves(values)
    return [get_storage_id(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]


def describe_argument(value):
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{tuple(value.shape)}"
    return repr(value) if isinstance(value, int | float) else type(value).__name__


class StepRecorder(TorchDispatchMode):
    def __init__(self, record):
        super().__init__()
        self.record = record

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        record = self.record
        if function is torch.ops.aten.lift_fresh.default:  # wraps Python numbers
            record.operations.append(repr(result.tolist()))
            record.allocated.update(list_storage_ids(result))
        arguments = tree_map(describe_argument, (args, kwargs))
        record.operations.append(f"{function} {arguments}")
        inputs = list_storage_ids((args, kwargs))
        record.state += [key for key in inputs if key not in record.allocated]
        record.allocated.update(set(list_storage_ids(result)) - set(inputs))
        return result


@pytest.fixture
def step_records(monkeypatch):
    """Record the drawing of a batch and the update, for each of ``RECORDED_STEPS``."""
    records = {step: StepRecord() for step in RECORDED_STEPS}
    take_step = engine._Net._take_step
    iterate_batches = DrawnBatches.__iter__
    n_steps = 0

    def call_with_recorder(function, *args):
        if n_steps not in records:
            return function(*args)
        with StepRecorder(records[n_steps]):
            return function(*args)

    def take_recorded_step(net, batch):
        nonlocal n_steps
        if n_steps in records:  # a batch is copied into the graph's input buffers
            records[n_steps].allocated.update(list_storage_ids(batch))
        result = call_with_recorder(take_step, net, batch)
        n_steps += 1
        if n_steps == RECORDED_STEPS.stop:
            raise RecordingComplete
        return result

    def iterate_recorded_batches(batches):
        iterator = iterate_batches(batches)
        while batch := call_with_recorder(next, iterator, None):
            yield batch

    monkeypatch.setattr(engine._Net, "_take_step", take_recorded_step)
    monkeypatch.setattr(DrawnBatches, "__iter__", iterate_recorded_batches)
    return list(records.values())


def assert_static_steps(records):
    assert all(record.operations for record in records)
    assert not any(
        "_local_scalar_dense" in str(record.operations) for record in records
    )
    allocated = set().union(*(record.allocated for record in records))
    for earlier, later in zip(records, records[2:], strict=False):
        assert later.operations == earlier.operations, "a shape or a number changed"
        assert later.state == earlier.state, "a tensor was replaced"
        assert allocated.isdisjoint(later.state), "a tensor was replaced"


def make_partly_labeled_images():
    X, y = make_images(24)
    y[12:] = -1
    return X, y


# 12 or 13 batches an epoch, which do not divide the rows.
ROW_BATCHES = {"max_iter": 4, "batch_size": 10, "n_iter_no_change": 9}
CASES = [
    ("NeuralClassifier", None, ROW_BATCHES | {"batch_size": 11}),
    ("NeuralClassifier", make_high_cardinality_table, ROW_BATCHES | {"batch_size": 19}),
    ("NeuralClassifier", make_images, ROW_BATCHES | {"batch_size": 4}),
    ("NeuralRegressor", None, ROW_BATCHES | {"batch_size": 11}),
    ("FlowGMMClassifier", make_partly_labeled_table, {}),
    ("FlowGMMClassifier", make_partly_labeled_images, {}),
    ("GRUIImputer", None, {}),
    ("GRUIImputer", None, {"ordered": False}),
    ("GeometricAnomalyDetector", None, {}),
    ("GeometricAnomalyDetector", make_images, {"n_transformations": 8}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "make_data", "parameters"), CASES)
def test_steps_are_static(step_records, name, make_data, parameters):
    X, y = make_data() if make_data else make_typical_data(name)
    # FlowGMM's consistency weight rises during the first half of the steps.
    parameters = {"max_iter": 75} | parameters
    with simulate_cuda(), pytest.raises(RecordingComplete):
        make_tiny_estimator(name, device=GPU, **parameters).fit(X, y)
    assert_static_steps(step_records)


@pytest.mark.parametrize("fault", [None, "shape", "number", "state"])
def test_recorder_detects_each_planted_fault(step_records, fault):
    steps = count(1)
    scales = [torch.ones(())]

    def draw_batch():
        step = next(steps)
        if fault == "state":
            scales[0] = scales[0] * 1
        inputs = torch.ones(step if fault == "shape" else 1, 2) * scales[0]
        return (inputs / (step if fault == "number" else 1),)

    config = engine.OptimizerConfig(0.01, schedule=lambda progress: 1 - progress)
    with pytest.raises(RecordingComplete):
        engine.train_steps(torch.nn.Linear(2, 1), torch.sum, draw_batch, 30, config)
    if fault is None:
        assert_static_steps(step_records)
    else:
        with pytest.raises(AssertionError, match=r"changed|replaced"):
            assert_static_steps(step_records)
