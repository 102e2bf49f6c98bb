"""Run a trained network over independent rows, and collect its predictions."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skdigest._base.arrays import CHUNK_ROWS
from skdigest._base.progress import track_progress
from skdigest._training.inference import prepare_inference
from skdigest.impute._core.quantiles import N_PACKED_COLUMNS
from skdigest.impute._core.windows import WindowedSeries

# A memory bound on one prediction pass.
CELLS_PER_PASS = 2**16
# Far above float64's rounding errors, and far below any imputation error.
OUTPUT_RESOLUTION = 2.0**-20


class PredictionBlock(NamedTuple):
    """Flat indices into the channels, and their packed ``PredictedQuantiles``."""

    cells: np.ndarray
    packed: np.ndarray


def predict_blocks(
    network: nn.Module, data: WindowedSeries, verbose: Any
) -> Iterator[PredictionBlock]:
    """Yield predictions for the missing cells, block by block."""
    block_rows = max(min(CELLS_PER_PASS // data.n_channels, CHUNK_ROWS), 4)
    blocks = data.values[:-1].split(block_rows)
    with track_progress(verbose, "Imputing", len(blocks), "batch") as update_progress:
        for index, block in enumerate(blocks):
            cells = block.isnan().flatten().nonzero()[:, 0]
            if len(cells):
                cells += index * block_rows * data.n_channels
                packed = predict_cells(network, data, cells)
                yield PredictionBlock(cells.cpu().numpy(), packed.cpu().numpy())
            update_progress()


def concatenate_blocks(blocks: Iterable[PredictionBlock]) -> PredictionBlock:
    """Return the blocks as one, which is empty if there are none."""
    empty = PredictionBlock(np.zeros(0, int), np.zeros((0, N_PACKED_COLUMNS)))
    cells, packed = zip(empty, *blocks, strict=True)
    return PredictionBlock(np.concatenate(cells), np.concatenate(packed))


@torch.no_grad()
def predict_cells(network: nn.Module, data: WindowedSeries, cells: Tensor) -> Tensor:
    """Return packed ``PredictedQuantiles`` for cells of windows of one step."""
    if not len(cells):
        return data.values.new_zeros(0, N_PACKED_COLUMNS)
    rows, window_indices = (cells // data.n_channels).unique(return_inverse=True)
    windows, _ = data.extract_windows(rows)
    batch_cells = window_indices * data.n_channels + cells % data.n_channels
    with prepare_inference(network, windows.inner.numel()):
        packed: Tensor = network((windows, batch_cells))
    # Round, because the last bits of a matrix product depend on its other rows.
    packed[:, 1:] = (packed[:, 1:] / OUTPUT_RESOLUTION).round() * OUTPUT_RESOLUTION
    return packed
