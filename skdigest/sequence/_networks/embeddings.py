"""Embed the steps of a sequence, and compute the loss of predicting them."""

from typing import TypedDict

import torch
from torch import Generator, Tensor, nn

from skdigest._training.batches import draw_rows
from skdigest.nn.layers import Dropout, init_uniform, seeded
from skdigest.nn.losses import compute_squared_error

# Reserved token ids. BOUNDARY_ID is the padding, the start token and the end token.
BOUNDARY_ID = 0
UNKNOWN_ID = 1
FIRST_WORD_ID = 2
# Scaling small weights up raises their effective learning rate, which rare words need.
EMBEDDING_GAIN = 10
# More samples approximate the full softmax better, and take longer.
N_NEGATIVE_SAMPLES = 256


class StepSpec(TypedDict):
    """The ``kind`` "tokens" with the number of ids, or "frames" with their width."""

    kind: str
    size: int


class TokenEmbedding(nn.Module):
    """A vector per token id, tied to the output layer.

    With ``word_dropout``, training replaces a fraction ``dropout / 2`` of the words by
    ``UNKNOWN_ID``.
    """

    def __init__(
        self,
        n_ids: int,
        size: int,
        dropout: float,
        generator: Generator,
        word_dropout: bool = True,
    ) -> None:
        super().__init__()
        self.table = init_uniform((n_ids, size), 0.03, generator)
        self.bias = init_uniform([n_ids], 0, generator)
        self.dropout = Dropout(dropout, generator)
        self.generator = generator
        self.word_dropout_rate = dropout / 2 if word_dropout else 0.0

    def forward(self, ids: Tensor) -> Tensor:
        """Embed ids of shape (batch, time); for (batch, time, n), sum the n vectors."""
        if self.training and self.word_dropout_rate:
            noise = torch.rand(
                ids.shape,
                generator=self.generator,
                device=ids.device,
                dtype=torch.float32,
            )
            drop_mask = (noise < self.word_dropout_rate) & (ids > UNKNOWN_ID)
            ids = ids.masked_fill(drop_mask, UNKNOWN_ID)
        vectors = EMBEDDING_GAIN * nn.functional.embedding(ids, self.table)
        if ids.ndim == 3:
            vectors = vectors.sum(dim=2)
        return self.dropout(vectors)

    def compute_logits(self, predictions: Tensor) -> Tensor:
        """Return the logit of every token id, shape (..., n_ids)."""
        return nn.functional.linear(predictions, self.table, self.bias)

    def compute_losses(
        self, predictions: Tensor, ids: Tensor, exact: bool = False
    ) -> Tensor:
        """Return the cross-entropy of each step, shape (batch, time).

        Unless ``exact``, a large vocabulary uses a sampled softmax with negatives from
        the batch, which is several times faster.
        """
        predictions = predictions.flatten(0, 1)
        targets = ids.flatten()
        if exact or len(self.table) <= 2 * N_NEGATIVE_SAMPLES:
            logits = self.compute_logits(predictions)
        else:
            logits = self._compute_sampled_logits(predictions, targets)
            targets = torch.zeros_like(targets)
        losses = nn.functional.cross_entropy(logits, targets, reduction="none")
        return losses.view(ids.shape)

    def _compute_sampled_logits(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """Return the target's logit in column 0, followed by the negative samples'."""
        negative_ids = draw_rows(targets, N_NEGATIVE_SAMPLES, self.generator)
        ids = torch.cat([targets, negative_ids])
        vectors = nn.functional.embedding(ids, self.table)
        positives, negatives = vectors.split([len(targets), N_NEGATIVE_SAMPLES])
        positive_logits = (predictions * positives).sum(dim=1, keepdim=True)
        return torch.cat([positive_logits, predictions @ negatives.T], dim=1)


class FrameEmbedding(nn.Module):
    """A dense layer on measurements, and a linear layer that reconstructs them."""

    def __init__(
        self, width: int, size: int, dropout: float, generator: Generator
    ) -> None:
        super().__init__()
        self.embed = seeded(nn.Linear, width, size, generator=generator)
        self.reconstruct = seeded(nn.Linear, size, width, generator=generator)
        self.dropout = Dropout(dropout, generator)

    def forward(self, frames: Tensor) -> Tensor:
        return self.dropout(nn.functional.gelu(2 * self.embed(frames)))

    def compute_losses(
        self, predictions: Tensor, frames: Tensor, exact: bool = False
    ) -> Tensor:
        """Return the mean squared error of each step; it is always exact."""
        return compute_squared_error(self.reconstruct(predictions), frames)


def make_embedding(
    steps: StepSpec, size: int, dropout: float, generator: Generator
) -> TokenEmbedding | FrameEmbedding:
    """Build the embedding layer for the kind of ``steps``."""
    if steps["kind"] == "tokens":
        return TokenEmbedding(steps["size"], size, dropout, generator)
    return FrameEmbedding(steps["size"], size, dropout, generator)
