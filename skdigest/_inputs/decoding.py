"""Convert codes back to a table with the user's columns, dtypes and text formats."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skdigest._inputs.dates import write_dates
from skdigest._inputs.formats import Format
from skdigest._inputs.numerals import write_numeral
from skdigest._inputs.output_schema import OutputSchema
from skdigest._inputs.schema import Schema
from skdigest._inputs.values import to_time_array

# A column whose format has one of these keys is written as text.
_TEXT_FORMAT_KEYS = ("pattern", "prefix", "suffix", "words")
# Digits this far below a column's largest value are floating-point residue.
_SIGNIFICANT_DIGITS = 12


def decode_table(codes: np.ndarray, output_schema: OutputSchema, schema: Schema) -> Any:
    """Return an array or a frame like the one that ``output_schema`` describes."""
    library = output_schema["library"]
    dtypes = output_schema["dtypes"]
    codes = schema.restore_infinity(codes)
    columns = []
    for j, column_format in enumerate(schema.formats[: schema.n_columns]):
        values = codes[:, j]
        if column_format["kind"] == "numeric text":
            values = _remove_rounding_residue(values, output_schema, j)
        levels = output_schema["levels"].get(j)
        columns.append(_decode_values(values, column_format, dtypes[j], levels))

    if library == "numpy":
        return _stack_columns(columns, dtypes[0])
    described_columns = zip(output_schema["labels"], columns, dtypes, strict=True)
    if library == "pandas":
        return pd.DataFrame(
            {
                label: _to_pandas_series(values, dtype)
                for label, values, dtype in described_columns
            }
        )
    first, *others = (
        _to_narwhals_series(values, dtype, library).alias(label)
        for label, values, dtype in described_columns
    )
    return first.to_frame().with_columns(*others).to_native()


def decode_column(
    codes: np.ndarray, column_format: Format, levels: list[Any] | None
) -> np.ndarray:
    """Return the levels, dates or numbers that a column's codes stand for."""
    return _decode_values(codes, column_format, {"kind": "f"}, levels)


def get_integer_range(dtype_name: str) -> tuple[float, float]:
    """Return the range of a dtype such as "uint8", "Int64" or "int32[pyarrow]"."""
    name = dtype_name.lower().partition("[")[0].replace("128", "64")
    limits = np.iinfo("int64" if name == "object" else name)
    return limits.min, np.nextafter(limits.max + 1.0, 0) // 1


def _remove_rounding_residue(
    values: np.ndarray, output_schema: OutputSchema, column: int
) -> np.ndarray:
    """Round relative to the column's magnitude, so that 3e-15 is written as "0"."""
    magnitude = max(
        abs(output_schema["low"][column]), abs(output_schema["high"][column])
    )
    if not magnitude > 0:
        magnitude = 1
    precision = magnitude * 10.0**-_SIGNIFICANT_DIGITS
    step = output_schema["step"][column]
    if step > 0:
        precision = min(precision, step)
    decimals = int(np.floor(-np.log10(precision)))
    return np.array([round(value, decimals) for value in values.tolist()])


def _decode_values(
    codes: np.ndarray,
    column_format: Format,
    dtype: dict[str, Any],
    levels: list[Any] | None,
) -> np.ndarray:
    kind = column_format["kind"]
    if levels is not None:
        indices = np.nan_to_num(codes, nan=len(levels)).astype(int).clip(0, len(levels))
        return np.array([*levels, column_format.get("missing")], object)[indices]
    is_text = (
        any(map(column_format.get, _TEXT_FORMAT_KEYS))
        or column_format.get("decimal") == ","
        or "numerals" in dtype
    )
    if is_text or kind == "time":
        is_present = ~np.isnan(codes)
        cells = np.full(len(codes), None)
        cells[is_present] = _format_cells(
            codes[is_present], column_format | dtype.get("numerals", {})
        )
        return cells
    if kind in ("date", "duration"):
        return to_time_array(codes, kind)
    if dtype["kind"] in "biu":
        return _decode_integers(codes, dtype)
    return codes


def _decode_integers(codes: np.ndarray, dtype: dict[str, Any]) -> np.ndarray:
    """Return integers or booleans; floats if a numeric dtype cannot hold the NaNs."""
    is_boolean = dtype["kind"] == "b"
    low, high = (0, 1) if is_boolean else get_integer_range(dtype["name"])
    codes = codes.round().clip(low, high)  # so that the cast cannot wrap around
    if dtype["name"] == "object":
        integers = np.nan_to_num(codes).astype(bool if is_boolean else np.int64)
        return np.where(np.isnan(codes), np.array(None), integers)
    if np.isnan(codes).any():
        return codes
    return codes.astype(np.int64 if low else np.uint64)


def _format_cells(codes: np.ndarray, column_format: Format) -> list[Any]:
    """Return codes as text in a column's format, or as ``datetime.time`` objects."""
    if column_format["kind"] == "numeric text":
        return [write_numeral(number, column_format) for number in codes.tolist()]
    dates = pd.DatetimeIndex(to_time_array(codes, "date"), tz="UTC")
    if column_format["kind"] == "date":
        pattern = column_format["pattern"]
        zone = column_format["zone"] if "%z" in pattern else None
        return write_dates(dates.tz_convert(zone), pattern)
    if "pattern" not in column_format:
        return list(dates.time)
    total_minutes, seconds = np.divmod(codes.round().astype(int), 60)
    hours, minutes = np.divmod(total_minutes, 60)
    return list(map("{:02}:{:02}:{:02}".format, hours, minutes, seconds))


def _stack_columns(columns: list[np.ndarray], dtype: dict[str, Any]) -> np.ndarray:
    if dtype["name"] == "object":
        return np.column_stack([column.astype(object) for column in columns])
    has_floats = any(column.dtype.kind == "f" for column in columns)
    is_representable = dtype["kind"] == "f" or not has_floats
    return np.column_stack(columns).astype(dtype["name"] if is_representable else float)


def _to_pandas_series(values: np.ndarray, dtype: dict[str, Any]) -> Any:
    series = pd.Series(values)
    if "categories" in dtype:
        series = series.astype(
            pd.CategoricalDtype(dtype["categories"], dtype["ordered"])
        )
        levels = series.cat.categories
        if "intervals" in dtype:
            levels = pd.IntervalIndex.from_arrays(*dtype["intervals"])
        elif "time_zone" in dtype:
            levels = levels.tz_localize("UTC").tz_convert(dtype["time_zone"])
        return series.cat.rename_categories(levels)
    if dtype.get("time_zone"):
        series = pd.to_datetime(series, utc=True)
    # The cast is skipped if the dtype cannot hold missing values.
    converted = series.astype(
        dtype["name"], errors="ignore" if series.hasnans else "raise"
    )
    if dtype["name"] == "str":
        # For this dtype name of pandas 3, pandas 2 converts None to "None".
        return converted.where(series.notna(), None)
    return converted


def _to_narwhals_series(values: np.ndarray, dtype: dict[str, Any], library: Any) -> Any:
    series = nw.new_series("", values.tolist(), backend=library)
    if series.dtype.is_float():
        series = series.fill_nan(None)
    if dtype["name"] == "Unknown":  # Arrow's type for a column of nulls
        return series
    parameters = {
        key: value
        for key, value in dtype.items()
        if key not in ("kind", "name", "numerals")
    }
    return series.cast(getattr(nw, dtype["name"])(**parameters))
