"""Kernels that turn a term's histogram into an update of its table, in all bags.

Along every axis, bin 0 holds the missing values. A leaf with gradient sum G and hessian
sum H has the value G / (H + l2) and the gain G² / (H + l2). The greedy kernels take a
step only in the bags where its gain exceeds ``threshold``, scaled by that bag's entry
in ``learning_rates``. They return the first step's mean gain and whether the update is
non-zero.
"""

from typing import Any

import numpy as np

from skdigest._base.kernels import compile_lean_kernel, compile_subroutine
from skdigest.additive._fit.lanes import (
    average_lanes,
    fill_lanes,
    get_sums,
    load_lanes,
    maximum,
    select_lanes,
    set_sums,
    store_lanes,
)

_EPSILON = 1e-6


@compile_lean_kernel
def smooth_curve(
    histogram: np.ndarray,
    update: np.ndarray,
    penalty: float,
    l2: float,
    learning_rate: float,
) -> None:
    """Solve (H + penalty·DᵀD)·step = G, where D takes first differences."""
    G, H = get_sums(histogram, 0)
    store_lanes(update, 0, learning_rate * G / (H + l2))

    # Forward elimination. In terms of H, not of the diagonal, it loses no precision.
    carried_G = fill_lanes(0)
    carried_H = fill_lanes(0)
    for cell in range(1, len(histogram)):
        G, H = get_sums(histogram, cell)
        G += carried_G
        H += carried_H
        set_sums(histogram, cell, G, H)
        carried_fraction = penalty / (H + penalty)
        carried_G = G * carried_fraction
        carried_H = H * carried_fraction

    # Back substitution.
    step = G / (H + l2)
    store_lanes(update, len(histogram) - 1, learning_rate * step)
    for cell in range(len(histogram) - 2, 0, -1):
        G, H = get_sums(histogram, cell)
        step = (G + penalty * step) / (H + penalty)
        store_lanes(update, cell, learning_rate * step)


@compile_lean_kernel
def shrink_cells(
    histogram: np.ndarray,
    update: np.ndarray,
    table: np.ndarray,
    dispersion: float,
    l2: float,
    learning_rate: float,
) -> float:
    """Step a table towards its cells' random-effect estimates; return the gain.

    The variance between cells is estimated by moments (DerSimonian and Laird), so
    cells that differ by no more than noise keep a flat table.
    """
    weighted_sum = fill_lanes(0)
    weight_sum = fill_lanes(_EPSILON)
    squared_weight_sum = fill_lanes(0)
    for cell in range(len(histogram)):
        G, H = get_sums(histogram, cell)
        weighted_sum += G + H * load_lanes(table, cell)
        weight_sum += H
        squared_weight_sum += H * H
    mean = weighted_sum / weight_sum

    # Cochran's Q, minus its expectation under a flat table.
    excess_variation = fill_lanes(dispersion)
    for cell in range(len(histogram)):
        G, H = get_sums(histogram, cell)
        deviation = G + H * (load_lanes(table, cell) - mean)
        cell_excess = deviation * deviation / H - dispersion
        excess_variation += select_lanes(H > _EPSILON, cell_excess, 0)
    effective_weight = weight_sum - squared_weight_sum / weight_sum
    penalty = dispersion * effective_weight / maximum(excess_variation, _EPSILON)

    gain = fill_lanes(0)
    for cell in range(len(histogram)):
        G, H = get_sums(histogram, cell)
        penalized_gradient = G - penalty * (load_lanes(table, cell) - mean)
        step = penalized_gradient / (H + penalty + l2)
        store_lanes(update, cell, learning_rate * step)
        gain += H * step * step
    return float(average_lanes(gain))


@compile_subroutine
def take_step(histogram: np.ndarray, update: np.ndarray, cell: int, step: Any) -> None:
    """Add ``step`` to a cell's update, and leave the residual gradient in G."""
    G, H = get_sums(histogram, cell)
    store_lanes(histogram, 2 * cell, G - H * step)
    store_lanes(update, cell, load_lanes(update, cell) + step)


