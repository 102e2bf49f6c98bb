"""The base of the models that give each word a vector."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import Estimator
from skdigest._estimators._migrations import migrate_word_vectors
from skdigest._estimators.document_vectors import WordVectors
from skdigest._inputs import Ragged
from skdigest.preprocessing.vocabulary import fit_vocabulary

_NOT_FITTED_ON_TEXT = "This %(name)s has not been fitted on documents."


class BaseWordVectorEstimator(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator
):
    """Owns an ``encoder_`` of documents, and an ``embedding_`` with a row per word."""

    window: int
    min_count: int | str
    max_words: int | None
    tokenizer: Any
    embedding_: np.ndarray

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and transform the same input, which may be an iterator.

        Parameters
        ----------
        X : documents, or for the selector a table
            The training data.
        y : None, default=None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            What ``transform`` gives.
        """
        X = list(X) if isinstance(X, Iterator) else X
        return self.fit(X).transform(X)

    def most_similar(self, word: str, n_words: int = 10) -> list[tuple[str, float]]:
        """Return the words nearest to one, each with its cosine.

        Parameters
        ----------
        word : str
            A word of ``vocabulary_``.
        n_words : int, default=10
            How many to return.

        Returns
        -------
        list of (str, float)
            The nearest first.
        """
        return self._word_vectors.most_similar(word, n_words)

    def save_word2vec(self, path: str | Path) -> None:
        """Write the vectors in word2vec's text format, as UTF-8.

        Parameters
        ----------
        path : str or path
            The file, which is replaced if it exists.
        """
        check_is_fitted(self, "embedding_", msg=_NOT_FITTED_ON_TEXT)
        words_with_spaces = [
            word for word in self.vocabulary_ if word.split() != [word]
        ]
        if words_with_spaces:
            raise ValueError(
                "word2vec's text format cannot hold spaces in words, as in "
                f"{words_with_spaces[0]!r}. Use a tokenizer that replaces them."
            )
        n_words, width = self.embedding_.shape
        line = "%s" + " %.9g" * width + "\n"
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            file.write(f"{n_words} {width}\n")
            for word, vector in zip(self.vocabulary_, self.embedding_, strict=True):
                file.write(line % (word, *vector.tolist()))

    @property
    def vocabulary_(self) -> dict[str, int]:
        """Each word's row in ``embedding_``."""
        return self.encoder_.vocabulary_

    def _fit_vocabulary(self, X: Any) -> Ragged:
        self.encoder_, corpus = fit_vocabulary(
            X,
            min_count=self.min_count,
            max_words=self.max_words,
            tokenizer=self.tokenizer,
        )
        self.uses_character_ngrams_ = True
        if len(self.vocabulary_) < 2:
            raise ValueError("Word vectors need two or more words. Lower min_count.")
        if not _has_neighbors(corpus, self.window):
            raise ValueError(
                "No document has two words of the vocabulary near each other."
            )
        return corpus

    @property
    def _word_vectors(self) -> WordVectors:
        check_is_fitted(self, "embedding_", msg=_NOT_FITTED_ON_TEXT)
        return self._get_cached(
            lambda: WordVectors(
                self.encoder_, self.embedding_, self.uses_character_ngrams_
            ),
            "words",
        )

    def _migrate(self, version: int) -> None:
        migrate_word_vectors(self.__dict__, version)


def _has_neighbors(corpus: Ragged, window: int) -> bool:
    """Return whether a document has two known words at most ``window`` apart."""
    indices = np.flatnonzero(corpus.values >= 0)
    starts_document = np.zeros(len(indices) + 1, bool)
    starts_document[indices.searchsorted(corpus.starts)] = True
    return bool(((np.diff(indices) <= window) & ~starts_document[1:-1]).any())
