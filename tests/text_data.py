"""Generated tables with text, shared by the tests of several packages."""

from itertools import pairwise

import numpy as np
import pandas as pd

POSITIVE_WORDS = ["great", "love", "perfect", "fast"]
NEGATIVE_WORDS = ["broken", "refund", "awful", "slow"]
NEUTRAL_WORDS = [f"{a}{b}{c}" for a in "bdkmt" for b in "aeiou" for c in "lnr"]
JOB_TITLES = [
    "engineer",
    "accountant",
    "teacher",
    "electrician",
    "pharmacist",
    "driver",
]


def list_tokens(text):
    """Return the words, pairs and stems of lower-case letters and spaces."""
    words = text.split()
    stems = [word[:4] + "*" for word in words if len(word) >= 4]
    return [*words, *map(" ".join, pairwise(words)), *stems]


def make_reviews(n_rows=400, seed=0):
    """Return a table with a review and a noise column, and the review's sentiment."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, n_rows)
    reviews = []
    for label in y:
        sentiment = rng.choice(POSITIVE_WORDS if label else NEGATIVE_WORDS, 2)
        words = [*rng.choice(NEUTRAL_WORDS, 8), *sentiment]
        reviews.append(" ".join(rng.permutation(words)))
    return pd.DataFrame({"review": reviews, "amount": rng.normal(size=n_rows)}), y


def make_job_titles(n_rows=600, seed=0):
    """Return titles of which most have a typing error, and each one's true index."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, len(JOB_TITLES), n_rows)
    titles = []
    for label in y:
        letters = list(JOB_TITLES[label])
        if rng.random() < 0.8:
            letters[rng.integers(len(letters))] = chr(rng.integers(97, 123))
        titles.append("".join(letters))
    return pd.DataFrame({"title": titles}), y


def make_chinese_reviews(n_rows=400, seed=0):
    """Return reviews without spaces, whose label is the order of two characters."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, n_rows)
    characters = [chr(0x4E00 + i) for i in range(40)]
    reviews = [
        "".join([*rng.choice(characters, 6), "好不"[:: 1 if label else -1]])
        + "".join(rng.choice(characters, 6))
        for label in y
    ]
    return pd.DataFrame({"review": reviews}), y
