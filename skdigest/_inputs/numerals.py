"""Read and write numbers as text, with their separators, currency or unit."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skdigest._inputs.errors import AmbiguousValueError, UnreadableValueError

_CURRENCY = (
    r"[A-Z]{0,2}[$¢-¥\u20a0-\u20bf]|Rs\.?|Rp\.?|RM|R(?= )|kr\.?|zł|Kč"
    r"|USD|EUR|GBP|JPY|CHF"
    r"|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR|AED|SAR|HKD|SGD|KRW|TRY|RUB"
)
_NUMERAL = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<prefix>{_CURRENCY})? ?(?P<late_sign>[+-]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>[eE][+-]?\d+)?"
    r"(?P<suffix> ?[^\d\s.,()+<>=:/_-][^\d,()]{0,11}(?:[23]|(?<=/)100 ?[a-z]+)?"
    r"|/[a-z]+)?"
)
# Accountants put a negative amount in brackets, or its sign after it.
_NEGATIVE = re.compile(r"(\D{0,4})\((.+)\)(\D{0,4})|(.*[.,]\d+)-")
_NUMBER_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf")
    for sign in ("", "+", "-")
    for word in ("inf", "infinity", "∞")
}
_TO_ASCII_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
# Groups of three digits, or in India of two before the last three. G stands for the
# group separator, and D for the decimal mark.
_GROUPED = r"(\d*|[1-9]\d{0,2}((G\d\d)*(G\d{3})+|([ ']\d{3})+))(D\d*)?"
_DIGITS_BY_DECIMAL_MARK = {
    ".": re.compile(_GROUPED.replace("G", ",").replace("D", r"\.")),
    ",": re.compile(_GROUPED.replace("G", r"\.").replace("D", ",")),
}
# With one of these, a unitless number is another quantity: 0.5 is not "0.5%".
_SCALE_SUFFIXES = {"%", "‰", "k", "m", "mm", "mn", "b", "bn", "million", "billion"}


# mW is not MW, and Mb/s is not MB/s.
_CASE_SENSITIVE_UNIT = re.compile(r".{0,2}|[mM][A-Z][a-z/].*|[kKMGT][bB](/s|ps)")
_TO_FLOAT_SYNTAX = {
    ".": str.maketrans("", "", ",' "),
    ",": str.maketrans(",", ".", ".' "),
}
# Text is written with this many significant digits.
_WRITTEN_DIGITS = 12


class Numeral(NamedTuple):
    """The parts of a number's text; ``digits`` still has its separators."""

    sign: str
    prefix: str
    digits: str
    exponent: str
    suffix: str

    @property
    def unit(self) -> str:
        """The currency and unit, the same for "1 Year" and "2 years"."""
        return normalize_unit(self.prefix, self.suffix)


def normalize_unit(prefix: str, suffix: str) -> str:
    """Return one name for all variants of a unit."""
    suffix = re.sub(r"^(st|nd|rd)$", "th", suffix.strip())
    if not _CASE_SENSITIVE_UNIT.fullmatch(suffix):
        suffix = suffix.lower().removesuffix("s")
    return prefix + suffix


def split_numeral(text: str) -> Numeral | None:
    """Return the parts of a text, or None if it is not a number."""
    text = text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TO_ASCII_SIGNS)
    negative = _NEGATIVE.fullmatch(text)
    if negative:
        text = "-" + "".join(negative.groups(""))
    match = _NUMERAL.fullmatch(text)
    if match is None:
        return None
    sign, prefix, late_sign, digits, exponent, suffix = match.groups("")
    if not any(
        pattern.fullmatch(digits) for pattern in _DIGITS_BY_DECIMAL_MARK.values()
    ):
        return None
    return Numeral(sign or late_sign, prefix, digits, exponent, suffix)


def is_number_word(text: str) -> bool:
    """Return whether a text is "true", "false" or a word for infinity."""
    return text.strip().lower() in _NUMBER_WORDS


def parse_unitless_number(text: str) -> float | None:
    """Return the value of a number without unit or separators, or None."""
    if is_number_word(text):
        return _NUMBER_WORDS[text.strip().lower()]
    numeral = split_numeral(text)
    if (
        numeral is None
        or numeral.unit
        or not re.fullmatch(r"\d*\.?\d*", numeral.digits)
    ):
        return None
    return float(numeral.sign + numeral.digits + numeral.exponent)


