"""The training data and the loss of the estimators that predict a class per row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn

from skdigest._base.splits import make_subset_validation_mask
from skdigest._inputs import Ragged, read_groups
from skdigest._training.batches import Batch
from skdigest._training.tensors import as_tensor
from skdigest.sequence._batching import PaddedSequences, pad_sequences
from skdigest.sequence._trainer import RowSplit, sum_weighted_losses


@dataclass(frozen=True)
class LabeledSequences:
    """One sequence per row in each of ``inputs``, with a class index and a weight."""

    inputs: list[Ragged]
    labels: np.ndarray
    weights: np.ndarray

    def split_rows(
        self,
        validation_fraction: float,
        groups: Any,
        shuffle: bool,
        rng: np.random.Generator,
    ) -> RowSplit:
        """Split the rows of positive weight for early stopping."""
        validation_mask = make_subset_validation_mask(
            rows=np.hstack([sequences.sketch_rows() for sequences in self.inputs]),
            targets=self.labels,
            subset_mask=self.weights > 0,
            fraction=validation_fraction,
            rng=rng,
            classes=self.labels,
            groups=read_groups(groups, len(self.weights)),
            shuffle=shuffle,
        )
        rows = np.flatnonzero(self.weights)
        return RowSplit(rows[~validation_mask], rows[validation_mask])

    def make_batch(self, rows: np.ndarray, network: nn.Module) -> Batch:
        """Return the padded inputs, the labels and the weights of ``rows``."""
        padded = [pad_sequences(sequences, rows, network) for sequences in self.inputs]
        device = padded[0].values.device
        # A network with a single input takes it without a list.
        inputs: PaddedSequences | list[PaddedSequences]
        inputs = padded[0] if len(padded) == 1 else padded
        labels = as_tensor(self.labels[rows], device)
        return inputs, labels, as_tensor(self._normalized_weights[rows], device)

    @cached_property
    def _normalized_weights(self) -> np.ndarray:
        mean_weight = self.weights[self.weights > 0].mean()
        return np.asarray(self.weights / mean_weight, np.float32)


def compute_cross_entropy(
    logits: Tensor, labels: Tensor, weights: Tensor, mean_size: float
) -> Tensor:
    """Return the weighted cross-entropy of a batch."""
    losses = nn.functional.cross_entropy(logits, labels, reduction="none")
    return sum_weighted_losses(losses, weights, mean_size)
