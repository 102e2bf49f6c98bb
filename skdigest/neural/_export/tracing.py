"""Record a network's forward pass as symbolic tensors.

torch's own exporter needs a further package and several seconds, and it writes
operators that ONNX Runtime has only in float32.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from skdigest._onnx.graph import Tensor
from skdigest.neural._export.operators import (
    CASTING_FUNCTIONS,
    CONVERTERS,
    RESHAPING_FUNCTIONS,
    SPLITTING_FUNCTIONS,
)

# The example has one of these prime numbers of rows, by which an axis of rows is known.
_ROW_COUNTS = (101, 103, 107, 109, 113, 127, 131, 137)
# These use a tensor's values without returning a tensor, so the trace would lose them.
_VALUE_FUNCTIONS = {
    "array",
    "bool",
    "index",
    "int",
    "item",
    "numpy",
    "setitem",
    "tolist",
}


def trace_network(network: nn.Module, inputs: Tensor, n_inputs: int) -> Tensor:
    """Return the output of a network on the CPU, for shape (n_rows, n_inputs)."""
    weights = [*network.parameters(), *network.buffers()]
    sizes = {n_inputs, *chain(*(weight.shape for weight in weights))} - {0}
    n_rows = next(n for n in _ROW_COUNTS if all(size % n for size in sizes))
    example = weights[0].new_zeros(n_rows, n_inputs)
    tracer = _Tracer(example, inputs)
    with torch.no_grad(), tracer:
        outputs = network(example)
    return tracer.symbols[outputs]


class _Tracer(TorchFunctionMode):
    """Maps each tensor that depends on the example to a symbolic one."""

    def __init__(self, example: torch.Tensor, inputs: Tensor) -> None:
        super().__init__()
        self.n_rows = len(example)
        self.symbols = {example: inputs}  # torch hashes a tensor by its identity

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not any(tensor in self.symbols for tensor in _iter_tensors([args, kwargs])):
            return result
        name = func.__name__.strip("_")
        if name.startswith("new_"):  # a constant with the dtype of a traced tensor
            return result
        uses_values = name in _VALUE_FUNCTIONS or isinstance(result, float)
        if not (list(_iter_tensors(result)) or uses_values):  # such as the shape
            return result
        try:
            if name in SPLITTING_FUNCTIONS:
                self._record_parts(args[0], result)
            else:
                self.symbols[result] = self._convert_call(name, args, kwargs, result)
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"ONNX cannot express the module's call of {name!r}: {error}. Export "
                "module_ with torch.onnx instead."
            ) from error
        return result

    def _record_parts(self, tensor: torch.Tensor, parts: Sequence[Any]) -> None:
        """Record consecutive slices along the axis in which their shape differs."""
        axis = int(np.argmax(np.not_equal(tensor.shape, parts[0].shape)))
        if len(parts) > 1 and tensor.shape[axis] % self.n_rows == 0:
            raise ValueError("it splits the rows")
        bounds = np.cumsum([0, *(part.shape[axis] for part in parts)])
        bounds[-1] = np.iinfo(np.int64).max
        symbol = self.symbols[tensor]
        for part, (start, stop) in zip(parts, pairwise(bounds), strict=True):
            self.symbols[part] = symbol.apply_operator("Slice", [start], [stop], [axis])

    def _convert_call(self, name: str, args: Any, kwargs: Any, result: Any) -> Tensor:
        if not isinstance(result, torch.Tensor):
            raise ValueError("its result is not one tensor")
        if name in CASTING_FUNCTIONS:
            if result.dtype not in (torch.float32, torch.float64, torch.int64):
                raise ValueError(f"its result has the dtype {result.dtype}")
            dtype = np.float64 if result.is_floating_point() else np.int64
            return self.symbols[args[0]].astype(dtype)
        if name in RESHAPING_FUNCTIONS:
            return self._reshape_like(self.symbols[args[0]], result)
        if name == "transpose":
            axes = np.arange(result.ndim)
            swapped = [*args[1:], *kwargs.values()]
            axes[swapped] = axes[swapped[::-1]]
            symbol = self.symbols[args[0]].apply_operator(
                "Transpose", perm=axes.tolist()
            )
            # Older runtimes fuse a transpose and a product into a float32 operator.
            return self._reshape_like(symbol, result)
        if name not in CONVERTERS:
            raise ValueError("skdigest has no converter for it")
        if name == "batch_norm" and result.ndim != 2:
            raise ValueError("its input is no matrix")
        arguments = {key: self._convert_value(value) for key, value in kwargs.items()}
        symbol = CONVERTERS[name](*self._convert_value(args), **arguments)
        if result.is_floating_point() != (symbol.dtype == np.float64):
            raise ValueError("it mixes integers and floats")
        if result in self.symbols and symbol is not self.symbols[result]:
            self._check_no_aliases(result)
        return symbol

    def _reshape_like(self, symbol: Tensor, example: torch.Tensor) -> Tensor:
        shape = [size if size % self.n_rows else -1 for size in example.shape]
        return symbol.apply_operator("Reshape", shape)

    def _convert_value(self, value: Any) -> Any:
        """Replace traced tensors by their symbols, and other tensors by arrays."""
        if isinstance(value, list | tuple):
            return tuple(map(self._convert_value, value))
        if not isinstance(value, torch.Tensor):
            return value
        if value in self.symbols:
            return self.symbols[value]
        if self.n_rows in value.shape:
            raise ValueError("an operand's shape depends on the number of rows")
        array = value.detach().numpy()
        return array.astype(np.float64) if value.is_floating_point() else array

    def _check_no_aliases(self, tensor: torch.Tensor) -> None:
        """Reject a change in place of memory that another traced tensor shares."""
        address = tensor.untyped_storage().data_ptr()
        for other in self.symbols:
            if other is not tensor and other.untyped_storage().data_ptr() == address:
                raise ValueError("it changes in place a tensor that has a view")


def _iter_tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_tensors(item)
