"""SupervisedLDAClassifier against unsupervised topics, and against no topics."""

from typing import Any

import pandas as pd
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import skdigest
from benchmarks.data.texts import load_labeled_texts
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)


def make_model(method: str, seed: int) -> Any:
    """Build a classifier of counts."""
    if method == "Supervised LDA":
        return skdigest.SupervisedLDAClassifier(device="cpu", random_state=seed)
    transformers = {
        "LDA, logistic": LatentDirichletAllocation(random_state=seed),
        "MomentLDA, logistic": skdigest.MomentLDA(random_state=seed),
        "TF-IDF, logistic": TfidfTransformer(sublinear_tf=True),
    }
    return make_pipeline(transformers[method], LogisticRegression(C=10, max_iter=1000))


def warm_up(method: str) -> None:
    """Fit a few documents."""
    make_model(method, 0).fit(*zip(*[([3, 0], 0), ([0, 2], 1)] * 10, strict=True))


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the accuracy on a fifth of the documents."""
    texts, y = load_labeled_texts(dataset)
    train, test, y_train, y_test = train_test_split(
        texts, y, test_size=0.2, random_state=seed, stratify=y
    )
    vocabulary = skdigest.Vocabulary(min_count=3, stop_words=ENGLISH_STOP_WORDS)
    counts = vocabulary.fit_transform(train)
    model = make_model(method, seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(counts, y_train)
    return metrics | {"accuracy": 100 * model.score(vocabulary.transform(test), y_test)}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate accuracy and time."""
    titles = {"accuracy": "Accuracy, %", "fit": "Fit, CPU s"}
    return "\n".join(
        format_table(pivot_metric(results, name), title)
        for name, title in titles.items()
    )


SUITE = Suite(
    "topics_supervised",
    ("Supervised LDA", "LDA, logistic", "MomentLDA, logistic", "TF-IDF, logistic"),
    ("ag_news_test", "movie_reviews"),
    run_trial,
    format_report,
    warm_up,
)
