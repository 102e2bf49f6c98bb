"""Find each cell's nearest observations in time."""

from typing import NamedTuple

import torch
from torch import Tensor

from skdigest.impute._core.windows import WindowBatch


class TemporalNeighbors(NamedTuple):
    """Each cell's nearest other observation in one direction.

    All fields have shape (n_windows, n_steps, n_channels). ``lag`` is the distance in
    time. ``step`` is -1 or ``n_steps`` for an observation outside the window.
    """

    value: Tensor
    lag: Tensor
    exists: Tensor
    step: Tensor


def find_neighbors(windows: WindowBatch, backward: bool = False) -> TemporalNeighbors:
    """Return the previous observations, or with ``backward`` the next ones."""
    values, times, _ = windows
    last_step = values.shape[1] - 1
    steps = torch.arange(last_step + 1, device=values.device, dtype=torch.int16)
    is_observed = ~values.isnan()
    if backward:
        is_observed = is_observed.flip(1)
    nearest_steps = (is_observed * steps[:, None]).cummax(1).values[:, :-2]
    if backward:
        nearest_steps = last_step - nearest_steps.flip(1)
    nearest_steps = nearest_steps.long()
    value = values.gather(1, nearest_steps)
    exists = ~value.isnan()
    lag = (times.gather(1, nearest_steps) - times[:, 1:-1]).abs() * exists
    return TemporalNeighbors(value.nan_to_num(), lag, exists, nearest_steps - 1)


def compute_interpolation_weight(
    previous: TemporalNeighbors, following: TemporalNeighbors
) -> Tensor:
    """Return the linear interpolation weight of ``following``; 0 or 1 at an edge."""
    weight = (previous.lag + 1e-6) / (previous.lag + following.lag + 2e-6)
    return torch.where(previous.exists, weight * following.exists, 1)
