"""Moments, whitening and conditional means of multivariate Gaussians."""

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.sparse import csr_array

from skdigest._base.arrays import CHUNK_ROWS

# A covariance of up to this many columns is cheap, however few the rows are.
MAX_NARROW_COLUMNS = 200


def is_wide(n_rows: int, n_columns: int) -> bool:
    """Return whether a covariance matrix would be large, and larger than the rows."""
    return n_columns > max(n_rows, MAX_NARROW_COLUMNS)


def compute_class_means(
    rows: np.ndarray, classes: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return means of shape (n_classes, n_columns); zeros for a class without rows."""
    counts = np.bincount(classes, minlength=n_classes)
    coordinates = (classes, np.arange(len(rows)))
    averaging = csr_array((1 / counts[classes], coordinates), (n_classes, len(rows)))
    return np.asarray(averaging @ rows)


def compute_pooled_covariance(
    rows: np.ndarray, classes: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Return the maximum-likelihood covariance of rows about their class means."""
    scatter = np.zeros((rows.shape[1], rows.shape[1]))
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        residuals = rows[chunk] - means[classes[chunk]]
        scatter += residuals.T @ residuals
    return scatter / len(rows)


def compute_whitening_matrix(covariance: np.ndarray) -> np.ndarray:
    """Return the upper triangular W for which ``rows @ W`` has unit covariance."""
    if not covariance.size:
        return covariance
    return np.asarray(lapack.dtrtri(cholesky(covariance))[0])
