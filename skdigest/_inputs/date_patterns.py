"""Recognise the text of a date, and derive its strptime pattern."""

import re
import unicodedata
from typing import Any

MONTH_NAMES = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
WEEKDAY_NAMES = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
]
# The English names that each strptime directive stands for.
NAMES_BY_DIRECTIVE = {
    "%B": MONTH_NAMES,
    "%b": [name[:3] for name in MONTH_NAMES],
    "%A": WEEKDAY_NAMES,
    "%a": [name[:3] for name in WEEKDAY_NAMES],
}
FIELD_ORDERS = ("dmy", "mdy", "ymd")

_DIRECTIVE_BY_NAME = {
    name.lower(): directive
    for directive, names in NAMES_BY_DIRECTIVE.items()
    for name in names
}
_TIME = (
    r"\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>[.,]\d+)?(?P<meridiem> ?[AaPp][Mm])?"
)
_ZONE = r" ?(Z|UTC|GMT|(UTC|GMT)?[+-]\d\d(:?\d\d)?)"
_TIMESTAMP = re.compile(
    rf"(?P<day>.+?)((?P<separator>T|,? +(at )?){_TIME}(?P<zone>{_ZONE})?)?"
)
_MAX_TIMESTAMP_LENGTH = 59
_NUMERIC_DAY = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?!\d)")
_NUMERIC_MONTH = re.compile(r"(19|20)\d\d([-/])[01]\d|[01]?\d([-/])(19|20)\d\d")
_DIRECTIVES_AND_SEPARATORS = re.compile(r"(%\w|[-/., ]|st|nd|rd|th|of)*")
# Variants that are rewritten in a form that has a pattern.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\bSept\b": "Sep",
        r"(?<=\d\d) UTC$(?<=[+-]\d{4} UTC)": "",
        r"^(\d+)\. ?(\d\d?)\. ?(\d+)\.?(?= |$)": r"\1.\2.\3",
        r"^(\d{4})年(\d+)月(\d+)日": r"\1-\2-\3",
        r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)": r"\1-\2-\3T\4:\5:\6",
        r"^(\w{3} \w{3}) +(\d+) (\d\d:\S+( \S+)?) (\d{4})$": r"\1 \2 \5 \3",
        r"(?<=\d[ T])(\d\d?)\.([0-5]\d)\.([0-5]\d)$": r"\1:\2:\3",
    }.items()
]
_YEAR = r"(19|20)\d\d"
_MONTH = r"(0?[1-9]|1[0-2])"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = rf"({'|'.join(NAMES_BY_DIRECTIVE['%b'])})[a-z]*\.?"
_WEEKDAY = r"(\w+,? )?"
# Dates and times that have no pattern.
_UNSUPPORTED_DATE = re.compile(
    "|".join(
        [
            rf"{_DAY}[-/]{_DAY}[-/]\d\d[ T].*",  # followed by an unknown time or zone
            rf"{_YEAR}\W{_MONTH}\W{_DAY}([\WT].*)?",
            rf"{_WEEKDAY}{_DAY}\W{{1,2}}{_DAY}\W{{1,2}}{_YEAR}(\W?|[ T].*)",
            rf"{_YEAR}[- ]?[qw]\d\d?|q\d[- ]?\d{{4}}",  # a quarter or a week
            r"\d\d?/\d\d?( .*)?",  # without a year
            rf"{_WEEKDAY}(\d\d?[- ])?{_MONTH_NAME}([-, ]+\d.*)?",
            rf"{_WEEKDAY}\d\d?\.? \w{{3,9}}\.? \d{{4}}( .*)?",  # in another language
            rf"\d\d?\W?[^\W\d]{{3,9}}\W?{_YEAR}(\W.*)?",
            r"\d\d?:\d\d.{0,12}|.{0,22}\d:\d\d:\d\d.{0,12}",  # with a time of day
            r"\d{8}[ T]\d\d:?\d\d.*",
        ]
    ),
    re.IGNORECASE,
)


