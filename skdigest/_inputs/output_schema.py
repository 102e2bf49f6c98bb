"""Record a table's dtypes and value ranges, so that generated rows can resemble it."""

from typing import Any, TypedDict

import narwhals.stable.v2 as nw
import numpy as np

from skdigest._inputs.column import Column
from skdigest._inputs.encoding import OneHotEncoding
from skdigest._inputs.kinds import LOW_CARDINALITY
from skdigest._inputs.numerals import infer_numeral_style
from skdigest._inputs.schema import Schema
from skdigest._inputs.table import Table
from skdigest._inputs.values import (
    as_level,
    as_number,
    get_value_kind,
    is_missing_value,
    to_time_array,
)

_DTYPE_PARAMETERS = ("time_unit", "time_zone", "categories", "precision", "scale")


class OutputSchema(TypedDict):
    """What is needed to write codes as a table like that of training. Plain data."""

    library: str
    labels: list[Any]
    dtypes: list[dict[str, Any]]
    levels: dict[int, list[Any]]  # the original value of each category
    low: np.ndarray
    high: np.ndarray
    step: np.ndarray  # each column's resolution; 0 if it is continuous
    discrete_values: dict[int, np.ndarray]  # of low-cardinality numeric columns


def fit_output_schema(table: Table, schema: Schema, codes: np.ndarray) -> OutputSchema:
    """Describe ``table``, whose codes under ``schema`` are ``codes``."""
    if table.is_frame:
        library = table.frame.implementation.value
        dtypes = [_describe_dtype(series) for series in table.frame.iter_columns()]
    else:
        library = "numpy"
        dtypes = [table.array_dtype for _ in table.labels]

    levels = {}
    discrete_values = {}
    for j, (column, dtype) in enumerate(zip(table.columns, dtypes, strict=True)):
        names = schema.categories[j]
        if names is not None:
            if dtype["name"] == "Time":  # as a category, it is stored as text
                dtype["name"] = "String"
            levels[j] = find_original_levels(column, names)
            continue
        if dtype["name"] == "object":
            dtype["kind"] = infer_object_kind(column.distinct[0])
        if schema.kinds[j] == "numeric text":
            dtype["numerals"] = infer_numeral_style(
                column.distinct[0], schema.formats[j]
            )
        values = find_discrete_values(codes[:, j])
        if values is not None:
            discrete_values[j] = values

    return {
        "library": library,
        "labels": list(map(_to_builtin_label, table.labels)),
        "dtypes": dtypes,
        "levels": levels,
        "low": np.fmin.reduce(codes),
        "high": np.fmax.reduce(codes),
        "step": np.array(list(map(_find_resolution, codes.T, schema.kinds))),
        "discrete_values": discrete_values,
    }


def find_original_levels(column: Column, names: list[str]) -> list[Any]:
    """Return the value, as plain data, that each level name stands for."""
    values = [*(column.ordered_levels or ()), *column.distinct[0]]
    value_by_name = {as_level(value): value for value in values}
    return [_to_builtin_value(value_by_name.get(name, name)) for name in names]


def infer_object_kind(values: list[Any]) -> str:
    """Return the dtype kind, "b", "i" or "f", of the numbers in a column of objects."""
    kinds = {
        np.dtype(type(value)).kind for value in values if not is_missing_value(value)
    }
    return kinds.pop() if kinds in ({"b"}, {"i"}) else "f"


def find_coarsest_unit(values: np.ndarray, kind: str) -> float:
    """Return the coarsest conventional unit that divides all values, or 0."""
    if kind == "numeric text":  # written back with no more decimals than it had
        for decimals in range(7):
            if not (np.abs(values.round(decimals) - values) > 0).any():
                return 10.0**-decimals
        return 0.0
    units = (86400, 3600, 60, 1) if kind in ("date", "time", "duration") else (1,)
    return next((unit for unit in units if not (values % unit > 0).any()), 0)


