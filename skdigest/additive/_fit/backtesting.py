"""Forecast held-out rows from earlier origins within the training period."""

import numpy as np

from skdigest._forecasting.forecast import History, fit_forecast
from skdigest._forecasting.grid import TimeGrid
from skdigest.additive._model.backtest import ForwardRows
from skdigest.additive._model.intervals import MAX_ROWS
from skdigest.additive._model.metrics import ScoredRows

# The origins and the horizon, as fractions of the training span.
ORIGINS = np.linspace(0.5, 0.95, 6)
HORIZON = 0.2


def forecast_past_rows(
    rows: ScoredRows, date: int, history: History, grid: TimeGrid, extrapolation: str
) -> ForwardRows:
    """Add forecasts to the scores of ``rows``, which lack the date's terms.

    Each forecast selects its drifts, half-lives and dampings from the history before
    its origin, so the rows that it scores choose none of them.
    """
    seconds = rows.codes[:, date]
    steps = grid.locate_steps(seconds)
    max_horizon = np.ceil(HORIZON * grid.n_steps)
    # An origin is a number of steps, and validating a forecast takes three.
    origins = np.unique((ORIGINS * grid.n_steps).astype(np.intp).clip(3))
    rng = np.random.default_rng(0)
    parts = []
    for origin in origins:
        past_grid = grid.truncate_steps(origin)
        forecast = fit_forecast(history, past_grid, extrapolation)
        indices = np.flatnonzero((origin <= steps) & (steps < origin + max_horizon))
        # A stride could coincide with the number of series, or with a cycle.
        indices = rng.permutation(indices)[: MAX_ROWS // len(origins)]
        scores = forecast.predict_scores(rows.codes[indices], date)[:, 0]
        horizons = seconds[indices] - past_grid.end
        parts.append((indices, rows.raw_scores[indices] + scores, horizons))
    indices, scores, horizons = map(np.concatenate, zip(*parts, strict=True))
    scored_rows = ScoredRows(
        rows.codes[indices], scores, rows.y[indices], rows.weights[indices]
    )
    return ForwardRows(scored_rows, horizons)
