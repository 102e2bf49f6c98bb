"""Convert numbers to the normal scores of their ranks, and back.

This makes zero-inflated and heavy-tailed columns as easy to fit as any other.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from skdigest.generative._privacy import N_QUANTILES

# The N_QUANTILES quantiles of each numeric column, by its index.
Quantiles = dict[int, np.ndarray]


def to_normal_scores(
    codes: np.ndarray, quantiles: Quantiles, rng: np.random.Generator
) -> np.ndarray:
    """Return scores of shape (n_rows, len(quantiles)); ties and NaN rank randomly."""
    scores = np.empty((len(codes), len(quantiles)))
    for i, (j, column_quantiles) in enumerate(quantiles.items()):
        min_ranks = column_quantiles.searchsorted(codes[:, j], "left")
        max_ranks = column_quantiles.searchsorted(codes[:, j], "right")
        min_ranks[np.isnan(codes[:, j])] = 0
        ranks = min_ranks + rng.random(len(codes)) * (max_ranks - min_ranks + 1)
        scores[:, i] = ndtri((ranks / (N_QUANTILES + 1)).clip(1e-4, 1 - 1e-4))
    return scores


def from_normal_scores(
    scores: np.ndarray, quantiles: Quantiles, n_columns: int
) -> np.ndarray:
    """Invert ``to_normal_scores``; the table's other columns are 0."""
    codes = np.zeros((len(scores), n_columns))
    for i, (j, column_quantiles) in enumerate(quantiles.items()):
        ranks = ndtr(scores[:, i]) * (N_QUANTILES + 1) - 1
        codes[:, j] = np.interp(ranks, np.arange(N_QUANTILES), column_quantiles)
    return codes
