"""The training that both geometric models use."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from skdigest._base.parameters import resolve_auto
from skdigest._training.batches import RowBatches, draw_rows
from skdigest._training.devices import StepCost, make_generator, select_training_device
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.inference import prepare_inference
from skdigest._training.schedules import compute_cosine_factor
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import restore_module, save_weights
from skdigest.outlier._image_transformations import (
    TransformationNet,
    compute_transformation_loss,
)
from skdigest.outlier._projections import ProjectionNet

# 32 rows in 8 transformations, as chosen on the "Detectors" benchmark.
VIEWS_PER_BATCH = 256
# The GPU kernels that one training step launches.
LAUNCHES_PER_STEP = 70
# Time bounds on training, and on the validation that callbacks receive.
MAX_TRAINING_ROWS = 10_000
MAX_VALIDATION_ROWS = 200

Network = TypeVar("Network", ProjectionNet, TransformationNet)


@dataclass(frozen=True)
class TrainingResult:
    """A trained network as plain data. Each field becomes a fitted attribute."""

    architecture: dict[str, Any]
    weights: dict[str, np.ndarray]
    history: list[dict[str, Any]]
    n_iter: int
    device: str

    def restore_network(
        self, network_class: type[Network], dtype: torch.dtype
    ) -> Network:
        """Return the network for inference, on the device that trained it."""
        return restore_module(
            lambda generator: network_class(**self.architecture, generator=generator),
            self.weights,
            self.device,
            dtype,
        )


@dataclass(frozen=True)
class GeometricTrainer:
    """Trains a network to classify transformations, with the estimator's parameters."""

    n_transformations: int
    hidden_size: int | str
    max_iter: int | str
    learning_rate: float
    device: str
    monitoring_options: dict[str, Any]

    def train_network(
        self,
        network_class: type[Network],
        architecture: dict[str, Any],
        inputs: np.ndarray,
        validation_inputs: np.ndarray,
        rng: np.random.Generator,
        *,
        default_steps: int,
        convolution_cost: float = 0,
    ) -> TrainingResult:
        """Build and train a network; ``convolution_cost`` is in products per view."""
        cost_per_view = convolution_cost + 2 * architecture["hidden_size"] ** 2
        step_cost = StepCost(VIEWS_PER_BATCH * cost_per_view, LAUNCHES_PER_STEP)
        device = str(select_training_device(self.device, step_cost))
        generator = make_generator(rng, device)
        x = as_tensor(inputs, generator.device)
        network = network_class(**architecture, generator=generator)
        if isinstance(network, TransformationNet):
            network.fit_input_statistics(x)

        batch_size = max(VIEWS_PER_BATCH // self.n_transformations, 4)
        validation = None
        if self.monitoring_options["callbacks"] and len(validation_inputs):
            validation = RowBatches(
                (validation_inputs[:MAX_VALIDATION_ROWS],),
                batch_size,
                generator,
                shuffle=False,
            )
        history = train_steps(
            network,
            compute_transformation_loss,
            lambda: (draw_rows(x, batch_size, generator),),
            resolve_auto(self.max_iter, default_steps),
            OptimizerConfig(self.learning_rate, schedule=compute_cosine_factor),
            validation=validation,
            **self.monitoring_options,
        )
        is_image_network = isinstance(network, TransformationNet)
        with prepare_inference(network, x.numel() if is_image_network else 0):
            network.eval().fit_score_statistics(x)
        return TrainingResult(
            architecture=architecture,
            weights=save_weights(network),
            history=history,
            n_iter=count_steps(history),
            device=device,
        )
