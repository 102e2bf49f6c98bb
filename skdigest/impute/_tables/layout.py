"""Read any supported input as one table, with a series index and a time per row."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skdigest._inputs import (
    Column,
    Format,
    Table,
    as_level,
    encode_ids,
    is_image_stack,
    is_temporal_column,
    read_times,
)
from skdigest.impute._tables.concatenation import concatenate_tables

# Index labels are series ids, not row names, if at most this fraction is distinct.
MAX_DISTINCT_ID_FRACTION = 0.9
_TIME_KINDS = {"date": "dates", "duration": "durations", "time": "durations"}


@dataclass(frozen=True)
class InputLayout:
    """An input as one table, with the keys that order its rows.

    Attributes
    ----------
    table : Table
        All rows and columns, including the key columns.
    variable_indices : list of int
        The columns to impute: all but the keys.
    series : ndarray of int of shape (n_rows,) or None
        The series index of each row.
    times : ndarray of shape (n_rows,) or None
        The timestamp of each row, as read with ``time_format``.
    lengths : ndarray of int of shape (n_series,) or None
        The row count of each series, if X is a list of series or a 3-D array.
    is_stack : bool
        Whether the series are arrays of one length, so that the output is 3-D.
    index_is_id : bool
        Whether the series ids come from a pandas index of one level.
    id_columns : list of Column
        The columns and index levels that identify a series.
    has_ids_in_index : bool
        Whether any of those is an index level.
    time_key : tuple of int and bool, or None
        The index of the time column, and whether it is a level of the pandas index.
    """

    table: Table
    variable_indices: list[int]
    series: np.ndarray | None
    times: np.ndarray | None
    time_format: Format | None
    lengths: np.ndarray | None
    is_stack: bool
    index_is_id: bool
    id_columns: list[Column]
    has_ids_in_index: bool
    time_key: tuple[int, bool] | None

    @property
    def time_kind(self) -> str:
        """One of "numbers", "dates", "durations" and "absent"."""
        if self.time_format is None:
            return "absent"
        return _TIME_KINDS.get(self.time_format["kind"], "numbers")

    def get_series_keys(self, rows: np.ndarray) -> list[tuple[str | None, ...]]:
        """Return the names of the series of ``rows``, valid in other inputs too."""
        parts = []
        if self.lengths is not None:
            parts.append(self.lengths.cumsum().searchsorted(rows, "right").tolist())
        for column in self.id_columns:
            values, indices = column.distinct
            parts.append([values[index] for index in indices[rows]])
        return [tuple(as_level(part[i]) for part in parts) for i in range(len(rows))]

    def split_series(self, rows: Any) -> Any:
        """Return an array or a frame of all rows as a 3-D array or a list, if X was."""
        if self.lengths is None:
            return rows
        if self.is_stack and isinstance(rows, np.ndarray):
            return rows.reshape(len(self.lengths), -1, rows.shape[1])
        boundaries = [0, *self.lengths.cumsum().tolist()]
        indexer = getattr(rows, "iloc", rows)
        return [indexer[start:stop] for start, stop in pairwise(boundaries)]


class _KeyColumns(NamedTuple):
    """The id and time columns, and an index level that may hold further ids."""

    ids: list[Column]
    time: Column | None
    candidate_ids: list[Column]


def read_layout(
    X: Any,
    validate_table: Callable[[Any], Table],
    *,
    id_column: str | int | None,
    time_column: str | int | None,
    reads_keys: bool,
    time_format: Format | None = None,
    index_is_id: bool = False,
) -> InputLayout:
    """Separate the keys of X from its variables.

    An index of one level holds ids if its labels repeat, or if ``index_is_id``. With
    ``reads_keys=False`` the key columns are excluded from the variables, but not read.
    ``time_format=None`` infers the format of the times.
    """
    X, lengths, is_stack = _join_series(X)
    table = validate_table(X)
    index_levels = _get_index_levels(table, infers_format=time_format is None)
    named_keys, key_indices = _find_named_keys(
        table, index_levels, {"id_column": id_column, "time_column": time_column}
    )
    keys = _KeyColumns([], None, [])
    if reads_keys:
        keys = _add_index_keys(named_keys, index_levels)

    series = None
    candidate_ids = keys.candidate_ids
    if lengths is not None:
        series = np.repeat(np.arange(len(lengths)), lengths)
        candidate_ids = []
    id_columns = keys.ids
    if not id_columns and (index_is_id or any(map(_has_repeats, candidate_ids))):
        id_columns = candidate_ids
        index_is_id = True
    for column in id_columns:
        series = _subdivide_series(series, column)

    times = None
    time_key = None
    if keys.time is None:
        time_format = None
    else:
        is_level = [level is keys.time for level in index_levels.values()]
        if any(is_level):
            time_key = (is_level.index(True), True)
        else:
            time_key = (table.find_column(time_column, "time_column"), False)
        times, time_format = _read_time_key(
            keys.time, time_format, is_named=time_column is not None
        )
    variable_indices = [j for j in range(len(table.labels)) if j not in key_indices]
    if not variable_indices:
        raise ValueError(
            "X has no columns to impute besides its keys id_column and time_column."
        )
    return InputLayout(
        table=table,
        variable_indices=variable_indices,
        series=series,
        times=times,
        time_format=time_format,
        lengths=lengths,
        is_stack=is_stack,
        index_is_id=index_is_id,
        id_columns=id_columns,
        has_ids_in_index=any(
            level is column for level in index_levels.values() for column in id_columns
        ),
        time_key=time_key,
    )


def _join_series(X: Any) -> tuple[Any, np.ndarray | None, bool]:
    """Return X as 2-D data, with ``InputLayout.lengths`` and ``is_stack``."""
    is_object_vector = getattr(X, "ndim", 0) == 1 and X.dtype == object
    if isinstance(X, list | tuple) or is_object_vector:
        parts = list(X)
        are_vectors = parts and hasattr(parts[0], "shape") and len(parts[0].shape) == 1
        if are_vectors and len({np.size(part) for part in parts}) > 1:
            raise ValueError(
                "Each series in a list must have shape (n_times, n_variables); got "
                f"{parts[0].shape}. Call to_frame(), or reshape(-1, 1)."
            )
        if parts and np.ndim(parts[0]) == 2:
            joined = concatenate_tables(parts)
            lengths = np.array([len(part) for part in parts])
            is_stack = isinstance(joined, np.ndarray) and not np.ptp(lengths)
            return joined, lengths, is_stack
    if not is_image_stack(X):
        return X, None, False
    X = np.asanyarray(X)
    if X.ndim != 3:
        raise ValueError(
            f"An array of series must have shape (n, time, variables); got {X.shape}."
        )
    n_series, n_times, n_columns = X.shape
    return X.reshape(n_series * n_times, n_columns), np.full(n_series, n_times), True


def _get_index_levels(table: Table, *, infers_format: bool) -> dict[Any, Column]:
    index: Any = getattr(table.source, "index", None)
    has_keys = isinstance(index, pd.DatetimeIndex | pd.MultiIndex)
    if has_keys and table.n_rows == 1 and not infers_format:
        # A table of the levels would take most of the time of a stream's row.
        (row,) = index.tolist()
        cells = np.fromiter(row if index.nlevels > 1 else [row], object)[:, None]
        names = [j if name is None else name for j, name in enumerate(index.names)]
        return {
            name: Column(repr(name), "object", cells[j]) for j, name in enumerate(names)
        }
    index_table = table.get_index_table()
    if index_table is None:
        return {}
    return dict(zip(index_table.labels, index_table.columns, strict=True))


def _find_named_keys(
    table: Table, index_levels: dict[Any, Column], parameters: dict[str, Any]
) -> tuple[dict[str, Column], set[int]]:
    """Return the column or index level of each parameter, and the columns' indices."""
    named_keys: dict[str, Column] = {}
    key_indices = set()
    for parameter, key in parameters.items():
        if key is None:
            continue
        is_level = isinstance(key, str) and key in index_levels
        if is_level and key not in table.labels:
            column = index_levels[key]
            is_duplicate = any(column is other for other in named_keys.values())
        else:
            column_index = table.find_column(key, parameter)
            column = table.get_column(column_index)
            is_duplicate = column_index in key_indices
            key_indices.add(column_index)
        if is_duplicate:
            raise ValueError(
                f"id_column and time_column name the same column, {column.name}."
            )
        named_keys[parameter] = column
    return named_keys, key_indices


