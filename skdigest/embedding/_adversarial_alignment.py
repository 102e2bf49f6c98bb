"""Train a rotation against a discriminator of the two spaces."""

import torch
from torch import Generator, Tensor, nn

from skdigest._training.batches import Batch, draw_rows
from skdigest.embedding._matching import solve_procrustes
from skdigest.nn import reverse_gradient
from skdigest.nn.layers import dense_stack

# Trades the time of a step against the variance of its gradient.
BATCH_SIZE = 128
# As in Conneau et al. (2018).
LABEL_SMOOTHING = 0.1
# With less input noise than signal, the discriminator memorises the rows.
INPUT_NOISE = 1.2


class AdversarialAlignment(nn.Module):
    """A linear map and a discriminator; the map gets the reversed gradient."""

    def __init__(
        self, source: Tensor, target: Tensor, hidden_size: int, generator: Generator
    ) -> None:
        super().__init__()
        self.source = source
        self.target = target
        self.generator = generator
        self.matrix = nn.Parameter(_match_principal_axes(source, target, generator))
        sizes = (target.shape[1], hidden_size, hidden_size, 1)
        self.discriminator = dense_stack(sizes, lambda: nn.LeakyReLU(0.2), generator)

    def compute_rotation(self) -> Tensor:
        """Return the nearest matrix with orthonormal rows or columns."""
        matrix = self.matrix.detach()
        return solve_procrustes(torch.eye(len(matrix)).to(matrix), matrix)

    def draw_batch(self) -> Batch:
        """Return source and target rows side by side, and smoothed labels for them."""
        source = draw_rows(self.source, BATCH_SIZE, self.generator)
        target = draw_rows(self.target, BATCH_SIZE, self.generator)
        labels = self.source.new_full((2 * BATCH_SIZE,), LABEL_SMOOTHING)
        labels[BATCH_SIZE:] = 1 - LABEL_SMOOTHING
        return torch.cat([source, target], dim=1), labels

    def forward(self, rows: Tensor) -> Tensor:
        """Return the logit of being a target row, for mapped, then for true rows."""
        with torch.no_grad():
            # One Newton-Schulz step towards the nearest orthogonal matrix.
            matrix = self.matrix
            matrix.copy_(1.5 * matrix - 0.5 * matrix @ matrix.T @ matrix)
        source, target = rows.tensor_split([self.source.shape[1]], dim=1)
        mapped = nn.functional.normalize(source @ reverse_gradient(self.matrix))
        inputs = torch.cat([mapped, target]) * target.shape[1] ** 0.5
        noise = torch.empty_like(inputs).normal_(generator=self.generator)
        return self.discriminator(inputs + INPUT_NOISE * noise)[:, 0]


def _match_principal_axes(
    source: Tensor, target: Tensor, generator: Generator
) -> Tensor:
    """Return the rotation between the principal axes of two bootstrap samples.

    Each axis gets the sign that makes its skewness positive.
    """
    n_axes = min(*source.shape, *target.shape)
    signed_axes = []
    for rows in (source, target):
        sample = draw_rows(rows, len(rows), generator)
        axes = torch.linalg.svd(sample, full_matrices=False).Vh[:n_axes]
        third_moments = (sample @ axes.T).pow(3).sum(dim=0)
        signed_axes.append(axes * torch.where(third_moments < 0, -1, 1)[:, None])
    return solve_procrustes(*signed_axes)
