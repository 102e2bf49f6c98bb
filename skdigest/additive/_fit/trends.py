"""Give the terms of each date bins for the time after training.

Boosting leaves the last bin of a date to its last rows. The forecast replaces that
extrapolation by further bins, so it is part of the tables.
"""

from dataclasses import replace

import numpy as np

from skdigest._forecasting.forecast import History, fit_forecast
from skdigest._forecasting.grid import TimeGrid, make_time_grid
from skdigest._forecasting.groupings import list_default_features, make_grouping
from skdigest.additive._fit.backtesting import forecast_past_rows
from skdigest.additive._fit.future_bins import append_future_bins
from skdigest.additive._fit.options import FitOptions
from skdigest.additive._fit.seasons import separate_season
from skdigest.additive._fit.training import BinnedFeatures
from skdigest.additive._losses import CoxLoss
from skdigest.additive._model.backtest import fit_backtest
from skdigest.additive._model.metrics import ScoredRows
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._survival.likelihood import RiskSets
from skdigest.additive._target import Target, weight_by_exposure


def extrapolate_trends(
    model: AdditiveModel,
    codes: np.ndarray,
    target: Target,
    held_out_rows: ScoredRows | None,
    binned: BinnedFeatures,
    options: FitOptions,
) -> AdditiveModel:
    """Continue each date that has an effect or a drift; backtest the first one."""
    extrapolation = options.trend_extrapolation
    for date, importance in _rank_dates(model, binned):
        is_isolated = np.isin(codes[:, date], model.special_values.get(date, ()))
        grid = make_time_grid(codes[~is_isolated, date])
        if grid is None:
            continue
        model = separate_season(model, codes, target.weights, date, grid)
        paired_features = _select_paired_features(model, date, binned, options)
        date_model = _select_date_terms(model, date, paired_features)
        history = _build_history(
            model, date_model, codes, target, date, paired_features
        )
        forecast = fit_forecast(history, grid, extrapolation)
        if not importance and not forecast.drifts:
            continue
        model = _remove_forecast_special_values(model, date, grid)
        if held_out_rows and model.intervals and not model.backtest:
            date_scores = date_model.sum_terms(held_out_rows.codes)
            other_scores = held_out_rows.raw_scores - date_scores
            rows = held_out_rows._replace(raw_scores=other_scores)
            forward_rows = forecast_past_rows(rows, date, history, grid, extrapolation)
            backtest = fit_backtest(
                forward_rows, model.link, date, grid.end, model.intervals
            )
            model = replace(model, backtest=backtest)
        model = append_future_bins(
            model, codes, target.weights, date, paired_features, forecast
        )
    return model


def _rank_dates(
    model: AdditiveModel, binned: BinnedFeatures
) -> list[tuple[int, float]]:
    """Return the dates that have a free shape, by falling importance of their terms."""
    dates = [j for j in binned.free_dates if j not in binned.redundant_features]
    importances = dict.fromkeys(dates, 0.0)
    for term, importance in zip(model.terms, model.term_importances, strict=True):
        for date in set(binned.free_dates).intersection(term.features):
            if importance:
                importances[date] = importances.get(date, 0) + importance
    return sorted(importances.items(), key=lambda item: -item[1])


def _remove_forecast_special_values(
    model: AdditiveModel, date: int, grid: TimeGrid
) -> AdditiveModel:
    """Return the model without the special values that the forecast overwrites."""
    special_values = dict(model.special_values)
    values = special_values.pop(date, np.empty(0))
    values = values[(values < grid.end) | (values > grid.forecast_end)]
    if len(values):
        special_values[date] = values
    return replace(model, special_values=special_values)


def _build_history(
    model: AdditiveModel,
    date_model: AdditiveModel,
    codes: np.ndarray,
    target: Target,
    date: int,
    paired_features: list[int],
) -> History:
    """Return the scores of ``date_model`` plus the working residuals of ``model``."""
    loss = model.loss_config.build_loss(model.classes)
    exposure = model.fixed_columns.get_exposure(codes)
    weights = weight_by_exposure(loss, target.original_weights, exposure)
    scores = model.compute_total_scores(codes).reshape(len(codes), -1).T
    y = target.original_y
    if isinstance(loss, CoxLoss):
        y = target.y
        loss.fit_baseline_hazard(RiskSets(y, weights), scores[0])
    loss.adapt_to_residuals(y, scores)
    values = date_model.sum_terms(codes).reshape(len(codes), -1).T
    precisions = np.empty_like(scores)
    derivatives = loss.iter_derivatives(y, scores)
    for output, (gradients, hessians) in enumerate(derivatives):
        values[output] += gradients / hessians.clip(1e-300)
        precisions[output] = weights * hessians.clip(1e-300)
    # Splitting a bin of a pair would leave part of a main effect in it.
    pair_edges = {
        feature: edges
        for term in date_model.terms
        for feature, edges in zip(term.features, term.edges, strict=True)
    }
    schema = model.features.schema
    groupings = {
        feature: make_grouping(
            schema, feature, codes[:, feature], pair_edges.get(feature)
        )
        for feature in paired_features
    }
    return History(codes[:, date], values, precisions, groupings)


def _select_paired_features(
    model: AdditiveModel, date: int, binned: BinnedFeatures, options: FitOptions
) -> list[int]:
    """Return the features of the date's pairs and, if allowed, those of new pairs."""

    def can_drift(feature: int) -> bool:
        axis = binned.axes[feature]
        has_special_values = len(binned.special_values.get(feature, ())) > 0
        # A constraint must hold in the future too, and another date has its own trend.
        return (
            axis.is_unconstrained
            and not (has_special_values or axis.has_fixed_edges)
            and model.features.get_kind(feature) != "date"
        )

    candidates: set[int] = set()
    for term in model.terms:
        if date in term.features:
            candidates.update(term.features)
    if isinstance(options.interactions, str) and options.max_terms is None:
        defaults = binned.axes.keys() & list_default_features(
            model.features.schema, date
        )
        candidates |= defaults - binned.redundant_features
    return sorted(filter(can_drift, candidates))


def _select_date_terms(
    model: AdditiveModel, date: int, paired_features: list[int]
) -> AdditiveModel:
    """Return a model of only the terms that the forecast continues."""
    features = {date, *paired_features}
    terms = [
        term
        for term in model.terms
        if date in term.features and features.issuperset(term.features)
    ]
    return replace(model, terms=terms)
