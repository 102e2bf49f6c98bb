"""The PIP loss: between two embeddings, and expected for each dimension."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from skdigest.decomposition._pip.dimension import DimensionSelection

# A time bound: each simulation takes an SVD, which is cubic in this size.
MAX_SIMULATED_SIZE = 2000


def pip_loss(E1: Any, E2: Any) -> float:
    """Return ‖E1·E1ᵀ − E2·E2ᵀ‖ in the Frobenius norm, without forming either product.

    Parameters
    ----------
    E1, E2 : array-like of shape (n_items, n_dimensions)
        Two embeddings of the same items, in the same order. Their dimensions may
        differ.

    Returns
    -------
    float
        0 if one embedding is a rotation of the other.

    Examples
    --------
    >>> from skdigest.decomposition import pip_loss
    >>> round(pip_loss([[1, 0], [0, 2]], [[0], [-2]]), 9)
    1.0
    """
    first = check_array(E1, dtype=np.float64, input_name="E1")
    second = check_array(E2, dtype=np.float64, input_name="E2")
    if len(first) != len(second):
        raise ValueError(
            f"E1 has {len(first)} rows and E2 has {len(second)}; they must embed "
            "the same items."
        )
    # Coordinates in a joint orthonormal basis avoid catastrophic cancellation.
    coordinates = np.linalg.qr(np.hstack([first, second]), "r")
    first, second = np.hsplit(coordinates, [first.shape[1]])
    return float(np.linalg.norm(first @ first.T - second @ second.T))


def simulate_loss_curve(selection: DimensionSelection) -> np.ndarray:
    """Return the root mean squared PIP loss for k = 1, 2, ..., by Monte Carlo.

    A large matrix is simulated by a smaller one with the same aspect ratio and the
    same spectrum relative to the noise.
    """
    spectrum = selection.spectrum
    noise_level = selection.noise_level
    alpha = selection.alpha
    n_rows, n_columns = selection.shape

    reduction = int(np.ceil(len(spectrum) / MAX_SIMULATED_SIZE))
    size = len(spectrum) // reduction
    long_side = max(n_rows, n_columns) // reduction
    blocks = (spectrum[: size * reduction] / noise_level).reshape(size, reduction)
    signal = np.sqrt(np.mean(blocks**2, axis=1) / reduction)

    rng = np.random.default_rng(0)
    n_simulations = int(np.clip(300**3 / size**3, 1, 30))
    simulations = []
    for _ in range(n_simulations):
        noisy = _sample_noisy_matrix(signal, long_side, rng)
        if n_rows < n_columns:
            noisy = noisy.T
        simulations.append(compute_squared_losses(signal, noisy, alpha))

    squared_loss_at_zero = np.sum(_raise_to_power(signal, 4 * alpha))
    squared_losses = np.append(squared_loss_at_zero, np.mean(simulations, axis=0))
    dimensions = np.arange(1, len(spectrum) + 1) / reduction
    squared_losses = np.interp(dimensions, np.arange(size + 1), squared_losses)
    losses = np.sqrt(reduction * squared_losses.clip(0))
    return np.asarray(losses * (reduction * noise_level**2) ** alpha)


def compute_squared_losses(
    signal: np.ndarray, noisy: np.ndarray, alpha: float
) -> np.ndarray:
    """Return the squared loss at each k, if ``noisy`` estimates diag(``signal``)."""
    vectors, singular_values, _ = np.linalg.svd(noisy, full_matrices=False)
    padded_signal = np.append(signal, np.zeros(len(noisy) - len(signal)))
    true_eigenvalues = _raise_to_power(padded_signal, 2 * alpha)
    noisy_eigenvalues = singular_values ** (2 * alpha)
    # Sums of non-negative terms stay accurate when the loss is tiny.
    differences = true_eigenvalues[:, None] - noisy_eigenvalues
    loss_if_retained = np.square(vectors * differences).sum(axis=0)
    loss_if_dropped = true_eigenvalues**2 @ vectors**2
    loss_outside_span = 0
    if len(noisy) > len(singular_values):
        loss_outside_span = max(np.sum(true_eigenvalues**2) - loss_if_dropped.sum(), 0)
    tail_losses = np.append(loss_if_dropped[:0:-1].cumsum()[::-1], 0)
    return np.asarray(loss_if_retained.cumsum() + tail_losses + loss_outside_span)


def _raise_to_power(signal: np.ndarray, exponent: float) -> np.ndarray:
    """Return ``signal**exponent``, with 0**0 = 0."""
    return np.where(signal > 0, signal**exponent, 0)


def _sample_noisy_matrix(
    signal: np.ndarray, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Add unit noise to a diagonal matrix of shape (n_rows, len(signal)).

    The loss is invariant to rotations of the rows without signal, so those are
    replaced by the triangular factor of their QR decomposition (Bartlett).
    """
    n_columns = len(signal)
    rank = int(np.count_nonzero(signal))
    n_noise_rows = min(n_rows - rank, n_columns)
    noise_rows = np.triu(rng.standard_normal((n_noise_rows, n_columns)))
    degrees_of_freedom = n_rows - rank - np.arange(n_noise_rows)
    np.fill_diagonal(noise_rows, np.sqrt(rng.chisquare(degrees_of_freedom)))
    signal_rows = rng.standard_normal((rank, n_columns)) + np.diag(signal)[:rank]
    return np.vstack([signal_rows, noise_rows])
