"""The neighbour search, against direct computations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skdigest.outlier._neighbors import HULL_RIDGE, NeighborIndex

SHAPES = st.tuples(st.sampled_from([2, 15, 64, 300, 2048]), st.sampled_from([1, 3, 40]))


def compute_hull_distance(offsets):
    """Minimise ‖w · offsets‖² + ridge ‖w‖² by least squares, subject to Σw = 1."""
    ridge = HULL_RIDGE * np.mean(np.sum(offsets**2, axis=1)) + 1e-9
    points = np.hstack([offsets, np.sqrt(ridge) * np.eye(len(offsets))])
    directions = (points[1:] - points[0]).T
    steps = np.linalg.lstsq(directions, points[0])[0]
    return np.linalg.norm(points[0] - directions @ steps)


@given(SHAPES, st.integers(0, 100))
def test_search_matches_direct_computation(shape, seed):
    rng = np.random.default_rng(seed)
    references = rng.normal(size=shape).astype(np.float32)
    queries = rng.normal(size=(6, shape[1])) * np.array([1, 1, 1, 1, 1, 30])[:, None]
    rows = np.vstack([references[:2], queries])
    distances = cdist(rows, references)
    distances[[0, 1], [0, 1]] = np.inf  # a reference is not its own neighbour

    index = NeighborIndex(references)
    indices, local_distances, global_distances = index.search_rows(rows)
    tolerances = {"rtol": 2e-3, "atol": 5e-3}
    expected = np.sort(distances)[:, : index.n_neighbors]
    assert_allclose(np.take_along_axis(distances, indices, 1), expected, **tolerances)
    expected = distances[:, index.subsets].min(axis=2).mean(axis=1)
    assert_allclose(global_distances, expected, **tolerances)
    offsets = references[indices] - rows[:, None]
    assert_allclose(
        local_distances, list(map(compute_hull_distance, offsets)), **tolerances
    )


@given(SHAPES)
def test_result_with_tied_distances_is_independent_of_batch(shape):
    rng = np.random.default_rng(0)
    index = NeighborIndex(0.3 * rng.integers(3, size=shape))
    rows = 0.3 * rng.integers(3, size=(70, shape[1]))
    single_results = [index.search_rows(row[None]) for row in rows]
    for field, expected in enumerate(index.search_rows(rows)):
        assert_array_equal([result[field][0] for result in single_results], expected)
