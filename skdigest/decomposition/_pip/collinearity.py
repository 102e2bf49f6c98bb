"""Find the columns that are functions of others; their shared noise mimics signal."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from skdigest._base.arrays import normalize_rows
from skdigest.decomposition._pip.centered_matrix import (
    CenteredMatrix,
    standardize_columns,
)
from skdigest.decomposition._pip.linear_dependencies import find_linear_combinations

# Columns within this angle in radians, a correlation of 0.99999, are duplicates.
MAX_DUPLICATE_ANGLE = 0.0045
# More random projections give fewer false duplicates, and a slower search.
N_PROJECTIONS = 12
# A time bound: the searches other than for duplicates are cubic in the columns.
MAX_SEARCHED_COLUMNS = 1500
# A column is tested as a function of this many of its most correlated columns.
N_CANDIDATE_SOURCES = 2
MIN_SOURCE_CORRELATION = 0.15
# With fewer values, or fewer that differ from the mode, a column is unimodal by chance.
MIN_VALUES = 30
MIN_NON_MODE_VALUES = 8
_SAMPLE_ROWS = 500


def find_redundant_columns(matrix: Any) -> np.ndarray:
    """Return a mask of the duplicates, linear combinations and unimodal functions.

    ``matrix`` has no constant column, and may contain NaN if it is dense.
    """
    if sparse.issparse(matrix):
        return _find_duplicate_columns(matrix)
    complete = standardize_columns(matrix) if np.isnan(matrix.sum()) else matrix
    is_redundant = _find_duplicate_columns(complete)
    for find_columns in (find_linear_combinations, _find_unimodal_functions):
        remaining = np.flatnonzero(~is_redundant)
        if 1 < len(remaining) <= MAX_SEARCHED_COLUMNS:
            submatrix = matrix[:, remaining] if is_redundant.any() else matrix
            is_redundant[remaining[find_columns(submatrix)]] = True
    return is_redundant


def _find_duplicate_columns(matrix: Any) -> np.ndarray:
    """Return a mask of the columns that are nearly affine in one earlier column."""
    n_rows, n_columns = matrix.shape
    projections = np.random.default_rng(0).normal(size=(n_rows, N_PROJECTIONS))
    directions = np.abs(normalize_rows(CenteredMatrix(matrix).rmatvec(projections)))
    # Remove exact duplicates first, as the number of their pairs is quadratic.
    _, first_indices = np.unique(directions.round(6), axis=0, return_index=True)
    first_indices = np.sort(first_indices)
    tree = KDTree(directions[first_indices])
    pairs = tree.query_pairs(MAX_DUPLICATE_ANGLE, output_type="ndarray")
    is_duplicate = np.ones(n_columns, bool)
    is_duplicate[np.delete(first_indices, pairs[:, 1])] = False
    return is_duplicate


def _find_unimodal_functions(rows: np.ndarray) -> list[int]:
    """Return the columns that are unimodal in a column with more distinct values.

    Examples are a rounded copy, a logarithm, a threshold and an interval's indicator.
    """
    sample = rows[np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS]]
    sort_orders = np.argsort(sample, axis=0, kind="stable")  # NaN is last
    sorted_sample = np.take_along_axis(sample, sort_orders, axis=0)
    n_increments = np.sum(np.diff(sorted_sample, axis=0) > 0, axis=0)
    cardinality_ranks = np.argsort(np.argsort(-n_increments, kind="stable"))
    has_higher_cardinality = cardinality_ranks < cardinality_ranks[:, None]
    n_observed = np.sum(~np.isnan(sample), axis=0)
    unit_columns = normalize_rows(standardize_columns(sample).T)
    correlations = np.abs(unit_columns @ unit_columns.T) * has_higher_cardinality
    functions = []
    for j, candidates in enumerate(np.argsort(-correlations)[:, :N_CANDIDATE_SOURCES]):
        for source in candidates[correlations[j, candidates] > MIN_SOURCE_CORRELATION]:
            values = sample[sort_orders[: n_observed[source], source], j]
            if _is_unimodal(values[~np.isnan(values)]):
                functions.append(j)
                break
    return functions


def _is_unimodal(values: np.ndarray) -> bool:
    """Return whether a sequence changes direction at most once, and not by chance."""
    directions = np.sign(np.diff(values))
    n_reversals = np.count_nonzero(np.diff(directions[directions != 0]))
    if n_reversals > 1 or len(values) < MIN_VALUES:
        return False
    mode_count = np.unique(values, return_counts=True)[1].max()
    return bool(len(values) - mode_count >= MIN_NON_MODE_VALUES)
