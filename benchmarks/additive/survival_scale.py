"""GA2MSurvival's time on a long table, against GA2MClassifier's on its events."""

import numpy as np
import pandas as pd

import skdigest
from benchmarks.additive.scale import compute_signal
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)

SHAPES = {"500,000 x 20": (500_000, 20)}


def measure_fit(method: str, shape: tuple[int, int], seed: int) -> Metrics:
    """Return the CPU time of a fit. All durations differ, and half are censored."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    event_times = rng.exponential(np.exp(-compute_signal(X)))
    censoring_times = rng.exponential(0.5, len(X))
    events = event_times <= censoring_times
    durations = np.minimum(event_times, censoring_times)
    y = pd.DataFrame({"event": events, "duration": durations})
    model = getattr(skdigest, method)(random_state=seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(X, y if method == "GA2MSurvival" else events)
    return metrics


def warm_up(method: str) -> None:
    """Fit a small table, so that imports and compilation are not timed."""
    measure_fit(method, (1000, 12), 0)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit one long table."""
    return measure_fit(method, SHAPES[dataset], seed)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the times and their ratio."""
    table = pivot_metric(results, "fit")
    table["Ratio"] = table["GA2MSurvival"] / table["GA2MClassifier"]
    return format_table(table, "Fit, CPU s")


SUITE = Suite(
    name="survival_scale",
    methods=("GA2MSurvival", "GA2MClassifier"),
    datasets=tuple(SHAPES),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=1,
)
