"""Correct the correlations of binary and ordinal items for their coarse scales.

An item is a step function of a latent normal variable. If two such variables have the
correlation r, their items have the correlation Σ aₖ·bₖ·rᵏ, where a and b are the
Hermite coefficients of the step functions (Mehler's formula). Only the first term has
the rank of the latent factors. The others resemble factors of items of equal skewness.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial import hermite_e, polynomial
from scipy.special import ndtri

from skdigest._base.arrays import normalize_rows

# A column with more distinct values is continuous. This admits a scale from 0 to 10.
MAX_LEVELS = 11
# A count has an open scale, whose largest value usually occurs only once. The columns
# are counts, not items, if that holds for more than this fraction of them.
MAX_OPEN_FRACTION = 1 / 3
# A time bound: each decomposition of the corrected matrix is cubic in the columns.
MAX_COLUMNS = 500
# The series converges too slowly for larger correlations.
MAX_COMMUNALITY = 0.9
N_TERMS = 16
_SCREENING_ROWS = 100


@dataclass(frozen=True)
class OrdinalItems:
    """The columns of a matrix that have few distinct values."""

    columns: np.ndarray
    attenuations: np.ndarray  # each item's correlation with its latent variable
    series: np.ndarray  # (N_TERMS, n_items, n_items): the coefficients of r, r², …
    latent_correlations: np.ndarray  # (n_items, n_items), under the current factors

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self | None:
        """Find the items of a matrix with NaN; None if there is no pair to correct."""
        if rows.shape[1] > MAX_COLUMNS:
            return None
        columns = np.flatnonzero(_find_items(rows))
        if len(columns) < 2:
            return None
        items = rows[:, columns]
        coefficients = np.transpose(list(map(_compute_hermite_coefficients, items.T)))
        series = coefficients[:, :, None] * coefficients[:, None, :]
        # An imputed answer is linear in the factors, so it lacks the higher terms.
        is_observed = (~np.isnan(items)).astype(np.float32)
        series[1:] *= is_observed.T @ is_observed / len(rows)
        return cls(columns, coefficients[0], series, np.zeros_like(series[0]))

    def with_loadings(self, loadings: np.ndarray) -> Self:
        """Return the items under factors with these standardised ``loadings``."""
        latent = self.to_latent_loadings(loadings)[:, self.columns]
        latent = clip_communalities(latent, MAX_COMMUNALITY)
        return replace(self, latent_correlations=latent.T @ latent)

    def to_latent_loadings(self, loadings: np.ndarray) -> np.ndarray:
        """Convert standardised loadings, shape (n_factors, n_columns)."""
        latent = loadings.copy()
        latent[:, self.columns] /= self.attenuations
        return latent

    def linearize_gram(self, gram: np.ndarray) -> np.ndarray:
        """Return a Gram matrix with only the first term for each pair of items.

        That is the polychoric correlation times both attenuations, which leave the
        sampling noise about equal for all pairs.
        """
        norms = np.sqrt(np.diag(gram))
        correlations = gram / np.outer(norms, norms)
        min_eigenvalue = max(np.linalg.eigvalsh(correlations)[0] / 2, 0)
        block = np.ix_(self.columns, self.columns)
        correlations[block] = self._estimate_first_terms(correlations[block])
        # Separate estimates for each pair need not be positive definite, and an
        # eigenvalue of 0 would imply columns without noise.
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        roots = normalize_rows(eigenvectors * np.sqrt(eigenvalues.clip(min_eigenvalue)))
        return np.asarray(roots @ roots.T * np.outer(norms, norms))

    def _estimate_first_terms(self, correlations: np.ndarray) -> np.ndarray:
        """Take one Newton step from ``latent_correlations``."""
        latent = self.latent_correlations
        degrees = np.arange(1, N_TERMS + 1)[:, None, None]
        implied = latent * polynomial.polyval(latent, self.series, tensor=False)
        slopes = polynomial.polyval(latent, degrees * self.series, tensor=False)
        # Items of opposite skewness have a flat series. A full step would amplify
        # their noise into factors.
        relative_slopes = np.maximum(slopes / self.series[0], 1)
        terms = self.series[0] * latent + (correlations - implied) / relative_slopes
        np.fill_diagonal(terms, 1)
        return np.asarray(terms)


def clip_communalities(loadings: np.ndarray, maximum: float = 1) -> np.ndarray:
    """Shrink each column of ``loadings`` whose sum of squares exceeds ``maximum``."""
    communalities = np.square(loadings).sum(axis=0)
    return np.asarray(loadings / np.sqrt(np.maximum(communalities / maximum, 1)))


def _find_items(rows: np.ndarray) -> np.ndarray:
    """Return a mask of columns with 2 to ``MAX_LEVELS`` values, unless counts."""
    is_item = np.ones(rows.shape[1], bool)
    for subset in (rows[:_SCREENING_ROWS], rows):
        ordered = np.sort(subset[:, is_item], axis=0)
        is_item[is_item] = np.sum(ordered[1:] > ordered[:-1], axis=0) < MAX_LEVELS
    candidates = rows[:, is_item]
    maxima = np.fmax.reduce(candidates)
    n_open = np.sum(np.sum(candidates == maxima, axis=0) == 1)
    are_counts = n_open > MAX_OPEN_FRACTION * len(maxima)
    is_item[is_item] = (candidates < maxima).any(axis=0) & (not are_counts)
    return is_item


def _compute_hermite_coefficients(item: np.ndarray) -> np.ndarray:
    """Return the item's correlations with the Hermite polynomials of degrees 1, 2, …"""
    answers = item[~np.isnan(item)]
    levels, counts = np.unique(answers, return_counts=True)
    thresholds = ndtri(counts.cumsum()[:-1] / len(answers))
    densities = np.exp(-(thresholds**2) / 2) / np.sqrt(2 * np.pi)
    polynomials = hermite_e.hermevander(thresholds, N_TERMS - 1)
    norms = np.sqrt(np.cumprod(np.arange(1.0, N_TERMS + 1)))
    steps = np.diff(levels) / answers.std()
    return np.asarray(steps * densities @ polynomials / norms)
