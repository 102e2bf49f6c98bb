"""The default networks against default CatBoost, on every table without counts."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1

import skdigest
from benchmarks.data import tables
from benchmarks.harness import (
    N_SEEDS,
    Metrics,
    Suite,
    compute_ratios,
    format_table,
    measure_cpu_time,
    measure_milliseconds,
)
from benchmarks.harness.supervised import fit_and_test
from benchmarks.peers.catboost import make_catboost

NETWORK = "Network"
# No setting was chosen on these.
RESERVED = (*tables.RESERVED, "letter")
# These have over 1,000 test rows and long fits, so they get one split.
LARGE_TABLES = (
    "adult",
    "bike_sharing",
    "california_housing",
    "computers",
    "letter",
    "magic",
)


def warm_up(method: str) -> None:
    """Fit a tiny table."""
    if method == NETWORK:
        skdigest.NeuralClassifier(max_iter=2).fit(*make_classification(60, 4))


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit and test on one split."""
    kind = "Classifier" if tables.has_classes(dataset) else "Regressor"
    if method == NETWORK:
        model = getattr(skdigest, f"Neural{kind}")(device="cpu", random_state=seed)
    else:
        model = make_catboost(kind, tables.split_table(dataset, seed)[0], seed)
    return fit_and_test(model, dataset, seed)


def measure_small_data_latency() -> pd.DataFrame:
    """Time a fit on 200 generated rows, and the prediction of one."""
    warm_up(NETWORK)
    times: dict[str, Metrics] = {}
    datasets = {
        skdigest.NeuralClassifier: make_classification(200, 20, random_state=0),
        skdigest.NeuralRegressor: make_friedman1(200, random_state=0),
    }
    for estimator_class, (X, y) in datasets.items():
        metrics = times.setdefault(estimator_class.__name__, {})
        with measure_cpu_time(metrics, "Fit on 200 rows, CPU s"):
            fitted = estimator_class(random_state=0).fit(X, y)
        metrics["One row, ms"] = measure_milliseconds(partial(fitted.predict, X[:1]))
    return pd.DataFrame(times).T.round(2)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the network's loss and fit time relative to CatBoost's."""
    titles = {"loss": "Loss over CatBoost's", "fit": "CPU over CatBoost's"}
    table = pd.DataFrame(
        {
            titles[k]: compute_ratios(results, k, "CatBoost")[NETWORK].iloc[:-1]
            for k in titles
        }
    )
    logs = np.log(table)
    is_reserved = table.index.isin(RESERVED)
    means = {
        "Geometric mean": logs.mean(),
        "… of the design tables": logs[~is_reserved].mean(),
        "… of the reserved tables": logs[is_reserved].mean(),
        "Median": logs.median(),
    }
    table = pd.concat([np.exp(pd.DataFrame(means).T), table])
    return (
        format_table(table.round(2), "")
        + "\n"
        + format_table(measure_small_data_latency(), "")
    )


SUITE = Suite(
    name="neural",
    methods=(NETWORK, "CatBoost"),
    datasets=(
        *tables.CLASSIFICATION,
        *tables.REGRESSION,
        *tables.MORE_CLASSIFICATION,
        *tables.MORE_REGRESSION,
    ),
    trial=run_trial,
    warm_up=warm_up,
    n_seeds=lambda method, dataset: 1 if dataset in LARGE_TABLES else N_SEEDS,
    report=format_report,
    stored={"CatBoost": "catboost"},
    stored_as="additive_boosting",
)
