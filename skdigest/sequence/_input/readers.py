"""Readers, which encode rows as sequences of token ids or of scaled frames."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from operator import length_hint
from typing import Any

import numpy as np

from skdigest._inputs import Ragged, Table
from skdigest.preprocessing import TableEncoder, Vocabulary
from skdigest.preprocessing.table_encoder import fit_encoder, get_encoding
from skdigest.preprocessing.vocabulary import fit_vocabulary, to_word_ids
from skdigest.sequence._input.rows import (
    Tokenizer,
    check_lengths,
    concatenate_frames,
    contains_text,
    get_frame_columns,
    stringify_tokens,
    tokenize_rows,
)
from skdigest.sequence._input.step_kinds import contains_measurements
from skdigest.sequence._networks.embeddings import FIRST_WORD_ID, StepSpec


@dataclass(frozen=True)
class TokenSequenceReader:
    """Encodes strings and lists of tokens as ids of a ``vocabulary``."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer | None
    max_length: int

    @property
    def step_spec(self) -> StepSpec:
        return make_token_spec(self.vocabulary)

    def encode_rows(self, rows: list[Any]) -> Ragged:
        """Return the token ids of each row."""
        return self.encode_tokens(self.tokenize_rows(rows))

    def tokenize_rows(self, rows: list[Any]) -> list[list[str]]:
        """Return the tokens of each row."""
        token_lists = _tokenize_with_limit(rows, self.tokenizer, self.max_length)
        expects_text = self.vocabulary.lowercase and self.tokenizer is None
        if expects_text and any(map(_is_untokenized_text, token_lists)):
            raise ValueError(
                "This model was fitted on strings. Pass strings, not lists of one "
                "string."
            )
        return token_lists

    def encode_tokens(self, token_lists: list[list[str]]) -> Ragged:
        """Return the id of each token."""
        return offset_word_ids(to_word_ids(self.vocabulary, token_lists))

    def to_state(self) -> dict[str, Any]:
        return {"vocabulary_": self.vocabulary, "encoder_": None, "columns_": None}


@dataclass(frozen=True)
class FrameSequenceReader:
    """Scales measurements with an ``encoder``; ``columns`` are their names, if any."""

    encoder: TableEncoder
    columns: list[str] | None
    max_length: int

    @property
    def step_spec(self) -> StepSpec:
        return {"kind": "frames", "size": get_encoding(self.encoder).width}

    def encode_rows(self, rows: list[Any]) -> Ragged:
        """Return the scaled frames of each row, as float64."""
        if self.columns and get_frame_columns(rows) not in (None, self.columns):
            raise ValueError(
                "The sequences of X must have the same columns as in fit, in the same "
                f"order: {self.columns}."
            )
        frames = concatenate_frames(rows, self.max_length)
        return self.scale_frames(frames, np.float64)

    def scale_frames(self, frames: Ragged, dtype: type) -> Ragged:
        """Return the network inputs for raw ``frames``."""
        encoding = get_encoding(self.encoder)
        if not len(frames.values):
            return Ragged(np.zeros((0, encoding.width)), frames.starts)
        n_variables = frames.values.shape[1]
        if n_variables != self.encoder.n_features_in_:
            raise ValueError(
                f"The sequences of X have {n_variables} variables, but the model was "
                f"fitted on {self.encoder.n_features_in_}."
            )
        codes = encoding.schema.encode_table(Table(frames.values))
        return Ragged(encoding.to_model_inputs(codes, dtype), frames.starts)

    def to_state(self) -> dict[str, Any]:
        return {"vocabulary_": None, "encoder_": self.encoder, "columns_": self.columns}


SequenceReader = TokenSequenceReader | FrameSequenceReader


def fit_reader(
    rows: list[Any],
    *,
    step_kind: str,
    tokenizer: Tokenizer | None,
    max_words: int | None,
    max_length: int,
    train_mask: np.ndarray | None = None,
) -> tuple[SequenceReader, Ragged]:
    """Fit a reader on the rows in ``train_mask``; return it with all rows encoded."""
    if train_mask is None:
        train_mask = np.ones(len(rows), bool)
    columns = get_frame_columns(rows)

    if contains_measurements(rows, step_kind):
        frames = concatenate_frames(rows, max_length)
        train_frames = frames.values[train_mask.repeat(frames.lengths)]
        encoder, _ = fit_encoder(Table(train_frames), scaling="robust")
        frame_reader = FrameSequenceReader(encoder, columns, max_length)
        return frame_reader, frame_reader.scale_frames(frames, np.float32)

    token_lists = _tokenize_with_limit(rows, tokenizer, max_length)
    if not any(token_lists):
        raise ValueError("Every sequence of X is empty.")
    vocabulary, train_corpus = fit_vocabulary(
        compress(token_lists, train_mask),
        max_words=max_words,
        lowercase=contains_text(rows),
    )
    token_reader = TokenSequenceReader(vocabulary, tokenizer, max_length)
    if train_mask.all():
        return token_reader, offset_word_ids(train_corpus)
    return token_reader, token_reader.encode_tokens(token_lists)


def restore_reader(
    state: Mapping[str, Any], tokenizer: Tokenizer | None, max_length: int
) -> SequenceReader:
    """Invert a reader's ``to_state``."""
    if state["vocabulary_"] is None:
        return FrameSequenceReader(state["encoder_"], state["columns_"], max_length)
    return TokenSequenceReader(state["vocabulary_"], tokenizer, max_length)


def make_token_spec(vocabulary: Vocabulary) -> StepSpec:
    """Describe the steps that are ids of ``vocabulary``."""
    return {"kind": "tokens", "size": len(vocabulary.counts_) + FIRST_WORD_ID}


def offset_word_ids(corpus: Ragged) -> Ragged:
    """Shift vocabulary indices past the reserved ids; -1 becomes ``UNKNOWN_ID``."""
    return Ragged(corpus.values + FIRST_WORD_ID, corpus.starts)


def _tokenize_with_limit(
    rows: list[Any], tokenizer: Tokenizer | None, max_length: int
) -> list[list[str]]:
    # Check lists first, so that an oversized one is rejected before it is copied.
    list_lengths = [0 if isinstance(row, str) else length_hint(row) for row in rows]
    check_lengths(list_lengths, max_length)
    token_lists = tokenize_rows(rows, tokenizer)
    check_lengths([len(tokens) for tokens in token_lists], max_length)
    return stringify_tokens(token_lists)


def _is_untokenized_text(tokens: list[str]) -> bool:
    return len(tokens) == 1 and " " in tokens[0].strip()
