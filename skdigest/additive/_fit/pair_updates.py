"""Kernels that search and update the two-dimensional histograms of pairs.

The conventions are those of ``updates``. Cell (i, j) is at ``i * n_columns + j``.

One cut on each axis divides a table into quadrants. The first cut gives a *low* and a
*high* half, and the second divides each half into a *left* and a *right* leaf.
"""

import math
from typing import Any

import numpy as np

from skdigest._base.kernels import compile_lean_kernel, compile_subroutine
from skdigest.additive._fit.lanes import (
    add_sums,
    allocate_lanes,
    average_lanes,
    fill_lanes,
    get_sums,
    load_lanes,
    maximum,
    select_lanes,
    set_sums,
    sqrt,
    store_lanes,
)
from skdigest.additive._fit.updates import (
    average_gain,
    compute_split_gain,
    find_best_stump,
    take_step,
)

N_ALTERNATIONS = 3


def allocate_workspace(n_bins: int) -> np.ndarray:
    """Return the scratch memory for a pair whose longer axis has ``n_bins`` bins."""
    return allocate_lanes(4 * n_bins, 2)


@compile_subroutine
def _find_best_first_cut(
    histogram: np.ndarray,
    shape: tuple[int, int],
    strides: tuple[int, int],
    spacing: int,
    offset: int,
    l2: float,
    workspace: np.ndarray,
) -> tuple[Any, Any]:
    """Find the cut of the outer axis whose halves gain most from a cut of the inner.

    Only every ``spacing``-th cut is tried, starting at ``offset``. Returns the gain
    and the cut. ``workspace`` then starts with both halves' histograms along the inner
    axis.
    """
    n_outer, n_inner = shape
    for index in range(2 * len(workspace)):
        store_lanes(workspace, index, fill_lanes(0))
    halves = workspace
    marginal = workspace[2 * n_inner :]
    low_marginal = workspace[3 * n_inner :]
    n_vectors = 2 * n_inner  # in one marginal histogram: a G and an H for each cell

    total_G = fill_lanes(0)
    total_H = fill_lanes(0)
    for inner in range(n_inner):
        marginal_G = fill_lanes(0)
        marginal_H = fill_lanes(0)
        for outer in range(n_outer):
            G, H = get_sums(histogram, outer * strides[0] + inner * strides[1])
            marginal_G += G
            marginal_H += H
        set_sums(marginal, inner, marginal_G, marginal_H)
        total_G += marginal_G
        total_H += marginal_H

    low_G = fill_lanes(0)
    low_H = fill_lanes(0)
    best_gain = fill_lanes(0)
    best_cut = fill_lanes(0)
    for outer in range(n_outer):
        for inner in range(n_inner):
            G, H = get_sums(histogram, outer * strides[0] + inner * strides[1])
            add_sums(low_marginal, inner, G, H)
            low_G += G
            low_H += H
        if outer % spacing != offset:
            continue

        # The best stump in each half.
        high_G = total_G - low_G
        high_H = total_H - low_H
        low_gain = fill_lanes(0)
        high_gain = fill_lanes(0)
        low_left_G = fill_lanes(0)
        low_left_H = fill_lanes(0)
        left_G = fill_lanes(0)
        left_H = fill_lanes(0)
        for inner in range(n_inner):
            G, H = get_sums(low_marginal, inner)
            low_left_G += G
            low_left_H += H
            G, H = get_sums(marginal, inner)
            left_G += G
            left_H += H
            gain = compute_split_gain(low_left_G, low_left_H, low_G, low_H, l2)
            low_gain = maximum(gain, low_gain)
            high_left_G = left_G - low_left_G
            high_left_H = left_H - low_left_H
            gain = compute_split_gain(high_left_G, high_left_H, high_G, high_H, l2)
            high_gain = maximum(gain, high_gain)

        gain = low_gain + high_gain
        is_better = gain > best_gain
        if average_lanes(is_better) > 0:
            best_gain = select_lanes(is_better, gain, best_gain)
            best_cut = select_lanes(is_better, outer + 1, best_cut)
            for index in range(n_vectors):
                new_sums = load_lanes(low_marginal, index)
                old_sums = load_lanes(halves, index)
                store_lanes(halves, index, select_lanes(is_better, new_sums, old_sums))

    for index in range(n_vectors):
        high_sums = load_lanes(marginal, index) - load_lanes(halves, index)
        store_lanes(halves, n_vectors + index, high_sums)
    return best_gain, best_cut


