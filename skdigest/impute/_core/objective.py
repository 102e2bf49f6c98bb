"""The reconstruction and adversarial losses on masked cells."""

import torch
from torch import Generator, Tensor, nn

from skdigest.impute._core.channels import ChannelTensors, wrap_differences
from skdigest.impute._core.masks import MaskedTargets
from skdigest.impute._core.neighbors import find_neighbors
from skdigest.impute._core.quantiles import (
    PredictedQuantiles,
    compute_autoregressive_noise,
)
from skdigest.impute._core.windows import WindowBatch
from skdigest.nn import GRUICell, reverse_gradient, seeded

# A wider or less tightly clipped critic is stronger, and less stable.
CRITIC_HIDDEN_SIZE = 32
CRITIC_MAX_WEIGHT = 0.25


class ReconstructionLoss:
    """The weighted mean loss of packed ``PredictedQuantiles`` on the masked cells."""

    def __init__(self, channels: ChannelTensors) -> None:
        self.channels = channels
        self.has_levels = bool(channels.smoothing.any())

    def __call__(self, packed: Tensor, targets: MaskedTargets) -> Tensor:
        quantiles = PredictedQuantiles.from_packed(packed)
        errors = _compute_errors(quantiles, targets, self.channels)
        losses = _compute_number_losses(quantiles, errors, targets)
        if self.has_levels:
            n_channels = len(self.channels.smoothing)
            smoothing = self.channels.smoothing[targets.cells % n_channels]
            logits = quantiles.compute_logits(smoothing)
            level_losses = self._compute_level_losses(logits, targets)
            losses = losses.where(smoothing == 0, level_losses)
        return losses @ targets.weights

    def _compute_level_losses(self, logits: Tensor, targets: MaskedTargets) -> Tensor:
        """Return the cross-entropy at the cell of each true level, and 0 elsewhere."""
        windows, cells, weights = targets
        channel_variables = self.channels.variable
        n_variables = self.channels.n_variables
        n_channels = len(channel_variables)
        # The softmax runs over the cells with the same row and variable.
        rows = cells // n_channels
        groups = rows * n_variables + channel_variables[cells % n_channels]
        normalizers = logits.new_full([windows.phases.numel() * n_variables], 1e-20)
        normalizers = normalizers.index_add(0, groups, logits.exp() * (weights > 0))
        indicators = windows.inner.take(cells).nan_to_num() * (weights > 0)
        return indicators * (normalizers.index_select(0, groups).log() - logits)


def _compute_errors(
    quantiles: PredictedQuantiles, targets: MaskedTargets, channels: ChannelTensors
) -> Tensor:
    """Return each cell's true value minus its median; on the circle for an angle."""
    values = targets.windows.inner.take(targets.cells).nan_to_num()
    errors = values - quantiles.baseline - quantiles.correction
    if channels.full_turn is None:
        return errors
    full_turn = channels.full_turn[targets.cells % len(channels.full_turn)]
    return wrap_differences(errors, full_turn)


def _compute_number_losses(
    quantiles: PredictedQuantiles, errors: Tensor, targets: MaskedTargets
) -> Tensor:
    """Return each cell's loss on the median, other quantiles and persistence."""
    windows, cells, _ = targets
    # Dividing by the width gives narrow and wide intervals equal weight.
    width = quantiles.widths.detach().mean(dim=1) + 0.05 * quantiles.unit
    median_losses = errors.abs() / quantiles.unit
    pinball_losses = quantiles.compute_pinball_loss(errors.detach())
    losses = median_losses + 1.5 * pinball_losses / width

    # The AR(1) negative log-likelihood, where the previous step is masked too.
    _, n_steps, n_channels = windows.inner.shape
    previous = torch.searchsorted(cells, cells - n_channels)
    has_previous = cells[previous] == cells - n_channels
    has_previous &= cells // n_channels % n_steps > 0
    with torch.no_grad():
        scores = quantiles.errors_to_scores(errors).clamp(-4, 4)
    innovation_variance = 1 - quantiles.persistence.square()
    innovations = scores - quantiles.persistence * scores[previous]
    deviance = innovations.square() / innovation_variance + innovation_variance.log()
    return losses + 0.01 * (has_previous * deviance)


