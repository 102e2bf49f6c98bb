"""The relational memory core (Santoro et al., 2018)."""

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import dense_stack, find_weighted_layers, seeded


class RelationalMemory(nn.Module):
    """A recurrent cell whose memory slots attend to each other and to the input.

    It is called like a batch-first ``torch.nn.LSTM``.

    Parameters
    ----------
    n_inputs : int
        The size of a step's input.
    slot_size : int
        The size of a memory slot.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    n_slots : int, default=4
        The number of slots.
    n_heads : int, default=4
        The heads of attention, which must divide ``slot_size``.
    """

    def __init__(
        self,
        n_inputs: int,
        slot_size: int,
        generator: Generator,
        n_slots: int = 4,
        n_heads: int = 4,
    ) -> None:
        super().__init__()
        if slot_size % n_heads or slot_size < n_slots:
            raise ValueError(
                f"The slot_size of a relational memory must be a multiple of {n_heads} "
                f"and at least {n_slots}; got {slot_size}."
            )
        self.n_slots = n_slots
        self.n_heads = n_heads
        size = slot_size
        self.input = seeded(nn.Linear, n_inputs, size, generator=generator)
        self.project = seeded(nn.Linear, size, 3 * size, generator=generator)
        self.mlp = dense_stack([size] * 3, nn.ReLU, generator)
        self.input_gates = seeded(nn.Linear, size, 2 * size, generator=generator)
        self.memory_gates = seeded(nn.Linear, size, 2 * size, generator=generator)
        # The authors' initial weights: wider than torch's, and without biases.
        for layer in find_weighted_layers(self).values():
            layer.weight.data *= 3**0.5
            nn.init.zeros_(layer.get_parameter("bias"))
        self.norms = nn.ModuleList(
            nn.LayerNorm(factor * size, device=generator.device, dtype=torch.float32)
            for factor in (3, 1, 1)
        )

    def forward(self, x: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run the cell over whole sequences.

        Parameters
        ----------
        x : Tensor of shape (batch, time, n_inputs)
            The sequences.
        memory : Tensor of shape (batch, n_slots, slot_size), default=None
            The initial memory; by default the rows of an identity matrix.

        Returns
        -------
        outputs : Tensor of shape (batch, time, n_slots * slot_size)
            The flattened memory after each step.
        memory : Tensor of shape (batch, n_slots, slot_size)
            The last memory.
        """
        x = self.input(x)
        if memory is None:  # equal initial slots would stay equal
            start = torch.eye(self.n_slots, x.shape[2], dtype=x.dtype, device=x.device)
            memory = start.expand(len(x), -1, -1)
        outputs = []
        steps = zip(x.split(1, 1), self.input_gates(x).split(1, 1), strict=True)
        for row, input_terms in steps:
            gates = input_terms + self.memory_gates(memory.tanh())
            input_gate, forget_gate = gates.chunk(2, -1)
            candidate = self._apply_attention(memory, row).tanh()
            retained = (forget_gate + 1).sigmoid() * memory
            memory = retained + input_gate.sigmoid() * candidate
            outputs.append(memory.flatten(1))
        return torch.stack(outputs, 1), memory

    def _apply_attention(self, memory: Tensor, row: Tensor) -> Tensor:
        """Return the memory after attention over its slots and the input ``row``."""
        projected = self.norms[0](self.project(torch.cat([memory, row], 1)))
        by_head = projected.unflatten(2, (3, self.n_heads, -1))
        # Each has shape (batch, n_heads, n_slots + 1, head_size).
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
        # The input row needs no query, as its result would be discarded.
        attended = nn.functional.scaled_dot_product_attention(
            queries[:, :, :-1], keys, values
        )
        memory = self.norms[1](memory + attended.transpose(1, 2).flatten(2))
        return self.norms[2](memory + self.mlp(memory))
