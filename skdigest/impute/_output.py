"""Choose the container and the column names of an imputer's output."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skdigest.impute._filler import Filler
from skdigest.impute._tables.encoded_input import EncodedInput


@dataclass(frozen=True)
class OutputWriter:
    """Converts filled codes as the estimator's parameters request.

    Attributes
    ----------
    input_names : ndarray of str of shape (n_columns,)
        The names of all input columns, including the keys.
    indicator_mask : ndarray of bool of shape (n_variables,)
        The variables that get an indicator column.
    library : str
        The argument of ``set_output``, which does not apply to 3-D output.
    """

    filler: Filler
    input_names: np.ndarray
    indicator_mask: np.ndarray
    includes_keys: bool
    library: str

    def get_output_names(self) -> list[str]:
        """Return the names of the output columns."""
        variable_names = self.input_names[self.filler.columns.variable_indices]
        indicator_names = [
            f"missingindicator_{name}" for name in variable_names[self.indicator_mask]
        ]
        column_names = self.input_names if self.includes_keys else variable_names
        return [*column_names, *indicator_names]

    def write_fills(
        self,
        data: EncodedInput,
        filled: np.ndarray,
        known_levels: dict[int, np.ndarray] | None = None,
    ) -> Any:
        """Return the result that ``GRUIImputer.transform`` documents."""
        library = self._get_library(data)
        needs_table = library != "default" or self.includes_keys
        if not needs_table and data.is_float_representable:
            return data.to_float_array(filled, self.indicator_mask)
        return self._write_table(data, filled, library, known_levels)

    def write_draws(
        self, data: EncodedInput, draws: Iterable[np.ndarray], as_frame: bool
    ) -> Any:
        """Return the result that ``GRUIImputer.sample`` documents."""
        if not as_frame and data.is_float_representable:
            arrays = [data.to_float_array(draw, self.indicator_mask) for draw in draws]
            return arrays if isinstance(arrays[0], list) else np.stack(arrays)
        library = self._get_library(data)
        if as_frame and library == "default" and not data.layout.table.is_frame:
            library = "pandas"
        return [self._write_table(data, draw, library) for draw in draws]

    def _get_library(self, data: EncodedInput) -> str:
        return "default" if data.layout.is_stack else self.library

    def _write_table(
        self,
        data: EncodedInput,
        filled: np.ndarray,
        library: str,
        known_levels: dict[int, np.ndarray] | None = None,
    ) -> Any:
        return data.to_table(
            filled,
            self.indicator_mask,
            donors=self.filler.model.find_donors(data.codes, data.order),
            known_levels=known_levels or {},
            names=self.get_output_names(),
            includes_keys=self.includes_keys,
            library=library,
        )
