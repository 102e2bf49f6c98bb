"""MomentLDA against LatentDirichletAllocation, on planted topics and on real text."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.preprocessing import normalize

from benchmarks.data.texts import load_labeled_texts
from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_cpu_time,
    pivot_metric,
)
from skdigest import MomentLDA, Vocabulary

# Documents, words, topics, mean length, and the prior on proportions.
PLANTED = {
    "10 topics": (5000, 2000, 10, 100, 0.1),
    "30 topics": (10_000, 5000, 30, 150, 0.05),
    "short documents": (10_000, 2000, 10, 15, 0.1),
    "mixed documents": (3000, 1000, 8, 200, 0.5),
}
REAL_TOPICS = 20
TOP_WORDS = 10


def make_model(method: str, n_topics: int, seed: int) -> Any:
    """Build a topic model."""
    if method == "scikit-learn":
        return LatentDirichletAllocation(n_topics, random_state=seed)
    options = {} if method == "MomentLDA" else {"max_iter": 0}
    return MomentLDA(n_topics, random_state=seed, **options)


def make_lda_counts(name: str, seed: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return counts, and the topics that they were drawn from."""
    n_documents, n_words, n_topics, length, prior = PLANTED[name]
    rng = np.random.default_rng(seed)
    topics = normalize(
        rng.gamma(0.1, size=(n_topics, n_words)) / np.arange(20, n_words + 20), "l1"
    )
    proportions = rng.dirichlet(np.full(n_topics, prior), n_documents)
    lengths = rng.poisson(length * rng.gamma(4, 0.25, n_documents))
    return sparse.csr_array(rng.multinomial(lengths, proportions @ topics)), topics


def warm_up(method: str) -> None:
    """Compile the kernels."""
    counts = make_lda_counts("mixed documents", 0)[0][:200]
    make_model(method, 2, 0).fit(counts).transform(counts)


def compute_coherence(counts: sparse.csr_array, topics: np.ndarray) -> float:
    """Return the mean normalised PMI of each topic's top words, by document."""
    scores = []
    for words in np.argsort(-topics)[:, :TOP_WORDS]:
        present = counts[:, words].toarray() > 0
        joint = (present.T.astype(float) @ present + 1e-9) / len(present)
        npmi = np.log(joint / np.outer(*[joint.diagonal()] * 2)) / -np.log(joint)
        scores.append(npmi[np.triu_indices(TOP_WORDS, 1)].mean())
    return float(np.mean(scores))


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the error of matched topics, or their coherence."""
    if dataset in PLANTED:
        counts, true_topics = make_lda_counts(dataset, seed)
    else:
        vocabulary = Vocabulary(min_count=5, stop_words=ENGLISH_STOP_WORDS)
        counts = vocabulary.fit_transform(load_labeled_texts(dataset)[0])
        true_topics = None
    model = make_model(
        method, REAL_TOPICS if true_topics is None else len(true_topics), seed
    )
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(counts)
    with measure_cpu_time(metrics, "transform"):
        model.transform(counts)
    topics = normalize(model.components_, "l1")
    if true_topics is None:
        return metrics | {"coherence": compute_coherence(counts, topics)}
    distances = cdist(true_topics, topics, "cityblock") / 2
    return metrics | {"error": distances[linear_sum_assignment(distances)].mean()}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each metric by data set."""
    titles = {
        "error": "Total variation",
        "coherence": "Coherence, NPMI",
        "fit": "Fit, CPU s",
        "transform": "Transform, CPU s",
    }
    return "\n".join(
        format_table(pivot_metric(results, name), title)
        for name, title in titles.items()
    )


SUITE = Suite(
    "topics",
    ("MomentLDA", "Cumulants alone", "scikit-learn"),
    (*PLANTED, "ag_news_test", "movie_reviews"),
    run_trial,
    format_report,
    warm_up,
    stored={"scikit-learn": "scikit-learn"},
)
