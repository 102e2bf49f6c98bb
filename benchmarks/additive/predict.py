"""A default GA2M's predictions against those of an EBM of the default size."""

import timeit

import pandas as pd

import skdigest
from benchmarks.data.tables import split_table
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric

SIZES = {"1 row": (1, 200), "100,000 rows": (100_000, 1)}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the milliseconds of ``predict_proba`` on pandas frames."""
    X_train, X_test, y_train, _ = split_table(dataset, seed)
    # The exported model has as many pairs as EBM chooses by default.
    pairs = "auto" if method == "GA2M" else 3 * X_train.shape[1]
    model = skdigest.GA2MClassifier(interactions=pairs, random_state=seed)
    model.fit(X_train, y_train)
    if method == "EBM":
        model = model.to_interpret()
    predict = model.predict_proba
    metrics = {}
    for name, (n_rows, n_calls) in SIZES.items():
        X = X_test.sample(n_rows, replace=True, random_state=seed)
        seconds = timeit.repeat(lambda X=X: predict(X), number=n_calls, repeat=5)
        metrics[name] = 1000 * min(seconds) / n_calls
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both times and their ratio."""
    table = pd.concat(
        pivot_metric(results, size).add_suffix(f", {size}", axis=0) for size in SIZES
    )
    table["EBM / GA2M"] = table["EBM"] / table["GA2M"]
    return format_table(table, "Milliseconds")


SUITE = Suite(
    name="additive_predict",
    methods=("GA2M", "EBM"),
    datasets=("telco_churn", "adult", "magic", "spambase"),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
