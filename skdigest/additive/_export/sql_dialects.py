"""The SQL constructs that differ between database engines.

Arguments and results of type ``str`` are SQL expressions unless stated otherwise. Each
dialect's output is an error in an engine that would interpret it differently.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

# Engines limit the depth of an expression, so its tree is kept wide.
BRANCHING_FACTOR = 32
# The length of "+1.2345678901234567e-100", to which shorter numbers are padded.
FLOAT_WIDTH = 24


def format_float(value: float) -> str:
    """Return a float literal; without an exponent it would be an inexact decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def join_operands(operands: list[str], operator: str) -> str:
    """Join operands with an associative operator, parenthesised as a shallow tree."""
    while True:
        operands = [
            "(" + operator.join(operands[start : start + BRANCHING_FACTOR]) + ")"
            for start in range(0, len(operands), BRANCHING_FACTOR)
        ]
        if len(operands) == 1:
            return operands[0]


class Dialect:
    """The SQL that SQLite and DuckDB have in common."""

    # A true condition that is an error in other engines.
    engine_guard = "TRUE"
    # The conditions under which dates with a time zone are read correctly.
    time_zone_guards: list[str] = []

    def quote_identifier(self, name: str) -> str:
        """Quote the name of a column or table."""
        return _quote_text(name, '"')

    def quote_string(self, text: str) -> str:
        """Return a Python string as a literal."""
        return _quote_text(text, "'")

    def format_literal(self, label: Any) -> str:
        """Return a class label as a float, integer, boolean or string literal."""
        if isinstance(label, float):
            return format_float(label)
        if isinstance(label, int):
            return str(label).upper()
        return self.quote_string(str(label))

    def cast_to_text(self, value: str) -> str:
        """Convert a value of any type to text."""
        return f"CAST({value} AS TEXT)"

    def cast_to_double(self, value: str) -> str:
        """Convert a number, or the text of one, to a 64-bit float."""
        return f"CAST({value} AS DOUBLE)"

    def cast_to_integer(self, value: str) -> str:
        """Convert a float without a fractional part to an integer."""
        return f"CAST({value} AS INTEGER)"

    def remove_collation(self, text: str) -> str:
        """Return the text in a form that compares equal only to identical text."""
        return f'({text} COLLATE "binary")'

    def is_in(self, text: str, strings: Iterable[str]) -> str:
        """Test whether a text is identical to one of some Python strings."""
        literals = ", ".join(map(self.quote_string, sorted(strings)))
        return f"({self.remove_collation(text)} IN ({literals}))"

    def match_globs(self, text: str, patterns: Sequence[str]) -> str:
        """Test whether a text matches a pattern of "*" and ASCII character classes."""
        tests = (f"{text} GLOB {self.quote_string(pattern)}" for pattern in patterns)
        return f"({' OR '.join(tests)})"

    def has_zoned_type(self, column: str) -> str:
        """Test for a type whose text has the UTC offset of the session."""
        return f"TYPEOF({column}) = 'TIMESTAMP WITH TIME ZONE'"

    def has_numeric_type(self, column: str) -> str:
        """Test the type of a cell. SQLite lets any column hold text."""
        other_types = "'text', 'blob', 'VARCHAR', 'DATE', 'BLOB', 'UUID', 'INTERVAL'"
        type_name = f"TYPEOF({column})"
        is_enum_or_time = f"SUBSTR({type_name}, 1, 4) IN ('ENUM', 'TIME')"
        return f"NOT ({type_name} IN ({other_types}) OR {is_enum_or_time})"

    def read_number(self, column: str) -> str:
        """Return a cell of a numeric type as a float, or NULL for NaN."""
        # Neither comparison holds for NaN, which DuckDB sorts above all numbers.
        value = self.cast_to_double(column)
        return f"CASE WHEN {value} <= 0 OR -{value} <= 0 THEN {value} END"

    def trim_text(self, text: str, characters: str, side: str = "") -> str:
        """Remove a Python string's characters from both ends, or side "L" or "R"."""
        return f"{side}TRIM({text}, {self.quote_string(characters)})"

    def concatenate_texts(self, first: str, second: str) -> str:
        """Append one text to another."""
        return f"{first} || {second}"

    def write_presence_guards(self, name: str) -> list[str]:
        """Return conditions that fail if SQLite reads an absent column as a string."""
        # Identifiers ignore case and strings do not, which distinguishes a cell whose
        # value equals the name.
        comparisons = []
        for variant in (name, name.encode().swapcase().decode()):
            text = self.cast_to_text(self.quote_identifier(variant))
            comparisons.append(self.is_in(text, [variant]))
        is_text = f"TYPEOF({self.quote_identifier(name)}) = 'text'"
        return [f"NOT ({is_text} AND {' AND '.join(comparisons)})"]

    def bind_variable(self, name: str, value: str, body: str) -> str:
        """Evaluate ``body``, in which the variable ``name`` stands for ``value``."""
        return f"(SELECT {body} FROM (SELECT {value} AS {name}))"

    def find_bin(
        self, code: str, edges: np.ndarray, short_code: str | None = None
    ) -> str:
        """Return 1 plus the number of edges below ``code``, or 0 for NULL.

        ``short_code`` equals ``code`` unless that is NULL, and is cheap to repeat.
        """
        bounds = list(map(format_float, edges))
        if short_code is not None:
            search = self._search_bounds(short_code, bounds, first_index=1)
            return f"CASE WHEN ({code}) IS NULL THEN 0 ELSE {search} END"
        search = self._search_bounds("ga2m_v", bounds, first_index=1)
        body = f"CASE WHEN (ga2m_v) IS NULL THEN 0 ELSE {search} END"
        return self.bind_variable("ga2m_v", code, body)

    def look_up_value(self, index: str, values: np.ndarray) -> str:
        """Return the element of ``values`` at a zero-based index."""
        # With a CASE branch for each value, query planning would take minutes.
        packed = "".join(f"{value:+.16e}".ljust(FLOAT_WIDTH) for value in values)
        start = f"({index}) * {FLOAT_WIDTH} + 1"
        return self.cast_to_double(f"SUBSTR('{packed}', {start}, {FLOAT_WIDTH})")

    def select_argmax(self, scores: Sequence[str], labels: Sequence[str]) -> str:
        """Return the first label that has the highest score."""
        rows = " UNION ALL ".join(
            f"SELECT {rank} AS ga2m_rank, {label} AS ga2m_label, {score} AS ga2m_score"
            for rank, (label, score) in enumerate(zip(labels, scores, strict=True))
        )
        order = "ORDER BY ga2m_score DESC, ga2m_rank"
        return f"(SELECT ga2m_label FROM ({rows}) {order} LIMIT 1)"

    def _search_bounds(self, code: str, bounds: Sequence[str], first_index: int) -> str:
        """Return ``first_index`` plus the number of bounds below ``code``.

        The result is a search tree: every ``step``-th bound separates two subtrees.
        """
        if not bounds:
            return str(first_index)
        step = len(bounds) // BRANCHING_FACTOR + 1
        subtrees = [
            self._search_bounds(
                code, bounds[start : start + step - 1], first_index + start
            )
            for start in range(0, len(bounds) + 1, step)
        ]
        separators = bounds[step - 1 :: step]
        branches = (
            f"WHEN {self._is_at_most(code, separator)} THEN {subtree}"
            for separator, subtree in zip(separators, subtrees[:-1], strict=True)
        )
        return f"CASE {' '.join(branches)} ELSE {subtrees[-1]} END"

    def _is_at_most(self, code: str, bound: str) -> str:
        # SQLite compares each plain constant with all others, in quadratic time.
        return f"{code} <= COALESCE({bound}, {code})"


