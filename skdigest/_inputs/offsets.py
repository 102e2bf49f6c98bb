"""Take local time from each date's own UTC offset.

An offset is not a time zone: a column at -05:00 in winter is at -04:00 in summer. A
date that is marked "Z" or "UTC" states no local time, so the zone of ``fit`` applies.
"""

import datetime
import re
from typing import Any

import numpy as np

from skdigest._inputs.column import Column
from skdigest._inputs.formats import Format
from skdigest._inputs.time_zones import compute_zone_offsets, get_zone_name

_OFFSET_AFTER_TIME = re.compile(
    r":\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])? ?(?:UTC|GMT)?([+-])(\d\d):?(\d\d)?"
    r"|T\d{6}([+-])(\d\d):?(\d\d)?"
)


def infer_offset_usage(column: Column, zone: str) -> str | None:
    """Return the "offsets" of an aware column's format; None if it has a named zone.

    It is "required" if no one zone has the offsets of training, and else "optional".
    """
    sample = column.sample
    if not sample or all(map(get_zone_name, sample)):
        return None
    offsets = np.array(list(map(_read_offset, sample)))
    if np.isnan(offsets).all():
        return None
    has_no_zone = zone == "UTC" and offsets.any() and not np.isnan(offsets).any()
    return "required" if has_no_zone else "optional"


def shift_to_local_time(
    column: Column, seconds: np.ndarray, date_format: Format
) -> np.ndarray:
    """Shift dates so that, in the format's zone, they show their own local time."""
    offsets = _read_column_offsets(column, seconds)
    lacks_offset = np.isnan(offsets) & ~np.isnan(seconds)
    if date_format["offsets"] == "required" and lacks_offset.any():
        raise ValueError(
            f"Column {column.name} has dates in UTC, whose local time is unknown. "
            "In fit they had several UTC offsets: pass them with their own, as in "
            "'2024-01-05 09:00-05:00'."
        )
    shifts = offsets - compute_zone_offsets(seconds, date_format["zone"])
    return np.asarray(seconds + np.nan_to_num(shifts))


def _read_column_offsets(column: Column, seconds: np.ndarray) -> np.ndarray:
    if column.kind == "date":
        if column.time_zone in (None, "UTC"):
            return np.full(len(seconds), np.nan)
        return compute_zone_offsets(seconds, column.time_zone)
    values, row_indices = column.distinct
    return np.asarray(
        np.fromiter(map(_read_offset, values), float, len(values))[row_indices]
    )


def _read_offset(value: Any) -> float:
    """Return a date's UTC offset in seconds; NaN if it is missing or marked as UTC."""
    if isinstance(value, str):
        match = _OFFSET_AFTER_TIME.search(value)
        if match is None:
            return np.nan
        sign, hours, *minutes = filter(None, match.groups())
        return int(f"{sign}1") * (3600 * int(hours) + 60 * sum(map(int, minutes)))
    zone = getattr(value, "tzinfo", None)
    if zone is None or zone is datetime.UTC or get_zone_name(value) == "UTC":
        return np.nan
    return float(value.utcoffset().total_seconds())
