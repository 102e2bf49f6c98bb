"""Train on synthetic rows, test on real ones."""

from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE, SMOTENC
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.data.tables import split_table
from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import DRAGANSampler, TableEncoder

DETECTION_AUC = "Told from real rows, AUC %"
DISTANCE_RATIO = "Distance over held-out rows'"


def sample_copula(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw as many rows from a Gaussian copula, with ties ranked at random."""
    ranks = rankdata(rng.normal(codes, 1e-9), axis=0) / (len(codes) + 1)
    drawn = rng.multivariate_normal(
        0 * ranks[0], np.corrcoef(ndtri(ranks).T), len(codes)
    )
    return np.take_along_axis(
        np.sort(codes, axis=0), (ndtr(drawn) * len(codes)).astype(int), 0
    )


def sample_baseline(
    method: str, codes: np.ndarray, y: np.ndarray, categorical: np.ndarray, seed: int
) -> tuple[Any, Any]:
    """Return as many new rows of each class as there are real ones."""
    if method == "Real rows":
        return codes, y
    if method == "Gaussian copula":
        rng = np.random.default_rng(seed)
        return np.vstack(
            [sample_copula(codes[y == k], rng) for k in np.unique(y)]
        ), np.sort(y)
    doubled = dict(2 * pd.Series(y).value_counts())
    options = {"sampling_strategy": doubled, "random_state": seed}
    smote = (
        SMOTENC(list(categorical), **options) if categorical.any() else SMOTE(**options)
    )
    scale = np.where(categorical, 1, codes.std(axis=0))
    rows, labels = smote.fit_resample(codes / scale, y)
    return rows[len(y) :] * scale, labels[len(y) :]


def measure_fidelity(
    rows: np.ndarray, real: np.ndarray, held_out: np.ndarray, categorical: np.ndarray
) -> Metrics:
    """Return the detection AUC, and the relative distance to the nearest real row."""
    rows = np.random.default_rng(0).permutation(rows)[: len(held_out)]
    detector = HistGradientBoostingClassifier(
        categorical_features=categorical, random_state=0
    )
    combined = np.vstack([rows, held_out])
    is_drawn = np.repeat([1, 0], len(held_out))
    auc = cross_val_score(detector, combined, is_drawn, cv=3, scoring="roc_auc").mean()
    encoder = TableEncoder(categorical_features=categorical).fit(real)
    search = NearestNeighbors(n_neighbors=1).fit(encoder.transform(real))
    drawn_distance, held_out_distance = (
        np.median(search.kneighbors(encoder.transform(part[:1000]))[0])
        for part in (rows, held_out)
    )
    return {
        DETECTION_AUC: 100 * auc,
        DISTANCE_RATIO: drawn_distance / held_out_distance,
    }


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Score gradient boosting that has seen only a method's rows."""
    X, X_test, y, y_test = split_table(dataset, seed)
    encoder = TableEncoder(encoding="ordinal").fit(X)
    metrics = {}
    categorical = np.array(encoder.kinds_) == "category"

    def encode_table(table: pd.DataFrame) -> np.ndarray:
        # A missing value becomes one more category.
        return np.nan_to_num(encoder.transform(table), nan=99)

    with measure_cpu_time(metrics, "CPU s"):
        if method == "DRAGANSampler":
            sampler = DRAGANSampler(device="cpu", random_state=seed)
            rows, labels = sampler.fit(X, y).sample(len(X))
            rows = encode_table(rows)
        else:
            rows, labels = sample_baseline(
                method, encode_table(X), y, categorical, seed
            )
    model = HistGradientBoostingClassifier(
        categorical_features=categorical, random_state=seed
    ).fit(rows, labels)
    test_codes = encode_table(X_test)
    metrics |= measure_fidelity(rows, encode_table(X), test_codes, categorical)
    probabilities = model.predict_proba(test_codes)[:, 1]
    return metrics | {
        "Accuracy, %": 100 * model.score(test_codes, y_test),
        "AUC, %": 100 * roc_auc_score(y_test, probabilities),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the scores and the time."""
    return format_mean_and_std(
        results, ["Accuracy, %", "AUC, %", DETECTION_AUC, DISTANCE_RATIO, "CPU s"]
    )


SUITE = Suite(
    "generative",
    ("Real rows", "DRAGANSampler", "SMOTE", "Gaussian copula"),
    ("adult", "magic"),
    run_trial,
    format_report,
)
