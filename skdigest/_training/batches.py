"""Sources of batches. A batch is a tuple: the module's input, then the loss's."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from skdigest._training.tensors import as_tensor

Batch = tuple[Any, ...]


class Batches(Protocol):
    """A sized iterable; each iteration over it yields the batches of one epoch."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Batch]: ...


def draw_rows(
    rows: torch.Tensor, size: int, generator: torch.Generator
) -> torch.Tensor:
    """Return ``size`` of the rows, drawn with replacement."""
    indices = torch.randint(len(rows), (size,), generator=generator, device=rows.device)
    return rows[indices]


class RowBatches:
    """Batches of the rows of ``arrays``, reshuffled each epoch if ``shuffle`` is set.

    The rows stay on the generator's device if they fit in its memory. Otherwise they
    stay on the CPU, and each batch is copied.

    The first epoch has each row once, in batches whose sizes differ by at most one.
    Later shuffled epochs repeat a few rows, so that all batches have one shape.
    """

    def __init__(
        self,
        arrays: tuple[np.ndarray, ...],
        batch_size: int,
        generator: torch.Generator,
        *,
        shuffle: bool = True,
    ) -> None:
        self.generator = generator
        self.shuffle = shuffle
        n_bytes = sum(array.nbytes for array in arrays)
        self.streaming = not _fits_in_memory(n_bytes, generator.device)
        self.data_device = torch.device("cpu") if self.streaming else generator.device
        self.tensors = [as_tensor(array, self.data_device) for array in arrays]
        self.n_rows = len(arrays[0])
        self.n_batches = math.ceil(self.n_rows / batch_size)
        self.n_repeated_rows = 0

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Batch]:
        device = self.generator.device
        if self.shuffle:
            order = torch.randperm(self.n_rows, generator=self.generator, device=device)
            order = torch.cat([order, order[: self.n_repeated_rows]])
            self.n_repeated_rows = -self.n_rows % self.n_batches
        else:
            order = torch.arange(self.n_rows)
        # Equal sizes: a small last batch would get a full step with a noisy gradient.
        for indices in order.to(self.data_device).tensor_split(self.n_batches):
            batch = [tensor.index_select(0, indices) for tensor in self.tensors]
            if self.streaming:
                batch = [tensor.to(device, non_blocking=True) for tensor in batch]
            yield tuple(batch)


@dataclass
class DrawnBatches:
    """``n_batches`` results of ``draw_batch`` per epoch, ``n_remaining`` in total."""

    draw_batch: Callable[[], Batch]
    n_batches: int
    n_remaining: int

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(min(self.n_batches, self.n_remaining)):
            self.n_remaining -= 1
            yield self.draw_batch()


def _fits_in_memory(n_bytes: int, device: torch.device) -> bool:
    if device.type == "cpu":
        return True
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return n_bytes < free_bytes / 2
