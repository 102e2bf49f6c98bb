"""Draw two samples of a table, in which rare values have a higher probability.

A stratum is a column's missing cells, those that differ from its most frequent value,
or those of one value. A row's probability is the largest among its strata.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from skdigest._base.partitions import draw_uniforms
from skdigest.distributed._counts import (
    N_EXTREME_TARGETS,
    ColumnCounts,
    TableCounts,
    read_numbers,
)

# A feature's stratum gets this many rows, if the sample at most doubles by that.
FEATURE_QUOTA = 100
# The target's strata add at most this fraction to the sample.
TARGET_BUDGET_FRACTION = 0.5
# A target with more distinct values has no stratum for each.
MAX_CLASSES = 1000
# Every sample has all rows of a smaller class.
MIN_CLASS_ROWS = 20
# These leave rows of every other stratum to the validation sample.
MAX_BASE_PROBABILITY = 0.5
MAX_PROBABILITY = 0.75
# The size of the validation sample, relative to that of the training sample.
VALIDATION_RATIO = 0.5


class ColumnStrata(NamedTuple):
    """A number for the missing cells, for each of some values, and for the others.

    The first of ``levels`` is the most frequent value, and ``non_modal`` applies to
    every other value, also to the listed ones.
    """

    missing: float
    non_modal: float
    levels: pd.Series

    @classmethod
    def from_counts(cls, counts: ColumnCounts, n_rows: int, min_count: int) -> Self:
        """Return the sizes of the strata, for the values with ``min_count`` rows."""
        n_modal = counts.levels.iloc[:1].sum()
        is_listed = counts.levels >= min(min_count, n_modal)
        n_non_modal = n_rows - counts.n_missing - n_modal
        return cls(counts.n_missing, n_non_modal, counts.levels[is_listed])

    def to_array(self) -> np.ndarray:
        """Return all numbers."""
        return np.append([self.missing, self.non_modal], self.levels)

    def replace_numbers(self, values: np.ndarray) -> "ColumnStrata":
        """Return the same strata with ``values`` in the order of ``to_array``."""
        levels = pd.Series(values[2:], self.levels.index)
        return ColumnStrata(values[0], values[1], levels)

    def look_up_rows(self, column: pd.Series) -> np.ndarray:
        """Return the largest number among each row's strata."""
        if self.levels.empty:
            return np.where(column.isna(), self.missing, self.non_modal)
        value_indices, values = pd.factorize(column)  # -1 for a missing cell
        positions = self.levels.index.get_indexer(values.astype(object))
        by_value = np.append(self.levels, 0)[positions]
        by_value = np.maximum(by_value, self.non_modal * (positions != 0))
        return np.asarray(np.append(by_value, self.missing)[value_indices])


