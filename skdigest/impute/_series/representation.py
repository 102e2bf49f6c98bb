"""Choose whether the network reads a variable as a level, a difference or an angle.

All rows here are sorted by series and time, and the unit of time is the median step.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skdigest._stats.scaling import compute_robust_center_and_scale
from skdigest.impute._core.channels import ChannelEncoding, wrap_differences

FULL_TURNS = (360.0, 2 * np.pi)
# The paired t statistic from which interpolation on the circle counts as better.
MIN_ANGLE_STATISTIC = 2.0
# The final fraction of each series that is held out to test the range of the rest.
LATER_FRACTION = 1 / 3
# A variable that changes at no more of its observations is piecewise constant.
MAX_STEP_FRACTION = 0.1
# Fewer changes have one sign by chance too often.
MIN_MONOTONIC_CHANGES = 6
# A meter that is reset or replaced this rarely is still monotonic.
MAX_RESET_FRACTION = 0.01
# Bounds the rate between two observations that are nearly simultaneous.
MIN_RATE_LAG = 0.5


class Observations(NamedTuple):
    """The observed values of one variable, with their row indices and keys."""

    rows: np.ndarray
    values: np.ndarray
    series: np.ndarray
    times: np.ndarray

    @classmethod
    def from_column(
        cls, column: np.ndarray, series: np.ndarray, times: np.ndarray
    ) -> "Observations":
        rows = np.flatnonzero(~np.isnan(column))
        return cls(rows, column[rows], series[rows], times[rows])

    @property
    def is_pair(self) -> np.ndarray:
        """Whether each observation but the first continues a series."""
        return np.asarray(np.diff(self.series) == 0)

    @property
    def changes(self) -> np.ndarray:
        """The differences between consecutive observations of a series."""
        return np.asarray(np.diff(self.values)[self.is_pair])

    @property
    def rates(self) -> np.ndarray:
        """The ``changes`` per unit of time."""
        lags = np.diff(self.times)[self.is_pair]
        return np.asarray(self.changes / lags.clip(MIN_RATE_LAG))


@dataclass(frozen=True)
class SeriesRepresentation:
    """How each variable changes over time. All arrays have shape (n_variables,).

    Rates and levels are in units of the variable's scale.

    Attributes
    ----------
    direction : ndarray
        1 if the variable never decreases, -1 if it never increases, and otherwise 0.
    rate_magnitude : ndarray
        The mean absolute rate of a *differenced* variable, and 0 for any other.
    rate_mean, rate_deviation : ndarray
        The mean and the standard deviation of that rate.
    min_window_mean, max_window_mean : ndarray
        The range of a level's or an angle's local mean in training. A window outside
        of it is shifted into it before the network reads it.
    """

    direction: np.ndarray
    rate_magnitude: np.ndarray
    rate_mean: np.ndarray
    rate_deviation: np.ndarray
    min_window_mean: np.ndarray
    max_window_mean: np.ndarray

    @classmethod
    def from_levels(cls, n_variables: int) -> "SeriesRepresentation":
        """Return the representation that reads all variables as unshifted levels."""
        return cls(
            direction=np.zeros(n_variables),
            rate_magnitude=np.zeros(n_variables),
            rate_mean=np.zeros(n_variables),
            rate_deviation=np.ones(n_variables),
            min_window_mean=np.full(n_variables, -np.inf),
            max_window_mean=np.full(n_variables, np.inf),
        )

    @property
    def is_differenced(self) -> np.ndarray:
        return np.asarray(self.rate_magnitude > 0)

    def to_channels(self, encoding: ChannelEncoding) -> "ChannelRepresentation":
        """Return the values that a network needs, by channel."""
        drift_weight = np.abs(self.rate_mean) / self.rate_magnitude.clip(1e-300)
        by_variable = ChannelRepresentation(
            full_turn=encoding.full_turn / encoding.scale,
            rate_magnitude=self.rate_magnitude,
            rate_mean=self.rate_mean,
            rate_deviation=self.rate_deviation,
            drift_weight=drift_weight,
            min_window_mean=self.min_window_mean,
            max_window_mean=self.max_window_mean,
        )
        return ChannelRepresentation(
            *(values[encoding.channel_variables] for values in by_variable)
        )


class ChannelRepresentation(NamedTuple):
    """``SeriesRepresentation`` by channel, with the standardised turn of an angle.

    ``drift_weight`` is the fraction of a window's drift that an untrained network
    extrapolates: 1 for a meter, and about 0 for a random walk.
    """

    full_turn: np.ndarray
    rate_magnitude: np.ndarray
    rate_mean: np.ndarray
    rate_deviation: np.ndarray
    drift_weight: np.ndarray
    min_window_mean: np.ndarray
    max_window_mean: np.ndarray

    def replace_levels_by_rates(
        self, channels: np.ndarray, series: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Return a copy of ``channels`` with standardised rates where differenced."""
        replaced = channels.copy()
        for channel in np.flatnonzero(self.rate_magnitude):
            observed = Observations.from_column(channels[:, channel], series, times)
            centered = observed.rates - self.rate_mean[channel]
            replaced[:, channel] = np.nan
            rows = observed.rows[1:][observed.is_pair]
            replaced[rows, channel] = centered / self.rate_deviation[channel]
        return replaced


