"""Parse and write dates as text. Names of months are English in every locale."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from skdigest._inputs.date_patterns import (
    FIELD_ORDERS,
    NAMES_BY_DIRECTIVE,
    has_zone,
    infer_date_pattern,
    list_iso_readings,
    normalize_date_text,
)
from skdigest._inputs.errors import AmbiguousValueError, UnreadableValueError
from skdigest._inputs.values import as_number, is_missing_marker, to_seconds

# A column that needs more patterns than this is not a column of dates.
MAX_PATTERNS = 50
_SECONDS_PER_YEAR = 365.25 * 86400
_UNCLEAR_ORDER = ", in which the order of day, month and year is unclear"
_CONVERSION_HINT = "Convert it with pandas.to_datetime(..., format=...)"


def infer_and_read_dates(
    cells: pd.Series, sample: Sequence[Any]
) -> tuple[np.ndarray, dict[str, Any]]:
    """Like ``read_dates``, but infer one "order" of the fields from all cells."""
    texts = list(map(normalize_date_text, sample))
    unordered = [text for text in texts if not infer_date_pattern(text, None)]
    if not unordered:
        return read_dates(cells, sample[0], None)

    readings = {}
    errors = []
    for order in FIELD_ORDERS:
        try:
            read_dates(pd.Series(texts), sample[0], order)  # the sample fails sooner
            readings[order] = read_dates(cells, sample[0], order)
        except UnreadableValueError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if "." in unordered[0][:3] and "dmy" in readings:
        readings.pop("mdy", None)  # no country writes month.day.year

    # Days that are misread as two-digit years scatter the dates over three decades.
    spans = {
        order: np.nanmax(seconds) - np.nanmin(seconds)
        for order, (seconds, _) in readings.items()
    }
    max_span = 3 * min(spans.values()) + _SECONDS_PER_YEAR
    order, *other_orders = (order for order, span in spans.items() if span <= max_span)
    seconds, date_format = readings[order]
    for other_order in other_orders:
        if not np.array_equal(seconds, readings[other_order][0], equal_nan=True):
            raise AmbiguousValueError(unordered[0], _UNCLEAR_ORDER, _CONVERSION_HINT)
    if not other_orders:
        date_format["order"] = order
    return seconds, date_format


def read_dates(
    cells: pd.Series, example: Any, order: str | None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return seconds since 1970, and a format with the "pattern" of ``example``.

    The cells that do not match that pattern are parsed by the pattern of the first of
    them, and so on. Without an ``order``, each cell must have only one valid reading.
    """
    text = normalize_cell(example, order)
    first_pattern = _require_pattern(text, order)
    example_by_pattern = {first_pattern: text}
    seconds = _parse_with_pattern(cells, first_pattern)

    pending = np.flatnonzero(np.isnan(seconds))
    cells = cells.iloc[pending].astype(object)
    is_present = ~cells.map(is_missing_marker).to_numpy(bool)
    pending = pending[is_present]
    cells = cells[is_present].map(lambda cell: normalize_cell(cell, order))
    while len(pending):
        text = cells.iloc[0]
        pattern = _require_pattern(text, order)
        example_by_pattern.setdefault(pattern, text)
        if len(example_by_pattern) > MAX_PATTERNS:
            raise UnreadableValueError(text)
        seconds[pending] = _parse_with_pattern(cells, pattern)
        if np.isnan(seconds[pending[0]]):
            # pandas 2 fails outside the years 1678 to 2261, as on 9999-12-31.
            is_equal = (cells == text).to_numpy()
            seconds[pending[is_equal]] = as_number(parse_datetime(text, order))
        has_failed = np.isnan(seconds[pending])
        pending = pending[has_failed]
        cells = cells[has_failed]

    example_by_awareness = {
        has_zone(pattern): text for pattern, text in example_by_pattern.items()
    }
    if len(example_by_awareness) > 1:
        reason = f", without a time zone, and also {example_by_awareness[True]!r}"
        raise AmbiguousValueError(example_by_awareness[False], reason, _CONVERSION_HINT)
    return seconds, {"pattern": first_pattern}


def normalize_cell(cell: Any, order: str | None) -> str:
    """Normalise a date's text; without an ``order``, put its day in ISO order."""
    text = normalize_date_text(cell)
    if order is not None:
        return text
    readings = list_iso_readings(text)
    if len(readings) > 1:
        raise AmbiguousValueError(text, _UNCLEAR_ORDER, _CONVERSION_HINT)
    return readings.pop() if readings else text


