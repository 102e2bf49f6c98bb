"""Readers on cloze questions that AG News's titles ask of its texts."""

from collections import Counter

import numpy as np
import pandas as pd

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_summary
from skdigest.sequence import AttentiveReader, make_cloze

FREQUENCY_BASELINE = "The commonest name that the question lacks"


def predict_most_frequent_name(document: str, question: str) -> str:
    """Return the most frequent marker that is not in the question."""
    names = Counter(word for word in document.split() if word.startswith("entity"))
    return max(names, key=lambda name: (name not in question.split(), names[name]))


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Hold out the questions of a fifth of the texts."""
    news = pd.read_parquet(get_data_path("text/ag_news_test.parquet"))
    X, y, groups = make_cloze(news["text"], news["title"], random_state=seed)
    test_mask = groups % 5 == 0
    if method == FREQUENCY_BASELINE:
        answers = np.array([predict_most_frequent_name(*pair) for pair in X[test_mask]])
    else:
        reader = AttentiveReader(
            attention=method, shuffle_entities=True, max_iter=24, random_state=seed
        )
        answers = reader.fit(
            X[~test_mask], y[~test_mask], groups=groups[~test_mask]
        ).predict(X[test_mask])
    return {"accuracy": 100 * np.mean(answers == y[test_mask]), "questions": len(y)}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the accuracy."""
    return format_summary(
        results, {"accuracy": "Accuracy, %", "questions": "Questions"}
    )


SUITE = Suite(
    "sequence_cloze",
    ("attentive", "uniform", FREQUENCY_BASELINE),
    ("ag_news",),
    run_trial,
    format_report,
    n_seeds=1,
)
