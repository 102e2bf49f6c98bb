"""Hold out cells, and train a network to reconstruct masked ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from skdigest._base.parameters import resolve_auto
from skdigest._training.batches import Batch
from skdigest._training.engine import OptimizerConfig, train_steps
from skdigest._training.schedules import compute_trapezoid_factor
from skdigest.impute._core.masks import MaskedBatchSampler, MaskedTargets, MaskSampler
from skdigest.impute._core.objective import AdversarialObjective, ReconstructionLoss
from skdigest.impute._core.windows import WindowedSeries
from skdigest.nn import SOAP

# Time bounds on calibration.
MAX_HOLDOUT_ROWS = 3000
MAX_HOLDOUT_CELLS = 20_000
# The fraction and the maximum number of (window, variable) pairs held out entirely.
ABSENT_PAIR_FRACTION = 0.12
MAX_ABSENT_PAIRS = 150
# Keeps a batch of long windows varied.
MIN_BATCH_WINDOWS = 4

History = list[dict[str, Any]]


@dataclass(frozen=True)
class ImputerTrainingConfig:
    """The estimator's training parameters, and the random generator of one fit."""

    hidden_size: int
    max_iter: int | str
    learning_rate: float
    adversarial_weight: float
    monitoring_options: dict[str, Any]
    generator: Generator


class CellHoldout(NamedTuple):
    """The training data, and the cells that were removed from the complete data.

    ``cells`` are flat indices into the channels. ``absent_mask``, of shape (n_windows,
    1, n_channels), marks the channels removed from the whole windows at ``starts``.
    """

    training_data: WindowedSeries
    complete_data: WindowedSeries
    cells: Tensor
    starts: Tensor
    absent_mask: Tensor


def hold_out_cells(
    channels: np.ndarray,
    make_windowed_series: Callable[[np.ndarray], WindowedSeries],
    mask_sampler: MaskSampler,
) -> CellHoldout:
    """Remove about a tenth of the observed cells, in the patterns used in training."""
    data = make_windowed_series(channels)
    cells_per_row = max(len(data.observed_indices) / data.n_rows, 1)
    max_rows = int(10 * MAX_HOLDOUT_CELLS / cells_per_row)
    n_rows = min(data.n_rows, MAX_HOLDOUT_ROWS, max_rows)
    n_windows = math.ceil(n_rows / data.n_steps)
    starts = data.sample_starts(n_windows, mask_sampler.generator)
    windows, rows = data.extract_windows(starts)
    is_observed = ~windows.inner.isnan()

    n_pairs = int((is_observed.any(dim=1) * mask_sampler.channel_weights).sum()) + 1
    probability = min(ABSENT_PAIR_FRACTION, MAX_ABSENT_PAIRS / n_pairs)
    absent_mask = mask_sampler.sample_absent_mask(is_observed.shape, probability)
    partial_mask = mask_sampler.sample_partial_mask(is_observed.shape, rate=0.5)

    channel_indices = torch.arange(data.n_channels, device=rows.device)
    window_cells = rows[..., None] * data.n_channels + channel_indices
    cells = window_cells[partial_mask & is_observed & ~absent_mask].unique()
    removed_cells = torch.cat([cells, window_cells[absent_mask & is_observed]])
    remaining = channels.copy()
    remaining.flat[removed_cells.cpu().numpy()] = np.nan
    training_data = make_windowed_series(remaining)
    return CellHoldout(training_data, data, cells, starts, absent_mask)


def train_network(
    network: nn.Module,
    holdout: CellHoldout,
    mask_sampler: MaskSampler,
    config: ImputerTrainingConfig,
    *,
    batch_rows: int,
    auto_steps: float,
) -> History:
    """Train ``network`` in place; ``auto_steps`` stands for ``max_iter="auto"``."""
    data = holdout.training_data
    n_windows = max(batch_rows // data.n_steps, MIN_BATCH_WINDOWS)
    n_steps = int(resolve_auto(config.max_iter, auto_steps))
    loss: Callable[..., Tensor] = ReconstructionLoss(mask_sampler.channels)
    if config.adversarial_weight:
        objective = AdversarialObjective(
            network,
            mask_sampler.channels,
            config.adversarial_weight,
            n_pretraining_steps=n_steps // 2,
            generator=config.generator,
        )
        network = objective
        loss = objective.compute_loss
    optimizer_config = OptimizerConfig(
        config.learning_rate,
        schedule=compute_trapezoid_factor,
        clip_norm=1,
        optimizer=partial(SOAP, weight_decay=0.1),
    )
    # Only callbacks use the held-out cells during training.
    validation = None
    if config.monitoring_options.get("callbacks"):
        validation = _make_validation_batches(holdout)
    return train_steps(
        network,
        loss,
        MaskedBatchSampler(data, n_windows, mask_sampler),
        n_steps,
        optimizer_config,
        validation=validation,
        **config.monitoring_options,
    )


def _make_validation_batches(holdout: CellHoldout) -> list[Batch] | None:
    """Return one batch whose masked cells are the held-out ones; None without any."""
    masked_windows, _ = holdout.training_data.extract_windows(holdout.starts)
    windows, _ = holdout.complete_data.extract_windows(holdout.starts)
    is_held_out = masked_windows.inner.isnan() & ~windows.inner.isnan()
    cells = is_held_out.flatten().nonzero()[:, 0]
    if not len(cells):
        return None
    weights = windows.inner.new_full(cells.shape, 1 / len(cells))
    return [((masked_windows, cells), MaskedTargets(windows, cells, weights))]