def fit_representation(
    codes: np.ndarray,
    series: np.ndarray,
    times: np.ndarray,
    encoding: ChannelEncoding,
    *,
    is_ordinal: np.ndarray,
    window: int,
) -> tuple[SeriesRepresentation, ChannelEncoding]:
    """Return the representation, and ``encoding`` adapted to angles and differences.

    Only the variables in ``is_ordinal`` have an order and vary within a series.
    """
    result = SeriesRepresentation.from_levels(encoding.n_variables)
    modified_fields = ("center", "scale", "minimum", "maximum", "full_turn")
    encoding = replace(
        encoding, **{name: getattr(encoding, name).copy() for name in modified_fields}
    )
    for j in np.flatnonzero(is_ordinal & (encoding.maximum > encoding.minimum)):
        observed = Observations.from_column(codes[:, j], series, times)
        result.direction[j] = _find_direction(observed.changes)
        if encoding.is_categorical[j]:
            continue
        if full_turn := _find_full_turn(observed):
            _encode_as_angle(encoding, int(j), observed.values, full_turn)
            result.direction[j] = 0
        centered = wrap_differences(observed.values - encoding.center[j], full_turn)
        observed = observed._replace(values=centered / encoding.scale[j])
        has_rate = not (full_turn or _is_piecewise_constant(observed.changes))
        if has_rate and (
            result.direction[j] or _is_beyond_earlier_range(observed, window)
        ):
            rates = observed.rates
            result.rate_magnitude[j] = np.abs(rates).mean()
            result.rate_mean[j] = rates.mean()
            # The rate of a row counter has no variance but its rounding errors.
            result.rate_deviation[j] = max(rates.std(), 0.01 * result.rate_magnitude[j])
            encoding.minimum[j] = 0 if encoding.minimum[j] >= 0 else -np.inf
            encoding.maximum[j] = np.inf
        else:
            means = _compute_window_means(observed, window)
            result.min_window_mean[j] = min(means.min(), 0)
            result.max_window_mean[j] = max(means.max(), 0)
    return result, encoding


def _find_direction(changes: np.ndarray) -> int:
    """Return the sign that nearly all non-zero ``changes`` have, or 0."""
    n_changes = np.count_nonzero(changes)
    n_increases = np.count_nonzero(changes > 0)
    n_resets = min(n_increases, n_changes - n_increases)
    if n_changes < MIN_MONOTONIC_CHANGES or n_resets > MAX_RESET_FRACTION * n_changes:
        return 0
    return 1 if n_increases > n_resets else -1


