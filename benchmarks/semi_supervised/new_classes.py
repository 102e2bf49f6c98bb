"""Rejecting the rows of four classes without labels, beside six with five each."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from benchmarks.data.tables import load_table
from benchmarks.harness import Metrics, Suite, format_table
from benchmarks.semi_supervised.accuracy import (
    OURS,
    make_classifier,
    mask_first_per_class,
)
from benchmarks.semi_supervised.text import load_texts, vectorize_texts

N_CLASSES = 10
N_KNOWN_CLASSES = 6
MAX_ROWS = 3000
TEXT_SETS = {"intents": "15 intents", "other intents": "15 other intents (reserved)"}


def load_ten_classes(name: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the rows of ten random classes, which are numbered in random order."""
    if name in TEXT_SETS:
        X, y = load_texts(TEXT_SETS[name], embeds=False)
    else:
        X = load_table(name)
        y = np.unique(X.pop("target"), return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    y = rng.permutation(y.max() + 1)[y]
    rows = rng.permutation(np.flatnonzero(y < N_CLASSES))[:MAX_ROWS]
    return X.iloc[rows], y[rows]


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on 80% of the rows of all ten classes, and score the others."""
    X, y = load_ten_classes(dataset.removesuffix(" (reserved)"), seed)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.2, random_state=seed, stratify=y
    )
    labeled_mask = mask_first_per_class(5, y_train) & (y_train < N_KNOWN_CLASSES)
    is_known = y_test < N_KNOWN_CLASSES
    metrics = {}
    if method == OURS:
        model = make_classifier(OURS, seed)
        model.fit(X_train, np.where(labeled_mask, y_train, -1))
        log_densities = model.score_samples(X_test)
        metrics["AUROC of density"] = roc_auc_score(is_known, log_densities)
    else:
        if "text" in X:
            X_train, X_test = vectorize_texts(X_train, X_test)
        else:
            X_train, X_test = map(
                StandardScaler().fit(X_train).transform, (X_train, X_test)
            )
        model = LogisticRegression(max_iter=1000)
        model.fit(X_train[labeled_mask], y_train[labeled_mask])
    probabilities = model.predict_proba(X_test)
    confidence = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == y_test
    return {
        "AUROC of confidence": roc_auc_score(is_known, confidence),
        **metrics,
        "New rows over 0.9": np.mean(confidence[~is_known] > 0.9),
        "Accuracy on known classes": np.mean(is_correct[is_known]),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the metrics in percent, by set and method."""
    means = results.groupby(["dataset", "method"], sort=False).mean()
    table = 100 * means.drop(columns=["seed", "peak_mb"]).loc[list(SUITE.datasets)]
    table.index = [": ".join(row) for row in table.index]
    return format_table(table, "%")


SUITE = Suite(
    name="semi_supervised_new_classes",
    methods=(OURS, "Logistic"),
    datasets=(
        *("digits", "pendigits", "intents"),
        *("letter (reserved)", "other intents (reserved)"),
    ),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
