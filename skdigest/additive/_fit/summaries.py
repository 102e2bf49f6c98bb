"""Thin a summary, a table whose rows aggregate many observations.

A cell is a distinct combination of feature values. If a summary's row were held out, no
training row would be left in its cell. Data thinning (Neufeld, Dharamshi, Gao and
Witten, 2023) splits the row into eight parts, one for each fold, which vary as the
underlying observations would.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.rows import TrainingRows
from skdigest.additive._losses import Loss, TweedieDeviance
from skdigest.additive._target import Target

# The ratio of the variances within and between cells, if it cannot be estimated.
WITHIN_TO_BETWEEN_RATIO = 10
MIN_DEGREES_OF_FREEDOM = 5


def thin_summary(
    codes: np.ndarray,
    features: list[int],
    target: Target,
    sample_weight: np.ndarray,
    rng: np.random.Generator,
) -> TrainingRows:
    """Split each row into eight parts, one for each fold."""
    if target.is_discrete:
        return _thin_counts(codes, target, sample_weight, rng)
    levels = np.column_stack(
        [pd.factorize(column, use_na_sentinel=False)[0] for column in codes.T[features]]
    )
    cells = np.unique(levels, axis=0, return_inverse=True)[1].ravel()
    dispersion = _estimate_dispersion(levels, cells, target, sample_weight)
    return _thin_means(codes, target, dispersion, rng)


def _get_variance_power(loss: Loss) -> float:
    """Return p such that a regression loss assumes a variance proportional to meanᵖ."""
    return loss.power if isinstance(loss, TweedieDeviance) else 0


def _enumerate_parts(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the source row and the fold of each part, when every row is split."""
    return np.divmod(np.arange(N_LANES * n_rows), N_LANES)


def _thin_counts(
    codes: np.ndarray,
    target: Target,
    sample_weight: np.ndarray,
    rng: np.random.Generator,
) -> TrainingRows:
    """Split each row's weight among the folds, and drop the negligible parts."""
    rows, folds = _enumerate_parts(len(codes))
    counts = sample_weight / min(sample_weight.min(), 1)
    fractions = _draw_fold_fractions(counts, rng)
    part_counts = fractions * counts[rows]
    part_weights = target.weights[rows] * fractions
    parts = target.select_rows(rows)._replace(
        weights=part_weights,
        original_weights=part_weights,
        counts=np.maximum(part_counts, 1),
    )
    keep_mask = part_counts > 0.01
    return TrainingRows(
        codes[rows[keep_mask]],
        parts.select_rows(keep_mask),
        folds[keep_mask],
        is_thinned=True,
    )


def _thin_means(
    codes: np.ndarray, target: Target, dispersion: float, rng: np.random.Generator
) -> TrainingRows:
    """Split each row into parts of equal weight, whose targets average to the row's."""
    rows, folds = _enumerate_parts(len(codes))
    y = target.y
    weights = target.weights
    if isinstance(target.loss, TweedieDeviance):
        effective_counts = weights * y ** (2 - target.loss.power) / dispersion
        part_y = y[rows] * N_LANES * _draw_fold_fractions(effective_counts, rng)
        part_y = np.maximum(part_y, 1e-6 * y[rows])  # the gamma loss needs y > 0
    else:
        noise = rng.normal(size=(len(y), N_LANES))
        noise -= noise.mean(axis=1, keepdims=True)
        noise_scales = np.sqrt(N_LANES * dispersion / weights[rows])
        part_y = y[rows] + noise_scales * noise.ravel()
    parts = target.select_rows(rows)._replace(y=part_y, weights=weights[rows] / N_LANES)
    return TrainingRows(codes[rows], parts, folds, is_thinned=True)


def _draw_fold_fractions(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw Dirichlet fractions with the variance of ``counts`` observations' folds.

    The result has shape (n_rows * N_LANES,).
    """
    n_rows = len(counts)
    concentrations = np.maximum(counts - 1, 0)[:, None] / N_LANES
    draws = rng.gamma(concentrations, size=(n_rows, N_LANES))
    # If all of a row's draws are 0, one random fold gets the entire row.
    draws[np.arange(n_rows), rng.integers(N_LANES, size=n_rows)] += 1e-100
    fractions = draws / draws.sum(axis=1, keepdims=True)
    return np.asarray(fractions.ravel())


def _estimate_dispersion(
    levels: np.ndarray,
    cells: np.ndarray,
    target: Target,
    sample_weight: np.ndarray,
) -> float:
    """Estimate the variance of an observation of weight 1, at a mean of 1."""
    y = target.y
    weights = target.weights
    power = _get_variance_power(target.loss)

    def compute_pearson_statistic(means: np.ndarray) -> float:
        return float(np.sum(weights * (y - means) ** 2 / means.clip(0.1) ** power))

    # Repeated cells show the variance directly.
    degrees_of_freedom = len(y) - cells.max() - 1
    if degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM:
        cell_means = np.bincount(cells, weights * y) / np.bincount(cells, weights)
        dispersion = compute_pearson_statistic(cell_means[cells]) / degrees_of_freedom
        return max(dispersion, 1e-12)
    if power == 1:  # the Poisson dispersion, in the units of the scaled target
        return float(np.exp(-target.shift))

    overall_means = np.full(len(y), np.average(y, weights=weights))
    observation_weight = np.mean(weights / sample_weight) * min(sample_weight.min(), 1)
    within_statistic = WITHIN_TO_BETWEEN_RATIO * compute_pearson_statistic(
        overall_means
    )
    dispersion = within_statistic / weights.sum() * observation_weight

    degrees_of_freedom = len(y) - 1 - levels.max(axis=0).sum()
    if degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM:
        # The residuals of main effects include the interactions, so this is a bound.
        additive_means = _fit_additive_means(levels, y, weights)
        upper_bound = compute_pearson_statistic(additive_means) / degrees_of_freedom
        dispersion = min(dispersion, upper_bound)
    return max(dispersion, 1e-12)


def _fit_additive_means(
    levels: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the weighted least-squares fit of ``y`` by one effect for each level."""
    blocks = [sparse.eye(column.max() + 1, format="csr")[column] for column in levels.T]
    indicators = sparse.hstack(blocks).tocsr()
    row_scales = np.sqrt(weights)
    effects = lsqr(indicators.multiply(row_scales[:, None]), row_scales * y)[0]
    return np.asarray(indicators @ effects)
