"""Class Gaussians over the encoded features of a mixed table."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from skdigest._base.arrays import CHUNK_ROWS
from skdigest._inputs import OneHotEncoding
from skdigest._stats.gaussian import is_wide
from skdigest.outlier._gaussian import ClassMoments
from skdigest.outlier._gram_matrix import GramMatrix
from skdigest.outlier._low_rank_metric import Metric, fit_metric, restore_metric

# An indicator of frequency p would add 1/p to d², so rare ones would dominate it. With
# this variance added, none adds more than 1 / 0.05 = 20.
INDICATOR_VARIANCE = 0.05
# A row is influential only if its d² per feature exceeds this.
MIN_INFLUENTIAL_SQUARED_DISTANCE = 100


def compute_moments(
    encoding: OneHotEncoding,
    codes: np.ndarray,
    row_indices: np.ndarray,
    class_indices: np.ndarray,
    n_classes: int,
) -> ClassMoments:
    """Return the moments of ``codes[row_indices]``, which are expanded in chunks.

    Features are centred but not scaled, as a stream's scale is unknown at its start.
    """
    if not len(row_indices):
        return ClassMoments(
            counts=np.zeros(n_classes, np.intp),
            means=np.zeros((n_classes, encoding.width)),
            covariance=GramMatrix(np.zeros((0, encoding.width))),
        )
    chunk_rows = max(CHUNK_ROWS, 4 * n_classes)
    low_rank = is_wide(len(row_indices), encoding.width)

    def compute_chunk_moments(start: int) -> ClassMoments:
        chunk = slice(start, start + chunk_rows)
        features = encoding.expand_codes(codes[row_indices[chunk]], scaled=False)
        return ClassMoments.from_rows(
            features, class_indices[chunk], n_classes, low_rank
        )

    starts = range(0, len(row_indices), chunk_rows)
    return reduce(ClassMoments.merge_with, map(compute_chunk_moments, starts))


@dataclass(frozen=True)
class TableGaussians:
    """Scores a table's codes by their Mahalanobis distance to the nearest class."""

    encoding: OneHotEncoding
    # The classes' metric and, for the relative distance, that of all rows.
    metrics: list[Metric]
    present_classes: np.ndarray
    # The features that did not vary in training, with their values up to rounding.
    constant_features: np.ndarray
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray

    @classmethod
    def fit(
        cls,
        encoding: OneHotEncoding,
        moments: ClassMoments,
        shrinkage: float | str,
        relative: bool,
    ) -> Self:
        """Build the metrics, and find the constant features."""
        mean, variances = moments.compute_overall_moments()
        # The numeric features come first, and were centred at these values.
        numeric_centers = encoding.mean[encoding.schema.numeric_columns]
        n_numeric = len(numeric_centers)

        tolerance = 1e-10 * np.abs(mean)
        tolerance[:n_numeric] += 1e-14 * np.abs(numeric_centers)
        is_varying = np.sqrt(variances) > tolerance

        # Only a column of zeros and ones has the variance p(1 − p) at mean p.
        p = mean[:n_numeric] + numeric_centers
        is_binary = np.isclose(variances[:n_numeric], p * (1 - p), rtol=1e-9, atol=0)
        added_variance = np.full(len(mean), INDICATOR_VARIANCE)
        added_variance[:n_numeric] *= is_binary & (shrinkage != 0)

        metric_moments = [moments, moments.pool_classes()] if relative else [moments]
        metrics = [
            fit_metric(source, shrinkage, is_varying, added_variance)
            for source in metric_moments
        ]
        return cls(
            encoding=encoding,
            metrics=metrics,
            present_classes=np.flatnonzero(moments.counts),
            constant_features=np.flatnonzero(~is_varying),
            lower_bounds=(mean - 100 * tolerance)[~is_varying],
            upper_bounds=(mean + 100 * tolerance)[~is_varying],
        )

    @classmethod
    def from_state(cls, encoding: OneHotEncoding, state: dict[str, Any]) -> Self:
        """Invert ``to_state``."""
        metrics = [restore_metric(metric) for metric in state["metrics"]]
        arguments: dict[str, Any] = state | {"metrics": metrics}
        return cls(encoding, **arguments)

    def to_state(self) -> dict[str, Any]:
        """Return all but the encoding as plain data."""
        return {
            "metrics": [metric._asdict() for metric in self.metrics],
            "present_classes": self.present_classes,
            "constant_features": self.constant_features,
            "lower_bounds": self.lower_bounds,
            "upper_bounds": self.upper_bounds,
        }

    def compute_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return −½d², over the features that varied in training."""
        features, missing_mask = self._expand_codes(codes)
        scores = np.zeros(len(features))
        for factor, metric in zip((-0.5, 0.5), self.metrics, strict=False):
            residuals, _ = metric.compute_residuals(features, missing_mask)
            scores += factor * np.einsum("ij,ij->i", residuals, residuals)
        return scores

    def compute_contributions(self, codes: np.ndarray) -> np.ndarray:
        """Return per-column contributions, which sum to minus the score."""
        features, missing_mask = self._expand_codes(codes)
        contributions = np.zeros_like(features)
        for factor, metric in zip((0.5, -0.5), self.metrics, strict=False):
            residuals, _ = metric.compute_residuals(features, missing_mask)
            contributions += factor * metric.split_by_feature(residuals)
        return self.encoding.sum_by_column(contributions)

    def find_nearest_classes(self, codes: np.ndarray) -> np.ndarray:
        """Return the index of each row's nearest class."""
        _, nearest = self.metrics[0].compute_residuals(*self._expand_codes(codes))
        return np.asarray(self.present_classes[nearest])

    def find_influential_rows(self, codes: np.ndarray, n_rows: float) -> np.ndarray:
        """Mask the rows that would double a variance if added to ``n_rows`` others."""
        residuals, _ = self.metrics[0].compute_residuals(*self._expand_codes(codes))
        squared_distances = np.linalg.norm(residuals.clip(-1e9, 1e9), axis=1) ** 2
        limit = max(n_rows, MIN_INFLUENTIAL_SQUARED_DISTANCE * residuals.shape[1])
        return np.asarray(squared_distances > limit)

    def count_unseen(self, codes: np.ndarray) -> np.ndarray:
        """Count, by row and column, the values that differ from a training constant.

        The encoder cannot do this, as it is fitted on the first batch of a stream only.
        """
        if not len(self.constant_features):
            return np.zeros(codes.shape, bool)
        features, missing_mask = self._expand_codes(codes)
        values = features[:, self.constant_features]
        is_outside = (values < self.lower_bounds) | (values > self.upper_bounds)
        is_unseen = np.zeros(features.shape, bool)
        is_unseen[:, self.constant_features] = is_outside
        if missing_mask is not None:
            is_unseen &= ~missing_mask
        return self.encoding.sum_by_column(is_unseen)

    @cached_property
    def _imputed_columns(self) -> np.ndarray:
        """The columns that have indicators or harmonics."""
        n_numeric = len(self.encoding.schema.numeric_columns)
        return np.unique(self.encoding.sources[n_numeric:]).astype(int)

    def _expand_codes(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the features, and a mask of the missing numeric ones or None."""
        is_missing = np.isnan(codes)
        if not is_missing.any():
            return self.encoding.expand_codes(codes, scaled=False), None
        # Numbers are marginalised out, so only the other kinds need imputation.
        needs_imputation = is_missing[:, self._imputed_columns].any(axis=1)
        is_replaced = is_missing & ~needs_imputation[:, None]
        codes = np.where(is_replaced, self.encoding.mean, codes)
        features = self.encoding.expand_codes(codes, scaled=False)
        numeric_columns = self.encoding.schema.numeric_columns
        missing_mask = np.zeros(features.shape, bool)
        missing_mask[:, : len(numeric_columns)] = is_missing[:, numeric_columns]
        return features, missing_mask
