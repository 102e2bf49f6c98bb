"""One column-wise view of arrays, lists, dicts, sparse matrices and data frames."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse
from sklearn.utils import Tags

from skdigest._inputs.column import Column
from skdigest._inputs.containers import (
    convert_keyed_input,
    convert_record_batch,
    densify_matrix,
    is_keyed,
    replace_isolated_dicts,
    to_matrix,
)
from skdigest._inputs.errors import map_columns
from skdigest._inputs.formats import (
    NUMBER_KINDS,
    Format,
    accepts_unitless_numbers,
    infer_format,
    infer_number_format,
    read_column,
)

# Up to this many rows, converting a whole frame to objects is faster than accessing
# its columns one by one.
MAX_SMALL_TABLE_ROWS = 256

_KIND_BY_DTYPE_KIND = dict.fromkeys("biuf", "number") | {"M": "date", "m": "duration"}


class Table:
    """A validated 2-D input. ``source`` is a frame, an array or a sparse matrix.

    ``text_projections``, if set, replaces those that each schema would fit.
    """

    def __init__(
        self, X: Any, allow_empty: bool = False, allow_dicts: bool = True
    ) -> None:
        X = convert_keyed_input(X) if is_keyed(X) else convert_record_batch(X)
        self._is_pandas = is_pandas_dataframe(X)
        self.is_frame = self._is_pandas or nw.dependencies.is_into_dataframe(X)
        self.source: Any = X if self.is_frame else to_matrix(X, allow_empty)
        if allow_dicts and not self.is_frame and self.source.dtype == object:
            self.source = replace_isolated_dicts(self.source)
        self._inferred: dict[int, tuple[Format, np.ndarray | None]] = {}
        self.text_projections: dict[int, dict[str, Any]] = {}
        self.labels: Sequence[Any]
        if self._is_pandas:
            self.labels = X.columns.tolist()
            self.n_rows = len(X)
        elif self.is_frame:
            self.labels = self.frame.columns
            self.n_rows = len(self.frame)
        else:
            self.labels = range(self.source.shape[1])
            self.n_rows = self.source.shape[0]
        if not (self.labels and (self.n_rows or allow_empty)):
            raise ValueError(
                f"X is empty: its shape is {self.n_rows, len(self.labels)}."
            )

    @classmethod
    def from_new_rows(cls, X: Any, training_labels: list[str] | None) -> Self:
        """Return rows after ``fit``: there may be none, and dicts match by name."""
        if is_keyed(X):
            if training_labels is None:
                raise ValueError(
                    "X has dicts, but the training data had no column names. Fit on a "
                    "data frame, or pass the values as a list."
                )
            X = convert_keyed_input(X, training_labels)
        elif isinstance(X, list) and not X and training_labels:
            X = convert_keyed_input(X, training_labels)
        return cls(X, allow_empty=True)

    @cached_property
    def frame(self) -> Any:
        """The input as a narwhals frame, if it is a frame."""
        return nw.from_native(self.source, eager_only=True)

    @cached_property
    def _array(self) -> Any:
        """The input as one array if that preserves all dtypes, else None."""
        if not self.is_frame:
            is_sparse = sparse.issparse(self.source)
            return densify_matrix(self.source) if is_sparse else self.source
        if self._has_numpy_numbers and len(self._pandas_dtypes) == 1:
            return self.source.to_numpy()
        return None

    @cached_property
    def _numeric_array(self) -> Any:
        """The input as one numeric array if all dtypes are numpy's, else None."""
        if self.is_numeric_array:
            return self._array
        return self.source.to_numpy(np.float64) if self._has_numpy_numbers else None

    @cached_property
    def _object_array(self) -> Any:
        """A small frame or object array as one array of objects, else None."""
        if self.n_rows > MAX_SMALL_TABLE_ROWS or not self.n_rows:
            return None
        if not self.is_frame:
            return self._array if self._array.dtype == object else None
        try:
            if self._is_pandas:
                return np.asarray(self.source.to_numpy(object))
            return np.array(self.frame.rows(), object)
        except (OverflowError, ValueError):  # a date beyond Python's range
            return None

    @cached_property
    def _pandas_dtypes(self) -> set[Any]:
        return set(self.source.dtypes)

    @property
    def _has_numpy_numbers(self) -> bool:
        return self._is_pandas and all(
            isinstance(dtype, np.dtype) and dtype.kind in "biuf"
            for dtype in self._pandas_dtypes
        )

    @cached_property
    def columns(self) -> list[Column]:
        """Every column, with the kind of its dtype."""
        if self._array is None:
            return [
                Column(repr(series.name), _get_dtype_kind(series.dtype), series)
                for series in self.frame.iter_columns()
            ]
        kind = _KIND_BY_DTYPE_KIND.get(self._array.dtype.kind, "object")
        return [
            Column(repr(label), kind, values)
            for label, values in zip(self.labels, self._array.T, strict=True)
        ]

    @property
    def is_numeric_array(self) -> bool:
        """Whether all columns have one numeric dtype."""
        return self._array is not None and self._array.dtype.kind in "biuf"

    @property
    def is_all_numbers(self) -> bool:
        """Whether all columns have numeric numpy dtypes, which may differ."""
        return self._numeric_array is not None

    @property
    def array_dtype(self) -> dict[str, str]:
        """The kind and name of an array's dtype; text and times count as objects."""
        dtype = self._array.dtype if self.is_numeric_array else np.dtype(object)
        return {"kind": dtype.kind, "name": dtype.name}

    def get_column(self, index: int) -> Column:
        """Return a column by the fastest route; in a small table it holds objects."""
        if self._object_array is None:
            return self.columns[index]
        return Column(repr(self.labels[index]), "object", self._object_array[:, index])

    def find_column(self, column: Any, parameter: str) -> int:
        """Return the index of the column that ``parameter`` gives by name or index."""
        if isinstance(column, str) and column in self.labels:
            return self.labels.index(column)
        if not isinstance(column, str) and column < len(self.labels):
            return int(column)
        raise ValueError(f"{parameter} names {column!r}, which is not a column of X.")

    def factorize_column(self, index: int) -> tuple[list[Any], np.ndarray]:
        """Return a column's distinct values, and each row's index into them."""
        values, row_indices = self.get_column(index).distinct
        was_converted = self.is_frame and self._object_array is not None
        if was_converted and any(
            type(value) is float and abs(value) > 2**53 for value in values
        ):
            # The conversion to objects may have rounded long ids that have nulls.
            return self.columns[index].distinct
        return values, row_indices

    def infer_format(self, index: int) -> Format:
        """Return a column's format."""
        if index not in self._inferred:
            self._inferred[index] = infer_format(self.columns[index])
        return self._inferred[index][0]

    def infer_formats(self, indices: Sequence[int]) -> dict[int, Format]:
        """Return the formats of some columns; one error lists all unreadable ones."""
        return map_columns(self.infer_format, indices)

    def infer_number_formats(
        self, indices: Sequence[int] | None = None
    ) -> dict[int, Format]:
        """Return the formats of the numeric columns; none if all cells are numbers."""
        if indices is None:
            indices = range(len(self.labels))
        if sparse.issparse(self.source) or self.is_all_numbers:
            return {}
        if self.try_read_numbers(indices) is not None:
            return {}
        indices = [j for j in indices if not self.get_column(j).has_temporal_type()]
        formats = self.infer_formats(indices)
        for j in indices:
            if formats[j]["kind"] == "category":
                formats[j] = infer_number_format(self.columns[j])
        return {j: formats[j] for j in indices if formats[j]["kind"] in NUMBER_KINDS}

    def read_column(self, index: int, column_format: Format, hint: str) -> np.ndarray:
        """Return a column as float64, reusing what ``infer_format`` has parsed."""
        inferred_format, values = self._inferred.get(index, (None, None))
        if inferred_format is column_format and values is not None:
            return values
        return read_column(self.get_column(index), column_format, hint)

    def try_read_numbers(self, indices: Sequence[int]) -> np.ndarray | None:
        """Return columns as float64 if one conversion suffices, else None."""
        selection = slice(None) if len(indices) == len(self.labels) else indices
        if self._object_array is not None:
            cells = self._object_array[:, selection]
            are_numbers = set(map(type, cells.flat)) <= {bool, int, float}
            return cells.astype(np.float64) if are_numbers else None
        if not self.is_all_numbers:
            return None
        return np.asarray(self._numeric_array[:, selection], float)

    def read_numbers(
        self,
        indices: Sequence[int],
        hint: str,
        formats: dict[int, Format] | None = None,
    ) -> np.ndarray:
        """Return columns as finite float64, NaN where missing; possibly a view.

        ``formats`` are those of ``infer_number_formats`` in training. With None, they
        are inferred from this table.
        """
        if formats is None:
            formats = self.infer_number_formats(indices)

        def read_one_column(index: int) -> np.ndarray:
            column = self.get_column(index)
            if column.has_temporal_type():
                raise ValueError(f"Column {column.name} holds dates or times. {hint}")
            return self.read_column(index, formats.get(index, {"kind": "number"}), hint)

        units_are_optional = all(
            accepts_unitless_numbers(column_format)
            for column_format in formats.values()
            if "suffix" in column_format
        )
        values = self.try_read_numbers(indices) if units_are_optional else None
        if values is None:
            columns = list(map_columns(read_one_column, indices).values())
            values = np.array(columns, np.float64).reshape(len(indices), self.n_rows).T
        return check_no_infinity(values, self.labels, indices)

    def get_float_dtype(self, indices: Sequence[int]) -> type:
        """Return float32 if all of these columns have it, and otherwise float64."""
        if self.is_frame:
            dtypes = self.frame.schema.dtypes()
            is_float32 = all(dtypes[j] == nw.Float32 for j in indices)
        else:
            is_float32 = self._array.dtype == np.float32
        return np.float32 if is_float32 else np.float64

    def stack_rows(self, other: "Table") -> "Table":
        """Return these rows and then those of ``other``, for fitting a schema only."""
        stacked = copy.copy(self)
        stacked._array = stacked._numeric_array = stacked._object_array = None
        stacked._inferred = {}
        stacked.n_rows = self.n_rows + other.n_rows
        stacked.columns = list(map(_concatenate_columns, self.columns, other.columns))
        return stacked

    def get_index_table(self) -> "Table | None":
        """Return the levels of a pandas index, unless it just numbers the rows."""
        if not self._is_pandas:
            return None
        index = self.source.index
        if index.dtype.kind in "iuf" and index.name is None:
            return None
        return Table(index.to_frame(index=False), allow_empty=True)


