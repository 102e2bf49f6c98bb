"""EmbeddingAligner on two halves of one corpus, and on English and German."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory

from benchmarks.data.files import get_data_path
from benchmarks.data.texts import load_wikipedia, load_word_pairs
from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from skdigest.embedding import AlignmentWarning, EmbeddingAligner, FrageEmbedding

N_WORDS = 2000


@Memory(Path(__file__).parents[2] / ".cache", verbose=0).cache
def train_spaces(dataset: str) -> list[tuple[list[str], np.ndarray]]:
    """Train the words and vectors of each side, from different seeds."""
    if dataset == "halves":
        lines = load_wikipedia()
        sides = lines[: len(lines) // 2], lines[len(lines) // 2 :]
    else:
        frame = pd.read_parquet(get_data_path("other/multi30k_en_de.parquet"))
        sides = frame["en"], frame["de"]
    models = (
        FrageEmbedding(adversarial_weight=0, random_state=seed).fit(side)
        for seed, side in enumerate(sides)
    )
    return [(list(model.vocabulary_), model.embedding_) for model in models]


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Match the most frequent source words among all target words."""
    (words, X), (target_words, y) = train_spaces(dataset)
    rng = np.random.default_rng(seed)
    y = y @ np.linalg.qr(rng.normal(size=(y.shape[1],) * 2))[0]
    translations = (
        zip(words, words, strict=True)
        if dataset == "halves"
        else load_word_pairs("dictionary_en_de").to_numpy()
    )
    source, target = (
        {word: i for i, word in enumerate(side)}
        for side in (words[:N_WORDS], target_words)
    )
    pairs = np.array(
        [(source[a], target[b]) for a, b in translations if a in source and b in target]
    )
    known_pairs = None
    if method == "Known pairs":
        training_mask = (rng.random(N_WORDS) < 0.7)[pairs[:, 0]]
        known_pairs = pairs[training_mask]
        pairs = pairs[~training_mask]
    model = EmbeddingAligner(
        init="adversarial" if method == "Adversarial" else "auto",
        device="cpu",
        random_state=seed,
    )
    metrics: Metrics = {}
    with (
        measure_cpu_time(metrics, "Fit, CPU s"),
        warnings.catch_warnings(action="ignore", category=AlignmentWarning),
    ):
        model.fit(X, y, pairs=known_pairs)
    is_correct = pd.Series(model.match(X[pairs[:, 0]], y) == pairs[:, 1])
    return metrics | {
        "Precision@1, %": 100 * is_correct.groupby(pairs[:, 0]).any().mean(),
        "Quality": model.quality_,
        "Called aligned, %": 100 * model.aligned_,
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means, and the worst seed."""
    runs = results.groupby(results["dataset"] + ", " + results["method"].str.lower())
    table = runs[
        ["Precision@1, %", "Quality", "Called aligned, %", "Fit, CPU s"]
    ].mean()
    table.insert(1, "Worst seed", runs["Precision@1, %"].min())
    return format_table(table, "Mean of five seeds")


SUITE = Suite(
    "embedding_alignment",
    ("Default", "Adversarial", "Known pairs"),
    ("halves", "English-German"),
    run_trial,
    format_report,
    n_seeds=5,
)
