"""The detectors with five known outliers among their training rows, and without."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.data.anomaly import load_dataset
from benchmarks.harness import Metrics
from benchmarks.outlier import accuracy

N_KNOWN = 5
MAX_ROWS = 1000
FOREST = "Class-weighted forest"


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on half of the normal rows; test on others, and on the other anomalies."""
    X, normal, anomalies = load_dataset(dataset, seed)
    training, test_normal = np.array_split(normal, 2)
    training = training[:MAX_ROWS]
    test_normal = test_normal[:MAX_ROWS]
    test_outliers = anomalies[N_KNOWN:][:MAX_ROWS]
    labeled_outliers = anomalies[: 0 if method.endswith("none known") else N_KNOWN]
    rows = np.append(training, labeled_outliers)
    y = np.repeat([1, -1], [len(training), len(labeled_outliers)])
    test = X[np.append(test_normal, test_outliers)]
    metrics = {}
    if method == FOREST:
        forest = RandomForestClassifier(class_weight="balanced", random_state=seed)
        scores = forest.fit(X[rows], y).predict_proba(test)[:, 1]
    else:
        detector = accuracy.make_detector(method, seed).fit(X[rows], y)
        scores = detector.score_samples(test)
        metrics["alarms"] = 100 * float(
            np.mean(scores[: len(test_normal)] < detector.offset_)
        )
    is_normal = np.arange(len(test)) < len(test_normal)
    return metrics | {"auroc": 100 * float(roc_auc_score(is_normal, scores))}


OURS = ("Geometric", "Geometric, none known", "Mahalanobis", "Mahalanobis, none known")
SUITE = replace(
    accuracy.SUITE,
    name="outlier_known",
    methods=(*OURS, FOREST),
    trial=run_trial,
    warm_up=None,
    report=partial(accuracy.format_means, titles=accuracy.TITLES),
)
