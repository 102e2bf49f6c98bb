"""Latent semantic analysis: a text column as a few dense components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.utils.extmath import randomized_svd

from skdigest._inputs.documents import normalize_text, split_text
from skdigest._inputs.tokens import (
    MISSING_TOKEN,
    fit_vocabulary,
    make_vectorizer,
    scale_to_unit_length,
)

# The default number of components of a text column.
TEXT_COMPONENTS = 64
# With more, their noise outweighs the measures of novelty in a distance.
NOVELTY_COMPONENTS = 16
# A bound on a model's size: a projection takes up to 2.5 MB.
MAX_TOKENS = 10_000
# More components would fit the noise of a small table.
MIN_ROWS_PER_COMPONENT = 5
# Rows have unit length, so a smaller standard deviation is rounding error.
_MIN_COMPONENT_SCALE = 1e-5


@dataclass(frozen=True)
class TextProjection:
    """Maps a text's TF-IDF vector to components; ``loadings`` has a row per token.

    An unfamiliar text has small components, which is near the centre of the training
    rows. With ``measures_novelty`` they have unit length, and are followed by their
    original length and by the mean IDF of the text's words.
    """

    token_kind: str
    vocabulary: list[str]
    idf: np.ndarray
    loadings: np.ndarray
    measures_novelty: bool = False

    @property
    def n_components(self) -> int:
        """The number of outputs."""
        return int(self.loadings.shape[1]) + 2 * self.measures_novelty

    def project_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return shape (n_texts, n_components); 0 for a text without a known token."""
        indicators = sparse.csr_array(self._vectorizer.transform(texts))
        tfidf = scale_to_unit_length(indicators, self.idf)
        components = np.asarray(tfidf @ self._float64_loadings)
        if not self.measures_novelty:
            return components
        lengths = np.linalg.norm(components, axis=1, keepdims=True)
        mean_idf = list(map(self._compute_mean_idf, texts))
        return np.column_stack([components / lengths.clip(1e-12), lengths, mean_idf])

    def _compute_mean_idf(self, text: str) -> float:
        """Return the mean over the distinct words; an unknown one is the rarest."""
        words = dict.fromkeys(split_text(normalize_text(text))) or [MISSING_TOKEN]
        indices = [self._vectorizer.vocabulary_.get(word, -1) for word in words]
        return float(self._padded_idf[indices].mean())

    @cached_property
    def _padded_idf(self) -> np.ndarray:
        # One more than the maximum stands for a third of the rarest token's rows.
        return np.append(self.idf, self.idf.max() + 1).astype(np.float64)

    @cached_property
    def _vectorizer(self) -> Any:
        return make_vectorizer(self.token_kind, self.vocabulary)

    @cached_property
    def _float64_loadings(self) -> np.ndarray:
        return np.ascontiguousarray(self.loadings, np.float64)


def fit_text_projection(
    texts: Sequence[str], token_kind: str, max_components: int
) -> dict[str, Any] | None:
    """Return the fields of a ``TextProjection``; None if all rows have equal tokens."""
    vocabulary, indicators = fit_vocabulary(
        texts, np.ones(len(texts)), token_kind, MAX_TOKENS
    )
    if not vocabulary:
        return None
    idf = TfidfTransformer().fit(indicators).idf_.astype(np.float32)
    tfidf = scale_to_unit_length(indicators, idf)
    n_components = min(
        max_components, len(vocabulary), len(texts) // MIN_ROWS_PER_COMPONENT
    )
    _, _, axes = randomized_svd(tfidf, n_components, n_iter=4, random_state=0)
    is_varying = (tfidf @ axes.T).std(axis=0) > _MIN_COMPONENT_SCALE
    if not is_varying.any():
        return None
    return {
        "token_kind": token_kind,
        "vocabulary": vocabulary,
        "idf": idf,
        "loadings": np.ascontiguousarray(axes[is_varying].T, np.float32),
    }


def decorrelate_components(
    projection: dict[str, Any], texts: Sequence[str], row_indices: np.ndarray
) -> dict[str, Any]:
    """Rotate a projection to the principal axes of the rows ``texts[row_indices]``.

    The TF-IDF vectors are not centred, so the others nearly determine the first
    component, which a factor model would take for a factor.
    """
    components = TextProjection(**projection).project_texts(texts)[row_indices]
    components -= components.mean(axis=0)
    variances, axes = np.linalg.eigh(components.T @ components / len(components))
    varying_axes = axes[:, variances > _MIN_COMPONENT_SCALE**2][:, ::-1]
    loadings = projection["loadings"] @ varying_axes
    return projection | {"loadings": np.ascontiguousarray(loadings, np.float32)}
