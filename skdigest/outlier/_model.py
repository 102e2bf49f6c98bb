"""The interface between a detector and its fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skdigest._base.arrays import apply_in_chunks
from skdigest.outlier._error_limits import ErrorLimits
from skdigest.outlier._labeled_outliers import LabeledOutlierModel, compute_similarities

# A memory bound.
SCORE_CHUNK_ROWS = 1024


class ScoreComponents(NamedTuple):
    """The terms of the score: arrays of shape (n_samples,) and of one dtype."""

    raw_scores: np.ndarray
    unseen_counts: np.ndarray
    outlier_similarities: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence["ScoreComponents"]) -> "ScoreComponents":
        """Return the components of the rows of all ``parts``."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def n_rows(self) -> int:
        """The number of scored rows."""
        return len(self.raw_scores)

    def select_rows(self, rows: np.ndarray) -> "ScoreComponents":
        """Return the components of the rows that a mask or an index array selects."""
        return ScoreComponents(*(values[rows] for values in self))

    def apply_penalties(
        self, unseen_penalty: float, similarity_penalty: float
    ) -> np.ndarray:
        """Return the final scores."""
        penalties = (
            unseen_penalty * self.unseen_counts
            + similarity_penalty * self.outlier_similarities
        )
        return np.asarray(self.raw_scores - penalties)


class BaseDetectorModel(ABC):
    """A model of normal rows. Its methods take validated and encoded rows."""

    # Only a model of a table can have these.
    labeled_outliers: LabeledOutlierModel | None = None
    limits: ErrorLimits | None = None

    @abstractmethod
    def compute_raw_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return scores of shape (n_samples,), before the penalties."""

    @abstractmethod
    def count_unseen(self, rows: np.ndarray) -> np.ndarray:
        """Count the values unseen in training; shape (n_samples, n_columns)."""

    @abstractmethod
    def compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        """Return shape (n_samples, n_columns); a row sums to minus its raw score."""

    def find_unexpected_missing(self, rows: np.ndarray) -> np.ndarray:
        """Mask the missing values that are flagged; it broadcasts to contributions."""
        return np.zeros((len(rows), 1), bool)

    def get_layer_names(self) -> list[str] | None:
        """Return the names of the contributions if they are by layer, else None."""
        return None

    def compute_score_components(self, rows: np.ndarray) -> ScoreComponents:
        """Return each row's raw score and the quantities that are penalised."""
        scores = apply_in_chunks(self.compute_raw_scores, rows, SCORE_CHUNK_ROWS)
        # A row whose score overflows must still be an outlier.
        lowest = np.finfo(scores.dtype).min / 2
        scores = np.nan_to_num(scores, nan=lowest, neginf=lowest)

        unseen_counts = apply_in_chunks(
            lambda chunk: self.count_unseen(chunk).sum(axis=1), rows
        )
        similarities = compute_similarities(self.labeled_outliers, rows)
        return ScoreComponents(
            scores,
            unseen_counts.astype(scores.dtype),
            similarities.astype(scores.dtype),
        )
