"""GA2MSurvival against scikit-survival's Cox model, gradient boosting and forest."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored, integrated_brier_score
from sksurv.util import Surv

import skdigest
from benchmarks.data.files import get_data_path
from benchmarks.harness import (
    Metrics,
    Suite,
    compute_ratios,
    format_table,
    measure_cpu_time,
    pivot_metric,
)

DESIGN = ("pbc", "gbsg", "flchain")
RESERVED = ("rotterdam", "nwtco")
OURS = "GA2MSurvival"
PEERS = ("Ridge Cox", "Tuned ridge Cox", "Boosting", "Forest")
# The Brier score is integrated between these quantiles of the test rows' event times.
BRIER_QUANTILES = (0.1, 0.9)


def split_table(dataset: str, seed: int) -> list[Any]:
    """Return X_train, X_test, y_train and y_test; 30% of the rows are for testing."""
    table = pd.read_parquet(get_data_path(f"survival/{dataset}.parquet"))
    y = Surv.from_arrays(table.pop("event"), table.pop("duration"))
    return train_test_split(
        table, y, test_size=0.3, stratify=y["event"], random_state=seed
    )


def make_model(method: str, seed: int) -> Any:
    """Return an estimator of raw tables."""
    if method == OURS:
        return skdigest.GA2MSurvival(random_state=seed)
    peer = {
        "Ridge Cox": CoxPHSurvivalAnalysis(alpha=1),
        "Tuned ridge Cox": GridSearchCV(
            CoxPHSurvivalAnalysis(), {"alpha": [1, 10, 100, 1000]}, cv=3
        ),
        "Boosting": GradientBoostingSurvivalAnalysis(random_state=seed),
        "Forest": RandomSurvivalForest(random_state=seed),
    }[method]
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    numbers = make_pipeline(imputer, StandardScaler())
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include=np.number)),
        remainder=OneHotEncoder(drop="if_binary", sparse_output=False),
    )
    return make_pipeline(encoder, peer)


def predict_survival(model: Any, X: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Return the survival probabilities, shape (n_samples, n_times)."""
    if hasattr(model, "predict_survival"):
        return model.predict_survival(X, times)
    peer = getattr(model[-1], "best_estimator_", model[-1])
    functions = peer.predict_survival_function(model[0].transform(X))
    return np.array([function(times) for function in functions])


def warm_up(method: str) -> None:
    """Fit a small table, so that imports and compilation are not timed."""
    X, _, y, _ = split_table("pbc", 0)
    make_model(method, 0).fit(X, y).predict(X)


def evaluate_model(model: Any, dataset: str, seed: int) -> Metrics:
    """Return the fit's time, and the test concordance and integrated Brier score."""
    X_train, X_test, y_train, y_test = split_table(dataset, seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(X_train, y_train)
    events = y_test["event"]
    durations = y_test["time"]
    concordance = concordance_index_censored(events, durations, model.predict(X_test))
    times = np.linspace(*np.quantile(durations[events], BRIER_QUANTILES), 50)
    probabilities = predict_survival(model, X_test, times)
    # The censoring distribution must cover every test row's duration.
    all_rows = np.concatenate([y_train, y_test])
    brier_score = integrated_brier_score(all_rows, y_test, probabilities, times)
    return metrics | {"concordance": concordance[0], "brier": float(brier_score)}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit and test on one split."""
    return evaluate_model(make_model(method, seed), dataset, seed)


def append_means(table: pd.DataFrame) -> pd.DataFrame:
    """Add the means of the design tables, of the reserved ones and of all."""
    is_reserved = table.index.isin(RESERVED)
    means = {
        "Mean, design tables": table[~is_reserved].mean(),
        "Mean, reserved tables": table[is_reserved].mean(),
        "Mean, all tables": table.mean(),
    }
    return pd.concat([table, pd.DataFrame(means).T])


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both metrics and the times."""
    tables = {
        "Concordance": append_means(pivot_metric(results, "concordance")),
        "Integrated Brier score": append_means(pivot_metric(results, "brier")),
        "Fit, CPU s": pivot_metric(results, "fit"),
        "Fit time / GA2MSurvival's": compute_ratios(results, "fit", OURS),
    }
    return "\n".join(format_table(table, title) for title, table in tables.items())


SUITE = Suite(
    name="survival",
    methods=(OURS, *PEERS),
    datasets=(*DESIGN, *RESERVED),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=5,
    stored=dict.fromkeys(PEERS, "scikit-survival"),
)
