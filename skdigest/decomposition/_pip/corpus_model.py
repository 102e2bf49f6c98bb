"""The selector's model of documents: word vectors from a co-occurrence matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._estimators.document_vectors import WordVectors
from skdigest._inputs import Ragged
from skdigest.decomposition._lanczos import (
    MAX_EXACT_SIZE,
    compute_exact_eigenpairs,
    estimate_eigenpairs,
)
from skdigest.decomposition._pip.centered_matrix import normalize_signs
from skdigest.decomposition._pip.dimension import DimensionRule, DimensionSelection
from skdigest.decomposition._pip.spectrum import RELATIVE_PRECISION
from skdigest.preprocessing.vocabulary import Vocabulary


@dataclass(frozen=True)
class CorpusModel(WordVectors):
    """Word vectors, with the selection of their dimension."""

    selection: DimensionSelection

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild the model from the estimator's fitted attributes."""
        selection = from_fitted_attributes(DimensionSelection, state)
        return cls(
            state["encoder_"],
            state["embedding_"],
            state["uses_character_ngrams_"],
            selection,
        )

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, other than those of the vocabulary."""
        return {"embedding_": self.embedding} | to_fitted_attributes(self.selection)


def fit_corpus(
    corpus: Ragged,
    encoder: Vocabulary,
    *,
    signal: str,
    window: int,
    rule: DimensionRule,
    noise_level: float | None,
) -> CorpusModel:
    """Factorise the ``signal`` matrix of a corpus of ``encoder``'s word ids."""
    # Imported here, as loading numba takes longer than fitting a table.
    from skdigest.decomposition._pip.cooccurrence import compute_signal_matrix

    n_words = len(encoder.vocabulary_)
    matrix, estimated_level = compute_signal_matrix(corpus, n_words, signal, window)
    embedding, selection = factorize_signal_matrix(
        matrix, noise_level or estimated_level, rule
    )
    return CorpusModel(
        encoder, embedding, uses_character_ngrams=True, selection=selection
    )


def factorize_signal_matrix(
    matrix: np.ndarray, noise_level: float, rule: DimensionRule
) -> tuple[np.ndarray, DimensionSelection]:
    """Return float32 word vectors, shape (n_words, n_components), and the selection."""
    n_words = len(matrix)
    noise_level = max(noise_level, RELATIVE_PRECISION)

    def make_selection(eigenvalues: np.ndarray) -> DimensionSelection:
        # Soft thresholding at the largest singular value of the noise.
        spectrum = (eigenvalues - 2 * noise_level * n_words**0.5).clip(0)
        shape = (n_words, n_words)
        return rule.select_dimension(eigenvalues, spectrum, noise_level, shape)

    def select_rank(eigenvalues: np.ndarray) -> int:
        return make_selection(eigenvalues).n_components

    if n_words <= MAX_EXACT_SIZE:
        eigenvalues, eigenvectors = compute_exact_eigenpairs(matrix, select_rank)
    else:
        eigenvalues, eigenvectors = estimate_eigenpairs(
            matrix.__matmul__, n_words, select_rank, np.float32
        )
    rank = eigenvectors.shape[1]
    embedding = normalize_signs(eigenvectors.T).T * eigenvalues[:rank] ** rule.alpha
    return np.ascontiguousarray(embedding, np.float32), make_selection(eigenvalues)
