"""Keep a later epoch of an ensemble than the one that is best for a single member.

Each validation row is predicted only by the member that holds it out. The mean of the
members cancels part of their overfitting, so its own loss has a later minimum.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from skdigest._training.batches import Batch, Batches

# Chosen on the design tables, where 1.6 is as good on average and less consistent.
LATE_EPOCH_FACTOR = 1.25


class WeightRecorder:
    """Validation batches that copy the weights of the last ``n_epochs`` epochs."""

    def __init__(self, batches: Batches, network: nn.Module, n_epochs: int) -> None:
        self.batches = batches
        self.network = network
        self.states: deque[dict[str, Tensor]] = deque(maxlen=n_epochs)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        state = self.network.state_dict()
        self.states.append({name: tensor.clone() for name, tensor in state.items()})
        return iter(self.batches)

    def load_late_epoch(self, history: list[dict[str, Any]]) -> None:
        """Load the epoch at ``LATE_EPOCH_FACTOR`` times the best one, or the last."""
        best_epoch = 1 + int(np.argmin([epoch["valid_loss"] for epoch in history]))
        n_later_epochs = max(len(history) - round(LATE_EPOCH_FACTOR * best_epoch), 0)
        if n_later_epochs < len(self.states):  # a callback may have trained for longer
            self.network.load_state_dict(self.states[-1 - n_later_epochs])
