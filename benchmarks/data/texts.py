"""Read the corpora, and score word vectors against human judgements."""

import gzip

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.preprocessing import normalize

from benchmarks.data.files import get_data_path

JUDGEMENTS = ("ws353", "men", "mturk771", "simlex999")


def load_wikipedia() -> list[str]:
    """Return 15 million words, as lines."""
    with gzip.open(
        get_data_path("text/enwiki_15m.txt.gz"), "rt", encoding="utf-8"
    ) as file:
        return file.read().splitlines()


def load_labeled_texts(name: str) -> tuple[pd.Series, pd.Series]:
    """Return documents and their labels."""
    frame = pd.read_parquet(get_data_path(f"text/{name}.parquet"))
    text = frame["title"] + " " + frame["text"] if "title" in frame else frame["text"]
    return text, frame["target"]


def load_word_pairs(name: str) -> pd.DataFrame:
    """Return a file of word pairs, in lower case."""
    pairs = pd.read_csv(
        get_data_path(f"text/{name}.tsv"), sep="\t", keep_default_na=False
    )
    return pairs.map(lambda cell: cell.lower() if isinstance(cell, str) else cell)


def score_similarity(
    rows: dict[str, int], vectors: np.ndarray, names: tuple[str, ...] = JUDGEMENTS
) -> float:
    """Return 100 times the mean rank correlation, over the pairs of known words."""
    correlations = []
    for name in names:
        first, second, judged = (
            c for _, c in load_word_pairs(f"wordsim_{name}").items()
        )
        in_vocabulary = first.isin(rows) & second.isin(rows)
        a, b = (normalize(vectors[w[in_vocabulary].map(rows)]) for w in (first, second))
        correlations.append(
            spearmanr((a * b).sum(axis=1), judged[in_vocabulary]).statistic
        )
    return 100 * float(np.mean(correlations))
