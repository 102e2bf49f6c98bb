"""Store a fitted module's weights as numpy arrays, restore it and evaluate it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from skdigest._base.arrays import CHUNK_ROWS, apply_in_chunks
from skdigest._base.torch_modes import suspend_torch_modes
from skdigest._training.inference import freeze_for_inference, prepare_inference
from skdigest._training.tensors import as_tensor

# A memory bound: 2 MB of float64 inputs in one forward pass.
VALUES_PER_PASS = 2**18
# A weight array with a smaller fraction of non-zero values is stored packed.
MAX_PACKED_DENSITY = 0.9

Module = TypeVar("Module", bound=torch.nn.Module)


def save_weights(module: torch.nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of a module's ``state_dict`` as arrays."""
    state = module.state_dict()
    return {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}


def pack_weights(weights: dict[str, np.ndarray]) -> dict[str, Any]:
    """Replace each sparse matrix by (shape, bit mask, non-zero values)."""
    packed: dict[str, Any] = dict(weights)
    for name, array in weights.items():
        if array.ndim > 1 and np.count_nonzero(array) < MAX_PACKED_DENSITY * array.size:
            nonzero_mask = array != 0
            packed[name] = (array.shape, np.packbits(nonzero_mask), array[nonzero_mask])
    return packed


def unpack_weight(packed: Any) -> np.ndarray:
    """Invert ``pack_weights`` for one array."""
    if isinstance(packed, np.ndarray):
        return packed
    shape, bit_mask, values = packed
    array = np.zeros(shape, values.dtype)
    array.flat[np.flatnonzero(np.unpackbits(bit_mask))] = values
    return array


def load_weights(module: Module, weights: dict[str, Any]) -> Module:
    """Load saved, possibly packed, weights into ``module``; return it."""
    try:
        module.load_state_dict(
            {
                name: torch.tensor(unpack_weight(packed))
                for name, packed in weights.items()
            }
        )
    except RuntimeError as error:
        raise ValueError(f"the weights do not match the network: {error}") from error
    return module


@suspend_torch_modes()
def restore_module(
    build: Callable[[torch.Generator], Module],
    weights: dict[str, Any],
    device: torch.device | str,
    dtype: torch.dtype = torch.float64,
) -> Module:
    """Build a module with saved weights, frozen for inference.

    In float64, a row's result does not depend on the other rows of its batch.
    """
    module = load_weights(build(torch.Generator()), weights)
    return freeze_for_inference(module.to(device, dtype))


def get_rows_per_pass(row_shape: Sequence[int]) -> int:
    """Return the batch size for inference on inputs of shape ``row_shape``."""
    return int(np.clip(VALUES_PER_PASS // np.prod(row_shape), 16, 2048))


def evaluate_module(
    module: torch.nn.Module,
    rows: np.ndarray,
    prepare: Callable[[np.ndarray], np.ndarray],
    method: Callable[[torch.Tensor], torch.Tensor] | None = None,
    chunk_rows: int = CHUNK_ROWS,
) -> np.ndarray:
    """Return ``module(prepare(rows))``, computed in chunks and checked to be finite.

    ``method``, if given, is called instead of ``module``.
    """
    weight = next(module.parameters())
    forward = method or module

    def evaluate_chunk(chunk: np.ndarray) -> np.ndarray:
        inputs = as_tensor(prepare(chunk)).to(weight.device, weight.dtype)
        return forward(inputs).cpu().numpy()

    with prepare_inference(module, rows.size), torch.no_grad():
        if not len(rows):
            # Many layers reject an empty batch, so one row of zeros gives the shape.
            return evaluate_chunk(np.zeros((1, *rows.shape[1:]), rows.dtype))[:0]
        outputs = apply_in_chunks(evaluate_chunk, rows, chunk_rows)
    if not np.isfinite(outputs).all():
        raise ValueError(
            "The network's output is not finite. X has values far outside the range "
            "of the training rows; check its units."
        )
    return outputs
