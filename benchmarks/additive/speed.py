"""GA2M's fit time against that of CatBoost and LightGBM, all in one run."""

import pandas as pd

from benchmarks.additive import boosting
from benchmarks.data import tables
from benchmarks.harness import Metrics, Suite, compute_ratios, format_table
from benchmarks.harness.supervised import fit_and_test

# Some of the tables that CatBoost fits in a few seconds.
DATASETS = ("hmda", "email", "computers", "college", "concrete", "hitters", "oj")


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit and test on one split."""
    kind = "Classifier" if tables.has_classes(dataset) else "Regressor"
    X, *_ = tables.split_table(dataset, seed)
    return fit_and_test(boosting.make_model(method, kind, X, seed), dataset, seed)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the times as multiples of GA2M's with its default link."""
    names = {"GA2M": 'GA2M, link="auto"', boosting.DEFAULT_LINK_GA2M: "GA2M"}
    ratios = compute_ratios(results.replace({"method": names}), "fit", "GA2M")
    return format_table(boosting.append_geometric_means(ratios), "Fit time / GA2M's")


SUITE = Suite(
    name="additive_speed",
    methods=(boosting.DEFAULT_LINK_GA2M, "GA2M", "CatBoost", "LightGBM"),
    datasets=DATASETS,
    trial=run_trial,
    report=format_report,
    warm_up=boosting.warm_up,
    n_seeds=1,
)
