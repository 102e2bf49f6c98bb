"""One interface to the networks that an ``estimator`` parameter accepts."""

import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from skorch import NeuralNet, NeuralNetBinaryClassifier

from skdigest._inputs import OneHotEncoding, encode_labels
from skdigest._training.devices import (
    make_generator,
    resolve_device,
    seed_global_generator,
)
from skdigest._training.inference import freeze_for_inference
from skdigest._training.tensors import as_tensor
from skdigest.neural._model import NetworkPipeline
from skdigest.neural.estimators import NeuralClassifier


def is_pretrained(estimator: Any) -> bool:
    """Return whether an estimator's network is used without fitting."""
    _split_estimator(estimator)  # raises for an unsupported type
    if isinstance(estimator, Pipeline):
        return is_pretrained(estimator[-1])
    return isinstance(estimator, FrozenEstimator | torch.nn.Module)


def fit_network_copy(
    estimator: Any, X: Any, y: Any, groups: Any, rng: np.random.Generator
) -> Any:
    """Return a fitted copy of ``estimator``; a pretrained network is only copied."""
    if isinstance(estimator, FrozenEstimator):
        return copy.deepcopy(estimator.estimator)
    estimator = clone(estimator, safe=False)
    if isinstance(estimator, Pipeline):
        for transformer in _get_transformers(estimator):
            X = transformer.fit_transform(X, y)
        name, final_step = estimator.steps[-1]
        estimator.steps[-1] = (name, fit_network_copy(final_step, X, y, groups, rng))
    elif isinstance(estimator, NeuralClassifier):
        if estimator.random_state is None:
            estimator.set_params(random_state=int(rng.integers(2**31)))
        estimator.fit(X, y, groups=groups)
    elif isinstance(estimator, NeuralNet):
        device = resolve_device(estimator.device or "cpu")
        with seed_global_generator(make_generator(rng, device)):
            inputs = _cast_for_module(_read_array(X), estimator.initialize().module_)
            is_binary = isinstance(estimator, NeuralNetBinaryClassifier)
            _, codes = encode_labels(y)
            targets = codes.astype(np.float32 if is_binary else np.int64)
            estimator.partial_fit(inputs.numpy(), targets)
    return estimator


class Backbone:
    """A private copy of a fitted network's module, and the conversion of its inputs.

    Other families use this class instead of private members of ``NeuralClassifier``.
    """

    def __init__(self, estimator: Any) -> None:
        self._transformers, network = _split_estimator(estimator)
        self._pipeline = _get_network_pipeline(network)

    @cached_property
    def module(self) -> Any:
        """A copy of the module, frozen for inference."""
        return self._pipeline.load_module()

    @property
    def encoding(self) -> OneHotEncoding | None:
        """The encoding of a ``NeuralClassifier``'s table; None for any other input."""
        return self._pipeline.encoding

    def read_rows(self, X: Any) -> np.ndarray:
        """Apply the transformers of a ``Pipeline`` to X, and validate the result."""
        for transformer in self._transformers:
            X = transformer.transform(X)
        return self._pipeline.read_rows(X)

    def prepare_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return ``rows`` encoded and scaled; this also works during training."""
        return self._pipeline.prepare_rows(rows)

    def to_tensor(self, rows: np.ndarray) -> torch.Tensor:
        """Return the prepared ``rows`` with the module's dtype and device."""
        inputs = _cast_for_module(self.prepare_rows(rows), self.module)
        return inputs.to(next(self.module.parameters(), inputs).device)

    def is_token_input(self, rows: np.ndarray) -> bool:
        """Return whether ``rows`` are sequences of token ids, of any length."""
        if not self._pipeline.accepts_tokens:
            return False
        return not self.to_tensor(rows[:1]).is_floating_point()


def _split_estimator(estimator: Any) -> tuple[list[Any], Any]:
    """Return the transformers that precede the network, and the network."""
    if isinstance(estimator, FrozenEstimator):
        return _split_estimator(estimator.estimator)
    if isinstance(estimator, Pipeline):
        transformers, network = _split_estimator(estimator[-1])
        return _get_transformers(estimator) + transformers, network
    if not isinstance(estimator, NeuralClassifier | NeuralNet | torch.nn.Module):
        raise ValueError(
            "estimator must be a NeuralClassifier, a skorch net, a pipeline that ends "
            f"in one, or a torch module; got {type(estimator).__name__}."
        )
    return [], estimator


def _get_transformers(pipeline: Pipeline) -> list[Any]:
    return [
        step for _, step in pipeline.steps[:-1] if step not in (None, "passthrough")
    ]


def _get_network_pipeline(network: Any) -> NetworkPipeline:
    if isinstance(network, NeuralClassifier):
        return network._get_network_pipeline()
    if isinstance(network, NeuralNet):
        network.check_is_fitted()
    return NetworkPipeline(
        read_rows=_read_array,
        prepare_rows=np.asarray,
        load_module=partial(_copy_module, network),
        encoding=None,
        accepts_tokens=True,
    )


def _copy_module(network: Any) -> torch.nn.Module:
    """Return a frozen copy of a torch module, or of the module of a skorch net."""
    if isinstance(network, NeuralNet):
        device = resolve_device(network.device or "cpu")
        return freeze_for_inference(copy.deepcopy(network.module_).to(device))
    return freeze_for_inference(copy.deepcopy(network))


def _read_array(X: Any) -> np.ndarray:
    dense = X.toarray() if sparse.issparse(X) else X
    return np.asarray(check_array(dense, allow_nd=True, input_name="X"))


def _cast_for_module(rows: np.ndarray, module: torch.nn.Module) -> torch.Tensor:
    """Cast to the module's dtype, except integers for a module with an embedding."""
    has_embedding = any(
        isinstance(layer, torch.nn.Embedding) for layer in module.modules()
    )
    if has_embedding and rows.dtype.kind in "iu":
        return as_tensor(rows.astype(np.int64))
    return as_tensor(rows).to(next(module.parameters(), torch.zeros(0)).dtype)
