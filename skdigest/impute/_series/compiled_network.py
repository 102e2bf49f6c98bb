"""The forward pass of a trained ``SeriesNetwork``, from compiled kernels.

It is several times faster than torch on a CPU, and a cell's prediction is bitwise
independent of the other cells in its batch. Layers are evaluated in float32, and the
values of the channels stay in float64.
"""

from typing import NamedTuple

import numpy as np
import torch

from skdigest._training.weights import save_weights
from skdigest.impute._core.quantiles import N_PACKED_COLUMNS, N_QUANTILES_PER_SIDE
from skdigest.impute._core.windows import compute_phases
from skdigest.impute._series import window_kernels
from skdigest.impute._series.dense_kernels import apply_layer, apply_silu, run_grui
from skdigest.impute._series.network import (
    N_LINEAR_CONTEXTS,
    N_RECURRENT_CONTEXTS,
    SeriesNetwork,
)
from skdigest.impute._series.representation import ChannelRepresentation

N_CONTEXTS = N_RECURRENT_CONTEXTS + N_LINEAR_CONTEXTS
# A layer is fastest if its outputs fill whole SIMD registers.
OUTPUT_ALIGNMENT = 32


class SortedSeries(NamedTuple):
    """Channels sorted by series and time, with the times in median steps."""

    values: np.ndarray
    series: np.ndarray
    times: np.ndarray


class WindowBounds(NamedTuple):
    """The row ranges of windows, and each channel's nearest observed row outside.

    ``outer_rows`` has shape (n_directions, n_windows, n_channels); -1 stands for none.
    """

    starts: np.ndarray
    stops: np.ndarray
    outer_rows: np.ndarray


