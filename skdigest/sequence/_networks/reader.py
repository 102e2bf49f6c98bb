"""The attentive and the impatient reader (Hermann et al., 2015)."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from skdigest.nn import Attention, Dropout, RecurrentEncoder, seeded
from skdigest.nn.layers import init_uniform
from skdigest.sequence._batching import PaddedSequences
from skdigest.sequence._networks.embeddings import (
    FIRST_WORD_ID,
    StepSpec,
    TokenEmbedding,
)

# The logit of an answer that is not in the document; finite, so that losses are too.
MASKED_LOGIT = -1e4


class AttendedDocument(NamedTuple):
    """The result of attending to documents."""

    reading: Tensor  # (batch, state_size): the weighted sum of the document's states
    query: Tensor  # (batch, state_size): the encoding of the question
    weights: Tensor  # (batch, time): the attention weights of the last pass


class ReaderNetwork(nn.Module):
    """Attends to a document conditioned on a question, and scores the answers.

    ``answer_ids``, if given, has each class's token id, and restricts the answer to the
    classes whose token occurs in the document.
    """

    answer_ids: Tensor

    def __init__(
        self,
        steps: StepSpec,
        hidden_size: int,
        attention: str,
        n_classes: int,
        answer_ids: list[int] | None,
        dropout: float,
        generator: Generator,
    ) -> None:
        super().__init__()
        state_size = 2 * hidden_size
        make_linear = partial(seeded, nn.Linear, generator=generator)
        make_encoder = partial(
            RecurrentEncoder, hidden_size, hidden_size, generator, bidirectional=True
        )
        self.attention_kind = attention
        self.n_ids = steps["size"]
        self.embedding = TokenEmbedding(
            self.n_ids, hidden_size, dropout, generator, word_dropout=False
        )
        # Added to the embedding of each document word that the question contains.
        self.question_match_vector = init_uniform([hidden_size], 1, generator)
        self.document = make_encoder()
        self.question = make_encoder()
        self.attention = Attention(state_size, state_size, generator, additive=True)
        if attention == "impatient":
            self.reading_to_query = make_linear(state_size, state_size)
            self.reading_to_reading = make_linear(state_size, state_size)
        self.joint_projection = make_linear(2 * state_size, state_size)
        self.output = make_linear(state_size, n_classes)
        self.dropout = Dropout(dropout, generator)
        ids = torch.tensor(answer_ids or [], dtype=torch.long, device=generator.device)
        self.register_buffer("answer_ids", ids, persistent=False)

    def forward(self, pair: tuple[PaddedSequences, PaddedSequences]) -> Tensor:
        """Return the logits for documents and questions, shape (batch, n_classes)."""
        document, question = pair
        reading, query, _ = self.attend_to_document(document, question)
        features = self.dropout(torch.cat([reading, query], dim=1))
        logits = self.output(self.joint_projection(features).tanh())
        if not len(self.answer_ids):
            return logits
        is_candidate = self._find_present_words(document)[:, self.answer_ids]
        has_candidates = is_candidate.any(dim=1, keepdim=True)
        return logits.masked_fill(~is_candidate & has_candidates, MASKED_LOGIT)

    def attend_to_document(
        self, document: PaddedSequences, question: PaddedSequences
    ) -> AttendedDocument:
        """Encode both inputs, and apply the attention of ``attention_kind``."""
        match_mask = self._find_present_words(question).gather(1, document.values)
        word_vectors = self.embedding(document.values)
        word_vectors = word_vectors + match_mask[..., None] * self.question_match_vector
        states = self.document(word_vectors, document.lengths)
        question_vectors = self.embedding(question.values)
        question_states = self.question(question_vectors, question.lengths)
        query = self.question.pool(question_states, question.lengths, "last")

        if self.attention_kind == "attentive":
            reading, weights = self.attention(query[:, None], states, document.lengths)
            return AttendedDocument(reading[:, 0], query, weights[:, 0])

        lengths = document.lengths.clamp(min=1)
        uniform_weights = document.mask.to(states.dtype) / lengths[:, None]
        if self.attention_kind == "uniform":
            reading = self.document.pool(states, document.lengths, "mean")
            return AttendedDocument(reading, query, uniform_weights)

        # The impatient reader attends once for each word of the question.
        keys = self.attention.keys(states)
        reading = torch.zeros_like(query[:, None])
        weights = uniform_weights[:, None]
        word_states = question_states.split(1, dim=1)
        word_masks = question.mask[..., None].split(1, dim=1)
        for word_state, word_mask in zip(word_states, word_masks, strict=True):
            word_query = word_state + self.reading_to_query(reading)
            context, word_weights = self.attention(
                word_query, states, document.lengths, keys
            )
            new_reading = context + self.reading_to_reading(reading).tanh()
            reading = torch.where(word_mask, new_reading, reading)
            weights = torch.where(word_mask, word_weights, weights)
        return AttendedDocument(reading[:, 0], query, weights[:, 0])

    def _find_present_words(self, batch: PaddedSequences) -> Tensor:
        """Mark the vocabulary words in each sequence, shape (batch, n_ids)."""
        is_present = batch.values.new_zeros((len(batch), self.n_ids), dtype=torch.bool)
        is_present.scatter_(1, batch.values, True)
        is_present[:, :FIRST_WORD_ID] = False
        return is_present
