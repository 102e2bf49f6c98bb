"""The anomaly sets, and sets whose anomalies are a table's smallest class."""

import numpy as np
import pandas as pd
from sklearn import datasets

from benchmarks.data.files import get_data_path

ANOMALY_SETS = [
    *("cardio", "annthyroid", "arrhythmia", "cardiotocography", "glass", "ionosphere"),
    *("landsat", "letter", "magic_gamma", "mammography", "mnist", "musk", "pendigits"),
    *("pima", "satellite", "satimage_2", "shuttle", "spambase", "thyroid", "vowels"),
    *("fault", "optdigits", "vertebral", "waveform", "wilt", "yeast"),
]
# The classification tables that are not the source of an anomaly set, by name. The
# value is the file's directory, or None for a table of scikit-learn.
CLASSIFICATION_TABLES = {
    "ad_data": "tabular_more",
    "adult": "tabular",
    "attrition": "tabular_more",
    "breast_cancer": None,
    "cells": "tabular_more",
    "crabs": "tabular_more",
    "email": "tabular_more",
    "german_credit": "tabular",
    "hmda": "tabular_more",
    "iris": None,
    "mlc_churn": "tabular_more",
    "oj": "tabular_more",
    "stackoverflow": "tabular_more",
    "telco_churn": "tabular",
    "wine": None,
    "wine_quality": "tabular",
}
SETS = [*ANOMALY_SETS, *CLASSIFICATION_TABLES]
# A third of the sets, which the defaults were not chosen on.
RESERVED = (
    *("annthyroid", "glass", "letter", "mnist", "pima"),
    *("shuttle", "vowels", "optdigits", "yeast"),
    *list(CLASSIFICATION_TABLES)[2::3],
)
MAX_TABLE_ROWS = 6000


def load_dataset(dataset: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, and shuffled indices of the normal rows and the anomalies."""
    if dataset in CLASSIFICATION_TABLES:
        X, is_anomaly = load_classification_table(dataset)
    else:
        with np.load(get_data_path(f"anomaly/{dataset}.npz")) as arrays:
            X = arrays["X"]
            is_anomaly = arrays["y"] == 1
    rng = np.random.default_rng(seed)
    normal = rng.permutation(np.flatnonzero(~is_anomaly))
    anomalies = rng.permutation(np.flatnonzero(is_anomaly))
    return X, normal, anomalies


def load_classification_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return complete, one-hot encoded rows, and a mask of the smallest class."""
    directory = CLASSIFICATION_TABLES[name]
    if directory is None:
        table = getattr(datasets, f"load_{name}")(as_frame=True).frame
    else:
        table = pd.read_parquet(get_data_path(f"{directory}/{name}.parquet"))
    if name == "wine_quality":
        table["target"] = table.pop("color")
    table = table.dropna()[:MAX_TABLE_ROWS]
    labels = table.pop("target")
    smallest_class = labels.value_counts().sort_index().idxmin()
    X = pd.get_dummies(table, drop_first=True).to_numpy(float)
    return X, (labels == smallest_class).to_numpy()
