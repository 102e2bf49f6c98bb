"""Read times of day and durations from text, as seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from skdigest._inputs.date_patterns import normalize_date_text
from skdigest._inputs.errors import AmbiguousValueError, UnreadableValueError

_TIME = re.compile(
    r"(\d+)(?::([0-5]\d)|(?= ?[ap]))(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?"
)
_DOTTED_TIME = re.compile(r"([01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d")
# The forms that pandas and Python print, and ISO 8601.
_STANDARD_DURATION = re.compile(
    r"-?\d+ days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?"
    r"|-?P(\d+D|(\d+D)?T(?=\d)(\d+H)?(\d+M)?([\d.]+S)?)"
)
_DURATION_WITH_UNITS = re.compile(
    r"(?=\d)(?:(\d+)d ?)?(?:(\d+)h ?)?(?:(\d+)m(?:in)? ?)?(?:(\d+)s)?"
)
_SECONDS_PER_UNIT = (86400, 3600, 60, 1)


def is_time_text(text: str) -> bool:
    """Return whether a normalised text is a time such as "13:05" or "1 PM"."""
    return bool(_TIME.fullmatch(text.lower()))


def is_dotted_time_text(text: str) -> bool:
    """Return whether a text can be a time such as "18.00.00"; it may be a date too."""
    return bool(_DOTTED_TIME.fullmatch(text))


def is_duration_text(text: str) -> bool:
    """Return whether a text is a duration; "3 days" and "9h" are numbers with units."""
    if _STANDARD_DURATION.fullmatch(text):
        return not text.endswith(("day", "days"))
    match = _DURATION_WITH_UNITS.fullmatch(text)
    return match is not None and sum(map(bool, match.groups())) > 1


def has_mixed_time_units(texts: Sequence[str]) -> bool:
    """Return whether all texts are such as "2h" and "40m", in hours and other units."""
    units = {text[-1] for text in texts}
    return (
        len(units) > 1
        and "h" in units
        and all(map(_DURATION_WITH_UNITS.fullmatch, texts))
    )


def read_time_texts(texts: Sequence[str], had_seconds: bool) -> tuple[np.ndarray, bool]:
    """Return durations or times of day as seconds, and whether any text has seconds.

    ``had_seconds`` is that flag for the training texts.
    """
    values = np.empty(len(texts))
    has_seconds = had_seconds
    example_over_24_hours = None
    for i, text in enumerate(map(normalize_date_text, texts)):
        if is_dotted_time_text(text):
            text = text.replace(".", ":")
        time = _TIME.fullmatch(text.lower())
        if time is None:
            values[i] = _parse_duration(text)
            continue
        hours, minutes, seconds, meridiem = time.groups()
        hour = int(hours)
        if meridiem:
            hour = hour % 12 + 12 * (meridiem == "p")
        values[i] = 3600 * hour + 60 * int(minutes or 0) + float(seconds or 0)
        if seconds:
            has_seconds = True
        elif hour > 24:
            example_over_24_hours = text
    if has_seconds and example_over_24_hours:
        raise AmbiguousValueError(
            example_over_24_hours,
            ", which may be minutes and seconds, as others have three fields",
            "Write all as hours:minutes:seconds",
        )
    return values, has_seconds


def _parse_duration(text: str) -> float:
    if _STANDARD_DURATION.fullmatch(text):
        return float(pd.Timedelta(text).total_seconds())
    match = _DURATION_WITH_UNITS.fullmatch(text)
    if match is None:
        raise UnreadableValueError(text)
    return float(np.dot(list(map(int, match.groups("0"))), _SECONDS_PER_UNIT))
