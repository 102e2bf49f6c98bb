"""Convert an estimator as one step of what skl2onnx converts.

skl2onnx has no plug-in mechanism, and takes seconds to import. It does ask an unknown
estimator for its ``onnx_parser``, so a class is registered at that moment.
"""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from skdigest._base.extras import import_extra
from skdigest._onnx.columns import ColumnSource
from skdigest._onnx.functions import convert_labels, select_labels
from skdigest._onnx.graph import STRING, Tensor
from skdigest._onnx.serialization import OPSETS, build_nodes


class PipelineInputs(ColumnSource):
    """The columns of skl2onnx variables: by name if all are named, else in order.

    ``has_labels`` is false for the default ``names`` of an estimator of arrays.
    """

    def __init__(
        self, names: Sequence[str], has_labels: bool, variables: Sequence[Any]
    ) -> None:
        super().__init__(names)
        self.inputs = {
            variable.full_name: Tensor("Input", _get_dtype(variable))
            for variable in variables
        }
        columns = []
        for variable in variables:
            shape = variable.type.shape
            width = 1 if len(shape) == 1 else shape[1] or len(names)
            matrix = self.inputs[variable.full_name].reshape_rows(width)
            if width == 1:
                columns.append(matrix)
            else:
                columns += [matrix.take_columns([index]) for index in range(width)]

        input_names = [variable.raw_name for variable in variables]
        named_indices = {
            position: self.names.index(name)
            for position, name in enumerate(input_names)
            if has_labels and len(columns) == len(variables) and name in self.names
        }
        is_in_order = list(named_indices) == list(named_indices.values())
        if len(named_indices) == len(columns):
            self._columns = dict(zip(named_indices.values(), columns, strict=True))
        elif len(columns) == len(names) and is_in_order:
            self._columns = dict(enumerate(columns))
        else:
            raise ValueError(
                f"The inputs {input_names}, of {len(columns)} columns, match the "
                f"columns of fit neither by name nor by position: {self.names}."
            )

    def read_column(self, column: int, preferred_dtype: np.dtype) -> Tensor:
        if column not in self._columns:
            raise self.make_error(column, "the model uses it, but it has no input.")
        return self._columns[column]


def register_converter(estimator_class: type) -> None:
    """Make skl2onnx convert the instances of a class."""
    options = {"zipmap": [True, False]}
    if hasattr(estimator_class, "decision_function"):  # for CalibratedClassifierCV
        options["raw_scores"] = [True, False]
    import_extra("skl2onnx", "onnx").update_registered_converter(
        estimator_class,
        _get_alias(estimator_class),
        _infer_shapes,
        _convert_step,
        parser=_parse_step,
        options=options,
    )


def complete_last_operator(
    estimator: Any, scope: Any, inputs: Sequence[Any]
) -> list[Any]:
    """Make the last declared operator that of a step's outputs, and return those."""
    check_is_fitted(estimator)
    types = import_module("skl2onnx.common.data_types")
    *_, operator = scope.operators.values()
    operator.type = _get_alias(type(estimator))
    operator.inputs = list(_iter_unmerged_variables(inputs))

    has_doubles = any(
        isinstance(variable.type, types.DoubleTensorType)
        for variable in operator.inputs
    )
    float_type = types.DoubleTensorType if has_doubles else types.FloatTensorType
    if not is_classifier(estimator):
        return [scope.declare_local_variable("variable", float_type())]
    labels = _convert_step_labels(estimator)
    is_text = labels.dtype == STRING
    label_type = types.StringTensorType if is_text else types.Int64TensorType
    has_zipmap = scope.get_options(estimator, {"zipmap": True})["zipmap"]
    probability_type = types.FloatTensorType if has_zipmap else float_type
    tensors = [
        scope.declare_local_variable("label", label_type([None])),
        scope.declare_local_variable("probabilities", probability_type()),
    ]
    if not has_zipmap:
        return tensors

    # GridSearchCV's converter needs the classifier and the ZipMap as two operators.
    classifier = scope.declare_local_operator(operator.type, estimator)
    classifier.inputs = list(operator.inputs)
    classifier.outputs = tensors
    operator.type = "SklearnZipMap"
    operator.raw_operator = None
    operator.inputs = tensors
    attribute = "classlabels_strings" if is_text else "classlabels_int64s"
    setattr(operator, attribute, labels.tolist())
    row_type = types.DictionaryType(label_type([None]), types.FloatTensorType())
    rows_type = types.SequenceType(row_type)
    return [
        scope.declare_local_variable("output_label", label_type([None])),
        scope.declare_local_variable("output_probability", rows_type),
    ]


def _get_alias(estimator_class: type) -> str:
    return f"Skdigest{estimator_class.__name__}"


def _parse_step(
    scope: Any, estimator: Any, inputs: Sequence[Any], custom_parsers: Any = None
) -> list[Any]:
    """Do for a registered class what skl2onnx does with an ``onnx_parser``."""
    operator = scope.declare_local_operator(_get_alias(type(estimator)), estimator)
    operator.outputs = complete_last_operator(estimator, scope, inputs)
    return list(operator.outputs)


def _iter_unmerged_variables(variables: Sequence[Any]) -> Iterator[Any]:
    """Undo the merging of columns, which casts strings and numbers to one dtype."""
    for variable in variables:
        parent: Any = next(iter(variable.operators_outputs_), None)
        operator_type = getattr(parent, "type", None)
        is_passthrough = (
            operator_type == "SklearnFunctionTransformer"
            and parent.raw_operator.func is None
        )
        if operator_type == "SklearnConcat" or is_passthrough:
            yield from _iter_unmerged_variables(parent.inputs)
        else:
            yield variable


def _infer_shapes(operator: Any) -> None:
    """Do nothing, as the shapes are known once ``_convert_step`` has built a graph."""


def _convert_step(scope: Any, operator: Any, container: Any) -> None:
    estimator = operator.raw_operator
    has_labels = estimator.column_labels_ is not None
    source = PipelineInputs(estimator._get_input_names(), has_labels, operator.inputs)
    *_, output = estimator._build_onnx_outputs(source).values()
    width = int(np.prod(output.row_shape))
    values = output.tensor.reshape_rows(width)

    results = {}
    if output.logits is not None:
        labels = _convert_step_labels(estimator)
        results[operator.outputs[0].full_name] = select_labels(output.logits, labels)
        if container.get_options(estimator).get("raw_scores"):
            # Of two classes, skl2onnx gives the first the negated score of the second.
            values = output.logits @ [[1, -1], [-1, 1]] if width == 2 else output.logits
    variable = operator.outputs[-1]
    variable.type.shape = [None, width]
    results[variable.full_name] = values.astype(_get_dtype(variable))

    nodes, initializers = build_nodes(
        source.inputs, results, scope.get_unique_variable_name
    )
    container.initializers.extend(initializers)
    container.nodes.extend(nodes)
    container.node_domain_version_pair_sets.update(
        (node.domain, OPSETS[node.domain]) for node in nodes
    )


def _convert_step_labels(estimator: Any) -> np.ndarray:
    """Return the classes as int64 or strings, which are all that skl2onnx has."""
    labels = convert_labels(estimator.classes_)
    if labels.dtype != STRING and (labels.astype(np.int64) == labels).all():
        return labels.astype(np.int64)
    return np.array(list(map(str, labels)), STRING)


def _get_dtype(variable: Any) -> np.dtype:
    helper = import_module("onnx.helper")
    element_type = variable.type.to_onnx_type().tensor_type.elem_type
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
