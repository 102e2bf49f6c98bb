"""The detectors against PyOD's, trained on half of the normal rows."""

import warnings
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import skdigest
from benchmarks.data.anomaly import RESERVED, SETS, load_dataset
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)

PEERS = {
    "kNN": "knn.KNN",
    "LOF": "lof.LOF",
    "IsolationForest": "iforest.IForest",
    "ECOD": "ecod.ECOD",
    "AutoEncoder": "auto_encoder.AutoEncoder",
    "DeepSVDD": "deep_svdd.DeepSVDD",
}
OURS = ("Geometric", "Geometric, untrained", "Mahalanobis")
RATE = 0.05
# A time bound for the trials on small tables.
MAX_SMALL_TEST_ROWS = 1000


class Peer:
    """A PyOD detector at its defaults, on standardised columns."""

    def __init__(self, method: str, seed: int) -> None:
        module, name = PEERS[method].split(".")
        self.detector_class = getattr(import_module(f"pyod.models.{module}"), name)
        self.scaler = StandardScaler()
        self.options: dict[str, Any] = {"contamination": RATE}
        if method not in ("kNN", "LOF", "ECOD"):
            self.options |= {"random_state": seed, "verbose": 0}

    def fit(self, X: np.ndarray) -> "Peer":
        """Fit the scaler and the detector."""
        self.scaler.fit(X)
        width = (
            {"n_features": X.shape[1]}
            if self.detector_class.__name__ == "DeepSVDD"
            else {}
        )
        self.detector = self.detector_class(**self.options, **width).fit(
            self.scaler.transform(X)
        )
        self.offset_ = -self.detector.threshold_
        return self

    def score_samples(self, X: np.ndarray) -> np.ndarray:
        """Return scores that are higher for normal rows."""
        return -self.detector.decision_function(self.scaler.transform(X))


def make_detector(method: str, seed: int) -> Any:
    """Build a detector."""
    if method in PEERS:
        return Peer(method, seed)
    if method.startswith("Geometric"):
        steps = 0 if method.endswith("untrained") else "auto"
        return skdigest.GeometricAnomalyDetector(
            max_iter=steps, device="cpu", random_state=seed
        )
    return skdigest.MahalanobisOODDetector(random_state=seed)


def warm_up(method: str) -> None:
    """Fit a tiny table."""
    warnings.simplefilter("ignore")  # the peers' warnings about singular matrices
    X = np.random.default_rng(0).normal(size=(100, 4))
    make_detector(method, 0).fit(X).score_samples(X)


def run_trial(
    method: str, dataset: str, seed: int, max_rows: int | None = None
) -> Metrics:
    """Train on half of the normal rows, in the file's order; test on the others."""
    X, normal, anomalies = load_dataset(dataset, seed)
    training, test_normal = np.split(normal, [len(normal) // 2])
    training = np.sort(training[:max_rows])
    if max_rows is not None:
        test_normal = test_normal[:MAX_SMALL_TEST_ROWS]
        anomalies = anomalies[:MAX_SMALL_TEST_ROWS]
    test = np.append(test_normal, anomalies)
    detector = make_detector(method, seed)
    metrics = {}
    with measure_cpu_time(metrics, "fit"):
        detector.fit(X[training])
    with measure_cpu_time(metrics, "score"):
        scores = detector.score_samples(X[test])
    is_normal = np.arange(len(test)) < len(test_normal)
    return metrics | {
        "auroc": 100 * float(roc_auc_score(is_normal, scores)),
        "alarms": 100 * float(np.mean(scores[is_normal] < detector.offset_)),
    }


COSTS = {"fit": "Fit, CPU s", "score": "Score, CPU s"}
TITLES = {"auroc": "AUROC, %", "alarms": "False alarms, %"}


def format_means(results: pd.DataFrame, titles: dict[str, str]) -> str:
    """Tabulate the means, and the first for design and reserved sets separately."""
    first = next(iter(titles))
    is_reserved = results["dataset"].isin(RESERVED)
    parts = {
        "design": results[first].mask(is_reserved),
        "reserved": results[first].where(is_reserved),
    }
    titles = {
        first: titles[first],
        "design": "Design sets",
        "reserved": "Reserved sets",
    } | titles
    by_method = results.assign(**parts).groupby("method", sort=False)
    means = by_method[list(titles)].mean().rename(columns=titles)
    return format_table(means, "Mean over all runs")


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means, and the AUROC by set."""
    selected = results[results["method"].isin(["Geometric", "Mahalanobis", *PEERS])]
    return (
        format_means(results, TITLES | COSTS)
        + "\n"
        + format_table(pivot_metric(selected, "auroc"), "AUROC, %")
    )


SUITE = Suite(
    name="outlier",
    methods=(*OURS, *list(PEERS)[:4]),
    datasets=SETS,
    trial=run_trial,
    warm_up=warm_up,
    n_seeds=1,
    report=format_report,
)
