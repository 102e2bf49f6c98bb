"""Internal splits, progress bars, callbacks and errors during ``fit``."""

import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    LRScheduler,
)

from skdigest._base import progress, splits
from skdigest.semi_supervised._dataset import select_validation_rows
from tests.estimators import (
    COUNTS_ONLY,
    GROUPED,
    SEQUENCES,
    compute_output,
    list_estimators_with,
    make_documents,
    make_small_data,
    make_tiny_estimator,
)


@pytest.fixture
def recorded_splits(monkeypatch):
    """Record the fold indices and validation masks that an estimator computes."""
    recorded = []

    def wrap_splitter(split):
        def record_split(*args, **kwargs):
            recorded.append(split(*args, **kwargs))
            return recorded[-1]

        return record_split

    for split in (
        splits.assign_folds,
        splits.make_validation_mask,
        select_validation_rows,
    ):
        for name, module in list(sys.modules.items()):
            if (
                name.startswith("skdigest.")
                and vars(module).get(split.__name__) is split
            ):
                monkeypatch.setattr(module, split.__name__, wrap_splitter(split))
    return recorded


def assert_groups_not_split(split_arrays, groups):
    """Check arrays of shape (n_samples,) or (n_samples, n_splits)."""
    assert split_arrays
    for split in np.column_stack(split_arrays).T:
        assert len(set(split)) > 1
        assert all(len(set(split[groups == group])) == 1 for group in set(groups))


def mask_labels(name, y):
    return np.where(np.arange(len(y)) < 30, y, -1) if "FlowGMM" in name else y


@pytest.mark.parametrize("name", GROUPED)
def test_internal_splits_keep_groups_together(name, recorded_splits):
    groups = np.array([f"site {i % 80}" for i in range(240)])
    X, y = make_small_data(make_tiny_estimator(name), 240)
    make_tiny_estimator(name).fit(X, mask_labels(name, y), groups=groups)
    assert_groups_not_split(
        [split for split in recorded_splits if len(split) == 240], groups
    )


# MAML holds out whole tasks, which are its groups.
@pytest.mark.parametrize("name", [n for n in GROUPED if "MAML" not in n])
def test_internal_splits_keep_duplicates_together(name, recorded_splits):
    X, y = make_small_data(make_tiny_estimator(name), 150)
    if name in COUNTS_ONLY:  # rows of a few small counts would repeat by chance
        X = np.random.default_rng(0).poisson(5, (150, 20))
    elif name in SEQUENCES:
        X = X + np.array(make_documents(150)[0], object).reshape(
            150, *[1] * (X.ndim - 1)
        )
    rows = np.tile(np.arange(150), 3)
    make_tiny_estimator(name).fit(
        X[rows], None if y is None else mask_labels(name, y)[rows]
    )
    if len(recorded_splits[0]) != 150:  # otherwise the duplicates were merged first
        assert_groups_not_split(
            [split for split in recorded_splits if len(split) == 450], rows
        )


@pytest.mark.parametrize("name", GROUPED)
def test_unshuffled_splits_are_contiguous(name, recorded_splits):
    make_tiny_estimator(name, shuffle=False).fit(
        *make_small_data(make_tiny_estimator(name))
    )
    folds = recorded_splits[0]
    assert (np.diff(folds) <= 0).all()


@pytest.mark.parametrize("name", list_estimators_with("verbose"))
def test_progress_bar_needs_verbose_or_terminal_and_delay(name, capsys, monkeypatch):
    def is_progress_shown(**parameters):
        make_tiny_estimator(name, **parameters).fit(
            *make_small_data(make_tiny_estimator(name))
        )
        return name in capsys.readouterr().err

    assert is_progress_shown(verbose=True)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    assert not is_progress_shown()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert is_progress_shown()
    assert not is_progress_shown(verbose=False)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 3600)
    assert not is_progress_shown()


@pytest.mark.parametrize("name", list_estimators_with("verbose"))
def test_keyboard_interrupt_propagates_and_leaves_estimator_unfitted(name, monkeypatch):
    def raise_interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(progress._Bar, "update", raise_interrupt)
    model = make_tiny_estimator(name, verbose=True)
    X, y = make_small_data(model)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        compute_output(model, X)


class BatchCounter(Callback):
    def on_epoch_end(self, net, **_):
        net.history.record("batch_count", len(net.history[-1, "batches"]))


@pytest.mark.parametrize("name", list_estimators_with("device"))
def test_read_only_callback_does_not_change_fit(name):
    X, y = make_small_data(make_tiny_estimator(name))
    model = make_tiny_estimator(name, callbacks=[BatchCounter()]).fit(X, y)
    assert model.history_[0]["batch_count"] >= 3
    assert_allclose(
        compute_output(model, X),
        compute_output(make_tiny_estimator(name).fit(X, y), X),
    )


LEAD_ESTIMATORS = ("FlowGMMClassifier", "GRUIImputer", "GeometricAnomalyDetector")


@pytest.mark.parametrize("name", list_estimators_with("device"))
def test_skorch_callbacks_run_or_raise_without_validation_split(name, tmp_path):
    def fit(split_name):
        callbacks = [
            EpochScoring(lambda *_: 1.0, name="custom", on_train=split_name == "train"),
            LRScheduler("StepLR", step_size=1),
            EarlyStopping(f"{split_name}_loss", load_best=True),
            Checkpoint(f"{split_name}_loss_best", dirname=tmp_path),
        ]
        return make_tiny_estimator(name, callbacks=callbacks).fit(
            *make_small_data(make_tiny_estimator(name))
        )

    try:
        model = fit("valid")
    except ValueError as error:
        message = str(error)
        assert name not in LEAD_ESTIMATORS
        assert "holds out no rows" in message
        model = fit("train")
    assert model.history_[0].keys() >= {"custom", "event_lr", "event_cp"}
    assert (tmp_path / "params.pt").exists()


@pytest.mark.parametrize("name", list_estimators_with("device"))
def test_epoch_scoring_requires_supervised_network(name):
    scoring = "r2" if is_regressor(make_tiny_estimator(name)) else "accuracy"
    model = make_tiny_estimator(name, callbacks=[EpochScoring(scoring, on_train=True)])
    if name.startswith(("FlowGMM", "Neural", "SequenceClassifier", "Attentive")):
        assert -9 < model.fit(*make_small_data(model)).history_[-1][scoring] <= 1
    else:
        with pytest.raises(ValueError, match="predicts no y to score"):
            model.fit(*make_small_data(model))


@pytest.mark.parametrize("name", list_estimators_with("device"))
def test_divergence_raises(name):
    with pytest.raises(FloatingPointError, match="Lower learning_rate"):
        make_tiny_estimator(name, learning_rate=1e30).fit(
            *make_small_data(make_tiny_estimator(name))
        )


@pytest.mark.parametrize("name", list_estimators_with("device"))
def test_fitting_works_under_no_grad(name):
    X, y = make_small_data(make_tiny_estimator(name))
    with torch.no_grad():
        model = make_tiny_estimator(name).fit(X, y)
    assert_allclose(
        compute_output(model, X), compute_output(make_tiny_estimator(name).fit(X, y), X)
    )
