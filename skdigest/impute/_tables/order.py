"""Decide whether the rows are series, and sort them by series and time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._inputs import TIME_FORMAT_KEY, Format
from skdigest.impute._tables.layout import InputLayout
from skdigest.impute._tables.order_detection import (
    MAX_TESTED_ROWS,
    detect_serial_order,
    find_class_blocks,
)

# With fewer tied timestamps, their input order is not tested and counts as arbitrary.
MIN_TESTED_TIES = 50


class RowOrder(NamedTuple):
    """The row indices sorted by series and time, and both keys in that order."""

    rows: np.ndarray
    series: np.ndarray
    times: np.ndarray

    @property
    def time_steps(self) -> np.ndarray:
        """The time from each row to the next; NaN where a series ends."""
        return np.where(np.diff(self.series) == 0, np.diff(self.times), np.nan)


@dataclass(frozen=True)
class RowSorter:
    """The meaning of the keys and of the row order, as determined in ``fit``.

    Attributes
    ----------
    ordered : bool
        Whether the rows are series.
    ordered_ties : bool
        Whether rows with equal timestamps keep their input order.
    time_kind, time_format, index_is_id
        Those of the training ``InputLayout``. If there are times but ``time_format``
        is None, it is inferred on each call.
    """

    ordered: bool
    ordered_ties: bool
    time_kind: str
    time_format: Format | None
    index_is_id: bool

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        state = to_fitted_attributes(self)
        del state["time_format_"]
        state["column_formats_"] = {}
        if self.time_format is not None:
            state["column_formats_"][TIME_FORMAT_KEY] = self.time_format
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        time_format = state["column_formats_"].get(TIME_FORMAT_KEY)
        return from_fitted_attributes(cls, {**state, "time_format_": time_format})

    def check_layout(self, layout: InputLayout, *, is_inferred: bool) -> None:
        """Raise if ``layout`` contradicts ``fit``, which may have inferred the mode."""
        if self.ordered and self.time_kind not in (layout.time_kind, "absent"):
            raise ValueError(
                f"The times were {self.time_kind} in fit, and are {layout.time_kind} "
                "here. Give the same kind of time_column or DatetimeIndex in both."
            )
        if not self.ordered and is_inferred and layout.lengths is not None:
            raise ValueError(
                "X holds series, but fit saw an ordinary table. Fit with ordered=True."
            )

    def sort_rows(
        self,
        layout: InputLayout,
        codes: np.ndarray,
        standardize: Callable[[np.ndarray], np.ndarray],
    ) -> RowOrder:
        """Return the order of the rows; their standardised codes may break ties."""
        if not (self.ordered and len(codes)):
            return make_independent_order(len(codes))
        order = _sort_by_keys(layout, uses_times=self.time_kind != "absent")
        if self.ordered_ties or not (order.time_steps == 0).any():
            return order
        return _sort_ties_by_hash(order, standardize(codes))


def fit_row_sorter(
    layout: InputLayout,
    scaled: np.ndarray,
    y: Any,
    categorical_indices: list[int],
    *,
    ordered: bool | str,
    causal: bool,
) -> RowSorter:
    """Resolve ``ordered`` from the keys, or else from standardised codes and ``y``."""
    if ordered != "auto":
        is_ordered = bool(ordered)
    elif layout.series is not None or layout.times is not None:
        _check_no_unnamed_ids(layout, categorical_indices)
        is_ordered = True
    else:
        class_blocks = find_class_blocks(y, len(scaled))
        is_ordered = detect_serial_order(scaled.clip(-3, 3), class_blocks)

    # A causal fill must not depend on a later row with the same timestamp.
    ordered_ties = True
    if is_ordered and causal:
        check_index_not_decreasing(layout)
    elif is_ordered:
        order = _sort_by_keys(layout, uses_times=layout.times is not None)
        ordered_ties = _are_ties_sequential(order, scaled)
    return RowSorter(
        ordered=is_ordered,
        ordered_ties=ordered_ties,
        time_kind=layout.time_kind,
        time_format=layout.time_format,
        index_is_id=layout.index_is_id,
    )


def make_independent_order(n_rows: int) -> RowOrder:
    """Return the order of an ordinary table, in which each row is its own series."""
    return RowOrder(np.arange(n_rows), np.arange(n_rows), np.zeros(n_rows))


def check_index_not_decreasing(layout: InputLayout) -> None:
    """Raise if a numeric index that is not the time key, such as years, decreases."""
    if layout.times is not None:
        return
    index_table = layout.table.get_index_table()
    if index_table is None or index_table.n_rows < 3:
        return
    labels = pd.to_numeric(index_table.source.iloc[:, -1], errors="coerce")
    if (labels.astype(float).diff().iloc[1:] < 0).all():
        raise ValueError(
            f"The index {index_table.labels[-1]!r} decreases from row to row, so with "
            "causal=True fills may use future values. Name it as time_column, or drop "
            "it."
        )


def _check_no_unnamed_ids(layout: InputLayout, categorical_indices: list[int]) -> None:
    """Raise if duplicate timestamps are unique within a column or the index."""
    if layout.times is None or layout.series is not None:
        return
    table = layout.table
    distinct_times, time_codes = np.unique(layout.times, return_inverse=True)
    if len(distinct_times) > 0.75 * table.n_rows:
        return
    candidate_ids = {
        f"column {table.labels[j]!r}": table.factorize_column(j)[1]
        for j in categorical_indices
    }
    if isinstance(table.source, pd.DataFrame):
        candidate_ids["the index"] = table.source.index.factorize()[0]
    for name, ids in candidate_ids.items():
        n_pairs = len(np.unique(ids * len(distinct_times) + time_codes))
        if n_pairs > 0.98 * table.n_rows and 3 * len(np.unique(ids)) <= n_pairs:
            raise ValueError(
                f"X has duplicate timestamps that are unique within {name}, so it "
                "seems to hold several series. Name their ids as id_column, or set "
                "ordered=True for one series."
            )


def _sort_by_keys(layout: InputLayout, *, uses_times: bool) -> RowOrder:
    """Sort by series and time. With ``uses_times=False``, rows are one unit apart."""
    rows = np.arange(layout.table.n_rows)
    series = np.zeros_like(rows) if layout.series is None else layout.series
    times = rows if layout.times is None else layout.times
    sorted_rows = np.lexsort((times, series))
    series = series[sorted_rows]
    series = np.append(0, series[1:] != series[:-1]).cumsum()
    if uses_times:
        return RowOrder(sorted_rows, series, times[sorted_rows])
    steps_in_series = rows - series.searchsorted(series)
    return RowOrder(sorted_rows, series, steps_in_series.astype(float))


def _sort_ties_by_hash(order: RowOrder, scaled: np.ndarray) -> RowOrder:
    """Sort rows with equal keys by a hash of their values, not by input order."""
    is_tied = order.time_steps == 0
    # The hash is continuous, so that rounding after a change of units cannot alter it.
    coefficients = 100 * np.sqrt(np.arange(scaled.shape[1]) + np.pi)
    hashes = np.sin(np.nan_to_num(scaled, nan=math.e) @ coefficients)[order.rows]
    tie_groups = np.append(0, np.cumsum(~is_tied))
    return order._replace(rows=order.rows[np.lexsort((hashes, tie_groups))])


def _are_ties_sequential(order: RowOrder, scaled: np.ndarray) -> bool:
    """Return whether tied rows are smoother in input order than in hash order."""
    ties = np.flatnonzero(order.time_steps == 0)[:MAX_TESTED_ROWS]
    if len(ties) < MIN_TESTED_TIES:
        return False

    def compute_mean_step(rows: np.ndarray) -> float:
        steps = np.abs(scaled[rows[ties + 1]] - scaled[rows[ties]]).clip(max=3)
        return float(np.nansum(steps) / max(np.sum(~np.isnan(steps)), 1))

    hash_order = _sort_ties_by_hash(order, scaled)
    return compute_mean_step(order.rows) < 0.8 * compute_mean_step(hash_order.rows)
