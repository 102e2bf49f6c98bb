"""Penalised cubic splines over a feature's bins (Eilers and Marx, 1996)."""

import numpy as np
from scipy.interpolate import BSpline

DEGREE = 3
# pyGAM's default, so that smoothness has the meaning of its lam.
N_SPLINES = 20
# This already gives a straight line, and more would lose the data to rounding errors.
MAX_SMOOTHNESS = 1e11


class PenalizedSpline:
    """B-splines on uniform knots, with a penalty on their second differences.

    ``positions`` locates each bin in the feature's range, from 0 to 1.
    """

    def __init__(self, positions: np.ndarray, smoothness: float) -> None:
        knots = np.arange(-DEGREE, N_SPLINES + 1) / (N_SPLINES - DEGREE)
        basis = BSpline.design_matrix(positions, knots, DEGREE, extrapolate=True)
        self.basis = basis.toarray()
        differences = np.diff(np.eye(N_SPLINES), 2, axis=0)
        self.penalty = min(smoothness, MAX_SMOOTHNESS) * differences.T @ differences

    def fit(self, weighted_targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the penalised least-squares fits of ``weighted_targets / weights``.

        The arguments and the result have shape (n_bins, n_curves).
        """
        weighted_basis = self.basis.T * weights.T[:, None, :]
        normal_matrices = weighted_basis @ self.basis + self.penalty
        normal_matrices += 1e-8 * np.eye(N_SPLINES)
        right_sides = weighted_targets.T @ self.basis
        coefficients = np.linalg.solve(normal_matrices, right_sides[..., None])
        return np.asarray(self.basis @ coefficients[..., 0].T)
