"""Combine the Mahalanobis distances of several layers into one score.

Squared distances have shape (n_samples, n_layers, n_metrics). The first metric is that
of the nearest class; the second, if there is one, is that of all rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# An L2 penalty towards equal weights, against overfitting a few outliers.
LAYER_WEIGHT_PENALTY = 0.01
# The weight, in any layer, of the relative excess over the largest normal distance.
OUT_OF_RANGE_WEIGHT = 5.0


class LayerWeighting(NamedTuple):
    """A weighted sum of standardised layer scores; arrays of shape (n_layers,)."""

    max_squared_distances: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, normal: np.ndarray, outliers: np.ndarray | None) -> "LayerWeighting":
        """Fit on squared distances; without ``outliers``, the weights are equal."""
        normal_scores = _compute_layer_scores(normal)
        center = np.median(normal_scores, axis=0)
        scale = np.abs(normal_scores - center).mean(axis=0) + 1e-9
        if outliers is None:
            weights = np.full(len(center), 1 / len(center))
        else:
            weights = fit_logistic_weights(
                (normal_scores - center) / scale,
                (_compute_layer_scores(outliers) - center) / scale,
            )
        return cls(_compute_upper_bounds(normal), center, scale, weights)

    def extend_range(self, normal: np.ndarray) -> "LayerWeighting":
        """Return a copy whose range includes more squared distances of normal rows."""
        bounds = np.maximum(self.max_squared_distances, _compute_upper_bounds(normal))
        return self._replace(max_squared_distances=bounds)

    def compute_contributions(self, squared_distances: np.ndarray) -> np.ndarray:
        """Return each layer's term of the anomaly score: (n_samples, n_layers)."""
        scores = _compute_layer_scores(squared_distances)
        standardized = (scores - self.center) / self.scale
        # A row beyond all normal rows is penalised in any layer, whatever the layer's
        # weight, and even if its relative distance is 0.
        excess = (squared_distances[:, :, 0] / self.max_squared_distances - 1).clip(0)
        return np.asarray(self.weights * standardized + OUT_OF_RANGE_WEIGHT * excess)


def _compute_upper_bounds(squared_distances: np.ndarray) -> np.ndarray:
    return np.asarray(squared_distances[:, :, 0].max(axis=0) + 1)


def _compute_layer_scores(squared_distances: np.ndarray) -> np.ndarray:
    """Return log(1 + d²) or, with two metrics, the relative d²."""
    to_nearest_class = squared_distances[:, :, 0]
    if squared_distances.shape[2] == 1:
        return np.asarray(np.log1p(to_nearest_class))
    return np.asarray(to_nearest_class - squared_distances[:, :, 1])


def fit_logistic_weights(normal: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    """Return the positive weights of a balanced logistic regression, with sum 1.

    A negative weight would raise a row's score as its distance grows.
    """
    n_layers = normal.shape[1]
    # Each row has a 1 for the intercept, and is multiplied by its label of ±1.
    normal_design = np.c_[normal, np.ones(len(normal))]
    outlier_design = np.c_[outliers, np.ones(len(outliers))]
    signed_design = np.vstack([-normal_design, outlier_design])
    sample_weight = np.repeat(
        [0.5 / len(normal), 0.5 / len(outliers)], [len(normal), len(outliers)]
    )

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed_design @ parameters
        deviations = np.append(parameters[:-1] - 1 / n_layers, 0)
        loss = sample_weight @ np.logaddexp(0, -margins)
        penalty = LAYER_WEIGHT_PENALTY * deviations @ deviations
        gradient = -(sample_weight * expit(-margins)) @ signed_design
        return loss + penalty, gradient + 2 * LAYER_WEIGHT_PENALTY * deviations

    initial = np.ones(n_layers + 1) / n_layers
    bounds = [*[(1e-6, None)] * n_layers, (None, None)]
    result = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds)
    weights = result.x[:-1]
    return np.asarray(weights / weights.sum())
