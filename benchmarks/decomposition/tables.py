"""The selector before a logistic regression, on real tables of 30 or more columns."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.data.tables import has_classes, load_table
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from skdigest import PIPDimensionSelector, TableEncoder

DESIGN = ("satimage", "spambase", "attrition", "ad_data", "meats")
RESERVED = ("cells", "ames")
REDUCERS = {
    "PIP": lambda: [PIPDimensionSelector()],
    "PCA, 95%": lambda: [TableEncoder(), StandardScaler(), PCA(0.95)],
}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Reduce, standardise and classify; a numeric target is cut at its median."""
    metrics: Metrics = {}
    X = load_table(dataset)
    y = X.pop("target")
    y = y if has_classes(dataset) else y > y.median()
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=0.3, random_state=seed, stratify=y
    )
    reducer = make_pipeline(*REDUCERS[method]())
    with measure_cpu_time(metrics, "Fit, CPU s"):
        reducer.fit(X)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    proba = model.fit(reducer.transform(X), y).predict_proba(reducer.transform(X_test))
    return metrics | {
        "Log-loss": log_loss(y_test, proba),
        "Components": reducer[-1].n_components_,
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each metric."""
    names = ("Log-loss", "Components", "Fit, CPU s")
    table = pd.concat({name: pivot_metric(results, name) for name in names}, axis=1)
    table.columns = [f"{name}: {method}" for name, method in table.columns]
    for title, part in {"design": DESIGN, "reserved": RESERVED}.items():
        table.loc[f"Mean, {title}"] = table[np.isin(table.index, part)].mean()
    table.loc["Mean"] = table[np.isin(table.index, DESIGN + RESERVED)].mean()
    return format_table(table.round(3), "")


SUITE = Suite(
    "decomposition_tables",
    tuple(REDUCERS),
    DESIGN + RESERVED,
    run_trial,
    format_report,
    n_seeds=5,
)
