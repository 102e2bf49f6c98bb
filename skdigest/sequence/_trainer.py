"""Train a network on batches of sequences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from skdigest._base.parameters import resolve_auto
from skdigest._training.batches import Batch
from skdigest._training.devices import StepCost
from skdigest._training.engine import OptimizerConfig, train_module
from skdigest._training.schedules import compute_one_cycle_factor
from skdigest._training.weights import save_weights
from skdigest.sequence._batching import LengthBatches

# Early stopping ignores a smaller decrease of the validation loss.
TOLERANCE = 1e-3
MAX_GRADIENT_NORM = 1.0
MIN_VALIDATION_BATCH_SIZE = 128


class RowSplit(NamedTuple):
    """The row indices on each side of an early-stopping split."""

    train_rows: np.ndarray
    validation_rows: np.ndarray


@dataclass
class SequenceTrainer:
    """Runs the training phases of one fit, and accumulates their ``history``."""

    learning_rate: float
    batch_size: int | str
    monitoring_options: dict[str, Any]
    rng: np.random.Generator
    history: list[dict[str, Any]] = field(default_factory=list)

    def estimate_step_cost(self, lengths: np.ndarray, hidden_size: int) -> StepCost:
        """Estimate the cost of one optimizer step on sequences of these lengths."""
        steps_per_batch = self._resolve_batch_size(len(lengths)) * lengths.mean()
        n_operations = steps_per_batch * 8 * hidden_size**2
        n_kernel_launches = 150 + 4 * lengths.mean()
        return StepCost(n_operations, n_kernel_launches)

    def train_one_cycle(
        self,
        network: nn.Module,
        make_batch: Callable[[np.ndarray], Batch],
        lengths: np.ndarray,
        rows: np.ndarray,
        *,
        n_epochs: int,
        weight_decay: float = 0.0,
        learning_rate_factor: float = 1,
    ) -> None:
        """Train with a one-cycle schedule.

        ``make_batch`` returns the input of ``network``, whose output is the loss of
        each step, and the mask of the steps that count.
        """
        batch_size = self._resolve_batch_size(len(rows))
        batches = LengthBatches(
            make_batch, lengths, rows, batch_size, self.rng, per_step=True
        )
        config = OptimizerConfig(
            learning_rate_factor * self.learning_rate,
            max_epochs=n_epochs,
            weight_decay=weight_decay,
            schedule=compute_one_cycle_factor,
            clip_norm=MAX_GRADIENT_NORM,
        )
        self.history += train_module(
            network, sum_weighted_losses, batches, config, **self.monitoring_options
        )

    def train_with_early_stopping(
        self,
        network: nn.Module,
        loss: Callable[..., Tensor],
        make_batch: Callable[[np.ndarray], Batch],
        lengths: np.ndarray,
        split: RowSplit,
        *,
        max_epochs: int,
        patience: int,
        weight_decay: float,
        learning_rate_factor: float = 1,
        per_step: bool = False,
        classes: range | None = None,
    ) -> None:
        """Train at a constant rate, and restore the weights of the best epoch."""
        train_rows, validation_rows = split
        batch_size = self._resolve_batch_size(len(train_rows) + len(validation_rows))
        make_batches = partial(LengthBatches, make_batch, lengths, per_step=per_step)
        validation_batches = None
        if len(validation_rows):
            validation_batch_size = max(batch_size, MIN_VALIDATION_BATCH_SIZE)
            validation_batches = make_batches(
                validation_rows, validation_batch_size, rng=None
            )
        config = OptimizerConfig(
            learning_rate_factor * self.learning_rate,
            max_epochs=max_epochs,
            weight_decay=weight_decay,
            clip_norm=MAX_GRADIENT_NORM,
            patience=patience,
            tol=TOLERANCE,
        )
        self.history += train_module(
            network,
            loss,
            make_batches(train_rows, batch_size, rng=self.rng),
            config,
            validation=validation_batches,
            classes=classes,
            **self.monitoring_options,
        )

    def to_state(self, network: nn.Module) -> dict[str, Any]:
        """Return the fitted attributes that record the training of ``network``."""
        return {
            "history_": self.history,
            "n_iter_": len(self.history),
            "weights_": save_weights(network),
        }

    def _resolve_batch_size(self, n_rows: int) -> int:
        return int(resolve_auto(self.batch_size, np.clip(n_rows // 100, 16, 64)))


def sum_weighted_losses(losses: Tensor, weights: Tensor, mean_size: float) -> Tensor:
    """Return the weighted sum of ``losses``, divided by the mean size of a batch."""
    return (losses * weights).sum() / mean_size


def resolve_n_epochs(max_iter: int | str, n_steps: int, step_budget: float) -> int:
    """Resolve "auto" to the epochs that process ``step_budget`` steps, from 3 to 40."""
    return int(resolve_auto(max_iter, np.clip(step_budget // max(n_steps, 1), 3, 40)))
