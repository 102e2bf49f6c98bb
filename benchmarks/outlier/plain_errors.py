"""Plain errors in taxi trips, at a false-alarm rate of 1%."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from benchmarks.outlier import accuracy

RATE = 0.01
N_TRAINING_ROWS = 4000
# Each error's column, and its values.
ERRORS: dict[str, tuple[str, Callable[[pd.DataFrame], Any]]] = {
    "none": ("fare", lambda X: X["fare"]),
    "fare 100 times too large": ("fare", lambda X: 100 * X["fare"]),
    "fare 100 times too small": ("fare", lambda X: X["fare"] / 100),
    "negative distance": ("distance", lambda X: -X["distance"]),
    "total 10 above its parts": ("total", lambda X: X["total"] + 10),
    "total 20 above its parts": ("total", lambda X: X["total"] + 20),
    "drop-off before pick-up": (
        "dropoff",
        lambda X: X["pickup"] - pd.Timedelta(minutes=1),
    ),
    "missing fare": ("fare", lambda X: np.nan),
}


@cache
def fit_detector(method: str, seed: int) -> tuple[Any, pd.DataFrame]:
    """Return a detector of unchanged trips, and the other trips."""
    trips = pd.read_parquet(get_data_path("monitoring/taxi_trips.parquet"))
    trips = trips.astype({"pickup": "M8[s]", "dropoff": "M8[s]"})
    trips = trips.sample(frac=1, random_state=seed)
    detector = accuracy.make_detector(method, seed).set_params(false_alarm_rate=RATE)
    detector.fit(trips[:N_TRAINING_ROWS]).set_output(transform="pandas")
    return detector, trips[N_TRAINING_ROWS:]


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Put one error in each trip that the detector was not fitted on."""
    detector, trips = fit_detector(method, seed)
    column, make_values = ERRORS[dataset]
    X = trips.assign(**{column: make_values})
    is_flagged = detector.predict(X) == -1
    is_named = detector.contributions(X[is_flagged]).idxmax(axis=1) == column
    named = np.nan if dataset == "none" else 100 * is_named.mean()
    return {"flagged": 100 * is_flagged.mean(), "named": named}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each error's detection and attribution."""
    flagged = pivot_metric(results, "flagged").add_suffix(": flagged, %")
    named = pivot_metric(results, "named").add_suffix(": column named, %")
    return format_table(flagged.join(named), "Error")


SUITE = Suite(
    name="outlier_errors",
    methods=("Geometric", "Mahalanobis"),
    datasets=tuple(ERRORS),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
