"""Padded batches of sequences of similar length, for training and for inference."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skdigest._inputs import Ragged
from skdigest._training.batches import Batch
from skdigest._training.inference import prepare_inference
from skdigest._training.tensors import as_tensor
from skdigest.nn.sequences import mask_real_steps

# Memory bounds: the padded steps and the rows of one inference pass.
STEPS_PER_PASS = 8192
ROWS_PER_PASS = 2048
# A memory bound: a training batch has at most this many steps times ``batch_size``.
STEPS_PER_ROW = 512
# A step is about as much work as this many values of a table.
VALUES_PER_STEP = 8


@dataclass(frozen=True)
class PaddedSequences:
    """Sequences as one tensor of shape (batch, time, ...), right-padded with zeros."""

    values: Tensor
    lengths: Tensor

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def mask(self) -> Tensor:
        """True for the steps that are not padding; shape (batch, time)."""
        return mask_real_steps(self.lengths, self.values.shape[1])


def pad_sequences(
    sequences: Ragged, rows: np.ndarray, network: nn.Module
) -> PaddedSequences:
    """Pad the selected ``rows``, on the device and in the dtype of ``network``."""
    weight = next(network.parameters())
    values = as_tensor(sequences.pad_rows(rows), weight.device)
    dtype = weight.dtype if values.is_floating_point() else torch.long
    lengths = as_tensor(sequences.lengths[rows], weight.device)
    return PaddedSequences(values.to(dtype), lengths)


def shift_right(values: Tensor) -> Tensor:
    """Shift a (batch, time, ...) tensor by one step; the first step becomes zero."""
    return torch.cat([torch.zeros_like(values[:, :1]), values[:, :-1]], dim=1)


def group_by_length(
    lengths: np.ndarray, max_steps: float, max_rows: int = ROWS_PER_PASS
) -> list[np.ndarray]:
    """Split the rows, longest first, into groups of bounded padded size."""
    order = np.argsort(-lengths, kind="stable")
    groups = []
    start = 0
    while start < len(order):
        padded_length = max(lengths[order[start]], 1)
        n_rows = min(max(int(max_steps // padded_length), 1), max_rows)
        groups.append(order[start : start + n_rows])
        start += n_rows
    return groups


def compute_pair_lengths(
    source_lengths: np.ndarray, target_lengths: np.ndarray
) -> np.ndarray:
    """Return the length by which each source-target pair is batched."""
    return np.maximum(target_lengths, source_lengths // 4)


class LengthBatches:
    """Training batches of similar length; ``rng`` regroups them in each epoch.

    ``make_batch`` builds the batch for a subset of ``rows``. With ``per_step``, the
    batches have about equal numbers of steps, and otherwise of rows.
    """

    def __init__(
        self,
        make_batch: Callable[[np.ndarray], Batch],
        lengths: np.ndarray,
        rows: np.ndarray,
        batch_size: int,
        rng: np.random.Generator | None,
        *,
        per_step: bool = False,
    ) -> None:
        self.make_batch = make_batch
        self.rows = rows
        self.lengths = lengths[rows]
        self.rng = rng
        if per_step:
            max_steps = batch_size * max(self.lengths.mean(), 1)
            self.groups = group_by_length(self.lengths, max_steps)
            n_loss_terms = self.lengths.sum()
        else:
            max_steps = batch_size * STEPS_PER_ROW
            self.groups = group_by_length(self.lengths, max_steps, max_rows=batch_size)
            n_loss_terms = len(rows)
        # Each batch's summed loss is divided by this, so a small batch has less weight.
        self.mean_size = max(n_loss_terms, 1) / len(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Batch]:
        groups = self.groups
        if self.rng is not None:
            jittered_lengths = self.lengths * self.rng.uniform(0.9, 1.1, len(self.rows))
            group_ends = np.cumsum([len(group) for group in groups])
            groups = np.split(np.argsort(-jittered_lengths), group_ends[:-1])
            groups = [groups[i] for i in self.rng.permutation(len(groups))]
        for group in groups:
            yield *self.make_batch(self.rows[group]), self.mean_size


def iterate_padded_batches(
    network: nn.Module,
    inputs: Sequence[Ragged],
    max_steps: int = STEPS_PER_PASS,
    max_rows: int = ROWS_PER_PASS,
) -> Iterator[tuple[np.ndarray, list[PaddedSequences]]]:
    """Yield the row indices of each inference pass, and those rows of each input."""
    total_lengths = np.sum([sequences.lengths for sequences in inputs], axis=0)
    for rows in group_by_length(total_lengths, max_steps, max_rows):
        yield rows, [pad_sequences(sequences, rows, network) for sequences in inputs]


def prepare_sequence_inference(
    network: nn.Module, n_steps: int
) -> AbstractContextManager[None]:
    """Return the context for the passes over ``n_steps`` steps in total."""
    return prepare_inference(network, VALUES_PER_STEP * n_steps)


def apply_in_batches(
    function: Callable[..., Any],
    network: nn.Module,
    inputs: Sequence[Ragged],
    max_steps: int = STEPS_PER_PASS,
    max_rows: int = ROWS_PER_PASS,
) -> list[Any]:
    """Return each row's result of ``function(*padded_inputs)``, in input order."""
    results: dict[int, Any] = {}
    batches = iterate_padded_batches(network, inputs, max_steps, max_rows)
    with prepare_sequence_inference(network, len(inputs[0].values)):
        for rows, padded in batches:
            outputs = function(*padded)
            if isinstance(outputs, Tensor):
                outputs = outputs.cpu().numpy()
            results.update(zip(rows.tolist(), outputs, strict=True))
    return [results[row] for row in range(len(results))]
