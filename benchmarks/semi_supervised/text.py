"""Five labels a class on raw text, and on its sentence embeddings."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.semi_supervised import LabelSpreading

from benchmarks.data.sentences import embed_texts, load_corpus
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from benchmarks.semi_supervised.accuracy import (
    OURS,
    make_classifier,
    mask_first_per_class,
    warm_up_method,
)

LABELS_PER_CLASS = 5
# A set's corpus, and its classes among the sorted ones.
SETS = {
    "AG News": ("ag_news", slice(None)),
    "15 intents": ("banking77", slice(0, 75, 5)),
    "15 other intents (reserved)": ("banking77", slice(2, 75, 5)),
    "77 intents": ("banking77", slice(None)),
}


def load_texts(name: str, embeds: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a set as one column of text or as embeddings, and its class indices."""
    corpus_name, class_slice = SETS[name]
    corpus = load_corpus(corpus_name)
    X = corpus[["text"]]
    if embeds:
        X = pd.DataFrame(embed_texts(corpus["text"].tolist())).add_prefix("x")
    mask = corpus["target"].isin(np.unique(corpus["target"])[class_slice]).to_numpy()
    return X[mask], np.unique(corpus["target"][mask], return_inverse=True)[1]


def vectorize_texts(X_train: pd.DataFrame, X_test: pd.DataFrame) -> tuple[Any, Any]:
    """Return the peers' input: TF-IDF of all training texts, or the embeddings."""
    if "text" not in X_train:
        return X_train.to_numpy(), X_test.to_numpy()
    vectorizer = TfidfVectorizer(sublinear_tf=True)
    train = vectorizer.fit_transform(X_train["text"])
    return train, vectorizer.transform(X_test["text"])


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on 80% of the texts, and return the accuracy on the others."""
    representation, name = dataset.split(": ")
    X, y = load_texts(name, embeds=representation == "Embeddings")
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.2, random_state=seed, stratify=y
    )
    labeled_mask = mask_first_per_class(LABELS_PER_CLASS, y_train)
    y_partial = np.where(labeled_mask, y_train, -1)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        if method != OURS:
            X_train, X_test = vectorize_texts(X_train, X_test)
        if method == OURS:
            model = make_classifier(OURS, seed).fit(X_train, y_partial)
        elif method == "LabelSpreading":
            model = LabelSpreading(kernel="knn", alpha=0.9, max_iter=200)
            model.fit(X_train, y_partial)
        else:
            model = LogisticRegression()
            model.fit(X_train[labeled_mask], y_train[labeled_mask])
    return metrics | {"accuracy": 100 * np.mean(model.predict(X_test) == y_test)}


def count_seeds(method: str, dataset: str) -> int:
    """Return 1, or 0 for LabelSpreading on raw text, where it is not a peer."""
    return int(method != "LabelSpreading" or dataset.startswith("Embeddings"))


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the accuracy by set, and FlowGMM's time."""
    table = pivot_metric(results, "accuracy")
    table[f"{OURS}'s fit, CPU s"] = pivot_metric(results, "fit")[OURS]
    return format_table(table, "Accuracy, %")


SUITE = Suite(
    name="semi_supervised_text",
    methods=(OURS, "Logistic", "LabelSpreading"),
    datasets=[f"{kind}: {name}" for kind in ("Text", "Embeddings") for name in SETS],
    trial=run_trial,
    report=format_report,
    warm_up=warm_up_method,
    n_seeds=count_seeds,
)
