"""Find the geographic names in a text."""

from collections import defaultdict
from typing import Any

import numpy as np

from skdigest._inputs import Table, tokenize_documents

COLUMNS = ("name", "longitude", "latitude")
MAX_NAME_WORDS = 5

# The longitude and latitude of each location that has a name.
Gazetteer = dict[str, list[list[float]]]


def read_gazetteer(gazetteer: Any) -> Gazetteer:
    """Return the points of each name, which is in lower case and single spaces."""
    table = Table(gazetteer)
    if table.is_frame and set(COLUMNS) <= set(table.labels):
        name_column, *point_columns = map(table.labels.index, COLUMNS)
    elif not table.is_frame and len(table.labels) == 3:
        name_column, *point_columns = range(3)
    else:
        raise ValueError(f"gazetteer must be a table with the columns {COLUMNS}.")
    points = table.read_numbers(point_columns, "A gazetteer has degrees as numbers.")
    if (np.abs(points[:, 1]) > 90).any():
        raise ValueError("gazetteer has latitudes beyond 90. Are they longitudes?")

    values, name_indices = table.factorize_column(name_column)
    names = [" ".join(words) for words in _split_words(values)]
    points_by_name = defaultdict(list)
    for index, point in zip(name_indices.tolist(), points.tolist(), strict=True):
        if names[index] and not np.isnan(point).any():
            points_by_name[names[index]].append(point)
    return dict(points_by_name)


def find_mentions(texts: Any, gazetteer: Gazetteer) -> list[list[np.ndarray]]:
    """Return, for each text, the candidate points of each name in it."""
    return [
        [np.array(gazetteer[name]) for name in sorted(_match_names(words, gazetteer))]
        for words in _split_words(texts)
    ]


def _match_names(words: list[str], gazetteer: Gazetteer) -> set[str]:
    """Return the names among ``words``, by greedy longest match."""
    names = set()
    start = 0
    while start < len(words):
        for end in range(min(start + MAX_NAME_WORDS, len(words)), start, -1):
            candidate = " ".join(words[start:end])
            if candidate in gazetteer:
                names.add(candidate)
                break
        start = end  # the next word, if nothing matched
    return names


def _split_words(texts: Any) -> list[list[str]]:
    words, corpus = tokenize_documents(texts, lowercase=True, tokenizer=None)
    documents = np.split(corpus.values, corpus.starts[1:-1])
    return [[words[i] for i in document.tolist()] for document in documents]
