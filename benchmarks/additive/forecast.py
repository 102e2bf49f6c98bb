"""Forecasts from a raw date column, against LightGBM, Prophet and a seasonal naive."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skdigest
from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from benchmarks.peers.forecasters import (
    add_calendar_columns,
    predict_prophet,
    predict_seasonal_naive,
)

DESIGN = (
    "us_births",
    "page_views",
    "bike_rentals",
    "victoria_demand",
    "canadian_gas",
    "texas_housing",
)
# Every third table. These took no part in choosing the method or its constants.
RESERVED = ("bank_calls", "us_gasoline", "aus_arrivals")
# The fractions of the distinct times that are trained on. A run's seed is the index.
ORIGINS = (0.7, 0.8, 0.9)
HORIZON = 0.1
COVERAGE = 0.9

GA2M = "GA2M"
AUTO_LINK = 'GA2M, link="auto"'
HAND_MADE = "GA2M, calendar columns"
NEURAL = "NeuralRegressor"
FORECASTERS = {"Prophet": predict_prophet, "Seasonal naive": predict_seasonal_naive}


def split_by_time(table: pd.DataFrame, origin: float) -> tuple[Any, Any, Any, Any]:
    """Return X and y before the origin, and X and y of the times that follow it."""
    ranks, times = pd.factorize(table["time"], sort=True)
    start = round(origin * len(times))
    stop = round((origin + HORIZON) * len(times))
    train = table[ranks < start]
    test = table[(start <= ranks) & (ranks < stop)]
    X = train.drop(columns="target")
    return X, train["target"], test.drop(columns="target"), test["target"]


def make_model(method: str, X: pd.DataFrame, seed: int) -> Any:
    """Return an estimator that takes the raw table."""
    if method == NEURAL:
        return skdigest.NeuralRegressor(random_state=seed)
    if method == AUTO_LINK:
        return skdigest.GA2MRegressor(link="auto", random_state=seed)
    model = skdigest.GA2MRegressor(random_state=seed)
    if method == GA2M:
        return model
    add_calendar = FunctionTransformer(add_calendar_columns)
    if method == HAND_MADE:
        return make_pipeline(add_calendar, model)
    import lightgbm

    dtypes = {
        name: pd.CategoricalDtype(X[name].unique()) for name in X.select_dtypes("str")
    }
    convert_text = FunctionTransformer(lambda rows: rows.astype(dtypes))
    boosting = lightgbm.LGBMRegressor(n_jobs=1, verbose=-1)
    return make_pipeline(add_calendar, convert_text, boosting)


def measure_forecast(method: str, table: pd.DataFrame, seed: int) -> Metrics:
    """Return the MAE after one origin and, for GA2M, the fit time and the coverage."""
    X, y, X_test, y_test = split_by_time(table, ORIGINS[seed])
    metrics: Metrics = {}
    if method in FORECASTERS:
        predictions = FORECASTERS[method](X, y, X_test)
    else:
        model = make_model(method, X, seed)
        with measure_cpu_time(metrics, "seconds"):
            model.fit(X, y)
        predictions = model.predict(X_test)
    if method in (GA2M, AUTO_LINK):
        low, high = model.predict_interval(X_test, COVERAGE).T
        metrics["coverage"] = 100 * float(np.mean((low <= y_test) & (y_test <= high)))
    return metrics | {"MAE": float(np.mean(np.abs(y_test - predictions)))}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Measure a method at the origin of index ``seed``."""
    table = pd.read_parquet(get_data_path(f"forecast/{dataset}.parquet"))
    return measure_forecast(method, table, seed)


def warm_up(method: str) -> None:
    """Fit a small panel, so that imports and compilation are not timed."""
    warnings.simplefilter("ignore")
    if method.startswith(GA2M):
        run_trial(method, "texas_housing", 0)


def append_means(table: pd.DataFrame, is_ratio: bool) -> pd.DataFrame:
    """Add the means of the design, the reserved and all tables; geometric of ratios."""
    values = np.log(table) if is_ratio else table
    groups = {"Design": DESIGN, "Reserved": RESERVED, "All": table.index}
    means = pd.DataFrame(
        {name: values.reindex(list(rows)).mean() for name, rows in groups.items()}
    ).T
    return pd.concat([table, np.exp(means) if is_ratio else means])


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the errors and the fit times as ratios, and the coverage."""

    def pivot(metric: str) -> pd.DataFrame:
        return results.pivot_table(metric, "dataset", "method", sort=False)

    errors = pivot("MAE")
    error_ratios = errors.drop(columns="LightGBM").div(errors["LightGBM"], axis=0)
    peer_ratios = pd.DataFrame(
        {
            f"{method} / {peer}": errors[method] / errors[peer]
            for peer in errors.columns.intersection(FORECASTERS)
            for method in (GA2M, AUTO_LINK)
        }
    )
    seconds = pivot("seconds")
    time_ratios = seconds[[GA2M, AUTO_LINK]].div(seconds[HAND_MADE], axis=0)
    tables = [
        format_table(append_means(error_ratios, True), "MAE / LightGBM's"),
        format_table(append_means(peer_ratios, True), "Ratio of MAEs"),
        format_table(append_means(pivot("coverage"), False), "Coverage, %"),
        format_table(append_means(time_ratios, True), "Fit time / calendar columns'"),
    ]
    return "\n".join(tables)


SUITE = Suite(
    name="forecast",
    methods=(GA2M, AUTO_LINK, HAND_MADE, NEURAL, "LightGBM", *FORECASTERS),
    datasets=(*DESIGN, *RESERVED),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=len(ORIGINS),
    stored={"Prophet": "prophet"},
)
