"""The ONNX equivalents, in float64, of the torch functions that table networks call.

A converter has the parameters of its torch function, with symbolic tensors. An operand
that does not depend on the input is a numpy array.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skdigest._onnx.functions import compute_normal_cdf
from skdigest._onnx.graph import Tensor, select_where, to_tensor


def _make_unary(operator: str) -> Callable[..., Tensor]:
    return lambda input, inplace=False: input.apply_operator(operator)


def _make_binary(operator: str) -> Callable[..., Tensor]:
    return lambda input, other: to_tensor(input, float).apply_binary(operator, other)


def _make_reduction(operator: str) -> Callable[..., Tensor]:
    def reduce_axes(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
        return input.apply_operator(operator, np.atleast_1d(dim), keepdims=int(keepdim))

    return reduce_axes


def _make_softmax(operator: str) -> Callable[..., Tensor]:
    def normalize_axis(input: Tensor, dim: int, **options: Any) -> Tensor:
        # Without dim, torch takes axis 1 of a matrix.
        return input.apply_operator(operator, axis=1 if dim is None else dim)

    return normalize_axis


def _apply_linear(input: Tensor, weight: Any, bias: Any = None) -> Tensor:
    return _apply_affine(input @ weight.T, None, bias)


def _apply_affine(values: Tensor, weight: Any, bias: Any) -> Tensor:
    values = values if weight is None else values * weight
    return values if bias is None else values + bias


def _apply_batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training:
        raise ValueError("a row's result depends on its batch")
    normalized = (input - running_mean) / np.sqrt(running_var + eps)
    return _apply_affine(normalized, weight, bias)


def _apply_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Tensor:
    axes = np.arange(-len(normalized_shape), 0)
    deviations = input - input.apply_operator("ReduceMean", axes)
    variance = (deviations * deviations).apply_operator("ReduceMean", axes)
    return _apply_affine(
        deviations / (variance + eps).apply_operator("Sqrt"), weight, bias
    )


def _apply_dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    if training:
        raise ValueError("it is random")
    return input


def _apply_gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return input * compute_normal_cdf(input)
    polynomial = input * (input * input * 0.044715 + 1)
    return input / ((polynomial * -np.sqrt(8 / np.pi)).apply_operator("Exp") + 1)


def _apply_silu(input: Tensor, inplace: bool = False) -> Tensor:
    # ONNX Runtime would fuse a product with a sigmoid into a float32 operator.
    return input / (input.apply_operator("Neg").apply_operator("Exp") + 1)


def _apply_elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return select_where(input > 0, input, (input.apply_operator("Exp") - 1) * alpha)


def _apply_leaky_relu(
    input: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Tensor:
    return select_where(input > 0, input, input * negative_slope)


def _apply_softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    smooth = ((input * beta).apply_operator("Exp") + 1).apply_operator("Log") / beta
    return select_where(input * beta > threshold, input, smooth)


def _clamp_values(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return input.clip(-np.inf if min is None else min, np.inf if max is None else max)


def _concatenate_tensors(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    first, *others = map(to_tensor, tensors)
    return first.apply_operator("Concat", *others, axis=dim)


def _index_tensor(input: Tensor, key: Any) -> Tensor:
    """Apply slices, then integers; the rows must be taken whole."""
    indices = key if isinstance(key, tuple) else (key,)
    if indices[0] is Ellipsis:
        axes = range(1 - len(indices), 0)
    elif isinstance(indices[0], slice) and indices[0] == slice(None):
        axes = range(1, len(indices))
    else:
        raise ValueError("it selects rows")
    integers = {}
    for axis, index in zip(axes, indices[1:], strict=True):
        if isinstance(index, slice):
            stop = np.iinfo(np.int64).max if index.stop is None else index.stop
            bounds = [[index.start or 0], [stop], [axis], [index.step or 1]]
            input = input.apply_operator("Slice", *bounds)
        elif isinstance(index, int):
            integers[axis] = index
        else:
            raise ValueError(f"its index {index!r} is no integer or slice")
    # In this order, removing an axis does not renumber the remaining ones.
    for axis in sorted(integers, key=abs, reverse=True):
        input = input.apply_operator("Gather", integers[axis], axis=axis)
    return input


# These only change the shape, so the shape of their result determines them.
RESHAPING_FUNCTIONS = {
    *("clone", "contiguous", "detach", "flatten", "reshape"),
    *("squeeze", "unflatten", "unsqueeze", "view", "view_as"),
}
SPLITTING_FUNCTIONS = {"chunk", "split", "tensor_split"}
CASTING_FUNCTIONS = {"double", "float", "long", "to"}

CONVERTERS: dict[str, Callable[..., Tensor]] = {
    "abs": _make_unary("Abs"),
    "add": _make_binary("Add"),
    "addmm": lambda input, mat1, mat2: to_tensor(mat1) @ mat2 + input,
    "batch_norm": _apply_batch_norm,
    "bmm": _make_binary("MatMul"),
    "cat": _concatenate_tensors,
    "clamp": _clamp_values,
    "div": _make_binary("Div"),
    "dropout": _apply_dropout,
    "elu": _apply_elu,
    "embedding": lambda input, weight, **_: to_tensor(weight).apply_operator(
        "Gather", input
    ),
    "exp": _make_unary("Exp"),
    "gelu": _apply_gelu,
    "getitem": _index_tensor,
    "index_select": lambda input, dim, index: input.apply_operator(
        "Gather", index, axis=dim
    ),
    "layer_norm": _apply_layer_norm,
    "leaky_relu": _apply_leaky_relu,
    "linear": _apply_linear,
    "log": _make_unary("Log"),
    "log_sigmoid": lambda input: _apply_softplus(input * -1) * -1,
    "log_softmax": _make_softmax("LogSoftmax"),
    "logsumexp": _make_reduction("ReduceLogSumExp"),
    "matmul": _make_binary("MatMul"),
    "mean": _make_reduction("ReduceMean"),
    "mul": _make_binary("Mul"),
    "neg": _make_unary("Neg"),
    "pow": _make_binary("Pow"),
    "relu": _make_unary("Relu"),
    "rsub": lambda input, other: to_tensor(other, float) - input,
    "sigmoid": _make_unary("Sigmoid"),
    "silu": _apply_silu,
    "softmax": _make_softmax("Softmax"),
    "softplus": _apply_softplus,
    "sqrt": _make_unary("Sqrt"),
    "sub": _make_binary("Sub"),
    "sum": _make_reduction("ReduceSum"),
    "tanh": _make_unary("Tanh"),
}
