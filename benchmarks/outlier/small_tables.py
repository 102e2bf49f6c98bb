"""The detectors on 60 to 280 training rows, clean or with anomalies."""

from dataclasses import replace

import pandas as pd

from benchmarks.data.anomaly import SETS
from benchmarks.harness import Metrics
from benchmarks.outlier import accuracy, contaminated

# The sets take these in turn.
ROW_COUNTS = (60, 150, 280)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Run the trials of ``outlier`` and ``outlier_dirty`` on few rows."""
    n_rows = ROW_COUNTS[(SETS.index(dataset) + seed) % len(ROW_COUNTS)]
    clean = accuracy.run_trial(method, dataset, seed, n_rows)
    dirty = contaminated.run_trial(method, dataset, seed, n_rows)
    return clean | {"dirty": dirty["auroc"]}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both kinds of training rows."""
    clean_titles = accuracy.TITLES | {"auroc": "AUROC, %, clean"}
    tables = [
        accuracy.format_means(results, titles)
        for titles in (clean_titles, {"dirty": "AUROC, %, dirty"})
    ]
    return "\n".join(tables)


SUITE = replace(
    accuracy.SUITE,
    name="outlier_small",
    methods=("Geometric", "Mahalanobis", "kNN", "IsolationForest"),
    trial=run_trial,
    report=format_report,
)
