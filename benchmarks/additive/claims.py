"""Poisson losses with an exposure, on a long and a tiny table of insurance claims."""

from typing import Any

import pandas as pd
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

from benchmarks.additive.boosting import fit_claim_counts, make_model
from benchmarks.data.files import get_data_path
from benchmarks.data.tables import split_table
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from skdigest import NeuralRegressor

NETWORK = "Network"
GLM = "Poisson GLM"
# Rating cells, each of which sums up its policyholders.
CELLS = "insurance"
OURS = ("GA2M", NETWORK)
PEERS = {"belgian_mtpl": "CatBoost", CELLS: GLM}


def make_estimator(method: str, X: pd.DataFrame, seed: int) -> Any:
    """Return an estimator; a pipeline predicts rates, and the others counts."""
    if method != NETWORK:
        return make_model(method, "Poisson", X, seed)
    return NeuralRegressor(
        loss="poisson", exposure_column="exposure", device="cpu", random_state=seed
    )


def cross_validate_cells(method: str, seed: int) -> Metrics:
    """Return the deviance of the cells' predictions in four folds."""
    X = pd.read_parquet(get_data_path(f"structured/{CELLS}.parquet"))
    y = X.pop("Claims")
    exposure = X.pop("Holders")
    predictions = pd.Series(0.0, y.index)
    for train, test in KFold(4, shuffle=True, random_state=seed).split(X):
        model = make_estimator(method, X, seed)
        if method == GLM:
            weights = {"gridsearchcv__sample_weight": exposure[train].to_numpy()}
            model.fit(X.iloc[train], (y / exposure)[train], **weights)
            predictions[test] = model.predict(X.iloc[test]) * exposure[test]
        else:
            rows = X.assign(exposure=exposure)
            model.fit(rows.iloc[train], y[train])
            predictions[test] = model.predict(rows.iloc[test])
    return {"loss": float(mean_poisson_deviance(y, predictions))}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the Poisson deviance of held-out rows."""
    if dataset == CELLS:
        return cross_validate_cells(method, seed)
    model = make_estimator(method, split_table(dataset, seed)[0], seed)
    return fit_claim_counts(model, seed)


def format_report(results: pd.DataFrame) -> str:
    """Tabulate GA2M's deviance, and by how much each other method exceeds it."""
    deviances = pivot_metric(results, "loss")
    excess = 100 * (deviances.div(deviances["GA2M"], axis=0) - 1)
    table = excess.round(1).assign(GA2M=deviances["GA2M"])
    titles = {method: f"{method}, % more" for method in table if method != "GA2M"}
    return format_table(table.rename(columns=titles), "Poisson deviance")


SUITE = Suite(
    name="neural_claims",
    methods=(*OURS, *PEERS.values()),
    datasets=tuple(PEERS),
    trial=run_trial,
    report=format_report,
    n_seeds=lambda method, dataset: int(PEERS[dataset] == method or method in OURS),
    stored={"CatBoost": "catboost"},
    stored_as="additive_boosting",
)
