"""Infer the format of a column in ``fit``, and read later columns in that format.

A *format* is a dict. Its ``"kind"`` is one of ``TableEncoder.kinds_``, and
docs/tables.md lists its other keys.
"""

import datetime
from typing import Any

import numpy as np

from skdigest._inputs import dates, numerals
from skdigest._inputs.column import Column
from skdigest._inputs.date_patterns import has_zone
from skdigest._inputs.errors import AmbiguousValueError, UnreadableValueError
from skdigest._inputs.kinds import SampleKinds
from skdigest._inputs.time_zones import find_zone
from skdigest._inputs.times import read_time_texts
from skdigest._inputs.values import as_number, get_value_kind, is_missing_marker

Format = dict[str, Any]

NUMBER_KINDS = ("number", "numeric text")
_PLURALS = {"date": "dates", "time": "times of day", "duration": "durations"}


def infer_format(column: Column) -> tuple[Format, np.ndarray | None]:
    """Return a column's format and, unless it is categorical, its float64 values."""
    if column.kind == "category":
        return {"kind": "category"}, None
    if column.kind != "object":
        return _fit_and_read(column, column.kind)
    if any(isinstance(value, complex) for value in column.sample):
        raise ValueError(f"Complex data not supported, as in column {column.name}.")

    sample = SampleKinds(column.sample)
    if sample.is_categorical:
        return {"kind": "category"}, None
    try:
        return _fit_and_read(column, sample.dominant_kind)
    except UnreadableValueError as error:
        is_ambiguous = isinstance(error, AmbiguousValueError)
        if sample.is_mostly_quantities or (is_ambiguous and not sample.is_small):
            hint = error.hint or "Convert it to a numeric or datetime dtype"
            raise ValueError(
                f"Column {column.name} looks like numbers or dates, but {error}. "
                f"{hint}, or name it in categorical_features."
            ) from error
    return {"kind": "category"}, None


def infer_number_format(column: Column) -> Format:
    """Return the format of a column that must be numeric, but could be categories."""
    texts = [value for value in column.sample if isinstance(value, str)]
    if not all(map(numerals.split_numeral, texts)):
        return {"kind": "category"}  # reading it raises an error with the caller's hint
    try:
        return _fit_and_read(column, "number")[0]
    except UnreadableValueError as error:
        raise ValueError(
            f"Column {column.name} {error}. Convert it to numbers."
        ) from error


def read_column(column: Column, column_format: Format, hint: str) -> np.ndarray:
    """Return float64 values, NaN where missing; reject a column of another kind.

    ``hint`` ends the error message for a numeric column.
    """
    kind = column_format["kind"]
    try:
        if kind in NUMBER_KINDS:
            return _read_numbers(column, column_format)[0]
        if kind == "date":
            return _read_fitted_dates(column, column_format)
        return _read_times(column, kind, "has_seconds" in column_format)[0]
    except UnreadableValueError as error:
        if kind not in NUMBER_KINDS:
            hint = f"It held {_PLURALS[kind]} in fit."
        if error.hint:
            hint += f" {error.hint}."
        raise ValueError(f"Column {column.name} {error}. {hint}") from error


def accepts_unitless_numbers(column_format: Format) -> bool:
    """Return whether values of a numeric dtype can be used as they are."""
    if column_format["kind"] == "numeric text":
        return numerals.is_unit_optional(column_format)
    return bool(column_format["kind"] == "number")


def _fit_and_read(column: Column, kind: str) -> tuple[Format, np.ndarray]:
    if kind == "number":
        values, keys = _read_numbers(column, None)
    elif kind == "date":
        values, keys = _fit_dates(column)
    else:
        values, keys = _read_times(column, kind)
    return {"kind": kind} | keys, values


def _read_numbers(
    column: Column, fitted_format: Format | None
) -> tuple[np.ndarray, Format]:
    """Return the values, and the keys of their format; None infers the format."""
    if column.kind == "number" and numerals.is_unit_optional(fitted_format or {}):
        return column.to_float(), {}
    allowed_kinds = {"number"}
    if fitted_format and "literal" in fitted_format:
        allowed_kinds |= {"date", "duration"}
    values, texts = _convert_objects(column, allowed_kinds)
    has_objects = np.nan_to_num(values) != 0

    keys: Format = {}
    if texts:
        values[list(texts)], keys = numerals.read_numerals(
            list(texts.values()), fitted_format
        )
        keys["kind"] = "numeric text"
    unit_format = fitted_format or keys
    if has_objects.any() and not numerals.is_unit_optional(unit_format):
        example = column.distinct[0][has_objects.argmax()]
        suffix = unit_format["suffix"].strip()
        raise UnreadableValueError(example, f", without the {suffix!r} of fit")
    return values[column.distinct[1]], keys