@compile_subroutine
def compute_split_gain(G: Any, H: Any, total_G: Any, total_H: Any, l2: float) -> Any:
    """Return the gain of two leaves: one with G and H, and one with the rest."""
    rest_G = total_G - G
    rest_H = maximum(total_H - H, 0) + l2
    leaf_H = maximum(H, 0) + l2
    return (G * G * rest_H + rest_G * rest_G * leaf_H) / (leaf_H * rest_H)


@compile_subroutine
def find_best_stump(
    histogram: np.ndarray, start: int, n_cells: int, is_ordered: bool, l2: float
) -> tuple[Any, Any, Any, Any]:
    """Return the gain, cut and leaf values of the best stump on consecutive cells.

    Cut c splits off the first c cells or, if they are unordered, the c-th alone.
    """
    total_G = fill_lanes(0)
    total_H = fill_lanes(0)
    for cell in range(start, start + n_cells):
        G, H = get_sums(histogram, cell)
        total_G += G
        total_H += H

    best_gain = fill_lanes(0)
    best_cut = fill_lanes(0)
    best_G = fill_lanes(0)
    best_H = fill_lanes(0)
    left_G = fill_lanes(0)
    left_H = fill_lanes(0)
    for position in range(n_cells):
        G, H = get_sums(histogram, start + position)
        if is_ordered:
            left_G += G
            left_H += H
        else:
            left_G = G
            left_H = H
        gain = compute_split_gain(left_G, left_H, total_G, total_H, l2)
        is_better = gain > best_gain
        best_gain = select_lanes(is_better, gain, best_gain)
        best_cut = select_lanes(is_better, position + 1, best_cut)
        best_G = select_lanes(is_better, left_G, best_G)
        best_H = select_lanes(is_better, left_H, best_H)
    left_value = best_G / (best_H + l2)
    right_value = (total_G - best_G) / (total_H - best_H + l2)
    return best_gain, best_cut, left_value, right_value


@compile_lean_kernel
def grow_stumps(
    histogram: np.ndarray,
    update: np.ndarray,
    n_single_cells: int,
    segment_size: int,
    is_ordered: bool,
    max_stumps: int,
    threshold: float,
    l2: float,
    learning_rates: np.ndarray,
) -> tuple[float, bool]:
    """Boost stumps on each segment of ``segment_size`` cells.

    The segments follow ``n_single_cells`` cells, each of which is a leaf by itself.
    """
    for cell in range(len(histogram)):
        store_lanes(update, cell, fill_lanes(0))
    first_gain = 0.0
    has_changed = False

    for cell in range(n_single_cells):
        G, H = get_sums(histogram, cell)
        value = G / (H + l2)
        gain = G * value
        rate = load_lanes(learning_rates, 0) * (gain > threshold)
        take_step(histogram, update, cell, rate * value)
        first_gain = max(first_gain, average_gain(gain, learning_rates))
        has_changed |= average_lanes(rate) > 0

    for start in range(n_single_cells, len(histogram), segment_size):
        for stump in range(max_stumps):
            gain, cut, left_value, right_value = find_best_stump(
                histogram, start, segment_size, is_ordered, l2
            )
            if stump == 0:
                first_gain = max(first_gain, average_gain(gain, learning_rates))
            rate = load_lanes(learning_rates, 0) * (gain > threshold)
            if average_lanes(rate) == 0:
                break
            has_changed = True
            left_step = rate * left_value
            right_step = rate * right_value
            for position in range(segment_size):
                is_left = cut > position if is_ordered else cut == position + 1
                step = select_lanes(is_left, left_step, right_step)
                take_step(histogram, update, start + position, step)
    return first_gain, has_changed


@compile_subroutine
def average_gain(gain: Any, learning_rates: np.ndarray) -> float:
    """Average a gain over the bags whose learning rate is not 0."""
    rates = load_lanes(learning_rates, 0)
    return float(average_lanes(gain * rates) / average_lanes(rates))
