"""Interpret single values of any type."""

import datetime
import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

# What pandas, R, SAS, databases and spreadsheets write for a missing value.
MISSING_MARKERS = frozenset(
    {"", "-", "--", "\u2013", "\u2014", ".", "..", "?", "\\n"}
    | {"missing", "none", "null", "0000-00-00", "0000-00-00 00:00:00"}
    | {"na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat"}
    | {"#na", "#n/a", "#n/a n/a", "#div/0!", "#null!", "#num!", "#ref!", "#value!"}
    | {"1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
)
# Text of these characters alone is a missing category.
BLANKS = " \t\r\n"
NUMBER_TYPES = (Real, Decimal, np.bool_)


def is_missing_value(value: Any) -> bool:
    """Return whether a value is None, NaN, NaT or ``pandas.NA``."""
    # Only missing values fail to equal themselves; pandas.NA propagates.
    is_equal = value == value
    return value is None or (is_equal is not True and is_equal is not np.True_)


def is_missing_marker(value: Any) -> bool:
    """Return whether a value is missing, or is text that usually stands for that."""
    if isinstance(value, str):
        return value.strip().lower() in MISSING_MARKERS
    return is_missing_value(value)


def to_seconds(times: np.ndarray) -> np.ndarray:
    """Return dates as seconds since 1970, and durations as seconds."""
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return np.asarray(times / np.timedelta64(1, "s"))


def to_time_array(seconds: np.ndarray, kind: str) -> np.ndarray:
    """Invert ``to_seconds``, for the kind "date" or "duration"."""
    microseconds = np.asarray(np.round(1e6 * seconds))
    return microseconds.astype("M8[us]" if kind == "date" else "m8[us]")


def get_value_kind(value: Any) -> str | None:
    """Return "number", "date", "time" or "duration" by a value's type, or None."""
    value = _unwrap_period(value)
    if isinstance(value, datetime.date | np.datetime64):
        return "date"
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return "duration"
    if isinstance(value, datetime.time):
        return "time"
    return "number" if isinstance(value, NUMBER_TYPES) else None


def as_number(value: Any) -> float:
    """Return a number, date, time or duration as a float; times are in seconds."""
    if is_missing_value(value):
        return math.nan
    value = _unwrap_period(value)
    kind = get_value_kind(value)
    if kind == "number":
        return float(value)
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date(1970, 1, 1), value, None)
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()
    dtype = "M8[us]" if kind == "date" else "m8[us]"
    return float(to_seconds(np.array(value, dtype)))


def as_level(value: Any) -> str | None:
    """Return a category's name, the same for 1, 1.0 and "1"; None if missing."""
    if isinstance(value, str):
        return str(value) if value.strip(BLANKS) else None
    if is_missing_value(value):
        return None
    kind = get_value_kind(value)
    if kind == "number":
        return str(int(value) if float(value).is_integer() else float(value))
    if kind == "date":  # each library prints dates in its own way
        return str(np.datetime64(round(1e6 * as_number(value)), "us"))
    return str(value)


def _unwrap_period(value: Any) -> Any:
    """Return the start of a pandas Period, and any other value unchanged."""
    return getattr(value, "start_time", value)
