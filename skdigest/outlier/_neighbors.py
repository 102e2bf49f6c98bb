"""A row's local and global distance to reference rows."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from skdigest._base.kernels import compile_vector_kernel
from skdigest._base.process_settings import use_one_blas_thread

# These were chosen on the design sets of the "Detectors" benchmark.
N_NEIGHBORS = 20
HULL_RIDGE = 0.2
# A cluster of a few percent of the rows is absent from most subsets of this size.
SUBSET_ROWS = 16
N_SUBSETS = 32
# Rows are searched as integer vectors of this norm. Their float32 products are exact,
# so a row's neighbours do not depend on the order in which BLAS sums a batch.
QUANTIZED_NORM = 4000
# A sort key is a float32 squared distance with the reference's index as its last bits.
MAX_REFERENCE_ROWS = 2**11
# The search first finds the minimum of each of this many interleaved groups.
N_GROUPS = 64
MAX_KEY = 2**31 - 1
# Keys are counted fastest in multiples of this.
VECTOR_KEYS = 32
# The hulls of this many rows are computed together, with SIMD instructions.
N_LANES = 64
# The products of this many rows stay in a processor's cache.
BLOCK_ROWS = 64
# A row at a smaller squared distance per feature is the reference row itself.
IDENTITY_TOLERANCE = 1e-10
# Bounds the error of a squared distance, relative to the row's squared norm.
ROUNDING_ERROR = 1e-5


class QuantizedRows(NamedTuple):
    """Rows that equal ``integers * steps[:, None]``, all in float32."""

    integers: np.ndarray
    steps: np.ndarray
    squared_norms: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "QuantizedRows":
        """Round each row to its own step."""
        integers = np.empty_like(rows)
        steps, squared_norms = np.empty((2, len(rows)), np.float32)
        _quantize_rows(rows, integers, steps, squared_norms)
        return cls(integers, steps, squared_norms)


class Neighborhoods(NamedTuple):
    """The result of a search, with one entry for each row."""

    indices: np.ndarray  # (n_rows, n_neighbors), the nearest first
    local_distances: np.ndarray  # to the regularised affine hull of those neighbours
    global_distances: np.ndarray  # to the nearest row of a small subset, on average


class NeighborIndex:
    """Searches reference rows, none of which is its own neighbour."""

    def __init__(self, references: np.ndarray) -> None:
        references = references[:MAX_REFERENCE_ROWS]
        self.references = np.ascontiguousarray(references, np.float32)
        n_references = len(references)
        self.n_neighbors = int(np.clip(n_references - 1, 1, N_NEIGHBORS))

        # Rows at an infinite distance complete the last group.
        padding = np.zeros((-n_references % N_GROUPS, references.shape[1]))
        self.quantized = QuantizedRows.from_rows(
            np.vstack([self.references, padding], dtype=np.float32)
        )
        self.quantized.squared_norms[n_references:] = np.inf

        rng = np.random.default_rng(0)
        n_draws = N_SUBSETS * SUBSET_ROWS
        n_permutations = n_draws // n_references + 1
        draws = [rng.permutation(n_references) for _ in range(n_permutations)]
        self.subsets = np.concatenate(draws)[:n_draws].reshape(N_SUBSETS, SUBSET_ROWS)

    def search_rows(self, rows: np.ndarray) -> Neighborhoods:
        """Return the neighbours and the distances of finite rows."""
        # Setting the limit takes longer than the search for a few rows.
        with use_one_blas_thread() if len(rows) > BLOCK_ROWS else nullcontext():
            return self._search_blocks(rows)

    def _search_blocks(self, rows: np.ndarray) -> Neighborhoods:
        rows = np.ascontiguousarray(rows, np.float32)
        n_rows, n_features = rows.shape
        integers, steps, squared_norms = QuantizedRows.from_rows(rows)
        indices = np.empty((n_rows, self.n_neighbors), np.intp)
        result = Neighborhoods(indices, np.empty(n_rows), np.empty(n_rows))
        products = np.empty((BLOCK_ROWS, len(self.quantized.steps)), np.float32)
        offsets = np.zeros((self.n_neighbors, n_features, N_LANES), np.float32)
        for start in range(0, n_rows, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            block_products = products[: n_rows - start]
            np.matmul(integers[block], self.quantized.integers.T, out=block_products)
            _find_neighbors(
                rows[block],
                steps[block],
                squared_norms[block],
                block_products,
                self.references,
                self.quantized.steps,
                self.quantized.squared_norms,
                self.subsets,
                indices[block],
                result.global_distances[block],
            )
        _compute_hull_distances(
            rows, self.references, indices, offsets, result.local_distances
        )
        return result


@compile_vector_kernel
def _quantize_rows(
    rows: np.ndarray, integers: np.ndarray, steps: np.ndarray, squared_norms: np.ndarray
) -> None:
    """Fill the last three arrays with the fields of ``QuantizedRows``."""
    for i in range(len(rows)):
        squared_norm = 1e-20
        for j in range(rows.shape[1]):
            squared_norm += np.float64(rows[i, j]) ** 2
        step = np.sqrt(squared_norm) / QUANTIZED_NORM
        inverse_step = np.float32(1 / step)
        total = 0.0
        for j in range(rows.shape[1]):
            integers[i, j] = np.rint(rows[i, j] * inverse_step)
            total += integers[i, j] ** 2
        steps[i] = step
        squared_norms[i] = total * step**2


@compile_vector_kernel
def _find_neighbors(
    rows: np.ndarray,
    row_steps: np.ndarray,
    row_norms: np.ndarray,
    products: np.ndarray,
    references: np.ndarray,
    reference_steps: np.ndarray,
    reference_norms: np.ndarray,
    subsets: np.ndarray,
    neighbor_indices: np.ndarray,
    global_distances: np.ndarray,
) -> None:
    """Fill the last two arrays, given the products of the quantised rows."""
    n_neighbors = neighbor_indices.shape[1]
    n_features = rows.shape[1]
    squared_distances = np.empty(len(reference_norms), np.float32)
    distance_bits = squared_distances.view(np.int32)
    keys = np.empty_like(distance_bits)
    key_groups = keys.reshape(-1, N_GROUPS)
    minima = np.empty(N_GROUPS, np.int32)
    candidates = np.empty(len(keys) + VECTOR_KEYS, np.int32)
    nearest = np.empty(n_neighbors + 2, np.int32)

    for i in range(len(rows)):
        factor = np.float32(-2) * row_steps[i]
        row_norm = row_norms[i]
        for j in range(len(keys)):
            product = products[i, j] * reference_steps[j]
            squared_distances[j] = abs(row_norm + reference_norms[j] + factor * product)
        for j in range(len(keys)):
            keys[j] = distance_bits[j] & np.int32(-MAX_REFERENCE_ROWS) | np.int32(j)
        _select_smallest(key_groups, minima, candidates, nearest)

        # Rounding may have ranked the row itself after other very near rows.
        self_rank = n_neighbors
        max_self_distance = ROUNDING_ERROR * row_norm + IDENTITY_TOLERANCE
        for rank in range(n_neighbors if len(references) > 1 else 0):
            index = nearest[rank]
            if squared_distances[index] > max_self_distance:
                break
            squared_norm = 0.0
            for feature in range(n_features):
                squared_norm += (references[index, feature] - rows[i, feature]) ** 2
            if squared_norm < IDENTITY_TOLERANCE * n_features:
                squared_distances[index] = np.inf
                self_rank = rank
                break
        for rank in range(n_neighbors):
            neighbor_indices[i, rank] = nearest[rank + (rank >= self_rank)]

        total = 0.0
        for subset in range(N_SUBSETS):
            minimum = np.float32(np.inf)
            for member in range(SUBSET_ROWS):
                value = squared_distances[np.uintp(subsets[subset, member])]
                minimum = value if value < minimum else minimum
            total += np.sqrt(minimum)
        global_distances[i] = total / N_SUBSETS


@compile_vector_kernel
def _select_smallest(
    keys: np.ndarray, minima: np.ndarray, candidates: np.ndarray, selected: np.ndarray
) -> None:
    """Fill all but the last of ``selected`` with the smallest keys' indices, in order.

    The k-th smallest of the minima of the columns of ``keys`` bounds the k smallest
    keys, so that few are left to sort. Ranks are counted, which needs no branches.
    """
    n_selected = len(selected) - 1
    minima[:] = MAX_KEY
    for member in range(len(keys)):
        for group in range(keys.shape[1]):
            minima[group] = min(minima[group], keys[member, group])
    bound = np.int32(0)
    for minimum in minima:
        rank = _count_smaller(minima, len(minima), minimum)
        bound = max(bound, minimum if rank < n_selected else bound)

    n_candidates = 0
    for group in range(N_GROUPS):
        if minima[group] <= bound:
            for member in range(len(keys)):
                candidates[np.uintp(n_candidates)] = keys[member, group]
                n_candidates += keys[member, group] <= bound

    n_padded = n_candidates + -n_candidates % VECTOR_KEYS
    candidates[n_candidates:n_padded] = MAX_KEY
    for index in range(n_candidates):
        rank = _count_smaller(candidates, n_padded, candidates[index])
        selected[min(rank, n_selected)] = candidates[index] % MAX_REFERENCE_ROWS


@compile_vector_kernel
def _count_smaller(keys: np.ndarray, n_keys: int, key: np.int32) -> np.int32:
    """Return how many of the first ``n_keys`` are less than ``key``."""
    count = np.int32(0)
    for index in range(n_keys):
        count = np.int32(count + np.int32(keys[index] < key))
    return count


@compile_vector_kernel
def _compute_hull_distances(
    rows: np.ndarray,
    references: np.ndarray,
    neighbor_indices: np.ndarray,
    offsets: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Fill ``distances`` with those to the regularised affine hulls of the neighbours.

    A squared distance is 1 / (1ᵀ G⁻¹ 1), where G is a ridge plus the Gram matrix of the
    neighbours' offsets from the row. Each row takes one lane of the last axis.
    """
    n_neighbors, n_features, n_lanes = offsets.shape
    # The Cholesky factor L of G, with L⁻¹ 1 in an additional row.
    factor = np.empty((n_neighbors + 1, n_neighbors, n_lanes), np.float32)
    sums = np.empty(n_lanes, np.float32)
    inverse_pivots = np.empty(n_lanes, np.float32)
    ridges = np.ones(n_lanes, np.float32)

    for start in range(0, len(rows), n_lanes):
        n_rows = min(n_lanes, len(rows) - start)
        for lane in range(n_rows):
            for i in range(n_neighbors):
                index = neighbor_indices[start + lane, i]
                for feature in range(n_features):
                    offsets[i, feature, lane] = (
                        references[index, feature] - rows[start + lane, feature]
                    )
        ridges[:] = 1e-9
        weight = np.float32(HULL_RIDGE / n_neighbors)
        for i in range(n_neighbors):
            for feature in range(n_features):
                for lane in range(N_LANES):
                    ridges[lane] += weight * offsets[i, feature, lane] ** 2

        for j in range(n_neighbors):
            for i in range(j, n_neighbors + 1):
                sums[:] = i == n_neighbors
                for feature in range(n_features if i < n_neighbors else 0):
                    for lane in range(n_lanes):
                        sums[lane] += (
                            offsets[i, feature, lane] * offsets[j, feature, lane]
                        )
                for k in range(j):
                    for lane in range(n_lanes):
                        sums[lane] -= factor[i, k, lane] * factor[j, k, lane]
                if i == j:
                    for lane in range(n_lanes):
                        inverse_pivots[lane] = 1 / np.sqrt(sums[lane] + ridges[lane])
                for lane in range(n_lanes):
                    factor[i, j, lane] = sums[lane] * inverse_pivots[lane]

        for lane in range(n_rows):
            squared_norm = 0.0
            for j in range(n_neighbors):
                squared_norm += factor[n_neighbors, j, lane] ** 2
            distances[start + lane] = 1 / np.sqrt(squared_norm)
