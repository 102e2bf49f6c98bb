"""A default GA2M in ONNX Runtime, against ``predict_proba`` and converted boosting."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import skdigest
from benchmarks.data.tables import split_table
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_milliseconds,
    pivot_metric,
)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported

N_TRAINING_ROWS = 5000
N_BATCH_ROWS = 10_000
# Each measurement of one row is the mean of calls on this many different rows.
N_SINGLE_ROWS = 20
METRICS = ("1 row, ms", "10,000 rows, ms", "file, MB")


def make_dataset(is_mixed: bool, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return 20 columns that all matter: numbers, or also 8 categories and a date."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(N_TRAINING_ROWS, 20))
    scores = values.sum(axis=1) + 2 * (values[:, :3] * values[:, 3:6]).sum(axis=1)
    X = pd.DataFrame(values).add_prefix("x")
    if is_mixed:
        for name in X.columns[-8:]:
            X[name] = (3 * X[name]).round().map("level {:.0f}".format)
        start = pd.Timestamp("2022", tz="Europe/Oslo")
        X["x6"] = start + pd.to_timedelta(300 * X["x6"], "D")
        scores += 2 * (X["x6"].dt.day_of_week > 4) + 2 * (X["x6"].dt.hour < 8)
    return X, np.asarray(scores > rng.logistic(size=N_TRAINING_ROWS))


def convert_to_arrays(X: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each column as doubles, seconds or strings."""
    arrays = {}
    for name, column in X.items():
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        if column.dtype.kind in "biuf":
            arrays[name] = column.to_numpy(float)
        else:
            arrays[name] = column.to_numpy(object, na_value="")
    return arrays


def convert_for_boosting(X: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the columns as skl2onnx takes them: matrices of float32 or strings."""
    return {
        name: (array if array.dtype == object else np.float32(array))[:, None]
        for name, array in convert_to_arrays(X).items()
    }


def export_boosting(X: pd.DataFrame, y: np.ndarray, seed: int) -> Any:
    """Fit default boosting on one-hot categories, and convert it with skl2onnx."""
    import skl2onnx

    frame = pd.DataFrame({k: v[:, 0] for k, v in convert_for_boosting(X).items()})
    categorical = [name for name in frame if frame[name].dtype != np.float32]
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    pipeline = make_pipeline(
        make_column_transformer((encoder, categorical), remainder="passthrough"),
        HistGradientBoostingClassifier(random_state=seed),
    )
    return skl2onnx.to_onnx(pipeline.fit(frame, y), frame, options={"zipmap": False})


def measure_calls(
    predict: Callable[[Any], Any], prepare: Callable[[Any], Any], X: pd.DataFrame
) -> Metrics:
    """Time ``predict`` on inputs that ``prepare`` has converted beforehand."""
    rows = [prepare(X[index : index + 1]) for index in range(N_SINGLE_ROWS)]
    batch = prepare(X.sample(N_BATCH_ROWS, replace=True, random_state=0))
    predict(rows[0])
    row_time = measure_milliseconds(lambda: list(map(predict, rows))) / N_SINGLE_ROWS
    batch_time = measure_milliseconds(lambda: predict(batch))
    return {METRICS[0]: row_time, METRICS[1]: batch_time}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the CPU times on one thread, and the size of an exported file."""
    import onnxruntime

    if dataset.startswith("20"):
        X, y = make_dataset("mixed" in dataset, seed)
    else:
        X, _, y, _ = split_table(dataset, seed)
        X = X.rename(columns=lambda name: name.replace("-", "_"))  # as skl2onnx does
    if method.startswith("GA2M"):
        model = skdigest.GA2MClassifier(random_state=seed).fit(X, y)
        if method == "GA2M, predict_proba":
            return measure_calls(model.predict_proba, pd.DataFrame.copy, X)
        proto = model.to_onnx()
        convert = convert_to_arrays
    else:
        proto = export_boosting(X, y, seed)
        convert = convert_for_boosting
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    X = X[[tensor.name for tensor in session.get_inputs()]]
    metrics = measure_calls(partial(session.run, None), convert, X)
    return metrics | {METRICS[2]: proto.ByteSize() / 1e6}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the times and the sizes."""
    table = pd.concat(
        pivot_metric(results, metric).add_suffix(f": {metric}", axis=0)
        for metric in METRICS
    )
    return format_table(table, "CPU time on one thread")


SUITE = Suite(
    name="additive_onnx",
    methods=("GA2M, ONNX", "GA2M, predict_proba", "Boosting, ONNX"),
    datasets=("20 numbers", "20 mixed columns", "german_credit", "telco_churn"),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