def _find_resolution(values: np.ndarray, kind: str) -> float:
    """Like ``find_coarsest_unit``, but numbers may have decimals, also as float32."""
    if kind != "number":
        return find_coarsest_unit(values, kind)
    values = values[~np.isnan(values)]
    is_float32 = (np.float32(values.clip(-1e38, 1e38)) == values).all()
    for decimals in range(5 if is_float32 else 7):
        rounded = values.round(decimals)
        if is_float32:
            rounded = rounded.astype(np.float32)
        if (rounded == values).all():
            return 10.0**-decimals
    return 0


def find_discrete_values(values: np.ndarray) -> np.ndarray | None:
    """Return a column's distinct values if they are few, with ten rows on average."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_discrete = 0 < len(distinct) <= min(LOW_CARDINALITY, counts.sum() / 10)
    return distinct if is_discrete else None


def round_to_resolution(codes: np.ndarray, output_schema: OutputSchema) -> np.ndarray:
    """Round each column to a multiple of its step."""
    has_step = output_schema["step"] > 0
    step = np.where(has_step, output_schema["step"], 1)
    multiples = (codes / step).round()
    # Dividing by 100 gives the nearest float; multiplying by 0.01 does not.
    inverse_step = (1 / step).round().clip(1)
    rounded = np.where(step < 1, multiples / inverse_step, multiples * step)
    return np.where(has_step, rounded, codes)


def constrain_to_training_values(
    codes: np.ndarray,
    output_schema: OutputSchema,
    encoding: OneHotEncoding,
    rng: np.random.Generator,
) -> np.ndarray:
    """Round and clip generated numbers, and draw a rare level for each "other"."""
    codes = round_to_resolution(codes, output_schema)
    codes = codes.clip(output_schema["low"], output_schema["high"])
    for j, values in output_schema["discrete_values"].items():
        midpoints = (values[1:] + values[:-1]) / 2
        nearest = values[midpoints.searchsorted(codes[:, j])]
        codes[:, j] = np.where(np.isnan(codes[:, j]), np.nan, nearest)
    for j, n_common in encoding.n_common.items():
        rows = np.flatnonzero(codes[:, j] == n_common)
        if len(rows):
            counts = np.asarray(encoding.schema.category_counts[j])
            # If no rare level is stored, a common one takes its position.
            first = n_common if len(counts) > n_common else 0
            counts = counts[first:]
            if len(counts):
                codes[rows, j] = first + rng.choice(
                    len(counts), len(rows), p=counts / counts.sum()
                )
    return codes


def _describe_dtype(series: Any) -> dict[str, Any]:
    """Return the dtype of a narwhals series as plain data."""
    dtype = series.dtype
    kind = "f"
    if dtype.is_integer():
        kind = "i"
    elif dtype == nw.Boolean:
        kind = "b"
    description: dict[str, Any] = {"kind": kind, "name": type(dtype).__name__}
    for name in _DTYPE_PARAMETERS:
        if hasattr(dtype, name):
            description[name] = getattr(dtype, name)
    if series.implementation.is_pandas():
        native_dtype = series.to_native().dtype
        description["name"] = str(native_dtype)
        if description["name"] == "category":
            description |= _describe_pandas_categories(native_dtype)
    if "categories" in description:
        description["categories"] = list(
            map(_to_builtin_value, description["categories"])
        )
    return description


def _describe_pandas_categories(dtype: Any) -> dict[str, Any]:
    levels = dtype.categories
    description = {"categories": levels, "ordered": dtype.ordered}
    if getattr(levels, "tz", None):
        description["time_zone"] = str(levels.tz)
    if hasattr(levels, "closed"):
        left = list(map(_to_builtin_value, levels.left))
        right = list(map(_to_builtin_value, levels.right))
        description["intervals"] = [left, right, levels.closed]
    return description


def _to_builtin_label(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_to_builtin_value, label))
    return _to_builtin_value(label)


def _to_builtin_value(value: Any) -> Any:
    """Return a built-in value, or a numpy scalar for a date or a duration."""
    kind = get_value_kind(value)
    if kind in ("date", "duration"):
        return to_time_array(np.array(as_number(value)), kind)[()]
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, str | int | float) else str(value)