@compile_lean_kernel
def grow_trees(
    histogram: np.ndarray,
    update: np.ndarray,
    n_columns: int,
    seed: int,
    n_first_cuts: int,
    max_trees: int,
    threshold: float,
    l2: float,
    learning_rates: np.ndarray,
    workspace: np.ndarray,
) -> tuple[float, bool]:
    """Boost four-leaf trees: cut one axis, then each half on the other axis.

    ``seed`` determines the first axis, and which ``n_first_cuts`` cuts of it are tried.
    """
    n_rows = len(histogram) // n_columns
    first_gain = 0.0
    has_changed = False
    for tree in range(max_trees):
        shape = (n_rows, n_columns)
        strides = (n_columns, 1)
        if (seed + tree) % 2:
            shape = (n_columns, n_rows)
            strides = (1, n_columns)
        n_outer, n_inner = shape
        spacing = n_outer // n_first_cuts or 1
        offset = (seed + tree) // 2 % spacing
        gain, outer_cut = _find_best_first_cut(
            histogram, shape, strides, spacing, offset, l2, workspace
        )
        if tree == 0:
            first_gain = average_gain(gain, learning_rates)
        rate = load_lanes(learning_rates, 0) * (gain > threshold)
        if average_lanes(rate) == 0:
            break
        if not has_changed:
            for cell in range(len(histogram)):
                store_lanes(update, cell, fill_lanes(0))
        has_changed = True

        _, low_cut, low_left, low_right = find_best_stump(
            workspace, 0, n_inner, True, l2
        )
        _, high_cut, high_left, high_right = find_best_stump(
            workspace, n_inner, n_inner, True, l2
        )
        for outer in range(n_outer):
            is_low = outer_cut > outer
            inner_cut = select_lanes(is_low, low_cut, high_cut)
            left_step = rate * select_lanes(is_low, low_left, high_left)
            right_step = rate * select_lanes(is_low, low_right, high_right)
            for inner in range(n_inner):
                cell = outer * strides[0] + inner * strides[1]
                step = select_lanes(inner_cut > inner, left_step, right_step)
                take_step(histogram, update, cell, step)
    return first_gain, has_changed


@compile_lean_kernel
def fit_rank_one(
    histogram: np.ndarray,
    update: np.ndarray,
    column_factors: np.ndarray,
    dispersion: float,
    threshold: float,
    l2: float,
    learning_rates: np.ndarray,
    row_factors: np.ndarray,
) -> tuple[float, bool]:
    """Add a product u·vᵀ to the update, found by alternating least squares.

    This pools the rows of similar levels without ordering the levels.
    ``column_factors`` is v; it is updated in place, as the next call's warm start.
    ``row_factors`` receives u.
    """
    n_columns = len(column_factors)
    n_rows = len(row_factors)
    for _ in range(N_ALTERNATIONS):
        _solve_factors(histogram, column_factors, row_factors, (n_columns, 1), l2)
        _solve_factors(histogram, row_factors, column_factors, (1, n_columns), l2)

    # The Newton step along the product.
    total_G = fill_lanes(0)
    total_H = fill_lanes(0)
    for row in range(n_rows):
        for column in range(n_columns):
            G, H = get_sums(histogram, row * n_columns + column)
            product = load_lanes(row_factors, row) * load_lanes(column_factors, column)
            total_G += G * product
            total_H += H * product * product
    step = total_G / (total_H + l2)

    # The best product gains this much from pure noise.
    singular_value = math.sqrt(n_rows - 1) + math.sqrt(n_columns - 1)
    noise_gain = dispersion * singular_value * singular_value
    gain = maximum(total_G * step - noise_gain, 0)
    rate = load_lanes(learning_rates, 0) * (gain > threshold)
    for row in range(n_rows):
        row_step = rate * step * load_lanes(row_factors, row)
        for column in range(n_columns):
            cell_step = row_step * load_lanes(column_factors, column)
            take_step(histogram, update, row * n_columns + column, cell_step)
    return average_gain(gain, learning_rates), average_lanes(rate) > 0


