"""The time of every public method, from one row to 200,000, from arrays and frames."""

import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import skdigest
from benchmarks.data.speed_inputs import NAMES, make_fit_arguments, make_inputs
from benchmarks.harness import Metrics, Suite, format_table, measure_milliseconds
from skdigest import sequence, transfer

SIZES = (200, 20_000, 200_000)
SMALLER_SIZES = (200, 2000, 20_000)
METHODS = (
    "predict",
    "predict_proba",
    "decision_function",
    "score_samples",
    "p_values",
    "predict_class",
    "raw_score",
    "contributions",
    "boundary_distance",
    "layer_features",
    "transform",
    "inverse_transform",
    "perplexity",
    "match",
    "sample",
    "transform_steps",
    "attention_weights",
    "mastery",
    "adapt",
    "score",
)
SLOWER = [name for name in NAMES if name in (*sequence.__all__, *transfer.__all__)]
FIRST_CALL = """
import time, pickle, sys
X, y, extras = pickle.load(sys.stdin.buffer)
start = time.perf_counter()
from skdigest import {0}
imported = time.perf_counter()
{0}().fit(X, y, **extras)
print(imported - start, time.perf_counter() - imported)
"""


def bind_methods(model: Any, X: Any, y: Any) -> dict[str, Callable[[], Any]]:
    """Return each public method that takes rows, ready to run on these."""
    bound_methods = {}
    for name in filter(partial(hasattr, model), METHODS):
        method = getattr(model, name)
        if name == "inverse_transform":
            bound_methods[name] = partial(method, model.transform(X))
        elif name == "sample":
            bound_methods[name] = partial(
                method, *([X, 5] if hasattr(model, "window") else [len(X)])
            )
        elif name == "adapt":
            bound_methods[name] = partial(method, X, y[: len(X)])
        elif name in ("score", "match"):
            if len(X) > 1:
                bound_methods[name] = partial(
                    method, X, y[:2000] if hasattr(model, "match") else y
                )
        else:
            bound_methods[name] = partial(method, X)
    return bound_methods


def measure_first_call(name: str) -> Metrics:
    """Time the import and the first fit in a new process."""
    command = [sys.executable, "-W", "ignore", "-c", FIRST_CALL.format(name)]
    small_inputs = make_inputs(name, SIZES[0])
    printed = subprocess.check_output(
        command,
        input=pickle.dumps((*small_inputs, make_fit_arguments(name, *small_inputs))),
    )
    return dict(zip(("import", "first fit"), map(float, printed.split()), strict=True))


def run_trial(name: str, dataset: str, seed: int) -> Metrics:
    """Fit on each size, and run each method on the same rows."""
    warnings.simplefilter("ignore")  # generated rows need not suit every method
    model = getattr(skdigest, name)()
    metrics = {}
    settings = {"device": "cpu", "random_state": 0}
    model.set_params(**{k: v for k, v in settings.items() if k in model.get_params()})
    small_inputs = make_inputs(name, SIZES[0])
    for call in bind_methods(model.fit(*small_inputs), *small_inputs).values():
        call()  # loads the kernels
    sizes = (
        SMALLER_SIZES
        if name in SLOWER
        else SIZES[: 2 if name == "PredictionDepth" else 3]
    )
    for size in sizes:
        array, y = make_inputs(name, size)
        containers = {"": array}
        if size != sizes[-1] and isinstance(array, np.ndarray) and array.ndim < 3:
            containers[", frame"] = pd.DataFrame(array).add_prefix("x")
        for container, X in containers.items():
            fit = partial(model.fit, X, y, **make_fit_arguments(name, X, y))
            metrics[f"fit/{size:,}{container}"] = measure_milliseconds(fit)
            inputs = {size: X, 1: X[:1]} if size == sizes[1] else {size: X}
            for n_rows, rows in inputs.items():
                for method, call in bind_methods(model, rows, y).items():
                    metrics[f"{method}/{n_rows:,}{container}"] = measure_milliseconds(
                        call
                    )
    return metrics | measure_first_call(name)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate a row for each method, and the costs of a new process."""
    results = results.set_index("method")
    times = results.filter(like="/").stack().dropna()
    table = pd.DataFrame(
        [
            (f"{name}.{key.split('/')[0]}", key.split("/")[1], value)
            for (name, key), value in times.items()
        ]
    ).pivot_table(2, 0, 1, sort=False)
    order = sorted(table, key=lambda c: (int(c.split(", ")[0].replace(",", "")), c))
    table = table[order].map(lambda value: float(f"{value:.2g}"))
    start = results[["import", "first fit", "peak_mb"]].round(2)
    start.columns = ["Import, s", "First fit on 200 rows, s", "Peak MB"]
    return (
        format_table(table, "CPU ms, by rows")
        + "\n"
        + format_table(start, "New process")
    )


SUITE = Suite(
    "speed",
    [name for name in NAMES if name not in SLOWER],
    ("generated",),
    run_trial,
    format_report,
    n_seeds=1,
)
