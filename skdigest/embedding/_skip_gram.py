"""Skip-gram with negative sampling (Mikolov et al., 2013)."""

import numpy as np

from skdigest._base.kernels import compile_vector_kernel

# A larger table approximates count^¾ more closely; this one takes 4 MB.
TABLE_SIZE = 2**20


def build_negative_table(counts: np.ndarray) -> np.ndarray:
    """Return word ids, each repeated in proportion to count^¾."""
    cumulative = np.cumsum(counts**0.75)
    size = max(TABLE_SIZE, 10 * len(counts))
    midpoints = (np.arange(size) + 0.5) * cumulative[-1] / size
    return cumulative.searchsorted(midpoints).astype(np.int32)


def compute_keep_probabilities(counts: np.ndarray, subsample: float) -> np.ndarray:
    """Return word2vec's probability of keeping each word; then 0, for the id -1."""
    ratios = subsample * counts.sum() / counts if subsample else np.ones(len(counts))
    return np.append(np.sqrt(ratios) + ratios, 0).astype(np.float32)


@compile_vector_kernel
def train_chunk(
    input_vectors: np.ndarray,
    output_vectors: np.ndarray,
    word_ids: np.ndarray,
    document_ids: np.ndarray,
    windows: np.ndarray,
    negatives: np.ndarray,
    learning_rate: float,
) -> None:
    """Run skip-gram's SGD with negative sampling over a chunk of words, in place.

    ``negatives`` has shape (n_words, n_negatives). All context words of a word use its
    row, so those output vectors stay in the CPU cache.
    """
    n_components = input_vectors.shape[1]
    n_targets = negatives.shape[1] + 1
    input_update = np.empty(n_components, np.float32)
    logits = np.empty(n_targets, np.float32)
    coefficients = np.empty(n_targets, np.float32)
    targets = np.empty(n_targets, np.int32)  # the centre word, then its negatives
    for i in range(len(word_ids)):
        targets[0] = word_ids[i]
        for t in range(1, n_targets):
            targets[t] = negatives[i, t - 1]
        for j in range(max(i - windows[i], 0), min(i + windows[i] + 1, len(word_ids))):
            if j == i or document_ids[j] != document_ids[i]:
                continue
            context = word_ids[j]
            for t in range(n_targets):
                target = targets[t]
                logit = np.float32(0)
                for d in range(n_components):
                    logit += input_vectors[context, d] * output_vectors[target, d]
                logits[t] = logit
            for t in range(n_targets):
                probability = np.float32(1) / (np.float32(1) + np.exp(-logits[t]))
                label = np.float32(t == 0)
                # A negative that equals the centre word is skipped.
                coefficients[t] = (
                    0
                    if t and targets[t] == word_ids[i]
                    else learning_rate * (label - probability)
                )
            for d in range(n_components):
                input_update[d] = 0
            for t in range(n_targets):
                target = targets[t]
                coefficient = coefficients[t]
                for d in range(n_components):
                    input_update[d] += coefficient * output_vectors[target, d]
                    output_vectors[target, d] += coefficient * input_vectors[context, d]
            for d in range(n_components):
                input_vectors[context, d] += input_update[d]
