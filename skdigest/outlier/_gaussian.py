"""Gaussians that share a covariance, and Mahalanobis distances under them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dtrmm

from skdigest._stats.gaussian import (
    compute_class_means,
    compute_pooled_covariance,
    compute_whitening_matrix,
)
from skdigest._stats.imputation import iter_missing_batches
from skdigest.outlier._gram_matrix import Covariance, GramMatrix

# A column that the class determines still gets this fraction of its overall scale.
MIN_SCALE_FRACTION = 1e-4
# Keeps a singular correlation matrix positive definite in float64.
MIN_SHRINKAGE = 1e-11


class ClassMoments(NamedTuple):
    """Each class's row count and mean, and the pooled covariance (divided by n)."""

    counts: np.ndarray  # (n_classes,); fractional once rows are discounted
    means: np.ndarray  # (n_classes, n_features)
    covariance: Covariance  # (n_features, n_features)

    @classmethod
    def from_rows(
        cls,
        rows: np.ndarray,
        class_indices: np.ndarray,
        n_classes: int,
        low_rank: bool = False,
    ) -> "ClassMoments":
        """Return the moments of ``rows``; with ``low_rank``, as a ``GramMatrix``."""
        counts = np.bincount(class_indices, minlength=n_classes)
        means = compute_class_means(rows, class_indices, n_classes)
        if not low_rank:
            covariance = compute_pooled_covariance(rows, class_indices, means)
            return cls(counts, means, covariance)
        factor = (rows - means[class_indices]) / np.sqrt(len(rows))
        return cls(counts, means, GramMatrix(factor))

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> "ClassMoments":
        """Invert ``to_state``."""
        if "factor" in state:
            return cls(state["counts"], state["means"], GramMatrix(state["factor"]))
        return cls(**state)

    def to_state(self) -> dict[str, Any]:
        """Return three arrays by name."""
        state = self._asdict()
        if isinstance(self.covariance, GramMatrix):
            state["factor"] = state.pop("covariance").factor
        return state

    @property
    def degrees_of_freedom(self) -> float:
        """The number of rows less the number of non-empty classes."""
        return float(self.counts.sum() - self.counts.clip(max=1).sum())

    def merge_with(self, other: "ClassMoments") -> "ClassMoments":
        """Return the moments of the union of both sets of rows."""
        counts = self.counts + other.counts
        other_fractions = other.counts / np.where(counts > 0, counts, 1)
        mean_differences = other.means - self.means
        means = self.means + other_fractions[:, None] * mean_differences

        n_rows = counts.sum()
        weights = np.sqrt(self.counts * other_fractions / n_rows)
        covariance = (
            self.covariance * (self.counts.sum() / n_rows)
            + other.covariance * (other.counts.sum() / n_rows)
            + GramMatrix(weights[:, None] * mean_differences)
        )
        return ClassMoments(counts, means, covariance)

    def discount_rows(self, factor: float) -> "ClassMoments":
        """Return the moments in which each row has ``factor`` times its weight."""
        return self._replace(counts=self.counts * factor)

    def reindex_classes(
        self, new_indices: np.ndarray, min_classes: int
    ) -> "ClassMoments":
        """Move class i to ``new_indices[i]``; all other classes are empty."""
        n_classes = max(min_classes, new_indices.max() + 1)
        counts = np.zeros(n_classes, self.counts.dtype)
        counts[new_indices] = self.counts
        means = np.zeros((n_classes, self.means.shape[1]))
        means[new_indices] = self.means
        return ClassMoments(counts, means, self.covariance)

    def pool_classes(self) -> "ClassMoments":
        """Return the moments of all rows as one class."""
        mean, between_classes = self._compute_class_scatter()
        counts = self.counts.sum(keepdims=True)
        return ClassMoments(counts, mean[None], self.covariance + between_classes)

    def compute_overall_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's mean and variance over the rows of all classes."""
        mean, between_classes = self._compute_class_scatter()
        return mean, self.covariance.diagonal() + between_classes.diagonal()

    def _compute_class_scatter(self) -> tuple[np.ndarray, GramMatrix]:
        """Return the overall mean, and the covariance of the class means."""
        fractions = self.counts / self.counts.sum()
        mean = fractions @ self.means
        return mean, GramMatrix(np.sqrt(fractions)[:, None] * (self.means - mean))


