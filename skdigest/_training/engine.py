"""Train a module with a skorch net that exists only during the fit."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from skorch import NeuralNet, NeuralNetClassifier
from skorch.callbacks import EarlyStopping, LRScheduler
from skorch.utils import TeeGenerator
from torch import Tensor

from skdigest._base.progress import track_progress
from skdigest._training.averaging import WeightAverage
from skdigest._training.batches import Batch, Batches, DrawnBatches, RowBatches
from skdigest._training.callbacks import prepare_callbacks
from skdigest._training.devices import count_operations
from skdigest._training.optimizer_state import (
    load_optimizer_state,
    move_learning_rates_to_device,
    save_optimizer_state,
    set_learning_rates,
    use_tensor_learning_rates,
)
from skdigest._training.stopping import PlateauCallback, StopTraining
from skdigest._training.threads import (
    ContentionMonitor,
    count_step_threads,
    use_threads,
)
from skdigest.nn import SOAP

# The epoch length of ``train_steps``. Shorter epochs run callbacks more often, and add
# overhead.
STEPS_PER_EPOCH = 25
# A larger loss means divergence, as saturating layers can keep it finite. Any value far
# above a normal loss and below the float32 maximum works.
MAX_LOSS = 1e20

# Maps the module's output and the batch to the predictions and targets of a scorer.
PredictionExtractor = Callable[[Any, Batch], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class OptimizerConfig:
    """The settings of a training run; the default ``optimizer`` is fused AdamW.

    ``schedule`` maps the completed fraction of the steps to a learning-rate factor.
    With ``patience``, training stops on a plateau of the validation loss (or, without
    validation, of the training loss), and the best weights are restored. With
    ``averaged_epochs``, a moving average of the weights is validated and kept. The
    optimizer resumes from a non-empty ``optimizer_state``; unless that is None, it is
    updated in place with the final state.
    """

    learning_rate: float
    max_epochs: int = 1
    weight_decay: float = 0.0
    schedule: Callable[[float], float] | None = None
    clip_norm: float | None = None
    patience: int | None = None
    tol: float = 0.0
    optimizer: Callable[..., torch.optim.Optimizer] | None = None
    after_step: Callable[[], object] | None = None
    averaged_epochs: float = 0
    optimizer_state: dict[str, Any] | None = None


def get_predictions_and_targets(output: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the arguments of a scorer for a module that predicts ``batch[1]``."""
    return output, batch[1]


def train_module(
    module: torch.nn.Module,
    loss: Callable[..., Tensor],
    batches: Batches,
    config: OptimizerConfig,
    *,
    validation: Batches | None = None,
    classes: Sequence[int] | None = None,
    extract_predictions: PredictionExtractor | None = None,
    callbacks: Sequence[Any] | None = None,
    verbose: Any = False,
    title: str = "",
) -> list[dict[str, Any]]:
    """Minimise ``loss(module(batch[0]), *batch[1:])``; return a record per epoch.

    With ``classes``, skorch's scoring callbacks treat the net as a classifier. They
    get their inputs from ``extract_predictions``, which for a classifier defaults to
    ``get_predictions_and_targets``.
    """
    make_net: Callable[..., _Net]
    if classes is None:
        make_net = partial(_Net, criterion=torch.nn.Identity)
    else:
        # The criterion only tells skorch that the outputs are logits.
        make_net = partial(
            _ClassifierNet, criterion=torch.nn.CrossEntropyLoss, classes=classes
        )
        extract_predictions = extract_predictions or get_predictions_and_targets
    adamw = partial(torch.optim.AdamW, fused=True, weight_decay=config.weight_decay)
    net = make_net(
        module,
        optimizer=config.optimizer or adamw,
        lr=config.learning_rate,
        max_epochs=config.max_epochs,
        callbacks=prepare_callbacks(
            callbacks,
            has_validation=validation is not None,
            has_predictions=extract_predictions is not None,
            title=title,
        ),
        device=str(next(module.parameters()).device),  # checkpoints are loaded there
        batch_size=1,  # each item of ``batches`` is already a batch
    )
    n_steps = config.max_epochs * len(batches)
    with (
        track_progress(verbose, title, n_steps, "step") as update_progress,
        torch.enable_grad(),
        ExitStack() as net.thread_limit,
    ):
        net.run_training(
            loss, extract_predictions, batches, validation, config, update_progress
        )
    module.eval()
    return [
        {key: _to_builtin(value) for key, value in epoch.items() if key != "batches"}
        for epoch in net.history
    ]


def train_steps(
    module: torch.nn.Module,
    loss: Callable[..., Tensor],
    draw_batch: Callable[[], Batch],
    n_steps: int,
    config: OptimizerConfig,
    **options: Any,
) -> list[dict[str, Any]]:
    """Train on ``n_steps`` drawn batches, in epochs of up to ``STEPS_PER_EPOCH``."""
    if not n_steps:
        return []
    n_epochs = math.ceil(n_steps / STEPS_PER_EPOCH)
    batches = DrawnBatches(draw_batch, math.ceil(n_steps / n_epochs), n_steps)
    config = replace(config, max_epochs=n_epochs)
    return train_module(module, loss, batches, config, **options)


