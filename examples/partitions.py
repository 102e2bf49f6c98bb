"""
A table that no process holds
=============================

Simulated deliveries lie in twelve partitions, in order of date. Fit a GA2M and a
detector on a Dask cluster, and score the deliveries of the following weeks.

It starts two workers on this machine. Pass ``--scheduler ADDRESS`` to use a running
cluster, whose workers need skdigest.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from skdigest import GA2MRegressor, MahalanobisOODDetector
from skdigest.distributed import fit_partitions, predict_partitions

PARTITION_ROWS = 10_000
# Far below the default, as this table is small.
SAMPLE_SIZE = 10_000


def make_deliveries(month: int) -> pd.DataFrame:
    """Return a month's rows, in place of a file that ``dd.read_parquet`` reads."""
    rng = np.random.default_rng(month)
    days = 30 * month + np.sort(rng.integers(30, size=PARTITION_ROWS))
    depots = rng.integers(40, size=PARTITION_ROWS)
    distances = rng.gamma(4, 2, PARTITION_ROWS)
    minutes = 8 * np.sqrt(distances) + depots % 7 + 5 * (days % 7 == 4) - days / 100
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "depot": [f"depot {depot}" for depot in depots],
            "distance": distances,
            "minutes": minutes + rng.normal(0, 3, PARTITION_ROWS),
        }
    )


def fit_and_score(output_directory: Path) -> None:
    """Run on the current cluster, and save the model as SQL."""
    past = dd.from_map(make_deliveries, range(12))
    future = dd.from_map(make_deliveries, range(12, 14))

    model = fit_partitions(
        GA2MRegressor(random_state=0), past, "minutes", sample_size=SAMPLE_SIZE
    )
    errors = predict_partitions(model, future) - future["minutes"]
    rmse = (errors**2).mean().compute() ** 0.5
    print(f"RMSE on later rows, with a noise of 3: {rmse:.2f}")
    (output_directory / "deliveries.sql").write_text(model.to_sql(), encoding="utf-8")

    detector = fit_partitions(
        MahalanobisOODDetector(random_state=0),
        past[["depot", "distance"]],
        sample_size=SAMPLE_SIZE,
    )
    is_flagged = predict_partitions(detector, future) == -1
    print(f"Fraction of later rows flagged: {is_flagged.mean().compute():.3f}")


# Each worker process imports this file, and must not start a cluster of its own.
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("output_directory", nargs="?", type=Path, default=Path())
    parser.add_argument("--scheduler", help="an address such as tcp://127.0.0.1:8786")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        cluster = arguments.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # Any free port, as another cluster may have the default one.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            )
        )
        stack.enter_context(Client(cluster))
        fit_and_score(arguments.output_directory)
