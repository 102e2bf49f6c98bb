"""Choose, on held-out cells, how much of the correction each variable gets."""

from typing import NamedTuple

import numpy as np

# The candidate weights; 0 leaves the baseline unchanged.
WEIGHT_GRID = np.arange(11) / 10
# Bounds the influence of one cell, in its unit.
MAX_ERROR = 10
# The precision of a variable's weight around the shared one, in cells. It allows for
# the correlation of adjacent cells' errors.
PRIOR_PRECISION = 100
N_FOLDS = 5


class HoldoutLosses(NamedTuple):
    """The held-out cells' ``losses``, of shape (n_cells, n_weights).

    Cells with the same index in ``blocks`` may be correlated, and share a fold.
    """

    losses: np.ndarray
    variables: np.ndarray
    blocks: np.ndarray

    def select_cells(self, mask: np.ndarray) -> "HoldoutLosses":
        return HoldoutLosses(*(field[mask] for field in self))


def select_shared_weights(holdout: HoldoutLosses, n_variables: int) -> np.ndarray:
    """Return for all variables the index of the weight with the lowest total loss."""
    return np.full(n_variables, holdout.losses.sum(axis=0).argmin())


def select_variable_weights(holdout: HoldoutLosses, n_variables: int) -> np.ndarray:
    """Return each variable's index into ``WEIGHT_GRID``.

    It is the posterior mode for Laplace errors of unknown scale, under a normal prior
    around the shared weight. So a variable with few cells gets about the shared weight.
    """
    counts = np.bincount(holdout.variables, minlength=n_variables)
    totals = np.zeros((n_variables, len(WEIGHT_GRID)))
    np.add.at(totals, holdout.variables, holdout.losses)
    shared_weights = WEIGHT_GRID[select_shared_weights(holdout, n_variables), None]
    penalties = PRIOR_PRECISION * (WEIGHT_GRID - shared_weights) ** 2
    deviances = counts[:, None] * np.log(totals + 1e-12)
    return np.asarray((deviances + penalties).argmin(axis=1))
