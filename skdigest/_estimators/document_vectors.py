"""Fitted word vectors, and the document vectors that are derived from them."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from skdigest._base.arrays import normalize_rows
from skdigest._inputs import count_words, read_weights, tokenize_documents
from skdigest.preprocessing.vocabulary import Vocabulary, to_word_ids

# A word of this relative frequency has half the weight (Arora, Liang and Ma, 2017).
HALF_WEIGHT_FREQUENCY = 1e-3
MAX_SCORED_PAIRS = 50_000
# An unknown word is compared, by character n-grams, with this many frequent words.
MAX_REFERENCE_WORDS = 20_000
NGRAM_RANGE = (3, 5)
# Similarities are raised to this power, so that one close word outweighs many others.
SIMILARITY_POWER = 3
_WORDS_PER_CHUNK = 2000


class NgramIndex(NamedTuple):
    """The character n-grams of the reference words, and those words' vectors."""

    vectorizer: TfidfVectorizer
    ngrams: sparse.csr_array  # (n_ngrams, n_reference_words)
    vectors: np.ndarray  # (n_reference_words, n_components)


@dataclass(frozen=True)
class WordVectors:
    """A row of ``embedding`` for each word of ``encoder``.

    With ``uses_character_ngrams``, a word without a vector gets one from similar words.
    """

    encoder: Vocabulary
    embedding: np.ndarray
    uses_character_ngrams: bool

    def transform(self, X: Any) -> np.ndarray:
        """Return each document's frequency-weighted mean vector, of unit norm."""
        encoder = self.encoder
        words, corpus = tokenize_documents(X, encoder.lowercase, encoder.tokenizer)
        ids = np.array([encoder.vocabulary_.get(word, -1) for word in words], int)
        vectors = self._get_weighted_vectors(ids) * (ids >= 0)[:, None]
        if self.uses_character_ngrams:
            unknown = np.flatnonzero((ids < 0) | ~self._has_vector[ids])
            for start in range(0, len(unknown), _WORDS_PER_CHUNK):
                chunk = unknown[start : start + _WORDS_PER_CHUNK]
                vectors[chunk] = self._estimate_vectors([words[i] for i in chunk])
        sums = count_words(corpus, len(words)) @ vectors
        n_zero_vectors = np.sum((corpus.lengths > 0) & ~sums.any(axis=1))
        if self.uses_character_ngrams and n_zero_vectors:
            warnings.warn(
                f"{n_zero_vectors} of {len(sums)} documents get a vector of zeros: "
                "their words have no character n-gram in common with the vocabulary.",
                stacklevel=4,
            )
        return normalize_rows(sums)

    def most_similar(self, word: str, n_words: int) -> list[tuple[str, float]]:
        """Return the words nearest to ``word``, each with its cosine similarity."""
        (word_id,) = to_word_ids(self.encoder, [[word]]).values
        if word_id < 0:
            raise ValueError(f"{word!r} is not in the vocabulary.")
        words = list(self.encoder.vocabulary_)
        unit_vectors = normalize_rows(self.embedding)
        cosines = unit_vectors @ unit_vectors[word_id]
        order = np.argsort(-cosines, kind="stable")
        return [
            (words[i], float(cosines[i])) for i in order[order != word_id][:n_words]
        ]

    def score(self, X: Any, sample_weight: Any) -> float:
        """Return the AUC of the cosine, for nearby words against shuffled pairs.

        An unknown word has a cosine of 0, so that vocabularies can be compared.
        """
        corpus = to_word_ids(self.encoder, X)
        n_tokens = len(corpus.values)
        rng = np.random.default_rng(0)
        n_pairs = min(MAX_SCORED_PAIRS, 2 * n_tokens + 100)
        left_indices = rng.integers(max(n_tokens, 1), size=n_pairs)
        right_indices = left_indices + rng.integers(1, 4, n_pairs)
        next_documents = corpus.starts.searchsorted(left_indices, "right")
        in_one_document = right_indices < np.append(corpus.starts, 0)[next_documents]
        if not in_one_document.any():
            raise ValueError(
                "No document of X has two words of the vocabulary, so there is "
                "nothing to score."
            )
        left = self._get_unit_vectors(corpus.values[left_indices[in_one_document]])
        right = self._get_unit_vectors(corpus.values[right_indices[in_one_document]])
        nearby_cosines = np.einsum("ij,ij->i", left, right)
        shuffled_cosines = np.einsum("ij,ij->i", left, np.roll(right, 1, axis=0))
        document_weights = read_weights(sample_weight, len(corpus))
        pair_weights = document_weights[next_documents[in_one_document] - 1]
        auc = roc_auc_score(
            np.repeat([1, 0], len(left)),
            np.append(nearby_cosines, shuffled_cosines),
            sample_weight=np.tile(pair_weights, 2),
        )
        return float(auc)

    def _get_unit_vectors(self, ids: np.ndarray) -> np.ndarray:
        """Return normalised vectors; zeros for the id -1."""
        return np.asarray(normalize_rows(self.embedding[ids]) * (ids >= 0)[:, None])

    def _get_weighted_vectors(self, ids: np.ndarray) -> np.ndarray:
        """Return vectors that are scaled by their smoothed inverse frequency."""
        counts = self.encoder.counts_
        damping = HALF_WEIGHT_FREQUENCY + counts[ids] / counts.sum()
        return np.asarray(self.embedding[ids] / damping[:, None])

    def _estimate_vectors(self, words: list[str]) -> np.ndarray:
        """Average the reference words' vectors, weighted by n-gram similarity."""
        index = self._ngram_index
        similarities = sparse.csr_array(
            index.vectorizer.transform(words) @ index.ngrams
        )
        weights = similarities.power(SIMILARITY_POWER)
        return np.asarray(
            weights @ index.vectors / weights.sum(axis=1).clip(1)[:, None]
        )

    @cached_property
    def _has_vector(self) -> np.ndarray:
        """A mask of the words; one without co-occurrences has only rounding error."""
        norms = np.linalg.norm(self.embedding, axis=1)
        return np.asarray(norms > 1e-4 * norms.max())

    @cached_property
    def _ngram_index(self) -> NgramIndex:
        ids = np.flatnonzero(self._has_vector)[:MAX_REFERENCE_WORDS]
        vectorizer = TfidfVectorizer(
            analyzer="char_wb", ngram_range=NGRAM_RANGE, strip_accents="unicode"
        )
        ngrams = vectorizer.fit_transform(self.encoder.get_feature_names_out()[ids])
        return NgramIndex(
            vectorizer, sparse.csr_array(ngrams.T), self._get_weighted_vectors(ids)
        )
