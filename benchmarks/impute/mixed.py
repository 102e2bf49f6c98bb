"""GRUIImputer against miceforest and missForest, on numbers and categories."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import skdigest
from benchmarks.data.files import get_data_path
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from benchmarks.impute.accuracy import GRUI_METHOD, warm_up
from benchmarks.peers import imputers

DESIGN = (
    "tabular/german_credit",
    "tabular/adult",
    "tabular_more/attrition",
)
RESERVED = ("tabular/telco_churn", "tabular_more/hmda")
PEERS = {
    "miceforest": imputers.impute_miceforest,
    "miceforest, no draws": partial(imputers.impute_miceforest, n_candidates=0),
    "missForest": imputers.impute_missforest,
}
MECHANISMS = ("at random", "by other columns")
MAX_ROWS = 3000
MASKED_FRACTION = 0.2


def load_table(path: str) -> pd.DataFrame:
    """Return a table without its outcomes, with text as categories."""
    table = pd.read_parquet(get_data_path(f"{path}.parquet"))
    table = table.drop(columns="target").sample(
        min(len(table), MAX_ROWS), random_state=0
    )
    text = table.select_dtypes(exclude="number").columns
    return table.reset_index(drop=True).astype(dict.fromkeys(text, "category"))


def sample_mask(
    table: pd.DataFrame, mechanism: str, rng: np.random.Generator
) -> np.ndarray:
    """Mask a fifth of the cells, at random or by the ranks of 3 complete columns."""
    probabilities = np.full(table.shape, MASKED_FRACTION)
    if mechanism != "at random":
        complete_columns = table.select_dtypes("number").dropna(axis=1).columns
        predictors = rng.permutation(complete_columns)[:3]
        ranks = table[predictors].rank(pct=True).to_numpy() - 0.5
        probabilities = expit(
            3 * ranks @ rng.normal(size=(len(predictors), table.shape[1])) - 1.8
        )
        probabilities[:, table.columns.isin(predictors)] = 0
    return (rng.random(table.shape) < probabilities) & table.notna().to_numpy()


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Mask cells and fill them."""
    name, mechanism = dataset.split(", ")
    truth = load_table(next(path for path in DESIGN + RESERVED if path.endswith(name)))
    is_masked = pd.DataFrame(
        sample_mask(truth, mechanism, np.random.default_rng(seed)),
        columns=truth.columns,
    )
    incomplete = truth.mask(is_masked)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "time"), warnings.catch_warnings(action="ignore"):
        if method == GRUI_METHOD:
            imputer = skdigest.GRUIImputer(device="cpu", random_state=seed)
            filled = imputer.fit_transform(incomplete)
        else:
            filled = PEERS[method](incomplete, seed)
    numeric_columns = truth.select_dtypes("number").columns
    categorical_columns = truth.select_dtypes("category").columns
    errors = (
        (filled[numeric_columns] - truth[numeric_columns])
        / truth[numeric_columns].std()
    ).where(is_masked[numeric_columns])
    is_wrong = (filled[categorical_columns] != truth[categorical_columns]).to_numpy()[
        is_masked[categorical_columns]
    ]
    return metrics | {
        "mae": float(np.nanmean(errors.abs())),
        "rmse": float(np.sqrt(np.nanmean(errors**2))),
        "wrong": 100 * float(is_wrong.mean()),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the errors and the time by table."""
    titles = {
        "mae": "Standardised MAE",
        "rmse": "Standardised RMSE",
        "wrong": "Wrong categories, %",
        "time": "CPU s",
    }
    return "\n".join(
        format_table(pivot_metric(results, name), title)
        for name, title in titles.items()
    )


SUITE = Suite(
    name="impute_mixed",
    methods=(GRUI_METHOD, *PEERS),
    datasets=[
        f"{path.split('/')[1]}, {mechanism}"
        for path in DESIGN + RESERVED
        for mechanism in MECHANISMS
    ],
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    n_seeds=1,
    stored=dict.fromkeys(PEERS, "miceforest") | {"missForest": "scikit-learn"},
)
