"""NewSamp against scikit-learn's solvers, on the same objective."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import NewSampClassifier, NewSampRegressor

# The loss, the rows, the columns, and the correlation of neighbouring columns.
CASES = {
    "logistic, 500,000 x 300": ("logistic", 500_000, 300, 0.95),
    "poisson, 500,000 x 300": ("poisson", 500_000, 300, 0.95),
    "squares, 500,000 x 300": ("squared_error", 500_000, 300, 0.95),
    "logistic, 100,000 x 100, uncorrelated": ("logistic", 100_000, 100, 0),
    "logistic, 2,000 x 20": ("logistic", 2000, 20, 0.95),
}


def make_dataset(case: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal columns with AR(1) correlation, and a matching target."""
    loss, n_rows, n_columns, correlation = CASES[case]
    rng = np.random.default_rng(seed)
    columns = np.arange(n_columns)
    lags = np.abs(np.subtract.outer(columns, columns))
    cholesky_factor = np.linalg.cholesky(correlation**lags)
    X = rng.standard_normal((n_rows, n_columns)) @ cholesky_factor.T
    scores = X @ rng.normal(size=n_columns)
    scores /= scores.std()
    if loss == "logistic":
        return X, rng.logistic(2 * scores) > 0
    if loss == "poisson":
        return X, rng.poisson(np.exp(scores / 2))
    return X, rng.normal(scores)


def make_model(method: str, case: str) -> Any:
    """Return an estimator; the peers' tolerances give an error of about 1e-6."""
    loss, n_rows = CASES[case][:2]
    if method == "NewSamp":
        if loss == "logistic":
            return NewSampClassifier(scale=False, random_state=0)
        return NewSampRegressor(loss=loss, scale=False, random_state=0)
    if loss == "squared_error":
        return Ridge(solver="cholesky" if method == "Cholesky" else "lsqr", tol=1e-9)
    options = {
        "solver": "newton-cholesky" if method == "Cholesky" else "lbfgs",
        "tol": 1e-8,
        "max_iter": 2000,
    }
    if loss == "logistic":
        return LogisticRegression(**options)
    return PoissonRegressor(alpha=1 / n_rows, **options)


def run_trial(method: str, case: str, seed: int) -> Metrics:
    """Return the time, and the distance from a tightly converged NewSamp."""
    X, y = make_dataset(case, seed)
    metrics: Metrics = {}
    with (
        measure_cpu_time(metrics, "Fit, CPU s"),
        warnings.catch_warnings(action="ignore"),
    ):
        model = make_model(method, case).fit(X, y)
    if method != "NewSamp":
        reference = make_model("NewSamp", case).fit(X, y)
        max_difference = np.abs(model.coef_ - reference.coef_).max()
        metrics["Digits shared with NewSamp"] = -np.log10(max_difference)
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate time and agreement."""
    peers = results[results["method"] != "NewSamp"]
    times = format_mean_and_std(results, ["Fit, CPU s"])
    digits = format_mean_and_std(peers, ["Digits shared with NewSamp"])
    return f"{times}\n{digits}"


SUITE = Suite(
    name="linear_model",
    methods=("NewSamp", "Cholesky", "Iterative"),
    datasets=tuple(CASES),
    trial=run_trial,
    report=format_report,
)
