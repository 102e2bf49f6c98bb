"""Expand features into numbers and indicators, as ``OneHotEncoding`` does."""

from collections.abc import Container

import numpy as np

from skdigest._inputs import (
    CONSTANT_TOLERANCE,
    CYCLES,
    Format,
    OneHotEncoding,
    Schema,
    get_indicated_values,
)
from skdigest._onnx.features import FeatureMatrix
from skdigest._onnx.functions import compute_asinh
from skdigest._onnx.graph import Tensor, concatenate_columns, select_where


def list_features(schema: Schema, columns: Container[int]) -> list[int]:
    """Return the features of some columns of the codes, calendar parts included."""
    n_features = len(schema.formats) + len(schema.calendar)
    return [
        feature
        for feature in range(n_features)
        if schema.locate_feature(feature)[0] in columns
    ]


def expand_features(matrix: FeatureMatrix, encoding: OneHotEncoding) -> Tensor:
    """Return the result of ``encoding.expand_codes``, shape (n_rows, width)."""
    schema = encoding.schema
    blocks = []
    if len(schema.numeric_columns):
        blocks.append(_standardize_numbers(matrix, encoding))
    if schema.has_missing.any():
        codes = matrix.select_features(np.flatnonzero(schema.has_missing).tolist())
        blocks.append(codes.isnan().astype(np.float64))
    if encoding.n_common:
        blocks.append(_encode_categories(matrix, encoding))
    for feature, (j, part) in enumerate(schema.calendar, start=len(schema.formats)):
        values = matrix.select_features([feature])
        blocks.append(_expand_calendar_part(values, schema.formats[j], part))
    return concatenate_columns(blocks)


def _standardize_numbers(matrix: FeatureMatrix, encoding: OneHotEncoding) -> Tensor:
    numeric = encoding.schema.numeric_columns
    codes = matrix.select_features(numeric.tolist())
    is_missing = codes.isnan()
    lacks_trend = encoding.schema.lacks_trend[numeric]
    if lacks_trend.any():
        codes = codes * ~lacks_trend
    values = codes
    if encoding.asinh_center is not None:
        scaling = encoding.get_asinh_scaling(numeric)
        values = compute_asinh((codes - scaling.center) / scaling.scale)
    mean = encoding.mean[numeric]
    is_constant = encoding.scale[numeric] == 0
    values = (values - mean) / np.where(is_constant, 1, encoding.scale[numeric])
    if is_constant.any():
        deviations = (codes - mean).apply_operator("Abs")
        is_different = deviations > CONSTANT_TOLERANCE * np.abs(mean)
        values = select_where(is_constant, is_different.astype(np.float64), values)
    return select_where(is_missing, 0.0, values)


def _encode_categories(matrix: FeatureMatrix, encoding: OneHotEncoding) -> Tensor:
    """Compare each indicator's column with the range of codes that it stands for."""
    columns = []
    lower_codes: list[int] = []
    upper_codes = []
    missing_values = []
    for j, n_common in encoding.n_common.items():
        columns += [j] * (n_common + 1)
        lower_codes += range(n_common + 1)
        upper_codes += [*range(n_common), np.inf]
        fractions = encoding.indicator_fractions[j]
        missing_values.append(fractions * ~encoding.schema.has_missing[j])
    codes = matrix.select_features(columns)
    indicators = ((codes >= lower_codes) & (codes <= upper_codes)).astype(np.float64)
    return select_where(codes.isnan(), np.concatenate(missing_values), indicators)


def _expand_calendar_part(values: Tensor, date_format: Format, part: str) -> Tensor:
    if part in CYCLES:
        period, _, n_harmonics = CYCLES[part]
        frequencies = 2 * np.pi / period * np.repeat(np.arange(n_harmonics) + 1, 2)
        phases = np.tile([0, np.pi / 2], n_harmonics)  # a sine, then a cosine
        expanded = (values * frequencies + phases).apply_operator("Sin")
    elif part == "elapsed":
        center, scale = date_format["elapsed_scaling"]
        expanded = compute_asinh((values - center) / scale)
    else:
        indicated_values = list(get_indicated_values(date_format, part))
        expanded = values.is_equal(indicated_values).astype(np.float64)
    return select_where(values.isnan(), 0.0, expanded)
