"""GA2M against default CatBoost and LightGBM and a tuned linear model; and its size."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegressionCV, PoissonRegressor, RidgeCV
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skdigest
from benchmarks.additive.accuracy import MULTICLASS, convert_text_to_categories
from benchmarks.data import tables
from benchmarks.harness import (
    N_SEEDS,
    Metrics,
    Suite,
    compute_ratios,
    format_table,
    measure_cpu_time,
)
from benchmarks.harness.supervised import fit_and_test, make_scaled_pipeline
from benchmarks.peers.catboost import make_catboost

DATASETS = (
    *tables.CLASSIFICATION,
    *tables.REGRESSION,
    "belgian_mtpl",
    *tables.MORE_CLASSIFICATION,
    *tables.MORE_REGRESSION,
)
LIMITED_GA2M = "GA2M, 15 terms"
DEFAULT_LINK_GA2M = "GA2M, default link"
# One is separable and the other a spectrum, so their ratios would dominate a mean.
ATYPICAL = ("crabs", "meats")


def make_model(method: str, kind: str, X: pd.DataFrame, seed: int) -> Any:
    """Return an estimator. ``kind`` is "Classifier", "Regressor" or "Poisson"."""
    is_count = kind == "Poisson"
    name = kind.replace("Poisson", "Regressor")
    if method.startswith("GA2M"):
        options = {"loss": "poisson", "exposure_column": "exposure"} if is_count else {}
        if kind == "Regressor" and method != DEFAULT_LINK_GA2M:
            options["link"] = "auto"
        if method == LIMITED_GA2M:
            options["max_terms"] = 15
        return getattr(skdigest, f"GA2M{name}")(random_state=seed, **options)
    if method == "CatBoost":
        return make_catboost(kind, X, seed)
    if method == "LightGBM":
        import lightgbm

        options = {"objective": "poisson"} if is_count else {}
        model = getattr(lightgbm, f"LGBM{name}")(n_jobs=1, verbose=-1, **options)
        return make_pipeline(FunctionTransformer(convert_text_to_categories), model)
    if is_count:
        grid = {"alpha": np.logspace(-6, -1, 6)}
        return make_scaled_pipeline(
            GridSearchCV(PoissonRegressor(solver="newton-cholesky"), grid)
        )
    if kind == "Regressor":
        return make_scaled_pipeline(RidgeCV(np.logspace(-6, 4, 41)))
    return make_scaled_pipeline(
        LogisticRegressionCV(Cs=17, scoring="neg_log_loss", max_iter=1000)
    )


def warm_up(method: str) -> None:
    """Fit a tiny table, so that imports and compilation are not timed."""
    warnings.simplefilter(
        "ignore"
    )  # the peers' warnings about convergence and defaults
    X, y = make_classification(60, 4, random_state=0)
    X = pd.DataFrame(X).add_prefix("x").assign(a=list("abc") * 20, b=list("de") * 30)
    make_model(method, "Classifier", X, 0).fit(X, y).predict_proba(X)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit and test on one split; for GA2M, measure the model too."""
    X, _, y, _ = tables.split_table(dataset, seed)
    if dataset == "belgian_mtpl":
        model = make_model(method, "Poisson", X, seed)
        metrics = fit_claim_counts(model, seed)
    else:
        kind = "Classifier" if tables.has_classes(dataset) else "Regressor"
        model = make_model(method, kind, X, seed)
        metrics = fit_and_test(model, dataset, seed)
    if method == "GA2M" and dataset not in MULTICLASS:
        fractions = compute_pair_fractions(model)
        metrics["pairs"] = len(fractions)
        metrics["cells"] = sum(scores.size for scores in model.term_scores_)
        if seed == 0:
            reseeded = clone(model).set_params(random_state=100).fit(X, y)
            metrics["shared"] = compute_importance_overlap(
                fractions, compute_pair_fractions(reseeded)
            )
    return metrics


def fit_claim_counts(model: Any, seed: int) -> Metrics:
    """Fit counts with an exposure, and return the test Poisson deviance."""
    X_train, X_test, y_train, y_test = tables.split_table("belgian_mtpl", seed)
    test_exposure = 1.0
    options = {}
    metrics: Metrics = {}
    if hasattr(model, "steps"):  # rates weighted by exposure have the same likelihood
        exposure = X_train.pop("exposure")
        test_exposure = X_test.pop("exposure")
        y_train = y_train / exposure
        options = {f"{model.steps[-1][0]}__sample_weight": exposure.to_numpy()}
    with measure_cpu_time(metrics, "fit"):
        model.fit(X_train, y_train, **options)
    predicted = model.predict(X_test) * test_exposure
    return metrics | {"loss": float(mean_poisson_deviance(y_test, predicted))}


def compute_pair_fractions(model: Any) -> dict[tuple[int, ...], float]:
    """Return each pair's fraction of the importance of all pairs."""
    terms = zip(model.term_features_, model.term_importances_, strict=True)
    pairs = {features: value for features, value in terms if len(features) == 2}
    return {features: value / sum(pairs.values()) for features, value in pairs.items()}


def compute_importance_overlap(
    first: dict[Any, float], second: dict[Any, float]
) -> float:
    """Return the percentage of two models' pair importance in pairs that both have."""
    if not (first or second):
        return np.nan
    return 50 * sum(first[pair] + second[pair] for pair in first.keys() & second.keys())


def format_report(results: pd.DataFrame) -> str:
    """Tabulate GA2M's metrics, and the others' as multiples of them."""
    titles = {
        "loss": "Test loss",
        "fit": "Fit, CPU s",
        "pairs": "Pairs",
        "cells": "Cells",
        "shared": "Shared by two seeds, %",
    }
    by_dataset = results[results["method"] == "GA2M"].groupby("dataset", sort=False)
    means = by_dataset[list(titles)].mean().rename(columns=titles)
    typical = means.drop([*MULTICLASS, *ATYPICAL], errors="ignore")
    for name, rows in split_by_reservation(typical).items():
        # The tables' losses have different units.
        means.loc[f"Median, {name}"] = rows.drop(columns="Test loss").median()
    ratios = append_geometric_means(compute_ratios(results, "loss", "GA2M"))
    return "\n".join(
        [format_table(means, "GA2M"), format_table(ratios, "Loss / GA2M's")]
    )


def split_by_reservation(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of the design tables, and those of the reserved ones."""
    is_reserved = table.index.isin(tables.RESERVED)
    return {"design tables": table[~is_reserved], "reserved tables": table[is_reserved]}


def append_geometric_means(ratios: pd.DataFrame) -> pd.DataFrame:
    """Replace the overall geometric mean by those of the design and reserved tables."""
    ratios = ratios.drop("Geometric mean")
    log_ratios = np.log(ratios.drop(list(ATYPICAL), errors="ignore"))
    for name, rows in split_by_reservation(log_ratios).items():
        ratios.loc[f"Geometric mean, {name}"] = np.exp(rows.mean())
    return ratios


def count_seeds(method: str, dataset: str) -> int:
    """Limit the terms only for two classes or regression, on one split."""
    return int(dataset not in MULTICLASS) if method == LIMITED_GA2M else N_SEEDS


SUITE = Suite(
    name="additive_boosting",
    methods=("GA2M", LIMITED_GA2M, "CatBoost", "LightGBM", "Linear"),
    datasets=DATASETS,
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=count_seeds,
    stored={"CatBoost": "catboost", "LightGBM": "lightgbm", "Linear": "scikit-learn"},
)
