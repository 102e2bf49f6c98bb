"""The network of ``SequenceClassifier``, and its pretraining objective."""

import torch
from torch import Generator, Tensor, nn

from skdigest.nn import Dropout, RecurrentEncoder, seeded
from skdigest.nn.sequences import POOLINGS
from skdigest.sequence._batching import PaddedSequences, shift_right
from skdigest.sequence._networks.embeddings import StepSpec, make_embedding


class RecurrentClassifierNetwork(nn.Module):
    """A unidirectional encoder with a linear layer on its mean, max and last state."""

    def __init__(
        self,
        steps: StepSpec,
        hidden_size: int,
        cell: str,
        n_classes: int,
        dropout: float,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.embedding = make_embedding(steps, hidden_size, dropout, generator)
        self.encoder = RecurrentEncoder(hidden_size, hidden_size, generator, cell=cell)
        self.dropout = Dropout(dropout, generator)
        state_size = self.encoder.size
        self.output = seeded(
            nn.Linear, len(POOLINGS) * state_size, n_classes, generator=generator
        )
        # Maps a state to the embedding of the next step; used only in pretraining.
        self.step_projection = seeded(
            nn.Linear, state_size, hidden_size, generator=generator
        )

    def forward(self, batch: PaddedSequences) -> Tensor:
        """Return the logits, shape (batch, n_classes)."""
        states = self.encoder(self.embedding(batch.values), batch.lengths)
        pooled = [self.encoder.pool(states, batch.lengths, kind) for kind in POOLINGS]
        return self.output(self.dropout(torch.cat(pooled, dim=1)))


class NextStepObjective(nn.Module):
    """The loss of predicting each step from the preceding steps."""

    def __init__(self, network: RecurrentClassifierNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: PaddedSequences) -> Tensor:
        """Return the losses, shape (batch, time)."""
        network = self.network
        inputs = network.embedding(shift_right(batch.values))
        predictions = network.step_projection(network.encoder(inputs, batch.lengths))
        return network.embedding.compute_losses(predictions, batch.values)
