"""A larger sample of encoded rows, from which the trends of dates are continued.

A forecast rests on each series' latest rows, of which the first sample has few.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from skdigest._base.partitions import PartitionedTable, Rows, draw_uniforms
from skdigest._inputs import find_isolated_dates
from skdigest.additive._fit.partitions.reading import BoostingRows, RowReader
from skdigest.additive._fit.training import BinnedFeatures
from skdigest.additive._target import Target

# Memory bounds: relative to the first sample, and on the number of codes.
MAX_SIZE_RATIO = 8
MAX_CODES = 2**24
MAX_PROBABILITY = 0.5


class RowParts(NamedTuple):
    """The sampled rows of consecutive chunks."""

    parts: list[BoostingRows]

    def merge_with(self, other: "RowParts") -> "RowParts":
        """Return these rows followed by those of ``other``."""
        return RowParts(self.parts + other.parts)


def sample_history(
    table: PartitionedTable,
    reader: RowReader,
    binned: BinnedFeatures,
    codes: np.ndarray,
    target: Target,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Target]:
    """Return more rows like the sample's ``codes`` and ``target``, given a date."""
    n_rows = min(
        MAX_SIZE_RATIO * len(codes),
        MAX_CODES / codes.shape[1],
        MAX_PROBABILITY * table.n_rows,
    )
    if not binned.free_dates or n_rows <= len(codes):
        return codes, target
    seed = rng.integers(2**64, dtype=np.uint64)
    draw_rows = partial(_draw_rows, reader, n_rows / table.n_rows, seed)
    parts = table.reduce_rows(draw_rows).parts
    codes = np.concatenate([part.original.codes for part in parts])
    target = target._replace(
        y=np.concatenate([part.y for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
        original_y=np.concatenate([part.original.y for part in parts]),
        original_weights=np.concatenate([part.original.weights for part in parts]),
        offset=None,
    )
    keep_mask = target.weights > 0
    for date in binned.free_dates:
        # An isolated date without a bin of its own would extend the training period.
        isolated_dates = find_isolated_dates(codes[:, date])
        unbinned = np.setdiff1d(isolated_dates, binned.special_values.get(date, ()))
        keep_mask &= ~np.isin(codes[:, date], unbinned)
    return codes[keep_mask], target.select_rows(keep_mask)


def _draw_rows(
    reader: RowReader, probability: float, seed: np.uint64, rows: Rows
) -> RowParts:
    is_sampled = draw_uniforms(rows.indices, seed) < probability
    sampled_rows = reader.read_rows(rows.select_rows(is_sampled))
    return RowParts([] if sampled_rows is None else [sampled_rows])
