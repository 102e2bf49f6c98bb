"""Write the SQL that parses and bins a column, as ``predict`` does in Python.

The expressions bind these variables: ``ga2m_t`` is the text of a number without unit
and separators, ``ga2m_i`` a date's instant in seconds since 1970, ``ga2m_s`` its code,
and ``ga2m_l`` its local time.
"""

from typing import NamedTuple

import numpy as np

from skdigest._inputs import BLANKS, MISSING_MARKERS, Format, find_offset_changes
from skdigest.additive._export.sql_calendar import find_calendar_bin, write_modulo
from skdigest.additive._export.sql_dialects import Dialect
from skdigest.additive._export.sql_levels import DOTTED_CAPITAL_I, LevelBins
from skdigest.additive._export.sql_numerals import (
    ORDINAL_SUFFIXES,
    SUPERSCRIPTS,
    NumeralChecker,
)

_NUMBER_WORDS = {
    "true": "1e0",
    "false": "0e0",
    "inf": "1e308",
    "-inf": "-1e308",
    "infinity": "1e308",
    "-infinity": "-1e308",
}
_INVALID_NUMERAL_PATTERNS = ("%.%.%", "%e%e%", "%e%.%", "%e", "%e-", "%e+")
_INVALID_DAYS = "'02-30', '02-31', '04-31', '06-31', '09-31', '11-31'"
# Glob patterns of times of day.
_SIXTIETHS = "[0-5][0-9]"
_MINUTE_TIMES = [f"{hours}:{_SIXTIETHS}" for hours in ("[0-9]", "[0-9][0-9]")]
_SECOND_TIMES = [f"{time}:{_SIXTIETHS}" for time in _MINUTE_TIMES]
_DAY_HOURS = ("[0-9]", "[01][0-9]", "2[0-4]")
_DAY_MINUTE_TIMES = [f"{hours}:{_SIXTIETHS}" for hours in _DAY_HOURS]
_DOTTED_TIMES = [f"{hours}[.]{_SIXTIETHS}[.]{_SIXTIETHS}" for hours in _DAY_HOURS]


class ParsedValue(NamedTuple):
    """The SQL for a cell's numeric code, and for the condition that it was parsed."""

    code: str
    is_valid: str


