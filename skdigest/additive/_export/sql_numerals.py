"""Write the SQL that checks numeric text against its format, as ``predict`` does.

The variable ``ga2m_m`` is the cell's text with "<" for its prefix and ">" for its
suffix. Its *digits* are the part between signs and units, and its *layout* has "#" for
those: "-$1,200" has the digits "1,200" and the layout "-<#".
"""

from itertools import product

from skdigest._inputs import (
    BLANKS,
    Format,
    accepts_unitless_numbers,
    implies_decimal_point,
    normalize_unit,
)
from skdigest.additive._export.sql_dialects import Dialect

ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")
SUPERSCRIPTS = str.maketrans("23", "²³")

# In these glob patterns "9" is a digit, "D" the decimal mark, "G" the other one of
# point and comma, "B" a space or apostrophe, and "S" any group separator. They apply to
# digits that have a decimal mark appended.
_INVALID_GROUPINGS = (
    *("S*", "0*S*", "*9999S*", "*S9999*"),
    *("*S[SD]*", "*S9[SD]*", "*S99[BD]*", "*G999*G99G*"),
    *("*[DeE]*S*", "*S*[eE]*", "*G*B*", "*B*G*"),
)
_AMBIGUOUS_DIGITS = [
    f"[1-9]{leading_digits}[.,][0-9][0-9][0-9]{exponent}"
    for leading_digits in ("", "[0-9]", "[0-9][0-9]")
    for exponent in ("", "[eE]*")
]


class NumeralChecker:
    """Checks the units and separators of a column of the kind "numeric text"."""

    def __init__(
        self, dialect: Dialect, identifier: str, number_format: Format
    ) -> None:
        self.dialect = dialect
        self.identifier = identifier
        self.format = number_format
        self.prefix = number_format.get("prefix", "")
        self.suffix = number_format.get("suffix", "").strip()
        self.digits = dialect.trim_text("ga2m_m", " +-()<>")
        self.layout = f"REPLACE(ga2m_m, {self.digits}, '#')"

    def check_numeral(self) -> str:
        """Test that removing the unit and separators leaves the cell's true value."""
        dialect = self.dialect
        has_unit = dialect.is_in(self.layout, _list_layouts(self.prefix, self.suffix))
        is_unitless = dialect.is_in(self.layout, _list_layouts("", ""))
        is_typed = dialect.has_numeric_type(self.identifier)
        may_lack_unit = "TRUE"
        if not accepts_unitless_numbers(self.format):  # zero needs no unit
            may_lack_unit = f"NOT {dialect.match_globs('ga2m_m', ['*[1-9]*'])}"
        invalid_characters = dialect.trim_text(self.digits, "0123456789.,' eE+-")
        conditions = [
            dialect.is_in(invalid_characters, [""]),
            f"({has_unit} OR {is_unitless} AND {may_lack_unit})",
            f"NOT {self._has_invalid_grouping()}",
        ]
        if self.format.get("decimal") == ",":
            conditions.append(
                f"NOT {dialect.match_globs(self.digits, ['*,', '*,[eE]*'])}"
            )
        if "decimal" not in self.format:
            is_ambiguous = dialect.match_globs(self.digits, _AMBIGUOUS_DIGITS)
            resolutions = [f"{is_unitless} AND ga2m_m NOT LIKE '%,%'"]
            if implies_decimal_point(self.prefix + self.format.get("suffix", "")):
                resolutions.append(has_unit)
            conditions.append(f"(NOT {is_ambiguous} OR {' OR '.join(resolutions)})")
        body = f"{is_typed} AND {may_lack_unit} OR {' AND '.join(conditions)}"
        return dialect.bind_variable("ga2m_m", self._mark_units(), f"({body})")

    def check_unit_only(self) -> str:
        """Test for a unit without its number, which is a missing value."""
        if bool(self.prefix) == bool(self.suffix):
            return "FALSE"
        return self.dialect.is_in(self._mark_units(), ["<" if self.prefix else ">"])

    def _mark_units(self) -> str:
        """Return the value of ``ga2m_m``."""
        dialect = self.dialect
        text = dialect.trim_text(dialect.cast_to_text(self.identifier), BLANKS)
        stem = normalize_unit("", self.suffix)
        suffixes = [self.suffix, stem, stem.translate(SUPERSCRIPTS)]
        prefix = self.prefix
        if stem == "th":
            suffixes = list(ORDINAL_SUFFIXES)
        elif len(stem) > 2:  # only short symbols are case-sensitive
            text = f"LOWER({text})"
            prefix = prefix.lower()
            suffixes = [f"{stem}s", *suffixes[1:]]
        elif len(stem) == 2 and stem.islower():
            suffixes.insert(0, f"{stem}s")
        replacements = {"\xa0": " ", "\u202f": " ", "\u2212": "-", prefix: "<"}
        for old, new in (replacements | dict.fromkeys(suffixes, ">")).items():
            if old:
                text = f"REPLACE({text}, {dialect.quote_string(old)}, '{new}')"
        return text

    def _has_invalid_grouping(self) -> str:
        mark = self.format.get("decimal", ".")
        separator = "," if mark == "." else "."
        members = {"9": "0-9", "D": mark, "G": separator, "B": " '"}
        members["S"] = separator + members["B"]
        patterns = [_expand_classes(pattern, members) for pattern in _INVALID_GROUPINGS]
        text = self.dialect.concatenate_texts(self.digits, f"'{mark}'")
        return self.dialect.match_globs(text, patterns)


def _list_layouts(prefix: str, suffix: str) -> list[str]:
    """Return the valid layouts of numbers that have the given units."""
    heads = ["<", "< "] if prefix else [""]
    tails = [">", " >"] if suffix else [""]
    layouts = []
    for head, tail in product(heads, tails):
        layouts += [f"({head}#{tail})", f"{head}(#{tail})"]
        for sign in ("", "+", "-"):
            layouts += [f"{sign}{head}#{tail}", f"{head}{sign}#{tail}"]
        layouts += [f"+ {head}#{tail}", f"- {head}#{tail}"]
    return list(dict.fromkeys(layouts))


def _expand_classes(pattern: str, members: dict[str, str]) -> str:
    """Replace each key of ``members`` in a glob pattern by its character class."""
    parts = []
    is_in_class = False
    for character in pattern:
        if character in "[]":
            is_in_class = character == "["
        elif character in members:
            character = members[character] if is_in_class else f"[{members[character]}]"
        parts.append(character)
    return "".join(parts)
