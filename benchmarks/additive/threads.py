"""What a second thread saves GA2M on a long table. It needs an idle machine."""

import time

import pandas as pd

import skdigest
from benchmarks.additive import boosting, scale
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric

THREADS = {"1 thread": 1, "2 threads": 2}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the wall time of a fit."""
    X, y = scale.make_dataset(dataset, seed)
    start = time.perf_counter()
    skdigest.GA2MClassifier(n_jobs=THREADS[method], random_state=seed).fit(X, y)
    return {"seconds": time.perf_counter() - start}


def warm_up(method: str) -> None:
    """Load the kernels."""
    boosting.warm_up("GA2M")


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both times, and their ratio."""
    table = pivot_metric(results, "seconds")
    table["Speed-up"] = table["1 thread"] / table["2 threads"]
    return format_table(table, "Wall seconds")


SUITE = Suite(
    name="additive_threads",
    methods=tuple(THREADS),
    datasets=("1,000,000 x 20",),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
    warm_up=warm_up,
)
