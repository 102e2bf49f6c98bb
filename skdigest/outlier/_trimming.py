"""Find unlabeled anomalies among training rows, by a robust Gaussian."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.stats import chi2

from skdigest._base.arrays import apply_in_chunks
from skdigest._stats.extremes import find_extreme_rows
from skdigest._stats.gaussian import is_wide
from skdigest._stats.imputation import (
    ImputationGaussian,
    fit_imputation_gaussian,
    impute_conditional_means,
)
from skdigest._stats.subsampling import subsample_rows
from skdigest.outlier._gaussian import ClassMoments
from skdigest.outlier._low_rank_metric import Metric, fit_metric

# The constants of this module were chosen on the design sets of outlier_dirty.
# At most this fraction is trimmed, so a larger mode stays normal.
MAX_TRIMMED_FRACTION = 0.15
# Nothing is trimmed from fewer rows.
MIN_ROWS = 20

# The probability that trimming by a Gaussian removes any row of a Gaussian table.
FALSE_TRIM_PROBABILITY = 0.01
N_CONCENTRATION_STEPS = 3
# Correlations are estimated from at most this many rows, and only with this many rows
# per column.
MAX_SAMPLE_ROWS = 4000
MIN_ROWS_PER_COLUMN = 5
# Extreme outliers are this many times as distant as all other rows: as a cluster of at
# least MIN_CLUSTER_ROWS, or as fewer rows.
CLUSTER_DISTANCE_RATIO = 1.5
ISOLATED_DISTANCE_RATIO = 3.0
MIN_CLUSTER_ROWS = 5
# The standard deviations between a Gaussian's 5% and 95% quantiles.
GAUSSIAN_QUANTILE_RANGE = 3.29
# A column is sparse if this fraction of it is one value, so that the inliers might
# have no other.
SPARSE_FRACTION = 0.8


@dataclass(frozen=True)
class RobustGaussian:
    """Each class's medians, and one metric of the deviations in the dense columns.

    This is a reweighted MCD estimate, by concentration steps (Rousseeuw and Van
    Driessen, 1999) from the rows nearest the medians. ``limit`` is the largest d² of an
    inlier. Without dense columns there is no ``metric``, and every d² is 0.
    """

    is_dense: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    imputation: ImputationGaussian | None = None
    metric: Metric | None = None
    limit: float = 0

    @classmethod
    def fit(
        cls, values: np.ndarray, class_indices: np.ndarray, n_rows: int
    ) -> tuple[Self, np.ndarray]:
        """Return the Gaussian for a table of ``n_rows``, and the d² of ``values``."""
        sample = subsample_rows(values, MAX_SAMPLE_ROWS)
        sample_classes = subsample_rows(class_indices, MAX_SAMPLE_ROWS)
        low, median, high = _compute_column_quantiles(sample, [0.05, 0.5, 0.95])

        is_observed = ~np.isnan(sample)
        n_off_median = ((sample != median) & is_observed).sum(axis=0)
        n_observed = np.count_nonzero(is_observed, axis=0)
        is_dense = (high > low) & (n_off_median > (1 - SPARSE_FRACTION) * n_observed)

        centers = np.tile(median, (class_indices.max() + 1, 1))
        if class_indices.any():
            for class_index in np.unique(sample_classes):
                class_rows = sample[sample_classes == class_index]
                class_median = _compute_column_quantiles(class_rows, [0.5])[0]
                centers[class_index] = np.where(
                    np.isnan(class_median), median, class_median
                )
        scales = (high - low)[is_dense] / GAUSSIAN_QUANTILE_RANGE
        gaussian = cls(is_dense, centers, scales)
        if not is_dense.any():
            return gaussian, np.zeros(len(values))

        if np.isnan(values).any():
            standardized = gaussian._standardize_rows(sample, sample_classes)
            imputation = fit_imputation_gaussian(standardized)
            gaussian = replace(gaussian, imputation=imputation)
        metric, distances = _fit_mcd(gaussian._compute_features(sample, sample_classes))
        limit = _compute_distance_limit(metric, distances, n_rows)
        gaussian = replace(gaussian, metric=metric, limit=limit)
        if len(sample) < len(values):
            distances = gaussian.compute_squared_distances(values, class_indices)
        return gaussian, distances

    def compute_squared_distances(
        self, values: np.ndarray, class_indices: np.ndarray
    ) -> np.ndarray:
        """Return each row's d² to the centre of its class."""
        metric = self.metric
        if metric is None:
            return np.zeros(len(values))
        return apply_in_chunks(
            lambda indices: metric.compute_squared_distances(
                self._compute_features(values[indices], class_indices[indices])
            ),
            np.arange(len(values)),
        )

    def _standardize_rows(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        deviations = rows - self.centers[classes]
        return np.asarray(deviations[:, self.is_dense] / self.scales)

    def _compute_features(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        features = self._standardize_rows(rows, classes).clip(-1e6, 1e6)
        if self.imputation is None:
            return features
        return impute_conditional_means(features, self.imputation)


def find_gaussian_inliers(
    values: np.ndarray, class_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mask the inliers of each class's ``RobustGaussian``, and the extreme outliers.

    Sparse columns are only searched for extreme values, as otherwise every row that
    uses one would be trimmed.
    """
    n_rows = len(values)
    if n_rows < MIN_ROWS:
        return np.ones(n_rows, bool), np.zeros(n_rows, bool)
    gaussian, squared_distances = RobustGaussian.fit(values, class_indices, n_rows)
    has_extreme_value = find_extreme_rows(values, np.flatnonzero(~gaussian.is_dense))
    if has_extreme_value.mean() > MAX_TRIMMED_FRACTION:
        has_extreme_value[:] = False
    if gaussian.metric is None:
        return ~has_extreme_value, np.zeros(n_rows, bool)

    is_inlier = (squared_distances <= gaussian.limit) & ~has_extreme_value
    # A class whose scale differs from that of the others is retained completely.
    inlier_counts = np.bincount(class_indices, is_inlier)
    is_mostly_trimmed = inlier_counts < np.bincount(class_indices) / 2
    is_inlier |= is_mostly_trimmed[class_indices]
    return is_inlier, _find_separated_rows(squared_distances) & ~is_inlier


def _compute_distance_limit(
    metric: Metric, sample_squared_distances: np.ndarray, n_rows: int
) -> float:
    """Return the largest d² of an inlier in a table of ``n_rows``."""
    n_features = metric.centers.shape[1]
    # A row that the Gaussian was not fitted on has a larger d², by this factor.
    n_estimated = n_features if metric.shrinkage < 1 else 1
    n_fitted_rows = (1 - MAX_TRIMMED_FRACTION) * len(sample_squared_distances)
    bias = (1 - n_estimated / n_fitted_rows) ** -2

    tail_quantile = chi2.isf(FALSE_TRIM_PROBABILITY / n_rows, n_features)
    ratio_to_median = bias * tail_quantile / chi2.median(n_features)
    gaussian_limit = 1.3 * ratio_to_median * np.median(sample_squared_distances)
    min_limit = np.quantile(sample_squared_distances, 1 - MAX_TRIMMED_FRACTION)
    return float(max(gaussian_limit, min_limit))


def _find_separated_rows(squared_distances: np.ndarray) -> np.ndarray:
    """Mask the most distant rows, if a large jump in distance precedes them."""
    n_rows = len(squared_distances)
    max_count = int(MAX_TRIMMED_FRACTION * n_rows)
    negated_largest = np.partition(-squared_distances, max_count)[: max_count + 1]
    largest = -np.sort(negated_largest)  # in descending order
    counts = np.arange(1, max_count + 1)
    is_cluster = counts >= max(MIN_CLUSTER_ROWS, n_rows / 100)
    ratios = np.where(is_cluster, CLUSTER_DISTANCE_RATIO, ISOLATED_DISTANCE_RATIO)
    is_jump = largest[:-1] > ratios**2 * largest[1:]
    n_separated = counts[is_jump].max(initial=0)
    return np.asarray(squared_distances > largest[n_separated])


def _fit_mcd(features: np.ndarray) -> tuple[Metric, np.ndarray]:
    """Return the metric of the most central rows, and every row's d² under it."""
    n_rows, n_features = features.shape
    has_enough_rows = n_rows >= MIN_ROWS_PER_COLUMN * n_features
    shrinkage: float | str = "auto" if has_enough_rows else 1.0
    squared_distances = np.einsum("ij,ij->i", features, features)
    for _ in range(N_CONCENTRATION_STEPS):
        limit = np.quantile(squared_distances, 1 - MAX_TRIMMED_FRACTION)
        central = features[squared_distances <= limit]
        class_indices = np.zeros(len(central), np.intp)
        moments = ClassMoments.from_rows(
            central, class_indices, n_classes=1, low_rank=is_wide(*central.shape)
        )
        metric = fit_metric(
            moments,
            shrinkage,
            is_varying=moments.covariance.diagonal() > 1e-12,
            added_variance=np.zeros(n_features),
        )
        squared_distances = metric.compute_squared_distances(features)
    return metric, squared_distances


def _compute_column_quantiles(
    rows: np.ndarray, probabilities: list[float]
) -> np.ndarray:
    """Return ``np.nanquantile(..., axis=0, method="nearest")``, but much faster."""
    last_ranks = (np.count_nonzero(~np.isnan(rows), axis=0) - 1).clip(0)
    ranks = np.rint(np.outer(probabilities, last_ranks)).astype(int)
    return np.take_along_axis(np.sort(rows, axis=0), ranks, axis=0)
