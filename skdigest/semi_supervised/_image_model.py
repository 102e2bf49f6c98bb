"""FlowGMM on images: preprocessing, training defaults, density and sampling."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self, TypedDict

import numpy as np
import torch
from scipy.special import logsumexp, softmax
from torch import Generator, Tensor

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.parameters import IntegerRange, ListOf, RealRange, check_parameters
from skdigest._inputs import compute_pixel_statistics, restore_image_layout
from skdigest._training.devices import MULTIPLICATIONS_PER_PIXEL, StepCost
from skdigest._training.weights import evaluate_module, get_rows_per_pass
from skdigest.semi_supervised._dataset import SemiSupervisedDataset
from skdigest.semi_supervised._mixture import (
    KERNEL_LAUNCHES_PER_STEP,
    MAX_FEATURES,
    ImageFlowMixture,
    compute_log_joint,
    draw_latent_rows,
)
from skdigest.semi_supervised._objective import FlowTrainingConfig

BATCH_SIZE = 48
LABELED_BATCH_SIZE = 16
# The largest random translation in training, as a fraction of the image's side.
MAX_SHIFT_FRACTION = 0.07
NOISE = 0.4
MIN_STEPS = 100
MAX_STEPS = 1000


class PixelFormat(TypedDict):
    """The scale and the layout of the training images."""

    mean: np.ndarray  # per channel
    scale: np.ndarray
    low: float  # over all channels
    high: float
    row_shape: tuple[int, ...]  # the shape of one row of X
    image_shape: Sequence[int] | None  # the estimator's parameter


@dataclass(frozen=True)
class ImageFlowModel:
    """The model of images of ``shape`` = (channels, height, width).

    It has the interface of ``TableFlowModel``.
    """

    dtype: ClassVar[torch.dtype] = torch.float32
    text_features: ClassVar[tuple[int, ...]] = ()

    shape: tuple[int, ...]
    pixels: PixelFormat

    @classmethod
    def from_images(
        cls,
        images: np.ndarray,
        training_mask: np.ndarray,
        row_shape: tuple[int, ...],
        image_shape: Sequence[int] | None,
    ) -> Self:
        """Fit the pixel scaling on ``images[training_mask]``."""
        check_image_size(images[0].size)
        mean, scale = compute_pixel_statistics(images, training_mask)
        pixels = PixelFormat(
            mean=mean,
            scale=scale,
            low=float(images.min()),
            high=float(images.max()),
            row_shape=row_shape,
            image_shape=image_shape,
        )
        return cls(images.shape[1:], pixels)

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, as plain data."""
        return {"input_shape_": self.shape, "pixels_": self.pixels}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        return cls(state["input_shape_"], state["pixels_"])

    @staticmethod
    def estimate_step_cost(n_values: int) -> StepCost:
        """Estimate the cost of a training step on images of ``n_values`` values."""
        n_multiplications = BATCH_SIZE * MULTIPLICATIONS_PER_PIXEL * n_values
        return StepCost(n_multiplications, KERNEL_LAUNCHES_PER_STEP)

    def get_architecture(
        self, dataset: SemiSupervisedDataset, n_classes: int, learn_covariances: bool
    ) -> dict[str, Any]:
        """Return the arguments of the mixture that depend on the data."""
        return {"shape": self.shape}

    def build_mixture(
        self, architecture: dict[str, Any], generator: Generator
    ) -> ImageFlowMixture:
        """Return an untrained mixture."""
        return ImageFlowMixture(**architecture, generator=generator)

    def get_default_config(
        self, n_rows: int, labeled_fraction: float
    ) -> FlowTrainingConfig:
        """Return the default hyperparameters for ``n_rows`` distinct images."""
        n_values = math.prod(self.shape)
        return FlowTrainingConfig(
            batch_size=BATCH_SIZE,
            labeled_batch_size=LABELED_BATCH_SIZE,
            n_numbers=n_values,
            noise=NOISE,
            n_steps=int(np.clip(n_rows / 10, MIN_STEPS, MAX_STEPS)),
            unlabeled_weight=3,
            posterior_weight=2,
            # The log-odds of unit Gaussians grow with the number of pixels.
            temperature=math.sqrt(n_values) / 2,
            jitter=self._translate_images,
        )

    def to_network_input(self, images: np.ndarray) -> np.ndarray:
        """Return flattened images, standardised per channel."""
        standardized = (images - self.pixels["mean"]) / self.pixels["scale"]
        return np.asarray(standardized.reshape(len(images), -1))

    def draw_imputed_input(
        self, images: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return None, as images have no missing values."""
        return None

    def to_distance_features(
        self, images: np.ndarray, compress_tails: bool = True
    ) -> np.ndarray:
        """Return standardised pixels in float64; their tails are never compressed."""
        return self.to_network_input(images).astype(float)

    def to_indicators(self, images: np.ndarray) -> np.ndarray:
        """Return an array without columns, as images have no discrete part."""
        return np.zeros((len(images), 0), np.float32)

    def get_output_names(self, column_names: np.ndarray) -> list[str]:
        """Return the names of the latent columns, which are in channel-major order."""
        return [f"latent {i}" for i in range(math.prod(self.shape))]

    def fit_margin_directions(
        self, mixture: ImageFlowMixture, images: np.ndarray, temperature: float
    ) -> Self:
        """Return the model unchanged, as images have no missing values."""
        return self

    def predict_probabilities(
        self, compute_logits: Callable[[np.ndarray], np.ndarray], images: np.ndarray
    ) -> np.ndarray:
        """Return the softmax of ``compute_logits`` of the network input."""
        return np.asarray(
            softmax(self._evaluate_chunks(compute_logits, images), axis=1)
        )

    def _evaluate_chunks(
        self, function: Callable[[np.ndarray], np.ndarray], images: np.ndarray
    ) -> np.ndarray:
        """Return ``function`` of the network input, in bounded memory."""
        return apply_in_chunks(
            lambda chunk: function(self.to_network_input(chunk)),
            images,
            get_rows_per_pass(self.shape),
        )

    def compute_log_density(
        self, mixture: ImageFlowMixture, images: np.ndarray, n_training_rows: int
    ) -> np.ndarray:
        """Return the log-density of each image, in the units of its pixels."""
        log_joint = self._evaluate_chunks(partial(compute_log_joint, mixture), images)
        log_scale = np.log(self.pixels["scale"]).sum() * math.prod(self.shape[1:])
        return np.asarray(logsumexp(log_joint, axis=1) - log_scale)

    def decode(
        self,
        mixture: ImageFlowMixture,
        latent: np.ndarray,
        indicators: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the images for latent rows, in the layout of X."""
        rows_per_pass = get_rows_per_pass(self.shape)
        inputs = evaluate_module(
            mixture, latent, np.asarray, mixture.flow.inverse, rows_per_pass
        )
        return self._to_images(inputs)

    def sample(
        self, mixture: ImageFlowMixture, classes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw an image for each class index in ``classes``."""
        images = self.decode(mixture, draw_latent_rows(mixture, classes, rng))
        return images.clip(self.pixels["low"], self.pixels["high"])

    def move_channel(
        self,
        mixture: ImageFlowMixture,
        images: np.ndarray,
        coupling: int,
        channel: int,
        shifts: Sequence[float],
    ) -> np.ndarray:
        """Validate the arguments of ``FlowGMMClassifier.move_channel``, and run it."""
        flow = mixture.flow
        n_couplings = len(flow.couplings)
        if n_couplings == 0:
            raise ValueError(
                "move_channel requires a flow with couplings. Increase n_couplings."
            )
        check_parameters(
            "move_channel",
            {"coupling": coupling, "shifts": shifts},
            {
                "coupling": IntegerRange(-n_couplings, n_couplings - 1),
                "shifts": ListOf(RealRange(-100, 100)),
            },
        )
        coupling %= n_couplings
        n_channels = self.shape[0] * flow.blocks[coupling] ** 2
        check_parameters(
            "move_channel",
            {"channel": channel},
            {"channel": IntegerRange(0, n_channels - 1)},
        )
        rows_per_pass = get_rows_per_pass(self.shape)
        results = []
        for shift in shifts:
            move = partial(
                flow.move_channel,
                coupling=coupling,
                channel=channel,
                shift=float(shift),
            )
            moved = evaluate_module(
                mixture, images, self.to_network_input, move, rows_per_pass
            )
            results.append(self._to_images(moved))
        return np.stack(results, axis=1)

    def _to_images(self, inputs: np.ndarray) -> np.ndarray:
        """Invert ``to_network_input``, and restore the layout of X."""
        pixels = self.pixels
        images = inputs.reshape(-1, *self.shape) * pixels["scale"] + pixels["mean"]
        return restore_image_layout(images, pixels["row_shape"], pixels["image_shape"])

    def _translate_images(self, inputs: Tensor, generator: Generator) -> Tensor:
        """Translate each image by a random integer offset, with edge padding."""
        images = inputs.unflatten(1, self.shape)
        for axis in (2, 3):
            side = images.shape[axis]
            max_shift = int(MAX_SHIFT_FRACTION * side + 0.4)
            shifts = torch.randint(
                -max_shift,
                max_shift + 1,
                (len(inputs), 1),
                generator=generator,
                device=inputs.device,
            )
            sources = torch.arange(side, device=inputs.device) + shifts
            sources = sources.clamp(0, side - 1)
            index = sources[:, None, :, None] if axis == 2 else sources[:, None, None]
            images = images.gather(axis, index.expand_as(images))
        return images.flatten(1)


def check_image_size(n_values: int) -> None:
    """Reject images with more values than the flow's latent Gaussians allow."""
    if n_values > MAX_FEATURES:
        raise ValueError(
            f"An image of X has {n_values:,} values, and the limit is "
            f"{MAX_FEATURES:,}. Downsample the images, or pass their features."
        )
