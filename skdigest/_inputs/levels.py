"""Count the levels of a categorical column, and match variants of their names."""

import datetime
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from skdigest._inputs.column import Column
from skdigest._inputs.documents import estimate_word_count
from skdigest._inputs.formats import Format
from skdigest._inputs.kinds import LOW_CARDINALITY, VERSION_PATTERN
from skdigest._inputs.numerals import parse_unitless_number
from skdigest._inputs.values import MISSING_MARKERS, as_level, is_missing_marker

# These are missing in any column.
_CERTAIN_MARKERS = {
    "N/A",
    "n/a",
    "#N/A",
    "#NA",
    "<NA>",
    "NULL",
    "null",
    "NaN",
    "nan",
    "\\N",
}
# These may be levels: no wall, or Namibia.
_POSSIBLE_MARKERS = {"None", "NA", "?", ".", "-"}
# A column is an identifier if this fraction of its rows have a level of their own.
IDENTIFIER_FRACTION = 0.9
# It is free text if half do, with a median of this many words.
FREE_TEXT_WORDS = 4
# A level with fewer rows is rare.
MIN_LEVEL_ROWS = 5
# So is a variant of a name with at most this fraction of the rows of its main form.
MAX_VARIANT_FRACTION = 0.05

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def count_levels(
    column: Column, rows: Any, is_declared: bool = False
) -> tuple[Counter[str], str | None]:
    """Return the row count of each level in ``rows``, and their marker for missing.

    pandas reads "None" as missing and polars does not, so it counts as missing unless
    the column has another marker too, or its levels are declared by its dtype.
    """
    values, indices = column.distinct
    value_counts = np.bincount(indices[rows] % len(values), minlength=len(values))
    counts: Counter[Any] = Counter()
    for value, count in zip(values, value_counts.tolist(), strict=True):
        if count:
            counts[as_level(value)] += count
    candidates = [
        level
        for level in counts
        if level is None or (is_missing_marker(level) and not is_declared)
    ]
    markers = {
        level
        for level in candidates
        if level is None
        or level.strip() in _CERTAIN_MARKERS
        or (level.strip() in _POSSIBLE_MARKERS and len(candidates) == 1)
    }
    main_marker = max(
        markers, key=lambda level: (counts[level], str(level)), default=None
    )
    for level in markers:
        del counts[level]
    return counts, main_marker


def merge_rare_variants(counts: Counter[str]) -> Counter[str]:
    """Count each rare variant, in case, spacing or Unicode form, as its common form."""
    folded_names = _fold_names(list(counts))
    if len(set(folded_names)) == len(counts):
        return counts
    variants = defaultdict(list)
    for name, level in zip(folded_names, counts, strict=True):
        variants[name].append(level)
    merged = counts.copy()
    for levels in variants.values():
        if len(levels) == 1:
            continue
        max_count = max(counts[level] for level in levels)
        max_rare_count = max(MIN_LEVEL_ROWS - 1, MAX_VARIANT_FRACTION * max_count)
        max_rare_count = min(max_rare_count, max_count - 1)
        common = sort_levels(
            Counter(
                {
                    level: counts[level]
                    for level in levels
                    if counts[level] > max_rare_count
                }
            )
        )
        # Only a variant that later calls will map to one common form can join it.
        matcher = LevelMatcher(common, {})
        for level in set(levels) - set(common):
            code = matcher.match_variant(level)
            if code < len(common):
                merged[common[int(code)]] += merged.pop(level)
    return merged


def sort_levels(counts: Counter[str]) -> list[str]:
    """Sort levels by descending count; ties by name, ignoring case."""
    return sorted(
        counts, key=lambda level: (-counts[level], level.strip().casefold(), level)
    )


def infer_excluded_kind(counts: Counter[str]) -> str | None:
    """Return "identifier" or "free text" if the levels rarely repeat, else None."""
    singletons = [level for level, count in counts.items() if count == 1]
    if len(singletons) <= LOW_CARDINALITY or len(singletons) < counts.total() / 2:
        return None
    word_counts = list(map(estimate_word_count, singletons[:1000]))
    if np.median(word_counts) >= FREE_TEXT_WORDS:
        return "free text"
    if len(singletons) >= IDENTIFIER_FRACTION * counts.total():
        return "identifier"
    return None


