"""Fit a ``Schema``: each column's format, categories, bounds and calendar parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skdigest._inputs.calendar import find_supported_parts
from skdigest._inputs.formats import Format
from skdigest._inputs.levels import (
    MIN_LEVEL_ROWS,
    count_levels,
    infer_excluded_kind,
    merge_rare_variants,
    pool_rare_levels,
    record_unstored_levels,
    sort_levels,
)
from skdigest._inputs.offsets import infer_offset_usage
from skdigest._inputs.schema import EXCLUDED_KINDS, Schema
from skdigest._inputs.table import Table
from skdigest._inputs.text_components import (
    Projections,
    append_text_components,
    fit_text_projections,
)
from skdigest._inputs.text_detection import (
    has_rare_sentences,
    infer_text_role,
    select_token_kind,
)
from skdigest._inputs.text_projection import (
    NOVELTY_COMPONENTS,
    TEXT_COMPONENTS,
    decorrelate_components,
)
from skdigest._inputs.tokens import read_texts
from skdigest._inputs.values import as_level
from skdigest._stats.extremes import compute_column_bounds

# An identifier or free text stays a category if this fraction of its rows are missing
# or have a recurring value.
MIN_INFORMATIVE_FRACTION = 0.02


@dataclass(frozen=True)
class LevelOptions:
    """Which levels of a categorical column are stored, and in which order.

    Stored are those among the ``max_levels`` most frequent that occur twice, and any
    other with ``min_extra_count`` rows. Values such as e-mail addresses are personal
    data, so a model stores no level that it does not use.
    """

    max_levels: int = 0
    min_extra_count: float = 1
    keeps_order: bool = False  # number an ordered dtype's categories in their order

    def count_stored_levels(self, sorted_counts: np.ndarray) -> int:
        """Return how many levels to store, given their counts in descending order."""
        n_common = np.count_nonzero(sorted_counts[: self.max_levels] > 1)
        return int(
            max(n_common, np.count_nonzero(sorted_counts >= self.min_extra_count))
        )


def fit_schema(
    table: Table,
    categorical_features: Any,
    rows: np.ndarray | slice,
    options: LevelOptions,
    identifiers: Sequence[int] = (),
    text_features: Any = None,
    text_components: int = TEXT_COMPONENTS,
) -> tuple[Schema, np.ndarray]:
    """Return the schema of the training ``rows``, and the codes of all rows.

    Formats are inferred from all rows, so that every fold of a table has the same.
    With ``text_components=0``, text columns are only marked in their formats.
    """
    if table.text_projections:
        text_features = list(table.text_projections)
    formats, categories, counts = _fit_columns(
        table, categorical_features, text_features, rows, options
    )
    for j in identifiers:
        formats[j] = {"kind": "identifier"}
        categories[j] = []
    n_columns = len(formats)
    provisional = Schema(
        formats, categories, counts, np.zeros(n_columns, bool), None, []
    )
    codes = provisional.read_raw_codes(table)
    training_codes = codes[rows]

    bounds, has_missing = compute_column_bounds(training_codes)
    infinite_columns = np.flatnonzero(np.isinf(bounds).any(axis=0)).tolist()
    for j in infinite_columns:
        finite = training_codes[np.isfinite(training_codes[:, j]), j]
        bounds[:, j] = (finite.min(), finite.max()) if len(finite) else 0

    is_empty = np.isnan(bounds[0]).tolist()
    calendar = []
    for j, kind in enumerate(provisional.kinds):
        if kind in EXCLUDED_KINDS:
            has_missing[j] = False
        elif is_empty[j]:
            # A column without training values has no kind: any value is unseen.
            formats[j] = {"kind": "category"}
            categories[j] = []
            counts[j] = np.zeros(0, int)
            codes = np.where((np.arange(n_columns) == j) & ~np.isnan(codes), 0, codes)
        elif kind == "date":
            parts = find_supported_parts(training_codes[:, j], formats[j]["zone"])
            calendar += [(j, part) for part in parts]

    bounds = np.where(is_empty, 0, bounds)
    schema = Schema(formats, categories, counts, has_missing, bounds, calendar)
    if infinite_columns or not isinstance(rows, slice):
        codes = schema.normalize_codes(codes, table)
    if schema.text_columns and text_components:
        projections = table.text_projections or fit_text_projections(
            schema, table, rows, text_components
        )
        schema, codes = append_text_components(schema, table, codes, rows, projections)
        _check_usable_columns(table, schema.formats)
    return schema, codes


def project_text_columns(
    table: Table, categorical_features: Any, text_features: Any
) -> None:
    """Give every later schema of ``table`` text components that measure novelty."""
    projections = _fit_named_projections(
        table, categorical_features, text_features, NOVELTY_COMPONENTS
    )
    table.text_projections = {
        j: projection | {"measures_novelty": True}
        for j, projection in projections.items()
    }


def decorrelate_text_columns(
    table: Table, categorical_features: Any, text_features: Any
) -> None:
    """Give every later schema of ``table`` uncorrelated components of each text."""
    projections = _fit_named_projections(
        table, categorical_features, text_features, TEXT_COMPONENTS
    )
    table.text_projections = {
        j: decorrelate_components(projection, *read_texts(table, j))
        for j, projection in projections.items()
    }


def _fit_named_projections(
    table: Table, categorical_features: Any, text_features: Any, max_components: int
) -> Projections:
    if text_features is None or not len(text_features):
        return {}
    formats, categories, counts = _fit_columns(
        table, categorical_features, text_features, slice(None), LevelOptions()
    )
    schema = Schema(formats, categories, counts, np.zeros(0, bool), None, [])
    return fit_text_projections(schema, table, slice(None), max_components)


def _fit_columns(
    table: Table,
    categorical_features: Any,
    text_features: Any,
    rows: np.ndarray | slice,
    options: LevelOptions,
) -> tuple[list[Format], list[list[str] | None], list[np.ndarray | None]]:
    """Return each column's format, categories and category counts."""
    n_columns = len(table.labels)
    declared_columns = find_categorical_columns(table, categorical_features)
    text_columns = find_text_columns(table, text_features)
    for j in declared_columns & text_columns:
        raise ValueError(
            f"Column {table.labels[j]!r} is in both categorical_features and "
            "text_features. Remove it from one."
        )
    named_columns = declared_columns | text_columns
    if not named_columns:
        _check_columns_are_split(table)
    formats: list[Format] = [{"kind": "number"} for _ in range(n_columns)]
    if not table.is_all_numbers:
        other_columns = [j for j in range(n_columns) if j not in named_columns]
        for j, column_format in table.infer_formats(other_columns).items():
            formats[j] = column_format
            if column_format.get("zone"):
                usage = infer_offset_usage(table.columns[j], column_format["zone"])
                if usage:
                    column_format["offsets"] = usage

    categories: list[list[str] | None] = [None] * n_columns
    counts: list[np.ndarray | None] = [None] * n_columns
    detects_text = isinstance(text_features, str)
    for j in range(n_columns):
        is_declared = j in declared_columns
        if j in text_columns:
            text_counts, _ = count_levels(table.columns[j], slice(None))
            formats[j] = {"kind": "free text", "tokens": select_token_kind(text_counts)}
            categories[j] = []
        elif is_declared or formats[j]["kind"] == "category":
            formats[j], categories[j], counts[j] = fit_levels(
                table, j, rows, is_declared, options, detects_text
            )
    _check_usable_columns(table, formats)
    return formats, categories, counts


