"""GA2M's time and memory on long tables, against LightGBM's time."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.additive import boosting
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)

SHAPES = {
    "100,000 x 20": (100_000, 20),
    "1,000,000 x 20": (1_000_000, 20),
}


def compute_signal(X: np.ndarray) -> np.ndarray:
    """Return a sum of curves and pairs of the first twelve columns."""
    x = X.T
    return (
        np.sin(2 * x[0])
        + x[1] * x[2]
        + np.abs(x[3])
        + (x[4] > 0) * x[5]
        + 0.3 * x[6:12].sum(axis=0)
    )


def make_dataset(dataset: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return X and two classes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=SHAPES[dataset])
    return X, rng.random(len(X)) < expit(compute_signal(X) - 1)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the CPU time of a fit on one thread."""
    X, y = make_dataset(dataset, seed)
    model = boosting.make_model(method, "Classifier", pd.DataFrame(), seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(pd.DataFrame(X, copy=False), y)
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the times, and the peak memory of GA2M's process."""
    table = pivot_metric(results, "fit")
    table["GA2M's peak MB"] = pivot_metric(results, "peak_mb")["GA2M"]
    return format_table(table, "Fit, CPU s")


SUITE = Suite(
    name="additive_scale",
    methods=("GA2M", "LightGBM"),
    datasets=tuple(SHAPES),
    trial=run_trial,
    report=format_report,
    warm_up=boosting.warm_up,
    n_seeds=1,
)
