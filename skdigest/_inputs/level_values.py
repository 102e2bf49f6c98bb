"""Recognise levels that are numbers or dates by their value, as exports must."""

import re
from collections import Counter

import numpy as np

from skdigest._inputs.levels import LevelMatcher
from skdigest._inputs.numerals import parse_unitless_number
from skdigest._inputs.values import as_level

# The word that is read as each of these levels.
BOOLEAN_WORDS = {"0": "false", "1": "true"}

_DATE_LEVEL = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{6}")
# An integer level matches up to rounding errors that float32 cannot represent.
_INTEGER_RELATIVE_MARGIN = 2.0**-25
_INTEGER_MARGIN_RANGE = (1e-46, 1e-5)
# In seconds; dates have a resolution of a microsecond.
_DATE_MARGIN = 4e-7
# float64 has all integers below this.
_MAX_VALUE = 2**53


def has_date_levels(matcher: LevelMatcher) -> bool:
    """Return whether any level is the name of a value of a date type."""
    return any(map(_DATE_LEVEL.fullmatch, matcher.levels))


def has_numeric_levels(matcher: LevelMatcher) -> bool:
    """Return whether the levels are all float64 values, or all values of a date type.

    Text such as "007" is neither.
    """
    if matcher.level_kinds == {"dates"}:
        return all(map(_DATE_LEVEL.fullmatch, matcher.levels))
    values = map(parse_unitless_number, matcher.levels)
    return matcher.level_kinds == {"numbers"} and all(
        value is not None and abs(value) < _MAX_VALUE and as_level(value) == level
        for value, level in zip(values, matcher.levels, strict=True)
    )


def list_level_intervals(matcher: LevelMatcher) -> tuple[np.ndarray, list[int]]:
    """Return sorted intervals around the levels that are numbers or dates, and codes.

    The intervals have shape (n_levels, 2) and exclude their lower end. Dates are in
    seconds since 1970.
    """
    has_dates = has_date_levels(matcher)
    parse_level = _parse_date_level if has_dates else parse_unitless_number
    values = list(map(parse_level, matcher.levels))
    value_counts = Counter(values)
    matches = sorted(
        (value, code)
        for code, value in enumerate(values)
        if value is not None and value_counts[value] == 1 and abs(value) < _MAX_VALUE
    )
    ambiguous_codes = matcher.find_ambiguous_codes()
    intervals = [
        _compute_interval(value, has_dates, code in ambiguous_codes)
        for value, code in matches
    ]
    edges = np.maximum.accumulate(np.ravel(intervals))
    return edges.reshape(-1, 2), [code for _, code in matches]


def _compute_interval(
    value: float, is_date: bool, is_ambiguous: bool
) -> tuple[float, float]:
    if is_date:
        lower = value - _DATE_MARGIN
        upper = value + _DATE_MARGIN
    elif value.is_integer() or is_ambiguous:
        margin = abs(value) * _INTEGER_RELATIVE_MARGIN
        if is_ambiguous:  # float32 cannot tell it from another
            margin = 0.0
        margin = float(np.clip(margin, *_INTEGER_MARGIN_RANGE))
        lower = value - margin
        upper = value + margin
    else:  # the fractions that round to the same float32
        rounded = np.float32(value)
        neighbors = np.nextafter(rounded, np.array([-np.inf, np.inf], np.float32))
        lower, upper = (neighbors.astype(float) + float(rounded)) / 2
        lower = max(lower, np.floor(value))
        upper = min(upper, np.ceil(value) - np.spacing(np.ceil(abs(value))))
    return min(lower, np.nextafter(value, -np.inf)), max(upper, value)


def _parse_date_level(level: str) -> float | None:
    """Return the seconds since 1970 of a level that is a date, or else None."""
    if not _DATE_LEVEL.fullmatch(level):
        return None
    return float(np.datetime64(level, "us").astype(np.int64) / 1e6)
