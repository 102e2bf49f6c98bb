"""The detectors' time and saved size on small, large and wide tables."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest

from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    measure_milliseconds,
)
from benchmarks.outlier import accuracy
from benchmarks.peers.pytorch_ood import PytorchOOD

TABLE_METHODS = ("Geometric", "Mahalanobis", "IsolationForest")


class Case(NamedTuple):
    """A generated table, and the methods that are run on it."""

    shape: tuple[int, int]
    methods: tuple[str, ...] = ("Mahalanobis",)
    n_classes: int = 1
    missing_fraction: float = 0
    is_frame: bool = False


CASES = {
    "1,000 x 30": Case((1000, 30), TABLE_METHODS),
    "50,000 x 30": Case((50_000, 30), TABLE_METHODS),
    "50,000 x 30, frame": Case((50_000, 30), TABLE_METHODS, is_frame=True),
    "50,000 x 30, 5% missing": Case((50_000, 30), TABLE_METHODS, missing_fraction=0.05),
    "300 x 500": Case((300, 500)),
    "300 x 5,000": Case((300, 5000)),
    "300 x 5,000, 5% missing": Case((300, 5000), missing_fraction=0.05),
    "50,000 x 512, 100 classes": Case(
        (50_000, 512), ("Mahalanobis", "pytorch-ood"), n_classes=100
    ),
}


def make_model(method: str, seed: int) -> Any:
    """Build a detector or a peer."""
    if method == "IsolationForest":
        return IsolationForest(random_state=seed)
    if method == "pytorch-ood":
        return PytorchOOD()
    return accuracy.make_detector(method, seed)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit and score float32 features."""
    case = CASES[dataset]
    n_rows, n_columns = case.shape
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % case.n_classes
    X: Any = rng.standard_normal(case.shape, np.float32)
    X += rng.standard_normal((case.n_classes, n_columns), np.float32)[y]
    if n_columns > n_rows:  # independent columns would be shrunk to a diagonal
        X += rng.standard_normal((n_rows, 10)) @ rng.standard_normal((10, n_columns))
    if case.missing_fraction:
        X[rng.random(case.shape) < case.missing_fraction] = np.nan
    if case.is_frame:
        X = pd.DataFrame(X).add_prefix("x")

    model = make_model(method, seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(X, y)
    first_row = X[:1]
    return metrics | {
        "row": measure_milliseconds(lambda: model.score_samples(first_row)),
        "score": measure_milliseconds(lambda: model.score_samples(X)) / 1000,
        "size": len(pickle.dumps(model)) / 2**20,
    }


def warm_up(method: str) -> None:
    """Fit a tiny table."""
    if method in accuracy.OURS:
        accuracy.warm_up(method)


def count_seeds(method: str, dataset: str) -> int:
    """Run each of a case's methods once."""
    return int(method in CASES[dataset].methods)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each run's costs, case by case."""
    titles = accuracy.COSTS | {
        "row": "One row, ms",
        "size": "Saved MB",
    }
    results = results.sort_values(
        "dataset", key=lambda names: names.map(list(CASES).index), kind="stable"
    )
    runs = results.groupby(results["method"] + ", " + results["dataset"], sort=False)
    return format_table(runs[list(titles)].mean().rename(columns=titles), "Run")


SUITE = Suite(
    name="outlier_speed",
    methods=(*TABLE_METHODS, "pytorch-ood"),
    datasets=tuple(CASES),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=count_seeds,
    stored={"pytorch-ood": "pytorch-ood"},
)
