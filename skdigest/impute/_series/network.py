"""The network for series, which corrects linear interpolation or the last value."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from skdigest._training.tensors import as_tensor
from skdigest.impute._core.channels import wrap_differences
from skdigest.impute._core.neighbors import (
    TemporalNeighbors,
    compute_interpolation_weight,
    find_neighbors,
)
from skdigest.impute._core.quantiles import QuantileHead
from skdigest.impute._core.windows import WindowBatch
from skdigest.impute._series.covariate_regression import CovariateRegressions
from skdigest.impute._series.rates import RateEncoder, sum_visible_steps
from skdigest.impute._series.representation import ChannelRepresentation
from skdigest.nn import GRUICell, dense_stack, seeded

# Learned values per cell, from the GRUIs and from the cell's own row. The counts are
# from a prototype that was measured on PhysioNet and Beijing air quality.
N_RECURRENT_CONTEXTS = 4
N_LINEAR_CONTEXTS = 2
# The harmonics of the seasonal phase that are inputs of the GRUIs.
N_HARMONICS = 3


class _Interpolation(NamedTuple):
    """The baseline of a batch. Tensors have shape (n_windows, n_steps, n_channels).

    ``neighbors`` and ``log_lags`` have an entry per direction. ``weight`` is that of
    the next observation. ``filled`` has the observed values, and else ``baseline``.
    """

    neighbors: list[TemporalNeighbors]
    log_lags: list[Tensor]
    weight: Tensor
    baseline: Tensor
    is_observed: Tensor
    filled: Tensor
    residuals: Tensor


class SeriesNetwork(nn.Module):
    """Runs a GRUI per direction over a window, and predicts quantiles for its cells.

    A differenced channel is read through its rates, and corrected in units of its
    window's mean rate, so its level has no effect. ``CompiledNetwork`` has the same
    forward pass for inference.
    """

    profile: Tensor
    full_turn: Tensor
    rate_magnitude: Tensor
    drift_weight: Tensor

    def __init__(
        self,
        representation: ChannelRepresentation,
        hidden_size: int,
        period: int,
        causal: bool,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.causal = causal
        n_channels = len(representation.full_turn)
        self.has_angles = bool(representation.full_turn.any())
        for name in ("full_turn", "rate_magnitude", "drift_weight"):
            values = getattr(representation, name).astype(np.float32)
            buffer = as_tensor(values, generator.device)
            self.register_buffer(name, buffer, persistent=False)
        self.rate_encoder = RateEncoder(representation, causal, generator.device)
        n_directions = 1 if causal else 2
        n_inputs = 3 * n_channels + 2 * N_HARMONICS
        self.projection = seeded(nn.Linear, n_inputs, hidden_size, generator=generator)
        self.grui = GRUICell(
            hidden_size, n_channels, hidden_size, generator, n_copies=n_directions
        )
        sizes = [
            (n_directions + 1) * hidden_size,
            2 * hidden_size,
            N_RECURRENT_CONTEXTS * n_channels,
        ]
        self.recurrent_context = dense_stack(sizes, nn.SiLU, generator)
        self.linear_context = seeded(
            nn.Linear,
            2 * n_channels,
            N_LINEAR_CONTEXTS * n_channels,
            generator=generator,
        )
        with torch.no_grad():
            self.linear_context.weight *= 0.1
        self.regressions = CovariateRegressions(n_channels, generator.device)
        profile = torch.zeros(
            period, n_channels, device=generator.device, dtype=torch.float32
        )
        self.register_buffer("profile", profile)

        # The counts and indices refer to the lists at the end of forward.
        n_contexts = N_RECURRENT_CONTEXTS + N_LINEAR_CONTEXTS
        self.head = QuantileHead(
            n_channels,
            n_candidates=2 * n_contexts + 2 * n_directions + 6,
            n_features=3 * n_directions + 4,
            generator=generator,
        )
        context_gates = [0, N_RECURRENT_CONTEXTS]
        residual_gates = [n_contexts + 1 + index for index in context_gates]
        self.head.initialize_gates(context_gates + residual_gates)

    def fit_regressions(
        self, values: Tensor, rows: Tensor, channel_variables: Tensor
    ) -> None:
        """Fit the covariate regressions on some ``rows`` of sorted channel values."""
        current = values[rows].clamp(-6, 6)
        previous = values[rows - 1].clamp(-6, 6)
        self.regressions.fit(current, current - previous, channel_variables)

    def forward(self, batch: tuple[WindowBatch, Tensor]) -> Tensor:
        """Return packed ``PredictedQuantiles`` for the cells of a batch."""
        windows, cells = batch
        interpolation = self._interpolate_windows(windows)
        neighbors = interpolation.neighbors
        is_observed = interpolation.is_observed
        rates = self.rate_encoder(
            windows, neighbors[0], interpolation.filled.clamp(-6, 6), self.regressions
        )
        residuals = (interpolation.residuals / rates.unit).clamp(-3, 3)
        inputs = torch.cat([residuals, rates.local_inputs], dim=2)
        contexts = self._compute_contexts(inputs, interpolation, windows.phases)

        def gather_cells(*tensors: Tensor) -> Tensor:
            """Return the values at ``cells``, of shape (n_cells, len(tensors))."""
            return torch.stack([tensor.take(cells) for tensor in tensors], dim=1)

        baseline = gather_cells(interpolation.baseline)
        weight = gather_cells(interpolation.weight)
        neighbor_values = gather_cells(*(neighbor.value for neighbor in neighbors))
        has_neighbor = gather_cells(*(neighbor.exists for neighbor in neighbors))
        is_absent = ~has_neighbor.any(dim=1, keepdim=True)

        _, n_steps, n_channels = is_observed.shape
        channels = cells[:, None] % n_channels
        rate_magnitude = self.rate_magnitude[channels]
        is_level = rate_magnitude == 0
        unit = gather_cells(rates.unit).masked_fill(is_absent, 1)
        drift = gather_cells(rates.drift)
        # Each neighbour is moved along the window's drift to the time of the cell.
        signed_lags = gather_cells(*(neighbor.lag for neighbor in neighbors))
        signed_lags[:, 1:] *= -1
        neighbor_offsets = self._wrap_angles(neighbor_values - baseline, channels)
        neighbor_offsets = (neighbor_offsets + drift * signed_lags) * has_neighbor
        is_one_sided = has_neighbor.sum(dim=1, keepdim=True) == 1
        extrapolation = neighbor_offsets.sum(dim=1, keepdim=True) * is_one_sided

        # Each predictor is evaluated at the cell and at its neighbours. Its residual
        # from its own interpolation predicts the variable's residual.
        neighbor_steps = gather_cells(*(neighbor.step for neighbor in neighbors))
        cell_steps = cells[:, None] // n_channels % n_steps
        step_offsets = neighbor_steps.clamp(0, n_steps - 1) - cell_steps
        neighbor_cells = cells[:, None] + step_offsets * n_channels
        points = torch.cat([cells[:, None], neighbor_cells], dim=1)

        def interpolate_neighbors(values: Tensor) -> Tensor:
            """Interpolate (n_cells, n_directions, k) values to shape (n_cells, k)."""
            return torch.lerp(values[:, 0], values[:, -1], weight)

        def subtract_interpolation(values: Tensor) -> Tensor:
            """Return the residuals of values at ``points``, of shape (n_cells, k)."""
            return values[:, 0] - interpolate_neighbors(values[:, 1:]) * ~is_absent

        def sum_observations(values: Tensor) -> Tensor:
            return gather_cells(sum_visible_steps(values * is_observed, self.causal))

        learned = contexts.index_select(0, points.flatten()).view(*points.shape, -1)
        point_phases = windows.phases.take(points // n_channels)
        seasonal = self.profile[point_phases, points % n_channels, None]
        seasonal_residual = subtract_interpolation(seasonal)
        seasonal_change = seasonal_residual / rate_magnitude * ~is_absent
        regressed, error_ratio = self.regressions(
            rates.covariates, rates.has_covariate, points
        )
        # The errors at the neighbours show whether the regression holds locally.
        neighbor_targets = torch.where(
            is_level,
            neighbor_values.clamp(-6, 6),
            rates.covariates.take(neighbor_cells),
        )
        regression_errors = (neighbor_targets - regressed[:, 1:]) * has_neighbor
        level = baseline.clamp(-6, 6)
        regression_offset = regressed[:, :1] - level
        interpolated_error = interpolate_neighbors(regression_errors[..., None])
        integral = subtract_interpolation(rates.integral.take(points)[..., None])
        integral_change = (integral / unit).clamp(-6, 6) * ~is_absent

        times = windows.times[:, 1:-1]
        count = sum_observations(torch.ones_like(times))
        elapsed = count * gather_cells(times) - sum_observations(times)
        total_offset = sum_observations(interpolation.filled) - count * baseline
        mean_offset = (total_offset + drift * elapsed) / count.clamp(min=1)
        volatility = sum_observations(residuals.abs()) / count.clamp(min=1)
        observed_fraction = is_observed.to(baseline).mean(dim=2, keepdim=True)

        candidates = [
            learned[:, 0],
            learned[:, 0] - interpolate_neighbors(learned[:, 1:]),
            neighbor_offsets / unit,
            residuals.take(neighbor_cells),
            (mean_offset / unit).clamp(-6, 6),
            level * is_level,
            regression_offset * is_level,
            (regression_offset + interpolated_error).where(is_level, integral_change),
            seasonal[:, 0] * is_level,
            seasonal_residual.where(is_level, seasonal_change),
        ]
        features = [
            gather_cells(*interpolation.log_lags),
            weight,
            gather_cells(observed_fraction.expand_as(is_observed)),
            has_neighbor,
            volatility.sqrt(),
            error_ratio.log(),
            (regression_errors.abs() + 0.02).log() / 2,
        ]
        return self.head(
            cells,
            baseline,
            candidates=torch.cat(candidates, dim=1),
            features=torch.cat(features, dim=1),
            absence=is_absent,
            unit=unit,
            offset=self.drift_weight[channels] * extrapolation,
        )

    def encode_phases(self, phases: Tensor) -> Tensor:
        """Return the harmonics of seasonal ``phases``, along a new last axis."""
        harmonics = torch.arange(1, N_HARMONICS + 1, device=phases.device)
        frequencies = 2 * math.pi / len(self.profile) * harmonics.to(self.profile)
        angles = frequencies * phases[..., None]
        return torch.cat([angles.sin(), angles.cos() - 1], dim=-1)

    def _wrap_angles(self, differences: Tensor, channels: Any = ...) -> Tensor:
        """Wrap the differences of angles; by default the last axis is the channel."""
        if not self.has_angles:
            return differences
        return wrap_differences(differences, self.full_turn[channels])

    def _interpolate_windows(self, windows: WindowBatch) -> _Interpolation:
        """Interpolate each cell from its neighbours; if causal, copy the previous."""
        neighbors = [find_neighbors(windows)]
        if self.causal:
            weight = torch.zeros_like(neighbors[0].lag)
        else:
            neighbors.append(find_neighbors(windows, backward=True))
            weight = compute_interpolation_weight(*neighbors)
        span = self._wrap_angles(neighbors[-1].value - neighbors[0].value)
        baseline = self._wrap_angles(neighbors[0].value + weight * span)
        is_observed = ~windows.inner.isnan()
        filled = torch.where(is_observed, windows.inner, baseline)
        return _Interpolation(
            neighbors=neighbors,
            log_lags=[neighbor.lag.log1p() for neighbor in neighbors],
            weight=weight,
            baseline=baseline,
            is_observed=is_observed,
            filled=filled,
            residuals=self._wrap_angles(filled - baseline),
        )

    def _compute_contexts(
        self, inputs: Tensor, interpolation: _Interpolation, phases: Tensor
    ) -> Tensor:
        """Return the learned values of all cells, of shape (n_cells, n_contexts)."""
        features = [inputs, interpolation.is_observed, self.encode_phases(phases)]
        projected = self.projection(torch.cat(features, dim=2))

        # GRUICell takes the shape (n_directions, n_steps, n_windows, n_features).
        n_directions = len(interpolation.neighbors)
        grui_inputs = torch.stack(_flip_backward([projected] * n_directions))
        grui_lags = torch.stack(_flip_backward(interpolation.log_lags))
        states = self.grui(grui_inputs.transpose(1, 2), grui_lags.transpose(1, 2))
        aligned_states = _flip_backward(list(states.transpose(1, 2)))
        encoded = torch.cat([*aligned_states, projected], dim=2)
        recurrent = self.recurrent_context(encoded).view(-1, N_RECURRENT_CONTEXTS)
        linear = self.linear_context(inputs).view(-1, N_LINEAR_CONTEXTS)
        return torch.cat([recurrent, linear], dim=1)


def _flip_backward(directions: list[Tensor]) -> list[Tensor]:
    """Reverse the steps of the second direction, if there is one."""
    return [directions[0], *(tensor.flip(1) for tensor in directions[1:])]
