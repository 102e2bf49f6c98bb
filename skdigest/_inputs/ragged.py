"""Rows of unequal length, stored contiguously."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """Row i is ``values[starts[i]:starts[i + 1]]``: word ids, or frames."""

    values: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: Iterable[int]) -> "Ragged":
        """Split ``values`` into rows of the given lengths."""
        return cls(values, np.cumsum([0, *lengths]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of values in each row."""
        return np.diff(self.starts)

    def filter_values(self, keep_mask: np.ndarray) -> "Ragged":
        """Return the rows without the values outside ``keep_mask``."""
        indices = np.flatnonzero(keep_mask)
        return Ragged(self.values[indices], indices.searchsorted(self.starts))

    def sketch_rows(self) -> np.ndarray:
        """Return weighted sums of shape (n_rows, 8), for ``find_duplicates``."""
        rows = np.repeat(np.arange(len(self)), self.lengths)
        steps = np.arange(len(rows)) - self.starts[rows]
        frames = np.nan_to_num(self.values.reshape(len(rows), -1), nan=np.e)
        values = (frames * np.sqrt(np.arange(frames.shape[1]) + np.pi)).sum(axis=1)
        # Each column sums every eighth step, so that short rows stay likely repeats.
        cells = 8 * rows + steps % 8
        sums = np.bincount(cells, values * np.sqrt(steps + np.pi), 8 * len(self))
        return sums.reshape(-1, 8)

    def pad_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return some rows as one array of at least one step, padded with 0."""
        lengths = self.lengths[rows]
        steps = np.arange(max(lengths.max(), 1))
        is_valid = steps < lengths[:, None]
        padded = np.zeros((*is_valid.shape, *self.values.shape[1:]), self.values.dtype)
        padded[is_valid] = self.values[(self.starts[rows, None] + steps)[is_valid]]
        return padded
