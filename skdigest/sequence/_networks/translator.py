"""An encoder-decoder with attention."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from skdigest.nn import Attention, Dropout, RecurrentEncoder, seeded
from skdigest.nn.sequences import gather_steps, make_recurrent_cell
from skdigest.sequence._batching import PaddedSequences, shift_right
from skdigest.sequence._networks.embeddings import StepSpec, make_embedding

# A time bound: the cost of the output softmax is proportional to the embedding size.
MAX_EMBEDDING_SIZE = 128


class SourceEncoder(nn.Module):
    """An embedding layer followed by a bidirectional recurrent encoder."""

    def __init__(
        self,
        steps: StepSpec,
        hidden_size: int,
        n_layers: int,
        dropout: float,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.embedding_size = min(hidden_size, MAX_EMBEDDING_SIZE)
        self.embedding = make_embedding(steps, self.embedding_size, dropout, generator)
        self.encoder = RecurrentEncoder(
            self.embedding_size,
            math.ceil(hidden_size / 2),
            generator,
            bidirectional=True,
            n_layers=n_layers,
            dropout=dropout,
        )

    def forward(self, source: PaddedSequences) -> Tensor:
        """Return the states, shape (batch, time, state_size)."""
        return self.encoder(self.embedding(source.values), source.lengths)


class EncodedSource(NamedTuple):
    """The encoder's outputs, which the decoder is conditioned on."""

    states: Tensor  # (batch, time + 1, state_size)
    lengths: Tensor  # (batch,)
    keys: Tensor | None  # (batch, time + 1, hidden_size); None without attention
    summary: Tensor  # (batch, 1, embedding_size)

    def select_rows(self, rows: Tensor) -> "EncodedSource":
        keys = None if self.keys is None else self.keys[rows]
        return EncodedSource(
            self.states[rows], self.lengths[rows], keys, self.summary[rows]
        )


class TranslatorNetwork(nn.Module):
    """Predicts each step of a target from the source and the preceding target steps.

    The attention output is not fed back into the decoder, so training processes a
    complete target in one call. ``advances_pointer`` marks the target ids that move a
    pointer to the next source step, whose state is an input of the decoder. Without
    ``autoregressive``, the decoder's only input is the summary of the source.
    """

    advances_pointer: Tensor

    def __init__(
        self,
        steps: StepSpec,
        target_steps: StepSpec,
        hidden_size: int,
        n_layers: int,
        dropout: float,
        attention: bool,
        generator: Generator,
        advances_pointer: list[bool] | None = None,
        autoregressive: bool = True,
    ) -> None:
        super().__init__()
        make_linear = partial(seeded, nn.Linear, generator=generator)
        self.source = SourceEncoder(steps, hidden_size, n_layers, dropout, generator)
        size = self.source.embedding_size
        state_size = self.source.encoder.size
        self.autoregressive = autoregressive
        self.dropout = Dropout(dropout, generator)
        self.target = make_embedding(target_steps, size, dropout / 2, generator)
        self.summary = make_linear(state_size, size)
        self.decoder = make_recurrent_cell("lstm", size, hidden_size, generator)

        n_output_features = hidden_size
        self.attention = None
        if attention:
            self.attention = Attention(state_size, hidden_size, generator)
            n_output_features += state_size
        self.pointer_projection = None
        if advances_pointer is not None:
            self.pointer_projection = make_linear(state_size, size)
            n_output_features += state_size
        increments = torch.tensor(
            advances_pointer or [], dtype=torch.long, device=generator.device
        )
        self.register_buffer("advances_pointer", increments, persistent=False)
        self.step_projection = make_linear(n_output_features, size)

    def forward(self, pair: tuple[PaddedSequences, PaddedSequences]) -> Tensor:
        """Return the teacher-forced loss of each target step, shape (batch, time)."""
        source, target = pair
        encoded = self.encode_source(source)
        previous = shift_right(target.values)
        pointers = None
        if self.pointer_projection is not None:
            pointers = self.advances_pointer[previous].cumsum(dim=1)
        inputs = self._build_decoder_inputs(encoded, previous, pointers)
        outputs, _ = self.decoder(inputs)
        predictions = self._project_outputs(encoded, outputs, pointers)
        return self.target.compute_losses(
            predictions, target.values, exact=self.autoregressive
        )

    def encode_source(self, source: PaddedSequences) -> EncodedSource:
        """Run the encoder."""
        states = self.source(source)
        mean_state = self.source.encoder.pool(states, source.lengths, "mean")
        # A pointer past the last step selects this additional zero state.
        states = nn.functional.pad(self.dropout(states), (0, 0, 0, 1))
        keys = None if self.attention is None else self.attention.keys(states)
        summary = self.summary(mean_state)[:, None]
        return EncodedSource(states, source.lengths, keys, summary)

    def decode_step(
        self,
        encoded: EncodedSource,
        previous: Tensor,
        pointers: Tensor | None,
        state: Any,
    ) -> tuple[Tensor, Any]:
        """Return log-probabilities of shape (batch, beam, n_ids), and the new state.

        ``previous`` and ``pointers`` have shape (batch, beam).
        """
        inputs = self._build_decoder_inputs(encoded, previous, pointers)
        outputs, state = self.decoder(inputs.flatten(0, 1)[:, None], state)
        outputs = outputs.view(*previous.shape, -1)
        predictions = self._project_outputs(encoded, outputs, pointers)
        logits = self.target.compute_logits(predictions)  # type: ignore[operator]
        return logits.log_softmax(dim=2), state

    def _build_decoder_inputs(
        self, encoded: EncodedSource, previous: Tensor, pointers: Tensor | None
    ) -> Tensor:
        if not self.autoregressive:
            return encoded.summary.expand(-1, previous.shape[1], -1)
        inputs = self.target(previous) + encoded.summary
        if self.pointer_projection is not None and pointers is not None:
            pointer_states = gather_steps(encoded.states, pointers)
            inputs = inputs + self.pointer_projection(pointer_states)
        return inputs

    def _project_outputs(
        self, encoded: EncodedSource, outputs: Tensor, pointers: Tensor | None
    ) -> Tensor:
        """Map decoder outputs and their source context to the embedding space."""
        features = [self.dropout(outputs)]
        if self.attention is not None:
            context, _ = self.attention(
                outputs, encoded.states, encoded.lengths, encoded.keys
            )
            features.append(context)
        if self.pointer_projection is not None and pointers is not None:
            features.append(gather_steps(encoded.states, pointers))
        return 2 * self.step_projection(torch.cat(features, dim=2)).tanh()
