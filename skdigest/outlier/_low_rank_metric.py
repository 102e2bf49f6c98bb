"""Mahalanobis distances under a covariance of fewer rows than columns."""

from typing import Any, NamedTuple

import numpy as np

from skdigest.outlier._gaussian import (
    MIN_SHRINKAGE,
    ClassMoments,
    MahalanobisMetric,
    compute_feature_scales,
    estimate_oas_shrinkage,
)
from skdigest.outlier._gram_matrix import GramMatrix

# Conjugate gradients stop for a row when its d² would fall by a smaller fraction.
TOLERANCE = 2e-4
MAX_ITERATIONS = 100


class LowRankMetric(NamedTuple):
    """Like ``MahalanobisMetric``, for a diagonal plus a low-rank covariance.

    Divided by ``noise_scale``, rows have unit variance except along ``components``.
    """

    components: np.ndarray  # (rank, n_features), orthonormal
    component_variances: np.ndarray
    noise_scale: np.ndarray  # of each feature; infinite if the feature is ignored
    centers: np.ndarray  # the class means over ``noise_scale``
    center_projections: np.ndarray  # on the components
    shrinkage: float

    @classmethod
    def fit_standardized(
        cls,
        moments: ClassMoments,
        shrinkage: float | str,
        is_varying: np.ndarray,
        added_variance: np.ndarray,
    ) -> "LowRankMetric":
        """Return the metric that ``MahalanobisMetric.fit_standardized`` would."""
        assert isinstance(moments.covariance, GramMatrix)
        scale = compute_feature_scales(moments, is_varying, added_variance)
        factor = moments.covariance.factor / scale
        # The correlation is factor.T @ factor, with its diagonal completed to 1.
        diagonal = GramMatrix(factor).diagonal()
        if isinstance(shrinkage, str):
            n_features = int(is_varying.sum())
            off_diagonal = np.sum((factor @ factor.T) ** 2) - diagonal @ diagonal
            shrinkage = estimate_oas_shrinkage(
                off_diagonal + n_features, n_features, moments.degrees_of_freedom
            )
        weight = max(shrinkage, MIN_SHRINKAGE)
        noise_variances = (1 - weight) * (1 - diagonal).clip(0) + weight
        factor *= np.sqrt((1 - weight) / noise_variances)

        eigenvalues, eigenvectors = np.linalg.eigh(factor @ factor.T)
        is_nonzero = eigenvalues > 1e-12 * eigenvalues.max(initial=0)
        eigenvalues = eigenvalues[is_nonzero]
        components = (eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues)).T @ factor
        noise_scale = scale * np.sqrt(noise_variances)
        centers = moments.means[moments.counts > 0] / noise_scale
        return cls(
            components=components,
            component_variances=eigenvalues + 1,
            noise_scale=noise_scale,
            centers=centers,
            center_projections=centers @ components.T,
            shrinkage=shrinkage,
        )

    def compute_residuals(
        self, rows: np.ndarray, missing_mask: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each whitened row minus its nearest centre, and that centre's index.

        The values in ``missing_mask`` are marginalised out, once the centre is chosen.
        """
        offsets = rows / self.noise_scale
        projections = offsets @ self.components.T
        nearest = self._find_nearest_centers(offsets, projections)
        offsets -= self.centers[nearest]
        projections -= self.center_projections[nearest]
        if missing_mask is not None:
            is_missing = missing_mask & np.isfinite(self.noise_scale)
            incomplete = np.flatnonzero(is_missing.any(axis=1))
            shifts, projected_shifts = self._compute_missing_shifts(
                offsets[incomplete], projections[incomplete], is_missing[incomplete]
            )
            offsets[is_missing] += shifts
            projections[incomplete] += projected_shifts
        whitening_gains = self.component_variances**-0.5 - 1
        offsets += (projections * whitening_gains) @ self.components
        return offsets, nearest

    def compute_squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return each complete row's d² to its nearest centre."""
        residuals, _ = self.compute_residuals(rows)
        return np.asarray(np.einsum("ij,ij->i", residuals, residuals))

    def split_by_feature(self, residuals: np.ndarray) -> np.ndarray:
        """Split each row's d² among the features; the whitening is symmetric."""
        return np.asarray(residuals.clip(-1e150, 1e150) ** 2)

    @property
    def _precision_gains(self) -> np.ndarray:
        """The precision is I + componentsᵀ diag(these gains) components."""
        return np.asarray(1 / self.component_variances - 1)

    def _find_nearest_centers(
        self, scaled_rows: np.ndarray, projections: np.ndarray
    ) -> np.ndarray:
        """Return the index of the centre with the lowest d² for each row."""
        weighted = self.center_projections * self._precision_gains
        center_norms = np.sum(self.centers**2, axis=1)
        center_norms += np.sum(weighted * self.center_projections, axis=1)
        products = scaled_rows @ self.centers.T + projections @ weighted.T
        return np.asarray(np.argmax(products - center_norms / 2, axis=1))

    def _compute_missing_shifts(
        self, offsets: np.ndarray, projections: np.ndarray, is_missing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the shifts to the missing values' conditional means, and projected.

        A step of conjugate gradients costs a product with ``components``, which all
        rows share, whereas a direct solution would factorise a matrix for each row.
        """
        n_rows, n_features = offsets.shape
        cells = np.flatnonzero(is_missing)
        rows = cells // n_features
        gains = self._precision_gains
        buffer = np.empty(offsets.shape)

        # These vectors have one entry for each missing value.
        def sum_by_row(values: np.ndarray) -> np.ndarray:
            return np.bincount(rows, values, n_rows)

        def project_values(values: np.ndarray) -> np.ndarray:
            buffer.fill(0)
            buffer.put(cells, values)
            return np.asarray(buffer @ self.components.T)

        def apply_precision(values: np.ndarray, projected: np.ndarray) -> np.ndarray:
            np.matmul(projected * gains, self.components, out=buffer)
            return np.asarray(values + buffer.take(cells))

        shifts = np.zeros(len(cells))
        projected_shifts = np.zeros_like(projections)
        descent = -apply_precision(offsets.take(cells), projections)
        direction = descent.copy()
        descent_norms = sum_by_row(descent**2)
        squared_distances = np.einsum("ij,ij->i", offsets, offsets)
        squared_distances += projections**2 @ gains
        decreases = np.zeros(n_rows)
        is_active = descent_norms > 0
        for _ in range(MAX_ITERATIONS):
            projected = project_values(direction)
            curvatures = sum_by_row(direction**2) + projected**2 @ gains
            step_sizes = is_active * descent_norms / curvatures.clip(1e-300)
            shifts += step_sizes[rows] * direction
            projected_shifts += step_sizes[:, None] * projected

            previous_decreases = np.maximum(decreases, step_sizes * descent_norms)
            decreases = step_sizes * descent_norms
            squared_distances -= decreases
            # The decreases fall geometrically, which predicts the next one.
            next_decreases = decreases * (decreases / previous_decreases.clip(1e-300))
            is_active &= next_decreases > TOLERANCE * squared_distances
            if not is_active.any():
                break
            descent -= step_sizes[rows] * apply_precision(direction, projected)
            previous_norms = descent_norms.clip(1e-300)
            descent_norms = sum_by_row(descent**2)
            momentum = is_active * descent_norms / previous_norms
            direction = descent + momentum[rows] * direction
        return shifts, projected_shifts


Metric = MahalanobisMetric | LowRankMetric


def fit_metric(
    moments: ClassMoments,
    shrinkage: float | str,
    is_varying: np.ndarray,
    added_variance: np.ndarray,
) -> Metric:
    """Return the standardised metric that suits the form of the covariance."""
    is_low_rank = isinstance(moments.covariance, GramMatrix)
    metric_class = LowRankMetric if is_low_rank else MahalanobisMetric
    return metric_class.fit_standardized(moments, shrinkage, is_varying, added_variance)


def restore_metric(state: dict[str, Any]) -> Metric:
    """Return the metric whose fields ``state`` has."""
    return (LowRankMetric if "components" in state else MahalanobisMetric)(**state)
