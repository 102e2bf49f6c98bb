"""The detectors on their own training rows, up to 10% of which are anomalies."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.data.anomaly import load_dataset
from benchmarks.harness import Metrics, measure_cpu_time
from benchmarks.outlier import accuracy

# A time bound, for the peers.
MAX_ROWS = 10_000


def run_trial(
    method: str, dataset: str, seed: int, max_rows: int = MAX_ROWS
) -> Metrics:
    """Fit without labels, and score the same rows."""
    X, normal, anomalies = load_dataset(dataset, seed)
    n_normal = min(len(normal), max_rows * 9 // 10)
    # The anomalies keep their proportion, within these bounds.
    n_anomalies = np.clip(n_normal * len(anomalies) // len(normal), 4, n_normal // 9)
    rows = np.append(normal[:n_normal], anomalies[:n_anomalies])
    rows = np.random.default_rng(seed).permutation(rows)
    detector = accuracy.make_detector(method, seed)
    is_anomaly = np.isin(rows, anomalies)
    metrics = {}
    with measure_cpu_time(metrics, "fit"):
        detector.fit(X[rows])
    with measure_cpu_time(metrics, "score"):
        # PyOD keeps the training rows' scores, in which no row is its own neighbour.
        is_pyod = isinstance(detector, accuracy.Peer)
        scores = (
            -detector.detector.decision_scores_
            if is_pyod
            else detector.score_samples(X[rows])
        )
    return metrics | {
        "auroc": 100 * float(roc_auc_score(is_anomaly, -scores)),
        "alarms": 100 * float(np.mean(scores[~is_anomaly] < detector.offset_)),
    }


METHODS = ("Geometric", "Mahalanobis", "IsolationForest", "kNN", "ECOD")
SUITE = replace(
    accuracy.SUITE,
    name="outlier_dirty",
    methods=METHODS,
    trial=run_trial,
    report=partial(accuracy.format_means, titles=accuracy.TITLES | accuracy.COSTS),
)
