"""How often each rule recovers the true rank of a corrupted table."""

import warnings
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.model_selection import cross_val_score

from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from benchmarks.peers.parallel_analysis import run_parallel_analysis
from skdigest import PIPDimensionSelector

# Rows, columns and rank. The last three were held out while the method was designed.
SHAPES = {
    "design": [(400, 6, 2), (500, 9, 3), (500, 30, 4), (300, 100, 6), (1500, 600, 10)],
    "reserved": [(250, 12, 3), (2000, 50, 8), (200, 300, 5)],
}
N_SHUFFLES = 100

Corruption = Callable[[np.ndarray, np.ndarray, np.random.Generator], Any]


def make_signal_and_noise(
    n_rows: int, n_columns: int, rank: int, seed: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return signal and noise. Even seeds put each column on one factor, odd on all."""
    if seed % 2:
        loadings = rng.normal(size=(rank, n_columns))
        levels = 0.5 * rng.lognormal(0, 0.3, n_columns)
    else:
        sizes = rng.uniform(0.5, 0.8, n_columns)
        loadings = (np.arange(n_columns) % rank == np.arange(rank)[:, None]) * sizes
        levels = np.sqrt(1 - sizes**2)
    signal = rng.normal(size=(n_rows, rank)) @ loadings
    return signal, levels * rng.normal(size=signal.shape)


def add_totals(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add sums of two to five columns, and shuffle the columns."""
    width = X.shape[1]
    sums = [
        X[:, rng.choice(width, rng.integers(2, 6), replace=False)].sum(axis=1)
        for _ in range(max(width // 6, 1))
    ]
    return rng.permutation(np.column_stack([X, *sums]), axis=1)


def add_rounded_copies(X: np.ndarray) -> np.ndarray:
    """Add a third of the columns in another unit, rounded."""
    return np.c_[X, (2.54 * X[:, : X.shape[1] // 3]).round(1)]


def add_categories(X: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Cut a sixth of the columns into three levels, and add unrelated categories."""
    table = pd.DataFrame(X).add_prefix("x")
    for name in table.columns[: X.shape[1] // 6]:
        table[name] = pd.qcut(table[name], 3, labels=["low", "mid", "high"]).astype(str)
    return table.assign(
        region=rng.choice(list("abcd"), len(X)), plan=rng.choice(list("abc"), len(X))
    )


def mask_cells(X: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Set a fraction of the cells to NaN."""
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def sample_counts(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw Poisson counts whose rates have the signal's rank, and unequal sizes."""
    n_rows, n_columns = signal.shape
    rank = np.linalg.matrix_rank(signal)
    topics = rng.gamma(0.3, size=(rank, n_columns))
    topics += np.arange(n_columns) % rank == np.arange(rank)[:, None]
    amounts = rng.gamma(0.5, size=(n_rows, rank)) * rng.lognormal(1, 0.7, (n_rows, 1))
    return rng.poisson(amounts @ topics * rng.lognormal(0, 0.7, n_columns))


CORRUPTIONS: dict[str, Corruption] = {
    "none": lambda S, N, rng: S + N,
    "ratings": lambda S, N, rng: np.round(1.2 * (S + N) / (S + N).std(0)).clip(-2, 3),
    "totals": lambda S, N, rng: add_totals(S + N, rng),
    "rounded copies": lambda S, N, rng: add_rounded_copies(S + N),
    "categories": lambda S, N, rng: add_categories(S + N, rng),
    "one-hot sets": lambda S, N, rng: pd.get_dummies(
        add_categories(S + N, rng), drop_first=rng.random() < 0.5, dtype=float
    ),
    "repeated rows": lambda S, N, rng: (S + N)[rng.integers(len(S), size=2 * len(S))],
    "missing values": lambda S, N, rng: mask_cells(S + N, 0.2, rng),
    "counts": lambda S, N, rng: sample_counts(S, rng),
    "unequal rows": lambda S, N, rng: S + N * rng.lognormal(-0.36, 0.6, (len(S), 1)),
    "totals, copies and missing": lambda S, N, rng: mask_cells(
        add_totals(add_rounded_copies(S + N), rng), 0.05, rng
    ),
}
CASES = {
    f"{corruption}, {shape[0]}x{shape[1]}": (corruption, part, shape)
    for corruption, part in product(CORRUPTIONS, SHAPES)
    for shape in SHAPES[part]
}


def preprocess_table(X: Any) -> np.ndarray:
    """Do what the peers need: one-hot encode, fill with the mean and standardise."""
    Z = pd.get_dummies(pd.DataFrame(X), drop_first=True, dtype=float).to_numpy(float)
    Z = Z[:, np.nanstd(Z, axis=0) > 0]
    return np.nan_to_num((Z - np.nanmean(Z, axis=0)) / np.nanstd(Z, axis=0))


def cross_validate_rank(Z: np.ndarray) -> int:
    """Add factors until the held-out likelihood has twice failed to rise, or to 20."""
    scores: list[float] = []
    with warnings.catch_warnings(action="ignore"):
        for k in range(1, min(Z.shape[1], 21)):
            model = FactorAnalysis(
                k,
                max_iter=100,
                svd_method="lapack" if Z.shape[1] <= 50 else "randomized",
            )
            scores.append(cross_val_score(model, Z, cv=3).mean())
            if np.argmax(scores) < k - 2:
                break
    return int(np.argmax(scores)) + 1


RULES: dict[str, Callable[[Any], int]] = {
    "PIP": lambda X: PIPDimensionSelector().fit(X).n_components_,
    "Parallel analysis": lambda X: run_parallel_analysis(
        preprocess_table(X), N_SHUFFLES
    ),
    "FactorAnalysis, CV": lambda X: cross_validate_rank(preprocess_table(X)),
    "PCA, mle": lambda X: PCA("mle").fit(preprocess_table(X)).n_components_,
}


def make_table(dataset: str, seed: int) -> tuple[Any, int]:
    """Return a table and its rank."""
    corruption, _, shape = CASES[dataset]
    rng = np.random.default_rng([seed, *shape])
    return CORRUPTIONS[corruption](
        *make_signal_and_noise(*shape, seed, rng), rng
    ), shape[2]


def warm_up(method: str) -> None:
    """Fit a tiny table."""
    RULES[method](make_table("none, 400x6", 0)[0])


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Time one rule, and check the rank that it selects."""
    X, rank = make_table(dataset, seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        selected_rank = RULES[method](X)
    return metrics | {"right": 100.0 * (selected_rank == rank)}


def count_seeds(method: str, dataset: str) -> int:
    """Beyond 100 columns, the two slow rules take up to minutes."""
    corruption, _, (_, n_columns, _) = CASES[dataset]
    if n_columns <= 100:
        return 4
    if method == "FactorAnalysis, CV":
        return int(corruption == "none")
    return 0 if method == "PCA, mle" else 2


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the accuracy by corruption and by shape, and the time."""
    runs = results.groupby(["dataset", "method"], sort=False)[["right", "fit"]].mean()
    runs = runs.reset_index()
    runs["trouble"], runs["part"], shapes = zip(
        *runs["dataset"].map(CASES), strict=True
    )
    runs["shape"] = [f"{n:,} by {d}, rank {k}" for n, d, k in shapes]

    def pivot_by(rows: pd.DataFrame, key: str, metric: str) -> pd.DataFrame:
        return rows.pivot_table(metric, key, "method", sort=False)

    narrow = runs[[shape[1] <= 100 for shape in shapes]]
    right = pd.concat(
        [
            pivot_by(narrow, "part", "right"),
            pivot_by(narrow, "trouble", "right"),
            pivot_by(runs, "shape", "right"),
        ]
    )
    return (
        format_table(right.round(), "True rank found, %")
        + "\n"
        + format_table((1000 * pivot_by(runs, "shape", "fit")).round(), "Fit, CPU ms")
    )


SUITE = Suite(
    name="decomposition_planted",
    methods=tuple(RULES),
    datasets=tuple(CASES),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=count_seeds,
)
