"""Search embedded training views, and calibrate the confidence of the result."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.spatial import KDTree
from scipy.special import softmax

from skdigest._base.kernels import compile_vector_kernel
from skdigest._stats.inverted_file import InvertedFile, assign_cells
from skdigest.image._boxes import (
    TOLERANCE,
    compute_iou,
    compute_iou_at_distance,
    mask_containing_extents,
    wrap_longitudes,
)
from skdigest.image._map_network import TEMPERATURE

# A prediction is correct if its IoU with the true box is at least this.
MIN_IOU = 0.5
# The number of most similar views that vote on a prediction.
N_NEIGHBORS = 64
# Each mentioned name inside a view adds this to its log-odds.
MENTION_WEIGHT = 4
# The cells of the inverted file that a query scans.
N_SCANNED_CELLS = 32
# Fewer views form one cell, so that their search is exact.
MIN_PARTITIONED_VIEWS = 4000


class SearchResult(NamedTuple):
    """The result of a search, with one entry for each query."""

    extents: np.ndarray  # (n_queries, 4)
    confidences: np.ndarray  # the extent's expected IoU under the votes
    max_similarities: np.ndarray  # the cosine similarity to the nearest view


@dataclass(frozen=True)
class ViewIndex:
    """Unit ``vectors``, (n_views, EMBEDDING_SIZE), and ``extents``, (n_views, 4).

    ``cells``, (n_views,), are those of the vectors in an inverted file.
    """

    vectors: np.ndarray
    extents: np.ndarray
    cells: np.ndarray

    @classmethod
    def from_views(cls, vectors: np.ndarray, extents: np.ndarray) -> Self:
        """Partition the views, so that a query scans about as many as centroids."""
        if len(vectors) < MIN_PARTITIONED_VIEWS:
            return cls(vectors, extents, np.zeros(len(vectors), np.uint8))
        n_cells = math.isqrt(N_SCANNED_CELLS * len(vectors))
        return cls(vectors, extents, assign_cells(vectors, n_cells))

    def select_views(self, mask: np.ndarray) -> "ViewIndex":
        """Return an index of the masked views."""
        return ViewIndex(self.vectors[mask], self.extents[mask], self.cells[mask])

    def search_extents(
        self, queries: np.ndarray, mentions: list[list[np.ndarray]] | None = None
    ) -> SearchResult:
        """Return the consensus of each query's most similar views.

        ``mentions`` has, for each query, the points of each name in its text.
        """
        distances, neighbors = self._inverted_file.find_neighbors(queries, N_NEIGHBORS)
        similarities = 1 - distances.astype(float) / 2
        logits = similarities / TEMPERATURE
        for i, query_mentions in enumerate(mentions or []):
            if query_mentions:
                neighbors[i], logits[i] = self._select_views_with_mentions(
                    queries[i], neighbors[i], query_mentions
                )
        votes = softmax(2 * logits, axis=1)
        neighbor_extents = self.extents[neighbors]
        extents = _average_consensus(neighbor_extents, votes)
        overlaps = compute_iou(neighbor_extents, extents[:, None])
        confidences = np.sum(votes * overlaps, axis=1)
        return SearchResult(extents, confidences, similarities.max(axis=1))

    def _select_views_with_mentions(
        self, query: np.ndarray, neighbors: np.ndarray, mentions: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and logits of the best views, given the names' points.

        Only the logits of views that contain a point rise, so no others can join.
        """
        containing = np.concatenate([*map(self._find_containing_views, mentions)])
        candidates = np.union1d(neighbors, containing)
        n_mentions = np.bincount(
            candidates.searchsorted(containing), minlength=len(candidates)
        )
        logits = self.vectors[candidates] @ query / TEMPERATURE
        logits = logits + MENTION_WEIGHT * n_mentions
        best = np.argpartition(-logits, len(neighbors) - 1)[: len(neighbors)]
        return candidates[best], logits[best]

    def _find_containing_views(self, points: np.ndarray) -> np.ndarray:
        """Return the indices of the views that contain any of ``points``."""
        containing = []
        for point in points:
            nearby = self._center_tree.query_ball_point(point, self._max_radius, np.inf)
            indices = np.array(nearby, np.int64)
            mask = mask_containing_extents(self.extents[indices], point)
            containing.append(indices[mask])
        return np.unique(np.concatenate(containing))

    @cached_property
    def _inverted_file(self) -> InvertedFile:
        return InvertedFile(self.vectors, self.cells, N_SCANNED_CELLS)

    @cached_property
    def _center_tree(self) -> KDTree:
        # The first remainder of a tiny negative number is 360, which KDTree refuses.
        return KDTree(self.extents[:, :2] % 360 % 360, boxsize=360)

    @cached_property
    def _max_radius(self) -> float:
        """The largest half side of any view, with a margin for rounding."""
        return float(self.extents[:, 2:].max() / 2 + TOLERANCE)


@dataclass(frozen=True)
class ConfidenceCalibration:
    """The precision at each held-out confidence, which are in descending order.

    99% of held-out maps have at least ``min_similarity`` to some training view.
    """

    confidences: np.ndarray
    precisions: np.ndarray
    min_similarity: float

    @classmethod
    def from_queries(
        cls, index: ViewIndex, queries: np.ndarray, true_extents: np.ndarray
    ) -> Self:
        """Calibrate on the vectors of views that are not in ``index``."""
        extents, confidences, max_similarities = index.search_extents(queries)
        order = np.argsort(-confidences)
        is_correct = compute_iou(extents, true_extents)[order] >= MIN_IOU
        # The precision at each confidence, not above it: a new style has a larger
        # fraction of low confidences.
        precisions = isotonic_regression(is_correct, increasing=False).x
        min_similarity = np.quantile(max_similarities, 0.01)
        return cls(confidences[order], precisions, float(min_similarity))

    def find_threshold(self, precision: float) -> float:
        """Return the lowest confidence that reaches ``precision``, or infinity."""
        return float(self.confidences[self.precisions >= precision].min(initial=np.inf))


def _average_consensus(extents: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the extents that overlap the best-supported one.

    ``extents`` has shape (n_queries, n_neighbors, 4), and the result (n_queries, 4).
    """
    columns = extents.transpose(2, 0, 1).copy()
    columns[0] = wrap_longitudes(columns[0])
    support = np.empty_like(votes)
    _compute_support(*columns, votes, support)
    best = extents[np.arange(len(extents)), support.argmax(axis=1)]
    weights = votes * (compute_iou(best[:, None], extents) >= MIN_IOU)
    offsets = extents - best[:, None]
    offsets[..., 0] = wrap_longitudes(offsets[..., 0])
    weighted_sums = np.einsum("qn,qnc->qc", weights, offsets)
    return np.asarray(best + weighted_sums / weights.sum(axis=1, keepdims=True))


@compile_vector_kernel
def _compute_support(
    longitudes: np.ndarray,
    latitudes: np.ndarray,
    widths: np.ndarray,
    heights: np.ndarray,
    votes: np.ndarray,
    support: np.ndarray,
) -> None:
    """Fill ``support`` with each neighbour's expected IoU under its query's votes."""
    n_queries, n_neighbors = votes.shape
    for query in range(n_queries):
        for i in range(n_neighbors):
            total = 0.0
            for j in range(n_neighbors):
                total += votes[query, j] * compute_iou_at_distance(
                    abs(longitudes[query, i] - longitudes[query, j]),
                    abs(latitudes[query, i] - latitudes[query, j]),
                    (widths[query, i], heights[query, i]),
                    (widths[query, j], heights[query, j]),
                )
            support[query, i] = total
