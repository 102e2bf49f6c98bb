import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from skdigest._base.arrays import normalize_rows
from skdigest.image._boxes import compute_iou, wrap_longitudes
from skdigest.image._view_index import ViewIndex


def make_views(n_views, seed, noise=0.0):
    """Return vectors that vary smoothly with the location, and their extents."""
    rng = np.random.default_rng(seed)
    extents = rng.uniform([-180, -60, 15, 15], [180, 60, 35, 35], (n_views, 4))
    angles = np.radians(extents[:, :2])
    points = np.c_[np.cos(angles[:, 0]), np.sin(angles[:, 0]), angles[:, 1]]
    phases = points @ np.random.default_rng(0).normal(0, 4, (3, 32))
    vectors = np.c_[np.cos(phases), np.sin(phases)]
    vectors += rng.normal(0, noise, vectors.shape)
    return normalize_rows(vectors).astype(np.float32), extents


def search_by_brute_force(vectors, extents, query, mentions):
    logits = vectors.astype(float) @ query / 0.07
    for points in mentions:
        distances = abs(wrap_longitudes(extents[:, None, :2] - points))
        logits += 4 * (distances <= extents[:, None, 2:] / 2).all(axis=2).any(axis=1)
    neighbors = np.argsort(-logits)[:64]
    votes = softmax(2 * logits[neighbors])
    extents = extents[neighbors]
    overlaps = compute_iou(extents[:, None], extents)
    best = (overlaps @ votes).argmax()
    offsets = extents - extents[best]
    offsets[:, 0] = wrap_longitudes(offsets[:, 0])
    weights = votes * (overlaps[best] >= 0.5)
    extent = extents[best] + np.average(offsets, axis=0, weights=weights)
    return [*extent, votes @ compute_iou(extents, extent)]


@pytest.mark.parametrize(("n_views", "min_agreement"), [(40, 1), (900, 1), (6000, 0.9)])
def test_search_agrees_with_brute_force(n_views, min_agreement):
    vectors, extents = make_views(n_views, 1)
    queries, true_extents = make_views(60, 2, noise=0.7)
    date_line = np.array([[180, 0], [-179, 5]])
    mentions = [
        [extent[None, :2], date_line][: i % 3] for i, extent in enumerate(true_extents)
    ]
    result = ViewIndex.from_views(vectors, extents).search_extents(queries, mentions)
    expected = [
        search_by_brute_force(vectors, extents, *case)
        for case in zip(queries, mentions, strict=True)
    ]
    errors = abs(np.c_[result.extents, result.confidences] - expected)
    assert np.mean(errors.max(axis=1) < 1e-3) >= min_agreement
    similarities = queries @ vectors.T
    assert_allclose(result.max_similarities, similarities.max(axis=1), atol=1e-5)


def test_scanned_vectors_grow_with_the_square_root_of_the_views():
    def count_scanned_vectors(n_views):
        cell_sizes = np.bincount(ViewIndex.from_views(*make_views(n_views, 1)).cells)
        return len(cell_sizes) + 32 * np.average(cell_sizes, weights=cell_sizes)

    assert count_scanned_vectors(16_000) < 2.3 * count_scanned_vectors(4000) < 2300
