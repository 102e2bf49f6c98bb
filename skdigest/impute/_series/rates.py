"""The local rates of change through which the network reads differenced channels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skdigest._training.tensors import as_tensor
from skdigest.impute._core.neighbors import TemporalNeighbors
from skdigest.impute._core.windows import WindowBatch
from skdigest.impute._series.covariate_regression import CovariateRegressions
from skdigest.impute._series.representation import MIN_RATE_LAG, ChannelRepresentation

# The pseudo-count of the training data's mean absolute rate in a window's.
UNIT_PRIOR_COUNT = 0.25
# A drift that is measured over less time is shrunk towards 0.
MIN_DRIFT_TIME = 4.0


def sum_visible_steps(values: Tensor, causal: bool) -> Tensor:
    """Sum each channel over its window; if ``causal``, up to each step."""
    if causal:
        return values.cumsum(dim=1)
    return values.sum(dim=1, keepdim=True).expand_as(values)


class LocalRates(NamedTuple):
    """Tensors of shape (n_windows, n_steps, n_channels); neutral unless differenced.

    ``unit`` is the window's mean absolute rate, and ``drift`` its mean rate. In place
    of the levels, the GRUIs read ``local_inputs``, which are rates relative to those
    two. The regressions read ``covariates``, which are standardised as in training.
    ``integral`` is the cumulative sum of the rates that the regressions predict.
    """

    unit: Tensor
    drift: Tensor
    local_inputs: Tensor
    covariates: Tensor
    has_covariate: Tensor
    integral: Tensor


class RateEncoder(nn.Module):
    """Computes ``LocalRates``. It has no weights; its buffers are not saved."""

    channels: Tensor
    statistics: Tensor

    def __init__(
        self, representation: ChannelRepresentation, causal: bool, device: torch.device
    ) -> None:
        super().__init__()
        self.causal = causal
        channels = np.flatnonzero(representation.rate_magnitude)
        statistics = np.array(
            [
                representation.rate_magnitude[channels],
                representation.rate_mean[channels],
                representation.rate_deviation[channels],
            ],
            np.float32,
        )
        self.register_buffer("channels", as_tensor(channels, device), persistent=False)
        self.register_buffer(
            "statistics", as_tensor(statistics, device), persistent=False
        )

    def forward(
        self,
        windows: WindowBatch,
        previous: TemporalNeighbors,
        levels: Tensor,
        regressions: CovariateRegressions,
    ) -> LocalRates:
        """Return the rates; other channels keep their ``levels`` as inputs."""
        is_observed = ~windows.inner.isnan()
        zeros = torch.zeros_like(levels)
        if not len(self.channels):
            return LocalRates(zeros + 1, zeros, levels, levels, is_observed, zeros)

        def select_channels(values: Tensor) -> Tensor:
            return values.index_select(2, self.channels)

        def merge_channels(others: Tensor, values: Tensor) -> Tensor:
            return others.index_copy(2, self.channels, values)

        def sum_steps(values: Tensor) -> Tensor:
            return sum_visible_steps(values, self.causal)

        magnitude, mean, deviation = self.statistics
        has_rate = select_channels(is_observed & previous.exists)
        changes = select_channels(windows.inner - previous.value).where(has_rate, 0)
        lags = select_channels(previous.lag) * has_rate
        rates = changes / lags.clamp(min=MIN_RATE_LAG)
        total_magnitude = sum_steps(rates.abs()) + UNIT_PRIOR_COUNT * magnitude
        unit = total_magnitude / (sum_steps(has_rate.to(rates)) + UNIT_PRIOR_COUNT)
        drift = sum_steps(changes) / sum_steps(lags).clamp(min=MIN_DRIFT_TIME)
        local_inputs = ((rates - drift) / unit * has_rate).clamp(-6, 6)
        standardized = ((rates - mean) / deviation * has_rate).clamp(-6, 6)
        covariates = merge_channels(levels, standardized)
        has_covariate = merge_channels(is_observed, has_rate)

        all_cells = torch.arange(levels.numel(), device=levels.device).view_as(levels)
        cells = select_channels(all_cells).view(-1, 1)
        predicted = regressions(covariates, has_covariate, cells)[0].view_as(rates)
        # The window's drift accounts for the mean of the predicted rates.
        centered = predicted - sum_steps(predicted) / sum_steps(torch.ones_like(rates))
        times = select_channels(windows.times[:, 1:-1])
        durations = times.diff(dim=1, prepend=times[:, :1])
        integral = (deviation * centered * durations).cumsum(dim=1)
        return LocalRates(
            unit=merge_channels(zeros + 1, unit),
            drift=merge_channels(zeros, drift),
            local_inputs=merge_channels(levels, local_inputs),
            covariates=covariates,
            has_covariate=has_covariate,
            integral=merge_channels(zeros, integral),
        )
