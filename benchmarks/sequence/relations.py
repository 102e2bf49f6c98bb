"""Relational memory against an LSTM of equal size, on a small Nth-farthest task."""

import numpy as np
import pandas as pd

from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import SequenceClassifier

CELLS = {"Relational memory": ("relational", 32), "LSTM": ("lstm", 38)}
N_VECTORS = 3
N_DIMENSIONS = 2


def make_nth_farthest(
    n_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Ask for the label of the nth farthest vector from that with the label m."""
    vectors = rng.uniform(-1, 1, (n_rows, N_VECTORS, N_DIMENSIONS))
    labels = rng.random((n_rows, N_VECTORS)).argsort(axis=1)
    n, m = rng.integers(N_VECTORS, size=(2, n_rows, 1))
    distances = np.linalg.norm(vectors - vectors[labels == m][:, None], axis=2)
    answers = labels[(-distances).argsort(axis=1).argsort(axis=1) == n]
    codes = [np.eye(N_VECTORS)[ids] for ids in np.broadcast_arrays(labels, n, m)]
    return np.concatenate([vectors, *codes], axis=2), answers


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on 50,000 rows for up to 20 epochs, without dropout."""
    rng = np.random.default_rng(seed)
    metrics = {}
    cell, size = CELLS[method]
    model = SequenceClassifier(
        size,
        cell=cell,
        dropout=0,
        batch_size=128,
        max_iter=20,
        device="cpu",
        random_state=seed,
    )
    with measure_cpu_time(metrics, "Fit, CPU s"):
        model.fit(*make_nth_farthest(50_000, rng))
    return metrics | {"Accuracy, %": 100 * model.score(*make_nth_farthest(10_000, rng))}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate accuracy and time."""
    return format_mean_and_std(results, ["Accuracy, %", "Fit, CPU s"])


SUITE = Suite(
    "sequence_relations", tuple(CELLS), ("nth farthest",), run_trial, format_report
)
