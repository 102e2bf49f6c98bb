"""The base of the estimators that give each pixel an output."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skdigest._base.parameters import (
    BOOLEAN,
    Constraint,
    IntegerRange,
    Options,
    make_rng,
    resolve_auto,
)
from skdigest._estimators.images import ImageInputMixin
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._inputs import (
    compute_pixel_statistics,
)
from skdigest._training.batches import Batch, draw_rows
from skdigest._training.devices import MULTIPLICATIONS_PER_PIXEL, StepCost
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.schedules import compute_one_cycle_factor
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import evaluate_module, save_weights
from skdigest.nn.decoders import UPSAMPLINGS

# Bounds a step's time and memory.
PIXELS_PER_BATCH = 2**14


class BasePixelEstimator(ImageInputMixin, BaseTorchEstimator):
    """An encoder and a choice of decoders; ``ImageSegmenter`` documents them."""

    _constraints = {
        "upsampling": Options(*UPSAMPLINGS),
        "skip": BOOLEAN,
        "residual": BOOLEAN,
        "width": Constraint(
            "an even integer >= 2",
            lambda value: IntegerRange(2).accepts(value) and value % 2 == 0,
        ),
        "depth": IntegerRange(1, 8),
        "max_iter": IntegerRange(1) | Options("auto"),
    }

    def __init__(
        self,
        upsampling: str = "bilinear_additive",
        *,
        skip: bool = True,
        residual: bool = False,
        width: int = 8,
        depth: int = 3,
        max_iter: int | str = "auto",
        learning_rate: float = 0.01,
        image_shape: Any = None,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.upsampling = upsampling
        self.skip = skip
        self.residual = residual
        self.width = width
        self.depth = depth
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.image_shape = image_shape
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _train_network(
        self,
        images: np.ndarray,
        targets: np.ndarray,
        loss: Callable[[Tensor, Tensor], Tensor],
        initialize: Callable[[Any, Tensor, Tensor], None],
        **architecture: Any,
    ) -> None:
        """Train a new network, after ``initialize(network, inputs, targets)``."""
        self.pixel_mean_, self.pixel_scale_ = compute_pixel_statistics(images)
        self.architecture_ = architecture | {
            "n_channels": images.shape[1],
            "width": self.width,
            "depth": self.depth,
            "upsampling": self.upsampling,
            "skip": self.skip,
            "residual": self.residual,
        }
        n_pixels = math.prod(targets.shape[-2:])
        batch_size = min(max(PIXELS_PER_BATCH // n_pixels, 2), len(images), 32)
        multiplications = (
            MULTIPLICATIONS_PER_PIXEL * batch_size * n_pixels * self.width / 2
        )
        generator = self._start_training(
            make_rng(self.random_state), StepCost(multiplications, launches=100)
        )
        input_tensor = as_tensor(self._standardize_images(images), generator.device)
        target_tensor = as_tensor(targets, generator.device)
        all_rows = as_tensor(np.arange(len(images)), generator.device)

        def draw_batch() -> Batch:
            rows = draw_rows(all_rows, batch_size, generator)
            return input_tensor[rows], target_tensor[rows]

        network = self._build_network(generator)
        initialize(network, input_tensor, target_tensor)
        default_steps = np.clip(math.sqrt(len(images) * n_pixels) / 2, 100, 1000)
        n_steps = int(resolve_auto(self.max_iter, default_steps))
        config = OptimizerConfig(
            self.learning_rate, weight_decay=0.05, schedule=compute_one_cycle_factor
        )
        self.history_ = train_steps(
            network, loss, draw_batch, n_steps, config, **self._monitoring_options
        )
        self.n_iter_ = count_steps(self.history_)
        self.weights_ = save_weights(network)

    def _evaluate_network(
        self, X: Any, postprocess: Callable[[Tensor], Tensor]
    ) -> np.ndarray:
        check_is_fitted(self)
        images = self._validate_images(X)
        network = self._network
        return evaluate_module(
            network,
            images,
            self._standardize_images,
            lambda inputs: postprocess(network(inputs)),
            chunk_rows=max(4 * PIXELS_PER_BATCH // math.prod(self.input_shape_[1:]), 1),
        )

    def _standardize_images(self, images: np.ndarray) -> np.ndarray:
        return np.asarray((images - self.pixel_mean_) / self.pixel_scale_)

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float32  # float64 is slow in convolutions

    def __sklearn_tags__(self) -> Tags:
        return set_image_tags(super().__sklearn_tags__())


def set_image_tags(tags: Tags) -> Tags:
    """Declare that X is a stack of images, and that y is required."""
    tags.input_tags.two_d_array = False
    tags.input_tags.three_d_array = True
    tags.target_tags.required = True
    return tags
