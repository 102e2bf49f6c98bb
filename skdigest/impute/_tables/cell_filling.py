"""Write fills into some cells of a column, preserving its other cells and its dtype."""

import datetime
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skdigest._inputs import (
    Table,
    get_integer_range,
    infer_object_kind,
    is_missing_value,
)

# The number of observed cells from which an object column's type is inferred.
MAX_TYPE_SAMPLE = 1000


def fill_column(
    table: Table,
    index: int,
    donor_rows: np.ndarray | None,
    fill_mask: np.ndarray,
    fills: np.ndarray,
) -> Any:
    """Return column ``index`` taken at ``donor_rows``, with ``fills`` at ``fill_mask``.

    The result is a narwhals series for a frame, and otherwise an array. A dtype that
    cannot represent ``fills`` is widened.
    """
    if not table.is_frame:
        return _fill_array_column(table, index, donor_rows, fill_mask, fills)
    series = table.frame[:, index]
    if donor_rows is not None:
        series = series[donor_rows]
    if not fill_mask.any():
        return series
    if series.dtype.is_integer() and fills.dtype.kind == "f":
        fills = fills.clip(*get_integer_range(type(series.dtype).__name__))
    if series.implementation.is_pandas():
        filled = _fill_pandas_series(series.to_native(), fill_mask, fills)
        return nw.from_native(filled, series_only=True)
    return _fill_narwhals_series(series, fill_mask, fills)


def _fill_array_column(
    table: Table,
    index: int,
    donor_rows: np.ndarray | None,
    fill_mask: np.ndarray,
    fills: np.ndarray,
) -> np.ndarray:
    source: np.ndarray = table.columns[index].source
    if donor_rows is not None:
        source = source[donor_rows]
    if table.is_numeric_array:
        column = source.copy()
        column[fill_mask] = fills
    else:
        column = source.astype(object)
        column[fill_mask] = _convert_to_objects(fills, column[~fill_mask])
    return column


def _convert_to_objects(fills: np.ndarray, retained_cells: np.ndarray) -> np.ndarray:
    """Return ``fills`` as an object array, in the Python type of ``retained_cells``."""
    observed = [
        cell for cell in retained_cells[:MAX_TYPE_SAMPLE] if not is_missing_value(cell)
    ]
    if fills.dtype.kind == "f" and _are_integers(fills):
        python_type = {"b": bool, "i": int}.get(infer_object_kind(observed), float)
        return np.array([python_type(fill) for fill in fills], object)
    if fills.dtype.kind == "M" and observed and type(observed[0]) is datetime.date:
        return fills.astype("M8[D]").astype(object)
    if fills.dtype == object:
        # Fitted state stores some levels, such as bytes, as strings.
        originals = {str(cell): cell for cell in observed}
        restored = (
            originals.get(fill, fill) if isinstance(fill, str) else fill
            for fill in fills
        )
        return np.fromiter(restored, object)
    return np.asarray(pd.Series(fills).to_numpy(object))


def _are_integers(values: np.ndarray) -> bool:
    return not (values % 1).any()


def _fill_pandas_series(
    series: pd.Series, fill_mask: np.ndarray, values: np.ndarray
) -> pd.Series:
    if isinstance(series.dtype, pd.SparseDtype):
        dense = _fill_pandas_series(series.sparse.to_dense(), fill_mask, values)
        return dense.astype(series.dtype)
    fills = pd.Series(values).infer_objects()
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = series.cat.categories
        if isinstance(levels, pd.IntervalIndex):
            # Fitted state stores intervals as strings.
            fills = fills.map({str(level): level for level in levels})
        series = series.cat.add_categories(fills[~fills.isin(levels)].unique())
    if series.dtype == object and not fill_mask.all():
        objects = _convert_to_objects(values, series.array[~fill_mask])
        fills = pd.Series(objects, dtype=object)
    elif isinstance(series.dtype, pd.DatetimeTZDtype):
        fills = pd.to_datetime(fills, utc=True)
    cast_fills = fills
    if _is_cast_safe(fills, series):
        cast_fills = fills.astype(series.dtype, errors="ignore")
    if fill_mask.all():
        return cast_fills.set_axis(series.index).rename(series.name)
    if cast_fills.dtype != series.dtype:
        are_numbers = series.dtype.kind in "biuf" and fills.dtype.kind == "f"
        series = series.astype(float if are_numbers else object)
    filled = series.array.copy()
    filled[fill_mask] = cast_fills.array
    return pd.Series(filled, series.index, series.dtype, series.name)


def _is_cast_safe(fills: pd.Series, series: pd.Series) -> bool:
    """Return whether casting ``fills`` to the dtype of ``series`` keeps their kind."""
    if isinstance(series.dtype, pd.CategoricalDtype) or series.notna().any():
        return True
    # An all-missing column can have any dtype, even one that holds no values.
    if series.dtype.name == "null[pyarrow]":
        return False
    column_kind = series.dtype.kind
    fill_kind = fills.dtype.kind
    numbers_match = (column_kind in "biuf") == (fill_kind in "biuf")
    dates_match = (column_kind == "M") == (fill_kind == "M")
    return bool(numbers_match and dates_match)


def _fill_narwhals_series(
    series: Any, fill_mask: np.ndarray, values: np.ndarray
) -> Any:
    backend = series.implementation
    dtype = series.dtype
    # zip_with needs a value in every row; those outside fill_mask are discarded.
    row_values = values[(fill_mask.cumsum() - 1).clip(0)]
    if row_values.dtype == object:
        row_values = row_values.tolist()
    fills = nw.new_series(series.name, row_values, backend=backend)
    time_zone = getattr(dtype, "time_zone", None)
    if time_zone:
        fills = fills.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone)
    is_text = fills.dtype == nw.String
    accepts_text = dtype in (nw.String, nw.Categorical, nw.Enum)
    if dtype == nw.Unknown or (fill_mask.all() and is_text != accepts_text):
        return fills
    if dtype.is_integer() and values.dtype.kind == "f" and not _are_integers(values):
        dtype = nw.Float64()
    elif dtype == nw.Enum:
        levels = dict.fromkeys([*dtype.categories, *values.tolist()])
        dtype = nw.Enum(list(levels))
    common_dtype = nw.String() if is_text and accepts_text else dtype
    keep_mask = nw.new_series("", ~fill_mask, backend=backend)
    filled = series.cast(common_dtype).zip_with(keep_mask, fills.cast(common_dtype))
    if backend.is_pyarrow() and dtype == series.dtype:
        # One narwhals dtype stands for several Arrow string types.
        native = filled.to_native().cast(series.to_native().type)
        return nw.from_native(native, series_only=True)
    return filled.cast(dtype)
