"""Approximate nearest-neighbour search with an inverted file index.

k-means partitions the references into cells. A query is compared with every centroid,
and then with the references of the nearest cells. With about √n cells, both steps take
O(√n). Each query is searched separately, so its result does not depend on its batch.
"""

import numpy as np
from scipy.sparse import csr_array

from skdigest._base.arrays import group_indices
from skdigest._base.kernels import compile_subroutine, compile_vector_kernel

N_KMEANS_ITERATIONS = 2
# k-means is fitted on a sample with this many references for each cell.
SAMPLES_PER_CELL = 16
# Duplicates can make a cell arbitrarily large. Only this multiple of the mean size
# is indexed.
MAX_RELATIVE_CELL_SIZE = 16
# The distance kernel is unrolled over this many rows.
N_UNROLLED_ROWS = 4
MAX_KEY = 2**32 - 1


def assign_cells(references: np.ndarray, n_cells: int) -> np.ndarray:
    """Return each reference's k-means cell, below ``n_cells``; it is deterministic."""
    references = np.ascontiguousarray(references, np.float32)
    order = np.random.default_rng(0).permutation(len(references))
    sample = references[order[: SAMPLES_PER_CELL * n_cells]]
    centroids = sample[:n_cells]
    for _ in range(N_KMEANS_ITERATIONS):
        centroids = _compute_centroids(sample, _find_cells(sample, centroids))
    return _find_cells(references, centroids).astype(np.min_scalar_type(n_cells))


