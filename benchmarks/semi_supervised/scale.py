"""FlowGMMClassifier's time and memory as the rows grow tenfold."""

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from benchmarks.semi_supervised.accuracy import OURS, make_classifier, warm_up_method


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit 30 columns of five classes, from 50 labels."""
    n_rows = int(dataset.split()[0].replace(",", ""))
    X, y = make_classification(
        n_rows, 30, n_informative=10, n_classes=5, random_state=seed
    )
    model = make_classifier(method, seed)
    metrics = {}
    with measure_cpu_time(metrics, "Fit, CPU s"):
        model.fit(X, np.where(np.arange(n_rows) < 50, y, -1))
    with measure_cpu_time(metrics, "Predict all, CPU s"):
        model.predict(X)
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the costs by size."""
    table = results.set_index("dataset").drop(columns=["method", "seed"])
    return format_table(table.rename(columns={"peak_mb": "Peak MB"}), OURS)


SUITE = Suite(
    name="semi_supervised_scale",
    methods=[OURS],
    datasets=("20,000 rows", "200,000 rows"),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up_method,
    n_seeds=1,
    memory_by_dataset=True,
)
