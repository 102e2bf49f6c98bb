"""The size of a default model's SQL, and what SQLite and DuckDB take to run it."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd

import skdigest
from benchmarks.data.tables import has_classes, split_table
from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time

N_ROWS = 10_000


def make_dataset(has_pairs: bool, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return 40 columns with linear effects, and optionally 20 interactions."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, 40))
    y = X.sum(axis=1) + rng.normal(size=N_ROWS)
    if has_pairs:
        y += (np.sin(2 * X[:, :20]) * X[:, 20:]).sum(axis=1)
    return pd.DataFrame(X).add_prefix("x"), y


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Time a query of no rows, which is only prepared, and one of ``N_ROWS`` rows."""
    if dataset.startswith("40"):
        X, y = make_dataset("pairs" in dataset, seed)
    else:
        X, _, y, _ = split_table(dataset, seed)
    if has_classes(dataset):
        model = skdigest.GA2MClassifier(random_state=seed)
    else:
        model = skdigest.GA2MRegressor(random_state=seed)
    model.fit(X, y)
    rows = X.sample(N_ROWS, replace=True)
    metrics = {"MB": len(model.to_sql()) / 1e6}
    with (
        closing(sqlite3.connect(":memory:")) as sqlite_connection,
        duckdb.connect(config={"threads": 1}) as duckdb_connection,
    ):
        rows.to_sql("t", sqlite_connection, index=False)
        duckdb_connection.register("t", rows)
        query = f"SELECT {model.to_sql()} FROM t"
        with measure_cpu_time(metrics, "SQLite, to prepare"):
            sqlite_connection.execute(f"{query} LIMIT 0").fetchall()
        with measure_cpu_time(metrics, "SQLite"):
            sqlite_connection.execute(query).fetchall()
        query = f"SELECT {model.to_sql(dialect='duckdb')} FROM t"
        with measure_cpu_time(metrics, "DuckDB"):
            duckdb_connection.execute(query).fetchall()
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the size and the times."""
    columns = ["MB", "SQLite, to prepare", "SQLite", "DuckDB"]
    table = results.set_index("dataset")[columns]
    return format_table(table, "CPU s for 10,000 rows")


DATASETS = ("telco_churn", "adult", "spambase", "40 lines", "40 lines and 20 pairs")
SUITE = Suite(
    name="additive_sql",
    methods=("GA2M",),
    datasets=DATASETS,
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
