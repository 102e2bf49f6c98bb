"""False alarms on the later rows of stationary, autocorrelated series."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from benchmarks.outlier import accuracy

N_TRAINING_ROWS = 1000


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on eight AR(1) series, whose coefficient is ``dataset``."""
    noise = np.random.default_rng(seed).normal(size=(5000, 8))
    X = lfilter([1], [1, -float(dataset)], noise, axis=0)[1000:]
    detector = accuracy.make_detector(method.split(",")[0], seed)
    if method.endswith("shuffle=True"):
        detector.set_params(shuffle=True)
    predictions = detector.fit(X[:N_TRAINING_ROWS]).predict(X[N_TRAINING_ROWS:])
    return {"alarms": 100 * np.mean(predictions == -1)}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the mean rate by coefficient."""
    table = pivot_metric(results, "alarms")
    return format_table(table, "False alarms, %, by autocorrelation")


SUITE = Suite(
    name="outlier_order",
    methods=("Geometric", "Mahalanobis", "Mahalanobis, shuffle=True"),
    datasets=("0", "0.5", "0.9", "0.99"),
    trial=run_trial,
    report=format_report,
    n_seeds=5,
)
