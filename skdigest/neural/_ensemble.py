"""Fit the ramps of a ``TabularEnsemble``, and train each member on its own rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from skdigest._stats.subsampling import subsample_rows
from skdigest._training.inputs import NetworkInputs
from skdigest.nn import TabularEnsemble
from skdigest.nn.layers import find_weighted_layers
from skdigest.nn.tabular import SCALE_GAIN, EmbedTable

# A time bound: with more non-binary numeric columns, each gets fewer ramps.
MAX_FULL_RESOLUTION_COLUMNS = 24
MAX_ENCODED_ROWS = 20_000
MAX_QUANTILE_ROWS = 5000
# A narrower ramp would amplify rounding errors.
MIN_RAMP_WIDTH = 1e-4
# The L1 penalty on a column's scale in a sparse member, relative to the summed loss.
SPARSITY_PENALTY = 2


def fit_input_ramps(
    inputs: NetworkInputs, rows: np.ndarray, sample_mask: np.ndarray
) -> np.ndarray:
    """Return the ramps of a table's scaled numeric columns, from the masked codes."""
    assert inputs.encoding is not None
    n_numeric = len(inputs.encoding.schema.numeric_input_columns)
    indices = subsample_rows(np.flatnonzero(sample_mask), MAX_ENCODED_ROWS)
    scaled = inputs.prepare_for_training(rows[indices])
    return fit_ramps(scaled[:, :n_numeric])


def fit_ramps(X: np.ndarray) -> np.ndarray:
    """Return a piecewise-linear encoding of the non-binary columns of ``X``.

    The result has shape (4, n_ramps): each ramp's column, lower and upper knot, and
    mean value. The knots are at quantiles.
    """
    sample = subsample_rows(X, MAX_QUANTILE_ROWS)
    distributions = {}
    for index, column in enumerate(sample.T):
        values, counts = np.unique(column, return_counts=True)
        if len(values) > 2:
            distributions[index] = (values, counts)
    full_resolution = np.clip(np.sqrt(len(X)) / 6, 4, 16)
    reduction = min(MAX_FULL_RESOLUTION_COLUMNS / max(len(distributions), 1), 1)
    n_quantiles = int(max(full_resolution * reduction, 2))

    ramps = [np.zeros((4, 0))]
    for index, (values, counts) in distributions.items():
        knots = _compute_knots(values, counts, n_quantiles)
        lower = knots[:-1]
        upper = knots[1:]
        encoded = ((values[:, None] - lower) / (upper - lower)).clip(0, 1)
        means = encoded.T @ counts / counts.sum()
        column_ramps = np.array([np.full(len(lower), index), lower, upper, means])
        ramps.append(column_ramps[:, upper - lower > MIN_RAMP_WIDTH])
    return np.hstack(ramps).astype(np.float32)


def _compute_knots(
    values: np.ndarray, counts: np.ndarray, n_quantiles: int
) -> np.ndarray:
    """Return the minimum, the maximum and quantiles of sorted distinct ``values``."""
    # Cap the counts, so that a frequent value such as 0 takes only one quantile.
    ranks = counts.cumsum()
    for _ in range(5):
        ranks = np.minimum(counts, ranks[-1] / n_quantiles).cumsum()
    quantile_ranks = ranks[-1] * (np.arange(n_quantiles) + 0.5) / n_quantiles
    return np.unique(values[[0, *ranks.searchsorted(quantile_ranks), -1]])


class MemberScales(nn.Module):
    """Factors on the first layer's weights: per member, for each column and feature.

    A feature is a number or a ramp. A product of learned factors tends to be sparse, so
    a member can select a few columns, or the ramps at a threshold.
    """

    sources: Tensor

    def __init__(self, embedding: EmbedTable, n_members: int) -> None:
        super().__init__()
        self.n_members = n_members
        self.n_columns = len(embedding.scale_change)
        columns = torch.arange(self.n_columns, device=embedding.columns.device)
        sources = torch.cat([columns, embedding.columns])
        self.register_buffer("sources", sources, persistent=False)
        # Vectors, as SOAP would rotate a matrix and so mix the members.
        make_zeros = embedding.scale_change.new_zeros
        self.column_change = nn.Parameter(make_zeros(n_members * self.n_columns))
        self.feature_change = nn.Parameter(make_zeros(n_members * len(sources)))

    def forward(self, weight: Tensor) -> Tensor:
        column_scales = self._compute_scales(self.column_change)
        scales = self._compute_scales(self.feature_change)
        scales = scales * column_scales.index_select(1, self.sources)
        n_code_inputs = weight.shape[1] - len(self.sources)
        scales = nn.functional.pad(scales, (0, n_code_inputs), value=1)
        member_weights = weight.unflatten(0, (self.n_members, -1))
        return (member_weights * scales[:, None]).flatten(0, 1)

    def compute_sparsity_penalty(self) -> Tensor:
        """Penalise half of the members; the others can use many weak columns."""
        scales = self._compute_scales(self.column_change)[: self.n_members // 2]
        return SPARSITY_PENALTY / self.n_members * scales.abs().sum()

    def _compute_scales(self, changes: Tensor) -> Tensor:
        return 1 + SCALE_GAIN * changes.unflatten(0, (self.n_members, -1))


class MaskedEnsemble(nn.Module):
    """Wraps an ensemble for training; its inputs end with a mask of members per row.

    A row trains all members except the one that it validates. The output combines only
    the masked members, so callbacks never validate a member on its training rows.
    Inputs without a mask get the output of the full ensemble.
    """

    def __init__(self, network: TabularEnsemble, n_inputs: int) -> None:
        super().__init__()
        self.network = network
        self.n_inputs = n_inputs
        self.add_penalty: Callable[[Tensor], Tensor] | None = None

    @contextmanager
    def learn_member_scales(self, penalty_weight: float) -> Iterator[None]:
        """Train with ``MemberScales``, and then multiply them into the first layer."""
        output = self.network.output
        scales = MemberScales(self.network.embedding, output.n_members)
        first_layer = next(iter(find_weighted_layers(self.network).values()))

        def add_penalty(losses: Tensor) -> Tensor:
            penalty = penalty_weight * scales.compute_sparsity_penalty()
            # A regression's loss is a log-likelihood times the noise variance.
            dispersion = 1 if output.gives_logits else losses.detach()
            # Only the gradient changes, so that the history has the plain loss.
            return losses + dispersion * (penalty - penalty.detach())

        parametrize.register_parametrization(first_layer, "weight", scales)
        self.add_penalty = add_penalty
        yield
        self.add_penalty = None
        parametrize.remove_parametrizations(first_layer, "weight")

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == self.n_inputs:
            return self.network(x)
        x, member_mask = x.tensor_split([self.n_inputs], dim=1)
        outputs = self.network.members(x)  # (n_rows, n_members, n_outputs)
        weights = member_mask / member_mask.sum(dim=1, keepdim=True)
        self.last_batch = (outputs, weights)
        return self.network.output.combine(outputs.detach(), weights[..., None])

    def compute_losses(
        self, loss: Callable[[Tensor, Tensor], Tensor], targets: Tensor
    ) -> Tensor:
        """Return the mean loss over the masked members, per row of the last batch."""
        outputs, weights = self.last_batch
        repeated_targets = torch.repeat_interleave(targets, outputs.shape[1], dim=0)
        losses = loss(outputs.flatten(0, 1), repeated_targets).view_as(weights)
        losses = (losses * weights).sum(1)
        return losses if self.add_penalty is None else self.add_penalty(losses)