def pool_rare_levels(counts: Counter[str], pooled_name: str) -> Counter[str]:
    """Replace the levels with under ``MIN_LEVEL_ROWS`` rows by one level."""
    common = Counter(
        {level: count for level, count in counts.items() if count >= MIN_LEVEL_ROWS}
    )
    return common + Counter({pooled_name: counts.total() - common.total()})


def get_unseen_code(levels: Sequence[str], column_format: Format) -> int:
    """Return the code of a value that is none of ``levels``."""
    pooled_name = column_format.get("rest")
    return levels.index(pooled_name) if pooled_name in levels else len(levels)


def record_unstored_levels(
    column_format: Format,
    stored_levels: Sequence[str],
    unstored_counts: Mapping[str, int],
) -> Format:
    """Return the format with the row count of unstored levels, and any further kinds.

    Without "other_kinds", those levels could be rejected as values of another kind.
    """
    summary: Format = {}
    n_rows = column_format.get("other_rows", 0) + sum(unstored_counts.values())
    if n_rows:
        summary["other_rows"] = n_rows
    kinds = _classify_levels(unstored_counts) - _classify_levels(stored_levels)
    if kinds:
        summary["other_kinds"] = sorted(
            kinds.union(column_format.get("other_kinds", ()))
        )
    return column_format | summary


class LevelMatcher:
    """Maps values to codes: by their exact name, or else by a normalised one.

    If the format has the key "rest", that level takes all unseen values. With the key
    "literal", as in models of format 1, only the names under which a file reader
    returns padded codes and booleans match beside the exact ones.
    """

    def __init__(self, levels: Sequence[str], column_format: Format) -> None:
        self.levels = levels
        self.is_exact = "literal" in column_format
        self.format = column_format
        self.unseen_code = get_unseen_code(levels, column_format)
        self.code_by_name: dict[str | None, float] = {None: np.nan}
        self.code_by_name |= {level: code for code, level in enumerate(levels)}
        if self.is_exact:
            for code, level in enumerate(levels):
                if re.fullmatch(r"0\d+|true|false", level.lower()):
                    self.code_by_name.setdefault(_canonicalize_name(level), code)

    def encode(self, values: Sequence[Any], column_name: str) -> np.ndarray:
        """Return the code of each value: NaN if missing, ``unseen_code`` if new."""
        names = list(map(as_level, values))
        n_levels = len(self.levels)
        exact_codes = [self.code_by_name.get(name, n_levels) for name in names]
        codes = np.array(exact_codes, np.float64)
        if self.is_exact or n_levels not in exact_codes:
            return codes
        unmatched = np.flatnonzero(codes == n_levels).tolist()
        codes[unmatched] = self.unseen_code
        for i in self._select_possible_variants(names, unmatched):
            codes[i] = self.match_variant(values[i], column_name)
        if n_levels == self.unseen_code and not (codes < n_levels).any():
            unseen_values = [
                values[i] for i in np.flatnonzero(codes == n_levels).tolist()
            ]
            self._check_kind(unseen_values, column_name)
        return codes

    def find_required_levels(self, count: int) -> np.ndarray:
        """Return a mask of the levels that keep the first ``count`` codes exclusive.

        A later level is required if it would otherwise be read as one of those, or as
        missing.
        """
        keep_mask = np.arange(len(self.levels)) < count
        if self.unseen_code < count:  # the pooled level would take all later ones
            return np.ones_like(keep_mask)
        matcher = LevelMatcher(self.levels[:count], self.format)
        for code, level in enumerate(self.levels[count:], start=count):
            if self.is_exact:
                keep_mask[code] = level in matcher.code_by_name
            else:
                keep_mask[code] = matcher.match_variant(level) != count
        return keep_mask

    def find_ambiguous_codes(self) -> set[int]:
        """Return the codes of the levels whose normalised name another level has."""
        _, codes_by_name = self._lookups[-1]
        groups = (codes for codes in codes_by_name.values() if len(codes) > 1)
        return {code for codes in groups for code in codes}

    def find_canonical_names(self) -> dict[int, str]:
        """Return, by code, the normalised name of each level that matches by it."""
        _, codes_by_name = self._lookups[-1]
        return {
            codes[0]: name
            for name, codes in codes_by_name.items()
            if self._are_one_level(codes)
            and not (self._has_versions and name[:1].isdigit())
        }

    def match_variant(self, value: Any, column_name: str = "") -> float:
        """Return the code of a value whose exact name is not among the levels."""
        name = str(as_level(value))
        # Among versions, the text "1.10" is not the number 1.1.
        is_version = (
            self._has_versions and isinstance(value, str) and name[:1].isdigit()
        )
        for normalize, codes_by_name in self._lookups[: 1 if is_version else None]:
            codes = codes_by_name.get(normalize(name), [])
            if self._are_one_level(codes):
                return codes[0]
        if codes and not isinstance(value, str):
            raise ValueError(
                f"Column {column_name} holds {value!r}, which may be any of the "
                f"categories {[self.levels[code] for code in codes]}. Read the column "
                "as text."
            )
        return np.nan if is_missing_marker(name) else self.unseen_code

    def _are_one_level(self, codes: list[int]) -> bool:
        return len({_trim_name(self.levels[code]) for code in codes}) == 1

    def _select_possible_variants(
        self, names: list[Any], indices: list[int]
    ) -> list[int]:
        """Return the ``indices`` of the names that need the slow ``match_variant``."""
        if not self.level_kinds <= {"words"}:
            return indices
        folded_names = _fold_names([names[i] for i in indices])
        return [
            i
            for i, name in zip(indices, folded_names, strict=True)
            if name in self._folded_names
        ]

    @cached_property
    def _has_versions(self) -> bool:
        return any(map(VERSION_PATTERN.fullmatch, self.levels))

    @cached_property
    def _folded_names(self) -> set[str]:
        return set(_fold_names(self.levels)) | MISSING_MARKERS

    @cached_property
    def _lookups(self) -> list[tuple[Callable[[str], str], dict[str, list[int]]]]:
        """Each normalisation, from the strictest, with the codes by normalised name."""
        lookups: list[Any] = []
        for normalize in (_trim_name, _canonicalize_name):
            codes_by_name: dict[str, list[int]] = {}
            for code, level in enumerate(self.levels):
                codes_by_name.setdefault(normalize(level), []).append(code)
            lookups.append((normalize, codes_by_name))
        return lookups

    @cached_property
    def level_kinds(self) -> set[str]:
        """Which of "numbers", "dates" and "words" the training levels were."""
        return _classify_levels(self.levels).union(self.format.get("other_kinds", ()))

    def _check_kind(self, values: list[Any], column_name: str) -> None:
        """Reject values that are all unseen because they are of another kind."""
        if len(values) < 3 and all(isinstance(value, str) for value in values):
            return  # a new level may look like anything
        kinds = {_classify_name(str(as_level(value))) for value in values}
        if kinds and self.level_kinds and not kinds & self.level_kinds:
            example = f" such as {self.levels[0]!r:.60}" if len(self.levels) else ""
            raise ValueError(
                f"Column {column_name} holds {min(kinds)} such as {values[0]!r:.60}, "
                f"but its categories in fit were {min(self.level_kinds)}{example}. "
                "Convert it back."
            )