def normalize_date_text(value: Any) -> str:
    """Return a value as text without unusual spaces or variants of date formats."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def is_date_text(text: str) -> bool:
    """Return whether a normalised text has a pattern, in any order of its fields."""
    orders = FIELD_ORDERS if _NUMERIC_DAY.match(text) else (None,)
    return any(infer_date_pattern(text, order) for order in orders)


def is_unsupported_date_text(text: str) -> bool:
    """Return whether a normalised text is a date or a time without a pattern."""
    return bool(re.search(r"\d", text) and _UNSUPPORTED_DATE.fullmatch(text))


def has_zone(pattern: str) -> bool:
    """Return whether the dates of a pattern state their time zone or offset."""
    return pattern.endswith(("%z", "UTC", "GMT"))


def infer_date_pattern(text: str, order: str | None) -> str | None:
    """Return the strptime pattern of a normalised text, or None if it is no date.

    ``order`` is one of ``FIELD_ORDERS``, for dates such as "01/02/2024".
    """
    match = _TIMESTAMP.fullmatch(text) if len(text) <= _MAX_TIMESTAMP_LENGTH else None
    if match is None:
        return None
    day_pattern = _infer_day_pattern(match["day"], order)
    if day_pattern is None or match["separator"] is None:
        return day_pattern
    time_pattern = "%I:%M" if match["meridiem"] else "%H:%M"
    if match["seconds"]:
        time_pattern += ":%S"
    if match["fraction"]:
        time_pattern += match["fraction"][0] + "%f"
    if match["meridiem"]:
        time_pattern += match["meridiem"][:-2] + "%p"
    zone_pattern = re.sub(r"Z|[+-].*", "%z", match["zone"] or "")
    return day_pattern + match["separator"] + time_pattern + zone_pattern


def _infer_day_pattern(text: str, order: str | None) -> str | None:
    match = _NUMERIC_DAY.fullmatch(text)
    if match:
        return _infer_numeric_day_pattern(match, order)
    match = _NUMERIC_MONTH.fullmatch(text)
    if match:
        return f"%Y{match[2]}%m" if match[2] else f"%m{match[3]}%Y"
    return _infer_named_month_pattern(text)


def _infer_numeric_day_pattern(match: re.Match[str], order: str | None) -> str | None:
    first, separator, middle, last = match.groups()
    if len(first) == 4:
        order = "ymd"
    elif order is None or len(first) > 2 or len(last) not in (2, 4):
        return None
    elif separator == "." and len(last) == 2 and len(match[0]) < 8:
        return None  # a version, such as 1.2.10
    fields = dict(zip(order, (first, middle, last), strict=True))
    if not (1 <= int(fields["m"]) <= 12 and 1 <= int(fields["d"]) <= 31):
        return None
    pattern = separator.join(f"%{field}" for field in order)
    return pattern.replace("%y", "%Y") if len(fields["y"]) == 4 else pattern


def _infer_named_month_pattern(text: str) -> str | None:
    pattern = re.sub(
        r"[A-Za-z]+",
        lambda word: _DIRECTIVE_BY_NAME.get(word[0].lower(), word[0]),
        text,
    )
    pattern = re.sub(r"(?<!\d)\d{4}(?!\d)", "%Y", pattern, count=1)
    for directive in ("%d", "%y"):
        pattern = re.sub(r"(?<!\d)\d\d?(?!\d)", directive, pattern, count=1)
    fields = re.findall("%[bdy]", pattern.lower())
    is_valid = (
        {"%b", "%y"} <= set(fields)
        and len(set(fields)) == len(fields)
        and "%" not in text
        and _DIRECTIVES_AND_SEPARATORS.fullmatch(pattern)
    )
    return pattern if is_valid else None


def list_iso_readings(text: str) -> set[str]:
    """Return a date such as "01/02/2024 08:00" with each possible day in ISO order."""
    match = _NUMERIC_DAY.match(text)
    if match is None or len(match[1]) > 2:
        return set()
    readings = {}
    for order in FIELD_ORDERS:
        if infer_date_pattern(text, order):
            fields = dict(zip(order, map(int, match.group(1, 3, 4)), strict=True))
            year = fields["y"]
            if year < 100:
                year += 1900 if year > 68 else 2000  # as in strptime
            day = f"{year}-{fields['m']:02}-{fields['d']:02}"
            readings[order] = day + text[match.end() :]
    if match[2] == "." and "dmy" in readings:
        readings.pop("mdy", None)  # no country writes month.day.year
    return set(readings.values())
