"""An autoregressive model of a row's categories, conditional on its class."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import init_uniform

# Widths that trade capacity against time. Selected on the "Few labels" benchmark.
CONTEXT_SIZE = 16
STATE_SIZE = 16


class CategoricalNADE(nn.Module):
    """An autoregressive model of codes (NADE, Larochelle and Murray, 2011).

    Code 0 is masked: it has no probability, and no effect on later columns. The other
    codes run from 1 to the column's entry in ``n_levels``.
    """

    offsets: Tensor
    padding_mask: Tensor

    def __init__(
        self, n_levels: Sequence[int], n_classes: int, generator: Generator
    ) -> None:
        super().__init__()
        sizes = torch.tensor(n_levels, device=generator.device)
        n_columns = len(n_levels)
        max_levels = max(n_levels)
        self.vectors = init_uniform(
            (sum(n_levels) + 1, STATE_SIZE + CONTEXT_SIZE), 0.1, generator
        )
        self.class_states = init_uniform((n_classes, 1, STATE_SIZE), 0.5, generator)
        self.weights = init_uniform(
            (n_columns, STATE_SIZE, max_levels), 0.01, generator
        )
        self.biases = init_uniform((n_columns, n_classes, 1, max_levels), 0, generator)
        levels = torch.arange(max_levels, device=generator.device)
        # 0 for a level that exists, and -inf for padding.
        padding_mask = (levels < sizes[:, None]).float().log()[:, None, None]
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("padding_mask", padding_mask, persistent=False)

    @property
    def values_per_row(self) -> int:
        """The size of a row's largest intermediate tensor."""
        n_columns, n_classes, _, max_levels = self.biases.shape
        return n_columns * n_classes * max(max_levels, STATE_SIZE)

    @torch.no_grad()
    def initialize(self, codes: Tensor, responsibilities: Tensor) -> None:
        """Set the biases to those of naive Bayes, given class responsibilities."""
        n_classes = responsibilities.shape[1]
        # Each level gets two pseudo-rows, divided among the classes by their size.
        pseudo_counts = 2 * responsibilities.mean(dim=0)[:, None]
        for biases, column in zip(self.biases, codes.T, strict=True):
            counts = responsibilities.new_zeros(biases.shape[2] + 1, n_classes)
            counts.index_add_(0, column, responsibilities)
            biases[:, 0] = (counts[1:].T + pseudo_counts).log()

    def embed_codes(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sums of the preceding columns' embeddings, and the flow's context.

        The shapes are (n_columns, n_rows, STATE_SIZE) and (n_rows, CONTEXT_SIZE).
        """
        vectors = nn.functional.embedding(codes + self.offsets, self.vectors)
        vectors = vectors * (codes > 0)[..., None]
        states, context = vectors.tensor_split([STATE_SIZE], dim=2)
        prefix_states = states.cumsum(dim=1) - states
        return prefix_states.transpose(0, 1), context.sum(dim=1)

    def compute_log_probabilities(
        self, prefix_states: Tensor, columns: slice = slice(None)
    ) -> Tensor:
        """Return a tensor of shape (n_columns, n_classes, n_rows, max_levels)."""
        hidden = (prefix_states[columns, None] + self.class_states).tanh()
        logits = hidden.flatten(1, 2) @ self.weights[columns]
        logits = logits.unflatten(1, hidden.shape[1:3])
        return (logits + (self.biases + self.padding_mask)[columns]).log_softmax(dim=3)

    def forward(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return log p(codes | class) of shape (n_rows, n_classes), and the context."""
        prefix_states, context = self.embed_codes(codes)
        log_probabilities = self.compute_log_probabilities(prefix_states)
        codes = codes.T[:, None, :, None]
        levels = (codes - 1).clamp(min=0).expand(*log_probabilities.shape[:3], 1)
        observed = log_probabilities.gather(3, levels) * (codes > 0)
        return observed.sum(dim=(0, 3)).T, context

    def sample(self, classes: Tensor, uniforms: Tensor) -> Tensor:
        """Return codes by inverse transform sampling; ``uniforms`` has their shape."""
        codes = torch.zeros_like(uniforms, dtype=torch.long)
        rows = torch.arange(len(classes), device=classes.device)
        for j in range(codes.shape[1]):
            prefix_states, _ = self.embed_codes(codes)
            log_probabilities = self.compute_log_probabilities(
                prefix_states, slice(j, j + 1)
            )
            cdf = log_probabilities[0, classes, rows].exp().cumsum(dim=1)
            thresholds = uniforms[:, j, None] * cdf[:, -1:]
            codes[:, j] = 1 + (cdf < thresholds).sum(dim=1)
        return codes