class GRUICritic(nn.Module):
    """A Wasserstein critic: a GRUI and a dense layer. Real windows score high."""

    def __init__(self, n_channels: int, generator: Generator) -> None:
        super().__init__()
        self.grui = GRUICell(3 * n_channels, n_channels, CRITIC_HIDDEN_SIZE, generator)
        self.output = seeded(nn.Linear, CRITIC_HIDDEN_SIZE, 1, generator=generator)

    def forward(self, windows: WindowBatch) -> Tensor:
        """Return scores of shape (n_windows, 1)."""
        for weight in self.parameters():  # WGAN's weight clipping
            weight.data.clamp_(-CRITIC_MAX_WEIGHT, CRITIC_MAX_WEIGHT)
        previous = find_neighbors(windows)
        is_observed = ~windows.inner.isnan()
        values = windows.inner.nan_to_num()
        changes = (values - previous.value) * (is_observed & previous.exists)
        inputs = torch.cat([values, changes, changes.abs()], dim=2).clamp(-6, 6)
        log_lags = previous.lag.log1p()
        # GRUICell takes the shape (n_copies, n_steps, n_windows, n_features).
        states = self.grui(inputs.transpose(0, 1)[None], log_lags.transpose(0, 1)[None])
        return self.output(states[0].mean(dim=0))


class AdversarialObjective(nn.Module):
    """An imputation network and its critic, trained jointly after pretraining."""

    def __init__(
        self,
        network: nn.Module,
        channels: ChannelTensors,
        adversarial_weight: float,
        n_pretraining_steps: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.network = network
        self.critic = GRUICritic(len(channels.smoothing), generator)
        self.reconstruction_loss = ReconstructionLoss(channels)
        self.is_number = channels.smoothing == 0
        self.adversarial_weight = adversarial_weight
        self.remaining_pretraining_steps = n_pretraining_steps
        self.generator = generator

    def forward(self, batch: tuple[WindowBatch, Tensor]) -> Tensor:
        return self.network(batch)

    def compute_loss(self, packed: Tensor, targets: MaskedTargets) -> Tensor:
        """Return the reconstruction loss, with the adversarial gradient added."""
        loss = self.reconstruction_loss(packed, targets)
        if not self.training:
            return loss
        self.remaining_pretraining_steps -= 1
        if self.remaining_pretraining_steps >= 0:
            return loss
        real = targets.windows
        errors = self._sample_errors(PredictedQuantiles.from_packed(packed), targets)
        # The critic minimises the score difference, and the network maximises it.
        errors = reverse_gradient(errors, self.adversarial_weight)
        errors = nn.functional.pad(errors, (0, 0, 1, 1))
        fake_and_real = WindowBatch(
            values=torch.cat([real.values + errors, real.values]),
            times=real.times.repeat(2, 1, 1),
            phases=real.phases.repeat(2, 1),
        )
        fake_scores, real_scores = self.critic(fake_and_real).chunk(2)
        wasserstein = (fake_scores - real_scores).mean()
        return loss + wasserstein - wasserstein.detach()

    def _sample_errors(
        self, quantiles: PredictedQuantiles, targets: MaskedTargets
    ) -> Tensor:
        """Return a draw minus the true value at each masked number, and 0 elsewhere."""
        inner = targets.windows.inner
        cells = targets.cells

        def scatter_cells(values: Tensor) -> Tensor:
            valid_values = values * (targets.weights > 0)
            dense = inner.new_zeros(inner.numel()).index_add(0, cells, valid_values)
            return dense.view(inner.shape)

        innovations = torch.empty_like(inner).normal_(generator=self.generator)
        persistence = scatter_cells(quantiles.persistence)
        scores = compute_autoregressive_noise(persistence, innovations).take(cells)
        errors = _compute_errors(quantiles, targets, self.reconstruction_loss.channels)
        draw_errors = quantiles.scores_to_errors(scores) - errors
        return scatter_cells(draw_errors) * self.is_number
