"""The cost of predicting incomplete rows, relative to that of complete ones."""

import numpy as np
import pandas as pd

from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from benchmarks.semi_supervised.accuracy import OURS, make_classifier

N_ROWS = 2000
N_REPEATS = 3
# The columns, the classes, and the fraction of the training cells that is missing.
SHAPES = {
    "8 columns, 2 classes": (8, 2, 0),
    "30 columns, 5 classes": (30, 5, 0),
    "120 columns, 20 classes": (120, 20, 0),
    "The same, fitted on incomplete rows": (120, 20, 0.2),
}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the least time of ``predict_proba`` at three rates of missing cells."""
    n_columns, n_classes, training_rate = SHAPES[dataset]
    rng = np.random.default_rng(seed)
    y = np.arange(N_ROWS) % n_classes
    X = rng.normal(rng.normal(size=(n_classes, n_columns))[y])

    def mask_cells(rate: float) -> np.ndarray:
        return np.where(rng.random(X.shape) < rate, np.nan, X)

    # The number of training steps does not affect the cost of a prediction.
    model = make_classifier(method, seed).set_params(max_iter=1)
    model.fit(mask_cells(training_rate), y)
    metrics = {}
    for rate in (0, 0.2, 0.5):
        rows = mask_cells(rate)
        times: Metrics = {}
        for repeat in range(N_REPEATS):
            with measure_cpu_time(times, str(repeat)):
                model.predict_proba(rows)
        metrics[f"{rate:.0%} missing, CPU ms"] = 1000 * min(times.values())
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the costs by shape."""
    table = results.set_index("dataset").drop(columns=["method", "seed"])
    return format_table(table.rename(columns={"peak_mb": "Peak MB"}), OURS)


SUITE = Suite(
    name="semi_supervised_missing",
    methods=[OURS],
    datasets=list(SHAPES),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
