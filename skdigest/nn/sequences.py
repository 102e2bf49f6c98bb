"""A recurrent encoder and attention, for batches that are padded at the end."""

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import Dropout, init_uniform, seeded
from skdigest.nn.relational import RelationalMemory

CELLS = ("lstm", "gru", "relational")
POOLINGS = ("mean", "max", "last")


def mask_real_steps(lengths: Tensor, n_steps: int) -> Tensor:
    """Return a mask of shape (batch, n_steps) that is False for padding."""
    return torch.arange(n_steps, device=lengths.device) < lengths[:, None]


def gather_steps(states: Tensor, steps: Tensor) -> Tensor:
    """Return ``states[i, steps[i, j]]`` for every i and j."""
    return states.gather(1, steps[..., None].expand(-1, -1, states.shape[2]))


def make_recurrent_cell(
    cell: str, n_inputs: int, size: int, generator: Generator
) -> nn.Module:
    """Build one batch-first layer of a kind in ``CELLS``."""
    if cell == "relational":
        return RelationalMemory(n_inputs, size, generator)
    layer_class = {"lstm": nn.LSTM, "gru": nn.GRU}[cell]
    layer: nn.Module = layer_class(n_inputs, size, batch_first=True, device="meta")
    for name, parameter in list(layer.named_parameters()):
        setattr(layer, name, init_uniform(parameter.shape, size**-0.5, generator))
    # The second gate retains the state in both cells; a bias lengthens the memory.
    layer.get_parameter("bias_ih_l0").data[size : 2 * size] += 1
    return layer


class RecurrentEncoder(nn.Module):
    """Layers of LSTM, GRU or relational cells that give a state for each step.

    Padding changes no state, and its own states are zero. A state has ``size``
    numbers: ``hidden_size`` for each direction and memory slot.

    Parameters
    ----------
    n_inputs : int
        The size of a step's input.
    hidden_size : int
        The size of the state in one direction, or of one memory slot.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    cell : {"lstm", "gru", "relational"}, default="lstm"
        The recurrent cell.
    bidirectional : bool, default=False
        Whether the sequences are also read backwards.
    n_layers : int, default=1
        The number of layers.
    dropout : float, default=0.0
        The fraction of hidden units that is zeroed in training.
    """

    def __init__(
        self,
        n_inputs: int,
        hidden_size: int,
        generator: Generator,
        *,
        cell: str = "lstm",
        bidirectional: bool = False,
        n_layers: int = 1,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.onward = nn.ModuleList()
        self.backward = nn.ModuleList()
        self.dropout = Dropout(dropout, generator)
        self.size = n_inputs
        directions = [self.onward, self.backward] if bidirectional else [self.onward]
        for _ in range(n_layers):
            for layers in directions:
                layers.append(
                    make_recurrent_cell(cell, self.size, hidden_size, generator)
                )
            n_slots = getattr(self.onward[0], "n_slots", 1)
            self.size = len(directions) * n_slots * hidden_size

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return the state after each step.

        Parameters
        ----------
        x : Tensor of shape (batch, time, n_inputs)
            The padded sequences.
        lengths : Tensor of shape (batch,)
            The length of each sequence without padding.

        Returns
        -------
        Tensor of shape (batch, time, size)
            Zeros for the padding.
        """
        # Reversing each sequence is much faster on a CPU than packing the batch.
        steps = torch.arange(x.shape[1], device=x.device)
        reversed_steps = (lengths[:, None] - 1 - steps) % x.shape[1]
        for depth, layer in enumerate(self.onward):
            inputs = self.dropout(x) if depth else x
            x = layer(inputs)[0]
            if self.backward:
                states = self.backward[depth](gather_steps(inputs, reversed_steps))[0]
                x = torch.cat([x, gather_steps(states, reversed_steps)], 2)
        return x * mask_real_steps(lengths, x.shape[1])[..., None]

    def pool(self, states: Tensor, lengths: Tensor, pooling: str) -> Tensor:
        """Turn each sequence's states into one vector.

        Parameters
        ----------
        states : Tensor of shape (batch, time, size)
            The result of ``forward``.
        lengths : Tensor of shape (batch,)
            The length of each sequence without padding.
        pooling : {"mean", "max", "last"}
            How the states are combined.

        Returns
        -------
        Tensor of shape (batch, size)
            Zeros for an empty sequence.
        """
        if pooling == "mean":
            return states.sum(1) / lengths.clamp(min=1)[:, None]
        if pooling == "max":
            step_mask = mask_real_steps(lengths.clamp(min=1), states.shape[1])
            return states.masked_fill(~step_mask[..., None], -torch.inf).max(1).values
        last = gather_steps(states, (lengths[:, None] - 1).clamp(min=0))[:, 0]
        if not self.backward:
            return last
        # The backward direction ends at the first step.
        half = self.size // 2
        return torch.cat([last[:, :half], states[:, 0, half:]], 1)


class Attention(nn.Module):
    """Average the states of a sequence, with weights that depend on a query.

    A state's score is qᵀWh/√size, or vᵀtanh(Wh + Uq) if ``additive``.

    Parameters
    ----------
    state_size : int
        The size of a state.
    query_size : int
        The size of a query.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    additive : bool, default=False
        Whether the score is additive, or else multiplicative.
    """

    def __init__(
        self,
        state_size: int,
        query_size: int,
        generator: Generator,
        *,
        additive: bool = False,
    ) -> None:
        super().__init__()
        self.keys = seeded(nn.Linear, state_size, query_size, generator=generator)
        self.additive = additive
        if additive:
            self.query = seeded(nn.Linear, query_size, query_size, generator=generator)
            self.score = init_uniform([query_size], query_size**-0.5, generator)

    def forward(
        self,
        queries: Tensor,
        states: Tensor,
        lengths: Tensor,
        keys: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Average the states for each query.

        Parameters
        ----------
        queries : Tensor of shape (batch, n, query_size)
            The queries on each sequence.
        states : Tensor of shape (batch, time, state_size)
            The padded sequences.
        lengths : Tensor of shape (batch,)
            The length of each sequence without padding.
        keys : Tensor, default=None
            ``self.keys(states)``, if it is precomputed for repeated calls.

        Returns
        -------
        averages : Tensor of shape (batch, n, state_size)
            The weighted means.
        weights : Tensor of shape (batch, n, time)
            Their weights.
        """
        keys = self.keys(states) if keys is None else keys
        if self.additive:
            hidden = keys[:, None] + self.query(queries)[:, :, None]
            scores = hidden.tanh() @ self.score
        else:
            scores = queries @ keys.mT / keys.shape[2] ** 0.5
        step_mask = mask_real_steps(lengths, states.shape[1])[:, None]
        lowest = torch.finfo(scores.dtype).min
        weights = scores.masked_fill(~step_mask, lowest).softmax(2) * step_mask
        return weights @ states, weights
