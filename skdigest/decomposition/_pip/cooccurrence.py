"""The co-occurrence matrices that word embeddings factorise, and their noise."""

import numpy as np

from skdigest._base.kernels import compile_kernel
from skdigest._base.memory import measure_available_memory
from skdigest._inputs import Ragged

SIGNALS = ("word2vec", "glove", "lsa")
# The kernels take a signal's index.
GLOVE = SIGNALS.index("glove")
LSA = SIGNALS.index("lsa")
# Consecutive chunks of words alternate between two halves of the corpus. Longer chunks
# make the halves more independent, but less similar in topic.
MAX_CHUNK_LENGTH = 1000
# Two matrices of 4-byte counts, and a margin for the decomposition.
BYTES_PER_PAIR = 10


def compute_signal_matrix(
    corpus: Ragged, n_words: int, signal: str, window: int
) -> tuple[np.ndarray, float]:
    """Return the symmetric float32 signal matrix, and its noise level.

    The noise level is std(M₁ − M₂) / 2, for the matrices of two halves of the corpus.
    """
    _check_available_memory(n_words)
    first_counts = np.zeros((n_words, n_words), np.uint32)
    second_counts = np.zeros((n_words, n_words), np.uint32)
    chunk_length = int(np.clip(len(corpus.values) // 100, 1, MAX_CHUNK_LENGTH))
    row_sums = _count_pairs(
        corpus.values, corpus.starts, window, chunk_length, first_counts, second_counts
    )
    matrix = first_counts.view(np.float32)  # overwrites the counts, to save memory
    variance = _fill_signal_matrix(
        first_counts, second_counts, row_sums, SIGNALS.index(signal), matrix
    )
    return matrix, float(np.sqrt(max(variance, 0)) / 2)


def _check_available_memory(n_words: int) -> None:
    required_bytes = BYTES_PER_PAIR * n_words**2
    available_bytes = measure_available_memory()
    if required_bytes > available_bytes:
        max_words = int((available_bytes / BYTES_PER_PAIR) ** 0.5)
        raise ValueError(
            f"A vocabulary of {n_words:,} words needs {required_bytes / 1e9:.1f} GB, "
            f"and {available_bytes / 1e9:.1f} GB is available. "
            f"Set max_words={max_words} or less."
        )


@compile_kernel
def _count_pairs(
    word_ids: np.ndarray,
    starts: np.ndarray,
    window: int,
    chunk_length: int,
    first_counts: np.ndarray,
    second_counts: np.ndarray,
) -> np.ndarray:
    """Add each half's co-occurrences to its counts; return row sums (2, n_words)."""
    row_sums = np.zeros((2, len(first_counts)))
    for document in range(len(starts) - 1):
        start = starts[document]
        end = starts[document + 1]
        for i in range(start, end):
            if word_ids[i] < 0:
                continue
            chunk_start = i - i % chunk_length
            center_half = i // chunk_length % 2
            for j in range(max(i - window, start), min(i + window + 1, end)):
                if j == i or word_ids[j] < 0:
                    continue
                # The earlier word determines the half, so both counts are symmetric.
                half = center_half if j >= chunk_start else j // chunk_length % 2
                if half:
                    second_counts[word_ids[i], word_ids[j]] += 1
                else:
                    first_counts[word_ids[i], word_ids[j]] += 1
                row_sums[half, word_ids[i]] += 1
    return row_sums


@compile_kernel
def _fill_signal_matrix(
    first_counts: np.ndarray,
    second_counts: np.ndarray,
    row_sums: np.ndarray,
    signal: int,
    out: np.ndarray,
) -> float:
    """Write the signal of the summed counts to ``out``; return var(M₁ − M₂)."""
    # For each half and for both: a product of two entries is a pair's expected count.
    margins = np.vstack((row_sums, row_sums[:1] + row_sums[1:]))
    for row in margins:
        row /= np.sqrt(max(row.sum(), 1))
    difference_sum = 0.0
    square_sum = 0.0
    for i in range(len(out)):
        for j in range(len(out)):
            first_count = float(first_counts[i, j])
            second_count = float(second_counts[i, j])
            count = first_count + second_count
            if count == 0:
                continue
            first = _weight_count(first_count, margins[0, i] * margins[0, j], signal)
            second = _weight_count(second_count, margins[1, i] * margins[1, j], signal)
            difference = first - second
            difference_sum += difference
            square_sum += difference * difference
            out[i, j] = _weight_count(count, margins[2, i] * margins[2, j], signal)
    return square_sum / out.size - (difference_sum / out.size) ** 2


@compile_kernel
def _weight_count(count: float, expected_count: float, signal: int) -> float:
    """Return PMI, log(1 + count) or positive PMI; 0 for a pair that never occurs."""
    if count == 0 or (signal == LSA and count <= expected_count):
        return 0.0
    if signal == GLOVE:
        return float(np.log(1 + count))
    return float(np.log(count / expected_count))