class InvertedFile:
    """An index of ``references`` by their ``cells``.

    A query scans its ``n_scanned_cells`` nearest cells. With one cell it is exact.
    """

    def __init__(
        self, references: np.ndarray, cells: np.ndarray, n_scanned_cells: int
    ) -> None:
        members = group_indices(np.arange(len(references)), cells)
        max_size = MAX_RELATIVE_CELL_SIZE * len(references) // len(members)
        members = [_truncate_cell(references, indices, max_size) for indices in members]
        self.order = np.concatenate(members)
        self.cell_starts = np.cumsum([0, *map(len, members)], dtype=np.int64)
        self.sorted_references = _pad_rows(references[self.order])
        self.centroids = _pad_rows(_compute_centroids(references, cells))
        self.n_scanned_cells = n_scanned_cells

    def find_neighbors(
        self, queries: np.ndarray, n_neighbors: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the neighbours' squared distances and indices, in no specific order.

        Both have shape (n_queries, min(n_neighbors, n_references)).
        """
        shape = (len(queries), min(n_neighbors, len(self.order)))
        distances = np.empty(shape, np.float32)
        positions = np.empty(shape, np.int64)
        _search_cells(
            np.ascontiguousarray(queries, np.float32),
            self.centroids,
            self.sorted_references,
            self.cell_starts,
            self.n_scanned_cells,
            distances,
            positions,
        )
        return distances, self.order[positions]


def _truncate_cell(
    references: np.ndarray, indices: np.ndarray, max_size: int
) -> np.ndarray:
    """Return up to ``max_size`` of a cell's ``indices``.

    Half are the farthest from the centroid, which are not among the duplicates that
    fill the cell. The others are the first.
    """
    if len(indices) <= max_size:
        return indices
    rows = references[indices]
    distances = np.linalg.norm(rows - rows.mean(axis=0), axis=1)
    is_selected = np.zeros(len(indices), bool)
    is_selected[np.argsort(-distances, kind="stable")[: max_size // 2]] = True
    is_selected[np.flatnonzero(~is_selected)[: max_size - max_size // 2]] = True
    return np.asarray(indices[is_selected])


def _pad_rows(rows: np.ndarray) -> np.ndarray:
    """Return float32 rows, followed by the zeros that the unrolled kernel may read."""
    padded = np.zeros((len(rows) + N_UNROLLED_ROWS, rows.shape[1]), np.float32)
    padded[: len(rows)] = rows
    return padded


def _compute_centroids(references: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the mean of each non-empty cell, in the order of the cells."""
    _, rows, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    weights = (1 / sizes[rows]).astype(np.float32)
    averaging = csr_array((weights, (rows, np.arange(len(cells)))))
    return np.ascontiguousarray(averaging @ references, np.float32)


def _find_cells(references: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the index of each reference's nearest centroid."""
    exact_index = InvertedFile(centroids, np.zeros(len(centroids), int), 1)
    _, indices = exact_index.find_neighbors(references, 1)
    return indices[:, 0]


@compile_vector_kernel
def _search_cells(
    queries: np.ndarray,
    centroids: np.ndarray,
    references: np.ndarray,
    cell_starts: np.ndarray,
    n_scanned_cells: int,
    neighbor_distances: np.ndarray,
    neighbor_positions: np.ndarray,
) -> None:
    """Fill the last two arrays with each query's nearest rows in its nearest cells."""
    n_cells = len(cell_starts) - 1
    n_neighbors = neighbor_positions.shape[1]
    cell_distances = np.empty(len(centroids), np.float32)
    cells = np.empty(len(centroids), np.int64)
    distances = np.empty(len(references), np.float32)
    positions = np.empty(len(references), np.int64)
    selected = np.empty(len(references), np.int64)
    # Non-negative floats have the order of their bits, in which NaN comes last.
    cell_keys = cell_distances.view(np.uint32)
    keys = distances.view(np.uint32)

    for i in range(len(queries)):
        query = queries[i]
        _compute_distances(query, centroids, 0, n_cells, cell_distances, 0)
        n_selected_cells = min(n_scanned_cells, n_cells)
        n_candidates = 0
        while n_candidates < n_neighbors:  # repeats only if the cells are too small
            _select_smallest(cell_keys, n_cells, n_selected_cells, cells)
            n_candidates = 0
            for rank in range(n_selected_cells):
                start = cell_starts[cells[rank]]
                size = cell_starts[cells[rank] + 1] - start
                _compute_distances(
                    query, references, start, size, distances, n_candidates
                )
                for row in range(size):
                    positions[np.uintp(n_candidates + row)] = start + row
                n_candidates += size
            n_selected_cells = min(2 * n_selected_cells, n_cells)

        _select_smallest(keys, n_candidates, n_neighbors, selected)
        for rank in range(n_neighbors):
            neighbor_distances[i, rank] = distances[selected[rank]]
            neighbor_positions[i, rank] = positions[selected[rank]]


@compile_subroutine
def _compute_distances(
    query: np.ndarray,
    rows: np.ndarray,
    start: int,
    n_rows: int,
    distances: np.ndarray,
    offset: int,
) -> None:
    """Write the squared distances to ``rows[start:][:n_rows]`` from index ``offset``.

    ``n_rows`` is rounded up to a multiple of ``N_UNROLLED_ROWS``.
    """
    for step in range(0, n_rows, N_UNROLLED_ROWS):
        row = start + step
        first = second = third = fourth = np.float32(0)
        for feature in range(len(query)):
            value = query[feature]
            first += (rows[np.uintp(row), feature] - value) ** 2
            second += (rows[np.uintp(row + 1), feature] - value) ** 2
            third += (rows[np.uintp(row + 2), feature] - value) ** 2
            fourth += (rows[np.uintp(row + 3), feature] - value) ** 2
        distances[np.uintp(offset + step)] = first
        distances[np.uintp(offset + step + 1)] = second
        distances[np.uintp(offset + step + 2)] = third
        distances[np.uintp(offset + step + 3)] = fourth


@compile_subroutine
def _select_smallest(
    keys: np.ndarray, n_keys: int, n_selected: int, selected: np.ndarray
) -> None:
    """Start ``selected`` with the indices of the smallest of ``keys[:n_keys]``.

    Bisection finds the threshold by counting, which unlike a heap needs no branches.
    """
    lower = 0
    upper = MAX_KEY
    while lower < upper:
        middle = (lower + upper) // 2
        threshold = np.uint32(middle)
        count = np.int32(0)
        for index in range(n_keys):
            count = np.int32(count + np.int32(keys[index] <= threshold))
        lower = middle + 1 if count <= n_selected else lower
        upper = middle if count >= n_selected else upper

    # Keys equal to the threshold fill the remaining entries.
    n_written = 0
    for index in range(n_keys):
        selected[np.uintp(n_written)] = index
        n_written += keys[index] < lower
    index = 0
    while n_written < n_selected:
        selected[n_written] = index
        n_written += keys[index] == lower
        index += 1
