"""Bin the features whose effects may drift, such as a weekday or a panel's series."""

from typing import NamedTuple

import numpy as np

from skdigest._inputs import CYCLES, Schema

MAX_NUMERIC_BINS = 24
# Rarer series share one trend. This bounds the size of their table.
MAX_SERIES = 2000


class Grouping(NamedTuple):
    """Each row's bin of a feature, as ``locate_bins`` finds it from ``edges``.

    ``cycle`` is the period in seconds of a calendar part, or 0.
    """

    edges: np.ndarray
    bins: np.ndarray
    is_categorical: bool
    cycle: float

    @property
    def n_bins(self) -> int:
        """The number of bins, including the one for missing values."""
        return len(self.edges) + 2


def make_grouping(
    schema: Schema,
    feature: int,
    values: np.ndarray,
    allowed_edges: np.ndarray | None = None,
) -> Grouping:
    """Give each repeated category a bin, or bin numbers by quantile.

    The edges of a number other than a calendar part are among ``allowed_edges``.
    """
    observed = values[~np.isnan(values)]
    is_categorical = schema.get_levels(feature) is not None
    if is_categorical:
        repeated_levels = np.flatnonzero(np.bincount(observed.astype(np.intp)) > 1)
        edges = np.arange(min(repeated_levels.max(initial=-1) + 1, MAX_SERIES)) + 0.5
    else:
        edges = _compute_numeric_edges(observed)
    cycle = CYCLES.get(schema.locate_feature(feature)[1] or "")
    if allowed_edges is not None and cycle is None and not is_categorical:
        indices = allowed_edges.searchsorted(edges)
        edges = np.unique(allowed_edges[indices[indices < len(allowed_edges)]])
    period = 0 if cycle is None else cycle.seconds
    return Grouping(edges, locate_bins(values, edges), is_categorical, period)


def list_default_features(schema: Schema, date: int) -> list[int]:
    """Return the categorical columns, which may name series, and a date's cycles."""
    columns = [j for j, kind in enumerate(schema.kinds) if kind == "category"]
    parts = enumerate(schema.calendar, start=len(schema.kinds))
    cycles = [j for j, (column, part) in parts if column == date and part in CYCLES]
    return columns + cycles


def locate_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return 0 for a missing value, and else 1 plus the number of edges below it."""
    return np.where(np.isnan(values), 0, 1 + edges.searchsorted(values))


def _compute_numeric_edges(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values)
    cuts = np.arange(len(distinct) - 1)
    if len(distinct) > MAX_NUMERIC_BINS:
        levels = np.arange(1, MAX_NUMERIC_BINS) / MAX_NUMERIC_BINS
        cuts = np.intersect1d(cuts, distinct.searchsorted(np.quantile(values, levels)))
    return np.asarray(np.unique(distinct[cuts] / 2 + distinct[cuts + 1] / 2))
