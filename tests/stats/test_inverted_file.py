import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skdigest._stats.inverted_file import InvertedFile, assign_cells


def make_manifold_rows(n_rows, seed):
    """Return 20 nonlinear features of 4 latent variables."""
    latent = np.random.default_rng(seed).normal(size=(n_rows, 4))
    return np.tanh(latent @ np.random.default_rng(0).normal(size=(4, 20)))


@given(
    st.integers(1, 60),
    st.integers(1, 40),
    st.integers(1, 70),
    st.integers(1, 9),
    st.integers(0, 99),
)
def test_scan_of_all_cells_is_exact_also_with_ties(
    n_references, n_features, n_neighbors, n_cells, seed
):
    rng = np.random.default_rng(seed)
    references = rng.integers(3, size=(n_references, n_features))
    queries = rng.integers(3, size=(5, n_features))
    index = InvertedFile(references, assign_cells(references, n_cells), n_cells)
    distances, indices = index.find_neighbors(queries, n_neighbors)
    expected = cdist(queries, references, "sqeuclidean")
    assert_array_equal(np.sort(distances), np.sort(expected)[:, :n_neighbors])
    assert_array_equal(distances, np.take_along_axis(expected, indices, axis=1))
    assert np.diff(np.sort(indices)).all()


def test_partial_scan_has_high_recall_in_any_batch():
    references = make_manifold_rows(4000, 1)
    queries = make_manifold_rows(100, 2)
    index = InvertedFile(references, assign_cells(references, 95), 8)
    _, indices = index.find_neighbors(queries, 30)
    expected = cdist(queries, references).argsort()[:, :30]
    assert np.mean([*map(np.isin, expected, indices)]) > 0.95
    assert_array_equal(index.find_neighbors(queries[7:8], 30)[1], indices[7:8])


def test_scan_widens_until_it_has_n_neighbors_candidates():
    references = np.arange(50.0)[:, None]
    index = InvertedFile(references, np.arange(50), 1)
    assert sorted(index.find_neighbors(references[:1], 9)[1][0]) == list(range(9))


def test_cell_of_duplicates_is_truncated():
    references = np.vstack([np.zeros((3000, 20)), make_manifold_rows(1000, 1)])
    index = InvertedFile(references, assign_cells(references, 400), 8)
    assert np.diff(index.cell_starts).max() < 1000
    assert_allclose(index.find_neighbors(references[:1], 30)[0], 0)


def test_truncated_cell_retains_its_distinct_rows():
    distinct_rows = make_manifold_rows(1000, 1)
    references = np.vstack([np.zeros((3000, 20)), distinct_rows])
    index = InvertedFile(references, assign_cells(references, 400), 8)
    _, indices = index.find_neighbors(distinct_rows, 1)
    assert len(index.order) < len(references)
    assert_array_equal(indices[:, 0], np.arange(3000, 4000))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
def test_query_without_finite_distances_gets_distinct_valid_indices(value):
    references = make_manifold_rows(200, 1)
    index = InvertedFile(references, assign_cells(references, 20), 2)
    _, indices = index.find_neighbors(np.full((1, 20), value), 30)
    assert len(set(indices[0]) & set(range(200))) == 30
