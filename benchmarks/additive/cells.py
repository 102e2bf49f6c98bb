"""GA2M against a Poisson GLM on a table with one row for each rating cell."""

import numpy as np
import pandas as pd
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

import skdigest
from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric

FACTORS = ["District", "Group", "Age"]


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the deviance of eight-fold cross-validation over the cells."""
    table = pd.read_parquet(get_data_path(f"structured/{dataset}.parquet"))
    claims = table["Claims"].to_numpy()
    holders = table["Holders"].to_numpy()
    X = table[FACTORS].astype("category")
    predicted = np.empty(len(X))
    for train, test in KFold(8, shuffle=True, random_state=seed).split(X):
        if method == "GA2M":
            rows = X.assign(holders=holders)
            model = skdigest.GA2MRegressor("poisson", exposure_column="holders")
            model.set_params(random_state=seed).fit(rows.iloc[train], claims[train])
            predicted[test] = model.predict(rows.iloc[test])
        else:
            rows = pd.get_dummies(X, drop_first=True, dtype=float).to_numpy()
            model = PoissonRegressor(alpha=0, solver="newton-cholesky")
            model.fit(rows[train], (claims / holders)[train], holders[train])
            predicted[test] = model.predict(rows[test]) * holders[test]
    return {"deviance": float(mean_poisson_deviance(claims, predicted))}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the mean over the seeds."""
    return format_table(pivot_metric(results, "deviance"), "Poisson deviance")


SUITE = Suite(
    name="additive_cells",
    methods=("GA2M", "GLM"),
    datasets=("insurance",),
    trial=run_trial,
    report=format_report,
    n_seeds=5,
)
