"""Convert columns to the features of a ``Schema``: codes, and calendar parts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skdigest._inputs import DAY, EXCLUDED_KINDS, Schema, has_numeric_levels
from skdigest._onnx.calendar import CALENDAR_SETTINGS, DateColumns
from skdigest._onnx.columns import ColumnSource
from skdigest._onnx.graph import (
    STRING,
    Tensor,
    concatenate_columns,
    require_condition,
    select_where,
    to_tensor,
)
from skdigest._onnx.levels import encode_numbers, encode_strings

FLOAT64 = np.dtype(np.float64)
# Marks a column of a matrix that was computed only along with others.
_NO_FEATURE = -1


class FeatureMatrix(NamedTuple):
    """``values`` has a column for each of ``features``, by index in the schema."""

    values: Tensor
    features: list[int]

    def locate_features(self, features: Iterable[int]) -> list[int]:
        """Return the columns of ``values`` that hold some features."""
        positions = {feature: index for index, feature in enumerate(self.features)}
        return [positions[feature] for feature in features]

    def select_features(self, features: Sequence[int]) -> Tensor:
        """Return shape (n_rows, len(features)), with NaN for those not encoded."""
        if list(features) == self.features:
            return self.values
        absent = sorted(set(features) - set(self.features))
        values = self.values
        if absent:
            values = values.apply_operator("Pad", [0, 0, 0, len(absent)], np.nan)
        padded = FeatureMatrix(values, self.features + absent)
        return values.take_columns(padded.locate_features(features))


def encode_features(
    source: ColumnSource, schema: Schema, features: Iterable[int]
) -> FeatureMatrix:
    """Return the features, and the codes of their columns; no others are read.

    The codes of identifiers and unused text are NaN, so those are not encoded.
    """
    features = sorted(set(map(int, features)))
    columns = {j for feature in features for j in schema.get_source_columns(feature)}
    for j in sorted(columns):
        _check_format(source, schema, j)
    used_columns = sorted(j for j in columns if schema.kinds[j] not in EXCLUDED_KINDS)
    if not used_columns:
        return _make_missing_column(source, schema, min(columns, default=0))
    codes = _encode_columns(source, schema, used_columns)

    parts = {
        schema.locate_feature(feature): feature
        for feature in features
        if feature >= len(schema.formats)
    }
    blocks = [codes, *_iter_calendar_blocks(codes, schema, parts)]
    values = concatenate_columns([block.values for block in blocks])
    return FeatureMatrix(values, [j for block in blocks for j in block.features])


def _iter_calendar_blocks(
    codes: FeatureMatrix, schema: Schema, parts: Mapping[tuple[int, Any], int]
) -> Iterator[FeatureMatrix]:
    """Yield the features ``parts[column, part]``, batching dates of one calendar."""
    parts_by_calendar = defaultdict(list)
    for (j, part), feature in parts.items():
        date_format = schema.formats[j]
        if part == "elapsed":
            start = codes.select_features([date_format["since"]])
            yield FeatureMatrix((codes.select_features([j]) - start) / DAY, [feature])
        else:
            settings = [date_format.get(key) for key in CALENDAR_SETTINGS]
            parts_by_calendar[repr(settings)].append((j, part))
    for group in parts_by_calendar.values():
        columns = sorted({j for j, _ in group})
        seconds = codes.select_features(columns)
        dates = DateColumns(seconds, schema.formats[columns[0]], len(columns))
        for part in sorted({part for _, part in group}):
            features = [parts.get((j, part), _NO_FEATURE) for j in columns]
            yield FeatureMatrix(dates.compute_part(part), features)


def _check_format(source: ColumnSource, schema: Schema, column: int) -> None:
    column_format = schema.formats[column]
    if column >= schema.n_columns:
        raise source.make_error(
            column_format["column"],
            "it is read as text, and ONNX has no tokeniser for Unicode. Fit with "
            "text_features=None.",
        )
    if "offsets" in column_format:
        raise source.make_error(
            column,
            "each date's local time comes from its own UTC offset, which seconds do "
            "not hold. Fit on local times without offsets, or on a named zone: "
            "pandas.to_datetime(dates, utc=True).dt.tz_convert(zone_name).",
        )


def _select_dtype(schema: Schema, column: int) -> np.dtype:
    """Return float64, except for categories that are not all numbers or dates."""
    if schema.categories[column] is None:
        return FLOAT64
    is_category = schema.kinds[column] == "category"
    if is_category and has_numeric_levels(schema.matchers[column]):
        return FLOAT64
    return STRING


def _make_missing_column(
    source: ColumnSource, schema: Schema, column: int
) -> FeatureMatrix:
    """Return NaN for each row; a constant model reads a column only to count them."""
    cells = source.read_column(column, _select_dtype(schema, column))
    shape = cells.apply_operator("Shape", dtype=np.int64)
    return FeatureMatrix(to_tensor(np.nan).apply_operator("Expand", shape), [column])


def _encode_columns(
    source: ColumnSource, schema: Schema, columns: list[int]
) -> FeatureMatrix:
    """Encode the columns in up to three blocks, as each operator takes time to call."""
    quantities: dict[int, Tensor] = {}
    numeric_levels: dict[int, Tensor] = {}
    strings: dict[int, Tensor] = {}
    for j in columns:
        cells = source.read_column(j, _select_dtype(schema, j))
        _check_dtype(source, schema, j, cells.dtype)
        if cells.dtype == STRING:
            strings[j] = cells
        elif schema.kinds[j] == "category":
            numeric_levels[j] = cells.astype(FLOAT64)
        else:
            quantities[j] = cells.astype(FLOAT64)

    blocks = []
    if quantities:
        blocks.append(_normalize_quantities(source, schema, quantities))
    for group, encode in ((numeric_levels, encode_numbers), (strings, encode_strings)):
        if group:
            cells = concatenate_columns(list(group.values()))
            blocks.append(encode(cells, [schema.matchers[j] for j in group]))
    features = [*quantities, *numeric_levels, *strings]
    return FeatureMatrix(concatenate_columns(blocks), features)


def _check_dtype(
    source: ColumnSource, schema: Schema, column: int, dtype: np.dtype
) -> None:
    """Reject an input, declared by a pipeline, that cannot hold a column's values."""
    kind = schema.kinds[column]
    if dtype == STRING and kind != "category":
        raise source.make_error(
            column, f"its kind is {kind!r}, but its input is text. Declare doubles."
        )
    if dtype == np.float32 and kind == "date":
        raise source.make_error(
            column, "float32 rounds seconds since 1970 by minutes. Declare doubles."
        )
    if dtype != STRING and kind == "category":
        matcher = schema.matchers[column]
        if matcher.level_kinds == {"words"}:
            raise source.make_error(
                column, "its categories are words, but its input is numeric."
            )


def _normalize_quantities(
    source: ColumnSource, schema: Schema, quantities: dict[int, Tensor]
) -> Tensor:
    """Do what ``Schema.normalize_codes`` does, and concatenate the columns."""
    blocks = []
    for j, values in quantities.items():
        if schema.bounds is None:
            is_finite = ~values.apply_operator("IsInf", dtype=bool)
            message = f"Column {source.names[j]!r} must not contain infinity."
            values = require_condition(values, is_finite, message)
        elif j in schema.fractional_constants:
            constant = schema.fractional_constants[j]
            is_rounded = values.astype(np.float32).is_equal(constant)
            values = select_where(is_rounded, constant, values)
        blocks.append(values)
    values = concatenate_columns(blocks)
    if schema.bounds is None:
        return values
    low, high = schema.infinities[:, list(quantities)]
    replacements = select_where(values > 0, high, low)
    return select_where(
        values.apply_operator("IsInf", dtype=bool), replacements, values
    )
