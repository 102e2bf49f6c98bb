"""Continue a neural regressor past the last training date.

A network's response to a date outside its training range is arbitrary. For later rows
it gets a recent training date instead, with the row's true calendar, and a forecast of
what that leaves unexplained is added.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from torch import nn

from skdigest._forecasting.forecast import Forecast, History, fit_forecast
from skdigest._forecasting.grid import TimeGrid, make_time_grid
from skdigest._forecasting.groupings import list_default_features, make_grouping
from skdigest._forecasting.time_indices import find_time_indices
from skdigest._inputs import Schema, find_isolated_dates
from skdigest._stats.extremes import replace_extreme_values
from skdigest._stats.subsampling import subsample_rows
from skdigest._training.inputs import NetworkInputs
from skdigest._training.weights import evaluate_module
from skdigest.neural._model import NeuralModel
from skdigest.neural._targets import ClassIndexEncoder
from skdigest.neural._trainer import EncodedSamples

# The network's output is averaged over these quantiles of the training dates.
REFERENCE_QUANTILES = (0.9, 0.95, 1)
# A time bound: the effects of several dates are compared on this many rows.
MAX_COMPARED_ROWS = 2000


class TimeReference(NamedTuple):
    """The ``columns`` that measure time, and ``rows`` that have only their codes."""

    columns: list[int]
    rows: np.ndarray

    def evaluate_network(
        self, network: nn.Module, inputs: NetworkInputs, rows: np.ndarray
    ) -> np.ndarray:
        """Return the mean output for ``rows`` at the reference times."""
        assert inputs.encoding is not None
        schema = inputs.encoding.schema
        # Calendar parts are computed from a date's code, so only its input is replaced.
        dates = [j for j in self.columns if schema.kinds[j] == "date"]
        date_inputs = schema.numeric_columns.searchsorted(dates)
        others = [j for j in self.columns if j not in dates]

        def evaluate_at(reference: np.ndarray) -> np.ndarray:
            reference_inputs = inputs.prepare_rows(reference[None])

            def prepare_chunk(chunk: np.ndarray) -> np.ndarray:
                chunk = chunk.copy()
                chunk[:, others] = reference[others]
                prepared = inputs.prepare_rows(chunk)
                prepared[:, date_inputs] = reference_inputs[:, date_inputs]
                return prepared

            return evaluate_module(network, rows, prepare_chunk)

        outputs = np.mean([evaluate_at(row) for row in self.rows], axis=0)
        return np.asarray(outputs.reshape(len(rows), -1))


@dataclass(frozen=True)
class NetworkTrend:
    """The forecast of the network's outputs over the column ``date``.

    Its ``isolated_dates``, such as 9999-12-31, were in training and are not forecast.
    """

    date: int
    reference: TimeReference
    forecast: Forecast
    isolated_dates: np.ndarray

    def predict_rows(
        self, network: nn.Module, inputs: NetworkInputs, rows: np.ndarray
    ) -> np.ndarray:
        """Return the continued outputs, shape (n_samples, n_outputs)."""
        assert inputs.encoding is not None
        seconds = rows[:, self.date]
        is_future = seconds > self.forecast.trend.date_edges[0]
        is_future &= ~np.isin(seconds, self.isolated_dates)
        outputs = np.empty((len(rows), self.forecast.trend.scores.shape[-1]))
        outputs[~is_future] = inputs.evaluate_network(network, rows[~is_future])
        if is_future.any():
            future = rows[is_future]
            features = inputs.encoding.schema.append_calendar_parts(future)
            scores = self.forecast.predict_scores(features, self.date)
            scores += self.reference.evaluate_network(network, inputs, future)
            outputs[is_future] = scores
        return outputs

    def to_state(self) -> dict[str, Any]:
        """Return the value of ``trend_``."""
        return {
            "date": self.date,
            "reference": self.reference._asdict(),
            "forecast": self.forecast.to_state(),
            "isolated_dates": self.isolated_dates,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        return cls(
            state["date"],
            TimeReference(**state["reference"]),
            Forecast.from_state(state["forecast"]),
            state["isolated_dates"],
        )


class _Timeline(NamedTuple):
    """A date that can be continued."""

    date: int
    grid: TimeGrid
    reference: TimeReference
    isolated_dates: np.ndarray


def fit_trend(model: NeuralModel, samples: EncodedSamples) -> NetworkTrend | None:
    """Forecast over the date that the network depends on most; None without a date."""
    inputs = model.inputs
    if inputs.encoding is None or "date" not in inputs.encoding.schema.kinds:
        return None
    schema = inputs.encoding.schema
    rows, targets, weights = samples.select_rows(samples.weights > 0)
    timelines = _list_timelines(schema, rows)
    if not timelines:
        return None
    network = model.load_inference_network(model.device)
    outputs = inputs.evaluate_network(network, rows).reshape(len(rows), -1)

    def measure_effect(timeline: _Timeline) -> float:
        subset = subsample_rows(rows, MAX_COMPARED_ROWS)
        changes = timeline.reference.evaluate_network(network, inputs, subset)
        changes -= subsample_rows(outputs, MAX_COMPARED_ROWS)
        return float(changes.var(axis=0).sum())

    date, grid, reference, isolated_dates = max(timelines, key=measure_effect)
    assert not isinstance(model.target_codec, ClassIndexEncoder)
    residuals = model.target_codec.compute_residuals(outputs, targets)
    residuals = np.nan_to_num(replace_extreme_values(residuals))
    # Under a criterion such as the pinball loss, the mean residual is intended.
    residuals -= np.average(residuals, axis=0, weights=weights)
    values = outputs + residuals - reference.evaluate_network(network, inputs, rows)

    features = schema.append_calendar_parts(rows)
    groupings = {
        feature: make_grouping(schema, feature, features[:, feature])
        for feature in list_default_features(schema, date)
        if feature not in reference.columns
    }
    precisions = np.broadcast_to(weights, values.T.shape)
    history = History(rows[:, date], values.T, precisions, groupings)
    forecast = fit_forecast(history, grid, "auto")
    return NetworkTrend(date, reference, forecast, isolated_dates)


def _list_timelines(schema: Schema, rows: np.ndarray) -> list[_Timeline]:
    """Return the dates that have enough distinct values for a forecast."""
    timelines = []
    for date in np.flatnonzero(np.array(schema.kinds) == "date").tolist():
        isolated_dates = find_isolated_dates(rows[:, date])
        is_usable = ~(np.isnan(rows[:, date]) | np.isin(rows[:, date], isolated_dates))
        dated_rows = rows[is_usable]
        grid = make_time_grid(dated_rows[:, date]) if is_usable.any() else None
        if grid is None:
            continue
        columns = find_time_indices(schema, dated_rows, range(schema.n_columns), date)
        ranks = (len(dated_rows) - 1) * np.array(REFERENCE_QUANTILES)
        indices = np.argsort(dated_rows[:, date])[ranks.astype(np.intp)]
        is_time = np.isin(np.arange(rows.shape[1]), columns)
        codes = np.where(is_time, dated_rows[indices], np.nan)
        reference = TimeReference(columns, codes)
        timelines.append(_Timeline(date, grid, reference, isolated_dates))
    return timelines
