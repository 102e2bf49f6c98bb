"""Array utilities that several families use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

# Enough rows to amortise Python's overhead, and few enough to bound temporary arrays.
CHUNK_ROWS = 4096


def apply_in_chunks(
    function: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    size: int = CHUNK_ROWS,
) -> np.ndarray:
    """Apply a row-wise function to ``size`` rows at a time, to bound its memory."""
    first_result = function(rows[:size])
    if len(rows) <= size:
        return first_result
    # Preallocate: small results between large temporaries would fragment the heap.
    results = np.empty((len(rows), *first_result.shape[1:]), first_result.dtype)
    results[:size] = first_result
    for start in range(size, len(rows), size):
        results[start : start + size] = function(rows[start : start + size])
    return results


def group_indices(indices: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """Split ``indices`` into groups of equal ``keys[indices]``, sorted by key."""
    ordered = indices[np.argsort(keys[indices], kind="stable")]
    group_starts = np.flatnonzero(np.diff(keys[ordered])) + 1
    return np.split(ordered, group_starts)


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit Euclidean norm; a row of zeros is unchanged."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(norms > 0, norms, 1))


def to_dense(matrix: Any) -> np.ndarray:
    """Return a dense or sparse matrix as an array."""
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix)