class SQLColumn:
    """A database column with the format that ``fit`` inferred. Methods return SQL."""

    def __init__(
        self, dialect: Dialect, identifier: str, column_format: Format
    ) -> None:
        self.dialect = dialect
        self.identifier = identifier
        self.format = column_format
        self.text = dialect.cast_to_text(identifier)
        self.trimmed_text = dialect.trim_text(self.text, BLANKS)
        self.normalized_text = f"LOWER({self.trimmed_text})"

    def parse_value(self) -> ParsedValue:
        """Parse a number, date or time. A missing value is valid, with a NULL code."""
        kind = self.format["kind"]
        if kind == "duration":
            raise ValueError(
                f"Column {self.identifier} holds durations, which SQL has no common "
                "type for. Convert them to numbers before fit."
            )
        parsed = self._parse_quantity()
        is_marker = self.dialect.is_in(self.normalized_text, MISSING_MARKERS)
        is_missing = f"{self.identifier} IS NULL OR {is_marker}"
        is_valid = parsed.is_valid
        if kind == "numeric text":
            is_valid = self._bind_cell(f"({is_valid})")
            if "infers_from_batch" not in self.format:
                checker = NumeralChecker(self.dialect, self.identifier, self.format)
                is_word = self.dialect.is_in(self.normalized_text, _NUMBER_WORDS)
                is_valid += f" AND {checker.check_numeral()} OR {is_word}"
                is_missing += f" OR {checker.check_unit_only()}"
        return ParsedValue(
            self._bind_cell(parsed.code), f"({is_valid} OR {is_missing})"
        )

    def find_numeric_bin(self, edges: np.ndarray, calendar_part: str | None) -> str:
        """Return the bin index of the value, or of a calendar part of the date."""
        dialect = self.dialect
        code = self._parse_quantity().code
        if calendar_part is not None:
            bin_index = self._find_calendar_bin(edges, calendar_part)
            bin_index = dialect.bind_variable("ga2m_s", code, bin_index)
        elif self.format["kind"] == "number":
            short_code = dialect.cast_to_double(self.identifier)
            bin_index = dialect.find_bin(code, edges, short_code)
        else:
            bin_index = dialect.find_bin(code, edges)
        return self._bind_cell(bin_index)

    def find_category_bin(self, levels: list[str], n_edges: int) -> str:
        """Return the bin index; levels after the first ``n_edges`` share the last bin.

        A cell is matched by its exact, trimmed and caseless text, and then by value.
        """
        dialect = self.dialect
        level_bins = LevelBins(levels, self.format, n_edges)
        matches = level_bins.list_text_matches()
        capital, replacement = map(dialect.quote_string, DOTTED_CAPITAL_I)
        caseless_text = f"LOWER(REPLACE({self.trimmed_text}, {capital}, {replacement}))"
        markers = {""} if "literal" in self.format else MISSING_MARKERS
        branches = [
            *self._match_texts(self.text, matches.exact),
            *self._match_texts(self.trimmed_text, matches.trimmed),
            *self._match_texts(caseless_text, matches.caseless, "LOWER"),
            f"CASE WHEN NOT {dialect.is_in(caseless_text, markers)} "
            f"THEN {self._match_by_value(level_bins)} ELSE 0 END",
        ]
        result = f"COALESCE({', '.join(branches)}, 0)"
        if level_bins.has_dates:
            return dialect.bind_variable("ga2m_s", self._parse_date().code, result)
        return result

    def _match_texts(
        self, text: str, bins: dict[str, int], key_function: str = ""
    ) -> list[str]:
        """Return one expression for the bin of ``text`` or NULL; none without bins."""
        branches = "".join(
            f" WHEN {key_function}({self.dialect.quote_string(key)}) THEN {index}"
            for key, index in bins.items()
        )
        subject = self.dialect.remove_collation(text)
        return [f"CASE {subject}{branches} END"] if bins else []

    def _match_by_value(self, level_bins: LevelBins) -> str:
        """Match levels that are numbers or dates, however the database prints them."""
        dialect = self.dialect
        intervals, bin_indices = level_bins.list_value_intervals()
        if not bin_indices:
            return str(level_bins.unseen_bin)
        if level_bins.has_dates:
            code = "ga2m_s"
            short_code = "ga2m_s"
        else:
            code = self._parse_number().code
            short_code = dialect.cast_to_double(self.identifier)
        # The intervals between those of the levels map to the unseen bin.
        bin_by_interval = np.full(intervals.size + 2, float(level_bins.unseen_bin))
        bin_by_interval[2::2] = bin_indices
        interval = dialect.find_bin(code, intervals.ravel(), short_code)
        return dialect.cast_to_integer(dialect.look_up_value(interval, bin_by_interval))

    def _parse_quantity(self) -> ParsedValue:
        """Parse a cell by its kind. The code needs ``_bind_cell``."""
        kind = self.format["kind"]
        if kind == "time":
            return self._parse_time()
        if kind != "date":
            return self._parse_number()
        parsed = self._parse_date()
        if "offsets" not in self.format:
            return parsed
        # As in shift_to_local_time: in the format's zone, the code shows local time.
        offset = self._parse_offset()
        is_zoned = self.dialect.has_zoned_type(self.identifier)
        has_offset = f"{offset.is_valid} AND NOT ({is_zoned})"
        shift = f"{offset.code} - {self._look_up_zone_offset('ga2m_i')}"
        is_valid = parsed.is_valid
        if self.format["offsets"] == "required":
            is_valid += f" AND {has_offset}"
        is_shifted = f"ga2m_i IS NOT NULL AND {has_offset}"
        code = f"ga2m_i + CASE WHEN {is_shifted} THEN {shift} ELSE 0 END"
        return ParsedValue(code, is_valid)

    def _parse_number(self) -> ParsedValue:
        """Parse a cell of a numeric type, or a numeral. Numeric text needs ga2m_t."""
        dialect = self.dialect
        if self.format["kind"] == "numeric text":
            numeral = "ga2m_t"
            branches = " ".join(
                f"WHEN '{word}' THEN {value}" for word, value in _NUMBER_WORDS.items()
            )
            subject = dialect.remove_collation(self.normalized_text)
            word_value = f"CASE {subject} {branches} END"
        else:
            numeral = self.normalized_text
            word_value = "NULL"
        is_typed = dialect.has_numeric_type(self.identifier)
        is_numeral = self._is_numeral(numeral)
        code = (
            f"CASE WHEN {is_typed} THEN {dialect.read_number(self.identifier)} "
            f"WHEN {is_numeral} THEN {dialect.cast_to_double(numeral)} "
            f"ELSE {word_value} END"
        )
        is_valid = f"{is_typed} OR {is_numeral} OR {word_value} IS NOT NULL"
        return ParsedValue(code, is_valid)

    def _is_numeral(self, text: str) -> str:
        """Test for a float literal without regular expressions, which SQLite lacks."""
        # A sign is valid only at the start, or after the exponent's "e".
        unsigned = f"REPLACE(REPLACE(SUBSTR({text}, 2), 'e-', ''), 'e+', '')"
        conditions = [
            f"{self.dialect.trim_text(text, '0123456789.e+-')} = ''",
            f"{self.dialect.trim_text(text, '.e+-')} <> ''",
            *(f"{text} NOT LIKE '{pattern}'" for pattern in _INVALID_NUMERAL_PATTERNS),
            f"{self.dialect.trim_text(text, '.+-')} NOT LIKE 'e%'",
            f"{unsigned} NOT LIKE '%-%'",
            f"{unsigned} NOT LIKE '%+%'",
        ]
        return " AND ".join(conditions)

    def _bind_cell(self, body: str) -> str:
        """Bind ``ga2m_t`` or ``ga2m_i`` in ``body``, if the column's format needs one.

        The binding is outermost, as SQLite's parser allows little nesting.
        """
        if self.format["kind"] == "numeric text":
            return self.dialect.bind_variable("ga2m_t", self._strip_numeral(), body)
        if "offsets" in self.format:
            return self.dialect.bind_variable("ga2m_i", self._parse_date().code, body)
        return body

    def _strip_numeral(self) -> str:
        """Remove the unit and the group separators, wherever they are."""
        numeral = self.normalized_text
        suffix = self.format.get("suffix", "").strip()
        unit = suffix.removesuffix("s") or suffix
        removals = []
        if unit in ORDINAL_SUFFIXES:
            numeral = self.dialect.trim_text(numeral, "stndrh", side="R")
        elif unit:
            removals = [f"{unit}s", unit, unit.translate(SUPERSCRIPTS)]
        removals += [self.format.get("prefix", " "), *"' \xa0\u202f)"]

        replacements = dict.fromkeys(filter(None, removals), "")
        replacements |= {"(": "-", "\u2212": "-"}
        if self.format.get("decimal") == ",":
            replacements |= {".": "", ",": "."}
        else:
            replacements |= {",": ""}
        for old, new in replacements.items():
            old_text = f"LOWER({self.dialect.quote_string(old)})"
            numeral = f"REPLACE({numeral}, {old_text}, '{new}')"
        return numeral

    def _parse_time(self) -> ParsedValue:
        """Parse a 12-hour or 24-hour time of day to seconds since midnight."""
        dialect = self.dialect
        text = self.normalized_text
        zero_padded = dialect.concatenate_texts("'0'", text)
        has_short_hour = f"SUBSTR({text}, 2, 1) IN (':', '.')"
        time = f"CASE WHEN {has_short_hour} THEN {zero_padded} ELSE {text} END"
        hour_shift = (
            f"CASE WHEN {text} LIKE '%pm' THEN 12 ELSE 0 END"
            f" - 12 * FLOOR({self._parse_field(time, 1)} / 12)"
        )
        seconds = self._parse_seconds(dialect.trim_text(time, " apm", side="R"))
        seconds += f" + 3600 * CASE WHEN {text} LIKE '%m' THEN {hour_shift} ELSE 0 END"
        is_valid = self._is_time(text)
        return ParsedValue(f"CASE WHEN {is_valid} THEN {seconds} END", is_valid)

    def _is_time(self, text: str) -> str:
        dialect = self.dialect
        time = dialect.trim_text(text, " apm", side="R")
        meridiem = f"REPLACE({text}, {time}, '')"
        has_valid_meridiem = dialect.is_in(meridiem, ["", "am", "pm", " am", " pm"])
        # Beside times with seconds, "45:10" may be minutes and seconds.
        minute_times = (
            _DAY_MINUTE_TIMES if "has_seconds" in self.format else _MINUTE_TIMES
        )
        lacks_fraction = dialect.match_globs(time, minute_times + _SECOND_TIMES)
        has_fraction = dialect.match_globs(
            dialect.trim_text(time, "0123456789", side="R"),
            [f"{pattern}[.]" for pattern in _SECOND_TIMES],
        )
        is_fractional = f"{has_fraction} AND {time} NOT LIKE '%.'"
        is_dotted = dialect.match_globs(text, _DOTTED_TIMES)
        has_colons = f"({lacks_fraction} OR {is_fractional})"
        return f"({has_colons} AND {has_valid_meridiem} OR {is_dotted})"

    def _parse_offset(self) -> ParsedValue:
        """Parse an ISO date's UTC offset to seconds; without one it is an invalid 0."""
        time_and_zone = f"SUBSTR({self.text}, 12)"
        offset = self.dialect.trim_text(time_and_zone, "0123456789:. UTCZ", side="L")
        offset = f"REPLACE({offset}, ':', '')"
        sign = f"CASE WHEN {offset} LIKE '-%' THEN -1 ELSE 1 END"
        hours = self._parse_field(offset, 2)
        minutes = self._parse_field(offset, 4)
        return ParsedValue(
            f"{sign} * (3600 * {hours} + 60 * {minutes})", f"{offset} <> ''"
        )

    def _parse_date(self) -> ParsedValue:
        """Parse an ISO date, with any time and UTC offset, to seconds since 1970."""
        # The text is not normalised, as SQLite's parser allows little nesting.
        text = self.text
        trim_text = self.dialect.trim_text
        parse_field = self._parse_field

        time_and_zone = f"SUBSTR({text}, 12)"
        zone = trim_text(time_and_zone, "0123456789:.", side="L")
        time = f"REPLACE({time_and_zone}, {zone}, '')"

        # Years that begin in March end with their leap day.
        month = f"({parse_field(text, 6)} - 3)"
        year = f"({parse_field(text, 1, length=4)} + FLOOR({month} / 12))"
        leap_days = f"FLOOR({year} / 4) - FLOOR({year} / 100) + FLOOR({year} / 400)"
        month_start = f"FLOOR((153 * {write_modulo(month, 12)} + 2) / 5)"
        day_of_year = f"{month_start} + {parse_field(text, 9)}"
        seconds = (
            f"86400 * (365 * {year} + {leap_days} + {day_of_year} - 719469) "
            f"+ {self._parse_seconds(time)} - {self._parse_offset().code}"
        )
        shapes = ["____-__-__", "____-__-_____:__%"]
        if "infers_from_batch" not in self.format:
            shapes.append("____-__-_____.__.__")
        has_shape = " OR ".join(f"{text} LIKE '{shape}'" for shape in shapes)
        is_valid = (
            f"({has_shape}) "
            f"AND {trim_text(text, '0123456789:.+ TZUC-')} = '' "
            f"AND SUBSTR({text}, 6, 2) BETWEEN '01' AND '12' "
            f"AND SUBSTR({text}, 9, 2) BETWEEN '01' AND '31' "
            f"AND SUBSTR({text}, 6, 5) NOT IN ({_INVALID_DAYS})"
        )
        if self.format.get("zone", "") is None:  # the training dates had no time zone
            is_valid += f" AND {zone} = ''"
        return ParsedValue(f"CASE WHEN {is_valid} THEN {seconds} END", is_valid)

    def _find_calendar_bin(self, edges: np.ndarray, calendar_part: str) -> str:
        """Return the bin index of a calendar part of ``ga2m_s``."""
        bin_index = find_calendar_bin(self.dialect, self.format, calendar_part, edges)
        local_time = "ga2m_s"
        if calendar_part != "season" or "utc_season" not in self.format:
            local_time += f" + {self._look_up_zone_offset('ga2m_s')}"
        return self.dialect.bind_variable("ga2m_l", local_time, bin_index)

    def _look_up_zone_offset(self, seconds: str) -> str:
        """Return the UTC offset of the format's zone at a time in seconds."""
        change_times, utc_offsets = find_offset_changes(self.format["zone"])
        if not utc_offsets.any():
            return "0"
        period = self.dialect.find_bin(seconds, change_times - 1e-6, seconds)
        return self.dialect.look_up_value(period, np.append(0, utc_offsets))

    def _parse_field(self, text: str, start: int, length: int = 2) -> str:
        """Parse the digits from the one-based ``start``; an absent field is 0."""
        digits = f"SUBSTR({text}, {start}, {length})"
        return self.dialect.cast_to_double(
            self.dialect.concatenate_texts("'0'", digits)
        )

    def _parse_seconds(self, time: str) -> str:
        """Convert "HH:MM" or "HH:MM:SS.fff" to seconds."""
        hours = self._parse_field(time, 1)
        minutes = self._parse_field(time, 4)
        seconds = self._parse_field(time, 7, length=12)
        return f"3600 * {hours} + 60 * {minutes} + {seconds}"
