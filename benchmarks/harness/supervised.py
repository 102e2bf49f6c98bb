"""What the classification and regression benchmarks share."""

from typing import Any

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.data.tables import has_classes, split_table
from benchmarks.harness.measure import Metrics, measure_cpu_time


def make_scaled_pipeline(model: Any) -> Pipeline:
    """Put scikit-learn's usual preparation of a mixed table before a model."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    prepare = make_column_transformer(
        (numbers, make_column_selector(dtype_include=np.number)),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(prepare, model)


def fit_and_test(model: Any, dataset: str, seed: int) -> Metrics:
    """Return the test log-loss or RMSE, and the times to fit and to predict."""
    X_train, X_test, y_train, y_test = split_table(dataset, seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(X_train, y_train)
    predict, loss = (
        (model.predict_proba, log_loss)
        if has_classes(dataset)
        else (model.predict, root_mean_squared_error)
    )
    with measure_cpu_time(metrics, "predict"):
        predicted = predict(X_test)
    metrics["loss"] = float(loss(y_test, predicted))
    return metrics
