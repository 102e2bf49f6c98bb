"""SequenceClassifier with a tenth of the labels, with and without pretraining."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from benchmarks.data.texts import load_labeled_texts
from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import SequenceClassifier

PRETRAINING = {
    "No pretraining": None,
    "Language model": "language_model",
    "Autoencoder": "autoencoder",
}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Hold out a fifth, and hide nine tenths of the other labels."""
    texts, labels = load_labeled_texts(dataset)
    metrics = {}
    X, X_test, y, y_test = train_test_split(
        texts, labels.factorize()[0], test_size=0.2, random_state=seed
    )
    labeled_mask = np.arange(len(y)) < len(y) // 10
    with measure_cpu_time(metrics, "Fit, CPU s"):
        if method in PRETRAINING:
            model = SequenceClassifier(
                pretrain=PRETRAINING[method], device="cpu", random_state=seed
            )
            model.fit(X, np.where(labeled_mask, y, -1))
        else:
            model = make_pipeline(
                TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10)
            )
            model.fit(X[labeled_mask], y[labeled_mask])
    return metrics | {"Accuracy, %": 100 * model.score(X_test, y_test)}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate accuracy and time."""
    return format_mean_and_std(results, ["Accuracy, %", "Fit, CPU s"])


SUITE = Suite(
    "sequence",
    (*PRETRAINING, "TF-IDF, logistic"),
    ("ag_news_test",),
    run_trial,
    format_report,
    n_seeds=2,
)
