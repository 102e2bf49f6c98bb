"""Imputation of missing values by their conditional means under a Gaussian."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skdigest._base.arrays import group_indices
from skdigest._stats.gaussian import is_wide

# Time bounds. Rows with more columns are imputed with the column means.
N_ITERATIONS = 5
MAX_COLUMNS = 1000
# A memory bound on the total size of the linear systems that are solved at once.
MAX_SYSTEM_ENTRIES = 2**22
# Standardised values are clipped to this, so that an extreme value does not propagate
# to the imputed values of its row.
MAX_ABSOLUTE_VALUE = 6


class ImputationGaussian(NamedTuple):
    """A Gaussian over standardised rows; without ``precision``, independent columns."""

    mean: np.ndarray
    precision: np.ndarray | None = None


def fit_imputation_gaussian(rows: np.ndarray) -> ImputationGaussian:
    """Fit standardised rows with NaN, by alternating imputation and estimation."""
    rows = rows.clip(-MAX_ABSOLUTE_VALUE, MAX_ABSOLUTE_VALUE)
    n_rows, n_columns = rows.shape
    n_observed = (~np.isnan(rows)).sum(axis=0)
    gaussian = ImputationGaussian(mean=np.nansum(rows, axis=0) / n_observed.clip(1))
    if n_columns > MAX_COLUMNS or is_wide(n_rows, n_columns):
        return gaussian

    ridge = 1e-3 + 0.1 * n_columns / n_rows
    for _ in range(N_ITERATIONS):
        imputed = impute_conditional_means(rows, gaussian)
        mean = imputed.mean(axis=0)
        covariance = (imputed - mean).T @ (imputed - mean) / n_rows
        precision = np.linalg.inv(covariance + ridge * np.eye(n_columns))
        gaussian = ImputationGaussian(mean, precision)
    return gaussian


def impute_conditional_means(
    rows: np.ndarray, gaussian: ImputationGaussian
) -> np.ndarray:
    """Return a copy in which each NaN is its mean given the row's observed values."""
    mean, precision = gaussian
    is_missing = np.isnan(rows)
    imputed = np.where(is_missing, mean, rows)
    if precision is None or not is_missing.any():
        return imputed

    for batch, columns in iter_missing_batches(is_missing):
        clipped = imputed[batch].clip(-MAX_ABSOLUTE_VALUE, MAX_ABSOLUTE_VALUE)
        weighted_residuals = (clipped - mean) @ precision
        # Shapes (n_batch, n_missing, n_missing) and (n_batch, n_missing).
        systems = precision[columns[:, :, None], columns[:, None]]
        right_sides = np.take_along_axis(weighted_residuals, columns, axis=1)
        corrections = np.linalg.solve(systems, right_sides[..., None])[..., 0]
        imputed[batch[:, None], columns] -= corrections
    return imputed


def iter_missing_batches(
    is_missing: np.ndarray, n_right_sides: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield indices of rows with equally many missing values, and of those values.

    The shapes are (n_batch,) and (n_batch, n_missing). One stack of linear systems can
    solve such a batch. ``is_missing`` must have a true entry.
    """
    missing_counts = is_missing.sum(axis=1)
    for group in group_indices(np.flatnonzero(missing_counts), missing_counts):
        n_missing = missing_counts[group[0]]
        n_entries = len(group) * n_missing * (n_missing + n_right_sides)
        for batch in np.array_split(group, n_entries // MAX_SYSTEM_ENTRIES + 1):
            yield batch, is_missing[batch].nonzero()[1].reshape(len(batch), n_missing)
