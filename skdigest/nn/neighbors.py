"""Brute-force search for nearest neighbours, on any device."""

from collections.abc import Callable

import torch
from torch import Tensor

# A block of distances this large stays in a processor's cache.
DISTANCES_PER_BLOCK = 2**20
GROUP_SIZE = 12


def compute_relative_distances(
    queries: Tensor, references: Tensor, offsets: Tensor | None = None
) -> Tensor:
    """Return offsets − 2·q·r for each query q and reference r.

    The default offsets are ‖r‖², which gives the squared distance less ‖q‖².
    """
    offsets = references.square().sum(dim=1) if offsets is None else offsets
    return torch.addmm(offsets, queries, references.T, alpha=-2)


def find_nearest_neighbors(
    queries: Tensor,
    references: Tensor,
    k: int,
    offsets: Tensor | None = None,
    adjust: Callable[[Tensor, slice], None] | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each query's k smallest relative distances, sorted, and their indices.

    ``adjust(distances, rows)`` may change the distances of some queries in place.
    """
    offsets = references.square().sum(dim=1) if offsets is None else offsets
    block_size = max(DISTANCES_PER_BLOCK // len(references), 64)
    results = []
    for start in range(0, len(queries), block_size):
        rows = slice(start, start + block_size)
        distances = compute_relative_distances(queries[rows], references, offsets)
        if adjust is not None:
            adjust(distances, rows)
        results.append(_find_smallest(distances, k))
    values, indices = zip(*results, strict=True)
    return torch.cat(values), torch.cat(indices)


def _find_smallest(distances: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the k smallest values of each row, and their column indices.

    ``topk`` is slow on long rows. The result lies in the k groups of ``GROUP_SIZE``
    columns with the smallest minima, or in the ungrouped last columns.
    """
    n_columns = distances.shape[1]
    n_groups = n_columns // GROUP_SIZE
    if n_groups < 4 * k:
        values, indices = distances.topk(k, largest=False)
        return values, indices
    n_grouped = n_groups * GROUP_SIZE
    minima = distances[:, :n_grouped].unflatten(1, (GROUP_SIZE, n_groups)).amin(dim=1)
    groups = minima.topk(k, largest=False, sorted=False).indices
    columns = torch.arange(n_columns, device=distances.device)
    group_columns = (groups[:, :, None] + columns[:n_grouped:n_groups]).flatten(1)
    ungrouped_columns = columns[n_grouped:].expand(len(distances), -1)
    candidates = torch.cat([group_columns, ungrouped_columns], dim=1)
    values, indices = distances.gather(1, candidates).topk(k, largest=False)
    return values, candidates.gather(1, indices)