def _read_times(
    column: Column, kind: str, had_seconds: bool = False
) -> tuple[np.ndarray, Format]:
    """Return times of day or durations as seconds, and the keys of their format."""
    if column.kind == kind:
        return column.to_float(), {}
    values, texts = _convert_objects(column, {"time", "duration"})
    keys: Format = {}
    if texts:
        values[list(texts)], has_seconds = read_time_texts(
            list(texts.values()), had_seconds
        )
        if has_seconds:
            keys["has_seconds"] = True
        keys["pattern"] = "%H:%M:%S"  # in which they are written back
    return values[column.distinct[1]], keys


def _fit_dates(column: Column) -> tuple[np.ndarray, Format]:
    """Return seconds since 1970, and the keys of the dates' format."""
    keys: Format = {}
    if _has_text(column):
        seconds, keys = dates.infer_and_read_dates(column.as_series(), column.sample)
        dates.check_century(seconds, keys["pattern"], column.sample[0])
        is_aware = has_zone(keys["pattern"])
    else:
        seconds, is_aware = _read_typed_dates(column)
    keys["zone"] = _infer_zone(column, keys.get("order")) if is_aware else None
    return seconds, keys


def _read_fitted_dates(column: Column, date_format: Format) -> np.ndarray:
    if not _has_text(column):
        seconds, is_aware = _read_typed_dates(column)
    else:
        order = date_format.get("order")
        if order is None and "infers_from_batch" in date_format:
            seconds, keys = dates.infer_and_read_dates(
                column.as_series(), column.sample
            )
        else:
            seconds, keys = dates.read_dates(
                column.as_series(), column.sample[0], order
            )
        is_aware = has_zone(keys["pattern"])
    if (
        "zone" in date_format
        and is_aware != bool(date_format["zone"])
        and column.sample
    ):
        raise UnreadableValueError(
            column.sample[0],
            f", {'with' if is_aware else 'without'} a time zone",
            f"Those had {'none' if is_aware else 'one'}: use Series.dt.tz_localize",
        )
    return seconds


def _has_text(column: Column) -> bool:
    return column.kind != "date" and any(
        isinstance(value, str) for value in column.sample
    )


def _read_typed_dates(column: Column) -> tuple[np.ndarray, bool]:
    """Return the seconds of a date dtype or of date objects, and if they are aware."""
    if column.kind == "date":
        return column.to_float(), bool(column.time_zone)
    seconds, texts = _convert_objects(column, {"date"})
    if texts:
        raise UnreadableValueError(next(iter(texts.values())), ", among date objects")
    example_by_awareness = {
        getattr(value, "tzinfo", None) is not None: value for value in column.sample
    }
    if len(example_by_awareness) > 1:
        raise AmbiguousValueError(
            example_by_awareness[False],
            ", without a time zone, among dates that have one",
            "Use Series.dt.tz_localize",
        )
    return seconds[column.distinct[1]], True in example_by_awareness


def _convert_objects(
    column: Column, allowed_kinds: set[str]
) -> tuple[np.ndarray, dict[int, str]]:
    """Convert the distinct values to floats; return the texts among them by index."""
    distinct = column.distinct[0]
    values = np.full(len(distinct), np.nan)
    texts = {}
    for i, value in enumerate(distinct):
        if is_missing_marker(value):
            continue
        if isinstance(value, str):
            texts[i] = value
        elif get_value_kind(value) in allowed_kinds:
            values[i] = as_number(value)
        else:
            raise UnreadableValueError(
                value, hint="Convert it to the type of the others"
            )
    return values, texts


def _infer_zone(column: Column, order: str | None) -> str:
    """Return the name of the time zone of aware dates, or one with their offsets."""
    moments = []
    for value in column.sample:
        if isinstance(value, str):
            value = dates.parse_datetime(dates.normalize_cell(value, order), order)
        moments.append(value if value.tzinfo else value.replace(tzinfo=datetime.UTC))
    return find_zone(moments) if moments else "UTC"
