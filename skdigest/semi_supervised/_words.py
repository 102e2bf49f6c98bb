"""The TF-IDF vectors of a table's text columns, in which the word graph is built."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from skdigest._inputs import (
    Schema,
    Table,
    make_vectorizer,
    read_texts,
    scale_to_unit_length,
)


def compute_word_vectors(
    table: Table, schema: Schema, rows: np.ndarray
) -> sparse.csr_array | None:
    """Return unit vectors of ``rows`` in the fitted vocabulary; None without text."""
    blocks = []
    for column, projection in schema.text_projections.items():
        texts, text_indices = read_texts(table, column)
        vectorizer = make_vectorizer(
            projection["token_kind"], vocabulary=projection["vocabulary"]
        )
        indicators = vectorizer.transform([texts[i] for i in text_indices[rows]])
        # Word pairs link texts of one phrasing, and cost 5 points of accuracy.
        is_single = np.array([" " not in token for token in projection["vocabulary"]])
        indicators = sparse.csr_array(indicators)[:, np.flatnonzero(is_single)]
        blocks.append(scale_to_unit_length(indicators, projection["idf"][is_single]))
    if not blocks:
        return None
    return sparse.csr_array(normalize(sparse.hstack(blocks, format="csr")))
