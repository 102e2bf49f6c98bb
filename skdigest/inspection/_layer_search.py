"""Find a row's nearest references among the features of one layer."""

import math

import numpy as np
import torch
from torch import Tensor

from skdigest._stats.inverted_file import InvertedFile, assign_cells
from skdigest._training.tensors import as_tensor
from skdigest.nn.neighbors import find_nearest_neighbors

# These find over 90% of the 30 nearest of 4,000 references.
CELLS_PER_SQRT_REFERENCE = 1.5
N_SCANNED_CELLS = 8
# With fewer references for each neighbour, the scanned cells would miss many of them.
MIN_REFERENCES_PER_NEIGHBOR = 50
MIN_INDEXED_REFERENCES = 1000
# Wider layers, such as feature maps, use matrix products, which a GPU can compute.
MAX_INDEXED_FEATURES = 256


def assign_layer_cells(references: Tensor, n_neighbors: int) -> np.ndarray | None:
    """Return each reference's cell, or None if the layer is searched exactly."""
    n_references, n_features = references.shape
    min_references = max(
        MIN_REFERENCES_PER_NEIGHBOR * n_neighbors, MIN_INDEXED_REFERENCES
    )
    if n_references < min_references or n_features > MAX_INDEXED_FEATURES:
        return None
    n_cells = round(CELLS_PER_SQRT_REFERENCE * math.sqrt(n_references))
    return assign_cells(references.cpu().numpy(), n_cells)


class ExactSearch:
    """Compares a query with every reference, on the references' device."""

    def __init__(self, references: Tensor) -> None:
        self.references = references
        self.squared_norms = references.square().sum(dim=1)

    def find_neighbors(
        self, queries: Tensor, n_neighbors: int, excluded_indices: np.ndarray
    ) -> Tensor:
        """Return each query's neighbours, other than its excluded index (or -1)."""

        def exclude_references(distances: Tensor, block: slice) -> None:
            indices = excluded_indices[block]
            rows = np.flatnonzero(indices >= 0)
            if len(rows):
                distances[rows, indices[rows]] = torch.inf

        _, neighbors = find_nearest_neighbors(
            queries,
            self.references,
            n_neighbors,
            self.squared_norms,
            exclude_references,
        )
        return neighbors


class IndexedSearch:
    """Compares a query with the references of its nearest cells, on the CPU."""

    def __init__(self, references: Tensor, cells: np.ndarray) -> None:
        self.index = InvertedFile(references.cpu().numpy(), cells, N_SCANNED_CELLS)

    def find_neighbors(
        self, queries: Tensor, n_neighbors: int, excluded_indices: np.ndarray
    ) -> Tensor:
        """Return each query's neighbours, other than its excluded index (or -1)."""
        distances, neighbors = self.index.find_neighbors(
            queries.cpu().numpy(), n_neighbors + 1
        )
        # The last column replaces the excluded neighbour, or else the farthest.
        distances[neighbors == excluded_indices[:, None]] = np.inf
        neighbors[np.arange(len(neighbors)), distances.argmax(axis=1)] = neighbors[
            :, -1
        ]
        return as_tensor(neighbors[:, :-1], queries.device)
