"""Read the variables through a ``Schema``, and write filled codes in their dtypes.

*Codes* have one float column per variable: numbers unchanged, dates as seconds,
categories as level indices, and NaN for missing values.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._inputs import (
    NUMBER_KINDS,
    Column,
    Format,
    LevelOptions,
    Schema,
    Table,
    TextTopics,
    decode_column,
    find_categorical_columns,
    find_original_levels,
    find_text_columns,
    fit_levels,
    fit_text_topics,
    is_missing_marker,
)
from skdigest.impute._tables.cell_filling import fill_column
from skdigest.impute._tables.layout import InputLayout

# float64 rounds integers from this magnitude on.
MAX_EXACT_INTEGER = 2.0**53
# The kind of the key and pass-through columns, which a schema does not read.
UNREAD_KIND = "identifier"


@dataclass(frozen=True)
class VariableColumns:
    """The schema of a table, and which of its columns are variables.

    A *pass-through* variable, such as an identifier, has no levels and is never filled.
    If it is text whose format has "topics", its code is the index of its topic.

    Attributes
    ----------
    variable_indices : ndarray of int of shape (n_variables,)
        The column index of each variable.
    formats, categories : list of length n_columns
        As in ``Schema``. Key and pass-through columns have ``UNREAD_KIND``.
    levels : list of length n_columns
        The values that ``categories`` name, in their original types.
    """

    variable_indices: np.ndarray
    formats: list[Format]
    categories: list[list[str] | None]
    levels: list[list[Any] | None]

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        return to_fitted_attributes(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        return from_fitted_attributes(cls, state)

    @cached_property
    def schema(self) -> Schema:
        """The schema of all columns. It has no bounds, and so rejects infinity."""
        n_columns = len(self.formats)
        return Schema(
            formats=self.formats,
            categories=self.categories,
            category_counts=[None] * n_columns,
            has_missing=np.zeros(n_columns, bool),
            bounds=None,
            calendar=[],
        )

    @cached_property
    def kinds(self) -> list[str]:
        """The kind of each variable; numeric text is a "number"."""
        kinds = [self.formats[j]["kind"] for j in self.variable_indices]
        return ["number" if kind in NUMBER_KINDS else kind for kind in kinds]

    @cached_property
    def are_numbers(self) -> bool:
        """Whether all variables are numbers."""
        return set(self.kinds) == {"number"}

    @cached_property
    def is_pass_through(self) -> np.ndarray:
        """The mask of the pass-through variables."""
        return np.array([kind == UNREAD_KIND for kind in self.kinds])

    @property
    def categorical_indices(self) -> list[int]:
        """The column indices of the variables that have levels."""
        return [j for j, names in enumerate(self.categories) if names]

    def encode_table(self, table: Table) -> np.ndarray:
        """Return codes of shape (n_rows, n_variables); possibly a view of the table."""
        codes = self.schema.encode_table(table)
        if len(self.variable_indices) < len(self.formats):
            codes = codes[:, self.variable_indices]
        if self.are_numbers:
            return codes
        # As an observed constant, a pass-through variable is never imputed.
        codes[:, self.is_pass_through] = 0
        for column_codes, j in zip(codes.T, self.variable_indices, strict=True):
            if j in self._topics:
                column_codes[:] = self._topics[j].assign_rows(table, j)
            if "ordered" in self.formats[j]:
                # An unseen level has no rank, so it gets the middle one.
                n_levels = len(self.categories[j] or ())
                column_codes[column_codes == n_levels] = (n_levels - 1) // 2
        return codes

    @cached_property
    def _topics(self) -> dict[int, TextTopics]:
        return {
            j: TextTopics(**column_format["topics"])
            for j, column_format in enumerate(self.formats)
            if "topics" in column_format
        }

    def drop_unstored_levels(self, codes: np.ndarray) -> np.ndarray:
        """Return training codes with NaN for the levels that cannot be a fill."""
        if self.are_numbers:
            return codes
        limits = [
            len(self.categories[j] or ()) or np.inf for j in self.variable_indices
        ]
        return np.where(codes < limits, codes, np.nan)

    def decode_columns(
        self,
        table: Table,
        missing: np.ndarray,
        filled: np.ndarray,
        donors: dict[int, np.ndarray],
        known_levels: dict[int, np.ndarray],
    ) -> dict[int, Any]:
        """Return the filled columns by column index, except pass-through ones.

        ``missing`` and the codes ``filled`` have shape (n_rows, n_variables).
        ``donors`` maps some variables to the row that each row copies its value from.
        ``known_levels`` maps some to a level by row, which unless None is its fill.
        """
        columns: dict[int, Any] = {}
        for variable, j in enumerate(self.variable_indices.tolist()):
            column_format = self.formats[j]
            if self.is_pass_through[variable]:
                continue
            if column_format["kind"] == "numeric text":
                # A downstream estimator needs numbers, so the text is not restored.
                columns[j] = filled[:, variable]
                continue
            donor_rows = donors.get(variable)
            fill_mask = missing[:, variable]
            if donor_rows is not None:
                fill_mask = fill_mask[donor_rows]
            fills = decode_column(
                filled[fill_mask, variable], column_format, self.levels[j]
            )
            if variable in known_levels:
                levels = known_levels[variable][fill_mask]
                fills = np.where(pd.isna(levels), fills, levels)
            column = fill_column(table, j, donor_rows, fill_mask, fills)
            needs_zone = table.is_frame and column_format.get("zone")
            if needs_zone and column.dtype == nw.Datetime(time_zone=None):
                # The dtype of an all-missing column has no time zone.
                column = column.dt.replace_time_zone("UTC")
            columns[j] = column
        return columns


def fit_variable_columns(
    layout: InputLayout,
    categorical_features: Any,
    text_features: Any,
    *,
    accepts_dates: bool,
) -> tuple[VariableColumns, np.ndarray]:
    """Return the fitted columns, and the mask of the nominal (unordered) variables.

    Unlike in ``fit_schema``, key columns are not read, an all-missing numeric column
    stays numeric, and a number in ``categorical_features`` is its own code.
    """
    table = layout.table
    declared_indices = find_categorical_columns(table, categorical_features)
    text_indices = find_text_columns(table, text_features)
    named_indices = declared_indices | text_indices
    n_columns = len(table.labels)
    formats: list[Format] = [{"kind": UNREAD_KIND} for _ in range(n_columns)]
    categories: list[list[str] | None] = [[] for _ in range(n_columns)]
    if not table.is_all_numbers:
        # One error reports all unreadable columns; the table caches the formats.
        table.infer_formats(
            [j for j in layout.variable_indices if j not in named_indices]
        )
    is_nominal = []
    for j in layout.variable_indices:
        if j in text_indices:
            topics = fit_text_topics(table, j)
            if topics is not None:
                formats[j]["topics"] = topics
            is_nominal.append(topics is not None)
            continue
        is_declared = j in declared_indices
        formats[j], categories[j] = _fit_column(table, j, is_declared)
        if formats[j]["kind"] in NUMBER_KINDS:
            is_nominal.append(is_declared)
        elif categories[j] is None and not accepts_dates:
            raise ValueError(
                f"Column {table.labels[j]!r} holds dates or times. Name it as "
                "time_column, drop it, or set ordered= to fill it like any other."
            )
        else:
            is_nominal.append(bool(categories[j]) and "ordered" not in formats[j])
    levels = [
        find_original_levels(table.columns[j], names) if names else None
        for j, names in enumerate(categories)
    ]
    variable_indices = np.array(layout.variable_indices)
    columns = VariableColumns(variable_indices, formats, categories, levels)
    return columns, np.array(is_nominal)


def _fit_column(
    table: Table, index: int, is_declared: bool
) -> tuple[Format, list[str] | None]:
    """Return a variable's format and level names; None for numbers and dates."""
    if is_declared:
        # No format is inferred here: inference raises on ambiguous text.
        if _holds_exact_numbers(table, index):
            return {"kind": "number"}, None
    elif table.is_all_numbers:
        return {"kind": "number"}, None
    else:
        column_format = table.infer_format(index)
        if not _needs_levels(table, index, column_format):
            return column_format, None

    column_format, names, _ = fit_levels(
        table,
        index,
        slice(None),
        is_declared,
        LevelOptions(min_extra_count=2, keeps_order=True),
    )
    if names:
        # Unseen values get a code of their own, not that of the pooled rare levels.
        column_format.pop("rest", None)
        return column_format, names
    if table.columns[index].kind == "number":
        return {"kind": "number"}, None
    return {"kind": UNREAD_KIND}, []


