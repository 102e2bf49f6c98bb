"""Standardise numeric columns by the statistics of the target set."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skdigest._inputs import OneHotEncoding
from skdigest._stats.scaling import AsinhScaling
from skdigest._training.inputs import NetworkInputs, measure_inputs

# A column's minimum scale, in standard deviations of target and source together.
MIN_SCALE = 0.05
# The scaling is nearly linear within this many of the target's standard deviations.
LINEAR_RANGE = 3


@dataclass(frozen=True)
class TargetInputs(NetworkInputs):
    """For a table, ``center`` and ``scale`` describe the target's numeric columns."""

    center: np.ndarray | None = None
    scale: np.ndarray | None = None

    def prepare_rows(self, rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Return the network's inputs, with extreme values compressed by asinh."""
        inputs = super().prepare_rows(rows, dtype)
        if self.center is not None and self.scale is not None:
            numbers = inputs[:, : len(self.center)]
            scaling = AsinhScaling(self.center, LINEAR_RANGE * self.scale)
            numbers[:] = LINEAR_RANGE * scaling.transform(numbers)
        return inputs


def measure_target_inputs(
    encoding: OneHotEncoding | None, rows: np.ndarray
) -> dict[str, Any]:
    """Return the fields of ``TargetInputs`` other than ``encoding``."""
    center = None
    scale = None
    if encoding is not None:
        n_numbers = len(encoding.schema.numeric_columns)
        numbers = encoding.to_model_inputs(rows)[:, :n_numbers]
        center = numbers.mean(axis=0)
        scale = numbers.std(axis=0).clip(MIN_SCALE)
    return measure_inputs(encoding, rows) | {"center": center, "scale": scale}
