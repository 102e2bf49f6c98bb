"""Equal steps over the training period of a date, and series on them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz

from skdigest._stats.extremes import replace_extreme_values

MIN_STEPS = 5
MAX_STEPS = 400
# A forecast changes for this many training spans, and is constant afterwards.
MAX_SPANS_AHEAD = 4


class TimeGrid(NamedTuple):
    """``n_steps`` intervals of ``step`` seconds; the last contains ``end``.

    ``end`` is midway between the last training date and the next one at its resolution.
    """

    end: float
    step: float
    n_steps: int

    @property
    def span(self) -> float:
        """The length of the grid, in seconds."""
        return self.n_steps * self.step

    @property
    def forecast_end(self) -> float:
        """The time beyond which every forecast is constant."""
        return self.end + MAX_SPANS_AHEAD * self.span

    def locate_steps(self, seconds: np.ndarray) -> np.ndarray:
        """Return each time's step, which is -1 outside the grid or if missing."""
        steps = self.n_steps - 1 + np.ceil((seconds - self.end) / self.step)
        is_inside = (steps >= 0) & (steps < self.n_steps)
        return np.where(is_inside, steps, -1).astype(np.intp)

    def truncate_steps(self, n_steps: int) -> "TimeGrid":
        """Return the grid of the first ``n_steps`` steps."""
        end = self.end - (self.n_steps - n_steps) * self.step
        return TimeGrid(end, self.step, n_steps)


class Series(NamedTuple):
    """Means and their weights, shape (n_series, n_steps); no weight is no value."""

    means: np.ndarray
    weights: np.ndarray


def make_time_grid(seconds: np.ndarray) -> TimeGrid | None:
    """Return a grid over the dates; None if they are too few or end in a sentinel."""
    inliers = replace_extreme_values(seconds[:, None])[:, 0]
    times = np.unique(inliers[~np.isnan(inliers)])
    if len(times) < MIN_STEPS or times[-1] < np.nanmax(seconds):
        return None
    gaps = np.diff(times)
    # Months differ in length, and weekends or absent days leave longer gaps.
    resolution = gaps[gaps < 1.5 * np.median(gaps)].mean()
    span = times[-1] - times[0]
    step = resolution * np.ceil(span / resolution / MAX_STEPS)
    end = times[-1] + resolution / 2
    return TimeGrid(float(end), float(step), int(np.ceil((end - times[0]) / step)))


def aggregate_rows(
    values: np.ndarray,
    weights: np.ndarray,
    indices: tuple[np.ndarray | int, np.ndarray],
    shape: tuple[int, int],
) -> Series:
    """Return the weighted means of rows, given their series and step as ``indices``."""
    cells = indices[0] * shape[1] + indices[1]
    cell_weights = np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
    totals = np.bincount(cells, weights * values, cell_weights.size).reshape(shape)
    return Series(totals / cell_weights.clip(1e-300), cell_weights)


def fit_local_lines(series: Series, bandwidth: float) -> np.ndarray:
    """Return a local linear regression of each series, under a Gaussian kernel."""
    offsets = np.arange(series.means.shape[1])
    kernel = np.exp(-0.5 * (offsets / bandwidth).clip(max=20) ** 2)
    constant = toeplitz(kernel)
    linear = toeplitz(kernel * offsets, -kernel * offsets)
    quadratic = toeplitz(kernel * offsets**2)
    totals = series.weights * series.means
    total_weights = (series.weights @ constant).clip(1e-300)
    centers = series.weights @ linear / total_weights
    variances = series.weights @ quadratic / total_weights - centers**2
    means = totals @ constant / total_weights
    covariances = totals @ linear / total_weights - centers * means
    return np.asarray(means - centers * covariances / (variances + 1e-3))
