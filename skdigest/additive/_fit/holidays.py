"""Complete the terms of holidays and special days, where boosting falls short.

Boosting keeps a step only if held-out rows support it, and the rows of a holiday that
occurs once may all be in one fold. It also lets the season share a fixed date's effect.
"""

from dataclasses import replace

import numpy as np

from skdigest._inputs import LOG_LINK_LOSSES
from skdigest.additive._binning import bin_values, map_to_coarse_bins
from skdigest.additive._fit.seasons import find_season_term
from skdigest.additive._model.calibration import compute_intercept_shift
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._target import Target

# Bin 0 holds missing dates, and bin 1 ordinary days.
FIRST_NAMED_BIN = 2
# A holiday with more rows than this has rows in several folds.
MAX_HOLIDAY_ROWS = 3
# A mean residual is corrected only beyond this many standard errors.
MIN_STANDARD_ERRORS = 4
# Under a log link, a target counts as at least this fraction of the mean.
MIN_LOG_LINK_RATIO = 1e-3
# These estimate a mean. Under a robust loss, a few rows must not decide an effect.
MEAN_LOSSES = ("squared_error", *LOG_LINK_LOSSES)


def refine_named_days(
    model: AdditiveModel, codes: np.ndarray, target: Target
) -> AdditiveModel:
    """Return the model with the entire effect of each named day in that day's term."""
    for index, term in enumerate(model.terms):
        part = model.features.get_calendar_part(term.features[0])
        if term.is_pair or part not in ("holiday", "special day"):
            continue
        model = _move_season_spikes(model, index, codes, target.weights)
        if part == "holiday" and model.loss_config.name in MEAN_LOSSES:
            model = _fit_rare_holidays(model, index, codes, target)
    return model


def _move_season_spikes(
    model: AdditiveModel, index: int, codes: np.ndarray, weights: np.ndarray
) -> AdditiveModel:
    """Interpolate the season over each bin that has exactly the rows of one named day.

    The term at ``index`` gets the difference, so no training prediction changes.
    """
    date = model.features.get_column(model.terms[index].features[0])
    season_index = find_season_term(model, date)
    if season_index is None:
        return model
    term, day_bins = _split_levels(model, index, codes, weights)
    season = model.terms[season_index]
    season_bins = bin_values(codes[:, season.features[0]].copy(), season.edges[0])
    is_shared = np.zeros((len(term.scores), len(season.scores)), bool)
    is_shared[day_bins, season_bins] = True
    is_exclusive = is_shared & (is_shared.sum(axis=0) == 1)
    is_exclusive &= is_shared.sum(axis=1, keepdims=True) == 1
    is_exclusive[:FIRST_NAMED_BIN] = False
    named_bins, spike_bins = np.nonzero(is_exclusive)
    ordinary_bins = np.flatnonzero(is_shared[FIRST_NAMED_BIN - 1])
    if not (len(spike_bins) and len(ordinary_bins)):
        return model

    def interpolate_spikes(scores: np.ndarray) -> np.ndarray:
        period = len(scores) - 1
        return np.interp(
            spike_bins, ordinary_bins, scores[ordinary_bins], period=period
        )

    baselines = np.apply_along_axis(interpolate_spikes, 0, season.scores)
    spikes = season.scores[spike_bins] - baselines
    model = _shift_scores(model, index, term, named_bins, spikes)
    return _shift_scores(model, season_index, season, spike_bins, -spikes)


def _fit_rare_holidays(
    model: AdditiveModel, index: int, codes: np.ndarray, target: Target
) -> AdditiveModel:
    """Fit each rare holiday of the term at ``index`` to its significant residual."""
    term, bins = _split_levels(model, index, codes, target.weights)
    residuals = target.original_y - model.predict_response(codes)
    holidays = _find_unfitted_holidays(bins, residuals, target.weights)
    if not len(holidays):
        return model
    shifts = [_compute_shift(model, codes, target, bins == day) for day in holidays]
    model = _shift_scores(model, index, term, holidays, np.array(shifts))
    shift = _compute_shift(model, codes, target, slice(None))
    return replace(model, intercept=model.intercept + shift)


def _split_levels(
    model: AdditiveModel, index: int, codes: np.ndarray, weights: np.ndarray
) -> tuple[ModelTerm, np.ndarray]:
    """Return the term at ``index`` with a bin for each level, and each row's bin."""
    term = model.terms[index]
    feature = term.features[0]
    edges = np.arange(len(model.features.get_levels(feature) or ())) + 0.5
    bins = bin_values(codes[:, feature].copy(), edges)
    source_bins = map_to_coarse_bins(edges, term.edges[0])
    split_term = term._replace(
        edges=[edges],
        scores=term.scores[source_bins],
        errors=term.errors[source_bins],
        weights=np.bincount(bins, weights, len(edges) + 2),
    )
    return split_term, bins


def _shift_scores(
    model: AdditiveModel,
    index: int,
    term: ModelTerm,
    bins: np.ndarray,
    shifts: np.ndarray,
) -> AdditiveModel:
    """Store ``term`` at ``index`` with ``shifts`` added to ``bins``, and centre it."""
    scores = term.scores.copy()
    scores[bins] += shifts
    has_rows = term.weights > 0
    mean_shift = term.weights[bins] @ shifts / term.weights.sum()
    scores[has_rows] -= mean_shift
    terms = list(model.terms)
    terms[index] = term._replace(scores=scores)
    return replace(model, terms=terms, intercept=model.intercept + mean_shift)


def _find_unfitted_holidays(
    bins: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the bins of the rare holidays whose mean residual is significant."""
    is_rare = np.bincount(bins) <= MAX_HOLIDAY_ROWS
    is_rare[:FIRST_NAMED_BIN] = False
    squares = (weights * residuals**2)[~is_rare[bins]]
    variance = squares.mean() if len(squares) else np.inf
    totals = np.bincount(bins, weights).clip(1e-300)
    gains = np.bincount(bins, weights * residuals) ** 2 / totals
    return np.flatnonzero(is_rare & (gains > MIN_STANDARD_ERRORS**2 * variance))


def _compute_shift(
    model: AdditiveModel, codes: np.ndarray, target: Target, rows: np.ndarray | slice
) -> np.ndarray:
    """Return the change of the raw score that matches the mean target of ``rows``."""
    y = target.original_y[rows]
    if model.link == "log":  # a mean of 0 has no logarithm
        y = y.clip(MIN_LOG_LINK_RATIO * target.original_y.mean())
    raw_scores = model.compute_total_scores(codes[rows])
    return compute_intercept_shift(
        target.loss, raw_scores, y, target.original_weights[rows]
    )
