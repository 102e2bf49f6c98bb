"""The errors of forecasts within the training period, and the intervals they give.

The variance of an error is a quadratic in the horizon, times the local scale.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from scipy.optimize import nnls

from skdigest.additive._losses import apply_inverse_link
from skdigest.additive._model.bins import SpecialValues
from skdigest.additive._model.intervals import (
    ConformalIntervals,
    compute_bounds,
    compute_residuals,
    compute_scales,
    compute_weighted_quantiles,
)
from skdigest.additive._model.metrics import ScoredRows

DAY = 86400
N_HORIZON_GROUPS = 5
N_REWEIGHTINGS = 3


class ForwardRows(NamedTuple):
    """Rows that were forecast ``horizons`` seconds ahead; a row may occur often."""

    rows: ScoredRows
    horizons: np.ndarray


class Backtest(TypedDict):
    """``GA2M.backtest_``; its keys are part of the JSON format.

    Forecasts of the date ``feature`` begin after ``end``. ``errors`` has columns with
    an entry for each range of horizons. ``growth`` holds the coefficients of 1, days
    and days² in the variance factor of ``intervals``.
    """

    feature: int
    end: float
    errors: dict[str, np.ndarray]
    growth: np.ndarray
    intervals: ConformalIntervals


def fit_backtest(
    forward_rows: ForwardRows,
    link: str,
    date: int,
    end: float,
    held_out_intervals: ConformalIntervals,
) -> Backtest:
    """Summarise the errors, and fit intervals with the held-out rows' local scale.

    Forward errors are too correlated to support a scale of their own. Their sign is
    that of a few past turns of the trend, so the intervals are symmetric.
    """
    rows = forward_rows.rows
    days = forward_rows.horizons / DAY
    predictions = apply_inverse_link(link, rows.raw_scores)
    intervals = held_out_intervals.copy()
    intervals["tables"] = [
        table for table in intervals["tables"] if table["feature"] != date
    ]
    residuals = compute_residuals(rows, link, intervals["is_logarithmic"])
    ratios = np.abs(residuals) / compute_scales(intervals, rows.codes, predictions)
    growth = _fit_variance_growth(days, ratios)
    ratios /= _compute_horizon_factors(growth, days)
    # Each error enters with both signs.
    quantiles = compute_weighted_quantiles(
        np.append(-ratios, ratios), np.tile(rows.weights, 2)
    )
    intervals["ratios"] = intervals["lower_ratios"] = quantiles[quantiles.size // 2 :]
    return {
        "feature": date,
        "end": end,
        "errors": _summarize_errors(days, rows.y - predictions, rows.weights),
        "growth": growth,
        "intervals": intervals,
    }


def widen_future_bounds(
    backtest: Backtest,
    bounds: np.ndarray,
    codes: np.ndarray,
    predictions: np.ndarray,
    coverage: float,
    special_values: SpecialValues,
) -> np.ndarray:
    """Return ``bounds``, widened to the forward intervals in the rows after the end."""
    date = backtest["feature"]
    days = (codes[:, date] - backtest["end"]) / DAY
    is_future = (days > 0) & ~np.isin(codes[:, date], special_values.get(date, ()))
    if not is_future.any():
        return bounds
    factors = _compute_horizon_factors(backtest["growth"], days[is_future])
    lower, upper = compute_bounds(
        backtest["intervals"],
        codes[is_future],
        predictions[is_future],
        coverage,
        factors,
    ).T
    widened = bounds.copy()
    widened[is_future, 0] = np.minimum(bounds[is_future, 0], lower)
    widened[is_future, 1] = np.maximum(bounds[is_future, 1], upper)
    return widened


def _compute_horizon_factors(growth: np.ndarray, days: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.polynomial.polynomial.polyval(days, growth)))


def _fit_variance_growth(days: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return non-negative coefficients: of noise, a random walk and a wrong slope."""
    squares = ratios**2
    squares = squares.clip(max=np.quantile(squares, 0.98) or np.inf)
    if not squares.any():
        return np.array([1.0, 0, 0])
    squares /= squares.mean()
    units = days.max() ** np.arange(3)
    design = days[:, None] ** np.arange(3) / units
    variances = np.ones(len(days))
    for _ in range(N_REWEIGHTINGS):  # a square's standard deviation is its mean
        coefficients, _ = nnls(design / variances[:, None], squares / variances)
        coefficients[0] = max(coefficients[0], 1e-3)
        variances = design @ coefficients
    return np.asarray(coefficients / units)


def _summarize_errors(
    days: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the errors in ranges of the horizon that double in length."""
    limits = days.max() / 2.0 ** np.arange(N_HORIZON_GROUPS)[::-1]
    group_indices, groups = np.unique(limits.searchsorted(days), return_inverse=True)

    def average_groups(values: np.ndarray) -> np.ndarray:
        return np.bincount(groups, weights * values) / np.bincount(groups, weights)

    return {
        "days ahead": limits[group_indices],
        "MAE": average_groups(np.abs(errors)),
        "RMSE": np.sqrt(average_groups(errors**2)),
        "mean error": average_groups(errors),
    }
