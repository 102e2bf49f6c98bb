"""Record ONNX operators through arithmetic on symbolic tensors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

STRING = np.dtype(object)


@dataclass(frozen=True, eq=False)
class Tensor:
    """The result of ``operator``, or a "Constant", or an "Input" of the graph.

    An array among the ``attributes`` is a tensor attribute. ``label`` names the node in
    the error messages of a runtime.
    """

    operator: str
    dtype: np.dtype
    operands: tuple["Tensor", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    label: str = ""

    # Makes numpy call the reflected operators below.
    __array_ufunc__ = None

    def apply_operator(
        self, operator: str, *others: Any, dtype: Any = None, **attributes: Any
    ) -> "Tensor":
        """Return an operator's result, by default of this tensor's dtype."""
        operands = (self, *map(to_tensor, others))
        return Tensor(operator, np.dtype(dtype or self.dtype), operands, attributes)

    def apply_binary(self, operator: str, other: Any, dtype: Any = None) -> "Tensor":
        """Apply a binary operator; a constant operand gets this tensor's dtype."""
        return self.apply_operator(operator, to_tensor(other, self.dtype), dtype=dtype)

    def astype(self, dtype: Any) -> "Tensor":
        """Return the values in another dtype."""
        if self.dtype == dtype:
            return self
        return self.apply_operator("Cast", dtype=dtype, to=np.dtype(dtype))

    def reshape_rows(self, *row_shape: int) -> "Tensor":
        """Reshape each row. ``row_shape`` has no -1, which fails without rows."""
        return self.apply_operator("Reshape", [-1, *row_shape])

    def take_columns(self, indices: Any) -> "Tensor":
        """Index axis 1; a single index removes the axis."""
        return self.apply_operator("Gather", np.asarray(indices, np.int64), axis=1)

    def reduce_axis(self, operator: str, axis: int) -> "Tensor":
        """Apply an operator such as "ReduceSum", and remove the axis."""
        return self.apply_operator(operator, [axis], keepdims=0)

    def floor(self) -> "Tensor":
        return self.apply_operator("Floor")

    def clip(self, lower: float, upper: float) -> "Tensor":
        return self.apply_operator(
            "Clip", self.dtype.type(lower), self.dtype.type(upper)
        )

    def isnan(self) -> "Tensor":
        return self.apply_operator("IsNaN", dtype=bool)

    def is_equal(self, other: Any) -> "Tensor":
        return self.apply_binary("Equal", other, bool)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply_binary("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply_binary("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply_binary("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply_binary("Div", other)

    def __mod__(self, period: int) -> "Tensor":
        return self.apply_binary("Mod", period)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.apply_binary("MatMul", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.apply_binary("Greater", other, bool)

    def __ge__(self, other: Any) -> "Tensor":
        return self.apply_binary("GreaterOrEqual", other, bool)

    def __le__(self, other: Any) -> "Tensor":
        return self.apply_binary("LessOrEqual", other, bool)

    def __and__(self, other: Any) -> "Tensor":
        return self.apply_binary("And", other)

    def __invert__(self) -> "Tensor":
        return self.apply_operator("Not")

    __radd__ = __add__
    __rmul__ = __mul__


def to_tensor(value: Any, dtype: Any = None) -> Tensor:
    """Return a tensor as it is, and any other value as a constant."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value, dtype)
    if dtype is None and array.dtype.kind == "i":
        array = array.astype(np.int64)
    return Tensor("Constant", array.dtype, attributes={"value": array})


def select_where(condition: Any, if_true: Any, if_false: Any) -> Tensor:
    """Like ``numpy.where``; Python floats are float64."""
    if_true = to_tensor(if_true)
    return to_tensor(condition).apply_operator(
        "Where", if_true, if_false, dtype=if_true.dtype
    )


def concatenate_columns(blocks: Sequence[Tensor]) -> Tensor:
    """Concatenate along axis 1."""
    first, *others = blocks
    return first.apply_operator("Concat", *others, axis=1) if others else first


def take_entries(table: np.ndarray, indices: Tensor) -> Tensor:
    """Index the first axis of a constant by a tensor of whole numbers."""
    return to_tensor(table).apply_operator("Gather", indices.astype(np.int64))


def require_condition(values: Tensor, condition: Tensor, message: str) -> Tensor:
    """Return ``values``, and make the run fail with ``message`` unless all hold.

    ONNX has no assertion, but an index that is out of bounds is an error.
    """
    operands = (to_tensor([0.0]), (~condition).astype(np.int64))
    return values + Tensor("Gather", values.dtype, operands, label=message)


def sort_topologically(outputs: Iterable[Tensor]) -> list[Tensor]:
    """Return the tensors that ``outputs`` depend on, each after its operands."""
    ordered: dict[Tensor, None] = {}
    stack = list(outputs)
    while stack:
        pending = [operand for operand in stack[-1].operands if operand not in ordered]
        if pending:
            stack += reversed(pending)
        else:
            ordered[stack.pop()] = None
    return list(ordered)