class SubqueryFreeDialect(Dialect):
    """For engines that lack lateral subqueries, or reorder rows because of them."""

    def write_presence_guards(self, name: str) -> list[str]:
        return []

    def bind_variable(self, name: str, value: str, body: str) -> str:
        return body.replace(name, f"({value})")

    def select_argmax(self, scores: Sequence[str], labels: Sequence[str]) -> str:
        branches = map("WHEN {} THEN {}".format, scores, labels)
        return f"CASE GREATEST({', '.join(scores)}) {' '.join(branches)} END"


class DuckDBDialect(SubqueryFreeDialect):
    """DuckDB, with its lists and lambdas."""

    engine_guard = "[TRUE][1]"

    def bind_variable(self, name: str, value: str, body: str) -> str:
        return f"list_transform([{value}], lambda {name}: {body})[1]"

    def select_argmax(self, scores: Sequence[str], labels: Sequence[str]) -> str:
        body = "list_position(ga2m_scores, list_max(ga2m_scores))"
        index = self.bind_variable("ga2m_scores", f"[{', '.join(scores)}]", body)
        return f"[{', '.join(labels)}][{index}]"

    def _is_at_most(self, code: str, bound: str) -> str:
        return f"{code} <= {bound}"


class PostgreSQLDialect(SubqueryFreeDialect):
    """PostgreSQL."""

    engine_guard = "version() LIKE 'PostgreSQL%'"

    def quote_string(self, text: str) -> str:
        literal = super().quote_string(text)
        return "E" + literal.replace("\\", "\\\\") if "\\" in text else literal

    def cast_to_double(self, value: str) -> str:
        return f"({value})::float8"

    def remove_collation(self, text: str) -> str:
        return f'({text} COLLATE "C")'

    def match_globs(self, text: str, patterns: Sequence[str]) -> str:
        regex = self.quote_string(_convert_globs(patterns))
        return f"({self.remove_collation(text)} ~ {regex})"

    def has_zoned_type(self, column: str) -> str:
        return f"pg_typeof({column}) = 'timestamptz'::regtype"

    def has_numeric_type(self, column: str) -> str:
        types = "{int2,int4,int8,float4,float8,numeric,bool}"
        return f"pg_typeof({column}) = ANY('{types}'::regtype[])"

    def read_number(self, column: str) -> str:
        # Through text, since every branch must compile for a column of any type.
        text = self.cast_to_text(column)
        return (
            f"NULLIF(CASE pg_typeof({column}) "
            f"WHEN 'float4'::regtype THEN {text}::float4::float8 "
            f"WHEN 'bool'::regtype THEN ({text} = 'true')::int "
            f"ELSE {text}::float8 END, 'NaN')"
        )

    def find_bin(
        self, code: str, edges: np.ndarray, short_code: str | None = None
    ) -> str:
        # width_bucket counts the bounds <= a value, so both are negated.
        n_above = f"width_bucket(-({code})::float8, {_format_array(-edges[::-1])})"
        return f"COALESCE({len(edges) + 1} - {n_above}, 0)"

    def look_up_value(self, index: str, values: np.ndarray) -> str:
        return f"({_format_array(values)})[1 + {index}]"