@compile_subroutine
def _solve_factors(
    histogram: np.ndarray,
    fixed_factors: np.ndarray,
    factors: np.ndarray,
    strides: tuple[int, int],
    l2: float,
) -> None:
    """Write the least-squares ``factors`` of one axis, scaled to a mean square of 1."""
    sum_of_squares = fill_lanes(1e-20)
    for i in range(len(factors)):
        total_G = fill_lanes(0)
        total_H = fill_lanes(0)
        for j in range(len(fixed_factors)):
            G, H = get_sums(histogram, i * strides[0] + j * strides[1])
            fixed_factor = load_lanes(fixed_factors, j)
            total_G += G * fixed_factor
            total_H += H * fixed_factor * fixed_factor
        factor = total_G / (total_H + l2)
        store_lanes(factors, i, factor)
        sum_of_squares += factor * factor
    scale = sqrt(sum_of_squares / len(factors))
    for i in range(len(factors)):
        store_lanes(factors, i, load_lanes(factors, i) / scale)


@compile_lean_kernel
def add_fast_gain(
    histogram: np.ndarray,
    n_columns: int,
    are_rows_ordered: bool,
    are_columns_ordered: bool,
    l2: float,
    gains: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Add to ``gains`` each bag's FAST gain: the best from one cut on each axis."""
    n_rows = len(histogram) // n_columns
    for index in range(4 * n_columns):
        store_lanes(workspace, index, fill_lanes(0))
    marginal = workspace
    low_marginal = workspace[n_columns:]
    total_G = fill_lanes(0)
    total_H = fill_lanes(0)
    for row in range(n_rows):
        for column in range(n_columns):
            G, H = get_sums(histogram, row * n_columns + column)
            add_sums(marginal, column, G, H)
            total_G += G
            total_H += H

    # A carry of 1 accumulates along an ordered axis. A carry of 0 resets the sums, so
    # that a cut of an unordered axis splits off one category, as in find_best_stump.
    row_carry = np.float32(are_rows_ordered)
    column_carry = np.float32(are_columns_ordered)
    low_G = fill_lanes(0)
    low_H = fill_lanes(0)
    best_gain = fill_lanes(0)
    for row in range(n_rows):
        low_G = low_G * row_carry
        low_H = low_H * row_carry
        for column in range(n_columns):
            G, H = get_sums(histogram, row * n_columns + column)
            old_G, old_H = get_sums(low_marginal, column)
            set_sums(low_marginal, column, old_G * row_carry + G, old_H * row_carry + H)
            low_G += G
            low_H += H

        high_G = total_G - low_G
        high_H = total_H - low_H
        low_left_G = fill_lanes(0)
        low_left_H = fill_lanes(0)
        left_G = fill_lanes(0)
        left_H = fill_lanes(0)
        for column in range(n_columns):
            G, H = get_sums(low_marginal, column)
            low_left_G = low_left_G * column_carry + G
            low_left_H = low_left_H * column_carry + H
            G, H = get_sums(marginal, column)
            left_G = left_G * column_carry + G
            left_H = left_H * column_carry + H
            high_left_G = left_G - low_left_G
            high_left_H = left_H - low_left_H
            low_gain = compute_split_gain(low_left_G, low_left_H, low_G, low_H, l2)
            high_gain = compute_split_gain(high_left_G, high_left_H, high_G, high_H, l2)
            best_gain = maximum(low_gain + high_gain, best_gain)
    store_lanes(gains, 0, load_lanes(gains, 0) + best_gain)
