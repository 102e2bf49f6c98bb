"""The three kinds of network: how each is built, and its training defaults."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Generator, nn

from skdigest._base.parameters import resolve_auto
from skdigest._training.devices import (
    StepCost,
    measure_step_cost,
    seed_global_generator,
)
from skdigest._training.inputs import NetworkInputs
from skdigest._training.tensors import as_tensor
from skdigest.neural._ensemble import MaskedEnsemble
from skdigest.neural._torch_objects import build_module, check_output
from skdigest.nn import SOAP, TabularEnsemble

# For AdamW, and for an optimizer that the user supplies.
DEFAULT_LEARNING_RATE = 0.003
SOAP_LEARNING_RATE = 0.01
DEFAULT_MEMBER_SIZES = [64, 32]

OptimizerFactory = Callable[..., torch.optim.Optimizer]


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    """The structure of a network; the default methods are for a single network."""

    inputs: NetworkInputs
    n_outputs: int
    hidden_layer_sizes: list[int]
    n_members: int = 1

    kind: ClassVar[str]
    is_built_in: ClassVar[bool] = True
    # The length of the moving average of the weights; 0 disables it.
    averaged_epochs: ClassVar[int] = 0
    launches_per_step: ClassVar[int] = 60

    @abstractmethod
    def build_network(self, generator: Generator) -> nn.Module:
        """Return a newly initialised network."""

    @property
    def dtype(self) -> torch.dtype:
        """The precision of predictions."""
        return self.inputs.dtype

    def select_batch_size(self, n_rows: int, min_batch_size: int) -> int:
        """Return the batch size for ``batch_size="auto"``."""
        max_batch_size = self.inputs.get_max_batch_size(n_rows)
        return int(np.clip(n_rows // 16, max(min_batch_size, 8), max_batch_size))

    def select_optimizer(
        self, n_rows: int, weight_decay: float
    ) -> tuple[OptimizerFactory | None, float]:
        """Return the default optimizer (None for AdamW) and its learning rate."""
        return None, DEFAULT_LEARNING_RATE

    def estimate_step_cost(
        self,
        batch_size: int,
        device: str,
        example: np.ndarray,
        build_network: Callable[[Generator], nn.Module],
    ) -> StepCost:
        """Return the cost of a training step, for the selection of ``device``.

        ``example`` has a few inputs for the network that ``build_network`` returns.
        """
        per_row = self.inputs.count_multiplications(
            self.hidden_layer_sizes, self.n_outputs
        )
        return StepCost(batch_size * self.n_members * per_row, self.launches_per_step)

    def seed_training(self, generator: Generator) -> AbstractContextManager[None]:
        """Return a context in which ``generator`` determines all random draws."""
        return nullcontext()

    def append_member_mask(
        self, inputs: np.ndarray, member_mask: np.ndarray
    ) -> np.ndarray:
        """Return the inputs of the training module; only an ensemble needs the mask."""
        return inputs

    def wrap_members(self, network: Any) -> MaskedEnsemble | None:
        """Return the ``members`` of a ``TrainingSetup``."""
        return None

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes that ``load_architecture`` reads."""
        return {
            "architecture_": {
                "kind": self.kind,
                "n_members": self.n_members,
                "ramps": None,
                "activation": "relu",
            },
            "hidden_layer_sizes_": self.hidden_layer_sizes,
            "n_outputs_": self.n_outputs,
        }


@dataclass(frozen=True, kw_only=True)
class SingleNetworkArchitecture(Architecture):
    """A convolutional network for images, or a multilayer perceptron for a table."""

    dropout: Any

    kind = "single_network"

    def build_network(self, generator: Generator) -> nn.Module:
        dropout = resolve_auto(self.dropout, 0.15)
        return self.inputs.build_network(
            self.hidden_layer_sizes, self.n_outputs, dropout, generator
        )


