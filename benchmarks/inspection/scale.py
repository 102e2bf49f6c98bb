"""PredictionDepth on ten times the rows."""

import pandas as pd

from benchmarks.data.speed_inputs import make_inputs
from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from skdigest import PredictionDepth


def run_trial(method: str, n_rows: str, seed: int) -> Metrics:
    """Time a fit."""
    X, y = make_inputs(method, int(n_rows))
    metrics = {}
    with measure_cpu_time(metrics, "Fit, CPU s"):
        PredictionDepth(random_state=seed).fit(X, y)
    return metrics


def warm_up(method: str) -> None:
    """Fit a tiny table."""
    run_trial(method, "60", 0)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate time and memory."""
    table = results.set_index("dataset").rename(columns={"peak_mb": "Peak MB"})
    return format_table(table[["Fit, CPU s", "Peak MB"]], "Rows")


SUITE = Suite(
    "inspection_scale",
    ("PredictionDepth",),
    ("5000", "50000"),
    run_trial,
    format_report,
    warm_up,
    n_seeds=1,
)