def _trim_name(level: str) -> str:
    return unicodedata.normalize("NFC", level).strip()


def _fold_names(levels: Sequence[str]) -> list[str]:
    """Return, for each level, one name for any case, spacing or Unicode form."""
    if not levels:
        return []
    # Folding one joined string is much faster than folding each level.
    text = "\0".join([level.replace("\0", "?") for level in levels])
    text = " ".join(unicodedata.normalize("NFKC", text).split()).casefold()
    return text.replace(" \0", "\0").replace("\0 ", "\0").split("\0")


def _canonicalize_name(level: str) -> str:
    """Like ``_fold_names``, but also for a number or a date in any dtype."""
    text = " ".join(unicodedata.normalize("NFKC", level).split())
    integer = re.fullmatch(r"([+-]?\d{1,40})(\.0*)?", text)
    if integer:
        return str(int(integer[1]))
    number = parse_unitless_number(text)
    if number is not None and abs(number) < 1e38:
        return str(as_level(number if number.is_integer() else np.float32(number)))
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            return str(as_level(datetime.datetime.fromisoformat(text)))
    return text.casefold()


def _classify_levels(levels: Iterable[str]) -> set[str]:
    return {_classify_name(level) for level in levels if not is_missing_marker(level)}


def _classify_name(level: str) -> str:
    if parse_unitless_number(level) is not None:
        return "numbers"
    return "dates" if _ISO_DATE.match(level.strip()) else "words"
