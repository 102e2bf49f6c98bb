"""Concatenate a list of series into one table."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_dataframe

from skdigest._inputs import to_array_keeping_types


def concatenate_tables(parts: list[Any]) -> Any:
    """Concatenate the rows of frames or arrays that have the same columns."""
    is_frame = is_into_dataframe(parts[0])
    parts = [
        part if hasattr(part, "shape") else to_array_keeping_types(part)
        for part in parts
    ]
    expected_columns = _describe_columns(parts[0])
    for i, part in enumerate(parts):
        if _describe_columns(part) != expected_columns:
            raise ValueError(
                f"Series {i} of X differs from series 0. All must be frames, or all "
                "arrays, with the same columns in the same order."
            )
    if not is_frame:
        if any(np.ma.is_masked(part) for part in parts):
            return np.ma.concatenate(parts)
        return np.concatenate(parts)
    if nw.dependencies.is_polars_dataframe(parts[0]):
        return nw.dependencies.get_polars().concat(parts, how="vertical_relaxed")
    if isinstance(parts[0], pd.DataFrame):
        return _concatenate_pandas(parts)
    pyarrow = nw.dependencies.get_pyarrow()
    return pyarrow.concat_tables(parts, promote_options="permissive")


def _describe_columns(part: Any) -> list[Any] | tuple[int, ...]:
    """Return a frame's list of labels, or an array's shape without the rows."""
    if is_into_dataframe(part):
        return list(nw.from_native(part).columns)
    return tuple(part.shape[1:])


def _concatenate_pandas(frames: list[pd.DataFrame]) -> pd.DataFrame:
    dtypes_by_column = zip(*(frame.dtypes for frame in frames), strict=True)
    casts = {}
    for label, dtypes in zip(frames[0].columns, dtypes_by_column, strict=True):
        common_dtype = _find_lossless_dtype(set(dtypes))
        if common_dtype is not None:
            casts[label] = common_dtype
    if casts:
        frames = [frame.astype(casts) for frame in frames]
    return pd.concat(frames)


def _find_lossless_dtype(dtypes: set[Any]) -> Any:
    """Return a common dtype for a column's parts, or None if pandas' own is lossless.

    Frames that were read separately differ in their categories, and in which integer
    columns have become floats.
    """
    if len(dtypes) == 1:
        return None
    if all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        largest_first = sorted(
            dtypes, key=lambda dtype: (-len(dtype.categories), str(dtype.categories))
        )
        levels = dict.fromkeys(
            level for dtype in largest_first for level in dtype.categories
        )
        largest = largest_first[0]
        is_ordered = largest.ordered and len(levels) == len(largest.categories)
        return pd.CategoricalDtype(list(levels), is_ordered)
    has_integers = any(dtype.kind in "iu" for dtype in dtypes)
    return object if has_integers else None
