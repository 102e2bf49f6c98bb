"""The LDA model: variational inference of topic proportions, and EM for the topics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import digamma, gammaln

from skdigest._base.kernels import compile_vector_kernel
from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes

# Updates of a document in an EM iteration; few, as each resumes from the previous one.
MAX_TRAINING_UPDATES = 4
# As ``max_doc_update_iter`` in scikit-learn's LatentDirichletAllocation.
MAX_INFERENCE_UPDATES = 100


@dataclass(frozen=True)
class LDAModel:
    """Fitted topics and priors. ``MomentLDA`` documents the fields."""

    components: np.ndarray  # (n_topics, n_words)
    doc_topic_prior: float
    topic_word_prior: float
    n_iter: int

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild the model from the estimator's fitted attributes."""
        return from_fitted_attributes(cls, state)

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        return to_fitted_attributes(self)

    def infer_posteriors(self, counts: sparse.csr_array) -> np.ndarray:
        """Return the Dirichlet posterior parameters, shape (n_documents, n_topics)."""
        doc_topic = _initialize_doc_topic(counts, len(self.components))
        _run_e_step(
            *_get_csr_arrays(counts),
            self._word_probabilities,
            float(self.doc_topic_prior),
            MAX_INFERENCE_UPDATES,
            doc_topic,
            np.empty((0, 0)),
        )
        return np.asarray(doc_topic + self.doc_topic_prior)

    def compute_lower_bounds(self, counts: sparse.csr_array) -> np.ndarray:
        """Return each document's variational lower bound on the log-likelihood."""
        prior = self.doc_topic_prior
        posteriors = self.infer_posteriors(counts)
        totals = posteriors.sum(axis=1)
        expected_logs = digamma(posteriors) - digamma(totals[:, None])
        word_terms = _compute_log_likelihoods(
            *_get_csr_arrays(counts), self._word_probabilities, np.exp(expected_logs)
        )
        topic_terms = (
            (prior - posteriors) * expected_logs + gammaln(posteriors) - gammaln(prior)
        )
        normalizers = gammaln(prior * posteriors.shape[1]) - gammaln(totals)
        return np.asarray(word_terms + topic_terms.sum(axis=1) + normalizers)

    @cached_property
    def _word_probabilities(self) -> np.ndarray:
        """p(word | topic), shape (n_words, n_topics)."""
        return np.ascontiguousarray(self.components.T / self.components.sum(axis=1))


def fit_variational_em(
    counts: sparse.csr_array,
    initial_topics: np.ndarray,
    *,
    doc_topic_prior: float,
    topic_word_prior: float,
    n_iter: int,
    update_progress: Callable[[], object],
) -> LDAModel:
    """Refine word distributions of shape (n_topics, n_words) by ``n_iter`` EM steps."""
    n_topics = len(initial_topics)
    word_topic = np.ascontiguousarray(initial_topics.T) * counts.sum() / n_topics
    doc_topic = _initialize_doc_topic(counts, n_topics)
    for _ in range(n_iter):
        smoothed = word_topic + topic_word_prior
        word_topic = np.zeros_like(word_topic)
        _run_e_step(
            *_get_csr_arrays(counts),
            smoothed / smoothed.sum(axis=0),
            float(doc_topic_prior),
            MAX_TRAINING_UPDATES,
            doc_topic,
            word_topic,
        )
        update_progress()
    order = np.argsort(-word_topic.sum(axis=0), kind="stable")
    components = word_topic.T[order] + topic_word_prior
    return LDAModel(components, doc_topic_prior, topic_word_prior, n_iter)


def _initialize_doc_topic(counts: sparse.csr_array, n_topics: int) -> np.ndarray:
    return np.outer(counts.sum(axis=1) + n_topics, np.full(n_topics, 1 / n_topics))


def _get_csr_arrays(
    counts: sparse.csr_array,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return indptr, indices and data in fixed types, so kernels compile only once."""
    return (
        counts.indptr.astype(np.int64),
        counts.indices.astype(np.int32),
        np.array(counts.data),
    )


@compile_vector_kernel
def _run_e_step(
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    word_probabilities: np.ndarray,
    prior: float,
    max_updates: int,
    doc_topic: np.ndarray,
    word_topic: np.ndarray,
) -> None:
    """Update in place the expected counts ``doc_topic``, shape (n_documents, n_topics).

    Unless ``word_topic`` is empty, add to it those of shape (n_words, n_topics).
    """
    n_topics = word_probabilities.shape[1]
    weights = np.empty(n_topics)
    ratio_sums = np.empty(n_topics)
    for document in range(len(doc_topic)):
        for _ in range(max_updates):
            for k in range(n_topics):
                weights[k] = _compute_exp_digamma(doc_topic[document, k] + prior)
                ratio_sums[k] = 0
            for entry in range(starts[document], starts[document + 1]):
                word = words[entry]
                probability = 1e-300
                for k in range(n_topics):
                    probability += weights[k] * word_probabilities[word, k]
                ratio = counts[entry] / probability
                for k in range(n_topics):
                    ratio_sums[k] += ratio * word_probabilities[word, k]
            change = 0.0
            length = 0.0
            for k in range(n_topics):
                change += abs(weights[k] * ratio_sums[k] - doc_topic[document, k])
                doc_topic[document, k] = weights[k] * ratio_sums[k]
                length += doc_topic[document, k]
            if change <= 1e-3 * length:
                break
        if not len(word_topic):
            continue
        for entry in range(starts[document], starts[document + 1]):
            word = words[entry]
            probability = 1e-300
            for k in range(n_topics):
                probability += weights[k] * word_probabilities[word, k]
            ratio = counts[entry] / probability
            for k in range(n_topics):
                word_topic[word, k] += ratio * weights[k] * word_probabilities[word, k]


@compile_vector_kernel
def _compute_exp_digamma(x: float) -> float:
    """Return exp(ψ(x)), by the recurrence and then the asymptotic series."""
    shift = 0.0
    while x < 4:
        shift += 1 / x
        x += 1
    y = x - 0.5
    series = y + 1 / (24 * y) - 37 / (5760 * y**3)
    return series * (np.exp(-shift) if shift else 1.0)


@compile_vector_kernel
def _compute_log_likelihoods(
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    word_probabilities: np.ndarray,
    proportions: np.ndarray,
) -> np.ndarray:
    """Return each document's Σ count·log p(word | its topic proportions)."""
    log_likelihoods = np.zeros(len(proportions))
    for document in range(len(proportions)):
        for entry in range(starts[document], starts[document + 1]):
            word = words[entry]
            probability = 0.0
            for k in range(word_probabilities.shape[1]):
                probability += proportions[document, k] * word_probabilities[word, k]
            log_likelihoods[document] += counts[entry] * np.log(probability)
    return log_likelihoods
