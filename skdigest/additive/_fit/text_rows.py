"""Tokenise the text columns of the training rows, and assign those rows to folds."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skdigest._inputs import fit_vocabulary, read_texts
from skdigest.additive._fit.options import ColumnResolver, FitOptions
from skdigest.additive._fit.rows import TrainingRows
from skdigest.additive._fit.training import TrainingData, split_into_folds
from skdigest.additive._model.text import normalize_indicators

# Bounds on a term's size: its tokens, and those times the classes.
MAX_TOKENS = 30_000
MAX_SCORES = 2**19
# Pairs, stems and n-grams overlap their words, so their prior is narrower.
OVERLAPPING_TOKEN_SCALE = 0.6
# Equal texts are duplicates if they are this long, and at most this fraction of rows.
MIN_DUPLICATE_LENGTH = 40
MAX_DUPLICATE_FRACTION = 0.02


class TokenizedColumn(NamedTuple):
    """``matrix`` has each distinct text's normalised indicators of ``vocabulary``.

    ``text_indices`` gives each row's text, and ``is_unique`` marks the texts that would
    not repeat by chance. ``prior_scales`` is the relative size of each token's score.
    """

    vocabulary: list[str]
    matrix: sparse.csr_array
    prior_scales: np.ndarray
    text_indices: np.ndarray
    is_unique: np.ndarray


TextColumns = Mapping[int, TokenizedColumn]


def tokenize_columns(
    data: TrainingData, resolver: ColumnResolver, options: FitOptions
) -> TextColumns:
    """Tokenise the text columns, and the categories that may be better read as text."""
    features = resolver.features
    if not features.schema.text_columns:
        return {}
    constraints = resolver.read_term_constraints(options, range(len(features.names)))
    signs = resolver.read_settings("monotonic_cst", options.monotonic_cst)
    paired = {j for term in constraints.required if len(term) == 2 for j in term}
    n_classes = 1 if data.target.classes is None else len(data.target.classes)
    max_tokens = min(MAX_TOKENS, MAX_SCORES // n_classes)
    columns = {}
    for j in features.schema.text_columns:
        if j not in paired and not signs[j]:
            token_kind = features.get_format(j)["tokens"]
            columns[j] = _tokenize_column(data, j, token_kind, max_tokens)
        elif features.is_text(j):
            raise ValueError(
                f"Column {data.table.labels[j]!r} is text, so it cannot be in a pair "
                "or have monotonic_cst. Name it in categorical_features for that."
            )
    return columns


def _tokenize_column(
    data: TrainingData, index: int, token_kind: str, max_tokens: int
) -> TokenizedColumn:
    all_texts, row_indices = read_texts(data.table, index)
    used, text_indices, counts = np.unique(
        row_indices[data.row_mask], return_inverse=True, return_counts=True
    )
    texts = [all_texts[i] for i in used.tolist()]
    vocabulary, indicators = fit_vocabulary(texts, counts, token_kind, max_tokens)

    token_counts = counts @ indicators
    scales = 1 + np.log(counts.sum() / token_counts)
    is_overlapping = [" " in token or "*" in token for token in vocabulary]
    scales[np.array(is_overlapping, bool)] *= OVERLAPPING_TOKEN_SCALE
    if vocabulary:
        scales /= np.sqrt(np.average(scales**2, weights=token_counts))
    is_unique = np.fromiter(map(len, texts), int) >= MIN_DUPLICATE_LENGTH
    is_unique &= counts <= MAX_DUPLICATE_FRACTION * counts.sum()
    matrix = normalize_indicators(indicators)
    return TokenizedColumn(vocabulary, matrix, scales, text_indices, is_unique)


def split_text_rows(
    data: TrainingData,
    codes: np.ndarray,
    columns: TextColumns,
    shuffle: bool,
    rng: np.random.Generator,
) -> tuple[TrainingRows, TextColumns]:
    """Like ``split_into_folds``; also return the columns for the resulting rows.

    Rows are duplicates only if their texts agree, and copies of a text share a fold.
    """
    keys = np.column_stack([codes, np.arange(len(codes))])
    for j, column in columns.items():
        keys[:, j] = column.text_indices
    rows = split_into_folds(data, keys, shuffle, rng)
    source_rows = rows.codes[:, -1].astype(np.intp)
    columns = {
        j: column._replace(text_indices=column.text_indices[source_rows])
        for j, column in columns.items()
    }
    folds = rows.folds
    if shuffle and data.groups is None and not rows.is_thinned:
        for column in columns.values():
            _, first_rows, inverse = np.unique(
                column.text_indices, return_index=True, return_inverse=True
            )
            is_unique = column.is_unique[column.text_indices]
            folds = np.where(is_unique, folds[first_rows[inverse]], folds)
    return rows._replace(codes=codes[source_rows], folds=folds), columns
