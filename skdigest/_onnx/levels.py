"""Convert categorical columns to their codes, from strings or from numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from skdigest._inputs import LevelMatcher, list_level_intervals
from skdigest._onnx.graph import (
    STRING,
    Tensor,
    concatenate_columns,
    take_entries,
    to_tensor,
)
from skdigest._onnx.level_patterns import WHITESPACE, list_variant_patterns
from skdigest._onnx.lookup import LookupTable, look_up_tables

# RE2 refuses a pattern whose program exceeds its memory budget.
MAX_PATTERN_LENGTH = 40_000


class _Variant(NamedTuple):
    """The pattern of a level's variants, and its code less the unseen code."""

    column: int
    pattern: str
    relative_code: float


def encode_numbers(numbers: Tensor, matchers: Sequence[LevelMatcher]) -> Tensor:
    """Return the codes of columns whose levels are numbers, or dates in seconds."""
    tables = []
    for column, matcher in enumerate(matchers):
        intervals, level_codes = list_level_intervals(matcher)
        codes = np.full(intervals.size + 2, float(matcher.unseen_code))
        codes[0] = np.nan
        codes[2::2] = level_codes
        tables.append(LookupTable([column], [intervals.ravel()], codes))
    return look_up_tables(numbers, tables)


def encode_strings(strings: Tensor, matchers: Sequence[LevelMatcher]) -> Tensor:
    """Return the codes of string columns, by exact name and then by variant.

    A cell gets its column's index as a prefix, so that each operator serves all
    columns. Codes are relative to the unseen code until the end: 0 is no match.
    """
    prefixes = to_tensor([f"{column}:" for column in range(len(matchers))], STRING)
    keys = prefixes.apply_operator("StringConcat", strings)
    code_by_key = {
        f"{column}:{name or ''}".encode(errors="surrogatepass"): float(
            code - matcher.unseen_code
        )
        for column, matcher in enumerate(matchers)
        for name, code in matcher.code_by_name.items()
    }
    codes = keys.apply_operator(
        "LabelEncoder",
        dtype=np.float32,
        keys_strings=list(code_by_key),
        values_floats=list(code_by_key.values()),
        default_float=0.0,
    )
    unmatched = (
        codes.is_equal(0)
        .apply_operator("NonZero", dtype=np.int64)
        .apply_operator("Transpose")
    )
    unmatched_keys = keys.apply_operator("GatherND", unmatched).reshape_rows(1)
    variant_codes = [
        _match_variants(unmatched_keys, variants)
        for variants in _iter_variant_groups(matchers)
    ]
    codes = codes.apply_operator("ScatterND", unmatched, reduce(add, variant_codes))
    return codes.astype(np.float64) + [matcher.unseen_code for matcher in matchers]


def _iter_variant_groups(matchers: Sequence[LevelMatcher]) -> Iterator[list[_Variant]]:
    """Yield the variants in groups whose patterns RE2 can compile together."""
    group: list[_Variant] = []
    length = 0
    for column, matcher in enumerate(matchers):
        for pattern, code in list_variant_patterns(matcher):
            if group and length + len(pattern) > MAX_PATTERN_LENGTH:
                yield group
                group = []
                length = 0
            group.append(_Variant(column, pattern, code - matcher.unseen_code))
            length += len(pattern)
    yield group


def _match_variants(keys: Tensor, variants: list[_Variant]) -> Tensor:
    """Return relative codes. Each regex finds one bit of a variant's number."""
    n_bits = len(variants).bit_length()
    bits = []
    for bit in range(n_bits):
        patterns_by_column = defaultdict(list)
        for number, variant in enumerate(variants, start=1):
            if number >> bit & 1:
                patterns_by_column[variant.column].append(variant.pattern)
        branches = "|".join(
            f"{column}:{WHITESPACE}*(?:{'|'.join(patterns)})"
            for column, patterns in patterns_by_column.items()
        )
        pattern = f"(?:{branches}){WHITESPACE}*"
        bits.append(keys.apply_operator("RegexFullMatch", dtype=bool, pattern=pattern))
    # Older runtimes cannot multiply a matrix without rows by a vector.
    bit_values = 2 ** np.arange(n_bits)[:, None]
    numbers = (concatenate_columns(bits).astype(np.float32) @ bit_values).reshape_rows()
    codes = [0, *(variant.relative_code for variant in variants)]
    return take_entries(np.array(codes, np.float32), numbers)
