"""One class of Fashion-MNIST against the other nine."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.data.files import load_fashion_mnist
from benchmarks.harness import (
    N_SEEDS,
    Metrics,
    Suite,
    format_summary,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from benchmarks.outlier import accuracy

CLASSES = (
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on a class's 6,000 images, and score the whole test set."""
    X, y = load_fashion_mnist("train")
    X_test, y_test = load_fashion_mnist("t10k")
    label = CLASSES.index(dataset)
    detector = accuracy.make_detector(method, seed)
    metrics = {}
    if method != "Geometric":
        X = X.reshape(len(X), -1)
        X_test = X_test.reshape(len(X_test), -1)
        detector.scaler.set_params(with_std=False)  # rarely lit pixels would dominate
    with measure_cpu_time(metrics, "fit"):
        detector.fit(X[y == label])
    with measure_cpu_time(metrics, "score"):
        scores = detector.score_samples(X_test)
    return metrics | {
        "auroc": 100 * float(roc_auc_score(y_test == label, scores)),
        "alarms": 100 * np.mean(scores[y_test == label] < detector.offset_),
    }


def count_seeds(method: str, dataset: str) -> int:
    """Nothing in kNN is random."""
    return 1 if method == "kNN" else N_SEEDS


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means, and the AUROC by class."""
    titles = {"auroc": "AUROC, %", "alarms": "False alarms, %"} | accuracy.COSTS
    return (
        format_summary(results, titles)
        + "\n"
        + format_table(pivot_metric(results, "auroc").T, "AUROC, %")
    )


SUITE = Suite(
    name="outlier_images",
    methods=("Geometric", "kNN"),
    datasets=CLASSES,
    trial=run_trial,
    report=format_report,
    warm_up=accuracy.warm_up,
    n_seeds=count_seeds,
)