def _add_index_keys(
    named_keys: dict[str, Column], index_levels: dict[Any, Column]
) -> _KeyColumns:
    """Complete the named keys from the index levels that no parameter names."""
    unused_levels = {
        name: level
        for name, level in index_levels.items()
        if not any(level is column for column in named_keys.values())
    }
    time_key = named_keys.get("time_column")
    temporal_names = [
        name for name, level in unused_levels.items() if is_temporal_column(level)
    ]
    if temporal_names:
        time_level = unused_levels.pop(temporal_names[-1])
        time_key = time_key or time_level
    if "id_column" in named_keys:
        return _KeyColumns([named_keys["id_column"]], time_key, [])
    if len(index_levels) <= 1:
        return _KeyColumns([], time_key, list(unused_levels.values()))
    if len(unused_levels) == len(index_levels):
        raise ValueError(
            f"The index has the levels {list(index_levels)}, and none holds dates. "
            "Name them as id_column and time_column, or call reset_index(drop=True)."
        )
    return _KeyColumns(list(unused_levels.values()), time_key, [])


def _has_repeats(column: Column) -> bool:
    _, codes = column.distinct
    return len(np.unique(codes)) <= MAX_DISTINCT_ID_FRACTION * len(codes)


def _subdivide_series(series: np.ndarray | None, id_column: Column) -> np.ndarray:
    """Return a series index for each distinct pair of ``series`` and id."""
    ids = encode_ids(id_column.distinct, f"id_column {id_column.name}")
    if series is None:
        return ids
    pairs = series * (ids.max(initial=0) + 1) + ids
    return np.asarray(np.unique(pairs, return_inverse=True)[1])


def _read_time_key(
    column: Column, time_format: Format | None, *, is_named: bool
) -> tuple[np.ndarray, Format]:
    try:
        return read_times(column, time_format)
    except ValueError as error:
        if is_named:
            raise
        raise ValueError(
            "The index seems to hold times that cannot be used. Convert it with "
            f"pandas.to_datetime or PeriodIndex, or drop it. {error}"
        ) from error
