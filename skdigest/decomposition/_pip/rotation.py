"""Rotate loadings, shape (n_factors, n_columns), towards a simple structure."""

import numpy as np
from scipy.linalg import polar

from skdigest._base.arrays import normalize_rows
from skdigest.decomposition._lanczos import count_leading_true
from skdigest.decomposition._pip.spectrum import MIN_FACTOR_VARIANCE

MAX_VARIMAX_ITERATIONS = 200
PROMAX_POWER = 4
# The convention of factor analysis: a factor is interpretable if it has the largest
# loading of three columns, and those loadings are salient.
MIN_COLUMNS_PER_FACTOR = 3
MIN_SALIENT_LOADING = 0.3


def rotate_varimax(loadings: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Maximise the variance of the ``used`` squared loadings (Kaiser, 1958)."""
    used_loadings = loadings[:, used]
    rotation = np.eye(len(loadings))
    for _ in range(MAX_VARIMAX_ITERATIONS):
        rotated = rotation @ used_loadings
        squares = rotated**2
        gradient = rotated * (squares - squares.mean(axis=1, keepdims=True))
        previous_rotation = rotation
        rotation = polar(gradient @ used_loadings.T)[0]
        if np.allclose(previous_rotation, rotation):
            break
    rotated = rotation @ loadings
    return np.asarray(_order_factors(rotated) @ rotated)


def rotate_promax(
    loadings: np.ndarray, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pattern of correlated factors, and their correlation matrix.

    The varimax loadings are regressed on a power of themselves (Hendrickson and White,
    1964). A factor without loadings stays uncorrelated with the others.
    """
    orthogonal = rotate_varimax(loadings, used)
    rank = np.linalg.matrix_rank(orthogonal[:, used])
    source = orthogonal[:rank, used]
    # Each factor has its own scale, or the power of a weak one would underflow.
    unit_source = normalize_rows(source)
    target = unit_source * np.abs(unit_source) ** (PROMAX_POWER - 1)
    transformation = np.eye(len(loadings))
    transformation[:rank, :rank] = target @ np.linalg.pinv(source)
    # Each row expresses a rotated factor of unit variance in the orthogonal ones.
    factors = normalize_rows(np.linalg.pinv(transformation).T)
    pattern = np.linalg.pinv(factors.T) @ orthogonal
    ordering = _order_factors(pattern)
    factors = ordering @ factors
    return ordering @ pattern, factors @ factors.T


def count_interpretable_factors(loadings: np.ndarray, min_factors: int) -> int:
    """Add leading factors to ``min_factors`` while each has columns of its own.

    Unlike a test of significance, this does not admit minor factors as rows are added.
    """
    variances = np.square(loadings).sum(axis=1)
    n_candidates = count_leading_true(variances > MIN_FACTOR_VARIANCE)
    n_factors = min_factors
    while n_factors < n_candidates and _is_interpretable(loadings[: n_factors + 1]):
        n_factors += 1
    return n_factors


def _is_interpretable(loadings: np.ndarray) -> bool:
    pattern, _ = rotate_promax(loadings, np.ones(loadings.shape[1], bool))
    sizes = np.abs(pattern)
    is_primary = (sizes == sizes.max(axis=0)) & (sizes > MIN_SALIENT_LOADING)
    return bool(is_primary.sum(axis=1).min() >= MIN_COLUMNS_PER_FACTOR)


def _order_factors(loadings: np.ndarray) -> np.ndarray:
    """Return the signed permutation to descending norms and positive main loadings."""
    largest = loadings[np.arange(len(loadings)), np.abs(loadings).argmax(axis=1)]
    order = np.argsort(-np.square(loadings).sum(axis=1))
    return np.asarray(np.diag(np.where(largest < 0, -1.0, 1.0))[order])
