"""The geometric detector's model of images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch

from skdigest._base.parameters import resolve_auto
from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._training.devices import MULTIPLICATIONS_PER_PIXEL
from skdigest._training.weights import evaluate_module
from skdigest.outlier._calibration import Calibrator
from skdigest.outlier._geometric_training import (
    MAX_TRAINING_ROWS,
    GeometricTrainer,
    TrainingResult,
)
from skdigest.outlier._image_transformations import (
    MAX_SIDE,
    TransformationNet,
)
from skdigest.outlier._model import BaseDetectorModel, ScoreComponents
from skdigest.outlier._normal_rows import NormalRows

# These defaults are a time budget.
IMAGE_STEPS = 1000
IMAGE_HIDDEN_SIZE = 128


@dataclass(frozen=True)
class GeometricImageModel(BaseDetectorModel):
    """A network that classifies flips, shifts and rotations of images."""

    DTYPE: ClassVar = torch.float32  # convolutions are slow in float64

    training_result: TrainingResult
    network: TransformationNet

    @classmethod
    def fit(
        cls,
        images: np.ndarray,
        normal: NormalRows,
        trainer: GeometricTrainer,
        calibrator: Calibrator,
        rng: np.random.Generator,
        *,
        image_network: str,
        image_score: str,
    ) -> tuple[Self, ScoreComponents]:
        """Return a model of the training images, and its held-out scores."""
        if trainer.n_transformations not in (8, 72):
            raise ValueError(
                "n_transformations must be 8 or 72 for images; got "
                f"{trainer.n_transformations}."
            )
        normal = normal.find_duplicates(images).drop_duplicates()
        is_held_out = calibrator.make_calibration_mask(normal, rng)
        training_indices = rng.permutation(np.flatnonzero(normal.mask)[~is_held_out])
        held_out_images = images[normal.expand_mask(is_held_out)]

        _, n_channels, height, width = images.shape
        architecture = {
            "n_transformations": trainer.n_transformations,
            "hidden_size": resolve_auto(trainer.hidden_size, IMAGE_HIDDEN_SIZE),
            "n_channels": n_channels,
            "side": int(np.clip(max(height, width), 4, MAX_SIDE)),
            "network": image_network,
            "scoring": image_score,
        }
        result = trainer.train_network(
            TransformationNet,
            architecture,
            images[training_indices[:MAX_TRAINING_ROWS]],
            held_out_images,
            rng,
            default_steps=IMAGE_STEPS,
            convolution_cost=MULTIPLICATIONS_PER_PIXEL * math.prod(images.shape[1:]),
        )
        model = cls(result, result.restore_network(TransformationNet, cls.DTYPE))
        return model, model.compute_score_components(held_out_images)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], network: TransformationNet) -> Self:
        """Invert ``to_state``, given the restored network."""
        return cls(from_fitted_attributes(TrainingResult, state), network)

    def to_state(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes, as plain data."""
        return to_fitted_attributes(self.training_result)

    def compute_raw_scores(self, rows: np.ndarray) -> np.ndarray:
        network = self.network
        method = network.compute_anomaly_scores
        return -evaluate_module(
            network, rows, np.asarray, method, network.images_per_pass
        )

    def count_unseen(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros((len(rows), 0))

    def compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        raise ValueError("contributions are for a table's columns, not for images.")
