"""An input with its codes, and the conversion of filled codes to its own type."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from skdigest._inputs import assemble_table
from skdigest.impute._tables.columns import VariableColumns, has_large_integers
from skdigest.impute._tables.layout import InputLayout
from skdigest.impute._tables.order import RowOrder


@lru_cache(maxsize=16, typed=True)
def _make_column_index(*labels: Any) -> pd.Index:
    return pd.Index(labels)


@dataclass(frozen=True)
class EncodedInput:
    """An input's ``codes`` of shape (n_rows, n_variables), in input order."""

    layout: InputLayout
    columns: VariableColumns
    codes: np.ndarray
    order: RowOrder

    @property
    def is_float_representable(self) -> bool:
        """Whether a float array represents all variables without loss."""
        layout = self.layout
        return self.columns.are_numbers and not has_large_integers(
            layout.table, layout.variable_indices, self.codes
        )

    def to_float_array(self, filled: np.ndarray, indicator_mask: np.ndarray) -> Any:
        """Return filled codes, with an indicator per variable in ``indicator_mask``."""
        if indicator_mask.any():
            filled = np.hstack([filled, np.isnan(self.codes[:, indicator_mask])])
        return self.layout.split_series(filled.astype(self._float_dtype, copy=False))

    def to_table(
        self,
        filled: np.ndarray,
        indicator_mask: np.ndarray,
        *,
        donors: dict[int, np.ndarray],
        known_levels: dict[int, np.ndarray],
        names: list[str],
        includes_keys: bool,
        library: str,
    ) -> Any:
        """Like ``to_float_array``, but as a ``library`` table in the input's dtypes."""
        table = self.layout.table
        missing = np.isnan(self.codes)
        indices = self.layout.variable_indices
        if includes_keys:
            indices = list(range(len(table.labels)))
        indicators = missing[:, indicator_mask].astype(self._float_dtype)
        labels: list[Any] = names
        if library == "default" and not indicators.size:
            labels = [table.labels[j] for j in indices]  # they need not be strings
        if self._is_float64_frame and library in ("default", "pandas"):
            values = np.hstack([filled, indicators])
            return self.layout.split_series(
                self._to_float_frame(values, indices, labels)
            )
        decoded = self.columns.decode_columns(
            table, missing, filled, donors, known_levels
        )
        # An index in place of a column selects the input's column unchanged.
        columns = [decoded.get(j, j) for j in indices]
        output = assemble_table(table, [*columns, *indicators.T], labels, library)
        return self.layout.split_series(output)

    def _to_float_frame(
        self, values: np.ndarray, indices: list[int], labels: list[Any]
    ) -> pd.DataFrame:
        """Return ``values`` as one block, with the key columns among ``indices``.

        For a few rows, this is ten times faster than building the columns separately.
        """
        source = self.layout.table.source
        key_indices = sorted(set(indices) - set(self.layout.variable_indices))
        columns = _make_column_index(*labels)
        if not key_indices:
            return pd.DataFrame(values, source.index, columns.view(), copy=False)
        frame = pd.DataFrame(values, source.index, copy=False)
        for j in key_indices:
            frame.insert(j, -1 - j, source.iloc[:, j].array)
        frame.columns = columns.view()
        return frame

    @cached_property
    def _is_float64_frame(self) -> bool:
        """Whether X is a pandas frame whose variables are all numbers in float64."""
        table = self.layout.table
        if not (isinstance(table.source, pd.DataFrame) and self.columns.are_numbers):
            return False
        # Reading a frame's dtypes is slow, and without keys the table has cached them.
        if len(self.layout.variable_indices) == len(table.labels):
            return table.array_dtype["name"] == "float64"
        dtypes = table.source.dtypes.to_numpy()[self.layout.variable_indices]
        return set(dtypes) == {np.dtype(float)}

    @property
    def _float_dtype(self) -> type:
        if self._is_float64_frame:
            return np.float64
        return self.layout.table.get_float_dtype(self.layout.variable_indices)
