"""Split the cells of a text column into tokens, and find which rows have which.

A *token* is a word, two adjacent words, a stem or a character n-gram. The last two are
patterns of a word: "eng*" begins it, "*gin*" is inside it, and "*eer" ends it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress, count, pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from skdigest._inputs.documents import normalize_text, split_text
from skdigest._inputs.table import Table
from skdigest._inputs.values import as_level, is_missing_marker

# Rarer tokens may be personal data, and are never stored.
MIN_TOKEN_ROWS = 5
# The only token of a missing cell.
MISSING_TOKEN = "(missing)"
# The values of a format's key "tokens": without and with character n-grams.
TOKEN_KINDS = ("words", "characters")
# Marks codes, e-mail addresses and URLs, whose n-grams would identify rows.
CODE_PATTERN = re.compile(r"[\d@_]|://")
# Without n-grams, a prefix lets the forms of a word share their rows.
_STEM_LENGTH = 4
_NGRAM_LENGTHS = (3, 4)
# Fewer distinct numbers may be short answers that a file reader has converted.
_MIN_REJECTED_VALUES = 3


def read_texts(table: Table, index: int) -> tuple[list[str], np.ndarray]:
    """Return a column's distinct texts, "" if missing, and each row's index."""
    values, row_indices = table.factorize_column(index)
    present = [value for value in values if not is_missing_marker(value)]
    has_text = any(isinstance(value, str) for value in present)
    if len(present) >= _MIN_REJECTED_VALUES and not has_text:
        raise ValueError(
            f"Column {table.labels[index]!r} is read as text, but holds values such as "
            f"{present[0]!s:.60}. Convert it to strings, or fit with text_features "
            "that omit it."
        )
    texts = ["" if is_missing_marker(value) else as_level(value) for value in values]
    return list(map(str, texts)), row_indices % max(len(values), 1)


def list_ngrams(word: str) -> list[str]:
    """Return the character n-grams of a word, as patterns; none for a code."""
    if word.isascii() and CODE_PATTERN.search(word):
        return []
    padded = f" {word} "
    return [
        f"*{padded[start : start + length]}*".removeprefix("* ").removesuffix(" *")
        for length in _NGRAM_LENGTHS
        for start in range(len(padded) - length + 1)
    ]


def _list_tokens(
    text: str, list_word_ngrams: Callable[[str], list[str]] | None
) -> list[str]:
    if not text:
        return [MISSING_TOKEN]
    text = normalize_text(text)
    words = split_text(text)
    tokens = [*words, *map(" ".join, pairwise(words))]
    if list_word_ngrams is None:
        tokens += [
            word[:_STEM_LENGTH] + "*"
            for word in words
            if len(word) >= _STEM_LENGTH and word.isalpha()
        ]
    else:
        # In a script without spaces, these n-grams span several words.
        for chunk in text.split():
            tokens += list_word_ngrams(chunk)
    return tokens


def make_vectorizer(token_kind: str, vocabulary: Sequence[str]) -> CountVectorizer:
    """Return a vectoriser that gives 1 for each distinct known token of a text."""
    list_word_ngrams = list_ngrams if token_kind == "characters" else None
    analyzer = partial(_list_tokens, list_word_ngrams=list_word_ngrams)
    return CountVectorizer(
        analyzer=analyzer, vocabulary=vocabulary, binary=True, dtype=np.float64
    ).fit([])


def fit_vocabulary(
    texts: Sequence[str], row_counts: np.ndarray, token_kind: str, max_tokens: int
) -> tuple[list[str], sparse.csr_array]:
    """Return the most frequent tokens, sorted, and their indicators in ``texts``.

    ``CountVectorizer.fit`` takes no row counts, and sorts all rare tokens too.
    """
    list_word_ngrams = cache(list_ngrams) if token_kind == "characters" else None
    token_ids: dict[str, int] = defaultdict(count().__next__)
    ids: list[int] = []
    starts = [0]
    for text in texts:
        ids += map(token_ids.__getitem__, set(_list_tokens(text, list_word_ngrams)))
        starts.append(len(ids))
    indicators = sparse.csr_array(
        (np.ones(len(ids)), ids, starts), shape=(len(texts), len(token_ids))
    )

    token_counts = row_counts @ indicators
    frequent_tokens = sorted(compress(token_ids, token_counts >= MIN_TOKEN_ROWS))
    frequent_ids = np.fromiter(map(token_ids.get, frequent_tokens), np.intp)
    ranking = np.argsort(-token_counts[frequent_ids], kind="stable")
    selected = np.sort(ranking[:max_tokens])
    vocabulary = [frequent_tokens[index] for index in selected.tolist()]
    return vocabulary, indicators[:, frequent_ids[selected]].sorted_indices()


def scale_to_unit_length(
    indicators: sparse.csr_array, token_weights: np.ndarray
) -> sparse.csr_array:
    """Return weighted indicators whose rows have the Euclidean norm 1, or are empty."""
    norms = np.sqrt(indicators @ np.square(token_weights, dtype=np.float64))
    row_norms = np.repeat(norms, np.diff(indicators.indptr))
    values = token_weights[indicators.indices] / row_norms
    return sparse.csr_array(
        (values, indicators.indices, indicators.indptr), shape=indicators.shape
    )