def parse_datetime(text: str, order: str | None) -> datetime.datetime:
    """Return the datetime of one normalised text, with its own UTC offset if any."""
    (numeric_text,), pattern = _replace_names([text], _require_pattern(text, order))
    # Unlike pandas, strptime needs the minutes of an offset, and at most microseconds.
    numeric_text = re.sub(r"(?<=[.,]\d{6})\d+", "", numeric_text)
    if pattern.endswith("%z") and re.search(r"[+-]\d\d$", numeric_text):
        numeric_text += "00"
    with suppress(ValueError):
        parsed = datetime.datetime.strptime(numeric_text, pattern)
        return parsed + datetime.timedelta(hours=12 * _is_afternoon(numeric_text))
    raise _make_invalid_date_error(text, order)


def check_century(seconds: np.ndarray, pattern: str, example: Any) -> None:
    """Reject two-digit years from 31 to 68, which may be years of birth or days."""
    if "%y" in pattern and np.nanmax(seconds) >= (2031 - 1970) * _SECONDS_PER_YEAR:
        raise AmbiguousValueError(
            example, ", whose century is unclear", "Write years in four digits"
        )


def write_dates(dates: pd.DatetimeIndex, pattern: str) -> list[str]:
    """Like ``strftime``, but with English names in every locale."""
    names = {
        "%B": np.take(NAMES_BY_DIRECTIVE["%B"], dates.month - 1),
        "%b": np.take(NAMES_BY_DIRECTIVE["%b"], dates.month - 1),
        "%A": np.take(NAMES_BY_DIRECTIVE["%A"], dates.day_of_week),
        "%a": np.take(NAMES_BY_DIRECTIVE["%a"], dates.day_of_week),
        "%p": np.where(dates.hour < 12, "AM", "PM"),
    }
    for i, directive in enumerate(names):
        pattern = pattern.replace(directive, f"{{{i}}}")
    return list(map(str.format, dates.strftime(pattern), *names.values()))


def _require_pattern(text: str, order: str | None) -> str:
    pattern = infer_date_pattern(text, order)
    if pattern is None:
        raise _make_invalid_date_error(text, order)
    return pattern


def _make_invalid_date_error(text: str, order: str | None) -> UnreadableValueError:
    reason = (
        f", which is no date in the order {order}" if order else ", which is no date"
    )
    return UnreadableValueError(text, reason)


def _parse_with_pattern(cells: pd.Series, pattern: str) -> np.ndarray:
    """Return seconds since 1970, and NaN for the cells that do not match."""
    if not any(directive in pattern for directive in [*NAMES_BY_DIRECTIVE, "%p"]):
        return _parse_numeric_cells(cells, pattern)
    indices, distinct = pd.factorize(cells)
    texts, numeric_pattern = _replace_names(list(map(str, distinct.tolist())), pattern)
    seconds = _parse_numeric_cells(pd.Series(texts, dtype=object), numeric_pattern)
    if "%p" in pattern:
        seconds += 12 * 3600 * np.fromiter(map(_is_afternoon, texts), bool)
    return np.asarray(
        np.append(seconds, np.nan)[indices]
    )  # a missing cell has index -1


def _parse_numeric_cells(cells: pd.Series, pattern: str) -> np.ndarray:
    parsed = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
    return to_seconds(parsed.dt.tz_localize(None).to_numpy("M8[us]"))


def _replace_names(texts: list[str], pattern: str) -> tuple[list[str], str]:
    """Return texts and their pattern with numbers in the place of English names.

    strptime would look names up in the process's locale. Hours parse as those of the
    morning: "AM" becomes "<x>" and "PM" "<X>", and strptime ignores their case.
    """
    # Replacing in one joined string is much faster than in each text.
    joined = "\0".join(text.replace("\0", "?") for text in texts).upper()
    for directive, names in NAMES_BY_DIRECTIVE.items():
        if directive in pattern:
            is_month = directive in ("%b", "%B")
            pattern = pattern.replace(directive, "<%m>" if is_month else "<>")
            for number, name in enumerate(names, start=1):
                joined = joined.replace(
                    name.upper(), f"<{number}>" if is_month else "<>"
                )
    if "%p" in pattern:
        pattern = pattern.replace("%p", "<x>")
        joined = joined.replace("AM", "<x>").replace("PM", "<X>")
    return joined.split("\0"), pattern


def _is_afternoon(numeric_text: str) -> bool:
    return "<X>" in numeric_text
