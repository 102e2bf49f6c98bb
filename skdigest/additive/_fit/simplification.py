"""Merge a table's neighbouring bins where that barely changes the predictions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skdigest._base.kernels import compile_lean_kernel
from skdigest.additive._binning import (
    MAX_PAIR_BINS,
    Axis,
    bin_values,
    map_to_coarse_bins,
)
from skdigest.additive._fit.bags import Bags
from skdigest.additive._fit.purification import BaggedTable, average_bags

# These two were chosen on the design tables of additive_boosting.
# A run of merged bins may have a squared error of this many dispersions,
MAX_RUN_ERROR = 0.5
# and all merges together may cost this fraction of the loss.
MAX_LOSS_FRACTION = 0.001
MAX_TOLERANCE_ITERATIONS = 4
# Before merging, a linear effect is tabulated on this many times max_bins points.
GRID_FACTOR = 4


class Segmentation(NamedTuple):
    """For each axis, the first bin of each run of merged bins; and the total error."""

    run_starts: list[np.ndarray]
    squared_error: float


def tabulate_linear_effect(
    table: BaggedTable, row_weights: np.ndarray, max_bins: int
) -> BaggedTable:
    """Return a table whose values include its linear effect, on a fine enough grid."""
    if table.linear_effect is None:
        return table
    (axis,) = table.axes
    design, slopes = table.linear_effect
    if axis.is_ordered and axis.is_continuous:
        scaling = design.scalings[axis.feature]
        edges, spacing = _refine_edges(axis, scaling.low, scaling.high, max_bins)
        source_bins = map_to_coarse_bins(edges, axis.edges).astype(np.intp)
        bounds = np.concatenate([edges[:1], edges, edges[-1:]])
        bin_centers = np.append(np.nan, bounds[1:] / 2 + bounds[:-1] / 2)
        # New rows fall between the training rows, so a bin's weight is spread over it.
        widths = np.append(1, np.diff(bounds) + 1e-3 * spacing)
        source_widths = np.bincount(source_bins, widths)[source_bins]
        support = table.weights[source_bins] * widths / source_widths
        axis = replace(axis, edges=edges, bins=bin_values(axis.values, edges))
        weights = np.bincount(axis.bins, row_weights, axis.n_bins)
    else:
        source_bins = np.arange(axis.n_bins)
        counts = np.bincount(axis.bins, minlength=axis.n_bins)
        value_sums = np.bincount(axis.bins, np.nan_to_num(axis.values), axis.n_bins)
        bin_centers = value_sums / counts.clip(1)
        support = table.weights
        weights = table.weights
    basis = design.evaluate_basis(axis.feature, source_bins, bin_centers)
    linear_values = basis.T @ slopes
    values = table.values[source_bins] + linear_values.swapaxes(0, 1)
    return BaggedTable([axis], values, weights, support)


def _refine_edges(
    axis: Axis, low: float, high: float, max_bins: int
) -> tuple[np.ndarray, float]:
    """Return the axis's edges joined with a uniform grid, and the grid's spacing."""
    grid = np.linspace(low, high, GRID_FACTOR * max_bins)
    spacing = (high - low) / len(grid) or 1
    n_decimals = int(np.ceil(-np.log10(spacing)))  # keeps the edges readable
    return np.union1d(grid.round(n_decimals), axis.edges), spacing


def simplify_tables(
    tables: Sequence[BaggedTable], bags: Bags, max_bins: int
) -> list[BaggedTable]:
    """Merge bins under one tolerance, lowered until the total error is acceptable."""
    loss = abs(bags.compute_held_out_loss())
    curvature = bags.compute_mean_curvature() / bags.mean_weight
    error_budget = 2 * bags.n_rows * MAX_LOSS_FRACTION * loss / curvature
    tolerance = MAX_RUN_ERROR * bags.dispersion / curvature
    mean_scores = [average_bags(table.values) for table in tables]
    constrained_edges = _collect_constrained_pair_edges(tables)

    def segment_table(table: BaggedTable, scores: np.ndarray) -> Segmentation:
        # Averaging would distort a spline, or break a purified pair's monotonicity.
        has_spline = any(axis.spline is not None for axis in table.axes)
        is_exact = has_spline or (table.is_pair and table.is_constrained)
        table_tolerance = 0 if is_exact else max(tolerance, 1e-20)
        required_edges = (
            [] if table.is_pair else constrained_edges[table.axes[0].feature]
        )
        return _segment_axes(table, scores, table_tolerance, max_bins, required_edges)

    for _ in range(MAX_TOLERANCE_ITERATIONS):
        segmentations = list(map(segment_table, tables, mean_scores))
        total_error = sum(segmentation.squared_error for segmentation in segmentations)
        if total_error <= 1.2 * error_budget:
            break
        # For a smooth curve, the total error is proportional to tolerance ** (2 / 3).
        tolerance *= (error_budget / total_error) ** 1.5
    return list(map(_merge_bins, tables, segmentations))


def _collect_constrained_pair_edges(
    tables: Sequence[BaggedTable],
) -> defaultdict[int, list[float]]:
    """Return the pairs' edges for each monotonic feature.

    Its main effect must keep them, as it compensates for the pairs' steps there.
    """
    edges: defaultdict[int, list[float]] = defaultdict(list)
    for table in tables:
        for axis in table.axes:
            if table.is_pair and axis.sign:
                edges[axis.feature] += axis.edges.tolist()
    return edges


def simplify_constrained_pair(table: BaggedTable, bags: Bags) -> BaggedTable:
    """Merge a monotonic pair's bins; return any other table unchanged.

    This precedes purification, while the pair is monotonic by itself. Averages under
    one common weighting keep it so.
    """
    if not (table.is_pair and table.is_constrained):
        return table
    support = table.weights.sum() * np.outer(*table.compute_marginals())
    table = replace(table, support=support)
    tolerance = MAX_RUN_ERROR / 12 * bags.dispersion * bags.mean_weight
    tolerance /= bags.compute_mean_curvature()
    scores = table.values.mean(axis=-1)
    segmentation = _segment_axes(table, scores, tolerance, MAX_PAIR_BINS, [])
    return _merge_bins(table, segmentation)


def _segment_axes(
    table: BaggedTable,
    scores: np.ndarray,
    tolerance: float,
    max_bins: int,
    required_edges: list[float],
) -> Segmentation:
    """Divide each ordered axis into at most ``max_bins`` runs of similar ``scores``."""
    support = table.support.copy()
    if table.is_pair:  # new rows also fall in cells without training rows
        independent = np.outer(support.sum(axis=1), support.sum(axis=0))
        support += 0.1 * independent / support.sum()

    run_starts = []
    total_error = 0.0
    for dimension, axis in enumerate(table.axes):
        if not axis.is_ordered or axis.has_fixed_edges:
            run_starts.append(np.arange(axis.n_bins))
            continue
        bin_scores = np.ascontiguousarray(scores.swapaxes(0, dimension))
        bin_scores = bin_scores.reshape(axis.n_bins, -1, scores.shape[-1])
        weights = np.ascontiguousarray(support.swapaxes(0, dimension))
        weights = weights.reshape(axis.n_bins, -1)
        # Bin 1 starts a run, so that the missing values stay separate.
        is_required = np.append([True, True], np.isin(axis.edges, required_edges))
        max_error = tolerance * np.sqrt(bin_scores[0].size)
        while True:
            is_start = is_required.copy()
            run_means = np.zeros(bin_scores.shape[1:])
            run_weights = np.zeros(weights.shape[1])
            error = _find_runs(
                bin_scores, weights, max_error, is_start, run_means, run_weights
            )
            if is_start.sum() <= max_bins + 1 or not max_error:
                break
            max_error *= 1.1 * (is_start.sum() / max_bins) ** 3
        run_starts.append(np.flatnonzero(is_start))
        total_error += error
    return Segmentation(run_starts, total_error)


@compile_lean_kernel
def _find_runs(
    scores: np.ndarray,
    weights: np.ndarray,
    max_error: float,
    is_start: np.ndarray,
    run_means: np.ndarray,
    run_weights: np.ndarray,
) -> float:
    """Extend each run of bins while its weighted squared error is <= ``max_error``.

    ``scores`` has shape (n_bins, n_other_bins, n_outputs). This adds the bins that
    start a run to the mask ``is_start``, and returns the total squared error. The last
    two arguments are scratch memory, filled with zeros.
    """
    n_bins, n_other_bins, n_outputs = scores.shape
    run_error = 0.0
    total_error = 0.0
    for i in range(1, n_bins):
        added_error = 0.0
        for j in range(n_other_bins):
            weight = weights[i, j] + 1e-12
            merge_weight = weight * run_weights[j] / (weight + run_weights[j])
            for k in range(n_outputs):
                deviation = scores[i, j, k] - run_means[j, k]
                added_error += merge_weight * deviation * deviation

        if is_start[i] or run_error + added_error > max_error:
            is_start[i] = True
            total_error += run_error
            run_error = 0.0
            for j in range(n_other_bins):
                run_weights[j] = 0
        else:
            run_error += added_error

        for j in range(n_other_bins):
            weight = weights[i, j] + 1e-12
            run_weights[j] += weight
            for k in range(n_outputs):
                deviation = scores[i, j, k] - run_means[j, k]
                run_means[j, k] += deviation * (weight / run_weights[j])
    return total_error + run_error


def _merge_bins(table: BaggedTable, segmentation: Segmentation) -> BaggedTable:
    """Return a table with one bin for each run, averaged by ``support``."""
    support = table.support + 1e-12 * table.support.mean()
    value_sums = table.values * support[..., None, None]
    weights = table.weights
    axes = []
    for dimension, axis in enumerate(table.axes):
        starts = segmentation.run_starts[dimension]
        value_sums = np.add.reduceat(value_sums, starts, axis=dimension)
        support = np.add.reduceat(support, starts, axis=dimension)
        weights = np.add.reduceat(weights, starts, axis=dimension)
        # For b >= 2, the lower edge of bin b is edges[b - 2].
        axes.append(replace(axis, edges=axis.edges[starts[2:] - 2]))
    return BaggedTable(axes, value_sums / support[..., None, None], weights, support)
