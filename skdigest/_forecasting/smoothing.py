"""Exponential smoothing of series on one grid of steps, validated forward in time.

A candidate is a level and a damped slope, each estimated over its own half-life. The
candidates are averaged, with weights that fall with their errors after earlier origins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from skdigest._forecasting.grid import Series
from skdigest._stats.subsampling import subsample_rows

# Lengths are fractions of the number of steps. The constants were chosen on the design
# tables of the forecast benchmark, and on further public series.
N_ORIGINS = 32
FIRST_ORIGIN = 0.3
VALIDATION_HORIZON = 0.1
N_HORIZONS = 16
MAX_VALIDATION_SERIES = 64
MAX_VALIDATION_CASES = 2000
MIN_SLOPE_HALF_LIFE = 0.02
# The slope of a history of about this length is shrunk by half.
SLOPE_RIDGE = 0.01
# The weight of the errors after the first step, relative to those after the last.
ORIGIN_DISCOUNT = 0.03
# A candidate's weight is its error to this negative power. Errors of a deviation are
# mostly noise, so they differ less.
ERROR_POWER = 12
DEVIATION_ERROR_POWER = 24
# A value is clipped to this many standard deviations from the median of the last steps.
MAX_DEVIATION = 4
MEDIAN_STEPS = 5
# A slope moves a forecast by at most this many times the range of its series.
MAX_RELATIVE_CHANGE = 4


class Smoothing(NamedTuple):
    """The final state of each series.

    ``levels``, and ``ages`` in steps since the last value, have shape (n_series,);
    ``slopes`` has a first axis of ``damping_steps``. ``past_levels``, of shape
    (n_series, n_steps), are two-sided means under the levels' mean half-life.
    """

    levels: np.ndarray
    slopes: np.ndarray
    ages: np.ndarray
    damping_steps: np.ndarray
    max_changes: np.ndarray
    past_levels: np.ndarray

    def forecast_values(self, horizons: np.ndarray) -> np.ndarray:
        """Return the values some steps after the last, shape (n_horizons, n_series)."""
        distances = horizons[:, None] + self.ages
        changes = np.zeros(distances.shape)
        for slopes, damping in zip(self.slopes, self.damping_steps, strict=True):
            changes += slopes * _damp_distances(distances, damping)
        limits = self.max_changes
        return np.asarray(self.levels + changes.clip(-limits, limits))


class _Candidates(NamedTuple):
    """For each candidate, the indices of its two half-lives and of its damping."""

    levels: np.ndarray
    slopes: np.ndarray
    dampings: np.ndarray


class _States(NamedTuple):
    """``levels`` and ``slopes`` of shape (n_candidates, n_series, n_origins).

    ``ages``, without the first axis, are the steps since a series' last value.
    """

    levels: np.ndarray
    slopes: np.ndarray
    ages: np.ndarray


def smooth_series(
    series: Series, damping_times: Sequence[float], is_deviation: bool
) -> Smoothing:
    """Estimate the final states, and average the candidates.

    ``damping_times`` are the fractions of the length in which a slope falls to 1/e; 0
    is no slope. For a deviation from another forecast, zero is a candidate too.
    """
    n_steps = series.means.shape[1]
    half_lives = 2.0 ** np.arange(-1, np.log2(n_steps) + 1.5)
    damping_steps = n_steps * np.array(damping_times, float)
    candidates = _list_candidates(half_lives, damping_steps, n_steps)
    values = clip_outliers(series)

    def estimate_states(rows: np.ndarray | slice, origins: np.ndarray) -> _States:
        subset = Series(values[rows], series.weights[rows])
        return _estimate_states(subset, origins, half_lives, candidates, damping_steps)

    has_values = series.weights.any(axis=1)
    rows = subsample_rows(np.flatnonzero(has_values), MAX_VALIDATION_SERIES)
    origins = np.linspace(max(FIRST_ORIGIN * n_steps, 1), n_steps - 2, N_ORIGINS)
    origins = np.unique(origins.astype(np.intp))
    errors, zero_error = _validate_candidates(
        Series(series.means[rows], series.weights[rows]),
        estimate_states(rows, origins),
        origins,
        damping_steps[candidates.dampings],
    )
    weights = _weight_candidates(candidates, errors, zero_error, is_deviation)

    final = estimate_states(slice(None), np.array([n_steps - 1]))
    weights_by_damping = weights * (candidates.dampings == np.c_[: len(damping_steps)])
    log_half_lives = np.log(half_lives[candidates.levels])
    half_life = np.exp(np.average(log_half_lives, weights=weights + 1e-100))
    past_levels = _smooth_two_sided(Series(values, series.weights), half_life)
    is_observed = series.weights > 0
    highest = values.max(axis=1, where=is_observed, initial=values.min())
    lowest = values.min(axis=1, where=is_observed, initial=values.max())
    return Smoothing(
        levels=weights @ final.levels[..., 0],
        slopes=weights_by_damping @ final.slopes[..., 0],
        ages=final.ages[:, 0],
        damping_steps=damping_steps,
        max_changes=MAX_RELATIVE_CHANGE * (highest - lowest).clip(0),
        past_levels=weights.sum() * past_levels,
    )


def _damp_distances(distances: np.ndarray, damping_steps: float) -> np.ndarray:
    """Return the integral of exp(-step / damping_steps) up to each distance."""
    if damping_steps in (0, np.inf):
        return distances * bool(damping_steps)
    return np.asarray(-damping_steps * np.expm1(-distances / damping_steps))


def clip_outliers(series: Series) -> np.ndarray:
    """Limit each value by earlier ones, so that only a lasting change moves a level."""

    def delay_steps(array: np.ndarray, n_steps: int) -> np.ndarray:
        return np.hstack([np.full((len(array), n_steps), np.nan), array])

    values = np.where(series.weights > 0, series.means, np.nan)
    windows = sliding_window_view(
        delay_steps(values, MEDIAN_STEPS - 1), MEDIAN_STEPS, 1
    )
    ordered = np.sort(windows)  # NaN comes last
    counts = np.count_nonzero(~np.isnan(ordered), axis=-1, keepdims=True)
    middles = np.dstack([(counts - 1) // 2, counts // 2])
    medians = np.take_along_axis(ordered, middles, axis=-1).mean(axis=-1)

    squares = (values - delay_steps(medians, 1)[:, :-1]) ** 2
    n_squares = np.cumsum(~np.isnan(squares), axis=1)
    variances = np.nancumsum(squares, axis=1) / n_squares.clip(1)
    variances[n_squares < MEDIAN_STEPS] = np.nan
    earlier_variances = delay_steps(variances, MEDIAN_STEPS)[:, :-MEDIAN_STEPS]
    limits = MAX_DEVIATION * np.sqrt(earlier_variances)
    # A limit of NaN has no effect.
    clipped = np.fmin(np.fmax(series.means, medians - limits), medians + limits)
    return np.asarray(clipped)


def _list_candidates(
    half_lives: np.ndarray, damping_steps: np.ndarray, n_steps: int
) -> _Candidates:
    """Combine each level with each damping, and each slope of no shorter half-life."""
    shortest_slope = half_lives.searchsorted(max(MIN_SLOPE_HALF_LIFE * n_steps, 2))
    candidates = []
    for damping_index, damping in enumerate(damping_steps):
        for level in range(len(half_lives)):
            slopes = range(max(level, int(shortest_slope)), len(half_lives))
            for slope in slopes if damping else [level]:
                candidates.append((level, slope, damping_index))
    return _Candidates(*np.transpose(candidates))


def _estimate_states(
    series: Series,
    origins: np.ndarray,
    half_lives: np.ndarray,
    candidates: _Candidates,
    damping_steps: np.ndarray,
) -> _States:
    """Regress the values up to each origin on the step, with decaying weights."""
    n_steps = series.means.shape[1]
    steps = np.arange(n_steps)
    products = [1, steps, steps**2, series.means, series.means * steps]
    summands = np.stack([series.weights * product for product in products])
    # Only ratios of sums are used, so one discount serves all origins. With up to
    # MAX_STEPS steps, it is above 1e-250.
    discounts = 0.5 ** (steps[::-1] / half_lives[:, None])
    kernels = discounts[..., None] * (steps[:, None] <= origins)
    sums = np.tensordot(summands, kernels, axes=(2, 1)).swapaxes(1, 2)
    # Each has shape (n_half_lives, n_series, n_origins).
    centers, squares, means, cross_products = sums[1:] / sums[0].clip(1e-300)
    variances = squares - centers**2 + (SLOPE_RIDGE * n_steps) ** 2
    all_slopes = (cross_products - centers * means) / variances

    observed_steps = np.where(series.weights > 0, steps, 0)
    last_steps = np.maximum.accumulate(observed_steps, axis=1)[:, origins]
    has_slope = damping_steps[candidates.dampings, None, None] > 0
    slopes = all_slopes[candidates.slopes] * has_slope
    lags = (last_steps - centers)[candidates.levels]
    levels = means[candidates.levels] + slopes * lags
    return _States(levels, slopes, origins - last_steps)


def _validate_candidates(
    series: Series, states: _States, origins: np.ndarray, damping_steps: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the absolute errors after the origins: each candidate's, and zero's.

    ``damping_steps`` has an entry for each candidate.
    """
    n_steps = series.means.shape[1]
    max_horizon = max(VALIDATION_HORIZON * n_steps, 1)
    horizons = np.unique(np.linspace(1, max_horizon, N_HORIZONS).round().astype(int))
    is_inside = origins[:, None] + horizons < n_steps
    steps = (origins[:, None] + horizons).clip(max=n_steps - 1)
    has_history = series.weights.cumsum(axis=1)[:, origins] > 0
    origin_weights = has_history * ORIGIN_DISCOUNT ** (1 - origins / (n_steps - 1))
    # A case is a series, an origin and a horizon. A weight is a precision, so its root
    # standardises an error.
    weights = np.sqrt(series.weights[:, steps]) * is_inside * origin_weights[..., None]

    # A stride could coincide with the number of horizons.
    cases = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    cases = np.sort(cases[:MAX_VALIDATION_CASES])
    rows, origin_indices, horizon_indices = np.unravel_index(cases, weights.shape)
    case_weights = weights.ravel()[cases]
    actual = series.means[rows, steps[origin_indices, horizon_indices]]
    state_indices = rows * len(origins) + origin_indices
    distances = states.ages.take(state_indices) + horizons[horizon_indices]

    errors = np.empty(len(damping_steps))
    levels = states.levels.reshape(len(errors), -1)
    slopes = states.slopes.reshape(len(errors), -1)
    for damping in np.unique(damping_steps):
        mask = damping_steps == damping
        forecasts = slopes[mask].take(state_indices, axis=1)
        forecasts *= _damp_distances(distances, damping)
        forecasts += levels[mask].take(state_indices, axis=1)
        errors[mask] = np.abs(forecasts - actual) @ case_weights
    return errors + 1e-100, float(np.abs(actual) @ case_weights) + 1e-100


def _weight_candidates(
    candidates: _Candidates, errors: np.ndarray, zero_error: float, includes_zero: bool
) -> np.ndarray:
    """Return weights, whose sum falls short of 1 by that of a zero forecast.

    Beforehand, each damping and the zero forecast are equally likely.
    """
    dampings = candidates.dampings
    priors = np.append(1 / np.bincount(dampings)[dampings], includes_zero)
    errors = np.append(errors, zero_error if includes_zero else np.inf)
    power = DEVIATION_ERROR_POWER if includes_zero else ERROR_POWER
    weights = priors * (errors.min() / errors) ** power
    return np.asarray(weights[:-1] / weights.sum())


def _smooth_two_sided(series: Series, half_life: float) -> np.ndarray:
    """Return weighted means around each step."""
    summands = np.stack([series.weights, series.weights * series.means])
    denominator = [1, -(0.5 ** (1 / half_life))]
    forward = lfilter([1], denominator, summands)
    backward = lfilter([1], denominator, summands[..., ::-1])[..., ::-1]
    total_weights, totals = forward + backward - summands
    return np.asarray(totals / total_weights.clip(1e-300))