@dataclass(frozen=True)
class SamplingDesign:
    """The probabilities with which rows enter the training sample.

    ``tails`` has, for the lower and upper tail of a numeric ``target``, the bound at
    which it starts and its probability.
    """

    seed: np.uint64
    base_probability: float
    strata: dict[Hashable, ColumnStrata]
    target: Hashable | None
    tails: list[tuple[float, float]]

    @classmethod
    def from_counts(
        cls,
        counts: TableCounts,
        target: Hashable | None,
        sample_size: int,
        rng: np.random.Generator,
    ) -> Self:
        """Return a design of ``sample_size`` uniform rows, plus those of the strata."""
        n_rows = sum(counts.partition_sizes)
        base_probability = min(sample_size / n_rows, MAX_BASE_PROBABILITY)
        # A value that occurs once is never a category of a model.
        feature_sizes = {
            name: ColumnStrata.from_counts(column, n_rows, min_count=2)
            for name, column in counts.columns.items()
            if name != target
        }
        strata = _allocate_rows(
            feature_sizes, FEATURE_QUOTA, sample_size, base_probability
        )
        tails = []
        if target is not None:
            strata[target] = _allocate_target_rows(
                counts.columns[target], n_rows, sample_size, base_probability
            )
            tails = _find_tails(counts.extreme_targets, counts.columns[target])
        strata = {
            name: column
            for name, column in strata.items()
            if column.to_array().max() > base_probability
        }
        seed = rng.integers(2**64, dtype=np.uint64)
        return cls(seed, base_probability, strata, target, tails)

    def draw_counts(
        self, partition: pd.DataFrame, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each sample, how many rows each row represents; 0 if absent.

        The draw depends on ``indices``, the rows' indices in the complete table, and
        not on the boundaries of the partitions.
        """
        uniforms = draw_uniforms(indices, self.seed)
        training = self._compute_probabilities(partition)
        validation = np.minimum(VALIDATION_RATIO * training, 1 - MAX_PROBABILITY)
        validation[training == 1] = 1
        training_counts = (uniforms < training) / training
        validation_counts = (uniforms >= 1 - validation) / validation
        return training_counts, validation_counts

    def _compute_probabilities(self, partition: pd.DataFrame) -> np.ndarray:
        probabilities = np.full(len(partition), self.base_probability)
        for name, strata in self.strata.items():
            probabilities = np.maximum(
                probabilities, strata.look_up_rows(partition[name])
            )
        if self.tails:
            targets = read_numbers(partition[self.target])
            for sign, (bound, probability) in zip((-1, 1), self.tails, strict=True):
                is_in_tail = sign * targets >= sign * bound
                probabilities = np.maximum(probabilities, probability * is_in_tail)
                probabilities[sign * targets > sign * bound] = 1
        return probabilities


def _allocate_rows(
    sizes: Mapping[Hashable, ColumnStrata],
    quota: float,
    budget: float,
    base_probability: float,
) -> dict[Hashable, ColumnStrata]:
    """Return probabilities that give each stratum ``quota`` rows, or as many as fit."""
    arrays = {name: strata.to_array() for name, strata in sizes.items()}
    all_sizes = np.concatenate([np.empty(0), *arrays.values()])

    def compute_probabilities(stratum_sizes: np.ndarray) -> np.ndarray:
        probabilities = np.minimum(quota / stratum_sizes.clip(1), MAX_PROBABILITY)
        return np.asarray(probabilities * (stratum_sizes > 0))

    def count_extra_rows() -> float:
        extra_probabilities = compute_probabilities(all_sizes) - base_probability
        return float(extra_probabilities.clip(0) @ all_sizes)

    while count_extra_rows() > budget:
        quota *= 0.9
    return {
        name: sizes[name].replace_numbers(compute_probabilities(array))
        for name, array in arrays.items()
    }


def _allocate_target_rows(
    counts: ColumnCounts, n_rows: int, sample_size: int, base_probability: float
) -> ColumnStrata:
    """Return probabilities that balance the target's classes, as far as they fit."""
    has_classes = len(counts.levels) <= MAX_CLASSES
    sizes = ColumnStrata.from_counts(counts, n_rows, 1 if has_classes else n_rows)
    n_strata = np.count_nonzero(sizes.to_array())
    budget = TARGET_BUDGET_FRACTION * sample_size
    (strata,) = _allocate_rows(
        {"target": sizes}, sample_size / n_strata, budget, base_probability
    ).values()
    probabilities = strata.to_array()
    stratum_sizes = sizes.to_array()
    # An expected number of rows keeps a class in the sample, whatever the budget.
    minimums = np.minimum(MIN_CLASS_ROWS / stratum_sizes.clip(1), MAX_PROBABILITY)
    minimums[stratum_sizes < MIN_CLASS_ROWS] = 1
    return strata.replace_numbers(
        np.maximum(probabilities, minimums * (stratum_sizes > 0))
    )


def _find_tails(
    extreme_targets: np.ndarray, counts: ColumnCounts
) -> list[tuple[float, float]]:
    """Return each tail's innermost value, and the probability of its rows.

    A target whose values have their own strata needs no tails.
    """
    has_numbers = len(extreme_targets) == 2 * N_EXTREME_TARGETS
    if len(counts.levels) <= MAX_CLASSES or not has_numbers:
        return []
    tails = []
    for bound in extreme_targets[[N_EXTREME_TARGETS - 1, N_EXTREME_TARGETS]].tolist():
        n_ties = counts.levels[counts.levels.index == bound].sum()
        tails.append((bound, min(N_EXTREME_TARGETS / max(n_ties, 1), MAX_PROBABILITY)))
    return tails
