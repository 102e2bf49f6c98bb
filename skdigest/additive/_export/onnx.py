"""Write a model as an ONNX graph: one search for all terms, a sum, and the link."""

import numpy as np

from skdigest._onnx.columns import ColumnSource
from skdigest._onnx.features import FeatureMatrix, encode_features
from skdigest._onnx.functions import build_class_outputs, check_exposure
from skdigest._onnx.graph import Tensor, require_condition
from skdigest._onnx.lookup import LookupTable, look_up_tables
from skdigest._onnx.serialization import Output
from skdigest.additive._model.model import AdditiveModel


def build_onnx_outputs(
    model: AdditiveModel, source: ColumnSource, with_contributions: bool
) -> dict[str, Output]:
    """Return the outputs that ``GA2M.to_onnx`` documents."""
    model.check_no_text_terms("to_onnx")
    features = [*model.drop_zero_terms().count_edges(), *model.fixed_columns.indices]
    if not features:  # a constant model needs an input that gives the number of rows
        features = list(model.count_edges())[:1]
    matrix = encode_features(source, model.features.schema, features)
    contributions = look_up_tables(matrix.values, _list_tables(model, matrix))
    raw_scores = contributions.reduce_axis("ReduceSum", axis=1) + model.intercept

    offset_column = model.fixed_columns.offset
    if offset_column is not None:
        offset = matrix.select_features([offset_column])
        message = f"The offset {source.names[offset_column]!r} must be a number."
        raw_scores += require_condition(offset, ~offset.isnan(), message)

    if model.classes is None:
        predictions = _apply_inverse_link(model, source, matrix, raw_scores)
        outputs = {"predictions": Output(predictions.reshape_rows())}
    else:
        if not model.is_multiclass:  # the first class has the score 0
            raw_scores = raw_scores.apply_operator("Pad", [0, 1, 0, 0])
        outputs = build_class_outputs(raw_scores, model.classes)
    if with_contributions:
        outputs["contributions"] = _select_contributions(model, contributions)
    return outputs


def _list_tables(model: AdditiveModel, matrix: FeatureMatrix) -> list[LookupTable]:
    """Return the nonzero terms, then one table of zeros that stands for all others."""
    tables = [
        LookupTable(
            matrix.locate_features(term.features),
            term.edges,
            term.scores.reshape(*term.weights.shape, model.n_outputs),
        )
        for term in model.drop_zero_terms().terms
    ]
    return [*tables, LookupTable([0], [np.empty(0)], np.zeros((2, model.n_outputs)))]


def _apply_inverse_link(
    model: AdditiveModel,
    source: ColumnSource,
    matrix: FeatureMatrix,
    raw_scores: Tensor,
) -> Tensor:
    predictions = (
        raw_scores.apply_operator("Exp") if model.link == "log" else raw_scores
    )
    column = model.fixed_columns.exposure
    if column is None:
        return predictions
    exposure = matrix.select_features([column])
    return predictions * check_exposure(exposure, source.names[column])


def _select_contributions(model: AdditiveModel, contributions: Tensor) -> Output:
    """Return a column for each term of the model, the zero terms included."""
    nonzero_terms = model.find_nonzero_terms()
    table_indices = np.full(len(model.terms), len(nonzero_terms))
    table_indices[nonzero_terms] = np.arange(len(nonzero_terms))
    by_term = contributions.take_columns(table_indices)
    if model.is_multiclass:
        return Output(by_term, (len(model.terms), model.n_outputs))
    return Output(by_term.apply_operator("Squeeze", [2]), (len(model.terms),))