@dataclass(frozen=True, kw_only=True)
class EnsembleArchitecture(Architecture):
    """A ``TabularEnsemble``, trained by SOAP with weight averaging."""

    dropout: Any
    is_classification: bool
    ramps: np.ndarray
    activation: str = "silu"

    kind = "ensemble"
    averaged_epochs = 3
    launches_per_step = 200

    def build_network(self, generator: Generator) -> nn.Module:
        return TabularEnsemble(
            self.inputs.shape[0],
            self.hidden_layer_sizes,
            self.n_outputs,
            resolve_auto(self.dropout, 0.04),
            generator,
            n_members=self.n_members,
            ramps=torch.tensor(self.ramps),
            gives_logits=self.is_classification,
            n_levels=list(self.inputs.embedded.values()),
            activation=self.activation,
        )

    def select_batch_size(self, n_rows: int, min_batch_size: int) -> int:
        size_for_small_data = np.clip(n_rows // 8, 100, 192)
        size_for_large_data = min(n_rows // 200, 2048)
        return int(max(size_for_small_data, size_for_large_data))

    def select_optimizer(
        self, n_rows: int, weight_decay: float
    ) -> tuple[OptimizerFactory | None, float]:
        optimizer = partial(
            SOAP,
            betas=(0.9, 0.95),
            weight_decay=weight_decay,
            # Whitening more inputs than the rows support would fit their noise.
            max_side=int(np.clip(n_rows // 4, 64, 250)),
            period=60,
            tie_break=1e-3,
        )
        return optimizer, SOAP_LEARNING_RATE

    def append_member_mask(
        self, inputs: np.ndarray, member_mask: np.ndarray
    ) -> np.ndarray:
        return np.hstack([inputs, member_mask], dtype=np.float32)

    def wrap_members(self, network: Any) -> MaskedEnsemble:
        return MaskedEnsemble(network, n_inputs=self.inputs.shape[0])

    def to_state(self) -> dict[str, Any]:
        state = super().to_state()
        state["architecture_"] |= {"ramps": self.ramps, "activation": self.activation}
        return state


@dataclass(frozen=True, kw_only=True)
class UserModuleArchitecture(Architecture):
    """The estimator's ``module`` parameter, which uses torch's global generator."""

    module: Any

    kind = "user_module"
    is_built_in = False

    def build_network(self, generator: Generator) -> nn.Module:
        with seed_global_generator(generator):
            return build_module(self.module, self.inputs.shape, self.n_outputs)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32  # the module may not support float64

    def estimate_step_cost(
        self,
        batch_size: int,
        device: str,
        example: np.ndarray,
        build_network: Callable[[Generator], nn.Module],
    ) -> StepCost:
        if device != "auto" or not torch.cuda.is_available():
            return StepCost(multiplications=0, launches=1)  # the cost has no effect
        network = build_network(Generator()).to("cpu", torch.float32)
        check_output(network, as_tensor(example), self.n_outputs)
        return measure_step_cost(network, as_tensor(example), batch_size)

    def seed_training(self, generator: Generator) -> AbstractContextManager[None]:
        return seed_global_generator(generator)


def load_architecture(
    state: Mapping[str, Any], inputs: NetworkInputs, is_classification: bool
) -> Architecture:
    """Invert ``to_state``; ``state`` also has the parameters of the estimator."""
    stored = state["architecture_"]
    shared_fields = {
        "inputs": inputs,
        "n_outputs": state["n_outputs_"],
        "hidden_layer_sizes": state["hidden_layer_sizes_"],
    }
    if stored["kind"] == UserModuleArchitecture.kind:
        return UserModuleArchitecture(module=state["module"], **shared_fields)
    if stored["kind"] == SingleNetworkArchitecture.kind:
        return SingleNetworkArchitecture(dropout=state["dropout"], **shared_fields)
    return EnsembleArchitecture(
        dropout=state["dropout"],
        is_classification=is_classification,
        n_members=stored["n_members"],
        ramps=stored["ramps"],
        activation=stored["activation"],
        **shared_fields,
    )
