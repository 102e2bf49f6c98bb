"""Early stopping and learning-rate reduction on a plateau of the loss."""

import math
from typing import Any

from skorch.callbacks import Callback


class StopTraining(Exception):
    """Ends the epoch loop. skorch's own signal, ``KeyboardInterrupt``, is ambiguous."""


class PlateauCallback(Callback):
    """Acts on the epochs in which ``monitor`` has not decreased by ``tol``.

    It halves the learning rate after every ``patience // 3`` consecutive such epochs,
    stops after ``patience``, and restores the best weights. Each action has a flag.
    """

    def __init__(
        self,
        monitor: str,
        patience: int,
        tol: float,
        *,
        reduce_learning_rate: bool,
        stop_training: bool,
        restore_best: bool,
    ) -> None:
        self.monitor = monitor
        self.patience = patience
        self.tol = tol
        self.reduce_learning_rate = reduce_learning_rate
        self.stop_training = stop_training
        self.restore_best = restore_best
        self.n_plateau_epochs = 0
        self.best_loss = math.inf
        self.best_state: dict[str, Any] = {}

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        loss = net.history[-1, self.monitor]
        if loss < self.best_loss - self.tol:
            self.n_plateau_epochs = 0
        else:
            self.n_plateau_epochs += 1
        if loss < self.best_loss:
            self.best_loss = loss
            state = net.module_.state_dict()
            self.best_state = {name: tensor.clone() for name, tensor in state.items()}
        if self.stop_training and self.n_plateau_epochs >= self.patience:
            raise StopTraining
        period = max(self.patience // 3, 1)
        ends_period = self.n_plateau_epochs > 0 and self.n_plateau_epochs % period == 0
        if self.reduce_learning_rate and ends_period:
            for group in net.optimizer_.param_groups:
                group["lr"] /= 2

    def on_train_end(self, net: Any, **_: Any) -> None:
        if self.restore_best and self.best_state:
            net.module_.load_state_dict(self.best_state)
