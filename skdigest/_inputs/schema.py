"""The fitted description of a table's columns, which converts tables to codes.

*Codes* have one float column for each column: numbers as they are, times as seconds,
categories numbered from the most frequent, and NaN for missing values. The components
of any text columns follow, and the schema describes each as a further numeric column.
*Features* are the codes, followed by the calendar parts of the dates.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from skdigest._inputs.date_features import (
    CALENDAR_PARTS,
    PART_SETTINGS,
    compute_part_values,
    get_part_levels,
    get_part_name,
)
from skdigest._inputs.errors import map_columns
from skdigest._inputs.formats import NUMBER_KINDS, Format, accepts_unitless_numbers
from skdigest._inputs.levels import LevelMatcher, record_unstored_levels
from skdigest._inputs.offsets import shift_to_local_time
from skdigest._inputs.table import Table, check_no_infinity
from skdigest._inputs.text_projection import TextProjection
from skdigest._inputs.tokens import read_texts

# The codes of these columns are NaN. Free text may have components instead.
EXCLUDED_KINDS = ("identifier", "free text")
COMPONENT_KIND = "text component"
_NUMERIC_IN_FIT = (
    "It held numbers during fit: clean it, or name it in categorical_features."
)
_FLOAT32_LIMIT = 1e38


@dataclass(frozen=True)
class Schema:
    """How each column is read. ``TableEncoder`` documents the fields.

    Without ``bounds``, infinity is an error.
    """

    formats: list[Format]
    categories: list[list[str] | None]
    category_counts: list[np.ndarray | None]
    has_missing: np.ndarray
    bounds: np.ndarray | None
    calendar: list[tuple[int, str]]
    text_projections: dict[int, dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def kinds(self) -> list[str]:
        """Each column's kind."""
        return [column_format["kind"] for column_format in self.formats]

    @cached_property
    def numeric_columns(self) -> np.ndarray:
        """The indices of the columns whose codes are quantities."""
        return np.flatnonzero([levels is None for levels in self.categories])

    @cached_property
    def n_columns(self) -> int:
        """The number of columns of the table; the later codes are text components."""
        return len(self.kinds) - self.kinds.count(COMPONENT_KIND)

    @cached_property
    def numeric_input_columns(self) -> np.ndarray:
        """``numeric_columns`` without the text components."""
        return np.asarray(self.numeric_columns[self.numeric_columns < self.n_columns])

    @cached_property
    def text_columns(self) -> list[int]:
        """The indices of the columns whose tokens are used."""
        return [j for j in range(self.n_columns) if "tokens" in self.formats[j]]

    @cached_property
    def infinities(self) -> np.ndarray:
        """The codes of −∞ and ∞, shape (2, n_columns): a range beyond the bounds."""
        low, high = np.asarray(self.bounds)
        with np.errstate(over="ignore"):
            margin = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
            return np.asarray(np.nan_to_num([low - margin, high + margin]))

    def encode_table(self, table: Table, localize: bool = True) -> np.ndarray:
        """Return a table's codes, which may be a view of it.

        With ``localize``, a date with a UTC offset keeps its local time, which the
        calendar parts use. Otherwise it keeps its instant.
        """
        return self.normalize_codes(self.read_raw_codes(table, localize), table)

    def read_raw_codes(self, table: Table, localize: bool = True) -> np.ndarray:
        """Return codes that may contain infinity."""
        numbers = table.try_read_numbers(self._unitless_columns)
        if numbers is not None and len(self._unitless_columns) == len(self.formats):
            return numbers
        codes = np.full((table.n_rows, len(self.formats)), np.nan, order="F")

        def encode_column(j: int) -> None:
            if j in self.matchers:
                values, row_indices = table.factorize_column(j)
                level_codes = self.matchers[j].encode(values, repr(table.labels[j]))
                codes[:, j] = level_codes[row_indices]
            else:
                codes[:, j] = table.read_column(j, self.formats[j], _NUMERIC_IN_FIT)
            if localize and "offsets" in self.formats[j]:
                codes[:, j] = shift_to_local_time(
                    table.columns[j], codes[:, j], self.formats[j]
                )

        if numbers is None:
            map_columns(
                encode_column, sorted(self._parsed_columns + self._unitless_columns)
            )
        else:
            codes[:, self._unitless_columns] = numbers
            map_columns(encode_column, self._parsed_columns)
        if self.text_projections:
            codes[:, self.n_columns :] = self.compute_text_components(table)
        return codes

    def compute_text_components(self, table: Table) -> np.ndarray:
        """Return the codes that follow the first ``n_columns``."""
        blocks = [np.empty((table.n_rows, 0))]
        for j, projection in self._projections.items():
            texts, row_indices = read_texts(table, j)
            blocks.append(projection.project_texts(texts)[row_indices])
        return np.hstack(blocks)

    def merge_text_components(self, values: np.ndarray) -> np.ndarray:
        """Add the values of each text's components to those of its own column."""
        merged = values[:, : self.n_columns].copy()
        for j in range(self.n_columns, len(self.formats)):
            merged[:, self.formats[j]["column"]] += values[:, j]
        return merged

    def normalize_codes(self, codes: np.ndarray, table: Table) -> np.ndarray:
        """Replace infinity, and restore a constant that float32 has rounded."""
        if self.bounds is None:
            return check_no_infinity(codes, table.labels)
        is_infinite = np.isinf(codes)
        if is_infinite.any():
            codes = np.where(is_infinite, np.where(codes < 0, *self.infinities), codes)
        for j, constant in self.fractional_constants.items():
            values = codes[:, j].clip(-_FLOAT32_LIMIT, _FLOAT32_LIMIT)
            is_rounded = (np.float32(values) == np.float32(constant)) & (
                values != constant
            )
            if is_rounded.any():
                codes = codes.copy()
                codes[is_rounded, j] = constant
        return codes

    def restore_infinity(self, codes: np.ndarray) -> np.ndarray:
        """Replace the codes in ``infinities`` by infinity, for writing rows back."""
        if self.bounds is None:
            return codes
        low, high = self.infinities
        is_number = np.isin(self.kinds, NUMBER_KINDS)
        codes = np.where(is_number & (codes == low), -np.inf, codes)
        return np.where(is_number & (codes == high), np.inf, codes)

    def remove_trends(self, codes: np.ndarray) -> np.ndarray:
        """Return codes with 0 for the dates whose format excludes their trend."""
        if not self.lacks_trend.any():
            return codes
        return np.where(self.lacks_trend & ~np.isnan(codes), 0, codes)

    def append_calendar_parts(self, codes: np.ndarray) -> np.ndarray:
        """Return the features: the codes, then a column for each calendar part."""
        if not self.calendar:
            return codes
        parts = self.compute_calendar_parts(codes)
        return np.asfortranarray(np.column_stack([codes, *parts]))

    def compute_calendar_parts(self, codes: np.ndarray) -> list[np.ndarray]:
        """Return the values of each part in ``calendar``."""
        return [
            compute_part_values(codes, j, self.formats[j], part)
            for j, part in self.calendar
        ]

    def is_empty(self, column: int) -> bool:
        """Return whether a column had no usable value in training."""
        return (
            self.categories[column] == [] and "other_rows" not in self.formats[column]
        )

    def locate_feature(self, feature: int) -> tuple[int, str | None]:
        """Return a feature's column, and its calendar part or None."""
        n_columns = len(self.formats)
        if feature < n_columns:
            return feature, None
        return self.calendar[feature - n_columns]

    def get_feature_names(self, column_names: Any) -> list[str]:
        """Return the names of the features."""
        part_names = [
            f"{column_names[j]} ({get_part_name(self.formats[j], part, column_names)})"
            for j, part in self.calendar
        ]
        return [*self.get_code_names(column_names), *part_names]

    def get_code_names(self, column_names: Any) -> np.ndarray:
        """Return the names of the table's columns, then of the text components."""
        component_names = [
            f"{column_names[j]} (text {number})"
            for j, projection in self._projections.items()
            for number in range(1, projection.n_components + 1)
        ]
        return np.array([*column_names, *component_names], object)

    def get_levels(self, feature: int) -> list[str] | None:
        """Return a feature's categories, or None if it is a quantity."""
        column, part = self.locate_feature(feature)
        if part is None:
            return self.categories[column]
        return get_part_levels(self.formats[column], part)

    def get_source_columns(self, feature: int) -> list[int]:
        """Return the columns that a feature depends on: two for an elapsed time."""
        column, part = self.locate_feature(feature)
        if part == "elapsed":
            return [column, self.formats[column]["since"]]
        return [column]

    def has_valid_calendar(self) -> bool:
        """Return whether each part is known, has its settings, and belongs to dates."""
        for feature, (j, part) in enumerate(self.calendar, start=len(self.formats)):
            setting = PART_SETTINGS.get(part, "kind")
            if part not in CALENDAR_PARTS or setting not in self.formats[j]:
                return False
            if any(self.kinds[i] != "date" for i in self.get_source_columns(feature)):
                return False
        return True

    def truncate_levels(self, level_counts: Mapping[int, int]) -> Self:
        """Return a schema with the first ``level_counts[j]`` levels of each column.

        Those keep their codes, and every later level gets a code after them.
        """
        formats = list(self.formats)
        categories = list(self.categories)
        category_counts = list(self.category_counts)
        for j, matcher in self.matchers.items():
            levels = np.array(matcher.levels, object)
            keep_mask = matcher.find_required_levels(level_counts.get(j, 0))
            counts = self.category_counts[j]
            if counts is None:  # older formats did not store them
                counts = np.zeros(len(levels), int)
            else:
                category_counts[j] = counts[keep_mask]
            unstored_counts = dict(
                zip(levels[~keep_mask], counts[~keep_mask].tolist(), strict=True)
            )
            categories[j] = stored_levels = levels[keep_mask].tolist()
            formats[j] = record_unstored_levels(
                formats[j], stored_levels, unstored_counts
            )
        return replace(
            self,
            formats=formats,
            categories=categories,
            category_counts=category_counts,
        )

    @cached_property
    def lacks_trend(self) -> np.ndarray:
        """A mask of the dates whose format excludes their trend."""
        return np.array(["trend" in column_format for column_format in self.formats])

    @cached_property
    def _unitless_columns(self) -> list[int]:
        """The columns in which values of a numeric dtype are their own codes."""
        return [
            j
            for j, column_format in enumerate(self.formats)
            if accepts_unitless_numbers(column_format)
        ]

    @cached_property
    def _parsed_columns(self) -> list[int]:
        """The other columns that are read."""
        used_columns = {*self.numeric_input_columns.tolist(), *self.matchers}
        return sorted(used_columns - set(self._unitless_columns))

    @cached_property
    def fractional_constants(self) -> dict[int, float]:
        """The value of each column that was constant and not an integer in training."""
        low, high = np.asarray(self.bounds)
        as_float32 = np.float32(low.clip(-_FLOAT32_LIMIT, _FLOAT32_LIMIT))
        columns = np.flatnonzero((low == high) & (as_float32 != low.round()))
        return {j: low[j] for j in columns.tolist() if j in self._unitless_columns}

    @cached_property
    def _projections(self) -> dict[int, TextProjection]:
        return {
            j: TextProjection(**state) for j, state in self.text_projections.items()
        }

    @cached_property
    def matchers(self) -> dict[int, LevelMatcher]:
        """By column, what maps the values of each categorical one to codes."""
        return {
            j: LevelMatcher(self.categories[j] or [], column_format)
            for j, column_format in enumerate(self.formats)
            if column_format["kind"] == "category"
        }
