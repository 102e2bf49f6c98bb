"""The detectors on tables in which some rows have missing values."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics import roc_auc_score

from benchmarks.data.anomaly import load_dataset
from benchmarks.harness import Metrics
from benchmarks.outlier import accuracy

MAX_ROWS = 2000
IMPUTERS = {"means": SimpleImputer, "KNNImputer": KNNImputer}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Hide a quarter of the cells in 15% of the rows; train on normal rows."""
    X, normal, anomalies = load_dataset(dataset, seed)
    training, test_normal = (part[:MAX_ROWS] for part in np.array_split(normal, 2))
    rng = np.random.default_rng([seed, 1])
    is_incomplete = rng.random(len(X)) < 0.15
    X = np.where(is_incomplete[:, None] & (rng.random(X.shape) < 0.25), np.nan, X)
    X_train = X[training]
    test = X[np.append(test_normal, anomalies[:MAX_ROWS])]
    method, _, imputer_name = method.partition(" after ")
    if imputer_name:
        imputer = IMPUTERS[imputer_name]().fit(X_train)
        X_train = imputer.transform(X_train)
        test = imputer.transform(test)
    detector = accuracy.make_detector(method, seed).fit(X_train)
    scores = detector.score_samples(test)
    alarms = scores[: len(test_normal)] < detector.offset_
    return {
        "auroc": 100
        * float(roc_auc_score(np.arange(len(test)) < len(test_normal), scores)),
        "alarms": 100 * float(alarms.mean()),
        "gaps": 100 * float(alarms[is_incomplete[test_normal]].mean()),
    }


PEERS = ("kNN after means", "kNN after KNNImputer", "IsolationForest after means")
SUITE = replace(
    accuracy.SUITE,
    name="outlier_gaps",
    methods=("Geometric", "Mahalanobis", *PEERS),
    trial=run_trial,
    warm_up=None,
    report=partial(
        accuracy.format_means, titles=accuracy.TITLES | {"gaps": "In rows with gaps, %"}
    ),
)
