"""The tensors from which a graph reads the columns of a table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from skdigest._onnx.graph import Tensor


class ColumnSource(ABC):
    """The columns of X, which error messages call by their ``names``."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)

    @abstractmethod
    def read_column(self, column: int, preferred_dtype: np.dtype) -> Tensor:
        """Return shape (n_rows, 1), in ``preferred_dtype`` if there is a choice."""

    def make_error(self, column: int, reason: str) -> ValueError:
        """Return the error for a column that the graph cannot express."""
        return ValueError(
            f"ONNX cannot express the column {self.names[column]!r}: {reason}"
        )


class NamedInputs(ColumnSource):
    """One input of shape (n_rows,) for each column that is read, under its name."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self._tensors: dict[int, Tensor] = {}

    def read_column(self, column: int, preferred_dtype: np.dtype) -> Tensor:
        if not self.names[column]:
            raise self.make_error(column, "an input needs a name. Rename the column.")
        tensor = self._tensors.setdefault(column, Tensor("Input", preferred_dtype))
        return tensor.apply_operator("Unsqueeze", [1])

    def get_inputs(self) -> dict[str, Tensor]:
        """Return the inputs by name, in the order of the columns."""
        return {self.names[j]: self._tensors[j] for j in sorted(self._tensors)}
