"""A fit alone and beside a second process, with the libraries' default threads."""

import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pandas as pd

from benchmarks.data.workloads import Workload
from benchmarks.harness import Metrics, Suite, format_table

WORKLOADS = {
    workload.label: workload
    for workload in [
        Workload("NeuralClassifier", "telco_churn"),
        Workload("GeometricAnomalyDetector", "satimage"),
        Workload("GRUIImputer", "etth1", 200),
        Workload("FlowGMMClassifier", "satimage"),
        Workload("NeuralClassifier", "mnist", 1),
    ]
}


def measure_fit_seconds(workload: Workload, barrier: Any) -> float:
    """Pay for imports and compilation, wait for the other process, and time a fit."""
    warnings.simplefilter("ignore")
    X, y = workload.load_inputs()
    workload.make_model(max_iter=1).fit(X[:500], None if y is None else y[:500])
    barrier.wait()
    start = time.perf_counter()
    workload.make_model().fit(X, y)
    return time.perf_counter() - start


def run_trial(method: str, label: str, seed: int) -> Metrics:
    """Return the time of one process alone, and of the slower of two at once."""
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ.pop(f"{library}_NUM_THREADS", None)
    context = multiprocessing.get_context("spawn")
    metrics = {}
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        for name, n_processes in [("two at once", 2), ("alone", 1)]:
            barrier = manager.Barrier(n_processes)
            fits = [
                pool.submit(measure_fit_seconds, WORKLOADS[label], barrier)
                for _ in range(n_processes)
            ]
            metrics[name] = max(fit.result() for fit in fits)
    return metrics


def format_report(results: pd.DataFrame) -> str:
    seconds = results.set_index("dataset")[["alone", "two at once"]]
    seconds["ratio"] = seconds["two at once"] / seconds["alone"]
    return format_table(seconds, "Seconds to fit")


SUITE = Suite(
    "contention", ["skdigest"], list(WORKLOADS), run_trial, format_report, n_seeds=1
)
