"""Cover series with overlapping windows, and blend the windows' predictions.

Windows are cross-faded where they overlap, which avoids discontinuities. A causal
network uses the earlier one alone, whose start does not depend on later rows.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import Parallel, delayed

from skdigest._base.progress import track_progress
from skdigest.impute._core.inference import CELLS_PER_PASS, PredictionBlock
from skdigest.impute._core.quantiles import N_PACKED_COLUMNS
from skdigest.impute._series.compiled_network import (
    CompiledNetwork,
    SortedSeries,
    WindowBounds,
)
from skdigest.impute._series.window_kernels import add_weighted_rows, find_outer_rows

# The cells of the windows in one forward pass, whose arrays then stay in the cache.
CELLS_PER_BATCH = 2**12


class WindowCoverage(NamedTuple):
    """The starts of the two windows of some rows, and the later one's weight."""

    earlier: np.ndarray
    later: np.ndarray
    weights: np.ndarray


class _Contributions(NamedTuple):
    """Pairs of a cell's index and a window's start, with the pairs' weights."""

    indices: np.ndarray
    starts: np.ndarray
    weights: np.ndarray


def cover_rows(
    rows: np.ndarray, series: np.ndarray, n_steps: int, stride: int, causal: bool
) -> WindowCoverage:
    """Return the windows from which ``rows`` are predicted."""
    series_starts = series.searchsorted(series[rows], "left")
    offsets = (rows - series_starts) % stride
    later = rows - offsets
    overlap = min(n_steps - stride, stride) or 1
    # The earlier window ends where the overlap does.
    earlier = np.maximum(later + overlap - n_steps, series_starts)
    if causal:
        return WindowCoverage(earlier, earlier, np.ones(len(rows)))
    series_stops = series.searchsorted(series[rows], "right")
    last_starts = np.maximum(series_stops - n_steps, series_starts)
    earlier = np.minimum(earlier, last_starts)
    later = np.minimum(later, last_starts)
    earlier = np.where(offsets < overlap, earlier, later)
    weights = np.where(earlier == later, 1.0, (offsets + 0.5) / overlap)
    return WindowCoverage(earlier, later, weights)


def predict_series_blocks(
    network: CompiledNetwork,
    data: SortedSeries,
    is_requested: np.ndarray,
    *,
    needs_widths: bool = True,
    verbose: Any = False,
) -> Iterator[PredictionBlock]:
    """Yield predictions for the missing cells in the mask ``is_requested``."""
    rows = np.flatnonzero(is_requested.any(axis=1))
    if not len(rows):
        return
    data = SortedSeries(*map(np.ascontiguousarray, data))
    n_channels = is_requested.shape[1]
    coverage = cover_rows(
        rows, data.series, network.n_steps, network.stride, network.causal
    )
    is_start = np.zeros(len(is_requested), bool)
    is_start[coverage.earlier] = True
    is_start[coverage.later] = True
    bounds = _find_bounds(network, data, is_start.nonzero()[0])
    block_rows = max(CELLS_PER_PASS // n_channels, 4 * network.n_steps)

    def predict_block(start: int) -> PredictionBlock:
        indices, channels = is_requested[rows[start : start + block_rows]].nonzero()
        indices += start
        cells = rows[indices] * n_channels + channels
        earlier, later, weights = (field[indices] for field in coverage)
        has_two = np.flatnonzero(earlier != later)
        packed = _blend_windows(
            network,
            data,
            bounds,
            cells,
            _Contributions(
                indices=np.concatenate([np.arange(len(cells)), has_two]),
                starts=np.concatenate([later, earlier[has_two]]),
                weights=np.concatenate([weights, 1 - weights[has_two]]),
            ),
            needs_widths,
        )
        return PredictionBlock(cells, packed)

    if len(rows) <= block_rows:
        yield predict_block(0)
        return
    starts = range(0, len(rows), block_rows)
    # The kernels release the GIL. The thread count is torch's, as in training.
    parallel = Parallel(
        torch.get_num_threads(), backend="threading", return_as="generator"
    )
    with track_progress(verbose, "Imputing", len(starts), "batch") as update_progress:
        for block in parallel(map(delayed(predict_block), starts)):
            yield block
            update_progress()


def _find_bounds(
    network: CompiledNetwork, data: SortedSeries, starts: np.ndarray
) -> WindowBounds:
    """Return the bounds of the windows at the ascending rows ``starts``."""
    values, series, _ = data
    series_stops = series.searchsorted(series[starts], "right")
    stops = np.minimum(starts + network.n_steps, series_stops)
    shape = (network.n_directions, len(starts), values.shape[1])
    outer_rows = np.empty(shape, np.int64)
    find_outer_rows(values, series, starts, outer_rows[0], 1)
    if not network.causal:
        find_outer_rows(values, series, stops - 1, outer_rows[1], -1)
    return WindowBounds(starts, stops, outer_rows)


def _blend_windows(
    network: CompiledNetwork,
    data: SortedSeries,
    bounds: WindowBounds,
    cells: np.ndarray,
    contributions: _Contributions,
    needs_widths: bool,
) -> np.ndarray:
    """Return for each cell the weighted sum of its windows' packed predictions."""
    n_channels = data.values.shape[1]
    window_size = network.n_steps * n_channels
    by_window = contributions.starts.argsort(kind="stable")
    indices, starts, weights = (field[by_window] for field in contributions)
    windows = bounds.starts.searchsorted(starts)
    window_cells = cells[indices] - starts * n_channels
    blended = np.zeros((len(cells), N_PACKED_COLUMNS))
    batch_windows = max(CELLS_PER_BATCH // window_size, 1)
    for first in range(windows[0], windows[-1] + 1, batch_windows):
        batch = slice(first, min(first + batch_windows, windows[-1] + 1))
        selected = slice(*windows.searchsorted([batch.start, batch.stop]))
        batch_bounds = WindowBounds(
            bounds.starts[batch],
            bounds.stops[batch],
            bounds.outer_rows[:, batch].copy(),
        )
        packed = network.predict_cells(
            data,
            batch_bounds,
            windows[selected] - first,
            window_cells[selected],
            needs_widths,
        )
        add_weighted_rows(packed, weights[selected], indices[selected], blended)
    return blended
