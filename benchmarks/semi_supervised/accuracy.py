"""FlowGMMClassifier against scikit-learn's learners, from ten labels a class."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

import skdigest
from benchmarks.data.tables import CLASSIFICATION, MORE_CLASSIFICATION, split_table
from benchmarks.harness import (
    Metrics,
    Suite,
    format_summary,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from benchmarks.harness.supervised import make_scaled_pipeline
from skdigest.semi_supervised._dataset import MAX_UNLABELED_ROWS, SoftTargets
from skdigest.semi_supervised._fitting import compute_soft_targets

OURS = "FlowGMM"
PAPER = {"teacher": False, "means": "fixed"}
VARIANTS = {
    OURS: {},
    "Images": {"image_shape": (28, 28)},
    "No teacher": {"teacher": False},
    "Paper": PAPER,
    "Paper, consistency": PAPER | {"consistency_weight": 1},
}
SUPERVISED = ("Logistic", "Extra trees", "Random forest", "Nearest mean")
METHODS = (OURS, "LabelSpreading", "SelfTraining", *SUPERVISED[:2])
TABLES = (*CLASSIFICATION, "digits")
ALL_TABLES = (*CLASSIFICATION, *MORE_CLASSIFICATION)
RESERVED = ("adult", "magic", "letter", "stackoverflow", "hmda", "email")


def make_classifier(method: str, seed: int) -> Any:
    """Build a classifier."""
    if method in VARIANTS:
        return skdigest.FlowGMMClassifier(
            device="cpu", random_state=seed, **VARIANTS[method]
        )
    peers = {
        "LabelSpreading": LabelSpreading(kernel="knn"),
        "SelfTraining": SelfTrainingClassifier(LogisticRegression(max_iter=1000)),
        "Logistic": LogisticRegression(max_iter=1000),
        "Extra trees": ExtraTreesClassifier(random_state=seed),
        "Random forest": RandomForestClassifier(random_state=seed),
        # With a spherical covariance, this is the nearest class mean.
        "Nearest mean": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1),
        "MLP": MLPClassifier(random_state=seed),
    }
    return make_scaled_pipeline(peers[method])


def warm_up_method(method: str) -> None:
    """Fit a tiny table."""
    warnings.simplefilter("ignore", RuntimeWarning)  # see run_trial
    warnings.simplefilter("ignore", ConvergenceWarning)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)))
    make_classifier(OURS if method in (*VARIANTS, "Teacher") else method, 0).fit(
        X, np.arange(60) % 3 - 1
    ).predict(X)


def mask_first_per_class(per_class: float, y: np.ndarray) -> np.ndarray:
    """Mark the first rows of each class."""
    return pd.Series(y).groupby(y).cumcount().to_numpy() < per_class


def split_encoded_table(
    dataset: str, seed: int
) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """Return ``split_table`` with the classes as indices."""
    X_train, X_test, y_train, y_test = split_table(dataset, seed)
    classes, y_train = np.unique(y_train, return_inverse=True)
    return X_train, X_test, y_train, np.searchsorted(classes, y_test)


def predict_with_teacher(X: Any, y: np.ndarray, X_test: Any, seed: int) -> np.ndarray:
    """Return the teacher's posteriors for test rows, passed to it as unlabelled."""
    recorded = []

    def record_targets(*arguments: Any) -> SoftTargets:
        recorded.append(compute_soft_targets(*arguments))
        return recorded[-1]

    # The test rows come first, and all rows fit into the teacher's sample.
    keep_mask = (y >= 0) | (np.arange(len(y)) < MAX_UNLABELED_ROWS - len(X_test))
    with patch(
        "skdigest.semi_supervised.flow_gmm.compute_soft_targets", record_targets
    ):
        make_classifier(OURS, seed).set_params(max_iter=1).fit(
            pd.concat([X_test, X[keep_mask]]),
            np.append(np.full(len(X_test), -1), y[keep_mask]),
        )
    return recorded[0].smoothed[: len(X_test)]


def compute_metrics(y: np.ndarray, probabilities: np.ndarray) -> Metrics:
    """Return the accuracy, the log-loss, the AUROC and the calibration error."""
    is_correct = probabilities.argmax(axis=1) == y
    confidence = probabilities.max(axis=1)
    excess = np.bincount(
        (10 * confidence).astype(int).clip(max=9), confidence - is_correct
    )
    areas = [roc_auc_score(y == k, probabilities[:, k]) for k in np.unique(y)]
    return {
        "accuracy": 100 * is_correct.mean(),
        "loss": log_loss(y, probabilities),
        "auroc": 100 * np.mean(areas),
        "calibration": np.abs(excess).sum() / len(y),
    }


def run_trial(
    select_labeled: Callable[[np.ndarray], np.ndarray],
    method: str,
    dataset: str,
    seed: int,
) -> Metrics:
    """Hide all training labels but those that ``select_labeled`` masks."""
    X_train, X_test, y_train, y_test = split_encoded_table(dataset, seed)
    labeled_mask = select_labeled(y_train)
    metrics = {}
    y_partial = np.where(labeled_mask, y_train, -1)
    if method == "Teacher":
        predicted = predict_with_teacher(X_train, y_partial, X_test, seed)
    else:
        model = make_classifier(method, seed)
        with measure_cpu_time(metrics, "fit"):
            if method.startswith(SUPERVISED):
                model[-1].fit(
                    model[:-1].fit_transform(X_train)[labeled_mask],
                    y_partial[labeled_mask],
                )
            else:
                model.fit(X_train, y_partial)
        with measure_cpu_time(metrics, "predict"):
            predicted = model.predict_proba(X_test)
    # A class without labels gets a probability near 0, and a row that LabelSpreading
    # does not reach gets uniform probabilities.
    probabilities = np.full(
        (len(y_test), y_train.max() + 1),
        1e-3 * (len(set(y_partial[labeled_mask])) <= y_train.max()),
    )
    probabilities[:, np.unique(y_partial[labeled_mask])] = np.nan_to_num(
        predicted, nan=1
    )
    return metrics | compute_metrics(
        y_test, probabilities / probabilities.sum(axis=1, keepdims=True)
    )


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means and, for several tables, the AUROC by table."""
    titles = {
        "auroc": "AUROC, %",
        "accuracy": "Accuracy, %",
        "loss": "Log-loss",
        "calibration": "Calibration error",
        "fit": "Fit, CPU s",
        "predict": "Predict, CPU s",
    }
    titles = {name: title for name, title in titles.items() if name in results}
    by_table = pivot_metric(results, "auroc")
    if set(ALL_TABLES) <= set(by_table.index):
        parts = {
            "Design tables": by_table.drop(index=[*RESERVED]),
            "Design tables but crabs": by_table.drop(index=[*RESERVED, "crabs"]),
            "Reserved tables": by_table.loc[[*RESERVED]],
            "tabular_more": by_table.loc[[*MORE_CLASSIFICATION]],
        }
        for name, part in parts.items():
            by_table.loc[name] = part.mean()
    details = "\n" + format_table(by_table, "AUROC, %") if len(by_table) > 1 else ""
    return format_summary(results, titles) + details


def make_suite(
    name: str, per_class: float, methods: Any, datasets: Any, **options: Any
) -> Suite:
    """Return the comparison at one number of labels."""
    options = {"n_seeds": 5} | options
    return Suite(
        name,
        methods,
        datasets,
        partial(run_trial, partial(mask_first_per_class, per_class)),
        format_report,
        warm_up_method,
        **options,
    )


SUITE = make_suite("semi_supervised", 10, (OURS, *SUPERVISED), ALL_TABLES)
