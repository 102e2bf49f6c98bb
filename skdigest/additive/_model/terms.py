"""The lookup table of one feature or of one pair."""

from typing import NamedTuple

import numpy as np


class ModelTerm(NamedTuple):
    """A term of a fitted model, in the units of the raw score.

    ``weights`` is the training weight of each cell, with one axis per feature and
    ``len(edges[axis]) + 2`` bins along it. ``scores`` and their standard ``errors``
    have the same shape, plus a last axis of classes if there are more than two.
    """

    features: tuple[int, ...]
    edges: list[np.ndarray]
    scores: np.ndarray
    errors: np.ndarray
    weights: np.ndarray

    @property
    def is_pair(self) -> bool:
        """Whether the term has two features."""
        return len(self.features) == 2

    def compute_importance(self) -> float:
        """Return the mean absolute score over the training rows and the classes."""
        cell_means = np.abs(self.scores).reshape(self.weights.size, -1).mean(axis=1)
        return float(np.average(cell_means, weights=self.weights.ravel()))
