"""Deterministic subsamples, which bound the cost of an estimate."""

from typing import Any, TypeVar, cast

Rows = TypeVar("Rows")


def subsample_rows(rows: Rows, max_rows: int) -> Rows:
    """Return at most ``max_rows`` evenly spaced rows of an array, as a view."""
    sequence = cast(Any, rows)
    stride = len(sequence) // max_rows + 1
    return cast(Rows, sequence[::stride])
