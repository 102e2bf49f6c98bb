"""Faults of a water circuit (SKAB), under the protocol of its makers."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_table
from benchmarks.outlier import accuracy
from skdigest import RollingFeatures

N_RUNS = 34
N_TRAINING_ROWS = 400
# Each method's detector, its false-alarm rate, and whether it has rolling features.
METHODS = {
    "RollingFeatures, Mahalanobis at 5%": ("Mahalanobis", 0.05, True),
    "RollingFeatures, Mahalanobis at 1%": ("Mahalanobis", 0.01, True),
    "RollingFeatures, Mahalanobis at 0.25%": ("Mahalanobis", 0.0025, True),
    "RollingFeatures, Geometric at 1%": ("Geometric", 0.01, True),
    "Mahalanobis at 1%": ("Mahalanobis", 0.01, False),
}


@cache
def load_runs() -> list[pd.DataFrame]:
    """Return the runs in the order of their names."""
    table = pd.read_parquet(get_data_path("monitoring/skab.parquet"))
    return [run for _, run in table.groupby("run")]


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on the first rows of a run, and count the outcomes of the others."""
    name, rate, has_features = METHODS[method]
    run = load_runs()[int(dataset)]
    X = run.drop(columns=["run", "time", "target"])
    model = accuracy.make_detector(name, seed).set_params(false_alarm_rate=rate)
    if has_features:
        model = make_pipeline(RollingFeatures(), model)
    is_flagged = model.fit(X[:N_TRAINING_ROWS]).predict(X)[N_TRAINING_ROWS:] == -1
    is_fault = run["target"].to_numpy()[N_TRAINING_ROWS:] == 1
    fault_start = is_fault.argmax()
    return {
        "true_alarms": np.sum(is_flagged & is_fault),
        "alarms": np.sum(is_flagged & ~is_fault),
        "faults": is_fault.sum(),
        "normal": np.sum(~is_fault),
        "early_alarms": is_flagged[:fault_start].sum(),
        "early_rows": fault_start,
    }


def format_report(results: pd.DataFrame) -> str:
    """Pool the counts over all runs, the design runs and the reserved third."""
    is_reserved = results["dataset"].astype(int) % 3 == 2
    parts = {
        "all": results,
        "design": results[~is_reserved],
        "reserved": results[is_reserved],
    }
    columns = {}
    for name, part in parts.items():
        sums = part.groupby("method", sort=False).sum(numeric_only=True)
        flagged = sums["true_alarms"] + sums["alarms"]
        columns[f"F1, {name}"] = 2 * sums["true_alarms"] / (flagged + sums["faults"])
        columns[f"False alarms, %, {name}"] = 100 * sums["alarms"] / sums["normal"]
    totals = results.groupby("method", sort=False).sum(numeric_only=True)
    early_rates = totals["early_alarms"] / totals["early_rows"]
    columns["False alarms before the fault, %"] = 100 * early_rates
    return format_table(pd.DataFrame(columns), "Pooled over runs")


SUITE = Suite(
    name="outlier_series",
    methods=tuple(METHODS),
    datasets=[str(index) for index in range(N_RUNS)],
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
