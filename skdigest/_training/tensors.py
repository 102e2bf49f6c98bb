"""Convert between numpy arrays and torch tensors."""

from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from skdigest._stats.gaussian import compute_whitening_matrix


def as_tensor(array: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    """Return an array as a contiguous tensor, sharing its memory where possible.

    int32 becomes int64, which torch requires of labels and indices: it is the default
    integer of numpy 1 on Windows. All other dtypes are preserved.
    """
    writable = np.require(array, requirements=["C", "W"])
    if writable.dtype == np.int32:
        writable = writable.astype(np.int64)
    return torch.from_numpy(writable).to(device, non_blocking=True)


def compute_whitening_tensor(covariance: torch.Tensor) -> torch.Tensor:
    """Apply ``compute_whitening_matrix`` to a tensor.

    This synchronises a GPU, so a training step must not call it.
    """
    whitening = compute_whitening_matrix(covariance.cpu().numpy())
    return torch.from_numpy(whitening).to(covariance)


def to_arrays(nested: Any) -> Any:
    """Return nested dicts and lists with each tensor copied to an array."""
    return tree_map_only(
        torch.Tensor, lambda tensor: tensor.cpu().numpy().copy(), nested
    )


def to_tensors(nested: Any) -> Any:
    """Invert ``to_arrays``."""
    return tree_map_only(np.ndarray, torch.tensor, nested)
