"""The translation model that ``Seq2Seq`` and ``ConstituencyParser`` compose."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skdigest._base.parameters import AUTO, BOOLEAN, IntegerRange, resolve_auto
from skdigest._inputs import Ragged, check_length, require_target
from skdigest._training.batches import Batch
from skdigest.preprocessing.vocabulary import fit_vocabulary
from skdigest.sequence._batching import (
    STEPS_PER_PASS,
    PaddedSequences,
    apply_in_batches,
    compute_pair_lengths,
    pad_sequences,
)
from skdigest.sequence._decoding.beam_search import DecodingConstraint, run_beam_search
from skdigest.sequence._input.readers import offset_word_ids
from skdigest.sequence._input.rows import list_sequences, stringify_tokens
from skdigest.sequence._networks.embeddings import BOUNDARY_ID, FIRST_WORD_ID, StepSpec
from skdigest.sequence._networks.translator import TranslatorNetwork
from skdigest.sequence._trainer import SequenceTrainer, resolve_n_epochs

# A time budget: the target tokens that max_iter="auto" processes.
TRAINING_TOKEN_BUDGET = 2.5e6
# From this many target tokens, hidden_size="auto" is 256 instead of 128.
LARGE_CORPUS_TOKENS = 100_000
# A memory bound: the number of scores in one step of the beam search.
MAX_CANDIDATES = 2**21

TRANSLATION_CONSTRAINTS = {
    "attention": BOOLEAN,
    "beam_size": IntegerRange(1, 100),
    "hidden_size": IntegerRange(1) | AUTO,
    "max_iter": IntegerRange(1) | AUTO,
    "n_layers": IntegerRange(1),
}


@dataclass(frozen=True)
class TargetVocabulary:
    """The output ``tokens``, with their types in ``y``, in the order of their ids."""

    tokens: list[Any]

    @classmethod
    def fit_encode(
        cls, token_lists: list[list[Any]], max_words: int | None
    ) -> tuple["TargetVocabulary", Ragged]:
        """Return the vocabulary, and the targets as ids followed by ``BOUNDARY_ID``."""
        # Escaping prevents Unicode normalisation from merging tokens such as 2 and ².
        escaped = (
            [ascii(str(token)).replace(" ", r"\s") for token in row]
            for row in stringify_tokens(token_lists)
        )
        _, corpus = fit_vocabulary(escaped, max_words=max_words, lowercase=False)
        targets = offset_word_ids(corpus)
        flat_tokens = [token for row in token_lists for token in row]
        ids, first_indices = np.unique(targets.values, return_index=True)
        tokens = [flat_tokens[i] for i in first_indices[ids >= FIRST_WORD_ID]]
        return cls(tokens), append_boundaries(targets)

    @property
    def n_ids(self) -> int:
        return len(self.tokens) + FIRST_WORD_ID

    @property
    def step_spec(self) -> StepSpec:
        return {"kind": "tokens", "size": self.n_ids}

    def decode_ids(self, ids: list[int]) -> list[Any]:
        """Return the token of each id."""
        return [self.tokens[i - FIRST_WORD_ID] for i in ids]


@dataclass(frozen=True)
class TranslationModel:
    """An encoder-decoder network and the vocabulary of its outputs."""

    network: TranslatorNetwork
    vocabulary: TargetVocabulary

    def fit(
        self,
        trainer: SequenceTrainer,
        sources: Ragged,
        targets: Ragged,
        max_iter: int | str,
    ) -> None:
        """Train the network with teacher forcing."""

        def make_batch(rows: np.ndarray) -> Batch:
            source = pad_sequences(sources, rows, self.network)
            target = pad_sequences(targets, rows, self.network)
            return (source, target), target.mask

        n_tokens = len(targets.values)
        trainer.train_one_cycle(
            self.network,
            make_batch,
            lengths=compute_pair_lengths(sources.lengths, targets.lengths),
            rows=np.arange(len(sources)),
            n_epochs=resolve_n_epochs(max_iter, n_tokens, TRAINING_TOKEN_BUDGET),
            weight_decay=0.05,
        )

    def translate(
        self,
        sources: Ragged,
        make_constraint: Callable[[np.ndarray], DecodingConstraint],
        beam_size: int,
        length_exponent: float,
    ) -> list[list[Any]]:
        """Return the best output tokens for each source.

        ``make_constraint`` is called with the source lengths of each batch.
        """

        def search_batch(source: PaddedSequences) -> list[list[int]]:
            constraint = make_constraint(source.lengths.cpu().numpy())
            return run_beam_search(
                self.network, source, constraint, beam_size, length_exponent
            )

        outputs = apply_in_batches(
            search_batch,
            self.network,
            [sources],
            max_steps=STEPS_PER_PASS // beam_size,
            max_rows=max(MAX_CANDIDATES // (beam_size * self.vocabulary.n_ids), 1),
        )
        return [self.vocabulary.decode_ids(ids) for ids in outputs]


def resolve_hidden_size(hidden_size: int | str, targets: Ragged) -> Any:
    """Resolve "auto" from the number of target tokens."""
    is_large_corpus = len(targets.values) >= LARGE_CORPUS_TOKENS
    return resolve_auto(hidden_size, 256 if is_large_corpus else 128)


def list_targets(y: Any, n_rows: int) -> list[Any]:
    """Validate ``y``, and return its ``n_rows`` target sequences."""
    require_target(y)
    rows = list_sequences(y, "y", allow_missing=False)
    check_length(rows, n_rows, "y")
    return rows


def append_boundaries(targets: Ragged) -> Ragged:
    """Append ``BOUNDARY_ID`` to each sequence."""
    values = np.insert(targets.values, targets.starts[1:], BOUNDARY_ID)
    return Ragged.from_lengths(values, targets.lengths + 1)
