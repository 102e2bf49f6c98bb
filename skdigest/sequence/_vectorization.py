"""The model of ``SequenceEncoder``: its training, and the vectors that it returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skdigest._inputs import Ragged, read_groups_or_one
from skdigest._training.batches import Batch
from skdigest.sequence._batching import (
    PaddedSequences,
    apply_in_batches,
    compute_pair_lengths,
    pad_sequences,
)
from skdigest.sequence._networks.embeddings import TokenEmbedding
from skdigest.sequence._networks.translator import SourceEncoder, TranslatorNetwork
from skdigest.sequence._trainer import SequenceTrainer, resolve_n_epochs

# A time budget: the sequence steps that max_iter="auto" processes.
TRAINING_STEP_BUDGET = 1e6
# The position weights run from about -POSITION_GAIN / 2 to POSITION_GAIN / 2.
POSITION_GAIN = 8


@dataclass(frozen=True)
class SequenceVectorizer:
    """Computes step vectors with a fitted ``network``, and pools them.

    A step's vector is its encoder state. For tokens, the embedding precedes it and,
    with ``has_position_features``, the embedding times a position weight follows it.
    """

    network: SourceEncoder
    pooling: str
    has_position_features: bool

    @property
    def n_features_out(self) -> int:
        """The size of a pooled vector."""
        state_size = self.network.encoder.size
        if not self._has_tokens or self.pooling == "last":
            return state_size
        n_embeddings = 2 if self.has_position_features else 1
        return state_size + n_embeddings * self.network.embedding_size

    def transform_sequences(self, sequences: Ragged) -> np.ndarray:
        """Return the pooled vectors, shape (n_sequences, n_features_out)."""
        return np.array(apply_in_batches(self._pool_batch, self.network, [sequences]))

    def transform_steps(self, sequences: Ragged) -> list[np.ndarray]:
        """Return an array of shape (n_steps, n_features) for each sequence."""
        padded = apply_in_batches(self._encode_batch, self.network, [sequences])
        return [
            vectors[:length].copy()
            for vectors, length in zip(padded, sequences.lengths, strict=True)
        ]

    @property
    def _has_tokens(self) -> bool:
        return isinstance(self.network.embedding, TokenEmbedding)

    def _encode_batch(self, batch: PaddedSequences) -> Tensor:
        states = self.network(batch)
        if not self._has_tokens:
            return states
        embeddings = self.network.embedding(batch.values) * batch.mask[..., None]
        features = [embeddings, states]
        # Training removes most of the order information from the mean state.
        if self.has_position_features:
            steps = torch.arange(states.shape[1], device=states.device).to(states)
            positions = (steps + 0.5) / batch.lengths.clamp(min=1)[:, None] - 0.5
            features.append(POSITION_GAIN * positions[..., None] * embeddings)
        return torch.cat(features, dim=2)

    def _pool_batch(self, batch: PaddedSequences) -> Tensor:
        encode = self.network if self.pooling == "last" else self._encode_batch
        return self.network.encoder.pool(encode(batch), batch.lengths, self.pooling)


def make_context_pairs(n_rows: int, window: int, utterances: Any) -> np.ndarray:
    """Return source and target row indices, shape (2, n_pairs).

    The rows of a pair have one utterance id, and are at most ``window`` apart.
    """
    utterance_ids = read_groups_or_one(utterances, n_rows)
    if window == 0:
        return np.tile(np.arange(n_rows), (2, 1))
    rows = np.argsort(utterance_ids, kind="stable")
    lags = range(1, min(window, n_rows) + 1)
    pairs = np.hstack([[rows[:-lag], rows[lag:]] for lag in lags])
    pairs = pairs[:, utterance_ids[pairs[0]] == utterance_ids[pairs[1]]]
    if not pairs.size:
        raise ValueError(f"window={window} needs an utterance of two or more rows.")
    return np.hstack([pairs, pairs[::-1]])


def train_source_encoder(
    trainer: SequenceTrainer,
    encoder: SourceEncoder,
    architecture: dict[str, Any],
    sequences: Ragged,
    pairs: np.ndarray,
    max_iter: int | str,
) -> None:
    """Train ``encoder`` with a decoder that predicts each pair's target sequence.

    ``architecture`` has the arguments of ``encoder``. The decoder is discarded.
    """
    network = TranslatorNetwork(
        **architecture,
        target_steps=architecture["steps"],
        attention=False,
        generator=encoder.encoder.dropout.generator,
        autoregressive=False,
    )
    network.source = encoder
    source_rows, target_rows = pairs

    def make_batch(pair_indices: np.ndarray) -> Batch:
        source = pad_sequences(sequences, source_rows[pair_indices], network)
        target = pad_sequences(sequences, target_rows[pair_indices], network)
        return (source, target), target.mask

    lengths = compute_pair_lengths(
        sequences.lengths[source_rows], sequences.lengths[target_rows]
    )
    trainer.train_one_cycle(
        network,
        make_batch,
        lengths,
        rows=np.arange(len(lengths)),
        n_epochs=resolve_n_epochs(max_iter, lengths.sum(), TRAINING_STEP_BUDGET),
    )
