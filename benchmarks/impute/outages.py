"""GRUIImputer's intervals after a fit on one series of 1,000 rows."""

import numpy as np
import pandas as pd

import skdigest
from benchmarks.data.drifting_series import find_later_rows, load_rows, make_run_mask
from benchmarks.harness import Metrics, Suite, format_table
from benchmarks.impute.accuracy import GRUI_METHOD, N_DRAWS, warm_up
from benchmarks.impute.drift import PERIODS, mark_reserved

OUTAGE_ROWS = 6


def measure_coverage(
    imputer: skdigest.GRUIImputer, table: pd.DataFrame, mask: np.ndarray
) -> float:
    """Return the percentage of the masked values that 90% intervals contain."""
    mask = mask & table.notna().to_numpy()
    draws = imputer.sample(table.mask(mask), N_DRAWS)
    lower, upper = np.quantile(draws[:, mask], [0.05, 0.95], axis=0)
    truth = table.to_numpy()[mask]
    return float(100 * np.mean((lower <= truth) & (truth <= upper)))


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on 1,000 rows with outages, and sample them and the next 500 rows."""
    table = load_rows(dataset, segment=seed).drop(columns="wd", errors="ignore")
    rng = np.random.default_rng(seed)
    outages = make_run_mask((len(table), 1), OUTAGE_ROWS, 0.12, rng)
    outages = outages.repeat(table.shape[1], axis=1)
    is_later = find_later_rows(table)
    imputer = skdigest.GRUIImputer(device="cpu", random_state=seed)
    imputer.fit(table.mask(outages)[~is_later])
    metrics = {
        f"outages, {period}": measure_coverage(imputer, table[rows], outages[rows])
        for period, rows in zip(PERIODS, (~is_later, is_later), strict=True)
    }
    points = make_run_mask(table.shape, 1, 0.1, rng)[is_later]
    return metrics | {
        "points, later": measure_coverage(imputer, table[is_later], points)
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the coverage by set."""
    by_dataset = mark_reserved(results).groupby("dataset", sort=False)
    coverage = by_dataset[list(results.filter(like=", "))].mean()
    return format_table(coverage.round(1), "Coverage, %")


SUITE = Suite(
    name="impute_outages",
    methods=(GRUI_METHOD,),
    datasets=(
        "etth1",
        "beijing",
        "victoria_demand",
        "us_births",
        "italy",
        "bike_rentals",
    ),
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    n_seeds=1,
)
