"""Build outputs in the user's container: an array, or a frame of some library."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skdigest._inputs.table import Table


def assemble_table(
    table: Table, columns: Sequence[Any], names: Sequence[Any], library: str
) -> Any:
    """Return columns as a table like ``table``, or of ``library`` if not "default".

    A column is an array, a narwhals series, or the index of a column of ``table``.
    """
    if table.is_frame:
        frame = _assemble_frame(table, columns, names)
    else:
        arrays = [
            table.columns[column].source if isinstance(column, int) else column
            for column in columns
        ]
        if library == "default":
            return np.stack(
                arrays, axis=1, dtype=None if table.is_numeric_array else object
            )
        series = [pd.Series(array).infer_objects() for array in arrays]
        frame = nw.from_native(pd.concat(series, axis=1, keys=names))
    if library == "default":
        return frame.to_native()
    return getattr(frame, f"to_{library}")()


def _assemble_frame(table: Table, columns: Sequence[Any], names: Sequence[Any]) -> Any:
    backend = table.frame.implementation
    all_series = []
    for column in columns:
        if isinstance(column, np.ndarray):
            column = nw.new_series("", column, backend=backend)
        elif isinstance(column, int):
            column = table.frame[:, column]
        all_series.append(column)
    if backend.is_pandas():
        native = [series.to_native().reset_index(drop=True) for series in all_series]
        frame = pd.concat(native, axis=1, keys=names)
        return nw.from_native(frame.set_axis(table.source.index))
    first, *others = (
        series.alias(name) for series, name in zip(all_series, names, strict=True)
    )
    return first.to_frame().with_columns(*others)


def to_frame(values: np.ndarray, names: list[str], library: Any, X: Any) -> Any:
    """Return a matrix as a frame of ``library``, with the index of a pandas ``X``."""
    if library == "pandas":
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, names)
    return nw.from_numpy(values, names, backend=library).to_native()
