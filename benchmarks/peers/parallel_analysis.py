"""Horn's parallel analysis, on Pearson or on polychoric correlations."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import hermite_e, polynomial
from scipy.stats import norm

N_TERMS = 20
N_SCORING_STEPS = 6
MAX_CORRELATION = 0.9


def compute_pearson_spectrum(standardized: np.ndarray) -> np.ndarray:
    """Return the eigenvalues of the smaller Gram matrix, in descending order."""
    if len(standardized) <= standardized.shape[1]:
        standardized = standardized.T
    return np.linalg.eigvalsh(standardized.T @ standardized)[::-1]


def compute_polychoric_spectrum(answers: np.ndarray) -> np.ndarray:
    """Return the eigenvalues of two-step maximum-likelihood correlations (Olsson).

    ``answers`` has integers from 0. Fisher scoring runs on all pairs at once.
    """
    n_rows, n_items = answers.shape
    n_levels = int(answers.max()) + 1
    indicators = np.eye(n_levels, dtype=np.float32)[answers.astype(int)]
    indicators = indicators.reshape(n_rows, -1)
    counts = (indicators.T @ indicators).reshape(n_items, n_levels, n_items, n_levels)
    frequencies = indicators.mean(axis=0).reshape(n_items, n_levels)

    # A cell's probability is a power series in the correlation.
    thresholds = norm.ppf(frequencies.cumsum(axis=1)[:, :-1].clip(1e-7, 1 - 1e-7))
    integrals = hermite_e.hermevander(thresholds, N_TERMS - 1)
    integrals *= norm.pdf(thresholds)[..., None]
    integrals /= np.sqrt(np.cumprod(np.arange(1.0, N_TERMS + 1)))
    cell_terms = np.diff(integrals, axis=1, prepend=0, append=0)
    cell_terms = np.concatenate([frequencies[..., None], cell_terms], axis=2)
    series = np.einsum("iak,jbk->kiajb", cell_terms, cell_terms)
    slope_series = polynomial.polyder(series)

    correlations = np.zeros((n_items, 1, n_items, 1))
    for _ in range(N_SCORING_STEPS):
        probabilities = polynomial.polyval(correlations, series, False).clip(
            1e-4 / n_rows
        )
        slopes = polynomial.polyval(correlations, slope_series, False)
        score = np.sum(counts * slopes / probabilities, (1, 3), keepdims=True)
        information = n_rows * np.sum(slopes**2 / probabilities, (1, 3), keepdims=True)
        correlations += (score / information).clip(-0.4, 0.4)
        correlations = correlations.clip(-MAX_CORRELATION, MAX_CORRELATION)
    matrix = correlations[:, 0, :, 0]
    np.fill_diagonal(matrix, 1)
    return np.linalg.eigvalsh(matrix)[::-1]


def run_parallel_analysis(
    X: np.ndarray,
    n_shuffles: int,
    compute_spectrum: Callable[[np.ndarray], np.ndarray] = compute_pearson_spectrum,
) -> int:
    """Count the eigenvalues above the 95th percentile of shuffled columns'."""
    rng = np.random.default_rng(0)
    null = [compute_spectrum(rng.permuted(X, axis=0)) for _ in range(n_shuffles)]
    return int(np.argmin(compute_spectrum(X) > np.quantile(null, 0.95, axis=0)))
