"""FrageEmbedding against gensim's skip-gram, with the same settings."""

import numpy as np
import pandas as pd
from gensim.models import Word2Vec
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize

from benchmarks.data.texts import load_wikipedia, score_similarity
from benchmarks.harness import Metrics, Suite, format_summary, measure_cpu_time
from skdigest import FrageEmbedding

OURS = {"FRAGE": {}, "Weight 0": {"adversarial_weight": 0}}


def train_vectors(
    method: str, lines: list[str], seed: int
) -> tuple[dict[str, int], np.ndarray]:
    """Return each word's row, by decreasing frequency, and the vectors."""
    if method in OURS:
        model = FrageEmbedding(random_state=seed, **OURS[method]).fit(lines)
        return model.vocabulary_, model.embedding_
    words = [line.split() for line in lines]
    # gensim drops what follows a sentence's first 10,000 words.
    words = [w[i : i + 10_000] for w in words for i in range(0, len(w), 10_000)]
    vectors = Word2Vec(words, sg=1, workers=1, seed=seed).wv
    return vectors.key_to_index, vectors.vectors


def warm_up_method(method: str) -> None:
    """Compile the kernels."""
    train_vectors(method, ["a b c d"] * 50, 0)


def compute_probe_aucs(vectors: np.ndarray) -> Metrics:
    """Return the AUCs of new classifiers for the most frequent fifth of the words."""
    rows = np.random.default_rng(0).choice(len(vectors), 15_000, replace=False)
    probes = {
        "linear": (LogisticRegression(max_iter=1000), normalize(vectors)),
        "network": (
            MLPClassifier(early_stopping=True, random_state=0),
            normalize(vectors),
        ),
    }
    rare = rows >= len(vectors) / 5
    return {
        name: cross_val_score(
            probe, X[rows], rare, cv=StratifiedKFold(3), scoring="roc_auc"
        ).mean()
        for name, (probe, X) in probes.items()
    }


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on all of the corpus, from its lines."""
    lines = load_wikipedia()
    metrics = {}
    with measure_cpu_time(metrics, "fit"):
        rows, vectors = train_vectors(method, lines, seed)
    return (
        metrics
        | compute_probe_aucs(vectors)
        | {
            "similarity": score_similarity(rows, vectors),
            "rare": score_similarity(rows, vectors, ("rw",)),
        }
    )


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means."""
    titles = {
        "similarity": "Similarity",
        "rare": "Rare words",
        "linear": "AUC, linear",
        "network": "AUC, network",
        "fit": "Fit, CPU s",
    }
    return format_summary(results, titles)


SUITE = Suite(
    "embedding",
    (*OURS, "gensim"),
    ("enwiki",),
    run_trial,
    format_report,
    warm_up_method,
    n_seeds=1,
    stored={"gensim": "gensim"},
)
