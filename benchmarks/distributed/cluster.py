"""GA2M on Parquet files with two workers, against a fit in memory."""

import os
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.base import clone

from benchmarks.distributed.tables import PARTITION_ROWS, TASKS, Task
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    get_peak_megabytes,
    measure_cpu_time,
    pivot_metric,
)
from skdigest.distributed import fit_partitions

DATASETS = {
    f"{name}, {n_rows:,}": (TASKS[name], n_rows)
    for name, n_rows in [
        ("payments", 1_000_000),
        ("payments", 3_000_000),
        ("payments", 10_000_000),
        ("claims", 1_000_000),
        ("sales", 1_000_000),
    ]
}
SHORT_TABLES = [name for name, (_, n_rows) in DATASETS.items() if n_rows == 1_000_000]
DATASETS_BY_METHOD = {
    "In memory": SHORT_TABLES,
    "One process": SHORT_TABLES[1:],
    "Two workers": [name for name in DATASETS if name.startswith("payments")],
    "Worker killed": SHORT_TABLES[:1],
}
# A worker exits when it reads this partition in this pass, which is one of boosting.
FATAL_PARTITION = 2
FATAL_PASS = 4


def fit_in_memory(task: Task, rows: pd.DataFrame, metrics: Metrics) -> Any:
    """Fit on ``rows``, and record the CPU time."""
    y = rows.pop("y")
    with measure_cpu_time(metrics, "fit"):
        return clone(task.estimator).fit(rows, y)


def fit_on_cluster(task: Task, frame: Any, metrics: Metrics) -> Any:
    """Fit on a new cluster; record the CPU time of all processes, and the memory."""
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address=None,
        # The scheduler has an HTTP server in any case; its default port may be in use.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        client.run(warm_up, "")
        start_times = client.run(time.process_time)
        with measure_cpu_time(metrics, "fit"):
            model = fit_partitions(task.estimator, frame, "y")
        end_times = client.run(time.process_time)
        metrics["fit"] += sum(end_times.values()) - sum(start_times.values())
        metrics["worker_mb"] = max(client.run(get_peak_megabytes).values())
        metrics["n_killed"] = len(start_times.keys() - end_times.keys())
    return model


def kill_worker_once(
    partition: pd.DataFrame, log: Path, partition_info: Any = None
) -> pd.DataFrame:
    """Return the partition, but end the worker's process on one of the reads."""
    if partition_info["number"] == FATAL_PARTITION:
        with log.open("a") as file:
            file.write(".")
        if log.stat().st_size == FATAL_PASS:
            os._exit(1)
    return partition


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the relative test loss, a checksum of the predictions, and the costs."""
    task, n_rows = DATASETS[dataset]
    metrics: Metrics = {}
    if method == "In memory":
        rows = pd.concat(task.iter_partitions(n_rows), ignore_index=True)
        model = fit_in_memory(task, rows, metrics)
    elif method == "One process":
        rows = pd.concat(task.iter_partitions(n_rows), ignore_index=True)
        frame = dd.from_pandas(rows, chunksize=PARTITION_ROWS)
        with dask.config.set(scheduler="synchronous"), measure_cpu_time(metrics, "fit"):
            model = fit_partitions(task.estimator, frame, "y")
    else:
        with tempfile.TemporaryDirectory() as directory:
            for index, partition in enumerate(task.iter_partitions(n_rows)):
                path = Path(directory, f"{index:04}.parquet")
                partition.to_parquet(path)
            frame = dd.read_parquet(directory)
            if method == "Worker killed":
                log = Path(directory, "reads.log")
                frame = frame.map_partitions(kill_worker_once, log, meta=frame._meta)
            model = fit_on_cluster(task, frame, metrics)
    metrics["process_mb"] = get_peak_megabytes()
    metrics["loss"], output = task.predict_test_rows(model)
    metrics["checksum"] = zlib.crc32(np.ascontiguousarray(output))
    return metrics


def count_seeds(method: str, dataset: str) -> int:
    """Return 1 if the method runs on the dataset, and otherwise 0."""
    return int(dataset in DATASETS_BY_METHOD[method])


def warm_up(method: str) -> None:
    """Import and compile what a fit needs."""
    task = TASKS["payments"]
    fit_in_memory(task, task.make_partition(0, 1000), {})


def format_report(results: pd.DataFrame) -> str:
    """Tabulate losses and costs, and compare the runs with and without a crash."""
    is_killed = results["method"] == "Worker killed"
    runs = results[~is_killed]
    excess = pivot_metric(runs, "loss") - 1
    costs = pivot_metric(runs, "fit")
    cluster_runs = runs[runs["method"] == "Two workers"].set_index("dataset")
    names = {"process_mb": "Client", "worker_mb": "Worker"}
    memory = cluster_runs[list(names)].rename(columns=names)
    text = "\n".join(
        [
            format_table((100 * excess).round(2), "Loss above the true model's, %"),
            format_table(costs, "Fit, CPU s"),
            format_table(memory, "Peak MB"),
        ]
    )
    checksums = cluster_runs["checksum"]
    for run in results[is_killed].itertuples():
        outcome = "identical" if run.checksum == checksums[run.dataset] else "different"
        text += (
            f"\nWith {run.n_killed:.0f} worker killed ({run.dataset}), "
            f"the predictions are {outcome}.\n"
        )
    return text


SUITE = Suite(
    name="distributed",
    methods=tuple(DATASETS_BY_METHOD),
    datasets=tuple(DATASETS),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=count_seeds,
    memory_by_dataset=True,
)
