"""The term of a text column: a score for each token.

Its table has the layout of a categorical term whose levels are the tokens. Bin 0 is the
token of a missing cell, and the last bin is a constant that centres the term. A row's
contribution is that constant, plus the sum of the scores of its distinct known tokens,
divided by the square root of their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skdigest._inputs import MISSING_TOKEN, make_vectorizer, scale_to_unit_length

CONSTANT_LABEL = "(every row)"
# The number of tokens that explain one row.
N_LISTED_TOKENS = 5


def normalize_indicators(indicators: Any) -> sparse.csr_array:
    """Divide each row of token indicators by the square root of its sum."""
    weights = np.ones(indicators.shape[1])
    return scale_to_unit_length(sparse.csr_array(indicators), weights)


def rank_tokens(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the tokens' indices, from the largest mean squared effect."""
    squares = np.square(scores).reshape(len(scores), -1).sum(axis=1)
    return np.argsort(-squares * weights, kind="stable")


@dataclass(frozen=True)
class TextScorer:
    """Applies a text term's ``scores``, shape (len(vocabulary) + 2, n_outputs)."""

    token_kind: str
    vocabulary: list[str]
    scores: np.ndarray

    def score_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return the contributions, shape (n_texts, n_outputs)."""
        return np.asarray(
            self._vectorize_texts(texts) @ self.scores[:-1] + self.scores[-1]
        )

    def list_top_tokens(
        self, texts: Sequence[str], output: int, sign: float
    ) -> list[str]:
        """Return each text's tokens that raise ``sign`` times an output most."""
        rows = self._vectorize_texts(texts)
        listings = []
        for indices in np.split(rows.indices, rows.indptr[1:])[:-1]:
            effects = sign * self.scores[indices, output]
            order = np.argsort(-effects, kind="stable")[:N_LISTED_TOKENS]
            top_indices = indices[order[effects[order] > 0]].tolist()
            listings.append(", ".join(self._tokens[index] for index in top_indices))
        return listings

    def _vectorize_texts(self, texts: Sequence[str]) -> sparse.csr_array:
        return normalize_indicators(self._vectorizer.transform(texts))

    @cached_property
    def _tokens(self) -> list[str]:
        return [MISSING_TOKEN, *self.vocabulary]

    @cached_property
    def _vectorizer(self) -> Any:
        return make_vectorizer(self.token_kind, self._tokens)