def count_steps(history: list[dict[str, Any]]) -> int:
    """Return the number of training steps in a result of ``train_module``."""
    return sum(epoch["train_batch_count"] for epoch in history)


class _Net(NeuralNet):
    """skorch's epoch loop and callbacks, without data loaders."""

    # Holds the limit on the threads from the first step to the end of training.
    thread_limit: ExitStack

    def run_training(
        self,
        compute_loss: Callable[..., Tensor],
        extract_predictions: PredictionExtractor | None,
        batches: Batches,
        validation: Batches | None,
        config: OptimizerConfig,
        update_progress: Callable[[], object],
    ) -> None:
        self.compute_loss = compute_loss
        self.extract_predictions = extract_predictions
        self.splits = (batches, validation)
        self.config = config
        self.update_progress = update_progress
        self.n_steps = config.max_epochs * len(batches)
        self.n_completed_steps = 0
        self.contention_monitor: ContentionMonitor | None = None
        self.initialize()
        self.initial_rates = [group.get("lr") for group in self.optimizer_.param_groups]
        if config.optimizer_state:
            load_optimizer_state(self.optimizer_, config.optimizer_state)
        self.weight_average = None
        if config.averaged_epochs:
            self.weight_average = WeightAverage(
                self.module_.parameters(), config.averaged_epochs * len(batches)
            )

        # The user's callbacks replace the built-in behaviour of the same purpose.
        callbacks = [callback for _, callback in self.callbacks_]
        has_scheduler = bool(self._find_callbacks(LRScheduler))
        loads_best = any(getattr(item, "load_best", False) for item in callbacks)
        self.schedule = None if has_scheduler else config.schedule
        is_built_in = config.optimizer is None or isinstance(self.optimizer_, SOAP)
        # Only a user's optimizer may evaluate the closure more than once.
        self.closure_generator: Any = None
        if not is_built_in and isinstance(batches, RowBatches):
            self.closure_generator = batches.generator
        # Callbacks expect Python numbers. Converting those for each step makes it round
        # as it does without callbacks.
        self.converts_rates = is_built_in and bool(callbacks)
        if is_built_in and not callbacks:
            move_learning_rates_to_device(self.optimizer_)
        if config.patience is not None:
            plateau = PlateauCallback(
                "train_loss" if validation is None else "valid_loss",
                config.patience,
                config.tol,
                reduce_learning_rate=not has_scheduler,
                stop_training=not self._find_callbacks(EarlyStopping),
                restore_best=not loads_best,
            )
            self.callbacks_.append(("plateau", plateau))

        self._run_epochs(batches)
        if config.optimizer_state is not None:
            config.optimizer_state.update(save_optimizer_state(self.optimizer_))

    def _run_epochs(self, batches: Batches) -> None:
        self.notify("on_train_begin", X=batches, y=None)
        # LoadInitState restores a history, whose best epoch a checkpoint holds.
        self.best_losses = {
            prefix: min(
                (epoch.get(f"{prefix}_loss", math.inf) for epoch in self.history),
                default=math.inf,
            )
            for prefix in ("train", "valid")
        }
        try:
            self.fit_loop(batches)  # fit would suppress KeyboardInterrupt
        except StopTraining:
            pass
        except KeyboardInterrupt:  # skorch's EarlyStopping raises it too
            stoppers = self._find_callbacks(EarlyStopping)
            if not any(stopper.misses_ >= stopper.patience for stopper in stoppers):
                raise
        self.notify("on_train_end", X=batches, y=None)

    def _find_callbacks(self, callback_class: type) -> list[Any]:
        return [item for _, item in self.callbacks_ if isinstance(item, callback_class)]

    def get_default_callbacks(self) -> list[Any]:
        return []

    def check_data(self, X: Any, y: Any) -> None:
        pass

    def get_split_datasets(self, X: Any, y: Any = None, **_: Any) -> Any:
        return self.splits

    def get_iterator(self, dataset: Batches, training: bool = False) -> Batches:
        return dataset

    def run_single_epoch(
        self, iterator: Batches | None, training: bool, prefix: str, **_: Any
    ) -> None:
        if iterator is None:
            return
        self.module_.train(training)
        run_step = self._train_on_batch if training else self._evaluate_batch
        if self.weight_average is not None:
            self.weight_average.set_active(not training)
        if self.callbacks:
            losses = [
                self._run_step_with_callbacks(run_step, batch, training, prefix)
                for batch in iterator
            ]
        else:  # recording each batch is slow, and synchronises a GPU
            losses = [run_step(batch)[0] for batch in iterator]
        if self.weight_average is not None:
            self.weight_average.set_active(True)
        self._record_epoch(losses, prefix)

    def _record_epoch(self, losses: list[Tensor], prefix: str) -> None:
        mean_loss = torch.stack(losses).mean().item()
        if not abs(mean_loss) < MAX_LOSS:  # also true for NaN
            raise FloatingPointError(
                f"Training diverged: the loss is {mean_loss} in epoch "
                f"{len(self.history)}. Lower learning_rate."
            )
        best_loss = self.best_losses[prefix]
        self.best_losses[prefix] = min(mean_loss, best_loss)
        self.history.record(f"{prefix}_loss", mean_loss)
        # skorch's Checkpoint monitors this key.
        self.history.record(f"{prefix}_loss_best", mean_loss < best_loss)
        self.history.record(f"{prefix}_batch_count", len(losses))

    def _train_on_batch(self, batch: Batch) -> tuple[Tensor, Any]:
        """Set the learning rate and take a step; return the loss and the output."""
        if self.schedule is not None:
            factor = self.schedule(self.n_completed_steps / self.n_steps)
            rates = [rate * factor for rate in self.initial_rates]
            set_learning_rates(self.optimizer_, rates)
            self.n_completed_steps += 1
        tensor_rates = use_tensor_learning_rates(self.optimizer_)
        with tensor_rates if self.converts_rates else nullcontext():
            result = self._take_step(batch)
        assert self.contention_monitor is not None
        self.contention_monitor.check_contention()
        self.update_progress()
        return result

    def _take_step(self, batch: Batch) -> tuple[Tensor, Any]:
        """Update the weights. With default settings, a CUDA graph could replay this."""
        results: list[tuple[Tensor, Any]] = []
        generator = self.closure_generator
        random_state = None if generator is None else generator.get_state()

        def evaluate_closure() -> Tensor:
            # LBFGS compares gradients, so each evaluation needs the same dropout masks.
            if results and generator is not None:
                generator.set_state(random_state)
            results.append(self._compute_gradients(batch))
            return results[-1][0]

        self.optimizer_.step(evaluate_closure)
        if not results:
            raise ValueError(
                f"The optimizer {type(self.optimizer_).__name__} did not call the "
                "closure of step(closure), which computes the gradients."
            )
        if self.config.after_step is not None:
            self.config.after_step()
        if self.weight_average is not None:
            self.weight_average.update_average()
        return results[0]

    def _compute_gradients(self, batch: Batch) -> tuple[Tensor, Any]:
        """Set the parameters' gradients; return the loss and the module's output."""
        groups = self.optimizer_.param_groups
        parameters = [parameter for group in groups for parameter in group["params"]]
        for parameter in parameters:
            parameter.grad = None
        run_forward = (
            self._run_forward if self.contention_monitor else self._measure_step
        )
        with torch.enable_grad():
            loss, output = run_forward(batch)
        loss.backward()
        if self.callbacks:
            self.notify(
                "on_grad_computed",
                named_parameters=TeeGenerator(self.get_all_learnable_params()),
                batch=batch[:2],
                training=True,
            )
        if self.config.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(
                parameters, self.config.clip_norm, foreach=True
            )
        return loss.detach(), output

    def _measure_step(self, batch: Batch) -> tuple[Tensor, Any]:
        """Run the first forward pass, and limit the threads according to its work."""
        with use_threads(1), count_operations() as counter:
            result = self._run_forward(batch)
        n_threads = count_step_threads(counter.get_step_cost())
        self.thread_limit.enter_context(use_threads(n_threads, may_spin=True))
        self.contention_monitor = ContentionMonitor(self.thread_limit)
        return result

    @torch.no_grad()
    def _evaluate_batch(self, batch: Batch) -> tuple[Tensor, Any]:
        return self._run_forward(batch)

    def _run_forward(self, batch: Batch) -> tuple[Tensor, Any]:
        output = self.module_(batch[0])
        return self.compute_loss(output, *batch[1:]), output

    def _run_step_with_callbacks(
        self,
        run_step: Callable[[Batch], tuple[Tensor, Any]],
        batch: Batch,
        training: bool,
        prefix: str,
    ) -> Tensor:
        """Call ``run_step`` between skorch's batch events; return the loss."""
        y = batch[1] if len(batch) > 1 else None
        self.notify("on_batch_begin", batch=(batch[0], y), training=training)
        loss, y_pred = run_step(batch)
        y_true = None
        batch_size = 1
        if self.extract_predictions is not None:
            y_pred, y_true = self.extract_predictions(y_pred, batch)
            batch_size = len(y_true)
        self.history.record_batch(f"{prefix}_loss", loss.item())
        self.history.record_batch(f"{prefix}_batch_size", batch_size)
        self.notify(
            "on_batch_end",
            loss=loss,
            y_pred=y_pred,
            batch=(batch[0], y_true),
            training=training,
        )
        return loss


class _ClassifierNet(_Net, NeuralNetClassifier):
    """A net whose ``predict`` returns class indices."""


def _to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
