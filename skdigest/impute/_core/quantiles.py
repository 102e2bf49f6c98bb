"""The predictive distribution of each missing value, given by its quantiles."""

import math
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from skdigest.nn import dense_stack
from skdigest.nn.layers import init_uniform

# The quantiles lie at multiples of this normal score, so from 0.8% to 99.2%.
SCORE_STEP = 0.8
N_QUANTILES_PER_SIDE = 3
# The size of each channel's embedding, which trades capacity against time.
EMBEDDING_SIZE = 8
HEAD_HIDDEN_SIZE = 32
# The standard deviation that corresponds to the widths of an untrained head.
INITIAL_DEVIATION = math.log1p(math.exp(-1)) / SCORE_STEP
# Logits span several times the range of scaled numbers.
LOGIT_GAIN = 3
# The baseline, the correction, the widths, the persistence, the absence and the unit.
N_PACKED_COLUMNS = 2 * N_QUANTILES_PER_SIDE + 5


class PredictedQuantiles(NamedTuple):
    """The output of a network, with one row per cell.

    The median is ``baseline + correction``. ``widths`` are the distances between
    adjacent quantiles, from the median outwards: first the lower, then the upper ones.
    ``persistence`` is the error's correlation with that of the previous step.
    ``absence`` is 1 if the variable is never observed in the series, and otherwise 0.
    ``unit`` is the local scale in which the errors of a differenced channel are small.
    """

    baseline: Tensor
    correction: Tensor
    widths: Tensor
    persistence: Tensor
    absence: Tensor
    unit: Tensor

    @classmethod
    def from_packed(cls, packed: Any) -> "PredictedQuantiles":
        """Split a tensor or array of shape (n_cells, N_PACKED_COLUMNS) into views."""
        return cls(packed[:, 0], packed[:, 1], packed[:, 2:-3], *packed[:, -3:].T)

    def compute_logits(
        self, smoothing: Tensor, correction_weight: Tensor | float = 1.0
    ) -> Tensor:
        """Return the logits of level channels, whose ``baseline`` is a probability."""
        log_baseline = (self.baseline.clamp(0, 1) + smoothing.clamp(min=1e-6)).log()
        return log_baseline + (LOGIT_GAIN * correction_weight * self.correction).clamp(
            -15, 15
        )

    def scores_to_errors(self, scores: Tensor) -> Tensor:
        """Return the quantiles at standard normal ``scores``, minus the median."""
        segments = torch.arange(N_QUANTILES_PER_SIDE, device=scores.device)
        fractions = (scores.abs()[:, None] / SCORE_STEP - segments).clamp(min=0)
        fractions[:, :-1].clamp_(max=1)  # the outermost segment is extrapolated
        return scores.sign() * (fractions * self._select_widths(scores)).sum(dim=1)

    def errors_to_scores(self, errors: Tensor) -> Tensor:
        """Invert ``scores_to_errors``."""
        widths = self._select_widths(errors)
        excess = errors.abs()[:, None] - widths.cumsum(1)
        fractions = (excess / widths + 1).clamp(min=0)
        fractions[:, :-1].clamp_(max=1)
        return errors.sign() * SCORE_STEP * fractions.sum(dim=1)

    def compute_pinball_loss(self, errors: Tensor) -> Tensor:
        """Return each cell's mean pinball loss over all quantiles but the median."""
        steps = torch.arange(1, N_QUANTILES_PER_SIDE + 1, device=errors.device)
        levels = torch.special.ndtr(SCORE_STEP * steps.float())
        outward_errors = torch.stack([-errors, errors], dim=1)[..., None]
        distances = self.widths.unflatten(1, (2, N_QUANTILES_PER_SIDE)).cumsum(2)
        excess = outward_errors - distances
        return (excess * (levels - (excess < 0).to(levels))).mean(dim=(1, 2))

    def _select_widths(self, signs: Tensor) -> Tensor:
        lower, upper = self.widths.split(N_QUANTILES_PER_SIDE, dim=1)
        return torch.where(signs[:, None] < 0, lower, upper)


class QuantileHead(nn.Module):
    """A small MLP, shared by all cells, that predicts their quantiles.

    The median's correction is a gated sum of ``candidates``. The gates also depend on
    ``features``, such as the time since the last observation.
    """

    def __init__(
        self, n_channels: int, n_candidates: int, n_features: int, generator: Generator
    ) -> None:
        super().__init__()
        self.embedding = init_uniform((n_channels, EMBEDDING_SIZE), 0.5, generator)
        # The gates, the bias, the widths and the persistence.
        self.output_sizes = [n_candidates, 1, 2 * N_QUANTILES_PER_SIDE, 1]
        n_inputs = n_candidates + n_features + EMBEDDING_SIZE
        sizes = [n_inputs, HEAD_HIDDEN_SIZE, HEAD_HIDDEN_SIZE, sum(self.output_sizes)]
        # Not GELU: its CPU kernel is cached per shape, and the number of cells varies.
        self.mlp = dense_stack(sizes, nn.SiLU, generator, start_at_zero=True)

    def initialize_gates(self, candidate_indices: list[int]) -> None:
        """Set these gates to 1; a learned candidate gets no gradient at a gate of 0."""
        self.mlp.get_parameter("4.bias").data[candidate_indices] = 1

    def forward(
        self,
        cells: Tensor,
        baseline: Tensor,
        candidates: Tensor,
        features: Tensor,
        absence: Tensor,
        unit: Tensor,
        offset: Tensor | float = 0.0,
        width_scale: Tensor | float = 1.0,
    ) -> Tensor:
        """Return packed ``PredictedQuantiles``; each input has one row per cell.

        The network's output is multiplied by ``unit``, and added to ``offset``.
        """
        channels = cells % len(self.embedding)
        embedded = nn.functional.embedding(channels, self.embedding)
        clipped = candidates.clamp(-6, 6)
        outputs = self.mlp(torch.cat([clipped, features, embedded], dim=1))
        gates, bias, widths, persistence = outputs.split(self.output_sizes, dim=1)
        # An outlier's clipped excess counts in the value, but not in the gradient.
        gated = gates * clipped + (gates * (candidates - clipped)).detach()
        correction = unit * (gated.sum(dim=1, keepdim=True) + bias) + offset
        widths = width_scale * nn.functional.softplus(2 * widths - 1) + 1e-4
        persistence = 0.99 * persistence.tanh()
        columns = [baseline, correction, unit * widths, persistence, absence, unit]
        return torch.cat(columns, dim=1)


def compute_autoregressive_noise(persistence: Tensor, innovations: Tensor) -> Tensor:
    """Return standard normal noise z with z[t] = p[t]·z[t − 1] + √(1 − p[t]²)·ε[t].

    This is an AR(1) process along axis -2, computed by a parallel scan.
    """
    coefficients = persistence
    noise = (1 - persistence.square()).sqrt() * innovations
    n_rounds = max(noise.shape[-2] - 1, 0).bit_length()
    for exponent in range(n_rounds):
        noise = noise + coefficients * _shift_steps(noise, 2**exponent)
        coefficients = coefficients * _shift_steps(coefficients, 2**exponent)
    return noise


def _shift_steps(values: Tensor, n_steps: int) -> Tensor:
    """Shift ``values`` forward along axis -2, padding with zeros."""
    return nn.functional.pad(values, (0, 0, n_steps, -n_steps))
