"""Run an exported model in ONNX Runtime, and compare it with the estimator."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

# The documented tolerance is 1e-5; the graphs compute in float64.
TOLERANCE = 1e-7


def create_session(proto):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def convert_column(values, onnx_type):
    """Return a series as strings with "" for missing, or as doubles or seconds."""
    if onnx_type == "tensor(string)":
        return np.array(["" if pd.isna(cell) else str(cell) for cell in values], object)
    values = values.astype(object).where(values.notna(), np.nan).infer_objects()
    if values.dtype.kind == "M":
        values = values - pd.Timestamp(0, tz=values.dt.tz).as_unit("us")
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    return values.to_numpy(np.float64)


def make_feeds(session, X):
    frame = X if hasattr(X, "columns") else pd.DataFrame(X).add_prefix("x")
    frame = frame.rename(columns=str)
    return {
        tensor.name: convert_column(frame[tensor.name], tensor.type)
        for tensor in session.get_inputs()
    }


def run_session(session, feeds):
    names = [tensor.name for tensor in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def run_export(proto, X):
    session = create_session(proto)
    return run_session(session, make_feeds(session, X))


def assert_outputs_match(outputs, model, X):
    def assert_close(name, expected):
        assert outputs[name].shape == expected.shape
        assert_allclose(outputs[name], expected, TOLERANCE, TOLERANCE, equal_nan=False)

    if hasattr(model, "predict_proba"):
        assert_close("probabilities", model.predict_proba(X))
        assert_array_equal(outputs["predictions"], model.predict(X))
    else:
        assert_close("predictions", model.predict(X))
    if "contributions" in outputs:
        assert_close("contributions", model.contributions(X))


def assert_export_matches(model, X, **options):
    assert_outputs_match(run_export(model.to_onnx(**options), X), model, X)
