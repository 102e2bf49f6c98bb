"""Whether a label audit mistakes the labels of a rare class for errors."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier

from benchmarks.data.tables import split_table
from benchmarks.harness import Metrics, Suite, format_table
from benchmarks.harness.supervised import make_scaled_pipeline
from skdigest import PredictionDepth


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Swap the labels of 5% of the rare rows with as many others, and look for them."""
    X, _, y, _ = split_table(dataset, seed)
    X = X[:2000]
    y = y[:2000]
    rng = np.random.default_rng(seed)
    is_rare = y == pd.Series(y).value_counts().idxmin()
    is_mislabeled = np.zeros(len(y), bool)
    for side in (is_rare, ~is_rare):
        is_mislabeled[rng.choice(np.flatnonzero(side), is_rare.sum() // 20, False)] = (
            True
        )
    labels = (is_rare ^ is_mislabeled).astype(int)
    if method == "PredictionDepth":
        audit = PredictionDepth(random_state=seed).fit(X, labels)
        quality = audit.label_quality_
        consensus = audit.consensus_class_
    else:
        model = make_scaled_pipeline(
            MLPClassifier(early_stopping=True, random_state=seed)
        )
        proba = cross_val_predict(model, X, labels, method="predict_proba")
        quality = proba[np.arange(len(y)), labels]
        consensus = proba.argmax(axis=1)
    changed = consensus != labels
    return {
        "Rare class, %": 100 * is_rare.mean(),
        "Right rare labels changed, %": 100 * changed[is_rare & ~is_mislabeled].mean(),
        "Right common labels changed, %": 100
        * changed[~is_rare & ~is_mislabeled].mean(),
        "Average precision, %": 100 * average_precision_score(is_mislabeled, -quality),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each table and method."""
    names = results["dataset"] + ": " + results["method"]
    metrics = results.drop(columns=["method", "dataset", "seed", "peak_mb"])
    return format_table(metrics.groupby(names).mean().round(1), "")


SUITE = Suite(
    "inspection_imbalanced",
    ("PredictionDepth", "MLP's probability"),
    ("hmda", "mlc_churn", "email", "attrition"),
    run_trial,
    format_report,
    n_seeds=1,
)
