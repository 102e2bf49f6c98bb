"""Attribute a row's distance from its neighbours to its features."""

import numpy as np

from skdigest.outlier._neighbors import NeighborIndex

# These were chosen on the design sets of outlier_blame.
N_NEIGHBORS = 5
RIDGE = 0.01
# A time bound on the reference rows whose residuals are modelled.
N_SAMPLE_ROWS = 1000


class LocalAttribution:
    """Predicts each feature's residual about a row's neighbours from the others'."""

    def __init__(self, index: NeighborIndex) -> None:
        self.index = index
        residuals = self._compute_residuals(index.references[:N_SAMPLE_ROWS])
        _, singular_values, self.components = np.linalg.svd(residuals, False)
        variances = singular_values**2
        ridge = RIDGE * variances.sum() / residuals.shape[1] + 1e-9
        # Up to a factor, the precision is I − componentsᵀ diag(weights) components.
        self.weights = variances / (variances + ridge)
        self.precision_diagonal = 1 - self.weights @ self.components**2

    def compute_fractions(self, features: np.ndarray) -> np.ndarray:
        """Return each feature's fraction of the standardised errors' fourth powers."""
        residuals = self._compute_residuals(features)
        explained = (residuals @ self.components.T * self.weights) @ self.components
        squared_errors = (residuals - explained) ** 2 / self.precision_diagonal
        terms = squared_errors**2 + 1e-30
        return np.asarray(terms / terms.sum(axis=1, keepdims=True))

    def _compute_residuals(self, features: np.ndarray) -> np.ndarray:
        neighbors = self.index.search_rows(features).indices[:, :N_NEIGHBORS]
        return np.asarray(
            features - self.index.references[neighbors].mean(axis=1), float
        )