class CompiledNetwork:
    """The weights of a ``SeriesNetwork`` as arrays.

    Its windows have ``n_steps`` rows, and start ``stride`` rows apart.
    """

    def __init__(
        self,
        network: SeriesNetwork,
        representation: ChannelRepresentation,
        n_steps: int,
        stride: int,
    ) -> None:
        self.n_steps = n_steps
        self.stride = stride
        self.causal = network.causal
        self.n_directions = 1 if network.causal else 2
        self.channels = np.array(
            list(zip(*representation, strict=True)), window_kernels.CHANNEL
        )
        weights = save_weights(network)
        self.layers = _export_layers(weights)
        self.embedding = weights["head.embedding"].astype(np.float32)
        self.profile = weights["profile"].astype(float)
        self.covariates = weights["regressions.covariates"]
        self.coefficients = weights["regressions.coefficients"].astype(float)
        self.log_error_ratios = np.log(weights["regressions.error_ratios"])
        phases = torch.arange(len(self.profile), device=network.profile.device)
        self.phase_features = network.encode_phases(phases).float().cpu().numpy()

    def predict_cells(
        self,
        data: SortedSeries,
        bounds: WindowBounds,
        windows: np.ndarray,
        window_cells: np.ndarray,
        needs_widths: bool,
    ) -> np.ndarray:
        """Return packed ``PredictedQuantiles`` for flat indices into some windows.

        Without ``needs_widths``, the widths and the persistence are 0.
        """
        n_channels = len(self.channels)
        # Padding after a series' end has no effect on a causal prediction.
        n_steps = (bounds.stops - bounds.starts).max() if self.causal else self.n_steps
        shape = (len(bounds.starts), n_steps, n_channels)
        cells = np.empty(shape, window_kernels.CELL)
        neighbors = np.empty((*shape, self.n_directions), window_kernels.NEIGHBOR)
        log_lags = np.empty((self.n_directions, *shape), np.float32)
        inputs = np.empty((*shape[:2], len(self.layers["projection"]) - 1), np.float32)
        steps = bounds.starts[:, None] + np.arange(n_steps)
        rows = np.minimum(steps, bounds.stops[:, None] - 1)
        phases = compute_phases(data.times[rows], len(self.profile))

        window_kernels.find_neighbors(
            data.values, data.times, *bounds, cells, neighbors, log_lags
        )
        log_lags += 1
        np.log(log_lags, out=log_lags)
        window_kernels.interpolate_cells(cells, neighbors, self.channels)
        window_kernels.sum_observations(cells, self.causal)
        window_kernels.encode_inputs(cells, self.channels, self.causal, inputs)
        inputs[..., 3 * n_channels :] = self.phase_features[phases]
        window_kernels.integrate_rates(
            cells, self.channels, self.covariates, self.coefficients, self.causal
        )

        cells = cells.ravel()
        neighbors = neighbors.reshape(-1, self.n_directions)
        # Floor division by a scalar is vectorised, unlike divmod.
        steps = window_cells // n_channels
        channels = window_cells - n_channels * steps
        target_rows = windows * n_steps + steps
        targets = target_rows * n_channels + channels
        points = np.empty((len(targets), 1 + self.n_directions), np.int64)
        window_kernels.find_points(neighbors, targets, steps, n_channels, points)
        sum_cells = targets
        if not self.causal:
            sum_cells = targets + (n_steps - 1 - steps) * n_channels
        subsets, regressed = self._evaluate_regressions(cells, points, channels)
        seasonal = self.profile[phases].take(points)
        masks = inputs[..., 2 * n_channels : 3 * n_channels]

        candidates = np.empty((len(targets), 2 * (N_CONTEXTS + self.n_directions) + 6))
        features = np.empty((len(targets), 3 * self.n_directions + 4), np.float32)
        packed = np.zeros((len(targets), N_PACKED_COLUMNS))
        for offset, contexts in self._compute_contexts(inputs, log_lags).items():
            window_kernels.gather_contexts(
                contexts, cells, points, offset, N_CONTEXTS, candidates
            )
        window_kernels.compute_candidates(
            cells,
            neighbors,
            self.channels,
            points,
            channels,
            sum_cells,
            regressed,
            seasonal,
            candidates,
            features,
            packed,
        )
        for direction in range(self.n_directions):
            features[:, direction] = log_lags[direction].take(targets)
        observed_fractions = masks.sum(axis=2) / n_channels
        features[:, self.n_directions + 1] = observed_fractions.take(target_rows)
        features[:, -self.n_directions - 1] = self.log_error_ratios[channels, subsets]
        self._apply_head(candidates, features, channels, packed, needs_widths)
        return packed

    def _evaluate_regressions(
        self, cells: np.ndarray, points: np.ndarray, channels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the subset of covariates at each first point, and the predictions."""
        subsets = np.empty(len(points), np.int64)
        predictions = np.empty(points.shape)
        window_kernels.evaluate_regressions(
            cells,
            points,
            channels,
            self.covariates,
            self.coefficients,
            subsets,
            predictions,
        )
        return subsets, predictions

    def _compute_contexts(
        self, inputs: np.ndarray, log_lags: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Return the contexts, with a row per cell, by their first candidate."""
        layers = self.layers
        n_channels = len(self.channels)
        rows = inputs.reshape(-1, inputs.shape[2])
        projected = apply_layer(rows, layers["projection"])
        states = [
            run_grui(
                apply_layer(projected, layers["grui.input"][direction]),
                apply_layer(
                    lags.reshape(-1, n_channels), layers["grui.decay"][direction]
                ),
                layers["grui.state"][direction],
                inputs.shape[1],
                direction == 1,
            )
            for direction, lags in enumerate(log_lags)
        ]
        encoded = np.concatenate([*states, projected], axis=1)
        hidden = apply_silu(apply_layer(encoded, layers["recurrent_context.0"]))
        recurrent = apply_layer(hidden, layers["recurrent_context.2"])
        linear = apply_layer(rows[:, : 2 * n_channels].copy(), layers["linear_context"])
        return {
            0: recurrent.reshape(-1, N_RECURRENT_CONTEXTS),
            N_RECURRENT_CONTEXTS: linear.reshape(-1, N_LINEAR_CONTEXTS),
        }

    def _apply_head(
        self,
        candidates: np.ndarray,
        features: np.ndarray,
        channels: np.ndarray,
        packed: np.ndarray,
        needs_widths: bool,
    ) -> None:
        """Add the output of the ``QuantileHead`` to ``packed``."""
        layers = self.layers
        inputs = np.empty((len(packed), len(layers["head.mlp.0"]) - 1), np.float32)
        window_kernels.encode_head_inputs(
            candidates, features, self.embedding, channels, inputs
        )
        hidden = apply_silu(apply_layer(inputs, layers["head.mlp.0"]))
        hidden = apply_silu(apply_layer(hidden, layers["head.mlp.2"]))
        outputs = apply_layer(hidden, layers["head.mlp.4"])
        window_kernels.add_corrections(outputs, candidates, packed)
        if needs_widths:
            start = candidates.shape[1] + 1
            stop = start + 2 * N_QUANTILES_PER_SIDE
            widths = np.logaddexp(0, 2 * outputs[:, start:stop].astype(float) - 1)
            packed[:, 2:-3] = packed[:, -1:] * (widths + 1e-4)
            packed[:, -3] = 0.99 * np.tanh(outputs[:, stop].astype(float))


def _export_layers(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the layers for ``apply_layer``; those of the GRUIs by direction."""
    layers = {}
    for key in weights:
        if key.endswith(".weight"):
            name = key.removesuffix(".weight")
            layers[name] = np.vstack([weights[key].T, weights[f"{name}.bias"]])
        elif key.endswith("_weight"):
            name = key.removesuffix("_weight")
            bias = weights.get(f"{name}_bias", np.zeros_like(weights[key][:, :1]))
            layers[name] = np.concatenate([weights[key], bias], axis=1)
    n_padding = -layers["head.mlp.4"].shape[1] % OUTPUT_ALIGNMENT
    layers["head.mlp.4"] = np.pad(layers["head.mlp.4"], [(0, 0), (0, n_padding)])
    return {
        name: np.ascontiguousarray(layer, np.float32) for name, layer in layers.items()
    }