def is_unit_optional(number_format: dict[str, Any]) -> bool:
    """Return whether a number without the column's unit can only mean one with it."""
    suffix = number_format.get("suffix", "")
    is_length = suffix in (" m", " mm") and not number_format.get("prefix")
    return is_length or suffix.strip().lower() not in _SCALE_SUFFIXES


def read_numerals(
    texts: Sequence[str], fitted_format: dict[str, Any] | None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the values of ``texts``, and the keys of their format.

    Without a ``fitted_format``, the decimal mark is inferred from all texts. With one,
    each value depends only on its own text.
    """
    values = np.full(len(texts), np.nan)
    numerals: dict[int, Numeral] = {}
    other_texts = []
    for i, text in enumerate(texts):
        numeral = split_numeral(text)
        if numeral:
            numerals[i] = numeral
        elif is_number_word(text):
            values[i] = _NUMBER_WORDS[text.strip().lower()]
        else:
            other_texts.append(text)

    text_by_numeral = {numeral: texts[i] for i, numeral in numerals.items()}
    number_format = _find_common_unit(text_by_numeral, fitted_format)
    symbol = "".join(number_format.values())
    for text in other_texts:
        # A template such as "{value} kW" leaves only the unit of a missing value.
        if normalize_unit("", text) != normalize_unit("", symbol):
            raise UnreadableValueError(text)
    if not numerals and np.isfinite(values).all():
        number_format["words"] = sorted(texts, key=str.lower)  # false, then true

    if fitted_format is not None and "decimal" in fitted_format:
        column_mark = fitted_format["decimal"]
    elif fitted_format is None or "infers_from_batch" in fitted_format:
        column_mark = _infer_decimal_mark(text_by_numeral, symbol)
    else:
        column_mark = None
    for i, numeral in numerals.items():
        mark = column_mark or _infer_cell_decimal_mark(numeral, texts[i])
        if not _DIGITS_BY_DECIMAL_MARK[mark].fullmatch(numeral.digits):
            raise UnreadableValueError(texts[i], f", but its decimal mark is {mark!r}")
        digits = numeral.digits.translate(_TO_FLOAT_SYNTAX[mark])
        values[i] = float(numeral.sign + digits + numeral.exponent)
    if column_mark:
        number_format["decimal"] = column_mark
    return values, number_format


def _find_common_unit(
    text_by_numeral: dict[Numeral, str], fitted_format: dict[str, Any] | None
) -> dict[str, Any]:
    """Return the "prefix" and "suffix" that all numbers have; zero needs none."""
    text_by_unit = {
        (numeral.prefix, numeral.suffix): text
        for numeral, text in text_by_numeral.items()
        if numeral.prefix or numeral.suffix or numeral.digits.strip("0.,")
    }
    prefix = (fitted_format or {}).get("prefix", "")
    suffix = (fitted_format or {}).get("suffix", "")
    if not (prefix or suffix):
        # After a fit on unitless numbers, a currency is accepted but no other unit.
        candidates = (
            unit
            for unit in text_by_unit
            if any(unit) and (fitted_format is None or _is_currency(*unit))
        )
        prefix, suffix = next(candidates, ("", ""))
    unit_keys = {"prefix": prefix, "suffix": suffix} if prefix or suffix else {}

    allowed_units = {normalize_unit(prefix, suffix)}
    if _is_currency(prefix, suffix) or (fitted_format and is_unit_optional(unit_keys)):
        allowed_units.add("")
    for unit, text in text_by_unit.items():
        if normalize_unit(*unit) not in allowed_units:
            expected = (
                f"the unit {prefix + suffix.strip()!r}" if unit_keys else "no unit"
            )
            raise UnreadableValueError(text, f", where others have {expected}")
    return unit_keys


def _is_currency(prefix: str, suffix: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, prefix + suffix.strip()))


def _infer_cell_decimal_mark(numeral: Numeral, text: str) -> str:
    """Return the decimal mark of one cell, in a column that had none in ``fit``."""
    if "." not in numeral.digits and "," not in numeral.digits:
        return "."
    marks = [
        mark
        for mark, pattern in _DIGITS_BY_DECIMAL_MARK.items()
        if pattern.fullmatch(numeral.digits)
    ]
    if len(marks) == 1:
        return marks[0]
    symbol = numeral.prefix + numeral.suffix
    is_float_syntax = not symbol and "," not in numeral.digits
    if is_float_syntax or implies_decimal_point(symbol):
        return "."
    raise _make_ambiguous_mark_error(text)


def _infer_decimal_mark(text_by_numeral: dict[Numeral, str], symbol: str) -> str | None:
    """Return the decimal mark of a column; None if no number has a point or comma."""
    text_by_digits = {
        numeral.digits: text
        for numeral, text in text_by_numeral.items()
        if "." in numeral.digits or "," in numeral.digits
    }
    if not text_by_digits:
        return None
    counterexamples = {}
    for candidate, pattern in _DIGITS_BY_DECIMAL_MARK.items():
        for digits, text in text_by_digits.items():
            if not pattern.fullmatch(digits):
                counterexamples[candidate] = text
                break
    if len(counterexamples) == 2:
        raise UnreadableValueError(
            counterexamples["."], f", and also {counterexamples[',']!r}"
        )
    if counterexamples:
        return "," if "." in counterexamples else "."
    if implies_decimal_point(symbol):
        return "."
    integers = [
        int(numeral.digits) for numeral in text_by_numeral if numeral.digits.isdecimal()
    ]
    mark = _infer_mark_from_magnitudes(list(text_by_digits), integers, symbol)
    if mark is None:
        raise _make_ambiguous_mark_error(next(iter(text_by_digits.values())))
    return mark


def _infer_mark_from_magnitudes(
    separated: list[str], integers: list[int], symbol: str
) -> str | None:
    """Return the decimal mark if each separator precedes three digits; None if unsure.

    ``separated`` are the digits of those numbers, and ``integers`` the other numbers.
    """
    has_comma = any("," in digits for digits in separated)
    is_float_syntax = not has_comma and not symbol
    if not any(integers):
        return "." if is_float_syntax else None

    as_thousands = [int(re.sub(r"\D", "", digits)) for digits in separated]
    matches_thousands = 10 * max(integers) >= min(as_thousands)
    matches_decimals = np.median(integers) <= 2 * max(as_thousands) / 1000
    if matches_thousands and has_comma:
        return "."
    if matches_thousands and not matches_decimals:
        return None if is_float_syntax else ","

    is_majority = len(separated) >= len(integers)
    # A writer that omits ".000" usually omits other trailing zeros too.
    has_trailing_zero = any(digits.endswith("0") for digits in separated)
    if is_float_syntax:
        return "." if is_majority or not has_trailing_zero else None
    is_unit_price = _is_currency("", symbol) and matches_decimals and is_majority
    if is_unit_price and not has_trailing_zero:  # such as 1.459 € for a litre
        return "," if has_comma else "."
    return None


def implies_decimal_point(symbol: str) -> bool:
    """Return whether a currency is always written with a decimal point."""
    return bool(re.fullmatch("[$£¥₹]", symbol))


def _make_ambiguous_mark_error(text: str) -> AmbiguousValueError:
    return AmbiguousValueError(
        text,
        ", whose separator may mark thousands or decimals",
        "Convert it to numbers, as with pandas.read_csv(thousands=..., decimal=...)",
    )


def infer_numeral_style(
    values: list[Any], number_format: dict[str, Any]
) -> dict[str, Any]:
    """Return the minimum number of decimal "places", and the "thousands" separator."""
    mark = re.escape(number_format.get("decimal", "."))
    pattern = re.compile(rf"\d+(?:((?!{mark})[^\w-])\d{{3}})*(?:{mark}(\d+))?")
    searches = (pattern.search(value) for value in values if isinstance(value, str))
    matches = [match for match in searches if match]
    return {
        "places": min((len(match[2] or "") for match in matches), default=0),
        "thousands": next((match[1] for match in matches if match[1]), ""),
    }


def write_numeral(number: float, number_format: dict[str, Any]) -> str:
    """Return a number as text that reads back under ``number_format``."""
    if "words" in number_format:
        return str(number_format["words"][-1 if number >= 0.5 else 0])
    if math.isinf(number):
        return str(number)
    digits = np.format_float_positional(
        abs(number), _WRITTEN_DIGITS, fractional=False, trim="-"
    )
    integer_part, _, fraction = digits.partition(".")
    digits = f"{int(integer_part):,}".replace(",", number_format.get("thousands", ""))
    fraction = fraction.ljust(number_format.get("places", 0), "0")
    if fraction:
        digits += number_format.get("decimal", ".") + fraction
    sign = "-" if number < 0 else ""
    prefix = number_format.get("prefix", "")
    suffix = number_format.get("suffix", "")
    return f"{sign}{prefix}{digits}{suffix}"
