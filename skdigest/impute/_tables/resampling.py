"""Add the rows that a series lacks on a regular grid of times."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skdigest._inputs import Format, Table, assemble_table, decode_column, read_times
from skdigest.impute._tables.cell_filling import fill_column
from skdigest.impute._tables.encoded_input import EncodedInput
from skdigest.impute._tables.layout import InputLayout
from skdigest.impute._tables.order import RowOrder
from skdigest.impute._tables.time_grids import TimeGrid, infer_grid, parse_frequency

# A row within this fraction of a step of a grid time is the row of that time.
SNAP_FRACTION = 0.1
# A memory bound, which a wrong timestamp or frequency would exceed.
MAX_GRID_CELLS = 200_000_000


class ResampledInput(NamedTuple):
    """The rows on the grid, and the context from which they are filled.

    ``context_codes`` has the rows of ``data`` first, and then the rows off the grid.
    """

    data: EncodedInput
    is_added: np.ndarray
    context_codes: np.ndarray
    context_order: RowOrder


def resample_input(
    data: EncodedInput, frequency: Any, training_step: float
) -> ResampledInput:
    """Return ``data`` on the grid of ``frequency``, sorted by series and time."""
    layout = data.layout
    order = data.order
    zone = (layout.time_format or {}).get("zone")
    if isinstance(frequency, str) and frequency == "auto":
        grid = infer_grid(
            order.times, order.time_steps, training_step, layout.time_kind, zone
        )
    else:
        grid = parse_frequency(frequency, layout.time_kind, zone)
    if not len(data.codes):
        return ResampledInput(data, np.zeros(0, bool), data.codes, order)
    n_rows = np.nansum(order.time_steps) / grid.step
    if n_rows * len(layout.table.labels) > MAX_GRID_CELLS:
        raise ValueError(
            f"With frequency={frequency!r}, the grid has about {n_rows:,.0f} rows, and "
            f"the limit is {MAX_GRID_CELLS:,} cells. Check the first and the last time "
            "of each series, or pass a longer frequency or fewer series."
        )
    tolerance = SNAP_FRACTION * min(grid.step, training_step)
    positions, is_added, times = _match_grid(order, grid, tolerance)
    rows = order.rows[positions]
    series = order.series[positions]
    codes = data.codes[rows]
    codes[np.ix_(is_added, ~data.columns.is_pass_through)] = np.nan
    # Rows that differ from the grid only by rounding errors keep their timestamps.
    is_moved = is_added | (np.abs(times - order.times[positions]) > 1e-6 * tolerance)
    times = np.where(is_moved, times, order.times[positions])
    grid_layout = _build_layout(data, rows, is_added, is_moved, times)
    grid_order = RowOrder(np.arange(len(rows)), series, times)

    is_off_grid = np.ones(len(order.rows), bool)
    is_off_grid[positions[~is_added]] = False
    context_codes = np.concatenate([codes, data.codes[order.rows[is_off_grid]]])
    context_series = np.append(series, order.series[is_off_grid])
    context_times = np.append(times, order.times[is_off_grid])
    is_on_grid = np.arange(len(context_codes)) < len(codes)
    context_rows = np.lexsort((is_on_grid, context_times, context_series))
    return ResampledInput(
        EncodedInput(grid_layout, data.columns, codes, grid_order),
        is_added,
        context_codes,
        RowOrder(
            context_rows, context_series[context_rows], context_times[context_rows]
        ),
    )


def _match_grid(
    order: RowOrder, grid: TimeGrid, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, by grid time: the nearest sorted row, whether it is too far, the time.

    Of several rows with one timestamp, the last one is the nearest.
    """
    parts = []
    bounds = order.series.searchsorted(np.arange(order.series[-1] + 2))
    for start, stop in pairwise(bounds):
        times = order.times[start:stop]
        grid_times = grid.make_times(times, tolerance)
        nearest = ((times[:-1] + times[1:]) / 2).searchsorted(grid_times)
        nearest = times.searchsorted(times[nearest], "right") - 1
        is_added = np.abs(times[nearest] - grid_times) > tolerance
        parts.append((start + nearest, is_added, grid_times))
    positions, is_added, grid_times = map(np.concatenate, zip(*parts, strict=True))
    return positions, is_added, grid_times


def _build_layout(
    data: EncodedInput,
    rows: np.ndarray,
    is_added: np.ndarray,
    is_moved: np.ndarray,
    times: np.ndarray,
) -> InputLayout:
    """Return the input's ``rows``, with new ``times`` where they are moved."""
    layout = data.layout
    table = layout.table
    taken = table.frame[rows].to_native() if table.is_frame else table.source[rows]
    table = Table(taken, allow_empty=True)
    # An added row is a copy of another, whose pass-through cells it must not repeat.
    columns = {
        j: fill_column(table, j, None, is_added, np.full(is_added.sum(), None))
        for j in data.columns.variable_indices[data.columns.is_pass_through].tolist()
    }
    assert layout.time_key is not None
    assert layout.time_format is not None
    time_index, is_level = layout.time_key
    time_table = (table.get_index_table() if is_level else None) or table
    time_table = _write_times(
        time_table, time_index, layout.time_format, is_moved, times
    )
    source = _replace_columns(table if is_level else time_table, columns).source
    if is_level:
        names = source.index.names
        index = pd.MultiIndex.from_frame(time_table.source, names=names)
        source = source.set_axis(index if len(names) > 1 else index.get_level_values(0))
    elif isinstance(source, pd.DataFrame) and not layout.has_ids_in_index:
        source = source.reset_index(drop=True)
    lengths = layout.lengths
    if lengths is not None:
        list_indices = np.arange(len(lengths)).repeat(lengths)
        lengths = np.bincount(list_indices[rows], minlength=len(lengths))
    return replace(
        layout, table=Table(source, allow_empty=True), lengths=lengths, is_stack=False
    )


def _write_times(
    table: Table, index: int, time_format: Format, mask: np.ndarray, times: np.ndarray
) -> Table:
    """Return ``table`` with ``times`` at ``mask``, in the type of column ``index``."""
    if not mask.any():
        return table
    if table.is_numeric_array and not table.is_frame and (times % 1).any():
        table = Table(table.source.astype(float))
    values = decode_column(times[mask], time_format, None)
    table = _replace_columns(
        table, {index: fill_column(table, index, None, mask, values)}
    )
    written, _ = read_times(table.columns[index], time_format)
    if (np.diff(written) == 0).sum() > (np.diff(times) == 0).sum():
        raise ValueError(
            f"The times in {table.columns[index].name} are too coarse for this "
            "frequency. Convert them with pandas.to_datetime, or pass a longer one."
        )
    return table


def _replace_columns(table: Table, columns: dict[int, Any]) -> Table:
    if not columns:
        return table
    all_columns = [columns.get(j, j) for j in range(len(table.labels))]
    source = assemble_table(table, all_columns, table.labels, "default")
    return Table(source, allow_empty=True)
