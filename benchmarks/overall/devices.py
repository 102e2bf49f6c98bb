"""The torch estimators on four CPU cores and, if there is one, on a GPU."""

import time
import warnings
from collections.abc import Callable
from functools import partial

import joblib
import pandas as pd
import torch

from benchmarks.data.workloads import Workload
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric

# The bounds on max_iter give both devices equal work, and keep the suite to minutes.
WORKLOADS = {
    workload.label: workload
    for workload in [
        Workload("NeuralClassifier", "german_credit", 10),
        Workload("NeuralClassifier", "adult", 3),
        Workload("NeuralRegressor", "belgian_mtpl", 2),
        Workload("NeuralClassifier", "mnist", 1),
        Workload("GeometricAnomalyDetector", "letter"),
        Workload("GeometricAnomalyDetector", "mnist", 100),
        Workload("GRUIImputer", "etth1", 200),
        Workload("GRUIImputer", "beijing_air_quality", 200),
        Workload("FlowGMMClassifier", "letter", 300),
        Workload("FlowGMMClassifier", "mnist", 50),
    ]
}
N_CPU_THREADS = min(4, joblib.cpu_count())
BATCH_ROWS = 10_000
BATCH_IMAGES = 500
DEVICES = ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)
TITLES = {
    "fit": "Seconds to fit",
    "batch": "Time for a batch, ms",
    "row": "Time for one row, ms",
}


def measure_seconds(call: Callable[[], object], n_calls: int = 1) -> float:
    """Return the least clock time of calls that bring their results to the CPU."""
    durations = []
    for _ in range(n_calls):
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return min(durations)


def run_trial(device: str, label: str, seed: int) -> Metrics:
    warnings.simplefilter("ignore")  # the fits end before they converge
    workload = WORKLOADS[label]
    X, y = workload.load_inputs()
    model = workload.make_model(device=device)
    batch = X[: BATCH_IMAGES if workload.dataset == "mnist" else BATCH_ROWS]
    apply_model = partial(workload.apply_model, model)
    metrics = {
        "fit": measure_seconds(lambda: model.fit(X, y)),
        "batch": 1000 * measure_seconds(lambda: apply_model(batch), n_calls=2),
        "row": 1000 * measure_seconds(lambda: apply_model(X[:1]), n_calls=20),
    }
    if device == "cuda":
        # The choice depends on the size of a step, and not on their number.
        automatic = workload.make_model(device="auto", max_iter=1).fit(X, y)
        metrics["auto_selects_gpu"] = automatic.device_ != "cpu"
    return metrics


def warm_up(device: str) -> None:
    """Start the device, and compile the imputer's kernels."""
    torch.set_num_threads(N_CPU_THREADS)
    warnings.simplefilter("ignore")
    for workload in [
        Workload("GRUIImputer", "etth1"),
        Workload("NeuralClassifier", "mnist"),
    ]:
        X, y = workload.load_inputs()
        model = workload.make_model(device=device, max_iter=1)
        model.fit(X[:300], None if y is None else y[:300])


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the times by device, and compare the choice of "auto" with the best."""
    tables = {metric: pivot_metric(results, metric) for metric in TITLES}
    if "cuda" in DEVICES:
        fit_seconds = tables["fit"]
        selects_gpu = pivot_metric(results, "auto_selects_gpu")["cuda"].astype(bool)
        auto_seconds = fit_seconds["cuda"].where(selects_gpu, fit_seconds["cpu"])
        tables["fit"] = fit_seconds.assign(
            speedup=fit_seconds["cpu"] / fit_seconds["cuda"],
            **{
                '"auto" selects the GPU': selects_gpu.astype(float),
                '"auto" / best': auto_seconds / fit_seconds.min(axis=1),
            },
        )
    return "\n".join(format_table(tables[metric], TITLES[metric]) for metric in TITLES)


SUITE = Suite(
    "devices", DEVICES, list(WORKLOADS), run_trial, format_report, warm_up, n_seeds=1
)
