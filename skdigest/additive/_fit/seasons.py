"""Divide the annual pattern between the main effects of a date and of its season.

Both can fit any pattern that repeats each year, and boosting splits it arbitrarily. A
forecast repeats only the season, so the trend must have none of it.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from skdigest._forecasting.grid import (
    Series,
    TimeGrid,
    aggregate_rows,
    fit_local_lines,
)
from skdigest._forecasting.groupings import locate_bins
from skdigest._inputs import CYCLES
from skdigest.additive._model.model import AdditiveModel

YEAR = CYCLES["season"].seconds
N_DAYS = CYCLES["season"].n_values
# Finer details stay in their term. The smoother does not wrap around, so it also undoes
# a jump at New Year that the two terms have with opposite signs.
BANDWIDTH_DAYS = 10
N_ITERATIONS = 3
# Other years predict a day only if they have this fraction of the weight around it.
MIN_OTHER_YEARS_FRACTION = 0.2


def separate_season(
    model: AdditiveModel,
    codes: np.ndarray,
    weights: np.ndarray,
    date: int,
    grid: TimeGrid,
) -> AdditiveModel:
    """Move a smooth annual pattern between the two terms, which keep their bins."""
    terms = {term.features: term for term in model.terms}
    season_index = find_season_term(model, date)
    if season_index is None or (date,) not in terms:
        return model
    trend_term = terms[date,]
    season_term = model.terms[season_index]
    (season,) = season_term.features
    rows = np.flatnonzero(grid.locate_steps(codes[:, date]) >= 0)
    seconds = codes[rows, date]
    days = codes[rows, season].astype(np.intp) - 1
    weights = weights[rows]
    trend_bins = locate_bins(seconds, trend_term.edges[0])
    season_bins = locate_bins(codes[rows, season], season_term.edges[0])
    trend_scores = trend_term.scores.reshape(-1, model.n_outputs).copy()
    season_scores = season_term.scores.reshape(-1, model.n_outputs).copy()

    def average_bins(values: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
        return aggregate_rows(values, weights, (0, bins), (1, n_bins)).means[0]

    for trend, profile in zip(trend_scores.T, season_scores.T, strict=True):
        boosted = _smooth_over_days(days, profile[season_bins], weights)[days]
        values = trend[trend_bins] + boosted
        changes = _estimate_season(grid, seconds, days, values, weights)[days] - boosted
        changes -= np.average(changes, weights=weights)
        shifts = average_bins(changes, season_bins, len(profile))
        offsets = average_bins(shifts[season_bins], trend_bins, len(trend))
        # What the trend's bins are too wide to offset would change the predictions.
        fraction = weights @ offsets[trend_bins] ** 2
        fraction /= weights @ shifts[season_bins] ** 2 or 1
        profile += fraction * shifts
        trend -= fraction * offsets
    for term, scores in [(trend_term, trend_scores), (season_term, season_scores)]:
        terms[term.features] = term._replace(scores=scores.reshape(term.scores.shape))
    return replace(model, terms=list(terms.values()))


def find_season_term(model: AdditiveModel, date: int) -> int | None:
    """Return the index of the main effect of a date's season, if there is one."""
    for index, term in enumerate(model.terms):
        part = model.features.schema.locate_feature(term.features[0])
        if not term.is_pair and part == (date, "season"):
            return index
    return None


def _smooth_over_days(
    days: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return a smooth of ``values`` for each day of the year, shape (N_DAYS,)."""
    series = aggregate_rows(values, weights, (0, days), (1, N_DAYS))
    return fit_local_lines(series, BANDWIDTH_DAYS)[0]


def _estimate_season(
    grid: TimeGrid,
    seconds: np.ndarray,
    days: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the season of each day of the year, shape (N_DAYS,).

    It is the smoothed deviation from a trend that is smooth over a year, shrunk as far
    as the other years fail to predict each year. A random walk therefore gets little.
    """
    steps = grid.locate_steps(seconds)
    bandwidth = max(YEAR / grid.step / 2, 1)
    season = np.zeros(N_DAYS)
    for _ in range(N_ITERATIONS):
        adjusted = values - season[days]
        series = aggregate_rows(adjusted, weights, (0, steps), (1, grid.n_steps))
        deviations = values - fit_local_lines(series, bandwidth)[0, steps]
        deviations -= np.average(deviations, weights=weights)
        season = _smooth_over_days(days, deviations, weights)
    years = ((grid.end - seconds) // YEAR).astype(np.intp)
    shape = (years.max() + 1, N_DAYS)
    by_year = aggregate_rows(deviations, weights, (years, days), shape)
    return season * _compute_shrinkage(by_year, season)


def _compute_shrinkage(by_year: Series, season: np.ndarray) -> float:
    """Return the slope, from 0 to 1, of each year on the profile of the other years."""
    totals = by_year.weights * by_year.means
    other_weights = by_year.weights.sum(axis=0) - by_year.weights
    other_means = (totals.sum(axis=0) - totals) / other_weights.clip(1e-300)
    profiles = fit_local_lines(Series(other_means, other_weights), BANDWIDTH_DAYS)
    nearby_weights = gaussian_filter1d(by_year.weights, BANDWIDTH_DAYS)
    max_weights = (1 - MIN_OTHER_YEARS_FRACTION) * nearby_weights.sum(axis=0)
    # A day that only one year covers is no evidence against the season.
    predictions = np.where(nearby_weights > max_weights, season, profiles)
    variance = np.sum(by_year.weights * predictions**2)
    return float(np.clip(np.sum(totals * predictions) / (variance or 1), 0, 1))
