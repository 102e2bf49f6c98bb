"""Join a table's encoding, the network, any forecast and the link in one graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from skdigest._onnx.columns import ColumnSource
from skdigest._onnx.encoding import expand_features, list_features
from skdigest._onnx.features import FLOAT64, FeatureMatrix, encode_features
from skdigest._onnx.functions import build_class_outputs, check_exposure
from skdigest._onnx.graph import Tensor, concatenate_columns, select_where
from skdigest._onnx.lookup import LookupTable, look_up_tables
from skdigest._onnx.serialization import Output
from skdigest._training.inputs import NetworkInputs
from skdigest.neural._export.tracing import trace_network
from skdigest.neural._model import NeuralModel
from skdigest.neural._targets import MAX_LOG_RATIO, ClassIndexEncoder, RateEncoder
from skdigest.neural._trend import NetworkTrend


def build_onnx_outputs(
    model: NeuralModel, trend_state: Mapping[str, Any] | None, source: ColumnSource
) -> dict[str, Output]:
    """Return the outputs that ``to_onnx`` documents."""
    inputs = model.inputs
    encoding = inputs.encoding
    if encoding is None:
        raise ValueError(
            "to_onnx needs a model that was fitted on a table. For images, export "
            "module_ with torch.onnx."
        )
    trend = None if trend_state is None else NetworkTrend.from_state(trend_state)
    codec = model.target_codec
    exposure = None
    if isinstance(codec, RateEncoder) and codec.exposure is not None:
        column = codec.exposure.column
        values = source.read_column(column, FLOAT64).astype(FLOAT64)
        exposure = check_exposure(values, source.names[column])

    # The inputs that were constant in training are always 0.
    columns = set(np.compress(~encoding.constant_outputs, encoding.sources).tolist())
    features = list_features(encoding.schema, columns | set(inputs.embedded))
    if trend is not None:
        features += [trend.date, *trend.forecast.drifts]
    matrix = encode_features(source, encoding.schema, features)
    prepared = _prepare_rows(inputs, matrix)
    network = model.load_inference_network("cpu")
    if trend is None:
        outputs = trace_network(network, prepared, inputs.shape[0])
    else:
        outputs = _apply_trend(trend, network, inputs, matrix, prepared)

    if isinstance(codec, ClassIndexEncoder):
        return build_class_outputs(outputs, codec.classes)
    if isinstance(codec, RateEncoder):
        log_ratios = (outputs * codec.scale).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        predictions = log_ratios.apply_operator("Exp") * codec.mean
    else:
        predictions = outputs * codec.scale + codec.mean
    if exposure is not None:
        predictions *= exposure
    row_shape = np.shape(codec.mean)
    return {"predictions": Output(predictions.reshape_rows(*row_shape), row_shape)}


def _prepare_rows(inputs: NetworkInputs, matrix: FeatureMatrix) -> Tensor:
    """Return the result of ``inputs.prepare_rows``."""
    encoding = inputs.encoding
    assert encoding is not None
    expanded = expand_features(matrix, encoding)
    blocks = [select_where(encoding.constant_outputs, 0.0, expanded)]
    if inputs.embedded:
        codes = matrix.select_features(list(inputs.embedded))
        max_codes = np.array(list(inputs.embedded.values())) - 1.0
        blocks.append(select_where(codes <= max_codes, codes, max_codes))
    return concatenate_columns(blocks)


def _apply_trend(
    trend: NetworkTrend,
    network: nn.Module,
    inputs: NetworkInputs,
    matrix: FeatureMatrix,
    prepared: Tensor,
) -> Tensor:
    """Return the result of ``trend.predict_rows``.

    Each row passes through the network once for each reference time, and only a future
    row takes that time's inputs.
    """
    seconds = matrix.select_features([trend.date])
    is_future = seconds > trend.forecast.trend.date_edges[0]
    for isolated_date in trend.isolated_dates:
        is_future &= ~seconds.is_equal(isolated_date)

    references = inputs.prepare_rows(trend.reference.rows)
    n_references, n_inputs = references.shape
    is_replaced = is_future & _mask_time_inputs(trend, inputs)
    stacked = select_where(is_replaced, references[:, None], prepared)
    outputs = trace_network(network, stacked.reshape_rows(n_inputs), n_inputs)
    n_outputs = trend.forecast.trend.scores.shape[-1]
    by_reference = outputs.apply_operator("Reshape", [n_references, -1, n_outputs])

    tables = []
    for feature, table in [
        (trend.date, trend.forecast.trend),
        *trend.forecast.drifts.items(),
    ]:
        # The first two bins are a missing date, and the dates of training.
        scores = np.pad(table.scores, [(2, 0), (0, 0), (0, 0)])
        columns = matrix.locate_features([trend.date, feature])
        edges = [table.date_edges, table.feature_edges]
        tables.append(LookupTable(columns, edges, scores))
    forecast = look_up_tables(matrix.values, tables).reduce_axis("ReduceSum", axis=1)
    mean_outputs = by_reference.reduce_axis("ReduceMean", axis=0)
    return mean_outputs + select_where(is_future, forecast, 0.0)


def _mask_time_inputs(trend: NetworkTrend, inputs: NetworkInputs) -> np.ndarray:
    """Mask the inputs that a reference time replaces; a date keeps its calendar."""
    encoding = inputs.encoding
    assert encoding is not None
    schema = encoding.schema
    sources = np.array([*encoding.sources, *inputs.embedded])
    is_number = np.arange(len(sources)) < len(schema.numeric_columns)
    is_date = np.array(schema.kinds)[sources] == "date"
    return np.isin(sources, trend.reference.columns) & (is_number | ~is_date)
