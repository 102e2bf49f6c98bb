"""The few earlier rows of a series on which its later causal fills depend."""

from typing import NamedTuple

import numpy as np

from skdigest.impute._series.model import SeriesModel
from skdigest.impute._series.probes import N_ROW_KINDS, N_SUMS, ProbeMemory
from skdigest.impute._series.structure import SeriesStructure
from skdigest.impute._tables.order import RowOrder
from skdigest.impute._tables.sentinels import SentinelFilter


class SeriesRows(NamedTuple):
    """Rows of one series in time order: codes without sentinels, fills and times.

    ``row_count`` and ``probe_sums`` also cover the rows that were dropped.
    """

    readings: np.ndarray
    fills: np.ndarray
    times: np.ndarray
    row_count: int
    probe_sums: np.ndarray

    @classmethod
    def from_no_rows(cls, n_variables: int) -> "SeriesRows":
        no_rows = np.zeros((0, n_variables))
        sums = np.zeros((N_ROW_KINDS, n_variables, N_SUMS))
        return cls(no_rows, no_rows, np.zeros(0), 0, sums)


def fill_after_histories(
    model: SeriesModel,
    sentinels: SentinelFilter,
    histories: list[SeriesRows],
    codes: np.ndarray,
    order: RowOrder,
) -> tuple[np.ndarray, list[SeriesRows]]:
    """Fill ``codes`` as the continuation of each series' history.

    Return the filled codes in input order, and the new histories.
    """
    bounds = order.series.searchsorted(np.arange(len(histories) + 1))
    sorted_codes = codes[order.rows]
    no_fills = np.full(codes.shape, np.nan)
    parts = []
    for history, start, stop in zip(histories, bounds[:-1], bounds[1:], strict=True):
        rows = slice(start, stop)
        parts += [history[:3], (sorted_codes[rows], no_fills[rows], order.times[rows])]
    joined_codes, earlier_fills, times = map(np.concatenate, zip(*parts, strict=True))
    history_lengths = np.array([len(history.times) for history in histories])
    lengths = history_lengths + np.diff(bounds)
    series = np.arange(len(histories)).repeat(lengths)
    joined_order = RowOrder(np.arange(len(series)), series, times)

    readings = sentinels.remove_sentinels(joined_codes, joined_order, history_lengths)
    row_counts = np.array([history.row_count for history in histories])
    memory = ProbeMemory(
        row_counts=row_counts,
        dropped_counts=row_counts - history_lengths,
        sums=np.array([history.probe_sums for history in histories]),
    )
    fills, local = model.fill_and_probe(readings, joined_order, earlier_fills, memory)
    filled = np.empty(codes.shape)
    new_rows = np.arange(len(codes)) + history_lengths.cumsum()[order.series]
    filled[order.rows] = fills[new_rows]
    new_histories = []
    for index, stop in enumerate(lengths.cumsum()):
        start = stop - lengths[index]
        rows = start + _select_needed_rows(readings[start:stop], model.structure)
        row_count = int(memory.dropped_counts[index] + lengths[index])
        sums = local.get_last_sums(index)
        new_histories.append(
            SeriesRows(readings[rows], fills[rows], times[rows], row_count, sums)
        )
    return filled, new_histories


def _select_needed_rows(readings: np.ndarray, structure: SeriesStructure) -> np.ndarray:
    """Return the indices of rows after which the same fills follow as after all rows.

    These are the rows of the next row's window, each variable's last reading before
    it, and the first row, from which constants are predicted. Copies of the first row
    make the number of dropped rows a multiple of the stride, so windows stay aligned.
    """
    n_rows, n_variables = readings.shape
    stride = structure.stride
    window_start = n_rows - n_rows % stride + stride - structure.window
    if window_start <= n_variables + stride:
        return np.arange(n_rows)
    is_observed = ~np.isnan(readings[:window_start])
    last_observed = (is_observed * np.arange(window_start)[:, None]).max(axis=0)
    older_rows = np.union1d(last_observed, 0)
    padding = np.zeros((window_start - len(older_rows)) % stride, int)
    return np.concatenate([padding, older_rows, np.arange(window_start, n_rows)])
