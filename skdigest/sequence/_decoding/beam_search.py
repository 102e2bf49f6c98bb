"""Constrained beam search over the outputs of a ``TranslatorNetwork``."""

from typing import Protocol

import numpy as np
import torch

from skdigest._training.tensors import as_tensor
from skdigest.sequence._batching import PaddedSequences
from skdigest.sequence._networks.embeddings import BOUNDARY_ID, UNKNOWN_ID
from skdigest.sequence._networks.translator import TranslatorNetwork


class DecodingConstraint(Protocol):
    """Restricts the next token of each hypothesis; it must make every one terminate."""

    @property
    def pointers(self) -> np.ndarray | None:
        """The source step that each hypothesis has reached, if that is tracked."""

    def get_allowed_tokens(self) -> np.ndarray:
        """Return a mask of shape (n_hypotheses, n_ids)."""

    def append_tokens(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        """Replace the hypotheses by those at ``parents``, extended by ``tokens``."""


class MaxLengthConstraint:
    """Allows any id but ``UNKNOWN_ID``, until a hypothesis has its maximum length."""

    pointers: np.ndarray | None = None

    def __init__(self, max_lengths: np.ndarray, n_ids: int) -> None:
        self.remaining_steps = max_lengths
        self.ids = np.arange(n_ids)

    def get_allowed_tokens(self) -> np.ndarray:
        can_continue = (self.remaining_steps > 0)[:, None] & (self.ids != UNKNOWN_ID)
        return np.asarray(can_continue | (self.ids == BOUNDARY_ID))

    def append_tokens(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        self.remaining_steps = self.remaining_steps[parents] - 1


def run_beam_search(
    network: TranslatorNetwork,
    source: PaddedSequences,
    constraint: DecodingConstraint,
    beam_size: int,
    length_exponent: float,
) -> list[list[int]]:
    """Return each source's best ids, by log-probability / length**length_exponent.

    ``constraint`` starts with one hypothesis per source. A terminated hypothesis stays
    in the beam while it is among the ``beam_size`` most probable.
    """
    encoded = network.encode_source(source)
    device = source.values.device
    active_rows = np.arange(len(source))
    # These have shape (n_active_rows, n_hypotheses_per_row).
    scores = torch.zeros_like(encoded.summary[:, :, 0])
    last_tokens = torch.full_like(scores, BOUNDARY_ID, dtype=torch.long)
    # These have one row per hypothesis.
    hypotheses = np.zeros((len(source), 0), int)
    is_terminated = np.zeros(len(source), bool)
    state = None
    best_ids = {}
    while len(active_rows):
        pointers = None
        if constraint.pointers is not None:
            pointers = as_tensor(constraint.pointers, device).view_as(last_tokens)
        log_probs, state = network.decode_step(encoded, last_tokens, pointers, state)
        _mask_log_probs(log_probs, constraint.get_allowed_tokens(), is_terminated)

        # Keep the most probable extensions of each row's hypotheses.
        _, n_hypotheses_per_row, n_ids = log_probs.shape
        candidates = log_probs.add_(scores[..., None]).flatten(1)
        scores, selected = candidates.topk(min(beam_size, candidates.shape[1]))
        # If too few tokens are allowed, hypotheses of probability 0 fill the beam.
        last_tokens = (selected % n_ids).masked_fill(scores.isinf(), BOUNDARY_ID)
        row_offsets = n_hypotheses_per_row * np.arange(len(active_rows))[:, None]
        parents = row_offsets + (selected // n_ids).cpu().numpy()
        new_tokens = last_tokens.cpu().numpy()

        is_row_finished = (new_tokens == BOUNDARY_ID).all(axis=1)
        for i in np.flatnonzero(is_row_finished):
            best_ids[active_rows[i]] = _select_best_hypothesis(
                hypotheses[parents[i]], scores[i].cpu().numpy(), length_exponent
            )

        # Continue with the hypotheses of the unfinished rows.
        active_rows = active_rows[~is_row_finished]
        parents = parents[~is_row_finished].ravel()
        new_tokens = new_tokens[~is_row_finished].ravel()
        unfinished = as_tensor(np.flatnonzero(~is_row_finished), device)
        if is_row_finished.any():
            encoded = encoded.select_rows(unfinished)
        scores = scores[unfinished]
        last_tokens = last_tokens[unfinished]
        state = tuple(part[:, as_tensor(parents, device)] for part in state)
        hypotheses = np.column_stack([hypotheses[parents], new_tokens])
        is_terminated = new_tokens == BOUNDARY_ID
        constraint.append_tokens(parents, new_tokens)
    return [best_ids[row] for row in range(len(source))]


def _mask_log_probs(
    log_probs: torch.Tensor, allowed_mask: np.ndarray, is_terminated: np.ndarray
) -> None:
    """Exclude forbidden tokens in place; terminated hypotheses pad at no cost."""
    device = log_probs.device
    allowed = as_tensor(allowed_mask & ~is_terminated[:, None], device)
    log_probs.masked_fill_(~allowed.view_as(log_probs), -torch.inf)
    terminated = as_tensor(is_terminated, device).view(log_probs.shape[:2])
    log_probs[..., BOUNDARY_ID].masked_fill_(terminated, 0)


def _select_best_hypothesis(
    hypotheses: np.ndarray, scores: np.ndarray, length_exponent: float
) -> list[int]:
    """Return the ids, without padding, that have the best length-normalised score."""
    lengths = (hypotheses != BOUNDARY_ID).sum(axis=1)
    best = (scores / (lengths + 1) ** length_exponent).argmax()
    return list(hypotheses[best, : lengths[best]].tolist())
