"""Read complete numeric matrices, and leave sparse ones sparse."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from skdigest._inputs.formats import Format
from skdigest._inputs.table import Table


def read_matrix(table: Table, formats: dict[int, Format] | None = None) -> Any:
    """Return a float64 array, or a CSR array for sparse input. It may be a view."""
    if sparse.issparse(table.source):
        matrix = sparse.csr_array(
            check_array(table.source, "csr", dtype=np.float64, input_name="X")
        )
        if not (matrix.has_canonical_format and matrix.data.all()):
            matrix = matrix.copy()
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        return matrix
    matrix = table.read_numbers(
        range(len(table.labels)),
        "Put a TableEncoder or a Vocabulary before this step.",
        formats,
    )
    is_missing = np.isnan(matrix)
    if is_missing.any():
        name = table.columns[is_missing.any(axis=0).argmax()].name
        raise ValueError(
            f"Column {name} contains NaN. Put an imputer before this step."
        )
    return matrix
