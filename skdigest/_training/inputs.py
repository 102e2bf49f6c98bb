"""Convert table codes or images to network inputs, and build their default network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.parameters import resolve_auto
from skdigest._inputs import OneHotEncoding, compute_pixel_statistics
from skdigest._stats.extremes import find_extreme_rows
from skdigest._training.devices import MULTIPLICATIONS_PER_PIXEL
from skdigest._training.weights import evaluate_module, get_rows_per_pass
from skdigest.nn import MLP, ConvNet

# Rarer categories share one embedding vector, as their own would overfit.
MIN_EMBEDDED_ROWS = 5
NETWORK_ENCODER_OPTIONS = {"scaling": "robust", "min_extra_count": MIN_EMBEDDED_ROWS}


@dataclass(frozen=True)
class NetworkInputs:
    """The input transform: ``encoding`` for a table, else per-channel pixel statistics.

    ``shape`` is that of one input. ``embedded`` maps the index of each column with too
    many categories for one-hot encoding to its number of embedding vectors. The codes
    of these columns are the last inputs.
    """

    encoding: OneHotEncoding | None
    shape: tuple[int, ...]
    embedded: dict[int, int]
    pixel_mean: np.ndarray | None = None
    pixel_scale: np.ndarray | None = None

    def prepare_rows(self, rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Return network inputs of shape (n_samples, *shape)."""
        if self.encoding is None:
            return np.asarray((rows - self.pixel_mean) / self.pixel_scale)
        inputs = self.encoding.to_model_inputs(rows, dtype)
        if not self.embedded:
            return inputs
        max_codes = np.array(list(self.embedded.values())) - 1
        codes = np.fmin(rows[:, list(self.embedded)], max_codes)
        return np.concatenate([inputs, codes], axis=1, dtype=dtype)

    def prepare_for_training(self, rows: np.ndarray) -> np.ndarray:
        """Return float32 network inputs, computed in chunks."""
        return apply_in_chunks(lambda chunk: self.prepare_rows(chunk, np.float32), rows)

    def evaluate_network(
        self,
        network: torch.nn.Module,
        rows: np.ndarray,
        method: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> np.ndarray:
        """Return the output of a fitted ``network``, or of its ``method``."""
        chunk_rows = get_rows_per_pass(self.shape)
        return evaluate_module(network, rows, self.prepare_rows, method, chunk_rows)

    @property
    def dtype(self) -> torch.dtype:
        """The precision of predictions; float64 is slow in convolutions."""
        return torch.float32 if self.encoding is None else torch.float64

    def resolve_layer_sizes(self, sizes: Any) -> list[int]:
        """Resolve the ``hidden_layer_sizes`` parameter."""
        default_sizes = [128] if self.encoding is None else [256, 128]
        return np.atleast_1d(resolve_auto(sizes, default_sizes)).tolist()

    def get_max_batch_size(self, n_rows: int) -> int:
        """Return the upper bound of an automatic batch size for ``n_rows`` rows."""
        if self.encoding is None:
            return 64
        return int(np.clip(n_rows // 200, 256, 2048))

    def find_extreme_rows(self, rows: np.ndarray) -> np.ndarray:
        """Mask the table rows that have an extreme numeric value; no image has one."""
        if self.encoding is None:
            return np.zeros(len(rows), bool)
        return find_extreme_rows(rows, self.encoding.schema.numeric_input_columns)

    def build_network(
        self,
        sizes: Sequence[int],
        n_outputs: int,
        dropout: float,
        generator: torch.Generator,
    ) -> torch.nn.Sequential:
        """Return a new ConvNet or MLP with hidden layers of the given ``sizes``."""
        if self.encoding is None:
            return ConvNet(self.shape, sizes, n_outputs, dropout, generator)
        n_levels = list(self.embedded.values())
        return MLP(self.shape[0], sizes, n_outputs, dropout, generator, n_levels)

    def count_multiplications(self, sizes: Sequence[int], n_outputs: int) -> int:
        """Estimate the multiplications of a forward pass for one row."""
        if self.encoding is None:
            return MULTIPLICATIONS_PER_PIXEL * math.prod(self.shape)
        widths = [*self.shape, *sizes, n_outputs]
        return sum(n_in * n_out for n_in, n_out in pairwise(widths))


def measure_inputs(
    encoding: OneHotEncoding | None,
    rows: np.ndarray,
    sample_mask: np.ndarray | None = None,
    embed: bool = True,
) -> dict[str, Any]:
    """Return the fields of ``NetworkInputs`` other than ``encoding``.

    Pixel statistics are computed from the rows that ``sample_mask`` selects.
    """
    if encoding is None:
        mean, scale = compute_pixel_statistics(rows, sample_mask)
        return {
            "shape": rows.shape[1:],
            "embedded": {},
            "pixel_mean": mean,
            "pixel_scale": scale,
        }
    embedded = _count_embedding_vectors(encoding) if embed else {}
    return {"shape": (encoding.width + len(embedded),), "embedded": embedded}


def _count_embedding_vectors(encoding: OneHotEncoding) -> dict[int, int]:
    """Return the ``embedded`` field of ``NetworkInputs``."""
    n_vectors = {}
    for column, n_one_hot in encoding.n_common.items():
        counts = np.asarray(encoding.schema.category_counts[column])
        n_frequent = int(np.sum(counts >= MIN_EMBEDDED_ROWS))
        if n_frequent > n_one_hot:
            n_vectors[column] = n_frequent + 1  # the last is for all other categories
    return n_vectors
