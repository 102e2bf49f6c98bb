"""GRUIImputer's time and memory, as a generated long table grows."""

import numpy as np
import pandas as pd

import skdigest
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    get_peak_megabytes,
    measure_cpu_time,
)
from benchmarks.impute.accuracy import GRUI_METHOD, interpolate_linearly, warm_up

N_VARIABLES = 20
SERIES_ROWS = 500


def generate_table(n_rows: int) -> pd.DataFrame:
    """Return shuffled rows of related walks at irregular times, a third missing."""
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(n_rows // SERIES_ROWS, SERIES_ROWS, 3)).cumsum(axis=1)
    order = rng.permutation(n_rows)
    walks = walks.reshape(n_rows, 3)[order]
    table = pd.DataFrame(
        {"id": order // SERIES_ROWS, "time": order + rng.random(n_rows)}
    )
    for variable in range(N_VARIABLES):
        values = walks @ rng.normal(size=3) + rng.normal(size=n_rows)
        table[f"x{variable}"] = np.where(rng.random(n_rows) < 1 / 3, np.nan, values)
    return table


def measure_stream(table: pd.DataFrame) -> Metrics:
    """Return the median CPU milliseconds for one row of a causal imputer's stream."""
    rows = table[table["id"] == 0].sort_values("time")
    inputs = {
        "array": (rows.drop(columns=["id", "time"]).to_numpy(), {"ordered": True}),
        "frame": (rows, {"id_column": "id", "time_column": "time"}),
    }
    metrics = {}
    for name, (X, params) in inputs.items():
        # The time of a row does not depend on the length of training.
        imputer = skdigest.GRUIImputer(causal=True, max_iter=1, **params).fit(X)
        if name == "frame":
            imputer.set_output(transform="pandas")
        stream = imputer.create_stream()
        seconds: Metrics = {}
        for index in range(len(X)):
            row = X[index : index + 1]
            with measure_cpu_time(seconds, str(index)):
                stream.transform(row)
        metrics[f"Stream row, {name}, ms"] = 1000 * np.median(list(seconds.values()))
    return metrics


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit, fill the table, and fill one window of it."""
    table = generate_table(int(dataset.replace(",", "")))
    # A step of training takes the same time at all sizes, so one step suffices.
    imputer = skdigest.GRUIImputer(
        id_column="id", time_column="time", max_iter=1, device="cpu"
    )
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "Fit of one step, CPU s"):
        imputer.fit(table)
    with measure_cpu_time(metrics, "Transform, CPU s"):
        imputer.transform(table)
    window = table[table["id"] == 0].nsmallest(48, "time")
    with measure_cpu_time(metrics, "48 rows, CPU s"):
        imputer.transform(window)
    metrics["Peak MB"] = get_peak_megabytes()
    with measure_cpu_time(metrics, "Interpolation, CPU s"):
        interpolate_linearly(
            table.set_index(["id", "time"]).rename_axis(["id", "hour"]).sort_index()
        )
    return metrics | measure_stream(table)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the costs by size."""
    table = results.set_index("dataset").drop(columns=["method", "seed", "peak_mb"])
    return format_table(table, "Rows")


SUITE = Suite(
    name="impute_scale",
    methods=(GRUI_METHOD,),
    datasets=("20,000", "1,000,000"),
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    n_seeds=1,
    memory_by_dataset=True,
)
