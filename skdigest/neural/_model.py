"""The state of a neural estimator, and its conversion to fitted attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from skdigest._inputs import OneHotEncoding
from skdigest._training.inputs import NetworkInputs
from skdigest._training.weights import restore_module
from skdigest.neural._architectures import Architecture, load_architecture
from skdigest.neural._targets import TargetCodec
from skdigest.neural._torch_objects import convert_to_logits
from skdigest.neural.techniques.base import Technique

# Maps a network and its inputs to the variance of each output.
VarianceFunction = Callable[[nn.Module, Tensor], Tensor]


@dataclass(frozen=True)
class NeuralModel:
    """A network with its encodings. The fields with defaults are set by training.

    ``outputs_probabilities`` marks a user's module that ends with a softmax.
    ``split_seed`` lets a warm start select the same validation rows.
    ``optimizer_state`` is non-empty only after ``partial_fit``.
    """

    architecture: Architecture
    target_codec: TargetCodec
    techniques: list[Technique]
    weights: dict[str, Any] = field(default_factory=dict)
    layer_names: list[str] = field(default_factory=list)
    outputs_probabilities: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    split_seed: int = 0
    optimizer_state: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"

    @property
    def inputs(self) -> NetworkInputs:
        return self.architecture.inputs

    @property
    def is_trained(self) -> bool:
        return bool(self.weights)

    def build_module(self, generator: Generator) -> nn.Module:
        """Return a new network with the layers of the techniques."""
        network = self.architecture.build_network(generator)
        for technique in self.techniques:
            technique.build(network, generator)
        return network

    def build_network(self, generator: Generator) -> nn.Module:
        """Like ``build_module``, but a classifier's network always returns logits."""
        network = self.build_module(generator)
        if self.outputs_probabilities:
            network.register_forward_hook(convert_to_logits)
        return network

    def load_inference_network(self, device: torch.device | str) -> nn.Module:
        """Return the trained network, simplified by the techniques for prediction."""
        network = restore_module(
            self.build_network, self.weights, device, self.architecture.dtype
        )
        if self.architecture.is_built_in:
            for technique in self.techniques:
                technique.streamline(network)
        return network

    def find_variance_function(self) -> VarianceFunction | None:
        """Return the ``variance`` method of the first technique that has one."""
        for technique in self.techniques:
            if hasattr(technique, "variance"):
                return technique.variance
        return None

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, except those of the inputs."""
        return {
            **self.architecture.to_state(),
            **self.target_codec.to_state(),
            "techniques_": self.techniques,
            "weights_": self.weights,
            "layer_names_": self.layer_names,
            "outputs_probabilities_": self.outputs_probabilities,
            "history_": self.history,
            "n_iter_": len(self.history),
            "split_seed_": self.split_seed,
            "optimizer_state_": self.optimizer_state,
            "device_": self.device,
        }

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], inputs: NetworkInputs, target_codec: TargetCodec
    ) -> Self:
        """Invert ``to_state``; ``state`` also has the parameters of the estimator."""
        return cls(
            load_architecture(state, inputs, target_codec.is_classification),
            target_codec,
            techniques=state["techniques_"],
            weights=state["weights_"],
            layer_names=state["layer_names_"],
            outputs_probabilities=state["outputs_probabilities_"],
            history=state["history_"],
            split_seed=state["split_seed_"],
            optimizer_state=state["optimizer_state_"],
            device=state["device_"],
        )


class NetworkPipeline(NamedTuple):
    """The stages from X to a network's output, which ``Backbone`` runs separately.

    ``read_rows`` validates X, ``prepare_rows`` converts its result to network inputs,
    and ``load_module`` returns a frozen copy of the network.
    """

    read_rows: Callable[[Any], np.ndarray]
    prepare_rows: Callable[[np.ndarray], np.ndarray]
    load_module: Callable[[], nn.Module]
    encoding: OneHotEncoding | None
    accepts_tokens: bool