def _needs_levels(table: Table, index: int, column_format: Format) -> bool:
    """Return whether a column of this inferred format is read as categories."""
    if column_format["kind"] == "category" or column_format.get("words"):
        return True
    if column_format["kind"] != "numeric text":
        return False
    # Digit strings that float64 would round are codes, not quantities.
    values = table.read_column(index, column_format, "")
    return bool((np.abs(values) >= MAX_EXACT_INTEGER).any())


def _holds_exact_numbers(table: Table, index: int) -> bool:
    """Return whether a column holds only numbers that float64 does not round."""
    if not _has_numeric_type(table.columns[index]):
        return False
    codes = table.read_numbers([index], "", formats={})
    return not has_large_integers(table, [index], codes)


def _has_numeric_type(column: Column) -> bool:
    if column.kind != "object":
        return column.kind == "number"
    values, _ = column.distinct
    return not column.has_temporal_type() and all(
        isinstance(value, Number | np.bool_) or is_missing_marker(value)
        for value in values
    )


def has_large_integers(table: Table, indices: list[int], codes: np.ndarray) -> bool:
    """Return whether ``codes``, of the columns ``indices``, may round an integer."""
    is_large = (np.abs(codes) >= MAX_EXACT_INTEGER).any(axis=0)
    return any(
        isinstance(value, int | np.integer)
        for variable in np.flatnonzero(is_large).tolist()
        for value in table.columns[indices[variable]].sample
    )
