"""torch's precision settings, schedulers and optimizers, and skorch's loggers."""

import copy
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import (
    Checkpoint,
    LoadInitState,
    LRScheduler,
    TensorBoard,
    TrainEndCheckpoint,
)
from torch.nn.functional import mse_loss
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau
from torch.testing import assert_close

from skdigest import NeuralClassifier
from skdigest._training import inference
from skdigest._training.callbacks import copy_callbacks, prepare_callbacks
from skdigest._training.engine import OptimizerConfig, train_module
from skdigest.nn import SOAP

X = np.random.default_rng(0).normal(size=(120, 4))
Y = (X[:, 0] > 0).astype(int)
CYCLIC_POLICIES = [
    (OneCycleLR, {"max_lr": 0.05, "total_steps": 20}),
    (CyclicLR, {"base_lr": 0.001, "max_lr": 0.05, "step_size_up": 3}),
]
# Each statement runs in a process of its own, as torch cannot unset its settings.
TF32_PROGRAM = """
import json, os, sys, torch
from skdigest._training.inference import prepare_inference

class CudaParameter(torch.nn.Parameter):
    is_cuda = True

backends = torch.backends

def read_settings():
    owners = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    return [owner.fp32_precision for owner in owners]

def report_settings(statement, predicts):
    exec(statement)
    layer = torch.nn.Linear(1, 1)
    layer.weight = CudaParameter(layer.weight.data)
    inside = []
    if predicts:
        with prepare_inference(layer, 1):
            inside = read_settings()
    afterwards = [read_settings()]
    for precision in ("ieee", "tf32"):
        backends.fp32_precision = precision
        afterwards.append(read_settings())
    print(json.dumps([inside, afterwards]), flush=True)

for statement in sys.argv[1:]:
    for predicts in (False, True):
        if not os.fork():
            report_settings(statement, predicts)
            os._exit(0)
        os.wait()
"""


def make_classifier(**parameters):
    return NeuralClassifier(8, max_iter=2, random_state=0, **parameters)


def fit_constant_gradient(callbacks, n_batches=1, loss_offset=0):
    """Return a weight after an epoch of SGD from 0, with rate and gradient 1."""
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(module.weight)
    train_module(
        module,
        lambda output: output.sum() + loss_offset,
        [(torch.ones(1, 1),)] * n_batches,
        OptimizerConfig(1.0, optimizer=torch.optim.SGD),
        callbacks=callbacks,
    )
    return module.weight.item()


@pytest.mark.skipif(
    not hasattr(torch.backends, "fp32_precision") or sys.platform == "win32",
    reason="needs torch 2.9 and fork",
)
def test_prediction_disables_tf32_and_restores_the_settings_exactly():
    statements = [
        "pass",
        "backends.fp32_precision = 'tf32'",
        "backends.fp32_precision = 'ieee'",
        "backends.cudnn.fp32_precision = 'tf32'",
        "backends.cudnn.rnn.fp32_precision = 'ieee'",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.allow_tf32 = True",
        "torch.set_float32_matmul_precision('high')",
    ]
    stdout = subprocess.check_output([sys.executable, "-c", TF32_PROGRAM, *statements])
    reports = [json.loads(line) for line in stdout.splitlines()]
    assert len(reports) == 2 * len(statements)
    for (_, expected), (inside, actual) in zip(
        reports[::2], reports[1::2], strict=True
    ):
        assert inside == ["ieee"] * 3
        assert actual == expected


def test_medium_precision_is_restored_before_torch_2_9(monkeypatch):
    precisions = ["medium"]
    cudnn = SimpleNamespace(allow_tf32=True)
    old_torch = SimpleNamespace(
        backends=SimpleNamespace(cudnn=cudnn),
        get_float32_matmul_precision=lambda: precisions[-1],
        set_float32_matmul_precision=precisions.append,
    )
    monkeypatch.setattr(inference, "torch", old_torch)
    with inference._WITHOUT_TF32:
        assert (precisions[-1], cudnn.allow_tf32) == ("highest", False)
    assert (precisions[-1], cudnn.allow_tf32) == ("medium", True)


@pytest.mark.parametrize(("policy", "options"), CYCLIC_POLICIES)
def test_soap_without_rotation_equals_adamw_under_a_cyclic_schedule(policy, options):
    gradients = torch.randn(15, 3, 2, generator=torch.Generator().manual_seed(0))
    results = []
    for optimizer_class, extra in [(SOAP, {"max_side": 0}), (torch.optim.AdamW, {})]:
        weight = torch.ones(3, 2, requires_grad=True)
        optimizer = optimizer_class(
            [weight], betas=(0.9, 0.99), weight_decay=0.1, **extra
        )
        scheduler = policy(optimizer, **options)
        for gradient in gradients:
            weight.grad = gradient
            optimizer.step()
            scheduler.step()
        results.append(weight)
    assert_close(*results)


def test_copy_of_soap_continues_like_the_original():
    gradients = torch.randn(12, 3, 2, generator=torch.Generator().manual_seed(0))
    optimizers = [SOAP([torch.ones(3, 2, requires_grad=True)], period=6)]
    for index, gradient in enumerate(gradients):
        if index == 5:
            optimizers.append(copy.deepcopy(optimizers[0]))
        for optimizer in optimizers:
            optimizer.param_groups[0]["params"][0].grad = gradient
            optimizer.step()
    assert_close(*(optimizer.param_groups[0]["params"] for optimizer in optimizers))


@pytest.mark.parametrize(("policy", "options"), CYCLIC_POLICIES)
def test_cyclic_scheduler_controls_the_default_optimizer(policy, options):
    scheduler = LRScheduler(policy, **options)
    model = make_classifier(callbacks=[scheduler]).fit(X, Y)
    expected = scheduler.simulate(2, 0.01)
    assert_allclose([epoch["event_lr"] for epoch in model.history_], expected)


