"""Write RE2 patterns for the variants of levels that ``LevelMatcher`` accepts.

ONNX has no Unicode normalisation, so a pattern lists the forms of each character. No
text matches two patterns of one column.
"""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from skdigest._inputs import BOOLEAN_WORDS, MISSING_MARKERS, LevelMatcher

# What str.split takes for whitespace.
WHITESPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
_DECIMAL = re.compile(r"(-?)(\d+)(?:\.(\d+))?", re.ASCII)
_MIDNIGHT = "T00:00:00.000000"
# Unicode's block of full-width Latin and half-width kana, by their normal form.
_WIDTH_VARIANTS = {
    unicodedata.normalize("NFKC", character): character
    for character in map(chr, range(0xFF01, 0xFFEF))
    if unicodedata.decomposition(character)
}


def list_variant_patterns(matcher: LevelMatcher) -> list[tuple[str, float]]:
    """Return patterns of trimmed text with their codes; NaN is for missing values."""
    if matcher.is_exact:
        return [("", np.nan)]
    canonical_names = matcher.find_canonical_names()
    patterns = []
    for code, level in enumerate(matcher.levels):
        if not level.strip():
            continue
        if code in canonical_names:
            patterns.append((_write_loose_pattern(level, canonical_names[code]), code))
        elif matcher.match_variant(f"{level} ") == code:
            patterns.append((_write_text_pattern(level.strip()), code))

    # Beside the levels "NA" and "Na", only "na" itself is missing.
    folded_levels = {level.strip().casefold() for level in matcher.levels}
    markers = [
        f"(?{'' if marker in folded_levels else 'i'}:{_write_text_pattern(marker)})"
        for marker in sorted(MISSING_MARKERS)
        if not marker or np.isnan(matcher.match_variant(marker))
    ]
    return [*patterns, ("|".join(markers), np.nan)]


def _write_loose_pattern(level: str, canonical_name: str) -> str:
    """Match a level in any case, spacing and width; a number or day however padded."""
    forms = [level, canonical_name, BOOLEAN_WORDS.get(canonical_name, level)]
    if canonical_name.endswith(_MIDNIGHT):
        day = canonical_name.removesuffix(_MIDNIGHT)
        forms += [day, f"{day} 00:00:00", f"{day}T00:00:00"]
    alternatives = {}
    for form in forms:
        pattern = f"{WHITESPACE}+".join(map(_write_folded_pattern, form.split()))
        alternatives[pattern.lower()] = pattern
    number = _DECIMAL.fullmatch(level.strip()) or _DECIMAL.fullmatch(canonical_name)
    if number:
        alternatives["number"] = _write_number_pattern(*number.groups(""))
    return f"(?i:{'|'.join(alternatives.values())})"


def _write_number_pattern(sign: str, integer: str, fraction: str) -> str:
    fraction = fraction.rstrip("0")
    tail = rf"\.{fraction}0*" if fraction else r"(?:\.0*)?"
    return f"{sign or '[+]?'}0*{int(integer)}{tail}"


def _write_folded_pattern(word: str) -> str:
    """Like ``_write_text_pattern``, but in any width, and with "ß" for "ss"."""
    parts = re.split("ss", word, flags=re.IGNORECASE | re.ASCII)
    patterns = [_write_text_pattern(part, _escape_any_width) for part in parts]
    return f"(?:{_escape_any_width('ss')}|ß)".join(patterns)


def _escape_any_width(text: str) -> str:
    return "".join(
        f"[{_escape_text(character)}{_WIDTH_VARIANTS[character]}]"
        if character in _WIDTH_VARIANTS
        else _escape_text(character)
        for character in text
    )


def _escape_text(text: str) -> str:
    return re.sub(r"[^0-9A-Za-z]", lambda match: rf"\x{{{ord(match[0]):x}}}", text)


def _write_text_pattern(text: str, escape: Callable[[str], str] = _escape_text) -> str:
    """Match a text whose characters are composed or decomposed."""
    parts = []
    for character in unicodedata.normalize("NFC", text):
        decomposed = unicodedata.normalize("NFD", character)
        part = escape(character)
        if decomposed != character:
            part = f"(?:{part}|{escape(decomposed)})"
        parts.append(part)
    return "".join(parts)
