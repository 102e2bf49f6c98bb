"""What an estimator inherits to be exported, alone or as a step of a pipeline."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sklearn.utils.validation import check_is_fitted

from skdigest._onnx.columns import ColumnSource, NamedInputs
from skdigest._onnx.pipelines import complete_last_operator, register_converter
from skdigest._onnx.serialization import Output, build_model


class ONNXExportMixin:
    """Turns the graph of ``_build_onnx_outputs`` into a model, or into a step."""

    n_features_in_: int

    def onnx_parser(self) -> Callable[..., list[Any]]:
        """Register this class with skl2onnx, which calls this for a pipeline's steps.

        Call it before converting a meta-estimator such as ``VotingClassifier``.

        Returns
        -------
        callable
            The function that declares this estimator's outputs in a pipeline.
        """
        register_converter(type(self))
        return partial(complete_last_operator, self)

    def _build_onnx_outputs(self, source: ColumnSource) -> dict[str, Output]:
        """Return the outputs by name, in their order."""
        raise NotImplementedError

    def _build_onnx_model(
        self, metadata: Mapping[str, Any] | None = None, **options: Any
    ) -> Any:
        """Return a ``ModelProto``. ``options`` go to ``_build_onnx_outputs``."""
        check_is_fitted(self)
        source = NamedInputs(self._get_input_names())
        outputs = self._build_onnx_outputs(source, **options)
        metadata = dict(metadata or {})
        classes = getattr(self, "classes_", None)
        if classes is not None:
            metadata["classes"] = classes.tolist()
        return build_model(type(self).__name__, source.get_inputs(), outputs, metadata)

    def _get_input_names(self) -> list[str]:
        default_names = [f"x{j}" for j in range(self.n_features_in_)]
        return getattr(self, "column_labels_", None) or default_names
