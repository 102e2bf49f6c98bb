"""What the Mahalanobis detector's table model and network model have in common."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skdigest._base.parameters import make_rng
from skdigest._inputs import Table
from skdigest.outlier._calibration import Calibrator
from skdigest.outlier._model import BaseDetectorModel, ScoreComponents
from skdigest.outlier._normal_rows import NormalRows


@dataclass(frozen=True)
class MahalanobisConfig:
    """The estimator's parameters that both models use."""

    calibrator: Calibrator
    shrinkage: float | str
    relative: bool | str
    forgetting_factor: float
    random_state: Any
    verbose: Any
    progress_title: str
    # Whether the training rows are a random subset of a partitioned table.
    is_sample: bool = False

    def resolve_relative(self, normal: NormalRows, default: bool) -> bool:
        """Return ``relative``; "auto" is ``default`` if there are several classes."""
        has_several_classes = bool(normal.class_indices.max() > 0)
        if self.relative == "auto":
            return default and has_several_classes
        if self.relative and not has_several_classes:
            raise ValueError("relative=True needs y with two or more classes.")
        return bool(self.relative)

    def make_batch_rng(self, n_rows_seen: float) -> np.random.Generator:
        """Return a generator that differs for each batch of a stream."""
        seed = int(make_rng(self.random_state).integers(2**63))
        return np.random.default_rng([seed, round(n_rows_seen)])


class BaseMahalanobisModel(BaseDetectorModel):
    """A model of class Gaussians, to which batches of rows can be added."""

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes, as plain data."""

    @abstractmethod
    def encode_input(
        self, X: Any, validate_table: Callable[[Any], Table]
    ) -> np.ndarray:
        """Validate new data, and return the rows that the other methods take."""

    @abstractmethod
    def find_nearest_classes(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of each row's nearest class."""

    @abstractmethod
    def add_batch(
        self,
        rows: np.ndarray,
        normal: NormalRows,
        config: MahalanobisConfig,
        calibration_scores: np.ndarray,
    ) -> tuple["BaseMahalanobisModel", ScoreComponents]:
        """Return an updated model, and the held-out scores that calibrate it.

        ``calibration_scores`` are the final scores that calibrated this model.
        """