def _check_usable_columns(table: Table, formats: list[Format]) -> None:
    """Reject a table of which every column is left out."""
    if all(
        column_format["kind"] in EXCLUDED_KINDS and "tokens" not in column_format
        for column_format in formats
    ):
        raise ValueError(
            "X has only identifiers or free text that is not used, such as column "
            f"{table.labels[0]!r}. Check the file's separator, or name it in "
            "categorical_features or, if its words recur in five rows, text_features."
        )


def _check_columns_are_split(table: Table) -> None:
    """Reject a file that was read with the wrong separator, and so has one column."""
    label = str(table.labels[0])
    if len(table.labels) == 1 and table.columns[0].kind == "object":
        for separator in ";\t|":
            if label.count(separator) > 1:
                raise ValueError(
                    f"X has one column, {label!r:.60}. Read the file with the "
                    f"separator {separator!r}."
                )


def fit_levels(
    table: Table,
    index: int,
    rows: Any,
    is_declared: bool,
    options: LevelOptions,
    detects_text: bool = False,
) -> tuple[Format, list[str], np.ndarray | None]:
    """Return a categorical column's format, and the levels and counts in ``rows``.

    A column that ``categorical_features`` declares is never an identifier or free text.
    With ``detects_text``, the format has the key "tokens" if the words are to be used.
    """
    column = table.columns[index]
    ordered_levels = column.ordered_levels if options.keeps_order else None
    is_ordered = bool(ordered_levels)
    column_format: Format = {"kind": "category"}
    counts, missing_marker = count_levels(column, slice(None), is_ordered)

    is_inferred = not (is_declared or is_ordered)
    text_role = infer_text_role(counts) if is_inferred and detects_text else None
    if text_role:
        column_format = {"kind": text_role, "tokens": select_token_kind(counts)}
    if text_role == "free text":
        return column_format, [], None

    excluded_kind = infer_excluded_kind(counts) if is_inferred else None
    if excluded_kind:
        column_format["rest"] = f"({excluded_kind})"
        n_rare_rows = pool_rare_levels(counts, column_format["rest"])[
            column_format["rest"]
        ]
        if n_rare_rows > (1 - MIN_INFORMATIVE_FRACTION) * table.n_rows:
            return {"kind": excluded_kind}, [], None

    if not isinstance(rows, slice):
        counts, missing_marker = count_levels(column, rows, is_ordered)
    if ordered_levels:
        levels = list(filter(None, map(as_level, ordered_levels)))
        column_format["ordered"] = True
    else:
        counts = merge_rare_variants(counts)
        if excluded_kind:
            counts = pool_rare_levels(counts, column_format["rest"])
        levels = sort_levels(counts)
        n_stored = options.count_stored_levels(
            np.array([counts[level] for level in levels])
        )
        # A rare level would store its words. A model that asks for all levels gets
        # the short ones, as it uses either those or the tokens.
        if text_role and (options.min_extra_count > 1 or has_rare_sentences(counts)):
            n_frequent = sum(count >= MIN_LEVEL_ROWS for count in counts.values())
            n_stored = min(n_stored, n_frequent)
        unstored_counts = {level: counts[level] for level in levels[n_stored:]}
        levels = levels[:n_stored]
        column_format = record_unstored_levels(column_format, levels, unstored_counts)
    if missing_marker:
        column_format["missing"] = missing_marker
    return column_format, levels, np.array([counts[level] for level in levels], int)


def find_categorical_columns(table: Table, categorical_features: Any) -> set[int]:
    """Return the indices that ``categorical_features`` gives by name, index or mask."""
    return _find_named_columns(table, categorical_features, "categorical_features")


def find_text_columns(table: Table, text_features: Any) -> set[int]:
    """Return the indices that ``text_features`` gives; none for "auto"."""
    if isinstance(text_features, str):
        return set()
    return _find_named_columns(table, text_features, "text_features")


def is_free_text(table: Table, index: int) -> bool:
    """Return whether ``text_features="auto"`` reads a string column only as text."""
    counts, _ = count_levels(table.columns[index], slice(None))
    return infer_text_role(counts) == "free text"


def _find_named_columns(table: Table, selection: Any, parameter: str) -> set[int]:
    columns = [] if selection is None else selection
    if len(columns) and np.asarray(columns).dtype == bool:
        if len(columns) != len(table.labels):
            raise ValueError(
                f"{parameter} is a mask of {len(columns)} entries, but X "
                f"has {len(table.labels)} columns."
            )
        columns = np.flatnonzero(columns)
    return {table.find_column(column, parameter) for column in columns}
