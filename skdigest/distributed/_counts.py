"""Count a table's rows and values, to find those that a uniform sample would miss."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# Twice the number of categories that a GA2M can tell apart.
MAX_LEVELS = 2**16
# The values of a numeric column are counted if its first rows have few distinct ones.
N_PROBE_ROWS = 1000
MAX_PROBE_VALUES = 20
# The number of the smallest, and of the largest, targets that every sample has.
N_EXTREME_TARGETS = 64


class ColumnCounts(NamedTuple):
    """The number of missing cells, and those of the most frequent values."""

    n_missing: int
    levels: pd.Series

    @classmethod
    def from_column(cls, column: pd.Series, has_levels: bool) -> "ColumnCounts":
        """Count a column. Without ``has_levels``, skip the values if they are many."""
        n_missing = int(column.isna().sum())
        if not has_levels and column.iloc[:N_PROBE_ROWS].nunique() > MAX_PROBE_VALUES:
            column = column.iloc[:0]
        return cls(n_missing, _select_frequent_levels(column.value_counts(sort=False)))

    def merge_with(self, other: "ColumnCounts") -> "ColumnCounts":
        """Return the counts of both; they are lower bounds beyond ``MAX_LEVELS``."""
        totals = pd.concat([self.levels, other.levels]).groupby(level=0, sort=False)
        levels = _select_frequent_levels(totals.sum())
        return ColumnCounts(self.n_missing + other.n_missing, levels)


class TableCounts(NamedTuple):
    """Each partition's row count, each column's counts, and the extreme targets."""

    partition_sizes: list[int]
    columns: dict[Hashable, ColumnCounts]
    extreme_targets: np.ndarray

    def merge_with(self, other: "TableCounts") -> "TableCounts":
        """Return the counts of these partitions followed by those of ``other``."""
        columns = {
            name: counts.merge_with(other.columns[name])
            for name, counts in self.columns.items()
        }
        targets = np.append(self.extreme_targets, other.extreme_targets)
        sizes = self.partition_sizes + other.partition_sizes
        return TableCounts(sizes, columns, _select_extremes(targets))


def count_partition(
    partition: pd.DataFrame,
    _: Any,
    *,
    columns: Collection[Hashable],
    level_columns: Collection[Hashable],
    target: Hashable | None,
) -> TableCounts:
    """Count ``columns``, of which ``level_columns`` may be categorical."""
    if partition.empty:  # it may have no columns either
        partition = pd.DataFrame(columns=list(columns))
    column_counts = {
        name: ColumnCounts.from_column(partition[name], name in level_columns)
        for name in columns
    }
    targets = np.empty(0) if target is None else read_numbers(partition[target])
    extreme_targets = _select_extremes(targets[~np.isnan(targets)])
    return TableCounts([len(partition)], column_counts, extreme_targets)


def read_numbers(column: pd.Series) -> np.ndarray:
    """Return a column as floats; NaN for every row unless it holds numbers."""
    column = column.infer_objects()
    if column.dtype.kind not in "iuf":
        return np.full(len(column), np.nan)
    return np.asarray(column.to_numpy(float, na_value=np.nan))


def _select_frequent_levels(counts: pd.Series) -> pd.Series:
    """Return the largest positive counts in descending order, with an object index."""
    counts = counts[counts > 0].astype(np.int64)
    counts = counts.sort_values(ascending=False, kind="stable").iloc[:MAX_LEVELS]
    return counts.set_axis(counts.index.astype(object))


def _select_extremes(values: np.ndarray) -> np.ndarray:
    """Return the ``N_EXTREME_TARGETS`` values at each end, in ascending order."""
    inner = slice(N_EXTREME_TARGETS, -N_EXTREME_TARGETS)
    return np.delete(np.sort(values), inner)
