"""Continue what a model's other inputs leave of its target past the last date.

That is a common trend, and the drift of effects such as a series' or a weekday's. The
result is lookup tables over future dates.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skdigest._forecasting.grid import (
    MAX_SPANS_AHEAD,
    Series,
    TimeGrid,
    aggregate_rows,
    fit_local_lines,
)
from skdigest._forecasting.groupings import Grouping, locate_bins
from skdigest._forecasting.smoothing import Smoothing, clip_outliers, smooth_series

# By trend_extrapolation, the fractions of the training span in which a slope decays.
DAMPING_TIMES = {"auto": (0, 0.05, 0.2, np.inf), "constant": (0,), "linear": (np.inf,)}
# An effect drifts if its means in this many periods exceed noise by this many standard
# deviations.
N_PERIODS = 6
MIN_DRIFT_Z_SCORE = 3
# The bins of the future widen by these factors.
TREND_BIN_GROWTH = 1.03
DRIFT_BIN_GROWTH = 1.15


class History(NamedTuple):
    """The rows to continue, with their bins of the features that may drift.

    ``values`` and their ``precisions`` have shape (n_outputs, n_samples).
    """

    seconds: np.ndarray
    values: np.ndarray
    precisions: np.ndarray
    groupings: Mapping[int, Grouping]


class FutureTable(NamedTuple):
    """Scores of shape (len(date_edges), len(feature_edges) + 2, n_outputs).

    A row holds from its date's edge to the next.
    """

    date_edges: np.ndarray
    feature_edges: np.ndarray
    scores: np.ndarray

    def get_scores(self, seconds: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the scores at future times and a feature's values."""
        rows = self.date_edges.searchsorted(seconds) - 1
        return np.asarray(self.scores[rows, locate_bins(values, self.feature_edges)])


class Forecast(NamedTuple):
    """The common trend, and by feature what each of its bins adds to that."""

    trend: FutureTable
    drifts: dict[int, FutureTable]

    def predict_scores(self, codes: np.ndarray, date: int) -> np.ndarray:
        """Return shape (n_samples, n_outputs), for features of future rows."""
        seconds = codes[:, date]
        scores = self.trend.get_scores(seconds, seconds)
        for feature, table in self.drifts.items():
            scores += table.get_scores(seconds, codes[:, feature])
        return scores

    def to_state(self) -> dict[str, Any]:
        """Return the tables as dicts of arrays."""
        drifts = {feature: table._asdict() for feature, table in self.drifts.items()}
        return {"trend": self.trend._asdict(), "drifts": drifts}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Forecast":
        """Invert ``to_state``."""
        drifts = {j: FutureTable(**table) for j, table in state["drifts"].items()}
        return cls(FutureTable(**state["trend"]), drifts)


def fit_forecast(history: History, grid: TimeGrid, extrapolation: str) -> Forecast:
    """Forecast each output from the rows within ``grid``, and from no others."""
    steps = grid.locate_steps(history.seconds)
    rows = np.flatnonzero(steps >= 0)
    groupings = {
        feature: grouping._replace(bins=grouping.bins[rows])
        for feature, grouping in history.groupings.items()
    }
    damping_times = DAMPING_TIMES[extrapolation]
    trends = []
    drifts = []
    for values, precisions in zip(history.values, history.precisions, strict=True):
        weights = precisions[rows] / precisions[rows].mean()
        trend, output_drifts = _smooth_components(
            grid, steps[rows], values[rows], weights, groupings, damping_times
        )
        trends.append(trend)
        drifts.append(output_drifts)

    drift_tables = {}
    for feature in sorted(set().union(*drifts)):
        smoothings = [output_drifts.get(feature) for output_drifts in drifts]
        edges = groupings[feature].edges
        drift_tables[feature] = _tabulate_forecasts(
            smoothings, grid, edges, DRIFT_BIN_GROWTH
        )
    trend_table = _tabulate_forecasts(trends, grid, np.empty(0), TREND_BIN_GROWTH)
    return Forecast(trend_table, drift_tables)


def _smooth_components(
    grid: TimeGrid,
    steps: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    groupings: Mapping[int, Grouping],
    damping_times: Sequence[float],
) -> tuple[Smoothing, dict[int, Smoothing]]:
    """Fit each significant drift in turn, and then the trend of what is left."""

    def aggregate_steps(row_values: np.ndarray) -> Series:
        return aggregate_rows(row_values, weights, (0, steps), (1, grid.n_steps))

    common = aggregate_steps(values)
    clipped = common._replace(means=clip_outliers(common))
    # A level that is smooth over a cycle takes no part of that cycle's effect.
    levels_by_cycle = {}
    for cycle in {grouping.cycle for grouping in groupings.values()}:
        bandwidth = max(cycle / grid.step / 2, 1)
        levels_by_cycle[cycle] = fit_local_lines(clipped, bandwidth)[0]

    drifts = {}
    # The series of a panel go first, as their trends would mask the other drifts.
    for feature in sorted(groupings, key=lambda j: not groupings[j].is_categorical):
        grouping = groupings[feature]
        deviations = values - levels_by_cycle[grouping.cycle][steps]
        if _compute_z_score(deviations, weights, grouping, steps) < MIN_DRIFT_Z_SCORE:
            continue
        indices = (grouping.bins, steps)
        shape = (grouping.n_bins, grid.n_steps)
        series = aggregate_rows(deviations, weights, indices, shape)
        drifts[feature] = smooth_series(series, damping_times, is_deviation=True)
        values = values - drifts[feature].past_levels[indices]
    trend = smooth_series(aggregate_steps(values), damping_times, is_deviation=False)
    return trend, drifts


def _compute_z_score(
    deviations: np.ndarray, weights: np.ndarray, grouping: Grouping, steps: np.ndarray
) -> float:
    """Test the means by bin and period against 0, with the variance within them."""
    n_steps = steps.max() + 1
    n_periods = np.clip(n_steps // 2, 1, N_PERIODS)
    indices = (grouping.bins, steps * n_periods // n_steps)
    cells = aggregate_rows(deviations, weights, indices, (grouping.n_bins, n_periods))
    n_cells = np.count_nonzero(cells.weights)
    scatter = weights @ (deviations - cells.means[indices]) ** 2
    degrees_of_freedom = len(deviations) - n_cells
    if not scatter or not degrees_of_freedom:
        return 0
    ratio = np.sum(cells.weights * cells.means**2) / n_cells
    ratio /= scatter / degrees_of_freedom
    return float((ratio - 1) / np.sqrt(2 / n_cells + 2 / degrees_of_freedom))


def _tabulate_forecasts(
    smoothings: Sequence[Smoothing | None],
    grid: TimeGrid,
    feature_edges: np.ndarray,
    growth: float,
) -> FutureTable:
    """Return the table of a smoothing for each output; None forecasts 0."""
    n_bins = int(np.log(MAX_SPANS_AHEAD * grid.n_steps) / np.log(growth)) + 1
    bounds = np.unique(np.append(0, growth ** np.arange(n_bins)).round())
    if not any(item.damping_steps.any() for item in filter(None, smoothings)):
        bounds = bounds[:2]
    horizons = (bounds[:-1] + 1 + bounds[1:]) / 2
    scores = np.zeros((len(horizons), len(feature_edges) + 2, len(smoothings)))
    for output, smoothing in enumerate(smoothings):
        if smoothing is not None:
            scores[..., output] = smoothing.forecast_values(horizons)
    return FutureTable(grid.end + grid.step * bounds[:-1], feature_edges, scores)
