"""Generated inputs of each estimator's kind, for timing."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import skdigest
from skdigest import sequence

# This loads every estimator, which counts in the peak memory of the suites.
NAMES = [
    name
    for name in skdigest.__all__
    if hasattr(getattr(skdigest, name), "fit") and name != "GA2M"
]
N_COLUMNS = 20
N_WORDS = 500
GROUP_ROWS = 20
TEXTS = ("Vocabulary", "FrageEmbedding")
COUNTS = ("MomentLDA", "SupervisedLDA")


def make_inputs(name: str, n_rows: int) -> tuple[Any, Any]:
    """Return an input and a target of the estimator's kind."""
    rng = np.random.default_rng(0)
    model = getattr(skdigest, name)()
    hidden = rng.normal(size=(n_rows, 4))
    X = hidden @ rng.normal(size=(4, N_COLUMNS)) + rng.normal(size=(n_rows, N_COLUMNS))
    y = hidden[:, 0] + hidden[:, 1] * hidden[:, 2]
    if name == "KnowledgeTracer":
        students = np.arange(n_rows) // GROUP_ROWS
        skills = rng.integers(10, size=n_rows)
        outcomes = (y + 2 * hidden[students, 3] > 0).astype(int)
        return pd.DataFrame(
            {"student": students, "skill": skills, "outcome": outcomes}
        ), outcomes
    if name in sequence.__all__:
        return _make_sequences(name, rng.zipf(1.3, (n_rows, 8)) % N_WORDS)
    if name in TEXTS:
        words = rng.zipf(1.3, (n_rows, N_COLUMNS)) % N_WORDS + N_WORDS * (
            y[:, None] > 0
        )
        X = np.array([" ".join(map(str, row)) for row in words.tolist()], object)
    elif name.startswith(COUNTS):
        X = rng.poisson(np.exp(X / 2).clip(max=50)).astype(float)
    elif name == "GRUIImputer":
        X = np.where(rng.random(X.shape) < 0.2, np.nan, X.cumsum(axis=0))
    if name == "EmbeddingAligner":
        return X, X[:, ::-1]
    if name == "ViewportLocator":
        return X.reshape(-1, 4, 5), X[:, :1].clip(-9, 9) + np.array([0, 0, 3, 3])
    if name in ("ImageRegressor", "ImageSegmenter"):
        return X.reshape(-1, 4, 5), X.reshape(-1, 4, 5) > 0
    if name in ("MahalanobisOODDetector", "DRAGANSampler", "PredictionDepth"):
        return X, (y > 0).astype(int)
    if is_classifier(model):
        labels = (y > 0).astype(int)
        labels[50:] = -1 if name == "FlowGMMClassifier" else labels[50:]
        return X, labels
    return X, y if is_regressor(model) else None


def make_fit_arguments(name: str, X: Any, y: Any) -> dict[str, Any]:
    """Return what else ``fit`` needs: tasks of 20 rows, or X again as the source."""
    if name.startswith("MAML"):
        return {"groups": np.arange(len(y)) // GROUP_ROWS}
    return {"X_source": X, "y_source": y} if name.startswith("Selective") else {}


def _make_sequences(name: str, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def format_rows(template: str, rows: np.ndarray) -> np.ndarray:
        return np.array([" ".join(map(template.format, row)) for row in rows], object)

    X = format_rows("{}", words)
    if name == "Seq2Seq":
        return X, format_rows("{}", words[:, ::-1])
    if name == "ConstituencyParser":
        return X, "(S " + format_rows("(P (T {}))", words) + ")"
    if name == "AttentiveReader":
        X = np.column_stack([X, format_rows("{}", words[:, :2])])
    return X, words[:, 3] % 2
