import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

from skdigest.nn.neighbors import find_nearest_neighbors


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([7, 20_000]))
def test_nearest_neighbors_equal_scikit_learn(seed, k, n_references):
    rng = np.random.default_rng(seed)
    queries = rng.normal(size=(150, 4))
    references = rng.normal(size=(n_references, 4))
    oracle = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(references)
    expected_distances, expected_indices = oracle.kneighbors(queries)
    relative_distances, indices = find_nearest_neighbors(
        torch.tensor(queries), torch.tensor(references), k
    )
    assert_array_equal(indices, expected_indices)
    assert_allclose(
        relative_distances.numpy() + np.square(queries).sum(1, keepdims=True),
        expected_distances**2,
        atol=1e-9,
    )
