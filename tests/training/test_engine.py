import copy

import numpy as np
import pytest
import torch
from skorch import callbacks
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from skdigest._training import batches as batches_module
from skdigest._training.batches import RowBatches
from skdigest._training.engine import OptimizerConfig, train_module, train_steps
from skdigest._training.schedules import compute_cosine_factor
from skdigest.nn import dense_stack

X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int64)


def make_network():
    return dense_stack((3, 8, 2), torch.nn.Tanh, torch.Generator().manual_seed(0))


def make_batches(y=Y):
    return RowBatches((X, y), 16, torch.Generator().manual_seed(0), shuffle=False)


def test_train_module_equals_torch_training_loop():
    actual = make_network()
    config = OptimizerConfig(
        0.05,
        max_epochs=3,
        weight_decay=0.1,
        schedule=compute_cosine_factor,
        clip_norm=0.2,
    )
    train_module(actual, cross_entropy, make_batches(), config)

    expected = make_network()
    optimizer = torch.optim.AdamW(expected.parameters(), 0.05, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    for x, y in list(make_batches()) * 3:
        optimizer.zero_grad()
        cross_entropy(expected(x), y).backward()
        torch.nn.utils.clip_grad_norm_(expected.parameters(), 0.2)
        optimizer.step()
        scheduler.step()
    assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("fits_in_memory", [True, False], ids=["resident", "streamed"])
def test_every_epoch_yields_a_new_permutation_of_the_rows(fits_in_memory, monkeypatch):
    monkeypatch.setattr(batches_module, "_fits_in_memory", lambda *_: fits_in_memory)
    batches = RowBatches((np.arange(50), -np.arange(50)), 16, torch.Generator())
    indices, negated_indices = map(torch.cat, zip(*batches, strict=True))
    next_indices, _ = map(torch.cat, zip(*batches, strict=True))
    assert sorted(indices.tolist()) == list(range(50))
    assert indices.tolist() == (-negated_indices).tolist()
    assert indices.tolist() != next_indices.tolist()


@pytest.mark.parametrize("n_steps", [1, 25, 26, 53, 601])
def test_train_steps_draws_exactly_n_steps_batches(n_steps):
    batch = next(iter(make_batches()))
    drawn_batches = []

    def draw_batch():
        drawn_batches.append(batch)
        return batch

    config = OptimizerConfig(0.01)
    train_steps(make_network(), cross_entropy, draw_batch, n_steps, config)
    assert len(drawn_batches) == n_steps


def test_plateau_stops_training_and_restores_best_weights():
    module = make_network()
    history = train_module(
        module,
        cross_entropy,
        make_batches(),
        OptimizerConfig(0.05, max_epochs=50, patience=3),
        validation=make_batches(1 - Y),
    )
    assert len(history) == 4
    loss = cross_entropy(module(torch.tensor(X)), torch.tensor(1 - Y)).item()
    assert loss == pytest.approx(history[0]["valid_loss"], rel=1e-5)


def test_skorch_early_stopping_is_distinguished_from_keyboard_interrupt():
    class Interrupt(callbacks.Callback):
        def on_epoch_end(self, net, **_):
            raise KeyboardInterrupt

    def train_with_callbacks(*user_callbacks):
        return train_module(
            make_network(),
            cross_entropy,
            make_batches(),
            OptimizerConfig(0.05, max_epochs=50),
            validation=make_batches(1 - Y),
            callbacks=user_callbacks,
        )

    early_stopping = callbacks.EarlyStopping(patience=2)
    assert len(train_with_callbacks(early_stopping)) == 3
    assert early_stopping.misses_ == 0  # the engine uses a copy
    with pytest.raises(KeyboardInterrupt):
        train_with_callbacks(early_stopping, Interrupt())


def test_builtin_skorch_callbacks_take_effect(capsys, tmp_path):
    module = make_network()
    initial_state = copy.deepcopy(module.state_dict())
    history = train_module(
        module,
        cross_entropy,
        make_batches(),
        OptimizerConfig(0.1, max_epochs=3, schedule=compute_cosine_factor),
        validation=make_batches(),
        classes=range(2),
        callbacks=[
            callbacks.EpochScoring("accuracy", lower_is_better=False),
            callbacks.LRScheduler("StepLR", step_size=1, gamma=0.5),
            callbacks.GradientNormClipping(1.0),
            callbacks.Freezer("0.*"),
            callbacks.Checkpoint(dirname=tmp_path),
            callbacks.PrintLog(),
            callbacks.ProgressBar(),
        ],
    )
    predicted = module(torch.tensor(X)).argmax(dim=1).numpy()
    assert history[-1]["accuracy"] == np.mean(predicted == Y)
    assert [epoch["event_lr"] for epoch in history] == [0.1, 0.05, 0.025]
    assert_close(module.state_dict()["0.weight"], initial_state["0.weight"])
    assert (tmp_path / "params.pt").exists()
    assert "valid_loss" in capsys.readouterr().out


@pytest.mark.parametrize(("n_rows", "batch_size"), [(50, 16), (5, 2), (7, 9), (12, 4)])
def test_later_epochs_have_every_row_in_batches_of_one_size(n_rows, batch_size):
    batches = RowBatches((np.arange(n_rows),), batch_size, torch.Generator())
    list(batches)
    indices = torch.stack([batch[0] for batch in batches])
    assert indices.shape[1] <= batch_size
    assert indices.numel() < n_rows + len(batches)
    assert indices.unique().tolist() == list(range(n_rows))
