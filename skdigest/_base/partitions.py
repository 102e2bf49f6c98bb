"""The interface between estimators and a table that no process holds completely."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import pandas as pd


class Rows(NamedTuple):
    """Some rows of a partitioned table.

    ``X`` is a pandas frame, and ``y`` a series or None. ``groups`` holds a 64-bit hash
    of each row's group, and ``indices`` each row's index in the complete table.
    """

    X: Any
    y: Any
    weights: np.ndarray
    groups: np.ndarray | None
    indices: np.ndarray

    def select_rows(self, mask: np.ndarray) -> "Rows":
        """Return the rows that ``mask`` selects, without a copy if that is all."""
        if mask.all():
            return self
        return Rows(
            X=self.X[mask],
            y=None if self.y is None else self.y[mask],
            weights=self.weights[mask],
            groups=None if self.groups is None else self.groups[mask],
            indices=self.indices[mask],
        )


class Sample(NamedTuple):
    """Random rows in table order; ``counts`` is the inverse of their probability."""

    rows: Rows
    counts: np.ndarray

    @property
    def weighted_rows(self) -> Rows:
        """The rows, with weights under which they represent the complete table."""
        return self.rows._replace(weights=self.rows.weights * self.counts)


class Summary(Protocol):
    """A statistic of some rows, from which that of more rows can be computed."""

    def merge_with(self, other: Self) -> Self:
        """Return the statistic of these rows followed by those of ``other``."""


AnySummary = TypeVar("AnySummary", bound=Summary)


class PartitionedTable(ABC):
    """Two samples of a table, and passes over all of its rows.

    ``sample`` has every class, the extreme targets, and extra rows of rare values.
    ``validation_sample`` shares with it only the few rows that every sample must have.
    """

    n_rows: int
    sample: Sample
    validation_sample: Sample

    @abstractmethod
    def reduce_rows(self, summarize: Callable[[Rows], AnySummary]) -> AnySummary:
        """Summarise non-empty chunks of rows, and merge the results in a fixed order.

        ``summarize`` is pickled, and may be called more than once for a chunk.
        """


@runtime_checkable
class SupportsPartitions(Protocol):
    """An estimator that ``skdigest.distributed.fit_partitions`` can fit."""

    def _check_partition_support(self) -> None:
        """Raise a ``ValueError`` that names any parameter that needs all rows."""

    def _fit_partitions(self, table: PartitionedTable) -> Self:
        """Like ``fit``, for the rows of ``table``."""


def draw_uniforms(keys: np.ndarray, seed: np.uint64) -> np.ndarray:
    """Return a pseudo-random number in [0, 1) that depends only on each integer key."""
    hashes = pd.util.hash_array(keys.astype(np.uint64) ^ seed)
    return np.asarray((hashes >> np.uint64(11)) / 2**53)


def has_dependent_rows(estimator: Any) -> bool:
    """Return whether an estimator declares that a row's output depends on others."""
    return bool(getattr(estimator, "_has_dependent_rows", False))
