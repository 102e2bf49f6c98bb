"""Rank the source rows by their similarity to each target row."""

import math

import numpy as np
import torch
from torch import Tensor

from skdigest._base.arrays import apply_in_chunks
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import get_rows_per_pass
from skdigest.nn.neighbors import find_nearest_neighbors

# Far fewer than the 100 bins of Ge and Yu (2017), as small images have few pixels.
N_BINS = 12
# More Gabor filters describe an image better, and cost time.
N_ORIENTATIONS = 4
WAVELENGTHS = (3.0, 6.0)
# A time bound on the pixels from which the bin edges are estimated.
MAX_EDGE_PIXELS = 200_000


def find_nearest_source_rows(
    target: np.ndarray, source: np.ndarray, n_neighbors: int, n_code_columns: int = 0
) -> np.ndarray:
    """Return source indices, shape (n_target_rows, n_neighbors), the nearest first.

    Tables are compared by Euclidean distance, as if their last ``n_code_columns`` were
    one-hot encoded. Images are compared by the symmetric Kullback–Leibler divergence
    of their histograms of filter responses.
    """
    width = target.shape[1] - n_code_columns
    if target.ndim == 2:
        queries = as_tensor(target[:, :width]).double()
        references = as_tensor(source[:, :width]).double()
        offsets = None
    else:
        # The divergence is Σ q·log q − p·log q − q·log p, plus a constant for each p.
        p, q = map(as_tensor, compute_filter_histograms(target, source))
        queries = torch.cat([p, p.log()], dim=1) / 2
        references = torch.cat([q.log(), q], dim=1)
        offsets = (q * q.log()).sum(dim=1)

    def add_code_distances(distances: Tensor, rows: slice) -> None:
        for column in range(width, width + n_code_columns):
            differs = target[rows, column, None] != source[:, column]
            distances.add_(as_tensor(differs), alpha=2)

    _, indices = find_nearest_neighbors(
        queries, references, n_neighbors, offsets, add_code_distances
    )
    return indices.int().numpy()


def compute_filter_histograms(
    target: np.ndarray, source: np.ndarray
) -> list[np.ndarray]:
    """Return both sets' normalised histograms, shape (n_images, n_filters * N_BINS).

    The bin edges are quantiles of the target's responses.
    """
    stride = min(math.ceil(target[:, 0].size / MAX_EDGE_PIXELS), len(target))
    sample = _compute_responses(target[::stride]).transpose(0, 1).flatten(1)
    quantiles = np.quantile(sample.numpy(), np.arange(1, N_BINS) / N_BINS, axis=1)
    edges = as_tensor(quantiles.T.astype(np.float32))  # (n_filters, N_BINS - 1)

    def compute_histograms(images: np.ndarray) -> np.ndarray:
        responses = _compute_responses(images)
        image_edges = edges.expand(len(images), -1, -1).contiguous()
        bins = torch.searchsorted(image_edges, responses)
        # Add-one smoothing keeps the divergence finite.
        counts = torch.ones(*bins.shape[:2], N_BINS, dtype=torch.float32)
        counts.scatter_add_(2, bins, torch.ones_like(responses))
        return (counts / counts.sum(dim=2, keepdim=True)).flatten(1).numpy()

    chunk_size = get_rows_per_pass(target.shape[1:])
    return [
        apply_in_chunks(compute_histograms, images, chunk_size)
        for images in (target, source)
    ]


def _compute_responses(images: np.ndarray) -> Tensor:
    """Return the channels, then Gabor responses: (n_images, n_filters, n_pixels)."""
    channels = as_tensor(images).float()
    gray = channels.mean(dim=1, keepdim=True)
    padded = torch.nn.functional.pad(gray, (3, 3, 3, 3), "replicate")
    filtered = torch.nn.functional.conv2d(padded, as_tensor(_make_gabor_filters()))
    # Rounding puts all responses to a constant region into one bin.
    return torch.cat([channels, filtered], dim=1).flatten(2).round(decimals=3)


def _make_gabor_filters() -> np.ndarray:
    """Return zero-mean convolution kernels, shape (n_filters, 1, 7, 7)."""
    rows, columns = np.mgrid[-3:4, -3:4]
    angles = np.pi * np.arange(N_ORIENTATIONS)[:, None, None] / N_ORIENTATIONS
    positions = columns * np.cos(angles) + rows * np.sin(angles)
    blocks = []
    for wavelength in WAVELENGTHS:
        phases = 2 * np.pi * positions / wavelength
        envelope = np.exp(-(rows**2 + columns**2) / (0.32 * wavelength**2))
        blocks += [np.cos(phases) * envelope, np.sin(phases) * envelope]
    filters = np.concatenate(blocks)
    filters -= filters.mean(axis=(1, 2), keepdims=True)
    return filters[:, None].astype(np.float32)
