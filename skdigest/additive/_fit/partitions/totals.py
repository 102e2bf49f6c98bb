"""The last pass, which gives a model the exact weights and mean of all rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skdigest._base.partitions import PartitionedTable, Rows
from skdigest.additive._fit.future_bins import count_cell_weights
from skdigest.additive._fit.partitions.reading import RowReader
from skdigest.additive._losses import apply_inverse_link
from skdigest.additive._model.model import AdditiveModel


class Totals(NamedTuple):
    """Sums over rows: the weight, that of each term's cells, y and its prediction.

    For a classifier, ``observed`` and ``predicted`` have one entry for each class.
    """

    weight: float
    cell_weights: list[np.ndarray]
    observed: np.ndarray | float
    predicted: np.ndarray | float
    dropped_rows: np.ndarray

    def merge_with(self, other: "Totals") -> "Totals":
        """Return the sums over the rows of both."""
        return Totals(
            weight=self.weight + other.weight,
            cell_weights=list(map(np.add, self.cell_weights, other.cell_weights)),
            observed=self.observed + other.observed,
            predicted=self.predicted + other.predicted,
            dropped_rows=np.append(self.dropped_rows, other.dropped_rows),
        )


def apply_totals(
    model: AdditiveModel, table: PartitionedTable, reader: RowReader, shifts_mean: bool
) -> AdditiveModel:
    """Record the table's weights and dropped rows, and match its mean if asked to."""
    totals = table.reduce_rows(partial(_compute_totals, model, reader))
    terms = [
        term if index in model.text_terms.values() else term._replace(weights=weights)
        for index, (term, weights) in enumerate(
            zip(model.terms, totals.cell_weights, strict=True)
        )
    ]
    shift = _compute_intercept_shift(model.link, totals) if shifts_mean else 0
    return replace(
        model,
        terms=terms,
        intercept=model.intercept + shift,
        dropped_rows=totals.dropped_rows,
    )


def _compute_totals(
    model: AdditiveModel, reader: RowReader, partition_rows: Rows
) -> Totals:
    dropped_rows = partition_rows.indices[reader.mask_outliers(partition_rows)]
    rows = reader.read_rows(partition_rows)
    if rows is None:
        zeros = [np.zeros(term.weights.shape) for term in model.terms]
        return Totals(0.0, zeros, 0.0, 0.0, dropped_rows)
    codes, _, y, weights = rows.original
    predictions = apply_inverse_link(model.link, model.compute_total_scores(codes))
    if model.classes is None:
        observed = weights @ y
    else:
        observed = np.bincount(y, weights, len(model.classes))
    codes = np.asfortranarray(codes)
    return Totals(
        weight=weights.sum(),
        cell_weights=[
            count_cell_weights(term, codes, rows.weights) for term in model.terms
        ],
        observed=observed,
        predicted=weights @ predictions,
        dropped_rows=dropped_rows,
    )


def _compute_intercept_shift(link: str, totals: Totals) -> np.ndarray:
    """Return the shift that matches the mean of y; for classes, one step towards it."""
    if link == "identity":
        return np.asarray((totals.observed - totals.predicted) / totals.weight)
    # A class whose class_weight is 0 has no observed weight, and needs no shift.
    ratios = np.asarray(totals.observed / totals.predicted)
    shifts = np.log(np.where(ratios > 0, ratios, 1))
    if link == "logit":
        return np.asarray(shifts[1] - shifts[0])
    return shifts - shifts.mean() if link == "softmax" else shifts
