"""Kernels that pass over the training rows.

A histogram has shape (n_cells, 2, N_LANES). For each cell and bag it holds G, the sum
of the negative gradients, and H, the sum of the hessians.
"""

from typing import Any

import numpy as np

from skdigest._base.kernels import compile_lean_kernel, compile_subroutine
from skdigest.additive._fit.lanes import (
    N_LANES,
    add_sums,
    average_lanes,
    fill_lanes,
    load_lanes,
    maximum,
    set_sums,
    store_lanes,
)

# (first_bins, stride, second_bins): row i is in cell
# first_bins[i] * stride + second_bins[i]. Pairs thus share their features' bin arrays.
CellIndexer = tuple[np.ndarray, int, np.ndarray]

# Shape (fold, bag): 0 where the bag holds the fold out, and 1 elsewhere.
_IN_BAG = 1 - np.eye(N_LANES, dtype=np.float32)


@compile_lean_kernel
def weight_derivatives(
    raw_gradients: np.ndarray,
    raw_hessians: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    folds: np.ndarray,
    max_step: float,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> tuple[float, float]:
    """Write the weighted derivatives, which are 0 in the bag that holds a row out.

    Hessians are raised until no row's Newton step exceeds ``max_step``. Returns the sum
    of the squared held-out gradients, each divided by its row's ``counts``, and the sum
    of the hessians, averaged over the bags.
    """
    squared_gradient_sum = 0.0
    hessian_sum = 0.0
    damping = 1 / max_step
    for row in range(len(weights)):
        gradient = load_lanes(raw_gradients, row)
        magnitude = maximum(gradient, 0 - gradient)
        hessian = maximum(load_lanes(raw_hessians, row), magnitude * damping)
        weight = weights[row] * load_lanes(_IN_BAG, folds[row])
        store_lanes(gradients, row, gradient * weight)
        store_lanes(hessians, row, hessian * weight)
        held_out_gradient = raw_gradients[row, folds[row]] * weights[row]
        squared_gradient_sum += held_out_gradient * held_out_gradient / counts[row]
        hessian_sum += average_lanes(hessian) * weights[row]
    return squared_gradient_sum, hessian_sum


@compile_subroutine
def _find_cell(indexer: CellIndexer, row: int) -> Any:
    """Return the flat index of a row's cell."""
    first_bins, stride, second_bins = indexer
    unsigned_row = np.uintp(row)  # avoids numba's test for a negative index
    first_bin = np.intp(first_bins[unsigned_row])
    return first_bin * stride + np.intp(second_bins[unsigned_row])


@compile_lean_kernel
def sweep_rows(
    gradients: np.ndarray,
    hessians: np.ndarray,
    scores: np.ndarray,
    update_indexer: CellIndexer,
    update: np.ndarray,
    histogram_indexer: CellIndexer,
    first_row: int,
    histogram: np.ndarray,
) -> None:
    """Apply one term's update to the rows and build the next term's histogram.

    The first three arrays start at ``first_row``. An empty ``update`` or ``histogram``
    skips that half.
    """
    has_update = len(update) > 0
    has_histogram = len(histogram) > 0
    for cell in range(len(histogram)):
        set_sums(histogram, cell, fill_lanes(0), fill_lanes(0))
    for row in range(len(gradients)):
        gradient = load_lanes(gradients, row)
        hessian = load_lanes(hessians, row)
        if has_update:
            step = load_lanes(update, _find_cell(update_indexer, first_row + row))
            gradient -= hessian * step
            store_lanes(gradients, row, gradient)
            store_lanes(scores, row, load_lanes(scores, row) + step)
        if has_histogram:
            cell = _find_cell(histogram_indexer, first_row + row)
            add_sums(histogram, cell, gradient, hessian)
