"""GRUIImputer against its baseline, on trending, cumulative and angular columns."""

import numpy as np
import pandas as pd

import skdigest
from benchmarks.data.drifting_series import (
    RESERVED,
    SOURCES,
    find_later_rows,
    make_drifting_columns,
    make_run_mask,
)
from benchmarks.harness import Metrics, Suite, format_table
from benchmarks.impute.accuracy import GRUI_METHOD, VARIANTS, warm_up

KINDS = ("level", "cumulative", "trend", "growth", "angle")
PERIODS = ("training", "later")
N_LATER_MASKS = 4


def fill_by_baseline(table: pd.DataFrame, causal: bool) -> pd.DataFrame:
    """Interpolate in time, angles along the shorter arc; or repeat the last value."""
    parts = []
    for _, rows in table.groupby("id"):
        rows = rows.droplevel("id")
        angles = rows["angle"].dropna()
        rows.loc[angles.index, "angle"] = np.unwrap(angles, period=360)
        if not causal:
            rows = rows.interpolate("time", limit_direction="both")
        parts.append(rows.ffill())
    return pd.concat(parts).set_axis(table.index)


def sum_errors(
    imputer: skdigest.GRUIImputer, table: pd.DataFrame, mask: np.ndarray
) -> np.ndarray:
    """Return the total errors of the imputer and its baseline, shape (2, n_columns)."""
    incomplete = table.mask(mask)
    baseline = fill_by_baseline(incomplete, imputer.causal)
    errors = []
    for filled in (imputer.transform(incomplete), baseline):
        differences = (filled - table).where(mask & baseline.notna())
        differences["angle"] = (differences["angle"] + 180) % 360 - 180
        errors.append(differences.abs().sum())
    return np.array(errors)


def make_mask(table: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Mark single cells, runs of 10 rows in one column, and outages of 6 rows."""
    mask = make_run_mask(table.shape, 1, 0.06, rng)
    mask |= make_run_mask(table.shape, 10, 0.08, rng)
    return mask | make_run_mask((len(table), 1), 6, 0.05, rng)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on the first two thirds with their missing cells, and fill both periods."""
    table = make_drifting_columns(dataset)
    is_later = find_later_rows(table)
    training = table[~is_later]
    later = table[is_later]
    rng = np.random.default_rng(seed)
    mask = make_mask(training, rng)
    imputer = skdigest.GRUIImputer(**VARIANTS[method], device="cpu", random_state=seed)
    imputer.fit(training.mask(mask))
    errors = {
        "training": sum_errors(imputer, training, mask),
        "later": sum(
            sum_errors(imputer, later, make_mask(later, rng))
            for _ in range(N_LATER_MASKS)
        ),
    }
    return {
        f"{kind}, {period}": ratio
        for period, (ours, baseline) in errors.items()
        for kind, ratio in zip(KINDS, ours / baseline, strict=True)
    }


def mark_reserved(results: pd.DataFrame) -> pd.DataFrame:
    """Return the results with a mark on the names of the reserved sets."""
    names = {name: f"{name} (reserved)" for name in RESERVED}
    return results.assign(dataset=results["dataset"].replace(names))


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the ratios by set and kind, for each method and period."""
    tables = []
    for method, runs in mark_reserved(results).groupby("method", sort=False):
        for period in PERIODS:
            by_dataset = runs.groupby("dataset", sort=False)
            ratios = by_dataset[[f"{kind}, {period}" for kind in KINDS]].mean()
            ratios.loc["Geometric mean"] = np.exp(np.log(ratios).mean())
            title = f"{method}, {period} period"
            tables.append(format_table(ratios.set_axis(KINDS, axis=1).round(2), title))
    return "\n".join(tables)


SUITE = Suite(
    name="impute_drift",
    methods=(GRUI_METHOD, "Causal"),
    datasets=tuple(SOURCES),
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    n_seeds=1,
)
