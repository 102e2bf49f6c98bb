"""The units in which the geometric detector measures distances between rows."""

from typing import NamedTuple

import numpy as np

from skdigest._stats.scaling import compute_robust_center_and_scale
from skdigest.outlier._neighbors import NeighborIndex

# These were chosen on the design sets of the "Detectors" benchmark.
# asinh is nearly linear within this many standard deviations of the median.
LINEAR_RANGE = 4
# The rows whose neighbours determine the local variation.
N_SAMPLE_ROWS = 1000
# This fraction of the mean local variance is added to each feature's.
RIDGE = 0.1
# A feature's unit is this power of its local variance. Above 0.5, it favours the
# features that neighbours predict well.
VARIANCE_EXPONENT = 0.75


class FeatureScaling(NamedTuple):
    """Maps x to ``gain * asinh((x − center) / scale)``, feature by feature."""

    center: np.ndarray
    scale: np.ndarray
    gain: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, sources: list[int]) -> "FeatureScaling":
        """Fit on shuffled rows, with units from the differences between neighbours.

        ``sources`` has the index of each feature's column.
        """
        low = features.min(axis=0)
        high = features.max(axis=0)
        is_binary = ((features == low) | (features == high)).all(axis=0)
        center = (low + high) / 2
        scale = (high - low) / 2
        for j in np.flatnonzero(~is_binary):
            center[j], scale[j] = compute_robust_center_and_scale(features[:, j])
        # A new value in a constant feature is counted as unseen, and not here as well.
        is_varying = scale > 0
        scale = LINEAR_RANGE * np.where(is_varying, scale, 1)
        scaling = cls(center, scale, LINEAR_RANGE * is_varying.astype(float))
        sample = scaling.transform(features[:N_SAMPLE_ROWS])
        neighbors = NeighborIndex(sample).search_rows(sample).indices[:, :2]
        differences = sample[neighbors] - sample[:, None]
        variances = np.mean(differences**2, axis=(0, 1), dtype=float)
        units = (variances + RIDGE * variances.mean() + 1e-12) ** VARIANCE_EXPONENT
        units /= units[is_varying].mean() if is_varying.any() else 1
        # Neighbours nearly always agree in a rare indicator, which would then dominate.
        units[is_binary] = units[is_binary].clip(1)
        # Two categories differ in two indicators, which together count as one.
        is_one_hot = is_binary & (np.bincount(sources)[sources] > 1)
        units[is_one_hot] *= np.sqrt(2)
        return scaling._replace(gain=scaling.gain / units)

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return finite values in float32."""
        with np.errstate(over="ignore"):
            standardized = ((features - self.center) / self.scale).astype(np.float32)
        scaled = np.arcsinh(standardized.clip(-1e15, 1e15, out=standardized))
        return np.asarray(scaled * self.gain.astype(np.float32))
