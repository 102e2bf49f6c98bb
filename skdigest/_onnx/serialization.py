"""Convert symbolic tensors to ONNX's protocol buffers."""

import json
from collections.abc import Callable, Container, Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from skdigest._base.extras import import_extra
from skdigest._base.serialization import VERSION
from skdigest._onnx.graph import Tensor, sort_topologically

ML_DOMAIN = "ai.onnx.ml"
# Opset 20 is the first with StringConcat and RegexFullMatch.
OPSETS = {"": 20, ML_DOMAIN: 3}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")


class Output(NamedTuple):
    """A result of a graph, and the shape of one of its rows.

    Class probabilities also have the ``logits`` whose softmax they are.
    """

    tensor: Tensor
    row_shape: tuple[int, ...] = ()
    logits: Tensor | None = None


def build_model(
    name: str,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Output],
    metadata: Mapping[str, Any],
) -> Any:
    """Return a ``ModelProto`` with those of ``inputs`` that the outputs depend on.

    An output whose name an input has gets trailing underscores.
    """
    helper = import_extra("onnx.helper", "onnx")
    tensors = set(sort_topologically(output.tensor for output in outputs.values()))
    inputs = {key: tensor for key, tensor in inputs.items() if tensor in tensors}
    outputs = {_make_unique(key, inputs): output for key, output in outputs.items()}
    counter = count()

    def make_name(prefix: str) -> str:
        return _make_unique(f"{prefix}_{next(counter)}", inputs)

    def describe_value(key: str, tensor: Tensor, row_shape: Iterable[int]) -> Any:
        element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(key, element_type, ["rows", *row_shape])

    results = {key: output.tensor for key, output in outputs.items()}
    nodes, initializers = build_nodes(inputs, results, make_name)
    graph = helper.make_graph(
        nodes,
        name,
        [describe_value(key, tensor, ()) for key, tensor in inputs.items()],
        [
            describe_value(key, output.tensor, output.row_shape)
            for key, output in outputs.items()
        ],
        initializers,
    )
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        producer_name="skdigest",
        producer_version=VERSION,
    )
    texts = {key: json.dumps(value, default=str) for key, value in metadata.items()}
    helper.set_model_props(model, texts)
    return model


def build_nodes(
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    make_name: Callable[[str], str],
) -> tuple[list[Any], list[Any]]:
    """Return the nodes and the initializers that compute ``outputs`` from ``inputs``.

    ``make_name`` returns an unused name that starts with its argument.
    """
    onnx = import_extra("onnx", "onnx")
    names = {tensor: name for name, tensor in inputs.items()}
    for name, tensor in outputs.items():
        is_named = tensor in names or tensor.operator == "Constant"
        names[tensor.apply_operator("Identity") if is_named else tensor] = name
    nodes = []
    initializers: dict[bytes, Any] = {}
    for tensor in sort_topologically(names):
        if tensor.operator == "Constant":
            initializer = onnx.numpy_helper.from_array(tensor.attributes["value"])
            # Equal constants are stored once.
            initializer = initializers.setdefault(
                initializer.SerializeToString(), initializer
            )
            initializer.name = initializer.name or make_name("constant")
            names[tensor] = initializer.name
        elif tensor.operator != "Input":
            if tensor not in names:
                names[tensor] = make_name(tensor.operator.lower())
            attributes = {
                key: _convert_attribute(onnx, value)
                for key, value in tensor.attributes.items()
            }
            node = onnx.helper.make_node(
                tensor.operator,
                [names[operand] for operand in tensor.operands],
                [names[tensor]],
                name=f"{names[tensor]} {tensor.label}".strip(),
                domain=ML_DOMAIN if tensor.operator in _ML_OPERATORS else "",
                **attributes,
            )
            nodes.append(node)
    return nodes, list(initializers.values())


def _convert_attribute(onnx: Any, value: Any) -> Any:
    if isinstance(value, np.dtype):
        return onnx.helper.np_dtype_to_tensor_dtype(value)
    if isinstance(value, np.ndarray):
        return onnx.numpy_helper.from_array(value)
    return value


def _make_unique(name: str, taken_names: Container[str]) -> str:
    while name in taken_names:
        name += "_"
    return name
