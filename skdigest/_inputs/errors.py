"""Errors for cells and columns that cannot be read."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")


class UnreadableValueError(ValueError):
    """A cell does not match its column's format.

    The message continues a sentence that begins with the column's name.
    """

    def __init__(self, value: Any, reason: str = "", hint: str = "") -> None:
        noun = "text" if isinstance(value, str) else "values"
        super().__init__(f"holds {noun} such as {value!r:.60}{reason}")
        self.hint = hint


class AmbiguousValueError(UnreadableValueError):
    """A cell has more than one possible value."""


def map_columns(
    function: Callable[[int], Result], indices: Iterable[int]
) -> dict[int, Result]:
    """Call ``function`` on each column index; report all ``ValueError``s as one."""
    results = {}
    errors = []
    for index in indices:
        try:
            results[index] = function(index)
        except ValueError as error:
            errors.append(error)
    if len(errors) == 1:
        raise errors[0]
    if errors:
        lines = "".join(f"\n- {error}" for error in errors)
        raise ValueError(f"{len(errors)} columns cannot be read:{lines}") from errors[0]
    return results