class MySQLDialect(SubqueryFreeDialect):
    """MySQL and MariaDB, in which double quotes delimit a string and || means OR."""

    engine_guard = "@@version IS NOT NULL"
    # A TIMESTAMP is shown in the session's time zone, without an offset.
    time_zone_guards = [
        "IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) "
        "IN ('+00:00', 'UTC')"
    ]

    def quote_identifier(self, name: str) -> str:
        return _quote_text(name, "`")

    def quote_string(self, text: str) -> str:
        if text.isascii() and "\\" not in text:
            return super().quote_string(text)
        # A quoted literal would depend on sql_mode and the connection's character set.
        return f"_utf8mb4 X'{text.encode().hex()}'"

    def cast_to_text(self, value: str) -> str:
        return f"CONVERT({value} USING utf8mb4)"

    def cast_to_integer(self, value: str) -> str:
        return f"CAST({value} AS SIGNED)"

    def remove_collation(self, text: str) -> str:
        # Collations ignore case, accents and trailing spaces.
        return f"CAST({text} AS BINARY)"

    def match_globs(self, text: str, patterns: Sequence[str]) -> str:
        return f"({text} REGEXP {self.quote_string(_convert_globs(patterns))})"

    def has_zoned_type(self, column: str) -> str:
        return "FALSE"

    def has_numeric_type(self, column: str) -> str:
        # Dates have no character set either, but a separator after their first digits.
        is_temporal = f"{self.cast_to_text(column)} REGEXP '^-?[0-9]+[-:]'"
        return f"(CHARSET({column}) = 'binary' AND NOT {is_temporal})"

    def read_number(self, column: str) -> str:
        return f"({column} + 0e0)"

    def trim_text(self, text: str, characters: str, side: str = "") -> str:
        # A hyphen is literal only at the end of a character class.
        run = "[" + re.sub(r"-(.*)", r"\1-", characters, flags=re.DOTALL) + "]+"
        pattern = {"": f"^{run}|{run}$", "L": f"^{run}", "R": f"{run}$"}[side]
        return f"REGEXP_REPLACE({text}, {self.quote_string(pattern)}, '')"

    def concatenate_texts(self, first: str, second: str) -> str:
        return f"CONCAT({first}, {second})"

    def find_bin(
        self, code: str, edges: np.ndarray, short_code: str | None = None
    ) -> str:
        # INTERVAL counts the bounds <= a value, so both are negated. NULL gives -1.
        bounds = ", ".join(map(format_float, [-np.finfo(float).max, *-edges[::-1]]))
        n_bins = len(edges) + 2
        return f"MOD({n_bins} - GREATEST(INTERVAL(-({code}), {bounds}), 0), {n_bins})"

    def look_up_value(self, index: str, values: np.ndarray) -> str:
        texts = ", ".join(f"'{format_float(value)}'" for value in values)
        return self.cast_to_double(f"ELT(1 + {index}, {texts})")


DIALECTS: dict[str | None, Dialect] = {
    None: Dialect(),
    "sqlite": Dialect(),
    "duckdb": DuckDBDialect(),
    "postgresql": PostgreSQLDialect(),
    "mysql": MySQLDialect(),
    "mariadb": MySQLDialect(),
}


def _quote_text(text: str, delimiter: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot represent the NUL character in {text!r}.")
    return delimiter + text.replace(delimiter, delimiter * 2) + delimiter


def _convert_globs(patterns: Sequence[str]) -> str:
    """Return a regular expression; a pattern has "." only in a character class."""
    return "^(" + "|".join(patterns).replace("*", ".*") + ")$"


def _format_array(values: np.ndarray) -> str:
    """Return a PostgreSQL array literal."""
    return "'{" + ",".join(map(format_float, values)) + "}'::float8[]"
