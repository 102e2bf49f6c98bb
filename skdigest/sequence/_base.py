"""The base of the sequence estimators."""

from typing import Any

import numpy as np

from skdigest._base.parameters import make_rng
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest.sequence._migrations import migrate_sequence_estimator
from skdigest.sequence._trainer import SequenceTrainer


class BaseSequenceEstimator(BaseTorchEstimator):
    """Creates the trainer and the network of a fit."""

    batch_size: int | str
    learning_rate: float
    random_state: Any

    def _make_trainer(self) -> SequenceTrainer:
        return SequenceTrainer(
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            monitoring_options=self._monitoring_options,
            rng=make_rng(self.random_state),
        )

    def _initialize_network(
        self, trainer: SequenceTrainer, lengths: np.ndarray, **architecture: Any
    ) -> Any:
        """Set ``architecture_`` and ``device_``; return an untrained network.

        ``lengths`` are those of the training sequences, and determine the device.
        """
        self.architecture_ = architecture
        step_cost = trainer.estimate_step_cost(lengths, architecture["hidden_size"])
        generator = self._start_training(trainer.rng, step_cost)
        return self._build_network(generator)

    def _migrate(self, version: int) -> None:
        migrate_sequence_estimator(self.__dict__, version)
