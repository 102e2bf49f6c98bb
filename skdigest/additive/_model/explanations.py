"""Explain a model: its lookup tables, and each row's contributions and reasons."""

from typing import Any

import numpy as np

from skdigest._inputs import Table, read_texts
from skdigest.additive._model.bins import OTHER_LABEL, UNSEEN_LABEL
from skdigest.additive._model.features import FeatureSchema
from skdigest.additive._model.model import AdditiveModel

# The suffixes of the columns that describe a term's first and second feature.
AXIS_SUFFIXES = ("", "_2")


def build_feature_table(
    features: FeatureSchema, source: Table, codes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each feature's values by name, with category codes decoded."""
    table = {}
    for feature, values in enumerate(codes.T[: len(features.names)]):
        levels = features.get_levels(feature)
        if levels and features.is_text(feature):
            texts, row_indices = read_texts(source, feature)
            values = np.array([text or None for text in texts], object)[row_indices]
        elif levels is not None:
            is_truncated = "other_rows" in features.get_format(feature)
            last_label = OTHER_LABEL if is_truncated else UNSEEN_LABEL
            labels = np.array([*levels, last_label, None], object)
            values = labels[np.nan_to_num(values, nan=-1).astype(np.intp)]
        table[features.names[feature]] = values.copy()
    return table


def build_term_table(model: AdditiveModel, index: int) -> dict[str, np.ndarray]:
    """Return the columns that ``GA2M.term_table`` documents."""
    term = model.terms[index]
    # Shape (scores.ndim, scores.size): each score's index along each axis.
    cell_indices = np.indices(term.scores.shape).reshape(term.scores.ndim, -1)
    table = {}
    for axis, feature in enumerate(term.features):
        edges = term.edges[axis]
        bins = cell_indices[axis]
        suffix = AXIS_SUFFIXES[axis]
        table["bin" + suffix] = np.array(model.label_bins(feature, edges), object)[bins]
        if model.features.get_levels(feature) is None:
            table["lower" + suffix] = np.concatenate([[np.nan, -np.inf], edges])[bins]
            table["upper" + suffix] = np.concatenate([[np.nan], edges, [np.inf]])[bins]
    if model.is_multiclass:
        table["class"] = model.get_classes()[cell_indices[-1]]
    table["score"] = term.scores.flatten()
    table["error"] = term.errors.flatten()
    table["weight"] = term.weights[tuple(cell_indices[: term.weights.ndim])]
    return table


def find_unused_columns(model: AdditiveModel) -> list[int]:
    """Return the columns of X that are in no term, and are no exposure or offset."""
    unused_columns = set(range(model.features.n_columns))
    for feature in [*model.count_edges(), *model.fixed_columns.indices]:
        unused_columns -= set(model.features.get_source_columns(feature))
    return sorted(unused_columns)


def compute_column_contributions(
    model: AdditiveModel, codes: np.ndarray, label: Any = None
) -> np.ndarray:
    """Return contributions to the raw score of ``label``, shape (n_samples, n_columns).

    A multiclass model without ``label`` gives a last axis of classes.
    """
    term_contributions = model.compute_contributions(codes)
    contributions = np.zeros((len(codes), model.features.n_columns, model.n_outputs))
    for index, term in enumerate(model.terms):
        per_feature = term_contributions[:, index] / len(term.features)
        for feature in term.features:
            columns = model.features.get_source_columns(feature)
            for column in columns:
                contributions[:, column] += per_feature / len(columns)
    offset_column = model.fixed_columns.offset
    if offset_column is not None:
        contributions[:, offset_column, 0] = model.fixed_columns.get_offset(codes)

    if model.is_multiclass:
        if label is None:
            return contributions
        return contributions[..., model.find_class(label)]
    if label is not None and model.find_class(label) == 0:
        return -contributions[..., 0]
    return contributions[..., 0]


def build_reason_table(
    model: AdditiveModel, table: Table, codes: np.ndarray, n_reasons: int, adverse: Any
) -> dict[str, np.ndarray]:
    """Return the columns that ``GA2M.reasons`` documents."""
    contributions = _compute_adverse_contributions(model, codes, adverse)
    top_columns = np.argsort(-contributions, axis=1, kind="stable")[:, :n_reasons]
    is_adverse = np.take_along_axis(contributions, top_columns, axis=1) > 0
    rows, ranks = np.nonzero(is_adverse)
    columns = top_columns[rows, ranks]
    reasons = {
        "row": rows,
        "rank": ranks + 1,
        "feature": np.array(model.features.names, object)[columns],
        "value": _get_cell_values(table, rows, columns),
        "contribution": contributions[rows, columns],
    }
    if model.text_terms:
        reasons["words"] = _list_adverse_tokens(model, table, rows, columns, adverse)
    return reasons


def _list_adverse_tokens(
    model: AdditiveModel,
    table: Table,
    rows: np.ndarray,
    columns: np.ndarray,
    adverse: Any,
) -> np.ndarray:
    """Return the most adverse tokens at each (row, column); "" if it is not text."""
    output = 0
    if model.is_multiclass:
        output = model.find_class(adverse)
        sign = 1
    elif model.classes is not None:
        sign = 1 if model.find_class(adverse) else -1
    else:
        sign = -1 if adverse == "low" else 1
    listings = np.full(len(rows), "", object)
    for column, scorer in model.text_scorers.items():
        texts, row_indices = read_texts(table, column)
        in_column = columns == column
        selected_texts = [texts[index] for index in row_indices[rows[in_column]]]
        listings[in_column] = scorer.list_top_tokens(selected_texts, output, sign)
    return listings


def _compute_adverse_contributions(
    model: AdditiveModel, codes: np.ndarray, adverse: Any
) -> np.ndarray:
    """Return contributions towards the adverse outcome; an offset's are 0."""
    if model.classes is not None:
        label = model.classes[model.find_class(adverse)]
        contributions = compute_column_contributions(model, codes, label)
    elif adverse in (None, "high"):
        contributions = compute_column_contributions(model, codes)
    elif adverse == "low":
        contributions = -compute_column_contributions(model, codes)
    else:
        raise ValueError(f'adverse must be "high" or "low"; got {adverse!r}.')
    contributions[:, model.fixed_columns.indices] = 0
    return contributions


def _get_cell_values(table: Table, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the unparsed value at each (row, column), as an object array."""
    values = np.empty(len(rows), object)
    for column in np.unique(columns).tolist():
        distinct_values, value_indices = table.factorize_column(column)
        in_column = columns == column
        selected_indices = value_indices[rows[in_column]]
        values[in_column] = np.fromiter(distinct_values, object)[selected_indices]
    return values
