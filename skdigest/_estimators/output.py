"""``set_output`` for the estimators that build their own frames."""

from typing import Any, Self

import numpy as np
from sklearn import get_config

from skdigest._base.parameters import Options, check_parameters
from skdigest._inputs import to_frame

_CONSTRAINTS = {"transform": Options("default", "pandas", "polars")}


class SetOutputMixin:
    """Returns per-column results in the container that the user chose."""

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of the results that have a value for each column.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            An array, or that library's frame. None changes nothing.

        Returns
        -------
        self
            The estimator.
        """
        if transform is not None:
            check_parameters("set_output", {"transform": transform}, _CONSTRAINTS)
            self._sklearn_output_config = {"transform": transform}  # which clone keeps
        return self

    @property
    def _output_library(self) -> str:
        config = getattr(self, "_sklearn_output_config", {})
        return str(config.get("transform", get_config()["transform_output"]))

    def _wrap_output(self, values: np.ndarray, names: list[str], X: Any) -> Any:
        library = self._output_library
        return values if library == "default" else to_frame(values, names, library, X)