def _find_full_turn(observed: Observations) -> float:
    """Return the turn whose circle interpolates held-out values better, or 0.

    Each observation is held out in turn. Both interpolations are scored by their
    distance on the circle, so they differ only where two neighbours straddle the seam.
    """
    values = observed.values
    is_inner = observed.series[:-2] == observed.series[2:]
    for full_turn in FULL_TURNS:
        origin = _get_origin(values, full_turn)
        # An export may round the end of the range upwards, as in 3.142.
        margin = 1e-3 * full_turn
        if values.min() < origin - margin or values.max() > origin + full_turn + margin:
            continue
        if full_turn % 1 and not (values % 1).any():  # integers are not radians
            continue
        spans = values[2:] - values[:-2]
        straddles = is_inner & (np.abs(spans) > full_turn / 2)
        offsets = (values[1:-1] - values[:-2])[straddles]
        linear_errors = wrap_differences(offsets - spans[straddles] / 2, full_turn)
        # The circular midpoint is opposite to the linear one.
        gains = 2 * np.abs(linear_errors) - full_turn / 2
        if gains.sum() > MIN_ANGLE_STATISTIC * np.sqrt(gains @ gains):
            return full_turn
    return 0.0


def _get_origin(values: np.ndarray, full_turn: float) -> float:
    """Return the start of an angle's range, which is centred on 0 or starts there."""
    return -full_turn / 2 if values.min() < 0 else 0.0


def _encode_as_angle(
    encoding: ChannelEncoding, variable: int, values: np.ndarray, full_turn: float
) -> None:
    """Centre ``variable`` on its circular mean, and give it a full range, in place."""
    radians_per_unit = 2 * np.pi / full_turn
    center = np.angle(np.exp(1j * radians_per_unit * values).sum()) / radians_per_unit
    deviations = wrap_differences(values - center, full_turn)
    encoding.center[variable] = center
    encoding.scale[variable] = compute_robust_center_and_scale(deviations)[1] or 1
    encoding.full_turn[variable] = full_turn
    encoding.minimum[variable] = _get_origin(values, full_turn)
    encoding.maximum[variable] = encoding.minimum[variable] + full_turn


def _is_piecewise_constant(changes: np.ndarray) -> bool:
    """Return whether changes are so rare that a window's rate is no usable unit."""
    return bool(np.count_nonzero(changes) <= MAX_STEP_FRACTION * len(changes))


def _is_beyond_earlier_range(observed: Observations, window: int) -> bool:
    """Return whether the last value predicts held-out later values better than levels.

    The error of levels is a lower bound: the distance from the earlier values' range.
    A series with no more earlier values than a ``window`` has the range of all series.
    """
    starts = observed.series.searchsorted(observed.series, "left")
    stops = observed.series.searchsorted(observed.series, "right")
    indices = np.arange(len(starts))
    is_later = stops - indices <= LATER_FRACTION * (stops - starts)
    if not is_later.any():
        return False
    earlier = observed.values[~is_later]
    _, first_indices, counts = np.unique(
        observed.series[~is_later], return_index=True, return_counts=True
    )
    is_long = counts > window
    lower = np.where(
        is_long, np.minimum.reduceat(earlier, first_indices), earlier.min()
    )
    upper = np.where(
        is_long, np.maximum.reduceat(earlier, first_indices), earlier.max()
    )
    later = observed.values[is_later]
    later_series = np.append(0, (~observed.is_pair).cumsum())[is_later]
    level_error = np.abs(
        later - later.clip(lower[later_series], upper[later_series])
    ).mean()
    difference_error = np.abs(later - observed.values[indices[is_later] - 1]).mean()
    return bool(level_error > difference_error)


def _compute_window_means(observed: Observations, window: int) -> np.ndarray:
    """Return the means of consecutive blocks of ``window`` rows within each series."""
    first_rows = observed.rows[observed.series.searchsorted(observed.series)]
    blocks = (observed.rows - first_rows) // window
    is_start = np.append(True, ~observed.is_pair | (np.diff(blocks) != 0))
    block_indices = is_start.cumsum() - 1
    sums = np.bincount(block_indices, observed.values)
    return np.asarray(sums / np.bincount(block_indices))
