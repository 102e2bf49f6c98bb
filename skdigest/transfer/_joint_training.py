"""The batches and the loss of joint training on a target and a source set."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from skdigest._base.arrays import apply_in_chunks
from skdigest._training.batches import Batch
from skdigest._training.tensors import as_tensor
from skdigest.transfer._neighborhoods import Neighborhoods


class LabeledInputs(NamedTuple):
    """Network inputs, and their class indices."""

    inputs: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class JointObjective:
    """The first ``n_classes`` outputs are the target's head; the rest, the source's."""

    target: LabeledInputs
    source: LabeledInputs
    neighborhoods: Neighborhoods
    n_classes: int
    batch_size: int
    source_weight: float

    def generate_batches(
        self,
        network: torch.nn.Module,
        n_steps: int,
        n_rounds: int,
        device: torch.device,
        rng: np.random.Generator,
    ) -> Iterator[Batch]:
        """Yield batches, and grow the neighbourhoods at the start of each round."""
        n_target_rows = max(self.batch_size // 4, 1)
        n_source_rows = 0
        if len(self.source.labels):
            n_source_rows = max(self.batch_size - n_target_rows, 1)
        round_starts = {n_steps * k // n_rounds for k in range(1, n_rounds)}
        for step in count():
            if step in round_starts:
                logits = self._compute_target_logits(network, device)
                self.neighborhoods.grow_sizes(logits, self.target.labels)
            target_indices = rng.integers(len(self.target.labels), size=n_target_rows)
            source_indices = self.neighborhoods.sample_source_rows(n_source_rows, rng)
            inputs = np.concatenate(
                [self.target.inputs[target_indices], self.source.inputs[source_indices]]
            )
            yield (
                as_tensor(inputs, device),
                as_tensor(self.target.labels[target_indices], device),
                as_tensor(self.source.labels[source_indices], device),
            )

    def compute_loss(
        self, logits: Tensor, target_labels: Tensor, source_labels: Tensor
    ) -> Tensor:
        """Return the target's mean cross-entropy, plus the weighted source's."""
        n_target_rows = len(target_labels)
        target_logits = logits[:n_target_rows, : self.n_classes]
        target_loss = cross_entropy(target_logits, target_labels)
        source_logits = logits[n_target_rows:, self.n_classes :]
        source_sum = cross_entropy(source_logits, source_labels, reduction="sum")
        row_weight = self.source_weight / max(len(source_labels), 1)
        return target_loss + row_weight * source_sum

    @torch.no_grad()
    def _compute_target_logits(
        self, network: torch.nn.Module, device: torch.device
    ) -> np.ndarray:
        # Dropout stays enabled, or every memorised row would have a confident output.
        def evaluate_chunk(inputs: np.ndarray) -> np.ndarray:
            logits = network(as_tensor(inputs, device))[:, : self.n_classes]
            return np.asarray(logits.cpu().numpy())

        return apply_in_chunks(evaluate_chunk, self.target.inputs, self.batch_size)
