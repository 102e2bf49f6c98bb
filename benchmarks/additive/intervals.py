"""GA2M's prediction intervals against MAPIE's split intervals around a GA2M."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

import skdigest
from benchmarks.data.tables import REGRESSION, split_table
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric

COVERAGE = 0.9


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the coverage overall and by quarter of the predictions, and the width."""
    X, X_test, y, y_test = split_table(dataset, seed)
    model = skdigest.GA2MRegressor(random_state=seed)
    if method == "GA2M":
        low, high = model.fit(X, y).predict_interval(X_test, COVERAGE).T
    else:
        from mapie.regression import SplitConformalRegressor

        X, X_calibration, y, y_calibration = train_test_split(X, y, random_state=seed)
        # MAPIE's check of a fitted model feeds it zeros, so MAPIE wraps an identity
        # model of the predictions.
        identity = LinearRegression().fit([[0], [1]], [0, 1])
        model.fit(X, y)
        conformal = SplitConformalRegressor(identity, confidence_level=COVERAGE)
        conformal.conformalize(model.predict(X_calibration)[:, None], y_calibration)
        _, intervals = conformal.predict_interval(model.predict(X_test)[:, None])
        low, high = intervals[..., 0].T
    covered = 100.0 * ((low <= y_test) & (y_test <= high))
    quarters = np.array_split(np.argsort(model.predict(X_test)), 4)
    metrics = {f"quarter {i}": covered[rows].mean() for i, rows in enumerate(quarters)}
    return metrics | {"coverage": covered.mean(), "width": float(np.mean(high - low))}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both methods' coverage, and the ratio of their mean widths."""
    quarters = [pivot_metric(results, f"quarter {i}") for i in range(4)]
    worst = pd.concat(quarters).groupby(level=0, sort=False).min()
    table = pivot_metric(results, "coverage").join(worst, rsuffix=", worst quarter")
    widths = pivot_metric(results, "width")
    table["Width, GA2M / MAPIE"] = widths["GA2M"] / widths["MAPIE"]
    return format_table(table, "Coverage, %")


# Those whose test set has more than 500 rows.
DATASETS = (*REGRESSION, "ames", "computers")
SUITE = Suite(
    name="additive_intervals",
    methods=("GA2M", "MAPIE"),
    datasets=DATASETS,
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
