"""Decide ``summarized="auto"``. docs/ga2m_reference.md states the rule."""

import warnings
from math import prod

import numpy as np
import pandas as pd

from skdigest._inputs import Table
from skdigest.additive._losses import TweedieDeviance
from skdigest.additive._target import Target

# Rows that represent fewer observations on average are single observations.
MIN_MEAN_COUNT = 10
# With this many rows or fewer, holding rows out leaves too few to learn from.
MAX_TINY_ROWS = 25
# A table with more rows has enough to hold some out, whatever they represent.
MAX_SMALL_ROWS = 500
# A categorical column is a key if it has a level for at most this many rows.
MAX_ROWS_PER_KEY = 4


def detect_summary(
    table: Table,
    row_mask: np.ndarray,
    features: list[int],
    categorical_columns: set[int],
    target: Target,
    sample_weight: np.ndarray,
    exposure_column: int | None,
) -> bool:
    """Return whether the masked rows are a summary; warn if that is ambiguous."""
    counts = sample_weight
    is_poisson = isinstance(target.loss, TweedieDeviance) and target.loss.power == 1
    if exposure_column is not None:
        exposure = table.read_numbers([exposure_column], "")[row_mask, 0]
        counts = counts * (target.original_y if is_poisson else exposure)
    has_large_counts = counts.mean() >= MIN_MEAN_COUNT
    is_small = len(counts) <= MAX_SMALL_ROWS

    if target.is_discrete:
        # Only aggregation lists every row of X once for each class or outcome.
        if np.ptp(counts) > 0 and _is_grid(table, row_mask, features, target.y):
            return True
    elif has_large_counts:
        # Beside other features, a key in a weighted table may be a survey's identifier.
        may_have_zones = len(features) == 1 or (is_poisson and is_small)
        if (
            len(counts) <= MAX_TINY_ROWS
            or (is_small and _is_grid(table, row_mask, features))
            or (
                may_have_zones
                and find_aggregation_keys(table, features, categorical_columns)
            )
        ):
            return True
    if has_large_counts and is_small:
        warnings.warn(
            f"The weights or exposures give a row {counts.mean():,.0f} observations on "
            "average, but the table does not show whether they are counts. They are "
            "treated as relative. Set summarized=True if each row aggregates that many "
            "observations, or summarized=False.",
            stacklevel=7,  # the caller of the estimator's fit
        )
    return False


def find_aggregation_keys(
    table: Table, features: list[int], categorical_columns: set[int]
) -> list[int]:
    """Return the categorical columns that identify a summary's rows, such as zones."""
    keys = []
    for j in features:
        if j in categorical_columns or table.infer_format(j)["kind"] == "category":
            n_levels = len(np.unique(table.factorize_column(j)[1]))
            if n_levels * MAX_ROWS_PER_KEY >= table.n_rows:
                keys.append(j)
    return keys


def _is_grid(
    table: Table,
    row_mask: np.ndarray,
    features: list[int],
    labels: np.ndarray | None = None,
) -> bool:
    """Return whether most combinations of values occur, most as often as any.

    The combinations are those of the features and any class ``labels``.
    """
    n_rows = int(row_mask.sum())
    columns = [] if labels is None else [pd.factorize(labels)[0]]
    sizes = [int(column.max()) + 1 for column in columns]
    for j in features:
        columns.append(pd.factorize(table.factorize_column(j)[1][row_mask])[0])
        sizes.append(int(columns[-1].max()) + 1)
        if prod(sizes) >= 2 * n_rows:
            return False
    if max(sizes) == n_rows:  # any sample of one continuous feature would qualify
        return False
    cell_sizes = np.bincount(np.ravel_multi_index(columns, sizes))
    cell_sizes = cell_sizes[cell_sizes > 0]
    return bool(
        2 * len(cell_sizes) > prod(sizes) and np.median(cell_sizes) == cell_sizes.max()
    )
