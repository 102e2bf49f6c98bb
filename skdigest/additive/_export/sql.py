"""Write a model as one SQL expression."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from skdigest.additive._export.sql_columns import SQLColumn
from skdigest.additive._export.sql_dialects import (
    DIALECTS,
    Dialect,
    format_float,
    join_operands,
)
from skdigest.additive._model.model import AdditiveModel

# By the index of the column in X.
SQLColumns = Mapping[int, SQLColumn]


def write_sql(
    model: AdditiveModel,
    method: str,
    label: Any,
    table_name: str | None,
    dialect_name: str | None,
) -> str:
    """Return the expression that ``GA2M.to_sql`` documents."""
    methods = ["predict", "raw_score"]
    if model.classes is not None:
        methods.append("predict_proba")
    if method not in methods:
        raise ValueError(f"method must be one of {methods}; got {method!r}.")
    if dialect_name not in DIALECTS:
        raise ValueError(
            f"dialect must be one of {list(DIALECTS)}; got {dialect_name!r}."
        )
    dialect = DIALECTS[dialect_name]
    model.check_no_text_terms("to_sql")
    model = model.drop_zero_terms()
    columns = _find_used_columns(model, dialect, table_name)
    guards = _write_guards(model, dialect, columns, is_qualified=table_name is not None)
    raw_scores = [
        _write_raw_score(model, dialect, columns, output)
        for output in range(model.n_outputs)
    ]
    if model.classes is None:
        result = _write_regression_result(model, columns, raw_scores[0], method)
    else:
        result = _write_classification_result(model, dialect, raw_scores, method, label)
    return f"CASE WHEN {join_operands(guards, ' AND ')}\nTHEN {result} END"


def _find_used_columns(
    model: AdditiveModel, dialect: Dialect, table_name: str | None
) -> SQLColumns:
    prefix = "" if table_name is None else dialect.quote_identifier(table_name) + "."
    used_features = [*model.count_edges(), *model.fixed_columns.indices]
    columns = {}
    for index in sorted(
        set(chain(*map(model.features.get_source_columns, used_features)))
    ):
        identifier = prefix + dialect.quote_identifier(model.features.names[index])
        columns[index] = SQLColumn(
            dialect, identifier, model.features.get_format(index)
        )
    return columns


def _write_guards(
    model: AdditiveModel, dialect: Dialect, columns: SQLColumns, is_qualified: bool
) -> list[str]:
    """Return the conditions without which the expression is NULL."""
    guards = [dialect.engine_guard]
    for index, column in columns.items():
        if not is_qualified:
            guards += dialect.write_presence_guards(model.features.names[index])
        if column.format.get("zone"):
            guards += dialect.time_zone_guards
        if model.features.get_levels(index) is not None:
            continue
        parsed = column.parse_value()
        guards.append(parsed.is_valid)
        if index == model.fixed_columns.exposure:
            guards.append(f"{parsed.code} >= 0")
        if index == model.fixed_columns.offset:
            guards.append(f"({parsed.code}) IS NOT NULL")
    return guards


def _write_raw_score(
    model: AdditiveModel, dialect: Dialect, columns: SQLColumns, output: int
) -> str:
    summands = [format_float(np.atleast_1d(model.intercept)[output])]
    if model.fixed_columns.offset is not None:
        summands.append(columns[model.fixed_columns.offset].parse_value().code)
    for term in model.terms:
        scores = term.scores[..., output] if model.is_multiclass else term.scores
        bin_indices = [
            _write_bin_index(model, columns, feature, edges)
            for feature, edges in zip(term.features, term.edges, strict=True)
        ]
        flat_index = f" * {scores.shape[-1]} + ".join(bin_indices)
        summands.append(dialect.look_up_value(flat_index, scores.ravel()))
    return join_operands(summands, "\n+ ")


def _write_bin_index(
    model: AdditiveModel, columns: SQLColumns, feature: int, edges: np.ndarray
) -> str:
    column = columns[model.features.get_column(feature)]
    levels = model.features.get_levels(feature)
    part = model.features.get_calendar_part(feature)
    if part == "elapsed":
        start = columns[column.format["since"]].parse_value().code
        days = f"(({column.parse_value().code}) - ({start})) / 86400e0"
        return column.dialect.find_bin(days, edges)
    if levels is not None and part is None:
        return column.find_category_bin(levels, len(edges))
    return column.find_numeric_bin(edges, part)


def _write_regression_result(
    model: AdditiveModel, columns: SQLColumns, raw_score: str, method: str
) -> str:
    if method == "raw_score" or model.link != "log":
        return raw_score
    exposure = "1"
    if model.fixed_columns.exposure is not None:
        exposure = columns[model.fixed_columns.exposure].parse_value().code
    return f"(EXP({raw_score}) * {exposure})"


def _write_classification_result(
    model: AdditiveModel,
    dialect: Dialect,
    raw_scores: list[str],
    method: str,
    label: Any,
) -> str:
    labels = list(map(dialect.format_literal, model.get_classes().tolist()))
    if model.is_multiclass:
        if method == "predict":
            return dialect.select_argmax(raw_scores, labels)
        score = raw_scores[model.find_class(label)]
        if method == "raw_score":
            return score
        exponentials = [f"EXP({raw_score})" for raw_score in raw_scores]
        return f"(EXP({score}) / {join_operands(exponentials, ' + ')})"

    (score,) = raw_scores
    if method == "predict":
        return f"CASE WHEN {score} > 0 THEN {labels[1]} ELSE {labels[0]} END"
    if model.find_class(label) == 0:
        score = f"(-{score})"
    return score if method == "raw_score" else f"(1 / (1 + EXP(-{score})))"
