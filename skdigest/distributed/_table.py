"""A Dask frame as a ``PartitionedTable``."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skdigest._base.partitions import AnySummary, PartitionedTable, Rows, Sample
from skdigest._inputs import as_level
from skdigest.distributed._graphs import import_dask, merge_summaries, reduce_partitions
from skdigest.distributed._sampling import SamplingDesign

# Bounds the memory of a task beyond that of its partition.
CHUNK_ROWS = 2**17


@dataclass(frozen=True)
class ColumnRoles:
    """The names of the columns of X, and of those that hold the other arguments."""

    features: list[Hashable]
    target: Hashable | None
    sample_weight: Hashable | None
    groups: Hashable | None

    def split_frame(self, frame: pd.DataFrame, indices: np.ndarray) -> Rows:
        """Return the rows of ``frame``, whose ``indices`` are those in the table."""
        frame = frame.reset_index(drop=True)
        weights = np.ones(len(frame))
        if self.sample_weight is not None:
            weights = frame[self.sample_weight].to_numpy(float, na_value=np.nan)
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise ValueError(
                    f"sample_weight names the column {self.sample_weight!r}, which "
                    "must hold a finite number >= 0 in every row."
                )
        return Rows(
            X=frame[self.features],
            y=None if self.target is None else frame[self.target],
            weights=weights,
            groups=None if self.groups is None else _hash_groups(frame[self.groups]),
            indices=indices,
        )


class SampleParts(NamedTuple):
    """For each of the two samples, the frames, indices and counts of its chunks."""

    samples: list[list[tuple[pd.DataFrame, np.ndarray, np.ndarray]]]

    def merge_with(self, other: "SampleParts") -> "SampleParts":
        """Return these chunks followed by those of ``other``."""
        pairs = zip(self.samples, other.samples, strict=True)
        return SampleParts([first + second for first, second in pairs])


class DaskTable(PartitionedTable):
    """Reads delayed partitions anew in each pass, so that none must stay in memory."""

    def __init__(
        self,
        partitions: list[Any],
        partition_sizes: list[int],
        roles: ColumnRoles,
        design: SamplingDesign,
    ) -> None:
        self.n_rows = sum(partition_sizes)
        self._roles = roles
        is_used = np.array(partition_sizes) > 0
        self._partitions = [partitions[index] for index in np.flatnonzero(is_used)]
        self._first_indices = np.cumsum([0, *partition_sizes[:-1]])[is_used].tolist()
        parts = self._reduce_chunks(partial(_draw_samples, design))
        self.sample, self.validation_sample = map(self._assemble_sample, parts.samples)

    def reduce_rows(self, summarize: Callable[[Rows], AnySummary]) -> AnySummary:
        return self._reduce_chunks(partial(_summarize_rows, summarize, self._roles))

    def _reduce_chunks(
        self, summarize: Callable[[pd.DataFrame, np.ndarray], AnySummary]
    ) -> AnySummary:
        summary: AnySummary = reduce_partitions(
            partial(_summarize_partition, summarize),
            self._partitions,
            self._first_indices,
        )
        return summary

    def _assemble_sample(
        self, chunks: list[tuple[pd.DataFrame, np.ndarray, np.ndarray]]
    ) -> Sample:
        frames, indices, counts = zip(*chunks, strict=True)
        rows = self._roles.split_frame(
            concatenate_frames(list(frames)), np.concatenate(indices)
        )
        return Sample(rows, np.concatenate(counts))


def concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Stack frames whose dtypes may differ; a part without values sets no dtype."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    columns = {}
    for name in frames[0].columns:
        parts = [frame[name].reset_index(drop=True) for frame in frames]
        lengths = np.cumsum([0, *map(len, parts)])
        observed = [
            part.set_axis(part.index + start)
            for part, start in zip(parts, lengths, strict=False)
            if part.notna().any()
        ] or parts[:1]
        if all(part.dtype == "category" and not part.cat.ordered for part in observed):
            # pandas would return objects if the categories differ.
            column = pd.concat([part.astype(object) for part in observed])
            column = column.astype("category")
        else:
            column = pd.concat(observed)
        columns[name] = column.reindex(range(lengths[-1]))
    return pd.DataFrame(columns)


def collect_partitions(partitions: list[Any]) -> pd.DataFrame:
    """Return the rows of all delayed partitions as one frame."""
    return concatenate_frames(list(import_dask().compute(*partitions)))


def _summarize_partition(
    summarize: Callable[[pd.DataFrame, np.ndarray], AnySummary],
    partition: pd.DataFrame,
    first_index: int,
) -> AnySummary | None:
    indices = first_index + np.arange(len(partition))
    chunks = [
        slice(start, start + CHUNK_ROWS) for start in range(0, len(indices), CHUNK_ROWS)
    ]
    return merge_summaries(
        summarize(partition.iloc[chunk], indices[chunk]) for chunk in chunks
    )


def _summarize_rows(
    summarize: Callable[[Rows], AnySummary],
    roles: ColumnRoles,
    chunk: pd.DataFrame,
    indices: np.ndarray,
) -> AnySummary:
    return summarize(roles.split_frame(chunk, indices))


def _draw_samples(
    design: SamplingDesign, chunk: pd.DataFrame, indices: np.ndarray
) -> SampleParts:
    """Return a chunk's part of the two samples."""
    samples = []
    for counts in design.draw_counts(chunk, indices):
        selected = np.flatnonzero(counts)
        samples.append([(chunk.iloc[selected], indices[selected], counts[selected])])
    return SampleParts(samples)


def _hash_groups(column: pd.Series) -> np.ndarray:
    """Return a hash of each row's group, which is the same for 1, 1.0 and "1"."""
    value_indices, values = pd.factorize(column, use_na_sentinel=False)
    names = [as_level(value) for value in values.tolist()]
    if None in names:
        raise ValueError(
            f"groups names the column {column.name!r}, which has missing values. Give "
            "every row a group."
        )
    return np.asarray(pd.util.hash_array(np.array(names, object))[value_indices])
