"""The map between two embedding spaces: a rotation, a scale and a shift."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from skdigest._base.arrays import normalize_rows
from skdigest._base.splits import assign_folds
from skdigest.embedding._matching import solve_procrustes

N_FOLDS = 5


@dataclass(frozen=True)
class SimilarityTransform:
    """Maps rows to ``scale * rows @ rotation + intercept``."""

    rotation: np.ndarray
    scale: float
    intercept: np.ndarray

    @classmethod
    def from_pairs(cls, source: np.ndarray, target: np.ndarray) -> Self:
        """Fit on corresponding rows; each pair has equal weight in the rotation."""
        rotation = solve_procrustes(
            torch.tensor(center_and_normalize(source)),
            torch.tensor(center_and_normalize(target)),
        ).numpy()
        rotated = source @ rotation
        source_variance = rotated.var(axis=0).sum() or 1
        scale = float(np.sqrt(target.var(axis=0).sum() / source_variance))
        intercept = target.mean(axis=0) - scale * rotated.mean(axis=0)
        return cls(rotation, scale, intercept)

    def transform(self, rows: Any) -> np.ndarray:
        """Return dense or sparse ``rows`` in the target space."""
        return np.asarray(self.scale * (rows @ self.rotation) + self.intercept)


def center_and_normalize(rows: np.ndarray) -> np.ndarray:
    """Subtract the mean row, and scale each row to unit norm."""
    return normalize_rows(rows - rows.mean(axis=0))


def cross_validate_cosine(
    source: np.ndarray, target: np.ndarray, pairs: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the mean held-out cosine; the pairs of one source row share a fold."""
    source = source[pairs[:, 0]]
    target = target[pairs[:, 1]]
    folds = assign_folds(len(pairs), N_FOLDS, rng, groups=pairs[:, 0])
    cosines = np.zeros(len(pairs))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        training_source = source[~is_held_out]
        training_target = target[~is_held_out]
        mapping = SimilarityTransform.from_pairs(training_source, training_target)
        centered_source = source[is_held_out] - training_source.mean(axis=0)
        centered_target = target[is_held_out] - training_target.mean(axis=0)
        predicted = normalize_rows(centered_source @ mapping.rotation)
        expected = normalize_rows(centered_target)
        cosines[is_held_out] = np.sum(predicted * expected, axis=1)
    return float(cosines.mean())
