"""AttentiveReader on the twenty bAbI tasks, each with 1,000 training questions."""

import pandas as pd

from benchmarks.data.files import get_data_path
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from skdigest import AttentiveReader


def run_trial(attention: str, task: str, seed: int) -> Metrics:
    """Train on one task alone."""
    table = pd.read_parquet(get_data_path("other/babi_1k.parquet"))
    table = table[table["task"] == int(task)]
    X = table[["story", "question"]]
    y = table["target"]
    test_mask = table["split"] == "test"
    metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model = AttentiveReader(
            attention=attention, device="cpu", random_state=seed
        ).fit(X[~test_mask], y[~test_mask])
    return metrics | {"accuracy": 100 * model.score(X[test_mask], y[test_mask])}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each task's accuracy, their mean, and the total time."""
    table = pivot_metric(results, "accuracy")
    table.loc["Mean"] = table.mean().round(1)
    table.loc["All fits, CPU s"] = pivot_metric(results, "fit").sum().round()
    return format_table(table, "Accuracy by task, %")


TASKS = [str(task) for task in range(1, 21)]
SUITE = Suite(
    "sequence_reading",
    ("attentive", "impatient", "uniform"),
    TASKS,
    run_trial,
    format_report,
    n_seeds=1,
    n_processes=2,
)
