"""The vector kernels against plain numpy, one lane at a time."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.isotonic import isotonic_regression

from skdigest.additive._binning import bin_values, make_numeric_axis
from skdigest.additive._fit import histograms, pair_updates, updates
from skdigest.additive._fit.lanes import N_LANES, allocate_lanes
from skdigest.additive._monotone import project_to_monotonic

SEEDS = st.integers(0, 2**32 - 1)
UNIT_RATES = np.ones(N_LANES, np.float32)
L2 = 0.5


def make_random_histogram(seed, *shape):
    """Return a histogram, and a copy of shape (N_LANES, 2, *shape)."""
    rng = np.random.default_rng(seed)
    histogram = allocate_lanes(int(np.prod(shape)), 2)
    histogram[:, 0] = rng.normal(size=histogram[:, 0].shape)
    histogram[:, 1] = rng.uniform(0.1, 3, size=histogram[:, 1].shape)
    lanes = histogram.T.astype(float).reshape(N_LANES, 2, *shape)
    return histogram, lanes


def find_best_partition(G, H, partitions):
    """Return the gain and the fitted table of the best of several partitions."""

    def fit_leaves(leaves):
        return sum(leaf * G[leaf].sum() / (H[leaf].sum() + L2) for leaf in leaves)

    table = max(map(fit_leaves, partitions), key=lambda table: np.sum(G * table))
    return np.sum(G * table), table


def list_left_masks(size, is_ordered):
    """Return the mask of the left leaf for every possible cut."""
    index = np.arange(size)
    return [index <= cut if is_ordered else index == cut for cut in index]


@given(SEEDS, st.integers(1, 50), st.integers(1, 9))
def test_sweep_rows_applies_update_and_builds_histogram(seed, n_rows, n_cells):
    rng = np.random.default_rng(seed)
    shape = (3, n_rows, N_LANES)
    gradients, hessians, scores = rng.normal(size=shape).astype(np.float32)
    update = rng.normal(size=(n_cells, N_LANES)).astype(np.float32)
    first_row = 3
    bins = rng.integers(n_cells, size=(2, first_row + n_rows)).astype(np.uint16)
    first_bins, second_bins = bins
    steps = update[first_bins[first_row:]]
    cells = (n_cells * first_bins + second_bins)[first_row:]
    expected_gradients = gradients - hessians * steps
    expected_scores = scores + steps
    expected = np.zeros((n_cells**2, 2, N_LANES))
    np.add.at(expected, cells, np.stack([expected_gradients, hessians], axis=1))

    histogram = allocate_lanes(n_cells**2, 2) + 7  # stale values, which must be cleared
    histograms.sweep_rows(
        gradients,
        hessians,
        scores,
        (first_bins, 0, first_bins),
        update,
        (first_bins, n_cells, second_bins),
        first_row,
        histogram,
    )
    assert_allclose(histogram, expected, atol=1e-4)
    assert_allclose(scores, expected_scores, atol=1e-6)


@given(SEEDS, st.integers(2, 30), st.sampled_from([0.1, 10.0, 1e8]))
def test_smooth_curve_solves_penalized_system(seed, size, penalty):
    histogram, lanes = make_random_histogram(seed, size + 1)
    update = allocate_lanes(size + 1)
    updates.smooth_curve(histogram, update, penalty, 0.0, 1.0)
    D = np.diff(np.eye(size), axis=0)
    for (G, H), step in zip(lanes, update.T, strict=True):
        expected = np.linalg.solve(np.diag(H[1:]) + penalty * D.T @ D, G[1:])
        assert_allclose(step, [G[0] / H[0], *expected], atol=1e-4)


@given(SEEDS, st.integers(3, 20), st.booleans())
def test_grow_stumps_matches_exhaustive_search(seed, size, is_ordered):
    histogram, lanes = make_random_histogram(seed, size)
    update = allocate_lanes(size)
    gain, _ = updates.grow_stumps(
        histogram, update, 0, size, is_ordered, 1, 0.0, L2, UNIT_RATES
    )
    stumps = [(left, ~left) for left in list_left_masks(size, is_ordered)]
    best = [find_best_partition(G, H, stumps) for G, H in lanes]
    expected_gains, expected_tables = zip(*best, strict=True)
    assert gain == pytest.approx(np.mean(expected_gains), rel=1e-4)
    assert_allclose(update.T, expected_tables, atol=1e-4)


def test_grow_stumps_skips_bags_with_low_gain_or_zero_rate():
    histogram = allocate_lanes(4, 2)
    histogram[:, 1] = 1
    histogram[:2, 0] = np.arange(N_LANES)
    rates = UNIT_RATES * (np.arange(N_LANES) < 7)
    update = allocate_lanes(4)
    updates.grow_stumps(histogram, update, 0, 4, True, 1, 20.0, L2, rates)
    assert update.any(axis=0).tolist() == [False] * 4 + [True] * 3 + [False]


def make_quadrant_masks(rows, low_columns, high_columns):
    """Return the four leaves' masks, for a cut of the rows and one of each half."""
    return [
        np.outer(half, columns == side)
        for half, columns in ((rows, low_columns), (~rows, high_columns))
        for side in (True, False)
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("transposed", [False, True])
def test_grow_trees_matches_exhaustive_search(seed, transposed):
    histogram, lanes = make_random_histogram(seed, 4, 5)
    update = allocate_lanes(20)
    pair_updates.grow_trees(
        histogram,
        update,
        5,
        int(transposed),
        99,
        1,
        0.0,
        L2,
        UNIT_RATES,
        pair_updates.allocate_workspace(5),
    )
    for (G, H), step in zip(lanes, update.T.reshape(-1, 4, 5), strict=True):
        if transposed:
            G = G.T
            H = H.T
            step = step.T
        outer = list_left_masks(G.shape[0], is_ordered=True)
        inner = list_left_masks(G.shape[1], is_ordered=True)
        trees = [make_quadrant_masks(*cuts) for cuts in product(outer, inner, inner)]
        assert_allclose(step, find_best_partition(G, H, trees)[1], atol=1e-4)


@given(SEEDS, st.booleans(), st.booleans())
def test_fast_gain_matches_exhaustive_search(seed, rows_ordered, columns_ordered):
    histogram, lanes = make_random_histogram(seed, 4, 5)
    gains = np.zeros(N_LANES, np.float32)
    pair_updates.add_fast_gain(
        histogram,
        5,
        rows_ordered,
        columns_ordered,
        L2,
        gains,
        pair_updates.allocate_workspace(5),
    )
    cuts = product(
        list_left_masks(4, rows_ordered), list_left_masks(5, columns_ordered)
    )
    partitions = [make_quadrant_masks(rows, columns, columns) for rows, columns in cuts]
    assert_allclose(
        gains, [find_best_partition(G, H, partitions)[0] for G, H in lanes], rtol=1e-3
    )


def test_shrink_cells_matches_james_stein_for_equal_weights():
    histogram, lanes = make_random_histogram(0, 40)
    histogram[:, 0] *= 5
    histogram[:, 1] = 4
    update = allocate_lanes(40)
    updates.shrink_cells(histogram, update, allocate_lanes(40), 1.0, 0.0, 1.0)
    means = 5 * lanes[:, 0] / 4
    grand_mean = means.mean(axis=1, keepdims=True)
    shrinkage = 1 - (1 / 4) / means.var(axis=1, ddof=1, keepdims=True)
    assert_allclose(update.T, grand_mean + shrinkage * (means - grand_mean), atol=1e-4)


FLOATS = st.floats(allow_infinity=False)


@given(st.lists(FLOATS), st.lists(st.floats(-1e300, 1e300), unique=True))
def test_bin_values_matches_searchsorted(values, edges):
    values = np.array([*values, *edges, np.nan])
    edges = np.sort(edges)
    expected = np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)
    assert_array_equal(bin_values(values, edges), expected)


