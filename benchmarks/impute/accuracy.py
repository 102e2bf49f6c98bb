"""GRUIImputer against interpolation, boosting and PyPOTS, on held-out series."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import skdigest
from benchmarks.data.series import KEYS, MASKS, SERIES, make_test_mask, split_series
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)

GRUI_METHOD = "GRUIImputer"
VARIANTS = {
    GRUI_METHOD: {},
    "Causal": {"causal": True},
}
N_DRAWS = 200
N_DRAWN_SERIES = 200
Filler = Callable[[pd.DataFrame], np.ndarray]


def interpolate_linearly(table: pd.DataFrame) -> np.ndarray:
    """Interpolate each series linearly in time; 0 for an unobserved variable."""
    hours = table.index.get_level_values("hour").to_numpy(float)[:, None]
    observed_hours = table * 0 + hours
    before = table.groupby("id").ffill()
    after = table.groupby("id").bfill()
    start = observed_hours.groupby("id").ffill()
    end = observed_hours.groupby("id").bfill()
    interpolated = before + (after - before) * (hours - start) / (end - start)
    return interpolated.fillna(before).fillna(after).fillna(0).to_numpy()


def fit_grui(method: str, train: pd.DataFrame) -> Any:
    """Fit one of the variants."""
    imputer = skdigest.GRUIImputer(**KEYS, device="cpu", random_state=0)
    return imputer.set_params(**VARIANTS[method]).fit(train.reset_index())


def fit_peer(method: str, train: pd.DataFrame) -> Filler:
    """Return a function that fills a standardised long table."""
    if method == "IterativeImputer":
        imputer = IterativeImputer(keep_empty_features=True, random_state=0)
        imputer.fit(np.array(train))  # it needs a writable array
        return lambda table: imputer.transform(np.array(table))
    if method == "Linear":
        return interpolate_linearly
    if method == "LightGBM":
        from benchmarks.peers.imputers import fit_boosted_imputer

        masks = [make_test_mask(train, mask, seed) for mask in MASKS for seed in (1, 2)]
        return fit_boosted_imputer(train, masks, interpolate_linearly)
    from benchmarks.peers import pypots

    return pypots.fit_imputer(method, train)


def warm_up(method: str) -> None:
    """Load torch and compile the kernels, which would count as fitting."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    if method in VARIANTS:
        series = np.arange(400.0).reshape(2, 100, 2)
        skdigest.GRUIImputer(max_iter=1).fit(series).score(series)
    elif method in ("SAITS", "BRITS"):
        import_module("benchmarks.peers.pypots")


def evaluate_draws(imputer: Any, test: pd.DataFrame, is_masked: np.ndarray) -> float:
    """Return the percentage of the masked values that 90% intervals contain."""
    rows = test.groupby("id").ngroup().to_numpy() < N_DRAWN_SERIES
    test = test[rows]
    is_masked = is_masked[rows]
    draws = imputer.sample(test.mask(is_masked).reset_index(), N_DRAWS)
    lower, upper = np.quantile(draws[:, is_masked], [0.05, 0.95], axis=0)
    truth = test.to_numpy()
    covered = (lower <= truth[is_masked]) & (truth[is_masked] <= upper)
    return float(100 * covered.mean())


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on 80% of the series, and fill masked copies of the others."""
    train, test = split_series(dataset)
    is_grui = method in VARIANTS
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model = fit_grui(method, train) if is_grui else fit_peer(method, train)
    for mask in MASKS:
        is_masked = make_test_mask(test, mask)
        incomplete = test.mask(is_masked)
        with measure_cpu_time(metrics, "transform"):
            filled = (
                model.transform(incomplete.reset_index())
                if is_grui
                else model(incomplete)
            )
        metrics[mask] = float(np.abs(filled - test.to_numpy())[is_masked].mean())
        if is_grui:
            metrics[f"coverage {mask}"] = evaluate_draws(model, test, is_masked)
    if is_grui:
        is_masked = make_test_mask(test, "whole")
        metrics["coverage whole"] = evaluate_draws(model, test, is_masked)
    return metrics


def pivot_by_mask(results: pd.DataFrame, prefix: str = "") -> pd.DataFrame:
    """Return a metric, by default the error, with a row for each set and mask."""
    return pd.concat(
        pivot_metric(results, prefix + mask).add_suffix(f", {mask}", axis=0)
        for mask in MASKS
    )


def format_coverage(results: pd.DataFrame) -> str:
    """Tabulate how often the 90% intervals contain the masked value."""
    masks = [*MASKS, "whole"]
    table = results.groupby("dataset", sort=False)[[f"coverage {m}" for m in masks]]
    return format_table(table.mean().set_axis(masks, axis=1).round(1), "Coverage, %")


def add_error_ratio(errors: pd.DataFrame, method: str, title: str) -> pd.DataFrame:
    """Add the ratio of a method's error to the best other, and geometric means."""
    errors = errors.assign(
        **{title: errors[method] / errors.drop(columns=method).min(axis=1)}
    )
    errors.loc["Geometric mean"] = np.exp(np.log(errors).mean())
    return errors


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the error by set and mask, and the costs."""
    errors = add_error_ratio(pivot_by_mask(results), GRUI_METHOD, "Over the best peer")
    return "\n".join(
        [
            format_table(errors, "Standardised MAE"),
            format_table(pivot_metric(results, "fit"), "Fit, CPU s"),
            format_table(pivot_metric(results, "transform"), "Transform, CPU s"),
            format_coverage(results),
        ]
    )


SUITE = Suite(
    name="impute",
    methods=(GRUI_METHOD, "Linear", "IterativeImputer", "LightGBM", "SAITS", "BRITS"),
    datasets=SERIES,
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    n_seeds=1,
    stored={
        "LightGBM": "lightgbm",
        "IterativeImputer": "scikit-learn",
        "SAITS": "pypots",
        "BRITS": "pypots",
    },
)
