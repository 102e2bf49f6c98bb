"""Turn documents into word counts."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import Estimator, atomic_fit
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    NONE,
    InstanceOf,
    IntegerRange,
    ListOf,
    resolve_auto,
)
from skdigest._inputs import Ragged, count_words, set_document_tags, tokenize_documents


class Vocabulary(TransformerMixin, Estimator):
    """Count the words of documents, in any script.

    A document is a string or a list of words, and a missing one is empty. X is any
    iterable of them, or a table of one column. A word is a run of letters, digits and
    combining marks, after Unicode's NFKC normalisation. In scripts without spaces,
    such as Chinese, Japanese and Thai, each character is a word. So is an emoji.

    Parameters
    ----------
    min_count : int or "auto", default=1
        Rarer words are left out. ``"auto"`` is 5, or 2 where that would lose more than
        a tenth of the text, as in a small or terse corpus.
    max_words : int, default=None
        The most words to keep, from the most frequent.
    stop_words : list of str, default=None
        Words to leave out.
    lowercase : bool, default=True
        Whether words are compared in lower case.
    tokenizer : callable, default=None
        Splits a string into words, in place of the rule above.

    Attributes
    ----------
    vocabulary_ : dict
        Each word's column. The most frequent comes first, and ties are alphabetical.
    counts_ : ndarray of shape (n_words,)
        How often each word occurred in training.

    Examples
    --------
    >>> from skdigest import Vocabulary
    >>> vocabulary = Vocabulary().fit(["To be, or not to be"])
    >>> vocabulary.vocabulary_
    {'be': 0, 'to': 1, 'not': 2, 'or': 3}
    >>> vocabulary.transform(["Not to do, not to say"]).toarray()
    array([[0, 2, 2, 0]])
    """

    _constraints = {
        "min_count": IntegerRange(1) | AUTO,
        "lowercase": BOOLEAN,
        "stop_words": ListOf(InstanceOf(str, "a string"))
        | InstanceOf(set | frozenset, "a set")
        | NONE,
    }

    def __init__(
        self,
        *,
        min_count: int | str = 1,
        max_words: int | None = None,
        stop_words: Any = None,
        lowercase: bool = True,
        tokenizer: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        self.min_count = min_count
        self.max_words = max_words
        self.stop_words = stop_words
        self.lowercase = lowercase
        self.tokenizer = tokenizer

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the words.

        Parameters
        ----------
        X : iterable of str or of lists of str
            The documents.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit_and_encode(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_array:
        """Learn the words and count them, reading X once.

        Parameters
        ----------
        X : iterable of str or of lists of str
            The documents.
        y : None, default=None
            Ignored.

        Returns
        -------
        sparse array of shape (n_documents, n_words)
            The counts.
        """
        return count_words(self._fit_and_encode(X), len(self.counts_))

    def transform(self, X: Any) -> sparse.csr_array:
        """Count the known words of each document.

        Parameters
        ----------
        X : iterable of str or of lists of str
            The documents.

        Returns
        -------
        sparse array of shape (n_documents, n_words)
            The columns follow ``vocabulary_``.
        """
        return count_words(to_word_ids(self, X), len(self.counts_))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the words, in the order of their columns.

        Parameters
        ----------
        input_features : None, default=None
            Ignored.

        Returns
        -------
        ndarray of str of shape (n_columns,)
            The names, in the order of the columns.
        """
        check_is_fitted(self)
        return np.array(list(self.vocabulary_), object)

    @atomic_fit
    def _fit_and_encode(self, X: Any) -> Ragged:
        """Fit, and return the documents as word ids."""
        words, corpus = tokenize_documents(X, self.lowercase, self.tokenizer)
        stop_words = self._normalize_stop_words(words)
        if (corpus.lengths <= 1).all() and any(" " in word for word in words):
            raise ValueError(
                "Every document of X is one word, and some have spaces. Pass "
                "strings, not lists of one string."
            )
        counts = np.bincount(corpus.values, minlength=len(words))
        has_many_rare_words = counts[counts < 5].sum() > counts.sum() / 10
        min_count = resolve_auto(self.min_count, 2 if has_many_rare_words else 5)
        frequent_ids = np.flatnonzero(counts >= min_count).tolist()
        retained_ids = [i for i in frequent_ids if words[i] not in stop_words]
        if not retained_ids:
            raise ValueError(
                f"The vocabulary is empty: of {len(words)} words, none is allowed "
                f"and occurs min_count={min_count} times."
            )
        alphabetical = np.array(sorted(retained_ids, key=words.__getitem__))
        by_count = alphabetical[np.argsort(-counts[alphabetical], kind="stable")]
        order = by_count[: self.max_words]
        self.vocabulary_ = {words[i]: rank for rank, i in enumerate(order.tolist())}
        self.counts_ = counts[order]
        return self._map_word_ids(words, corpus)

    def _normalize_stop_words(self, corpus_words: list[str]) -> set[str]:
        """Return ``stop_words`` as the tokeniser would produce them."""
        parameter = [] if self.stop_words is None else list(self.stop_words)
        stop_words = set(tokenize_documents([parameter], self.lowercase, None)[0])
        if self.tokenizer is None:  # "don't" is split in a document, so here too
            absent_words = stop_words.difference(corpus_words)
            text = " ".join(word for word in absent_words if " " not in word)
            stop_words.update(tokenize_documents([text], self.lowercase, None)[0])
        return stop_words

    def _map_word_ids(self, words: list[str], corpus: Ragged) -> Ragged:
        ids = np.array([self.vocabulary_.get(word, -1) for word in words], np.int32)
        return Ragged(ids[corpus.values], corpus.starts)

    def __sklearn_tags__(self) -> Tags:
        return set_document_tags(super().__sklearn_tags__())


# Other estimators use a vocabulary through these two, which keep the words' order.


def fit_vocabulary(X: Any, **parameters: Any) -> tuple[Vocabulary, Ragged]:
    """Fit a vocabulary, and return it with the documents as word ids."""
    vocabulary = Vocabulary(**parameters)
    return vocabulary, vocabulary._fit_and_encode(X)


def to_word_ids(vocabulary: Vocabulary, X: Any) -> Ragged:
    """Return each document's words by their columns; an unknown word is -1."""
    check_is_fitted(vocabulary)
    documents = tokenize_documents(X, vocabulary.lowercase, vocabulary.tokenizer)
    return vocabulary._map_word_ids(*documents)
