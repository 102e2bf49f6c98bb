"""A batched ensemble of small networks for tables, after TabM and RealMLP."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import Dropout, init_uniform, seeded
from skdigest.nn.networks import EMBEDDING_SIZE, EmbedCodes

# An input's scale learns this many times faster than a weight, so that irrelevant
# columns are suppressed early.
SCALE_GAIN = 8
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class EmbedTable(nn.Module):
    """Scale each input, and append piecewise-linear features and code embeddings.

    ``ramps`` has four rows: each ramp's column, its two knots, and its mean. A ramp
    rises from 0 to 1 between its knots (Gorishniy et al., 2022).
    """

    columns: Tensor
    ramps: Tensor

    def __init__(
        self,
        n_numeric: int,
        ramps: Tensor,
        n_levels: Sequence[int],
        dropout: float,
        generator: Generator,
    ) -> None:
        super().__init__()
        ramps = ramps.to(generator.device, torch.float32)
        columns, low, high, mean = ramps
        self.register_buffer("columns", columns.long(), persistent=False)
        coefficients = torch.stack([low, 1 / (high - low), mean])
        self.register_buffer("ramps", coefficients, persistent=False)
        self.scale_change = nn.Parameter(ramps.new_zeros(n_numeric))
        self.codes = EmbedCodes(n_levels, EMBEDDING_SIZE, generator)
        self.dropout = Dropout(dropout, generator)
        self.width = n_numeric + len(columns) + len(n_levels) * EMBEDDING_SIZE

    def forward(self, x: Tensor) -> Tensor:
        scales = 1 + SCALE_GAIN * self.scale_change
        low, slope, mean = self.ramps
        ramps = ((x.index_select(1, self.columns) - low) * slope).clamp(0, 1) - mean
        parts = [
            x[:, : len(scales)] * scales,
            ramps * scales.index_select(0, self.columns),
        ]
        if self.codes.tables:
            parts.append(self.codes(x[:, len(scales) :]))
        return self.dropout(torch.cat(parts, dim=1))


class MemberLinear(nn.Linear):
    """A linear layer for each member; their inputs and outputs are concatenated."""

    def __init__(
        self, n_members: int, n_inputs: int, n_outputs: int, generator: Generator
    ) -> None:
        super().__init__(n_members * n_inputs, n_members * n_outputs, device="meta")
        bound = n_inputs**-0.5
        self.weight = init_uniform((n_members, n_inputs, n_outputs), bound, generator)
        self.bias = init_uniform((n_members * n_outputs,), 0.01, generator)

    def forward(self, x: Tensor) -> Tensor:
        by_member = x.unflatten(1, self.weight.shape[:2]).transpose(0, 1)
        return by_member.bmm(self.weight).transpose(0, 1).flatten(1) + self.bias


class EnsembleOutput(nn.Module):
    """Each member's last layer plus its linear model of the inputs, and their mean."""

    def __init__(
        self, last: nn.Linear, n_numeric: int, n_members: int, gives_logits: bool
    ) -> None:
        super().__init__()
        self.last = last
        self.n_members = n_members
        self.gives_logits = gives_logits
        last.weight.data *= 0.3
        self.skip = nn.Parameter(last.weight.new_zeros(n_numeric, last.out_features))

    def members(self, hidden: Tensor, x: Tensor) -> Tensor:
        """Return outputs of shape (n, members, outputs)."""
        outputs = torch.addmm(self.last(hidden), x[:, : len(self.skip)], self.skip)
        return outputs.view(len(x), self.n_members, -1)

    def combine(self, members: Tensor, weights: Tensor) -> Tensor:
        """Average values, or probabilities, by weights that sum to 1 over axis 1."""
        if self.gives_logits:
            return (members.log_softmax(dim=2) + weights.log()).logsumexp(dim=1)
        return (members * weights).sum(dim=1)

    def forward(self, hidden: Tensor, x: Tensor) -> Tensor:
        weights = x.new_full((), 1 / self.n_members)
        return self.combine(self.members(hidden, x), weights)


class TabularEnsemble(nn.Module):
    """An ensemble of small networks for a table, which run in batched products.

    Its blocks are "embedding", which the members share, "hidden1", "hidden2", … and
    "output".

    Parameters
    ----------
    n_inputs : int
        The number of input columns.
    hidden_sizes : list of int
        The widths of each member's hidden layers.
    n_outputs : int
        The number of outputs.
    dropout : float
        The fraction of the inputs that is zeroed in training.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    n_members : int
        The number of networks.
    ramps : Tensor of shape (4, n_ramps)
        Each ramp's column, its lower and upper knot, and its mean.
    gives_logits : bool
        Whether the output is the log of the members' mean probability, or else their
        mean.
    n_levels : list of int, default=()
        The number of categories of each coded input. The codes are the last inputs.
    activation : {"relu", "silu"}, default="relu"
        The activation of the hidden layers.
    """

    def __init__(
        self,
        n_inputs: int,
        hidden_sizes: Sequence[int],
        n_outputs: int,
        dropout: float,
        generator: Generator,
        *,
        n_members: int,
        ramps: Tensor,
        gives_logits: bool,
        n_levels: Sequence[int] = (),
        activation: str = "relu",
    ) -> None:
        super().__init__()
        n_numeric = n_inputs - len(n_levels)
        sizes = [*hidden_sizes, n_outputs]
        self.embedding = EmbedTable(n_numeric, ramps, n_levels, dropout, generator)
        width = self.embedding.width
        # The members share their input, so their first layers are one product.
        layers = [seeded(nn.Linear, width, n_members * sizes[0], generator=generator)]
        for n_in, n_out in pairwise(sizes):
            layers.append(MemberLinear(n_members, n_in, n_out, generator))
        *hidden, last = layers
        for number, linear in enumerate(hidden, 1):
            block = nn.Sequential(linear, ACTIVATIONS[activation]())
            self.add_module(f"hidden{number}", block)
        self.output = EnsembleOutput(last, n_numeric, n_members, gives_logits)

    def forward(self, x: Tensor) -> Tensor:
        """Return the members' joint output.

        Parameters
        ----------
        x : Tensor of shape (n, n_inputs)
            The encoded rows.

        Returns
        -------
        Tensor of shape (n, n_outputs)
            The mean, or the log of the mean probability.
        """
        return self.output(self._compute_hidden(x), x)

    def members(self, x: Tensor) -> Tensor:
        """Return each member's own output.

        Parameters
        ----------
        x : Tensor of shape (n, n_inputs)
            The encoded rows.

        Returns
        -------
        Tensor of shape (n, n_members, n_outputs)
            Values or logits.
        """
        return self.output.members(self._compute_hidden(x), x)

    def _compute_hidden(self, x: Tensor) -> Tensor:
        for block in list(self.children())[:-1]:
            x = block(x)
        return x
