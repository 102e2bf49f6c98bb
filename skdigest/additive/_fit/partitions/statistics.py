"""What a pass computes for each partition: the bags' histograms and held-out loss."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from skdigest._base.partitions import Rows
from skdigest.additive._binning import bin_values
from skdigest.additive._fit.boosting import Booster
from skdigest.additive._fit.histograms import (
    CellIndexer,
    sweep_rows,
    weight_derivatives,
)
from skdigest.additive._fit.lanes import N_LANES, allocate_lanes
from skdigest.additive._fit.partitions.reading import BoostingRows, RowReader
from skdigest.additive._fit.purification import extract_tables, purify_tables
from skdigest.additive._fit.simplification import tabulate_linear_effect
from skdigest.additive._fit.special_values import extract_special_values
from skdigest.additive._fit.terms import make_term
from skdigest.additive._fit.training import BinnedFeatures
from skdigest.additive._losses import Loss
from skdigest.additive._model.bins import SpecialValues
from skdigest.additive._model.metrics import ScoredRows

_EMPTY_UPDATE = allocate_lanes(0)
_EMPTY_HISTOGRAM = allocate_lanes(0, 2)


class LookupTable(NamedTuple):
    """A term without its training rows; ``values`` is shaped like ``Term.tables``."""

    features: list[int]
    edges: list[np.ndarray]
    values: np.ndarray


class PassStatistics(NamedTuple):
    """Sums over rows: the held-out loss and, for each term, a histogram per output."""

    held_out_loss: float
    histograms: list[np.ndarray]

    def merge_with(self, other: "PassStatistics") -> "PassStatistics":
        """Return the sums over the rows of both."""
        histograms = list(map(np.add, self.histograms, other.histograms))
        return PassStatistics(self.held_out_loss + other.held_out_loss, histograms)


@dataclass(frozen=True)
class BagScorer:
    """A copy of a booster's bags that scores the rows of any partition.

    ``intercepts`` has shape (n_outputs, N_LANES). The linear part is tabulated as it
    will be in the final model.
    """

    reader: RowReader
    special_values: SpecialValues
    loss: Loss
    max_step: float
    mean_weight: float
    intercepts: np.ndarray
    term_tables: list[LookupTable]
    linear_tables: list[LookupTable]

    @classmethod
    def from_booster(
        cls, booster: Booster, binned: BinnedFeatures, reader: RowReader
    ) -> Self:
        """Copy the current tables of ``booster``."""
        bags = booster.bags
        linear_tables, constant = _tabulate_linear_part(booster, binned.max_bins)
        term_tables = [
            LookupTable(
                features=[axis.feature for axis in term.axes],
                edges=[axis.edges for axis in term.axes],
                values=term.tables.copy(),
            )
            for term in booster.terms
        ]
        return cls(
            reader=reader,
            special_values=binned.special_values,
            loss=bags.loss,
            max_step=bags.max_step,
            mean_weight=bags.mean_weight,
            intercepts=bags.baseline[:, None] + constant,
            term_tables=term_tables,
            linear_tables=linear_tables,
        )

    def compute_statistics(self, partition_rows: Rows) -> PassStatistics:
        """Return the sums over some rows, with weights in the units of the bags'."""
        histograms = [
            allocate_lanes(*table.values.shape[:2], 2) for table in self.term_tables
        ]
        rows = self.reader.read_rows(partition_rows)
        if rows is None:
            return PassStatistics(0.0, histograms)
        scores, indexers = self._compute_scores(rows)
        y = rows.y.astype(np.float32)
        weights = (rows.weights / self.mean_weight).astype(np.float32)
        folds = rows.folds.astype(np.uint8)
        losses = self.loss.compute_losses(y, _get_held_out_scores(scores, folds))

        gradients = allocate_lanes(len(y))
        hessians = allocate_lanes(len(y))
        y_by_bag = np.repeat(y[:, None], N_LANES, axis=1)
        derivatives = self.loss.iter_derivatives(y_by_bag, scores)
        for output, (raw_gradients, raw_hessians) in enumerate(derivatives):
            weight_derivatives(
                raw_gradients,
                raw_hessians,
                weights,
                np.ones_like(weights),
                folds,
                self.max_step,
                gradients,
                hessians,
            )
            for indexer, histogram in zip(indexers, histograms, strict=True):
                sweep_rows(
                    gradients,
                    hessians,
                    scores[output],
                    indexer,
                    _EMPTY_UPDATE,
                    indexer,
                    0,
                    histogram[output],
                )
        held_out_loss = float(np.sum(losses * weights, dtype=np.float64))
        return PassStatistics(held_out_loss, histograms)

    def score_held_out_rows(self, partition_rows: Rows) -> ScoredRows:
        """Return the rows that have weight, with the scores of their held-out bags."""
        rows = self.reader.read_rows(partition_rows)
        if rows is None:
            raise ValueError("No validation row has weight. Raise sample_size.")
        scores, _ = self._compute_scores(rows)
        raw_scores = _get_held_out_scores(scores, rows.folds).astype(np.float64).T
        if self.loss.link != "softmax":
            raw_scores = raw_scores[:, 0]
        if self.reader.class_weights is None:
            raw_scores = self.reader.shift + self.reader.scale * raw_scores
            raw_scores += rows.original.raw_scores
        held_out_rows = rows.original._replace(raw_scores=raw_scores)
        return ScoredRows(*(values[rows.weights > 0] for values in held_out_rows))

    def _compute_scores(
        self, rows: BoostingRows
    ) -> tuple[np.ndarray, list[CellIndexer]]:
        """Return scores shaped like those of ``Bags``, and each term's indexer."""
        n_outputs = len(self.intercepts)
        n_rows = len(rows.y)
        scores = allocate_lanes(n_outputs, n_rows)
        scores[:] = self.intercepts[:, None]
        if self.reader.class_weights is not None:  # a regression's y excludes them
            scores += rows.original.raw_scores.T[..., None]

        tables = [*self.term_tables, *self.linear_tables]
        indexers = self._index_cells(rows.original.codes, tables)
        unused_derivatives = allocate_lanes(n_rows)
        for table, indexer in zip(tables, indexers, strict=True):
            for output_scores, values in zip(scores, table.values, strict=True):
                sweep_rows(
                    unused_derivatives,
                    unused_derivatives,
                    output_scores,
                    indexer,
                    values,
                    indexer,
                    0,
                    _EMPTY_HISTOGRAM,
                )
        return scores, indexers[: len(self.term_tables)]

    def _index_cells(
        self, codes: np.ndarray, tables: list[LookupTable]
    ) -> list[CellIndexer]:
        """Return each table's indexer; tables share the bins of equal axes."""
        codes, indicator_axes = extract_special_values(codes, self.special_values)
        columns = np.ascontiguousarray(codes.T)
        bins_by_axis: dict[tuple[int, bytes], np.ndarray] = {}

        def get_bins(feature: int, edges: np.ndarray) -> np.ndarray:
            key = (feature, edges.tobytes())
            if key not in bins_by_axis:
                if feature >= 0:
                    values = columns[feature]
                elif feature in indicator_axes:
                    values = indicator_axes[feature].values
                else:  # none of these rows has a special value
                    values = np.zeros(len(codes))
                bins_by_axis[key] = bin_values(values, edges)
            return bins_by_axis[key]

        indexers = []
        for table in tables:
            bins = list(map(get_bins, table.features, table.edges))
            stride = len(table.edges[1]) + 2 if len(bins) == 2 else 0
            indexers.append((bins[0], stride, bins[-1]))
        return indexers


def _get_held_out_scores(scores: np.ndarray, folds: np.ndarray) -> np.ndarray:
    return scores[:, np.arange(len(folds)), folds]


def _tabulate_linear_part(
    booster: Booster, max_bins: int
) -> tuple[list[LookupTable], np.ndarray]:
    """Return tables and a constant whose sum is the booster's linear part."""
    bags = booster.bags
    if booster.linear_part is None:
        return [], np.zeros((bags.n_outputs, N_LANES))
    zero_terms = [
        make_term(term.axes, bags.n_outputs, term.learning_rates)
        for term in booster.terms
        if len(term.axes) == 1
        and term.features[0] in booster.linear_part.design.column_slices
    ]
    tables = extract_tables(zero_terms, bags.weights)
    constant = purify_tables(tables, booster.linear_part)
    lookup_tables = []
    for features, table in tables.items():
        table = tabulate_linear_effect(table, bags.weights, max_bins)
        values = np.ascontiguousarray(table.values.swapaxes(0, 1), np.float32)
        lookup_tables.append(LookupTable([*features], [table.axes[0].edges], values))
    return lookup_tables, constant