@given(st.lists(FLOATS, max_size=30))
def test_low_cardinality_feature_has_one_bin_per_value(values):
    values = np.array([*values, 1.0, np.nextafter(1.0, 2)])
    bins = make_numeric_axis(0, values, 32).bins[~np.isnan(values)]
    _, ranks = np.unique(values[~np.isnan(values)], return_inverse=True)
    assert_array_equal(bins - 1, ranks)


def test_frequent_value_uses_exactly_one_bin():
    values = np.concatenate(
        [np.zeros(9000), np.random.default_rng(0).normal(size=1000)]
    )
    axis = make_numeric_axis(0, values, 16)
    counts = np.bincount(axis.bins)[1:]
    assert 14 <= len(counts) <= 16
    assert counts[axis.bins[0] - 1] == 9000
    assert np.sort(counts)[-2] < 110


@given(SEEDS, st.sampled_from([-1, 1]))
def test_monotonic_projection_matches_isotonic_regression(seed, sign):
    rng = np.random.default_rng(seed)
    table, weights = rng.uniform(0.1, 2, size=(2, 12, N_LANES)).astype(np.float32)
    result = project_to_monotonic(table, weights, (sign,))
    assert_array_equal(result[0], table[0])
    for lane in range(N_LANES):
        expected = isotonic_regression(
            table[1:, lane], sample_weight=weights[1:, lane], increasing=sign > 0
        )
        assert_allclose(result[1:, lane], expected, rtol=1e-5)


@given(SEEDS)
def test_monotonic_projection_satisfies_both_axes(seed):
    rng = np.random.default_rng(seed)
    table, weights = rng.uniform(0.01, 2, size=(2, 6, 7, N_LANES)).astype(np.float32)
    result = project_to_monotonic(table, weights, (-1, 1))
    assert (np.diff(result[1:], axis=0) <= 0).all()
    assert (np.diff(result[:, 1:], axis=1) >= 0).all()
