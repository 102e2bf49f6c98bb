"""Make columns of a table constant, and measure how well others predict them."""

from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from skdigest._inputs import encode_one_hot, to_array_keeping_types
from skdigest._stats.subsampling import subsample_rows

# Rarer categories are pooled, as they mostly add noise.
MAX_LEVELS = 20
# A time bound on the SVD.
MAX_ROWS = 10_000


def make_columns_constant(X: Any, codes: np.ndarray, columns: Collection[int]) -> Any:
    """Return a copy of X in which ``columns`` repeat their first non-missing value.

    Unlike dropping them, this works with pipelines that select columns by name.
    """
    source_rows = {
        j: np.full(len(codes), np.isnan(codes[:, j]).argmin()) for j in columns
    }
    if nw.dependencies.is_pandas_dataframe(X):
        X = X.copy()
        for j, rows in source_rows.items():
            X.isetitem(j, X.iloc[rows, j].set_axis(X.index))
        return X
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        constant_columns = [frame[:, j][rows] for j, rows in source_rows.items()]
        return frame.with_columns(*constant_columns).to_native()
    array = X.toarray() if issparse(X) else to_array_keeping_types(X).copy()
    for j, rows in source_rows.items():
        array[:, j] = array[rows, j]
    return type(X)(array) if issparse(X) else array


def compute_adjusted_r2(
    codes: np.ndarray, kinds: list[str], is_predictor: np.ndarray
) -> np.ndarray:
    """Return the adjusted R² of each column, regressed linearly on the predictors."""
    sample = subsample_rows(codes, MAX_ROWS)
    blocks = [
        _encode_column(values, kind)
        for values, kind in zip(sample.T, kinds, strict=True)
    ]
    predictor_blocks = [blocks[j] for j in np.flatnonzero(is_predictor)]
    design = np.hstack([blocks[0][:, :0], *predictor_blocks])  # may have no columns
    left_vectors, singular_values, _ = np.linalg.svd(design, full_matrices=False)
    basis = left_vectors[:, singular_values > 1e-8]

    n_rows, rank = basis.shape
    null_r2 = min(rank / max(n_rows - 1, 1), 0.999)  # expected of an unrelated column
    r2 = [np.sum((basis.T @ block) ** 2) for block in blocks]
    return np.array([(value - null_r2) / (1 - null_r2) for value in r2]).clip(0)


def _encode_column(values: np.ndarray, kind: str) -> np.ndarray:
    """Return a column's non-constant features, centred and with a total norm of 1."""
    if kind == "category":
        # Level 0 stands for a missing value.
        levels = np.nan_to_num(values + 1).clip(max=MAX_LEVELS)
        block = encode_one_hot(levels, MAX_LEVELS + 1)
    else:
        minimum = np.nan_to_num(np.fmin.reduce(values))
        block = np.where(np.isnan(values), minimum, values)[:, None]
    block = block[:, np.ptp(block, axis=0) > 0]
    block = block - block.mean(axis=0)
    return np.asarray(block / (np.linalg.norm(block) or 1))
