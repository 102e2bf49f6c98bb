"""Centres and scales of columns, classical and robust."""

from dataclasses import dataclass

import numpy as np

from skdigest._stats.extremes import (
    MAX_EXTREME_FRACTION,
    MIN_TAIL_FACTOR,
    find_extreme_rows,
)


@dataclass(frozen=True)
class AsinhScaling:
    """asinh((x − center) / scale): linear near the center, logarithmic far from it."""

    center: np.ndarray
    scale: np.ndarray

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the scaled values."""
        return np.asarray(np.arcsinh((values - self.center) / self.scale))

    def inverse(self, scaled: np.ndarray) -> np.ndarray:
        """Invert ``transform``, without overflow."""
        return np.asarray(self.center + self.scale * np.sinh(scaled.clip(-300, 300)))

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """Return the elementwise log of the derivative of ``transform``."""
        return np.asarray(-np.log(np.hypot(values - self.center, self.scale)))


def compute_robust_center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the standard deviation winsorised at 1% in each tail.

    With ten or more values, each tail has at least one. Nothing is winsorised if only
    the tails vary. Extreme values, such as sentinels, are always excluded.
    """
    tail = 0.01 if len(values) < 10 else max(0.01, 1 / len(values))
    probabilities = [
        tail,
        MAX_EXTREME_FRACTION,
        0.5,
        1 - MAX_EXTREME_FRACTION,
        1 - tail,
    ]
    low, inner_low, median, inner_high, high = np.quantile(
        values, probabilities, method="nearest"
    )
    if high - low > MIN_TAIL_FACTOR * (inner_high - inner_low):
        is_extreme = find_extreme_rows(values[:, None], np.zeros(1, int))
        if is_extreme.any():
            return compute_robust_center_and_scale(values[~is_extreme])
    winsorized = values.clip(low, high) if low < high else values
    deviations = winsorized - median
    unit = np.abs(deviations).max() or 1  # keeps the squares from overflowing
    return float(median), float(unit * (deviations / unit).std())


def compute_mean_and_scale(
    y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and standard deviation of each column of ``y``."""
    mean = np.average(y, axis=0, weights=weights)
    variance = np.average((y - mean) ** 2, axis=0, weights=weights)
    return np.asarray(mean), np.asarray(np.sqrt(variance))


def standardize_targets(
    y: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Return standardised targets of shape (n_samples, n_targets)."""
    return np.asarray((y.reshape(len(y), -1) - mean) / np.where(scale > 0, scale, 1))
