"""Purify the bags' tables.

Purification (Lengerich, Tan, Chang, Hooker and Caruana, 2020) moves the part of a pair
that depends on one feature alone into that feature's main effect. No prediction
changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skdigest._stats.subsampling import subsample_rows
from skdigest.additive._binning import Axis, map_to_coarse_bins
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.linear import LinearDesign, LinearPart
from skdigest.additive._fit.terms import (
    Features,
    Term,
    compute_cell_indices,
    make_cell_indexer,
)

# The mean square of a term with a linear effect is estimated from this many rows.
MAX_SAMPLE_ROWS = 500


class LinearEffect(NamedTuple):
    """One feature's ``slopes`` in a design, shape (n_outputs, n_columns, N_LANES)."""

    design: LinearDesign
    slopes: np.ndarray


@dataclass
class BaggedTable:
    """A boosted term, with ``values`` of shape (*n_bins, n_outputs, N_LANES).

    ``weights`` is each cell's training weight, and ``support`` its expected weight
    among new rows. A main effect is the sum of ``values`` and any ``linear_effect``.
    """

    axes: Sequence[Axis]
    values: np.ndarray
    weights: np.ndarray
    support: np.ndarray
    linear_effect: LinearEffect | None = None

    @property
    def is_pair(self) -> bool:
        """Whether the table has two axes."""
        return len(self.axes) == 2

    @property
    def is_constrained(self) -> bool:
        """Whether any of its features has a monotonic constraint."""
        return any(axis.sign for axis in self.axes)

    def compute_marginals(self) -> list[np.ndarray]:
        """Return a pair's two marginal distributions, positive in every ordered bin."""
        marginals = []
        for dimension, axis in enumerate(self.axes):
            marginal = self.weights.sum(axis=1 - dimension) / self.weights.sum()
            if axis.is_ordered:
                marginal[1:] += 1e-9
            marginals.append(marginal / marginal.sum())
        return marginals

    def center_values(self) -> np.ndarray:
        """Subtract the weighted mean, and return it: shape (n_outputs, N_LANES)."""
        fractions = self.weights / self.weights.sum()
        mean = np.tensordot(fractions, self.values, axes=fractions.ndim)
        self.values -= mean
        return mean

    @cached_property
    def mean_squares(self) -> np.ndarray:
        """The mean square in each bag, followed by that of the bags' average."""
        values = self.values.reshape(self.weights.size, -1, N_LANES)
        if self.linear_effect is None:
            fractions = self.weights.ravel() / self.weights.sum()
        else:
            (axis,) = self.axes
            bins = subsample_rows(axis.bins, MAX_SAMPLE_ROWS)
            feature_values = subsample_rows(axis.values, MAX_SAMPLE_ROWS)
            basis = self._evaluate_centered_basis(bins, feature_values)
            linear_scores = basis.T @ self.linear_effect.slopes
            values = values[bins] + linear_scores.swapaxes(0, 1)
            fractions = np.full(len(values), 1 / len(values))
        squares = np.square(values).reshape(len(fractions), -1)
        by_bag = (fractions @ squares).reshape(-1, N_LANES).sum(axis=0)
        of_average = np.sum(fractions @ average_bags(values) ** 2)
        return np.append(by_bag, of_average)

    def compute_held_out_scores(self, rows: slice, folds: np.ndarray) -> np.ndarray:
        """Return each row's scores in the bag that holds it out: (n_outputs, n)."""
        cells = compute_cell_indices(make_cell_indexer(self.axes), rows).astype(np.intp)
        n_outputs = self.values.shape[-2]
        row_offsets = cells * (n_outputs * N_LANES) + folds
        output_offsets = N_LANES * np.arange(n_outputs)[:, None]
        scores = self.values.take(row_offsets + output_offsets)
        if self.linear_effect is not None:
            (axis,) = self.axes
            basis = self._evaluate_centered_basis(axis.bins[rows], axis.values[rows])
            slopes = self.linear_effect.slopes.take(folds, axis=2)
            scores += np.einsum("ij,kij->kj", basis, slopes)
        return np.asarray(scores)

    def _evaluate_centered_basis(
        self, bins: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        assert self.linear_effect is not None
        design = self.linear_effect.design
        feature = self.axes[0].feature
        means = design.column_means[design.column_slices[feature], None]
        return np.asarray(design.evaluate_basis(feature, bins, values) - means)


def average_bags(values: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis, which holds the bags."""
    return np.asarray(values @ np.full(N_LANES, 1 / N_LANES))


def extract_tables(
    terms: Sequence[Term], weights: np.ndarray
) -> dict[Features, BaggedTable]:
    """Return float64 copies of the terms' tables, weighted by the rows' ``weights``."""
    tables = {}
    for term in terms:
        values = term.tables
        if len(values) > 1:  # only differences between classes are identified
            values = values - values.mean(axis=0)
        values = values.swapaxes(0, 1).astype(np.float64, order="C")
        values = values.reshape(*term.shape, -1, N_LANES)
        cell_weights = term.compute_cell_weights(weights)
        tables[term.features] = BaggedTable(
            term.axes, values, weights=cell_weights, support=cell_weights
        )
    return tables


def purify_tables(
    tables: dict[Features, BaggedTable], linear_part: LinearPart | None
) -> np.ndarray:
    """Purify and centre ``tables`` in place, and attach their linear effects.

    Returns the constant to add to the intercept, shape (n_outputs, N_LANES).
    """
    for table in tables.values():
        if not table.is_pair:
            continue
        for dimension, effect in enumerate(_fit_one_way_effects(table)):
            axis = table.axes[dimension]
            main_effect = tables[(axis.feature,)]
            pair_bins = map_to_coarse_bins(main_effect.axes[0].edges, axis.edges)
            table.values -= np.expand_dims(effect, 1 - dimension)
            main_effect.values += effect[pair_bins]

    constant = sum(table.center_values() for table in tables.values())
    if linear_part is not None:
        design, coefficients = linear_part
        if len(coefficients) > 1:  # only differences between classes are identified
            coefficients = coefficients - coefficients.mean(axis=0)
        intercepts, slopes = design.map_to_basis(coefficients)
        constant = constant + intercepts
        for feature, columns in design.column_slices.items():
            tables[(feature,)].linear_effect = LinearEffect(design, slopes[:, columns])
    return np.asarray(constant)


def _fit_one_way_effects(table: BaggedTable) -> list[np.ndarray]:
    """Return the row and column effects whose sum is a pair's least-squares fit."""
    joint = table.weights / table.weights.sum()
    if table.is_constrained:
        # Averages under one common weighting stay monotonic.
        row_marginal, column_marginal = table.compute_marginals()
        joint = np.outer(row_marginal, column_marginal)
    else:
        # A trace of independence makes the solution unique even for features that
        # determine each other.
        row_marginal = joint.sum(axis=1)
        column_marginal = joint.sum(axis=0)
        joint = joint + 1e-9 * (np.outer(row_marginal, column_marginal) - joint)

    values = table.values.reshape(*joint.shape, -1)
    row_sums = (joint[:, None] @ values)[:, 0]
    column_sums = np.einsum("ij,ijk->jk", joint, values)

    # A spline cannot absorb steps, so the effect of its feature stays in the pair.
    row_axis, column_axis = table.axes
    is_free_row = (row_marginal > 0) & (row_axis.spline is None)
    is_free_column = (column_marginal > 0) & (column_axis.spline is None)

    # Eliminate the row effects, and solve the Schur complement for the column effects.
    inverse_row_weights = (is_free_row / row_marginal.clip(1e-300))[:, None]
    system = np.diag(column_marginal) - joint.T @ (inverse_row_weights * joint)
    if is_free_row.any():  # a constant fits either effect; this assigns it to the rows
        system += np.outer(column_marginal, column_marginal)
    right_side = column_sums - joint.T @ (inverse_row_weights * row_sums)
    column_effects = np.zeros_like(column_sums)
    column_effects[is_free_column] = np.linalg.solve(
        system[np.ix_(is_free_column, is_free_column)], right_side[is_free_column]
    )
    row_effects = inverse_row_weights * (row_sums - joint @ column_effects)

    shape = (-1, *table.values.shape[2:])
    return [row_effects.reshape(shape), column_effects.reshape(shape)]
