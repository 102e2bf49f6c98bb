"""Held-out log-density, against a mixture with one Gaussian for each class."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from benchmarks.data.tables import split_table
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from benchmarks.semi_supervised.accuracy import OURS, make_classifier


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit with every label. Integers are dequantised with uniform noise."""
    X_train, X_test, y, _ = split_table(dataset, seed)
    rng = np.random.default_rng(seed)
    is_integer = (X_train % 1 == 0).all().to_numpy()
    train, test = (
        X.to_numpy() + is_integer * rng.uniform(-0.5, 0.5, X.shape)
        for X in (X_train, X_test)
    )
    if method == OURS:
        return {
            "density": make_classifier(OURS, seed)
            .fit(train, y)
            .score_samples(test)
            .mean()
        }
    scale = train.std(axis=0)
    by_class = [
        GaussianMixture().fit(train[y == label] / scale).score_samples(test / scale)
        + np.log(np.mean(y == label))
        for label in np.unique(y)
    ]
    return {"density": logsumexp(by_class, axis=0).mean() - np.log(scale).sum()}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the density by table."""
    return format_table(pivot_metric(results, "density"), "Mean log-density")


SUITE = Suite(
    name="semi_supervised_density",
    methods=(OURS, "Gaussian mixture"),
    datasets=("spambase", "magic", "satimage", "pendigits", "letter", "digits"),
    trial=run_trial,
    report=format_report,
    n_seeds=5,
)
