"""Validate the rows of an input, and convert them to token lists or to frames."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from skdigest._inputs import (
    Ragged,
    as_level,
    is_missing_value,
    split_words_and_punctuation,
)
from skdigest.sequence._input.step_kinds import check_not_long_table

Tokenizer = Callable[[str], Iterable[str]]

# The prefix of a token that no space precedes, so that tokenisation can be inverted.
JOINER = "\ue000"


def list_sequences(X: Any, name: str = "X", *, allow_missing: bool = True) -> list[Any]:
    """Return the rows of ``X``, each a string or an iterable of steps."""
    if (
        isinstance(X, str | bytes | dict)
        or not isinstance(X, Iterable)
        or sparse.issparse(X)
    ):
        raise ValueError(
            f"{name} must be an iterable of sequences, not one {type(X).__name__}. Put "
            "a single sequence in a list."
        )
    if len(getattr(X, "shape", ())) == 2:
        cells = _get_table_rows(to_cell_array(X), name)
        check_not_long_table(X, cells, name)
        X = cells
    rows = X.to_list() if hasattr(X, "to_list") else list(X)
    if not rows:
        raise ValueError(f"{name} is empty: it has no sequences.")
    for index, row in enumerate(rows):
        if isinstance(row, Iterable) and not isinstance(row, bytes | set | dict):
            continue
        if not (allow_missing and is_missing_value(row)):
            raise ValueError(
                f"Row {index} of {name} is {row!r:.40}, but a sequence must be a "
                "string, a list of tokens or an array. Decode bytes, and put numbers "
                "in lists."
            )
        rows[index] = ()
    return rows


def to_cell_array(table: Any) -> np.ndarray:
    """Convert a table to an array that preserves the type of each cell."""
    is_polars = hasattr(table, "iter_rows")
    if not is_polars or all(dtype.is_float() for dtype in table.dtypes):
        return np.asanyarray(table)
    # polars' conversion casts dates and nullable integers to floats.
    cells = np.fromiter(chain.from_iterable(table.iter_rows()), object)
    return cells.reshape(table.shape)


def _get_table_rows(cells: np.ndarray, name: str) -> np.ndarray:
    """Return the only column of a table of objects, or else the table itself."""
    if cells.dtype.kind not in "OU":
        return cells
    if cells.shape[1] == 1:
        return cells[:, 0]
    if any(isinstance(cell, str) and " " in cell.strip() for cell in cells.flat):
        raise ValueError(
            f"{name} has shape {cells.shape}, but documents must be one column of "
            "text. Select it, join the columns, or group a long table's rows. If the "
            "cells are tokens, pass lists of them."
        )
    return cells


def contains_text(rows: list[Any]) -> bool:
    """Return whether any row is a non-empty string."""
    return any(isinstance(row, str) and row != "" for row in rows)


def tokenize_rows(
    rows: list[Any], tokenizer: Tokenizer | None, joiner: str = ""
) -> list[list[Any]]:
    """Split strings into tokens, and drop the missing tokens of lists.

    The default tokenizer prefixes ``joiner`` to each token that no space precedes.
    """

    @cache
    def split_chunk(chunk: str) -> list[str]:
        first, *others = split_words_and_punctuation(chunk)
        return [first, *(joiner + token for token in others)]

    def tokenize_row(row: Any) -> list[Any]:
        if not isinstance(row, str):
            return _validate_tokens(row)
        if tokenizer is not None:
            return list(tokenizer(row))
        return [token for chunk in row.split() for token in split_chunk(chunk)]

    return [tokenize_row(row) for row in rows]


def _validate_tokens(row: Any) -> list[Any]:
    """Return the tokens of a list or an array, without missing and empty ones."""
    if len(getattr(row, "shape", ())) > 1:
        raise ValueError(
            f"Tokens must be strings or integers; got a table of shape {row.shape}."
        )
    tokens = row.tolist() if hasattr(row, "tolist") else list(row)
    if not set(map(type, tokens)) <= {str, int}:
        for token in tokens:
            if not _is_valid_token(token):
                raise ValueError(
                    f"Tokens must be strings or integers; got {token!r:.40}."
                )
        tokens = [token for token in tokens if not is_missing_value(token)]
    return [token for token in tokens if token != ""]


def _is_valid_token(token: Any) -> bool:
    if isinstance(token, float | np.floating):
        return float(token).is_integer() or bool(np.isnan(token))
    return isinstance(token, str) or not isinstance(token, Iterable)


def stringify_tokens(token_lists: list[list[Any]]) -> list[list[str]]:
    """Convert each token to a string, as ``Vocabulary`` requires."""
    return [
        [token if isinstance(token, str) else str(as_level(token)) for token in row]
        for row in token_lists
    ]


def concatenate_frames(rows: list[Any], max_length: int) -> Ragged:
    """Return the frames of all rows, with values of shape (n_steps, n_variables)."""
    sequences = [_read_frames(row, index) for index, row in enumerate(rows)]
    check_lengths([len(frames) for frames in sequences], max_length)
    non_empty = [frames for frames in sequences if len(frames)]
    widths = {frames.shape[1] for frames in non_empty}
    if len(widths) > 1:
        raise ValueError(
            "The sequences of X must have shape (steps, variables) with the same "
            f"variables; got {sorted(widths)} variables."
        )
    values = np.concatenate(non_empty) if non_empty else np.zeros((0, 0))
    return Ragged.from_lengths(values, map(len, sequences))


def _read_frames(row: Any, index: int) -> np.ndarray:
    """Return one row as a 2-D array; trailing all-NaN steps are dropped as padding."""
    if np.ma.is_masked(row):
        row = row.astype(float).filled(np.nan)
    try:
        frames = np.asarray(to_cell_array(row))
    except ValueError:  # the steps differ in width
        frames = np.zeros(())
    if frames.ndim not in (1, 2):
        raise ValueError(
            f"Row {index} of X must be an array of shape (steps,) or (steps, "
            f"variables), as the model reads measurements; got {row!r:.40}."
        )
    if frames.dtype.kind not in "biuf":
        if frames.dtype != object:
            frames = np.asarray(row, object)
        missing_mask = np.vectorize(is_missing_value, [bool])(frames)
        frames = np.where(missing_mask, np.nan, frames)
    if frames.ndim == 1:
        frames = frames[:, None]
    # np.isnan does not accept object arrays.
    observed_steps = np.flatnonzero((frames == frames).any(axis=1))
    return frames[: observed_steps.max(initial=-1) + 1]


def get_frame_columns(rows: list[Any]) -> list[str] | None:
    """Return the column names of the rows that are data frames; they must be equal."""
    names = {tuple(map(str, row.columns)) for row in rows if hasattr(row, "columns")}
    if len(names) > 1:
        raise ValueError(
            "The sequences of X must have the same columns in the same order; got "
            f"{names}."
        )
    return list(names.pop()) if names else None


def check_lengths(lengths: Any, max_length: int, name: str = "X") -> None:
    """Raise if a sequence has more than ``max_length`` steps."""
    longest = np.max(lengths)
    if longest > max_length:
        raise ValueError(
            f"Sequence {np.argmax(lengths)} of {name} has {longest:,} steps, and "
            f"max_length is {max_length:,}. Shorten it, or increase max_length."
        )
