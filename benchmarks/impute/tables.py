"""GRUIImputer against IterativeImputer on shuffled ordinary tables."""

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import skdigest
from benchmarks.data.files import get_data_path
from benchmarks.harness import (
    Metrics,
    Suite,
    format_summary,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from benchmarks.impute.accuracy import GRUI_METHOD, add_error_ratio, warm_up

BUNDLED = ("iris", "wine", "diabetes", "breast_cancer", "digits")
SHARED = ("wine_quality", "california_housing", "spambase", "satimage", "magic")
MASKED_FRACTION = 0.2


def load_features(dataset: str) -> np.ndarray:
    """Return a table's numeric features."""
    if dataset in BUNDLED:
        return getattr(datasets, f"load_{dataset}")().data
    table = pd.read_parquet(get_data_path(f"tabular/{dataset}.parquet"))
    return table.drop(columns="target").select_dtypes("number").to_numpy(float)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Mask a fifth of all cells, fit on 80% of the rows and fill the others."""
    rng = np.random.default_rng(seed)
    X = rng.permutation(load_features(dataset))
    scale = np.nanstd(X, axis=0)
    X = (X - np.nanmean(X, axis=0)) / np.where(scale > 0, scale, 1)
    is_masked = (rng.random(X.shape) < MASKED_FRACTION) & ~np.isnan(X)
    incomplete = np.where(is_masked, np.nan, X)
    n_train = len(X) * 4 // 5
    model = (
        skdigest.GRUIImputer(device="cpu", random_state=seed)
        if method == GRUI_METHOD
        else IterativeImputer(keep_empty_features=True, random_state=seed)
    )
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(incomplete[:n_train])
    with measure_cpu_time(metrics, "transform"):
        filled = model.transform(incomplete[n_train:])
    return metrics | {
        "error": float(np.abs(filled - X[n_train:])[is_masked[n_train:]].mean())
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the error by table, and the mean costs."""
    errors = add_error_ratio(pivot_metric(results, "error"), GRUI_METHOD, "Ratio")
    titles = {"fit": "Fit, CPU s", "transform": "Transform, CPU s"}
    return (
        format_table(errors, "Standardised MAE")
        + "\n"
        + format_summary(results, titles)
    )


SUITE = Suite(
    name="impute_tables",
    methods=(GRUI_METHOD, "IterativeImputer"),
    datasets=(*BUNDLED, *SHARED),
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    stored={"IterativeImputer": "scikit-learn"},
)
