"""A vector of eight float32 values for numba, one lane for each bag.

LLVM lowers it to the processor's SIMD instructions. It supports ``+ - * /`` and the
comparisons, with another vector or a number; a comparison gives 1.0 or 0.0.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import lower_builtin, models, register_model, type_callable

from skdigest._base.kernels import compile_intrinsic

# Eight float32 values fill one AVX2 register.
N_LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), N_LANES)
_INDEX = ir.IntType(32)


def allocate_lanes(*shape: int) -> np.ndarray:
    """Return zeros of shape (*shape, N_LANES) in which no vector spans cache lines."""
    size = prod(shape) * N_LANES
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4  # the first float32 on a 64-byte boundary
    return buffer[start : start + size].reshape(*shape, N_LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _cast_to_vectors(
    context: Any, builder: Any, signature: Any, args: Any
) -> list[Any]:
    """Return the arguments as vectors, copying a number into every lane."""

    def cast_to_vector(value: Any, numba_type: Any) -> Any:
        if numba_type == LANES:
            return value
        value = context.cast(builder, value, numba_type, types.float32)
        first = builder.insert_element(_VECTOR(None), value, _INDEX(0))
        lane_zero = ir.VectorType(_INDEX, N_LANES)(None)
        return builder.shuffle_vector(first, first, lane_zero)

    return list(map(cast_to_vector, args, signature.args))


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


def _is_vector_array(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@compile_intrinsic
def load_lanes(typing_context: Any, array: Any, index: Any) -> Any:
    """Read the ``index``-th vector of a contiguous array, without a bounds check."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, signature, args)
        return builder.load(pointer, align=4)

    if not _is_vector_array(array):
        return None  # numba reports a typing error
    return LANES(array, index), emit_code


@compile_intrinsic
def store_lanes(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the ``index``-th vector of a contiguous array, without a bounds check."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _get_vector_pointer(context, builder, signature, args)
        builder.store(args[2], pointer, align=4)

    if not _is_vector_array(array):
        return None  # numba reports a typing error
    return types.void(array, index, LANES), emit_code


def _get_sum_pointers(
    context: Any, builder: Any, signature: Any, args: Any
) -> list[Any]:
    """Return pointers to the two vectors of a histogram's cell."""
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    first = builder.gep(_get_vector_pointer(context, builder, signature, args), [index])
    return [first, builder.gep(first, [_INDEX(1)])]


# As subroutines, the next three would be compiled again for each kind of caller.
@compile_intrinsic
def get_sums(typing_context: Any, histogram: Any, cell: Any) -> Any:
    """Return a cell's G and H."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _get_sum_pointers(context, builder, signature, args)
        sums = [builder.load(pointer, align=4) for pointer in pointers]
        return context.make_tuple(builder, signature.return_type, sums)

    if not _is_vector_array(histogram):
        return None  # numba reports a typing error
    return types.UniTuple(LANES, 2)(histogram, cell), emit_code


@compile_intrinsic
def set_sums(typing_context: Any, histogram: Any, cell: Any, G: Any, H: Any) -> Any:
    """Write a cell's G and H."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _get_sum_pointers(context, builder, signature, args)
        for pointer, value in zip(pointers, args[2:], strict=True):
            builder.store(value, pointer, align=4)

    if not _is_vector_array(histogram):
        return None  # numba reports a typing error
    return types.void(histogram, cell, LANES, LANES), emit_code


@compile_intrinsic
def add_sums(typing_context: Any, histogram: Any, cell: Any, G: Any, H: Any) -> Any:
    """Add to a cell's G and H."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _get_sum_pointers(context, builder, signature, args)
        for pointer, value in zip(pointers, args[2:], strict=True):
            total = builder.fadd(builder.load(pointer, align=4), value)
            builder.store(total, pointer, align=4)

    if not _is_vector_array(histogram):
        return None  # numba reports a typing error
    return types.void(histogram, cell, LANES, LANES), emit_code


@compile_intrinsic
def fill_lanes(typing_context: Any, number: Any) -> Any:
    """Copy a number into every lane."""
    return LANES(number), lambda *arguments: _cast_to_vectors(*arguments)[0]


@compile_intrinsic
def select_lanes(
    typing_context: Any, condition: Any, if_true: Any, if_false: Any
) -> Any:
    """Take ``if_true`` in the lanes where ``condition`` is not zero."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags, *operands = _cast_to_vectors(context, builder, signature, args)
        mask = builder.fcmp_ordered("!=", flags, _VECTOR(None))
        return builder.select(mask, *operands)

    return LANES(condition, if_true, if_false), emit_code


@compile_intrinsic
def sqrt(typing_context: Any, vector: Any) -> Any:
    """Take the square root of each lane."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        name = f"llvm.sqrt.v{N_LANES}f32"
        function = get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, args)

    return LANES(LANES), emit_code


@compile_intrinsic
def average_lanes(typing_context: Any, vector: Any) -> Any:
    """Average the lanes into a number."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_element(args[0], _INDEX(i)) for i in range(N_LANES)]
        while len(parts) > 1:  # pairwise, so that the additions overlap
            parts = list(map(builder.fadd, parts[::2], parts[1::2]))
        return builder.fdiv(parts[0], ir.FloatType()(N_LANES))

    return types.float32(LANES), emit_code


def _overload_operators(
    operators: list[Any], instruction: Callable[[Any, Any, Any], Any]
) -> None:
    """Compile binary ``operators`` on vectors to the LLVM ``instruction``.

    numba's ``overload`` would compile a function for each combination of types.
    """

    def infer_type(left: Any, right: Any) -> Any:
        return LANES if LANES in (left, right) else None

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return instruction(
            builder, *_cast_to_vectors(context, builder, signature, args)
        )

    for symbol in operators:
        type_callable(symbol)(lambda context: infer_type)
        lower_builtin(symbol, _Lanes, _Lanes)(emit_code)
        lower_builtin(symbol, _Lanes, types.Number)(emit_code)
        lower_builtin(symbol, types.Number, _Lanes)(emit_code)


def _make_comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    """Return an instruction that gives 1.0 in lanes where the comparison holds."""

    def emit_comparison(builder: Any, left: Any, right: Any) -> Any:
        mask = builder.fcmp_ordered(symbol, left, right)
        return builder.uitofp(mask, _VECTOR)

    return emit_comparison


_overload_operators([operator.add, operator.iadd], ir.IRBuilder.fadd)
_overload_operators([operator.sub, operator.isub], ir.IRBuilder.fsub)
_overload_operators([operator.mul], ir.IRBuilder.fmul)
_overload_operators([operator.truediv], ir.IRBuilder.fdiv)
_overload_operators([operator.gt], _make_comparison(">"))
_overload_operators([operator.eq], _make_comparison("=="))


@compile_intrinsic
def maximum(typing_context: Any, left: Any, right: Any) -> Any:
    """Take the larger value in each lane."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _cast_to_vectors(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered(">", *operands), *operands)

    return LANES(left, right), emit_code
