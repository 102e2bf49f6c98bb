"""Check size limits on the raw input, before it is made dense, copied or expanded."""

import math
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse


def count_numbers_per_row(X: Any) -> int:
    """Return how many values of a row or an image have a numeric dtype.

    Each takes at least one encoded column, so this is a lower bound of the encoded
    width. No cell is read, and the result is 0 for a container without dtypes.
    """
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return math.prod(X.shape[1:]) if X.dtype.kind in "biuf" else 0
    if nw.dependencies.is_pandas_dataframe(X):
        return sum(dtype.kind in "biuf" for dtype in X.dtypes)
    if nw.dependencies.is_into_dataframe(X):
        dtypes = nw.from_native(X, eager_only=True).schema.dtypes()
        return sum(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes)
    return 0


def check_input_width(X: Any, limit: int) -> None:
    """Reject a table whose numeric columns alone exceed ``limit`` encoded columns."""
    n_columns = count_numbers_per_row(X)
    if n_columns > limit:
        raise ValueError(
            f"X has {n_columns:,} numeric columns, and the limit is {limit:,} columns "
            "once encoded, as memory grows with its square. Reduce them, for example "
            "with PCA or TruncatedSVD."
        )
