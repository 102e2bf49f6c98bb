"""Decide from a column's levels whether its words carry information."""

from collections import Counter
from itertools import chain

import numpy as np

from skdigest._inputs.documents import estimate_word_count, is_mostly_unspaced
from skdigest._inputs.kinds import LOW_CARDINALITY, MAX_CATEGORIES
from skdigest._inputs.levels import FREE_TEXT_WORDS, IDENTIFIER_FRACTION, MIN_LEVEL_ROWS
from skdigest._inputs.tokens import CODE_PATTERN, MIN_TOKEN_ROWS
from skdigest._stats.subsampling import subsample_rows

# Words are used if this fraction of the rows have a rare level.
MIN_RARE_FRACTION = 0.05
# Nearly unique strings with fewer words are identifiers, such as people's names.
MIN_UNIQUE_PHRASE_WORDS = 3
# Strings with fewer words also get character n-grams.
MAX_SHORT_STRING_WORDS = 8
# Unlike titles, nearly all names and addresses lack a lower-case word.
MIN_PROPER_NAME_FRACTION = 0.8
MAX_SAMPLED_LEVELS = 2000
_FRAGMENT_LENGTH = 4


def infer_text_role(counts: Counter[str]) -> str | None:
    """Return "free text", "category" if words add to the levels, or else None."""
    rare_levels = _list_rare_levels(counts)
    rare_fraction = sum(map(counts.__getitem__, rare_levels)) / max(counts.total(), 1)
    if len(rare_levels) <= LOW_CARDINALITY or rare_fraction < MIN_RARE_FRACTION:
        return None
    sample = _sample_levels(rare_levels)
    n_words = _count_typical_words(sample)
    if _is_mostly_digits(sample):
        return None
    n_singletons = sum(count == 1 for count in counts.values())
    is_nearly_unique = n_singletons >= IDENTIFIER_FRACTION * counts.total()
    if (
        is_nearly_unique
        and n_words < MAX_SHORT_STRING_WORDS
        and _are_proper_names(sample)
    ):
        return None
    if n_words >= FREE_TEXT_WORDS:
        return "free text" if rare_fraction >= 0.5 else "category"

    n_codes = sum(map(bool, map(CODE_PATTERN.search, sample)))
    if len(rare_levels) <= MAX_CATEGORIES or 2 * n_codes > len(sample):
        return None
    if not _has_recurring_fragments(sample):
        return None
    if not is_nearly_unique:
        return "category"
    return "free text" if n_words >= MIN_UNIQUE_PHRASE_WORDS else None


def select_token_kind(counts: Counter[str]) -> str:
    """Return "characters" for short strings or a script without spaces, or "words"."""
    sample = _sample_levels(list(counts)) or [""]
    is_short = _count_typical_words(sample) < MAX_SHORT_STRING_WORDS
    is_unspaced = 2 * sum(map(is_mostly_unspaced, sample)) > len(sample)
    return "characters" if is_short or is_unspaced else "words"


def has_rare_sentences(counts: Counter[str]) -> bool:
    """Return whether the rare levels are typically as long as free text."""
    sample = _sample_levels(_list_rare_levels(counts)) or [""]
    return _count_typical_words(sample) >= FREE_TEXT_WORDS


def _list_rare_levels(counts: Counter[str]) -> list[str]:
    return [level for level, count in counts.items() if count < MIN_LEVEL_ROWS]


def _count_typical_words(levels: list[str]) -> float:
    return float(np.median(list(map(estimate_word_count, levels))))


def _sample_levels(levels: list[str]) -> list[str]:
    """Return the beginnings of evenly spaced levels, which bounds the time."""
    return [level[:200] for level in subsample_rows(levels, MAX_SAMPLED_LEVELS)]


def _is_mostly_digits(levels: list[str]) -> bool:
    """Return whether digits outnumber letters, as in phone and account numbers."""
    characters = "".join(levels)
    return sum(map(str.isdigit, characters)) > sum(map(str.isalpha, characters))


def _are_proper_names(levels: list[str]) -> bool:
    """Return whether the levels have lower-case letters, but begin no word with one."""
    n_names = sum(
        level != level.upper() and not any(word[0].islower() for word in level.split())
        for level in levels
    )
    return n_names >= MIN_PROPER_NAME_FRACTION * len(levels)


def _has_recurring_fragments(levels: list[str]) -> bool:
    """Return whether most substrings of the levels occur in several others too."""
    fragments = [
        {level[i : i + _FRAGMENT_LENGTH] for i in range(len(level) - 1)}
        for level in map(str.lower, levels)
    ]
    counts = np.fromiter(Counter(chain.from_iterable(fragments)).values(), int)
    return bool(2 * counts[counts >= MIN_TOKEN_ROWS].sum() > counts.sum())
