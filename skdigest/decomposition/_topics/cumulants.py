"""Topics from the second and third cumulants of counts: discrete ICA."""

import numpy as np
from scipy import sparse

from skdigest._base.kernels import compile_vector_kernel
from skdigest.decomposition._lanczos import (
    compute_exact_eigenpairs,
    estimate_eigenpairs,
)

# A time bound on the Jacobi sweeps.
MAX_SWEEPS = 30
# The sweeps have converged once the sine of every rotation is below this.
SINE_TOLERANCE = 1e-6
# A time bound: a full eigendecomposition is cubic in the number of words.
MAX_EXACT_WORDS = 300
# A document with a larger fraction of a direction's variance is an outlier.
MAX_LEVERAGE = 0.1
# A time bound: each round of outlier removal repeats the whitening.
MAX_TRIMMING_ROUNDS = 3


def estimate_topics(counts: sparse.csr_array, n_topics: int) -> np.ndarray:
    """Return word distributions as rows; fewer than ``n_topics`` at a lower rank."""
    whitening, unwhitening = _fit_whitening(counts, n_topics)
    # A document that repeats a few words many times would otherwise become a topic.
    for _ in range(MAX_TRIMMING_ROUNDS):
        whitened = counts @ whitening.T
        n_documents = len(whitened)
        squared_norms = np.square(whitened - whitened.mean(axis=0)).sum(axis=1)
        is_outlier = squared_norms > max(MAX_LEVERAGE * n_documents, 20 * n_topics)
        if not 0 < is_outlier.sum() < n_documents / 10:
            break
        counts = counts[~is_outlier]
        whitening, unwhitening = _fit_whitening(counts, n_topics)
    if not len(whitening):
        return whitening
    rotation = diagonalize_jointly(compute_cumulant_slices(counts, whitening))
    topics = rotation.T @ unwhitening
    # The sign of a topic is arbitrary; select the one with more positive mass.
    signed_squares = (topics * np.abs(topics)).sum(axis=1)
    topics *= np.where(signed_squares < 0, -1, 1)[:, None]
    topics = topics.clip(0)
    return np.asarray(topics / topics.sum(axis=1, keepdims=True))


def _multiply_covariance(counts: sparse.csr_array, vectors: np.ndarray) -> np.ndarray:
    """Return ``cov(counts) @ vectors``, without forming the covariance."""
    projected = counts @ vectors
    centered = projected - projected.mean(axis=0)
    return np.asarray(counts.T @ centered / (len(centered) - 1))


def _fit_whitening(
    counts: sparse.csr_array, n_topics: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return W and W·S, shape (rank, n_words), where W·S·Wᵀ = I.

    S is the covariance of the counts, minus the diagonal matrix of their means.
    """
    mean = counts.mean(axis=0)[:, None]
    n_words = len(mean)
    # In units of each word's Poisson noise, no word's sampling error dominates.
    noise_std = np.sqrt(mean + mean.mean())

    def multiply_shifted(vectors: np.ndarray) -> np.ndarray:
        # Adding the identity makes all eigenvalues positive, so the largest come first.
        scaled = vectors / noise_std
        product = _multiply_covariance(counts, scaled) - mean * scaled
        return np.asarray(product / noise_std + vectors)

    if n_words <= max(MAX_EXACT_WORDS, 3 * n_topics):
        shifted_eigenvalues, axes = compute_exact_eigenpairs(
            multiply_shifted(np.eye(n_words)), select_rank=lambda _: n_topics
        )
    else:
        shifted_eigenvalues, axes = estimate_eigenpairs(
            multiply_shifted, n_words, select_rank=lambda _: n_topics
        )
    eigenvalues = shifted_eigenvalues[: axes.shape[1]] - 1
    is_positive = eigenvalues > 1e-9
    roots = np.sqrt(eigenvalues[is_positive])
    axes = axes[:, is_positive]
    return (axes / noise_std / roots).T, (axes * noise_std * roots).T


def compute_cumulant_slices(
    counts: sparse.csr_array, whitening: np.ndarray
) -> np.ndarray:
    """Return W·T(v)·Wᵀ for each row v of W, stacked along the last axis.

    T(v) is the third cumulant of the topic intensities' words, contracted with v.
    """
    n_documents = counts.shape[0]
    mean = counts.mean(axis=0)
    whitened = counts @ whitening.T - whitening @ mean
    covariances = _multiply_covariance(counts, whitening.T)
    normalizer = n_documents / (n_documents - 1) / (n_documents - 2)
    slices = []
    for k, direction in enumerate(whitening):
        third_moment = normalizer * whitened.T * whitened[:, k] @ whitened
        # The other terms remove the Poisson noise.
        cross_term = whitening * direction @ covariances
        diagonal = 2 * direction * mean - covariances[:, k]
        diagonal_term = whitening * diagonal @ whitening.T
        slices.append(third_moment + diagonal_term - cross_term - cross_term.T)
    return np.stack(slices, axis=2)


@compile_vector_kernel
def diagonalize_jointly(slices: np.ndarray) -> np.ndarray:
    """Rotate symmetric slices towards diagonal, in place; return the rotation.

    These are the Jacobi rotations of Cardoso and Souloumiac (1996).
    """
    size = len(slices)
    rotation = np.eye(size)
    for _ in range(MAX_SWEEPS):
        max_sine = 0.0
        for p in range(size):
            for q in range(p + 1, size):
                diagonal = slices[p, p] - slices[q, q]
                off_diagonal = 2 * slices[p, q]
                numerator = 2 * (diagonal * off_diagonal).sum()
                denominator = (diagonal * diagonal - off_diagonal * off_diagonal).sum()
                angle = np.arctan2(numerator, denominator) / 4
                cosine = np.cos(angle)
                sine = np.sin(angle)
                max_sine = max(max_sine, abs(sine))
                for i in range(size):
                    _apply_givens_rotation(slices[i, p], slices[i, q], cosine, sine)
                for i in range(size):
                    _apply_givens_rotation(slices[p, i], slices[q, i], cosine, sine)
                _apply_givens_rotation(rotation[p], rotation[q], cosine, sine)
        if max_sine < SINE_TOLERANCE:
            break
    return rotation.T


@compile_vector_kernel
def _apply_givens_rotation(
    x: np.ndarray, y: np.ndarray, cosine: float, sine: float
) -> None:
    """Rotate each pair (x[i], y[i]), in place."""
    for i in range(len(x)):
        rotated_x = cosine * x[i] + sine * y[i]
        rotated_y = cosine * y[i] - sine * x[i]
        x[i] = rotated_x
        y[i] = rotated_y
