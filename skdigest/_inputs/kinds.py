"""Decide from a sample of a text column whether it holds quantities or categories."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

from skdigest._inputs.date_patterns import (
    is_date_text,
    is_unsupported_date_text,
    normalize_date_text,
)
from skdigest._inputs.numerals import is_number_word, normalize_unit, split_numeral
from skdigest._inputs.times import (
    has_mixed_time_units,
    is_dotted_time_text,
    is_duration_text,
    is_time_text,
)
from skdigest._inputs.values import get_value_kind

# Up to this many distinct values are usable as categories, whatever they look like.
LOW_CARDINALITY = 20
# The default number of categories of a column that get their own indicator.
MAX_CATEGORIES = 64
# Numbers with more distinct suffixes than this are codes, such as "1234 AB".
MAX_UNITS = 6

_READABLE_KINDS = ("number", "date", "time", "duration")
_MAX_QUANTITY_LENGTH = 60
_MIN_CODE_DIGITS = 4
# A number with a comparison, a range, a stray sign, an unknown currency or a scale.
_QUALIFIED_NUMBER = re.compile(
    r"[<>≤≥~≈] ?=? ?\S*\d.{0,12}|\d[\d.,]* ?[+-]|\d+\.\d+ ?- ?\d+\.\d+"
    r"|(%|[^\W\d]{2,4} )[\d,]+[.,]\d\d\d?|\d+\.\d+ ?/ ?\d+"
)
VERSION_PATTERN = re.compile(r"[vV]?\d+(\.\d+){2,}(\D.*)?")


class SampleKinds:
    """Classifies a column by ``values``, a sample of its distinct non-missing cells."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self.texts = [value.strip() for value in values if isinstance(value, str)]
        self.is_small = len(values) <= LOW_CARDINALITY

    @property
    def is_categorical(self) -> bool:
        """Whether the column is categorical without an attempt to parse it."""
        if (
            self._has_padded_codes
            or self._has_prefixed_codes
            or (self.is_small and self._has_labels)
        ):
            return True
        if self._has_dotted_times:
            return False
        has_words = self._counts["word"] + self._counts["version"] > 0
        return has_words and not self.is_mostly_quantities

    @property
    def dominant_kind(self) -> str:
        """The kind as which to parse the column."""
        if self._has_dotted_times:
            return "time"
        # "9h" is a duration beside "1h 25m" or "40m", and else a number with a unit.
        if self._counts["duration"] or (
            not self.is_small and has_mixed_time_units(self.texts)
        ):
            return "duration"
        return max(_READABLE_KINDS, key=self._counts.__getitem__)

    @cached_property
    def is_mostly_quantities(self) -> bool:
        """Whether reading the column as categories would discard numbers or dates."""
        n_words = self._counts["word"] + self._counts["version"]
        n_quantities = len(self.values) - n_words
        max_words = max(n_quantities / 10, min(n_quantities / 2, 20))
        if n_quantities <= LOW_CARDINALITY or n_words > max_words:
            return False
        if self._counts["version"] > max(1, len(self.values) / 50):
            return False  # then "2.3" is a version too
        n_bands = sum(text.endswith("+") for text in self.texts)
        if len(self.values) <= MAX_CATEGORIES and 2 * n_bands > len(self.values):
            return False  # bands such as "10,000+" lose nothing as categories
        units = {
            numeral.unit
            for value, kind in zip(self.values, self._kinds, strict=True)
            if kind == "number"
            and isinstance(value, str)
            and (numeral := split_numeral(value))
        }
        # A one-letter suffix marks a code ("12A"), except the magnitudes K, M and B.
        letters = {unit for unit in units if re.fullmatch("[A-Z]", unit)} - set("KMB")
        return len(units) <= MAX_UNITS and not letters

    @cached_property
    def _kinds(self) -> list[str]:
        kinds = list(map(_classify_value, self.values))
        # A unit without its number, as in " kW", is a missing number.
        numeral = next(filter(None, map(split_numeral, self.texts[:10])), None)
        if numeral is None or not numeral.unit:
            return kinds
        return [
            "number" if normalize_unit("", str(value)) == numeral.unit else kind
            for value, kind in zip(self.values, kinds, strict=True)
        ]

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self._kinds)

    @property
    def _has_padded_codes(self) -> bool:
        """Whether all texts are digits of one length, some with a leading zero."""
        is_padded = any(len(text) > 1 and text[0] == "0" for text in self.texts)
        has_one_length = len(set(map(len, self.texts))) == 1
        return is_padded and has_one_length and all(map(str.isdecimal, self.texts))

    @property
    def _has_prefixed_codes(self) -> bool:
        """Whether there are codes such as "C536379" among "536365" and its like."""
        lengths = {len(text) for text in map(str, self.values) if text.isdecimal()}
        if len(lengths) != 1 or min(lengths) < _MIN_CODE_DIGITS:
            return False
        code = re.compile(rf"[A-Za-z]{{1,3}}-?\d{{{min(lengths)}}}")
        return any(
            code.fullmatch(text) and not split_numeral(text) for text in self.texts
        )

    @property
    def _has_labels(self) -> bool:
        """Whether there are labels such as "4G" and "2WD"."""
        return any(re.fullmatch(r"\d+[A-Z]+", text) for text in self.texts)

    @cached_property
    def _has_dotted_times(self) -> bool:
        """Whether all values are times such as "18.00.00", and not all are dates."""
        return (
            0 < len(self.texts) == len(self.values)
            and all(map(is_dotted_time_text, self.texts))
            # Among dates, "00.00.00" marks a missing one.
            and not all(is_date_text(text) or text == "00.00.00" for text in self.texts)
        )


def _classify_value(value: Any) -> str:
    """Return one of ``_READABLE_KINDS``, or a kind of text that cannot be parsed."""
    if not isinstance(value, str):
        return get_value_kind(value) or "word"
    if is_number_word(value):
        return "number"
    if len(value) > _MAX_QUANTITY_LENGTH or not any(map(str.isdigit, value)):
        return "word"
    text = normalize_date_text(value)
    if is_time_text(text):
        return "time"
    if is_duration_text(text):
        return "duration"
    if is_date_text(text):
        return "date"
    if is_unsupported_date_text(text):
        return "unsupported date"
    if _QUALIFIED_NUMBER.fullmatch(text):
        return "qualified number"
    if split_numeral(text):
        return "number"
    return "version" if VERSION_PATTERN.fullmatch(text) else "word"
