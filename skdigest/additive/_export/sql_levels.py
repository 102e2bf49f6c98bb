"""List the texts and values by which SQL may recognise the levels of a column.

SQL cannot normalise text as ``LevelMatcher`` does, so these tables hold only matches
that it confirms. Any other cell is unseen, and never another level.
"""

import unicodedata
from typing import NamedTuple

import numpy as np

from skdigest._inputs import (
    BLANKS,
    BOOLEAN_WORDS,
    Format,
    LevelMatcher,
    has_date_levels,
    is_missing_marker,
    list_level_intervals,
)

# LOWER maps "İ" to "i" in some engines, where case folding keeps the dot.
DOTTED_CAPITAL_I = ("\u0130", "i\u0307")


class TextMatches(NamedTuple):
    """Bin indices by a cell's exact text, its trimmed text, and that in any case."""

    exact: dict[str, int]
    trimmed: dict[str, int]
    caseless: dict[str, int]


class LevelBins:
    """The bin of each level; levels after the first ``n_edges`` share the last bin."""

    def __init__(self, levels: list[str], column_format: Format, n_edges: int) -> None:
        self.levels = levels
        self.n_edges = n_edges
        self.matcher = LevelMatcher(levels, column_format)
        self.ambiguous_codes = self.matcher.find_ambiguous_codes()
        self.unseen_bin = self._get_bin(self.matcher.unseen_code)
        self.has_dates = has_date_levels(self.matcher)

    def list_text_matches(self) -> TextMatches:
        """Return the texts whose bin is not that of an unmatched cell."""
        matches = TextMatches({}, {}, {})
        is_exact = self.matcher.is_exact
        for code, level in enumerate(self.levels):
            bin_index = self._get_bin(code)
            is_ambiguous = code in self.ambiguous_codes
            if is_exact or is_ambiguous:
                matches.exact[level] = bin_index
            if level in BOOLEAN_WORDS and not is_ambiguous:
                matches.caseless[BOOLEAN_WORDS[level]] = bin_index
            if is_exact:
                continue
            for text in _list_variants(level, varies_case=not is_ambiguous):
                is_redundant = bin_index == self.unseen_bin and not is_missing_marker(
                    text
                )
                if is_redundant or self.matcher.match_variant(text) != code:
                    continue
                if is_ambiguous:
                    matches.trimmed[text] = bin_index
                else:
                    matches.caseless[text.replace(*DOTTED_CAPITAL_I)] = bin_index
        return matches

    def list_value_intervals(self) -> tuple[np.ndarray, list[int]]:
        """Return sorted intervals around the levels that are numbers or dates.

        The intervals have shape (n_levels, 2) and exclude their lower end. The list
        has their bin indices.
        """
        intervals, codes = list_level_intervals(self.matcher)
        bins = np.array(list(map(self._get_bin, codes)), int)
        keep_mask = bins != self.unseen_bin
        return intervals[keep_mask], bins[keep_mask].tolist()

    def _get_bin(self, code: int) -> int:
        return 1 + min(code, self.n_edges)


def _list_variants(level: str, varies_case: bool) -> list[str]:
    """Return a level's normal forms and cases; engines' LOWER differs on accents."""
    texts = [level.strip(BLANKS), level.strip()]
    if varies_case:
        texts.append(" ".join(unicodedata.normalize("NFKC", level).split()))
        if not level.isascii():
            texts += [texts[0].lower(), texts[0].upper(), texts[0].title()]
    texts += [unicodedata.normalize("NFC", text) for text in texts]
    texts += [unicodedata.normalize("NFD", text) for text in texts]
    return list(dict.fromkeys(texts))
