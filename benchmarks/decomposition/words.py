"""The dimension of word vectors: the time to choose it, and how good the choice is."""

import numpy as np
import pandas as pd

from benchmarks.data.texts import load_wikipedia, score_similarity
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    get_peak_megabytes,
    measure_cpu_time,
)
from skdigest import PIPDimensionSelector
from skdigest.decomposition._lanczos import estimate_eigenpairs
from skdigest.decomposition._pip.cooccurrence import SIGNALS, compute_signal_matrix
from skdigest.decomposition._pip.corpus_model import factorize_signal_matrix
from skdigest.decomposition._pip.dimension import DimensionRule
from skdigest.preprocessing.vocabulary import to_word_ids

SWEEP = (10, 20, 35, 50, 75, 100, 150, 200, 300, 400, 600)
TEXTBOOK_WORDS = 2000


def select_textbook_dimension(matrix: np.ndarray, noise_level: float) -> int:
    """Simulate a noisy copy of the thresholded spectrum, and try each dimension."""
    rng = np.random.default_rng(0)
    size = len(matrix)
    clean = np.linalg.svd(matrix)[1] - 2 * noise_level * size**0.5
    clean = clean[clean > 0]
    left, right = (
        np.linalg.svd(rng.normal(size=(size, size)))[0][:, : len(clean)]
        for _ in range(2)
    )
    noisy = left * clean @ right.T + rng.normal(0, noise_level, (size, size))
    vectors, values, _ = np.linalg.svd(noisy)
    overlaps = clean @ (left.T @ vectors) ** 2
    return int(np.cumsum(values**2 - 2 * values * overlaps).argmin()) + 1


def warm_up(signal: str) -> None:
    """Compile the kernels."""
    PIPDimensionSelector(signal=signal).fit(["a b c d"] * 50)


def run_trial(signal: str, n_words: str, seed: int) -> Metrics:
    """Fit, then time the choice alone, on the same matrix as the textbook's."""
    lines = load_wikipedia()
    metrics: Metrics = {}
    model = PIPDimensionSelector(signal=signal, max_words=int(n_words))
    with measure_cpu_time(metrics, "Whole fit, CPU s"):
        model.fit(lines)
    metrics["Peak MB"] = round(get_peak_megabytes())
    size = len(model.vocabulary_)
    matrix, noise_level = compute_signal_matrix(
        to_word_ids(model.encoder_, lines), size, signal, 5
    )
    with measure_cpu_time(metrics, "Choice, CPU s"):
        factorize_signal_matrix(matrix, noise_level, DimensionRule(model.alpha))
    corner = matrix[:TEXTBOOK_WORDS, :TEXTBOOK_WORDS].astype(np.float64)
    with measure_cpu_time(metrics, "Textbook, CPU s"):
        textbook_dimension = select_textbook_dimension(corner, noise_level)
    metrics["Textbook, CPU s"] *= (size / TEXTBOOK_WORDS) ** 3
    values, vectors = estimate_eigenpairs(
        matrix.__matmul__, size, lambda _: SWEEP[-1], np.float32
    )
    wide = vectors * np.sqrt(values[: vectors.shape[1]])
    sweep = {k: score_similarity(model.vocabulary_, wide[:, :k]) for k in SWEEP}
    return metrics | {
        "Times faster": metrics["Textbook, CPU s"] / metrics["Choice, CPU s"],
        "Dimension": model.n_components_,
        "Textbook's dimension": textbook_dimension
        if size == TEXTBOOK_WORDS
        else np.nan,
        "Similarity": score_similarity(model.vocabulary_, model.embedding_),
        "Best in the sweep": max(sweep.values()),
        "At dimension": max(sweep, key=sweep.__getitem__),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each signal and size."""
    table = results.set_index(results["method"] + ", " + results["dataset"])
    return format_table(
        table.drop(columns=["method", "dataset", "seed", "peak_mb"]).T, "Signal, words"
    )


SUITE = Suite(
    "decomposition_words",
    SIGNALS,
    ("2000", "10000"),
    run_trial,
    format_report,
    warm_up,
    n_seeds=1,
    memory_by_dataset=True,
)