def check_no_infinity(
    values: np.ndarray, labels: Sequence[Any], indices: Sequence[int] | None = None
) -> np.ndarray:
    """Return ``values``, a table's columns at ``indices``, if none is infinite."""
    is_infinite = np.isinf(values)
    if is_infinite.any():
        first = int(is_infinite.any(axis=0).argmax())
        label = labels[first if indices is None else indices[first]]
        raise ValueError(
            f"Column {label!r} contains infinity. Replace it with a number or NaN."
        )
    return values


def set_table_tags(tags: Tags) -> Tags:
    """Declare that X may be sparse, and may have missing values and strings."""
    tags.input_tags.string = True
    tags.input_tags.allow_nan = True
    tags.input_tags.sparse = True
    return tags


def _concatenate_columns(first: Column, second: Column) -> Column:
    if first.kind == second.kind == "number":
        return Column(
            first.name, "number", np.append(first.to_float(), second.to_float())
        )
    parts = [
        np.fromiter(values, object)[row_indices]
        for values, row_indices in (first.distinct, second.distinct)
    ]
    kind = "category" if "category" in (first.kind, second.kind) else "object"
    return Column(first.name, kind, np.concatenate(parts))


def _get_dtype_kind(dtype: Any) -> str:
    if dtype.is_numeric() or dtype == nw.Boolean:
        return "number"
    if dtype in (nw.Datetime, nw.Date):
        return "date"
    if dtype == nw.Duration:
        return "duration"
    return "category" if dtype in (nw.Categorical, nw.Enum) else "object"