def test_scheduler_steps_after_each_batch():
    scheduler = LRScheduler("ExponentialLR", gamma=0.5, step_every="batch")
    weight = fit_constant_gradient([scheduler], n_batches=3)
    assert weight == -(1 + 1 / 2 + 1 / 4)


def test_plateau_scheduler_reduces_the_rate_of_the_default_optimizer():
    scheduler = LRScheduler(
        ReduceLROnPlateau, monitor=lambda net: 1.0, patience=0, factor=0.5
    )
    model = make_classifier(callbacks=[scheduler], learning_rate=0.01)
    history = model.set_params(max_iter=4).fit(X, Y).history_
    assert [epoch["event_lr"] for epoch in history] == [0.01, 0.01, 0.005, 0.0025]


def test_resumed_fit_does_not_overwrite_a_better_checkpoint(tmp_path):
    checkpoint = Checkpoint(monitor="train_loss_best", dirname=tmp_path)
    callbacks = [checkpoint, LoadInitState(checkpoint)]
    assert fit_constant_gradient(callbacks) == -1
    assert fit_constant_gradient(callbacks, loss_offset=5) == -2
    assert torch.load(tmp_path / "params.pt")["weight"] == -1


def test_schedule_scales_the_rate_of_every_parameter_group():
    def make_optimizer(groups, lr):
        weight, bias = groups[0]["params"]
        return torch.optim.SGD([{"params": weight}, {"params": bias, "lr": 3}], lr)

    module = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(module.weight)
    torch.nn.init.zeros_(module.bias)
    config = OptimizerConfig(
        1.0, 2, schedule=lambda progress: 1 - progress, optimizer=make_optimizer
    )
    train_module(module, torch.sum, [(torch.ones(1, 1),)], config)
    assert (module.weight.item(), module.bias.item()) == (-1.5, -4.5)


def test_partial_fit_resumes_an_optimizer_with_parameter_groups():
    def make_optimizer(groups, lr, n_groups=2):
        parameters = groups[0]["params"]
        new_groups = [{"params": parameters[i::n_groups]} for i in range(n_groups)]
        return torch.optim.Adam(new_groups, lr)

    probabilities = []
    for n_groups in (1, 2):
        model = make_classifier(optimizer=make_optimizer)
        model.set_params(optimizer__n_groups=n_groups)
        model.partial_fit(X, Y, classes=[0, 1]).partial_fit(X, Y)
        probabilities.append(model.predict_proba(X))
    assert_allclose(*probabilities)


def test_grid_search_shares_the_tensorboard_writer(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        callback = TensorBoard(writer, close_after_train=False)
        model = make_classifier(callbacks=[callback])
        search = GridSearchCV(model, {"learning_rate": [0.01]}, cv=2).fit(X, Y)
    (cloned_callback,) = search.best_estimator_.callbacks
    assert cloned_callback is not callback
    assert cloned_callback.writer is writer
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("Loss/train_loss")
    assert [event.step for event in events] == [1, 2] * 3


def test_copied_callbacks_share_only_what_cannot_be_copied():
    writer = SimpleNamespace(stream=sys.__stdout__)
    callbacks = [TensorBoard(writer), TensorBoard(writer, keys_ignored=["dur"])]
    first, second = copy_callbacks(callbacks)
    assert first.writer is second.writer is writer
    assert second.keys_ignored == ["dur"]
    assert second.keys_ignored is not callbacks[1].keys_ignored


def test_tensorboard_receives_the_losses(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        model = make_classifier(callbacks=[TensorBoard(writer)])
        model.set_params(callbacks__TensorBoard__close_after_train=False).fit(X, Y)
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("Loss/train_loss")
    expected = [epoch["train_loss"] for epoch in model.history_]
    assert_allclose([event.value for event in events], expected, rtol=1e-6)


def test_copied_callbacks_refer_to_each_other():
    checkpoint = TrainEndCheckpoint()
    copies = prepare_callbacks(
        [("checkpoint", checkpoint), LoadInitState(checkpoint)],
        has_validation=False,
        has_predictions=False,
        title="",
    )
    assert copies[1].checkpoint is copies[0][1] is not checkpoint


def test_lbfgs_finds_the_least_squares_solution():
    inputs = torch.tensor(X)
    targets = torch.tensor(Y[:, None], dtype=torch.float64)
    module = torch.nn.Linear(4, 1, bias=False, dtype=torch.float64)
    config = OptimizerConfig(1.0, max_epochs=2, optimizer=torch.optim.LBFGS)
    train_module(module, mse_loss, [(inputs, targets)], config)
    expected = np.linalg.lstsq(X, Y, rcond=None)[0]
    assert_allclose(module.weight.detach()[0], expected, atol=1e-3)


def test_closure_repeats_the_dropout_masks_of_its_step():
    loss_pairs = []

    class EvaluatesTwice(torch.optim.SGD):
        def step(self, closure):
            loss_pairs.append((closure().item(), closure().item()))
            super().step()

    make_classifier(optimizer=EvaluatesTwice, dropout=0.5).fit(X, Y)
    first_losses, second_losses = np.transpose(loss_pairs)
    assert_allclose(second_losses, first_losses, rtol=1e-5)


def test_optimizer_that_ignores_the_closure_raises():
    class IgnoresClosure(torch.optim.SGD):
        def step(self, closure=None):
            super().step()

    with pytest.raises(ValueError, match="IgnoresClosure did not call the closure"):
        make_classifier(optimizer=IgnoresClosure).fit(X, Y)
