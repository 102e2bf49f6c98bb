"""PIPDimensionSelector against other rules for PCA, on matrices of planted rank."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import svdvals
from sklearn.decomposition import PCA

from benchmarks.harness import (
    Metrics,
    Suite,
    format_summary,
    format_table,
    measure_cpu_time,
)
from skdigest.decomposition import PIPDimensionSelector, pip_loss

SHAPES = ((2000, 50), (1000, 200), (300, 300), (150, 600))
RANK_FRACTIONS = (0.05, 0.2, 0.6)
# The largest and the least singular value, in units of the largest of the noise.
STRENGTHS = {"strong": (10, 3), "fading": (5, 0.3), "weak": (1.5, 0.5)}
NOISE_LOG_STDS = {"equal": 0, "unequal": 0.5}
CASES = {
    f"{n}x{d}, {fraction}, {strength}, {noise}": (n, d, fraction, strength, noise)
    for (n, d), fraction, strength, noise in product(
        SHAPES, RANK_FRACTIONS, STRENGTHS, NOISE_LOG_STDS
    )
}


def fit_reducer(method: str, X: np.ndarray) -> Any:
    """Fit a transformer that selects its dimension."""
    if method.startswith("PIP"):
        return PIPDimensionSelector(scale=method == "PIP").fit(X)
    if method == "PCA, mle":
        return PCA("mle").fit(X)
    values = svdvals(X - X.mean(axis=0))
    ratio = min(X.shape) / max(X.shape)
    threshold = np.polyval([0.56, -0.95, 1.82, 1.43], ratio) * np.median(values)
    return PCA(max(int(np.sum(values > threshold)), 1)).fit(X)


def warm_up(method: str) -> None:
    """Fit a tiny matrix."""
    fit_reducer(method, np.random.default_rng(0).normal(size=(50, 5)))


def compute_embedding(matrix: np.ndarray) -> np.ndarray:
    """Return U·√S of the centred matrix."""
    left, values, _ = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
    return (left * np.sqrt(values))[:, values > 1e-8 * values[0]]


def compute_min_loss(truth: np.ndarray, noisy: np.ndarray) -> float:
    """Return the PIP loss of the best number of a noisy embedding's first columns."""
    gains = np.sum(noisy**2, axis=0) ** 2 - 2 * np.sum((truth.T @ noisy) ** 2, axis=0)
    return pip_loss(truth, noisy[:, : gains.cumsum().argmin() + 1])


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Compare the embedding of a method's reconstruction with that of the signal."""
    n, d, fraction, strength, noise = CASES[dataset]
    rng = np.random.default_rng([seed, n, d])
    rank = int(fraction * min(n, d))
    left, right = (np.linalg.qr(rng.normal(size=(size, rank)))[0] for size in (n, d))
    signal = (
        left * np.geomspace(*STRENGTHS[strength], rank) @ right.T * (n**0.5 + d**0.5)
    )
    levels = rng.lognormal(0, NOISE_LOG_STDS[noise], d)
    X = signal + rng.normal(size=(n, d)) * levels / np.sqrt(np.mean(levels**2))
    metrics: Metrics = {}
    truth = compute_embedding(signal)
    with measure_cpu_time(metrics, "fit"):
        model = fit_reducer(method, X)
    loss = pip_loss(
        truth, compute_embedding(model.inverse_transform(model.transform(X)))
    )
    return metrics | {
        "excess": 100 * (loss / compute_min_loss(truth, compute_embedding(X)) - 1)
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the excess loss by kind of case, on the shapes that all can fit."""
    cases = pd.DataFrame(
        [*results["dataset"].map(CASES)],
        columns=["n", "d", "fraction", "strength", "noise"],
    )
    wide = cases["n"] < cases["d"]
    parts = {"all": ~wide}
    parts |= {
        f"rank {s:.0%} of the columns": ~wide & (cases["fraction"] == s)
        for s in RANK_FRACTIONS
    }
    parts |= {f"{s} signal": ~wide & (cases["strength"] == s) for s in STRENGTHS}
    parts |= {f"{s} noise": ~wide & (cases["noise"] == s) for s in NOISE_LOG_STDS}
    parts["more columns than rows"] = wide
    means = {
        name: results[rows].groupby("method", sort=False)["excess"].mean()
        for name, rows in parts.items()
    }
    table = pd.DataFrame(means).T[results["method"].unique()].round(1)
    return (
        format_table(table, "Excess PIP loss, %")
        + "\n"
        + format_summary(results[~wide], {"fit": "Fit, CPU s"})
    )


def count_seeds(method: str, dataset: str) -> int:
    """Minka's rule needs at least as many rows as columns."""
    return 0 if method == "PCA, mle" and CASES[dataset][0] < CASES[dataset][1] else 2


SUITE = Suite(
    name="decomposition",
    methods=("PIP", "PIP, scale=False", "PCA, mle", "Gavish-Donoho"),
    datasets=tuple(CASES),
    trial=run_trial,
    warm_up=warm_up,
    report=format_report,
    n_seeds=count_seeds,
)
