"""The leading eigenvectors of a large symmetric matrix, and its whole spectrum."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

# Larger blocks use BLAS better, but need a larger basis to converge.
BLOCK_SIZE = 32
# The basis size at the first convergence check; less estimates the bulk poorly.
MIN_BASIS_SIZE = 256
# A memory bound.
MAX_BASIS_SIZE = 4096
# The relative residual at which an eigenpair has converged.
TOLERANCE = 3e-3
# Up to about this size, a full decomposition is as fast as Lanczos.
MAX_EXACT_SIZE = 1000

# Maps a spectrum, in descending order, to the number of vectors to compute.
RankSelector = Callable[[np.ndarray], int]


def compute_exact_eigenpairs(
    matrix: np.ndarray, select_rank: RankSelector
) -> tuple[np.ndarray, np.ndarray]:
    """Return what ``estimate_eigenpairs`` does, from a full decomposition."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    order = np.argsort(-np.abs(eigenvalues))
    eigenvalues = np.abs(eigenvalues[order]).astype(np.float64)
    rank = select_rank(eigenvalues)
    return eigenvalues, eigenvectors[:, order[:rank]]


def estimate_eigenpairs(
    matvec: Callable[[np.ndarray], np.ndarray],
    size: int,
    select_rank: RankSelector,
    dtype: type = np.float64,
) -> tuple[np.ndarray, np.ndarray]:
    """Return all absolute eigenvalues, descending, and eigenvectors (size, rank).

    Block Lanczos runs until ``select_rank(eigenvalues)`` pairs have converged. The
    other eigenvalues are quantiles of the spectral density, estimated by Gauss
    quadrature: their distribution is accurate, but not each value.
    """
    capacity = min(size // BLOCK_SIZE * BLOCK_SIZE, MAX_BASIS_SIZE)
    buffer: np.ndarray = np.empty((size, capacity), dtype, order="F")
    projected: np.ndarray = np.zeros((capacity, capacity), dtype)
    rng = np.random.default_rng(0)
    block = _orthonormalize(rng.standard_normal((size, BLOCK_SIZE)).astype(dtype))
    next_check = MIN_BASIS_SIZE
    for end in range(BLOCK_SIZE, capacity + 1, BLOCK_SIZE):
        buffer[:, end - BLOCK_SIZE : end] = block
        basis = buffer[:, :end]
        product = matvec(block)
        overlaps = product.T @ basis
        projected[end - BLOCK_SIZE : end, :end] = overlaps
        residual = product - basis @ overlaps.T
        if end >= min(next_check, capacity):
            ritz_values, ritz_vectors = compute_exact_eigenpairs(
                projected[:end, :end], select_rank=len
            )
            n_converged = _count_converged(ritz_values, ritz_vectors, residual, dtype)
            spectrum = _estimate_spectrum(ritz_values, ritz_vectors, n_converged, size)
            rank = select_rank(spectrum)
            if rank <= n_converged:
                break
            next_check = int(1.25 * end)
        # The second pass corrects rounding errors, and the directions that are
        # arbitrary if the residual is rank-deficient.
        block = _orthonormalize(residual)
        block = _orthonormalize(block - basis @ (basis.T @ block))
    return spectrum, basis @ ritz_vectors[:, :rank]


def count_leading_true(mask: np.ndarray) -> int:
    """Return the index of the first False in ``mask``, or else its length."""
    return int(np.argmin(np.append(mask, False)))


def _orthonormalize(columns: np.ndarray) -> np.ndarray:
    return np.asarray(qr(columns, mode="economic", check_finite=False)[0])


def _count_converged(
    ritz_values: np.ndarray, ritz_vectors: np.ndarray, residual: np.ndarray, dtype: type
) -> int:
    """Count the leading Ritz pairs within ``TOLERANCE``, excluding the last pair."""
    last_block = ritz_vectors[-BLOCK_SIZE:]
    squared_errors = np.sum(last_block * (residual.T @ residual @ last_block), axis=0)
    errors = np.sqrt(np.abs(squared_errors))
    rounding_error = 100 * np.finfo(dtype).eps * ritz_values[0]
    is_converged = errors <= TOLERANCE * ritz_values + rounding_error
    return count_leading_true(is_converged[:-1])


def _estimate_spectrum(
    ritz_values: np.ndarray, ritz_vectors: np.ndarray, n_converged: int, size: int
) -> np.ndarray:
    """Return the converged eigenvalues, then quantiles of the other Ritz values."""
    quadrature_weights = np.square(ritz_vectors[:BLOCK_SIZE]).sum(axis=0)
    weights = quadrature_weights[n_converged:].astype(np.float64) + 1e-30
    bulk_size = size - n_converged
    weights *= bulk_size / weights.sum()
    ranks = weights.cumsum() - weights / 2
    bulk = np.interp(np.arange(bulk_size) + 0.5, ranks, ritz_values[n_converged:])
    return np.append(ritz_values[:n_converged], bulk)
