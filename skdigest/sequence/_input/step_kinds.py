"""Infer whether steps are tokens or measurements, and detect long tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.stats import rankdata

from skdigest._inputs import Table, is_missing_value

# Integers with at most this many distinct values are always read as tokens.
MAX_LOW_CARDINALITY = 32
# Integers are autocorrelated if their mean rank change per step is below this fraction
# of that of independent values.
MAX_RANK_CHANGE_RATIO = 0.7
# A table with fewer rows is never classified as a long table.
MIN_LONG_TABLE_ROWS = 10
_MAX_SAMPLE_ROWS = 2000


def contains_measurements(rows: list[Any], step_kind: str) -> bool:
    """Return whether the steps are measurements; raise if that is ambiguous."""
    if step_kind != "auto":
        return step_kind == "measurements"
    integer_sequences = []
    for row in rows:
        steps = row if isinstance(row, np.ndarray) else np.asarray(row, object)
        if steps.ndim > 1:
            return True
        if steps.dtype.kind not in "biuf":
            observed = [step for step in steps.flat if not is_missing_value(step)]
            if any(isinstance(step, str) for step in observed):
                return False
            if any(isinstance(step, Iterable) for step in observed):
                return True
            if not all(isinstance(step, int | float | np.number) for step in observed):
                return False
            steps = np.array(observed)
        steps = np.ma.masked_invalid(steps.astype(float)).compressed()
        if (steps % 1).any():
            return True
        integer_sequences.append(steps)
    return _are_integer_measurements(integer_sequences[:_MAX_SAMPLE_ROWS])


def _are_integer_measurements(sequences: list[np.ndarray]) -> bool:
    """Return whether integers are autocorrelated and have a tapering density."""
    values = np.concatenate(sequences)
    _, counts = np.unique(values, return_counts=True)
    if len(counts) <= MAX_LOW_CARDINALITY:
        return False
    is_autocorrelated = _is_autocorrelated(values, list(map(len, sequences)))
    if is_autocorrelated != _has_tapering_density(values, counts):
        raise ValueError(
            "X contains integers that could be tokens, such as event codes, or "
            "measurements. Pass step_kind='tokens' or step_kind='measurements'."
        )
    return is_autocorrelated


def _is_autocorrelated(values: np.ndarray, lengths: list[int]) -> bool:
    ranks = rankdata(values) / len(values)
    row_indices = np.repeat(np.arange(len(lengths)), lengths)
    change_mask = (np.diff(row_indices) == 0) & (np.diff(values) != 0)
    rank_changes = np.abs(np.diff(ranks))[change_mask]
    if not len(rank_changes):
        return False
    # The expected difference of two independent uniform ranks is 1/3.
    return bool(rank_changes.mean() < MAX_RANK_CHANGE_RATIO / 3)


def _has_tapering_density(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the histogram is smooth, and bell-shaped or sloped.

    Codes have a flat or irregular histogram, and frequency-ranked ids a dominant mode.
    """
    bounds = np.quantile(values, [0.002, 0.98])
    histogram, _ = np.histogram(values, bins=20, range=tuple(bounds))
    peak = histogram.max()
    is_smooth = np.abs(np.diff(histogram)).sum() < 3 * peak
    mode_fraction = counts.max() / len(values)
    is_bell_shaped = mode_fraction < 0.05 and histogram[0] < 0.4 * peak
    is_sloped = mode_fraction < 0.015 and histogram.min() < 0.4 * peak
    return bool(is_smooth and (is_bell_shaped or is_sloped))


def check_not_long_table(X: Any, cells: np.ndarray, name: str) -> None:
    """Raise if the rows of the table ``X`` are single events instead of sequences."""
    if len(cells) < MIN_LONG_TABLE_ROWS or cells.ndim < 2 or cells.shape[1] < 2:
        return
    table = Table(X)
    if cells.dtype.kind in "biuf":
        is_long = table.is_frame and _has_time_and_code_columns(cells.astype(float))
    else:
        has_times = any(column.has_temporal_type() for column in table.columns)
        is_long = has_times or _has_heterogeneous_columns(cells[:_MAX_SAMPLE_ROWS])
    if is_long:
        raise ValueError(
            f"{name} looks like a long table, with one row per event and the columns "
            f"{list(table.labels)[:5]}. Each row must be a complete sequence, so "
            "group it first: X.sort_values(time).groupby(entity)[event].agg(list). If "
            "its rows are sequences, pass them as lists."
        )


def _has_heterogeneous_columns(cells: np.ndarray) -> bool:
    """Return whether the columns differ in type, or are disjoint sets of strings."""
    value_sets = [
        {value for value in column if not is_missing_value(value) and value != ""}
        for column in cells.T.tolist()
    ]
    text_flags = {
        any(isinstance(value, str) for value in values)
        for values in value_sets
        if len(values) > 1
    }
    are_disjoint = sum(map(len, value_sets)) == len(set().union(*value_sets))
    return len(text_flags) > 1 or (are_disjoint and text_flags == {True})


def _has_time_and_code_columns(numbers: np.ndarray) -> bool:
    """Return whether a column mostly increases and another has repeated integers."""
    n_rows, n_columns = numbers.shape
    if n_columns > 10:
        return False
    increase_fractions = np.mean(np.diff(numbers, axis=0) > 0, axis=0)
    if increase_fractions.max() <= max(0.6, 0.5 + 1.5 / np.sqrt(n_rows)):
        return False
    other_columns = np.delete(numbers.T, increase_fractions.argmax(), axis=0)
    return any(
        not (column % 1).any() and 1 < len(np.unique(column)) <= n_rows / 2
        for column in other_columns
    )
