"""Convert the containers that users pass into a data frame or a 2-D array."""

import warnings
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

MAX_SPARSE_CELLS = 2**28
MAX_DICT_FRACTION = 0.05


def is_keyed(X: Any) -> bool:
    """Return whether X is a dict, or a list of dicts, with column names as keys."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and isinstance(X[0], Mapping)
    return isinstance(X, Mapping) and not sparse.issparse(X)  # a DOK matrix is a dict


def convert_keyed_input(X: Any, labels: list[str] | None = None) -> pd.DataFrame:
    """Return one row, a dict of columns or a list of rows as a frame.

    With ``labels``, the frame has those columns, and other keys are ignored.
    """
    records = [X] if isinstance(X, Mapping) else X
    if not all(isinstance(record, Mapping) for record in records):
        raise ValueError("X mixes dicts with other rows. Give every row as a dict.")
    keys = list(dict.fromkeys(key for record in records for key in record))
    if labels is not None:
        key_by_label = {str(key): key for key in keys}
        keys = [key_by_label.get(label, label) for label in labels]
    for index, record in enumerate(records):
        absent_keys = [key for key in keys if key not in record]
        if absent_keys:
            name = "X" if record is X else f"Row {index} of X"
            raise ValueError(
                f"{name} lacks the columns {absent_keys}. Pass None if missing."
            )
    if isinstance(X, Mapping) and any(np.ndim(X[key]) for key in keys):
        return _convert_column_dict({key: X[key] for key in keys})
    # Objects keep large integers exact beside missing values.
    rows = [[record[key] for key in keys] for record in records]
    return pd.DataFrame(rows, columns=keys, dtype=object)


def fill_absent_keys(X: Any, labels: list[str]) -> Any:
    """Return a keyed input in which the columns ``labels`` are missing if absent."""
    if not isinstance(X, Mapping):
        return [fill_absent_keys(row, labels) if is_keyed(row) else row for row in X]
    present_labels = set(map(str, X))
    return {label: None for label in labels if label not in present_labels} | dict(X)


def _convert_column_dict(columns: dict[Any, Any]) -> pd.DataFrame:
    """Return a frame whose columns are paired by position, not by a pandas index."""
    lengths = {key: len(values) for key, values in columns.items() if np.ndim(values)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of X must have one length; got {lengths}.")
    for key, values in columns.items():
        if isinstance(values, list | tuple):
            columns[key] = pd.Series(values, dtype=object)
        elif nw.dependencies.is_into_series(values):
            series = nw.from_native(values, series_only=True).to_pandas()
            columns[key] = series.reset_index(drop=True)
    return pd.DataFrame(columns)


def convert_record_batch(X: Any) -> Any:
    """Return an Arrow ``RecordBatch`` as an Arrow table, and anything else as it is."""
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow is not None and isinstance(X, pyarrow.RecordBatch):
        return pyarrow.Table.from_batches([X])
    return X


def to_array_keeping_types(rows: Any) -> np.ndarray:
    """Convert nested lists to an array, of objects if a common dtype changes values."""
    array = np.asarray(rows)
    if isinstance(rows, np.ndarray) and array.dtype.kind != "U":
        return array
    may_be_rounded = array.dtype.kind == "f" and (np.abs(array) > 2**53).any()
    if may_be_rounded or array.dtype.kind in "Um":
        return np.asarray(rows, dtype=object)
    return array


def to_matrix(X: Any, allow_empty: bool) -> Any:
    """Return an input that is no frame as a 2-D array or a sparse matrix."""
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame. Call its collect() first.")
    if np.ma.is_masked(X):
        X = np.where(X.mask, np.nan, X.data)
    elif not (isinstance(X, np.ndarray) or sparse.issparse(X)):
        X = to_array_keeping_types(X)
    # check_array is slow, so call it only for input that is not a valid 2-D array.
    is_matrix = (type(X) is np.ndarray or sparse.issparse(X)) and X.ndim == 2
    if is_matrix and X.shape[1] and (X.shape[0] or allow_empty) and X.dtype.kind != "c":
        return X
    try:
        checked = check_array(
            X, accept_sparse=True, dtype=None, ensure_all_finite=False, input_name="X"
        )
    except ValueError as error:
        if np.ndim(X) == 1:
            error.add_note("One row of a data frame is X.iloc[[i]], with two brackets.")
        raise
    return np.asarray(checked)


def replace_isolated_dicts(cells: np.ndarray) -> np.ndarray:
    """Replace isolated dicts in an object array by None, with a warning.

    scikit-learn requires this of an estimator whose tags say that it accepts strings.
    A column with more containers is an error when it is read.
    """
    if dict not in set(map(type, cells.flat)):
        return cells
    is_dict = np.vectorize(lambda cell: isinstance(cell, dict))(cells)
    is_isolated = is_dict & (is_dict.mean(axis=0) <= MAX_DICT_FRACTION)
    if is_isolated.any():
        warnings.warn(
            f"Columns {np.flatnonzero(is_isolated.any(axis=0)).tolist()} of X hold "
            f"{is_isolated.sum()} dict(s), which are read as missing values.",
            stacklevel=2,
        )
    return np.where(is_isolated, np.array(None), cells)


def densify_matrix(X: Any) -> np.ndarray:
    """Return a sparse matrix as an array, up to ``MAX_SPARSE_CELLS`` cells."""
    if np.prod(X.shape, dtype=float) > MAX_SPARSE_CELLS:
        raise ValueError(
            f"Sparse input is made dense, and {X.shape} exceeds the limit of "
            f"{MAX_SPARSE_CELLS:,} cells. Pass the columns before they are "
            "one-hot encoded, or reduce them with TruncatedSVD."
        )
    return np.asarray(X.toarray())
