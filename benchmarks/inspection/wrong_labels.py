"""PredictionDepth against cleanlab and nearest neighbours, at finding wrong labels."""

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from benchmarks.data.tables import split_table
from benchmarks.harness import (
    Metrics,
    Suite,
    format_summary,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from benchmarks.harness.supervised import make_scaled_pipeline
from skdigest import PredictionDepth

TABLES = ("adult", "spambase", "magic", "satimage", "pendigits", "letter")
FINDINGS = {
    "Held-out depth and consensus-consistency": (
        "held_out_depth",
        "consensus_consistency",
    ),
    "Held-out depth and output margin": ("held_out_depth", "output_margin"),
    "Held-out depth and input margin": ("held_out_depth", "input_margin"),
    "Training depth and the epoch learned": ("training_depth", "learned_epoch"),
}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the average precision for the changed labels."""
    name, noise = dataset.split(", ")
    X, _, y, _ = split_table(name, seed)
    X = X[:3000]
    y = np.unique(y[:3000], return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    n_classes = y.max() + 1
    metrics = {}
    is_mislabeled = rng.random(len(y)) < 0.1
    y = (
        y
        + is_mislabeled * (rng.integers(1, n_classes, len(y)) if noise == "any" else 1)
    ) % n_classes
    with measure_cpu_time(metrics, "fit"):
        if method == "PredictionDepth":
            table = PredictionDepth(random_state=seed).fit(X, y).to_table()
            quality = table["label_quality"]
            metrics |= {
                title: spearmanr(table[a], table[b]).statistic
                for title, (a, b) in FINDINGS.items()
            }
        elif method == "cleanlab":
            model = make_scaled_pipeline(
                MLPClassifier(early_stopping=True, random_state=seed)
            )
            quality = get_label_quality_scores(
                y, cross_val_predict(model, X, y, method="predict_proba")
            )
        else:
            votes = (
                make_scaled_pipeline(KNeighborsClassifier(30))
                .fit(X, y)[-1]
                .predict_proba(None)
            )
            quality = votes[np.arange(len(y)), y]
    return metrics | {
        "precision": 100 * average_precision_score(is_mislabeled, -quality)
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the precision, and the paper's findings."""
    findings = results[list(FINDINGS)].agg(["mean", "min", "max"]).T.round(2)
    return "\n".join(
        [
            format_table(pivot_metric(results, "precision"), "Average precision, %"),
            format_summary(
                results, {"precision": "Average precision, %", "fit": "CPU s"}
            ),
            format_table(findings, "Correlation over the tables"),
        ]
    )


CASES = tuple(f"{name}, {noise}" for noise in ("any", "next") for name in TABLES)
SUITE = Suite(
    "inspection",
    ("PredictionDepth", "cleanlab", "kNN"),
    CASES,
    run_trial,
    format_report,
    n_seeds=1,
)
