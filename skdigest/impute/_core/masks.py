"""Mask observed cells for training, in realistic patterns of missingness."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from skdigest._training.batches import Batch
from skdigest.impute._core.channels import ChannelTensors
from skdigest.impute._core.windows import WindowBatch, WindowedSeries

# A variable is masked in a whole window with probability ABSENT_STEPS / n_steps, up to
# a maximum. Such cells have large errors, and more would dominate the loss.
ABSENT_STEPS = 0.5
MAX_ABSENT_PROBABILITY = 0.15
# The batches from which the mean number of masked cells is estimated.
N_PILOT_BATCHES = 4


class MaskSampler:
    """Samples masks of shape (n_windows, n_steps, n_channels).

    Only variables in ``is_target`` are masked, each with all of its channels.
    """

    def __init__(
        self, channels: ChannelTensors, is_target: Tensor, generator: Generator
    ) -> None:
        self.channels = channels
        self.is_target = is_target
        self.generator = generator
        # The weights of a target variable's channels sum to 1.
        variable_weights = is_target.float() / channels.variable.bincount()
        self.channel_weights = variable_weights[channels.variable]

    def sample_partial_mask(self, shape: torch.Size, rate: float = 1) -> Tensor:
        """Mask single cells, runs in one variable, and runs in all variables.

        With ``rate=1``, between a fifth and a quarter of the cells are masked.
        """
        n_windows, n_steps, _ = shape
        n_variables = self.channels.n_variables
        uniform = self._sample_uniform(n_windows, n_steps, n_variables)
        density = self._sample_uniform(n_windows, 1, 1)
        if n_steps == 1:
            return self._expand_to_channels(uniform < rate * (0.05 + 0.4 * density))
        points = uniform < rate * (0.02 + 0.2 * density)
        runs = self._sample_runs(
            uniform.shape, rate * 0.2, min_length=2, max_length=n_steps / 2
        )
        outages = self._sample_runs(
            (n_windows, n_steps, 1), rate * 0.4, min_length=1, max_length=n_steps / 4
        )
        return self._expand_to_channels(points | runs | outages)

    def sample_absent_mask(self, shape: torch.Size, probability: float) -> Tensor:
        """Mask variables in whole windows, as one step; none if ``n_steps`` is 1."""
        n_windows, n_steps, _ = shape
        uniform = self._sample_uniform(n_windows, 1, self.channels.n_variables)
        return self._expand_to_channels(uniform < probability * (n_steps > 1))

    def _sample_runs(
        self,
        shape: tuple[int, ...],
        probability: float,
        *,
        min_length: int,
        max_length: float,
    ) -> Tensor:
        """Mask one run of steps in each window and column, with ``probability``."""
        n_windows, n_steps, n_columns = shape
        size = (n_windows, 1, n_columns)
        length_range = max(max_length - min_length, 0)
        length = min_length + self._sample_uniform(*size) * length_range
        start = self._sample_uniform(*size) * (n_steps + 1 - length) - 1
        has_run = self._sample_uniform(*size) < probability
        steps = torch.arange(n_steps, device=self.generator.device)[:, None]
        return has_run & (steps > start) & (steps <= start + length)

    def _sample_uniform(self, *size: int) -> Tensor:
        return torch.rand(
            size,
            generator=self.generator,
            device=self.generator.device,
            dtype=torch.float32,
        )

    def _expand_to_channels(self, mask: Tensor) -> Tensor:
        return (mask & self.is_target).index_select(2, self.channels.variable)


class MaskedTargets(NamedTuple):
    """The unmasked ``windows``, and the masked ``cells`` in ascending order.

    All batches have the same number of cells, which avoids a GPU synchronisation.
    Padding cells have weight 0, and the other ``weights`` sum to 1.
    """

    windows: WindowBatch
    cells: Tensor
    weights: Tensor


class MaskedBatchSampler:
    """Samples training batches of windows in which some observed cells are masked."""

    def __init__(
        self, data: WindowedSeries, n_windows: int, mask_sampler: MaskSampler
    ) -> None:
        self.data = data
        self.n_windows = n_windows
        self.mask_sampler = mask_sampler
        counts = [self._sample_windows()[2].sum() for _ in range(N_PILOT_BATCHES)]
        self.n_cells = 1 + int(sum(counts)) // N_PILOT_BATCHES

    def __call__(self) -> Batch:
        windows, masked_windows, mask = self._sample_windows()
        cells = mask.flatten().nonzero_static(
            size=self.n_cells, fill_value=mask.numel() - 1
        )[:, 0]
        is_valid = torch.arange(self.n_cells, device=cells.device) < mask.sum()
        weights = is_valid.float() / is_valid.sum().clamp(min=1)
        return (masked_windows, cells), MaskedTargets(windows, cells, weights)

    def _sample_windows(self) -> tuple[WindowBatch, WindowBatch, Tensor]:
        """Return random windows, a masked copy, and the mask of the removed cells."""
        starts = self.data.sample_starts(self.n_windows, self.mask_sampler.generator)
        windows, _ = self.data.extract_windows(starts)
        shape = windows.inner.shape
        probability = min(ABSENT_STEPS / shape[1], MAX_ABSENT_PROBABILITY)
        absent_mask = self.mask_sampler.sample_absent_mask(shape, probability)
        partial_mask = self.mask_sampler.sample_partial_mask(shape)
        mask = (partial_mask | absent_mask) & ~windows.inner.isnan()
        # An absent variable also loses its observations before and after the window.
        masked_values = windows.values.masked_fill(absent_mask, torch.nan)
        masked_windows = windows._replace(values=masked_values)
        masked_windows.inner.masked_fill_(mask, torch.nan)
        return windows, masked_windows, mask
