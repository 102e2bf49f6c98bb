"""Corpus-level metrics of translations and of parse trees."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

# The standard BLEU-4.
BLEU_ORDER = 4


def compute_bleu(
    predictions: Sequence[list[str]],
    references: Sequence[list[str]],
    weights: np.ndarray,
) -> float:
    """Return BLEU from 0 to 1, over the n-gram orders that occur in ``references``."""
    counts = [
        [
            _count_matches(_iterate_ngrams(predicted, n), _iterate_ngrams(reference, n))
            for n in range(1, BLEU_ORDER + 1)
        ]
        for predicted, reference in zip(predictions, references, strict=True)
    ]
    totals = np.tensordot(weights, counts, axes=1)  # (BLEU_ORDER, 3)
    n_matches, n_predicted, n_reference = totals[totals[:, 2] > 0].T
    if not (len(n_matches) and n_matches.all()):
        return 0.0
    mean_log_precision = np.log(n_matches / n_predicted).mean()
    log_brevity_penalty = min(1 - n_reference[0] / n_predicted[0], 0)
    return float(np.exp(mean_log_precision + log_brevity_penalty))


def compute_f1(
    predictions: Sequence[Iterable[Hashable]],
    references: Sequence[Iterable[Hashable]],
    weights: np.ndarray,
) -> float:
    """Return the micro-averaged F1 of each row's multiset of items."""
    counts = np.array(list(map(_count_matches, predictions, references)))
    n_matches, n_predicted, n_reference = weights @ counts
    n_items = n_predicted + n_reference
    return float(2 * n_matches / n_items) if n_items else 1.0


def _count_matches(
    predicted: Iterable[Hashable], reference: Iterable[Hashable]
) -> tuple[int, int, int]:
    """Return the sizes of the multiset intersection and of the two multisets."""
    predicted_counts = Counter(predicted)
    reference_counts = Counter(reference)
    n_matches = (predicted_counts & reference_counts).total()
    return n_matches, predicted_counts.total(), reference_counts.total()


def _iterate_ngrams(tokens: list[str], n: int) -> Iterable[tuple[str, ...]]:
    return zip(*(tokens[i:] for i in range(n)), strict=False)