class MahalanobisMetric(NamedTuple):
    """A shrunk covariance, with the means of the non-empty classes."""

    whitening: np.ndarray  # upper triangular; rows @ whitening has unit covariance
    centers: np.ndarray  # the whitened class means
    scale: np.ndarray  # of each feature; infinite if the feature is ignored
    shrinkage: float

    @classmethod
    def fit_standardized(
        cls,
        moments: ClassMoments,
        shrinkage: float | str,
        is_varying: np.ndarray,
        added_variance: np.ndarray,
    ) -> "MahalanobisMetric":
        """Shrink the correlations, so that the features' units do not matter.

        ``added_variance`` is added to the diagonal. Constant features are ignored.
        """
        scale = compute_feature_scales(moments, is_varying, added_variance)
        correlation = np.asarray(moments.covariance) / np.outer(scale, scale)
        np.fill_diagonal(correlation, 1)
        return cls._fit_shrunk(moments, correlation, scale, shrinkage, is_varying)

    @classmethod
    def fit_isotropic(
        cls, moments: ClassMoments, shrinkage: float | str
    ) -> "MahalanobisMetric":
        """Shrink towards equal variances, for features that have a common unit."""
        covariance = np.asarray(moments.covariance)
        variance = covariance.diagonal().mean() or 1.0
        scale = np.full(len(covariance), np.sqrt(variance))
        scaled_covariance = covariance / variance
        return cls._fit_shrunk(moments, scaled_covariance, scale, shrinkage, scale > 0)

    @classmethod
    def _fit_shrunk(
        cls,
        moments: ClassMoments,
        scaled_covariance: np.ndarray,
        scale: np.ndarray,
        shrinkage: float | str,
        is_varying: np.ndarray,
    ) -> "MahalanobisMetric":
        is_present = moments.counts > 0
        if isinstance(shrinkage, str):
            varying_covariance = scaled_covariance[np.ix_(is_varying, is_varying)]
            shrinkage = estimate_oas_shrinkage(
                float(np.sum(varying_covariance**2)),
                len(varying_covariance),
                moments.degrees_of_freedom,
            )
        weight = max(shrinkage, MIN_SHRINKAGE)
        identity = np.eye(len(scaled_covariance))
        shrunk = (1 - weight) * scaled_covariance + weight * identity
        whitening = np.asfortranarray(compute_whitening_matrix(shrunk) / scale[:, None])
        return cls(whitening, moments.means[is_present] @ whitening, scale, shrinkage)

    def compute_residuals(
        self, rows: np.ndarray, missing_mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each whitened row minus its nearest centre, and that centre's index.

        The values in ``missing_mask`` are marginalised out.
        """
        points = dtrmm(1.0, self.whitening, rows.T, trans_a=1).T
        residuals, nearest = _subtract_nearest_center(points, self.centers)
        if missing_mask is None:
            return residuals, nearest
        is_missing = missing_mask & np.isfinite(self.scale)
        incomplete = np.flatnonzero(is_missing.any(axis=1))
        if len(incomplete):
            residuals[incomplete], nearest[incomplete] = self._marginalize_points(
                points[incomplete], is_missing[incomplete]
            )
        return residuals, nearest

    def _marginalize_points(
        self, points: np.ndarray, is_missing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Project out the directions in which its missing values move each point."""
        is_affected = is_missing.any(axis=0)
        directions = self.whitening[is_affected] * self.scale[is_affected, None]
        precision = directions @ directions.T
        point_products = points @ directions.T
        center_products = directions @ self.centers.T  # (n_directions, n_classes)
        # By row and class: d², less the point's squared norm.
        distances = np.sum(self.centers**2, axis=1) - 2 * points @ self.centers.T

        nearest = np.empty(len(points), np.intp)
        shifts = np.zeros_like(point_products)
        batches = iter_missing_batches(is_missing[:, is_affected], len(self.centers))
        for batch, columns in batches:
            cells = (batch[:, None], columns)
            # Shape (n_batch, n_missing, n_classes).
            products = point_products[cells][..., None] - center_products[columns]
            systems = precision[columns[:, :, None], columns[:, None]]
            solutions = np.linalg.solve(systems, products)
            reductions = np.sum(solutions * products, axis=1)
            nearest[batch] = np.argmin(distances[batch] - reductions, axis=1)
            shifts[cells] = solutions[np.arange(len(batch)), :, nearest[batch]]
        return points - self.centers[nearest] - shifts @ directions, nearest

    def compute_squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return each complete row's d² to its nearest centre."""
        residuals, _ = self.compute_residuals(rows)
        return np.asarray(np.square(residuals).sum(axis=1))

    def split_by_feature(self, residuals: np.ndarray) -> np.ndarray:
        """Split each row's d² among the features, by the symmetric whitening."""
        is_varying = np.isfinite(self.scale)
        whitening = self.whitening[np.ix_(is_varying, is_varying)]
        left, _, right = np.linalg.svd(whitening * self.scale[is_varying, None])
        rotated = residuals[:, is_varying] @ (left @ right).T
        # Scale huge rows down, as overflow would make all features tie at infinity.
        largest = np.abs(rotated).max(axis=1, keepdims=True, initial=0)
        divisors = (largest / 1e150).clip(1)
        squares = np.zeros_like(residuals)
        squares[:, is_varying] = (rotated / divisors) ** 2
        return squares


def compute_feature_scales(
    moments: ClassMoments, is_varying: np.ndarray, added_variance: np.ndarray
) -> np.ndarray:
    """Return the standard deviations within classes; inf for a constant feature."""
    _, overall_variances = moments.compute_overall_moments()
    min_variances = MIN_SCALE_FRACTION**2 * overall_variances
    variances = np.maximum(
        moments.covariance.diagonal() + added_variance, min_variances
    )
    return np.where(is_varying, np.sqrt(variances), np.inf)


def estimate_oas_shrinkage(
    sum_of_squares: float, n_features: int, degrees_of_freedom: float
) -> float:
    """Return the OAS estimate (Chen et al., 2010), given a mean variance of 1.

    ``sum_of_squares`` is that of all entries of the covariance matrix.
    """
    if n_features < 2 or sum_of_squares <= n_features:
        return 1.0
    numerator = sum_of_squares + n_features**2
    denominator = (degrees_of_freedom + 1) * (sum_of_squares - n_features)
    return float(min(numerator / denominator, 1.0))


def _subtract_nearest_center(
    points: np.ndarray, centers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point minus its nearest centre, and that centre's index."""
    # The expanded square is fast but suffers cancellation, so it only selects a centre.
    similarities = points @ centers.T - np.einsum("ij,ij->i", centers, centers) / 2
    nearest = similarities.argmax(axis=1)
    return points - centers[nearest], nearest
