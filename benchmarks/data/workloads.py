"""Fits of the torch estimators on real data, for timing by the clock."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import skdigest
from benchmarks.data.files import get_data_path
from benchmarks.data.tables import load_table

LABELS_PER_CLASS = 5


class Workload(NamedTuple):
    """An estimator's name, its data set, and a bound on its epochs or steps."""

    estimator: str
    dataset: str
    max_iter: int | None = None

    def make_model(self, **parameters: Any) -> Any:
        if self.max_iter is not None:
            parameters.setdefault("max_iter", self.max_iter)
        return getattr(skdigest, self.estimator)(random_state=0, **parameters)

    def load_inputs(self) -> tuple[Any, Any]:
        """Return X, and y for an estimator that takes one."""
        if self.estimator == "GRUIImputer":
            table = pd.read_parquet(get_data_path(f"timeseries/{self.dataset}.parquet"))
            X = table.select_dtypes("number").to_numpy(float, copy=True)
            X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
            return X, None
        X = load_table(self.dataset)
        y = X.pop("target").to_numpy()
        if self.dataset == "mnist":
            X = X.to_numpy().reshape(-1, 28, 28)
        if self.estimator == "FlowGMMClassifier":
            classes = pd.factorize(y)[0]
            ranks = pd.Series(classes).groupby(classes).cumcount()
            return X, np.where(ranks < LABELS_PER_CLASS, classes, -1)
        return X, None if self.estimator.endswith("Detector") else y

    def apply_model(self, model: Any, X: Any) -> Any:
        is_imputer = self.estimator == "GRUIImputer"
        return model.transform(X) if is_imputer else model.predict(X)

    @property
    def label(self) -> str:
        return f"{self.estimator}, {self.dataset}"
