"""Append synthetic rows to a user's table."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skdigest._inputs import to_array_keeping_types


def append_rows(table: Any, rows: Any) -> Any:
    """Concatenate ``table`` and decoded ``rows``; a pandas index is reset."""
    if nw.dependencies.is_pandas_dataframe(rows):
        categorical_dtypes = table.select_dtypes("category").dtypes.to_dict()
        return pd.concat([table, rows.astype(categorical_dtypes)], ignore_index=True)
    if isinstance(rows, np.ndarray):
        array = table.toarray() if issparse(table) else to_array_keeping_types(table)
        return np.concatenate([array, rows])
    frame = nw.from_native(table)
    new_frame = nw.from_native(rows).with_columns(
        nw.col(name).cast(nw.String).cast(dtype)
        for name, dtype in frame.schema.items()
        if dtype == nw.Enum
    )
    return nw.concat([frame, new_frame]).to_native()
