"""Scale the numeric columns for the flow, which needs skewed ones compressed."""

from typing import NamedTuple, Self

import numpy as np

from skdigest._inputs import OneHotEncoding
from skdigest._stats.extremes import compute_trimmed_range
from skdigest._stats.scaling import AsinhScaling

# The transform is linear within at most this many median absolute deviations. For a
# normal column that exceeds the encoder's scale, which is then kept.
MAX_LINEAR_DEVIATIONS = 2.0
# Relative to the encoder's scale, so that rounding noise is not magnified.
MIN_RELATIVE_SCALE = 0.01


class NumberScaling(NamedTuple):
    """(asinh((x − centers) / scales) − means) / deviations, for each column."""

    centers: np.ndarray
    scales: np.ndarray
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def from_encoding(cls, encoding: OneHotEncoding, columns: np.ndarray) -> Self:
        """Return the encoder's own scaling of ``columns``."""
        asinh = encoding.get_asinh_scaling(columns)
        return cls(
            asinh.center, asinh.scale, encoding.mean[columns], encoding.scale[columns]
        )

    @property
    def asinh(self) -> AsinhScaling:
        """The nonlinear step."""
        return AsinhScaling(self.centers, self.scales)

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        """Return the transformed ``values``, with zero mean and unit variance."""
        return np.asarray((self.asinh.transform(values) - self.means) / self.deviations)

    def compress_tails(self, values: np.ndarray) -> Self:
        """Reduce the scale of each column whose tails dominate its variance.

        Otherwise most of its ``values`` would differ by less than the training noise.
        """
        result = type(self)(*map(np.copy, self))
        for j, column in enumerate(values.T):
            offsets = column[~np.isnan(column)] - self.centers[j]
            if not offsets.any():
                continue
            median_deviation = np.median(np.abs(offsets[offsets != 0]))
            scale = MAX_LINEAR_DEVIATIONS * median_deviation
            if scale >= self.scales[j]:
                continue
            scale = max(scale, MIN_RELATIVE_SCALE * self.scales[j])
            transformed = np.arcsinh(offsets / scale)[:, None]
            transformed = transformed.clip(*compute_trimmed_range(transformed))
            if np.ptp(transformed) > 0:
                result.scales[j] = scale
                result.means[j] = transformed.mean()
                result.deviations[j] = transformed.std()
        return result
