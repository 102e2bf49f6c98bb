"""Read the columns of a long table that identify each row's series and time."""

from typing import Any

import numpy as np

from skdigest._inputs.column import Column
from skdigest._inputs.date_patterns import (
    is_date_text,
    is_unsupported_date_text,
    normalize_date_text,
)
from skdigest._inputs.formats import Format, infer_format, read_column
from skdigest._inputs.times import is_duration_text, is_time_text
from skdigest._inputs.values import as_level

# The key of the time format in ``column_formats_``; the times may be in the index.
TIME_FORMAT_KEY = -1
_NOT_A_TIME = "time_column needs numbers or dates: convert it."


def encode_ids(levels: tuple[list[Any], np.ndarray], column_name: str) -> np.ndarray:
    """Return integer codes of factorised ids, in the order of their names."""
    values, indices = levels
    names = np.array([as_level(value) or "" for value in values])
    if (names == "")[indices].any():
        raise ValueError(f"{column_name} has missing ids. Drop those rows.")
    ranks = np.unique(names, return_inverse=True)[1][indices]
    return np.asarray(np.unique(ranks, return_inverse=True)[1])


def read_times(column: Column, time_format: Format | None) -> tuple[np.ndarray, Format]:
    """Return a time column as finite numbers, and its format; None infers that."""
    if time_format is not None:
        times = read_column(column, time_format, "The times were numbers in fit.")
    else:
        # A categorical dtype may hold times too.
        kind = "object" if column.kind == "category" else column.kind
        time_format, parsed = infer_format(Column(column.name, kind, column.source))
        if parsed is None:
            time_format = {"kind": "number"}
            parsed = read_column(column, time_format, _NOT_A_TIME)
        times = parsed
    if not np.isfinite(times).all():
        raise ValueError(
            f"time_column {column.name} has missing times or infinity. Drop those rows."
        )
    return times, time_format


def is_temporal_column(column: Column) -> bool:
    """Return whether a column holds dates, times or durations, also as text."""
    if column.has_temporal_type():
        return True
    texts = [
        normalize_date_text(value) for value in column.sample if isinstance(value, str)
    ]
    predicates = (
        is_time_text,
        is_duration_text,
        is_date_text,
        is_unsupported_date_text,
    )
    return bool(texts) and all(
        any(predicate(text) for predicate in predicates) for text in texts
    )
