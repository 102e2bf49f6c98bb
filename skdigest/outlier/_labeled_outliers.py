"""The similarity of a row to the outliers that y labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.linear_model import LogisticRegression

from skdigest._base.arrays import apply_in_chunks
from skdigest._inputs import OneHotEncoding

# Bounds the time, and the normal rows and the outliers that a model stores.
MAX_ROWS = 1000
# Chosen on the design sets of outlier_known. Few outliers need strong regularisation.
INVERSE_REGULARIZATION = 0.01
# A memory bound.
CHUNK_ROWS = 256


@dataclass(frozen=True)
class LabeledOutlierModel:
    """Averages two statistics, each standardised by its median and IQR in normal rows.

    They are the log ratio of the distances to the nearest normal row and to the nearest
    outlier, and the logit of a balanced logistic regression with ``weights``.
    """

    encoding: OneHotEncoding
    normal: np.ndarray  # (n_normal, n_features)
    outliers: np.ndarray  # (n_outliers, n_features)
    weights: np.ndarray  # (n_features,)
    center: np.ndarray  # (2,)
    scale: np.ndarray  # (2,)

    @classmethod
    def fit(
        cls,
        encoding: OneHotEncoding,
        codes: np.ndarray,
        normal_rows: np.ndarray,
        outlier_mask: np.ndarray,
        rng: np.random.Generator,
    ) -> Self | None:
        """Fit on two selections of ``codes``; return None if there are no outliers."""
        if not outlier_mask.any():
            return None
        normal = _compute_features(encoding, _draw_sample(codes[normal_rows], rng))
        outliers = _compute_features(encoding, _draw_sample(codes[outlier_mask], rng))

        is_outlier = np.repeat([0, 1], [len(normal), len(outliers)])
        # The sample weights replace C, which scikit-learn 1.10 deprecates.
        regression = LogisticRegression(class_weight="balanced").fit(
            np.vstack([normal, outliers]),
            is_outlier,
            sample_weight=np.full(len(is_outlier), INVERSE_REGULARIZATION),
        )
        weights = regression.coef_[0]

        statistics = _compute_statistics(normal, normal, outliers, weights)
        medians_and_iqrs = [compute_median_and_iqr(column) for column in statistics.T]
        center, scale = np.array(medians_and_iqrs).T
        return cls(encoding, normal, outliers, weights, center, scale)

    @classmethod
    def from_state(
        cls, encoding: OneHotEncoding, state: dict[str, Any] | None
    ) -> Self | None:
        """Invert ``to_state``."""
        return None if state is None else cls(encoding, **state)

    def to_state(self) -> dict[str, np.ndarray]:
        """Return the arrays by name."""
        return {
            "normal": self.normal,
            "outliers": self.outliers,
            "weights": self.weights,
            "center": self.center,
            "scale": self.scale,
        }

    def compute_similarity(self, codes: np.ndarray) -> np.ndarray:
        """Return shape (n_samples,), with 0 up to the median normal row.

        A negative value would raise the score of an outlier of another kind.
        """
        features = _compute_features(self.encoding, codes)
        statistics = _compute_statistics(
            features, self.normal, self.outliers, self.weights
        )
        standardized = (statistics - self.center) / self.scale
        return np.asarray(standardized.mean(axis=1).clip(0))

    def compute_attributions(self, codes: np.ndarray) -> np.ndarray:
        """Return each column's fraction of the positive terms of the logit."""
        offsets = _compute_features(self.encoding, codes) - self.normal.mean(axis=0)
        positive_terms = (offsets * self.weights).clip(1e-30)
        column_terms = self.encoding.sum_by_column(positive_terms)
        return np.asarray(column_terms / column_terms.sum(axis=1, keepdims=True))


def compute_similarities(
    model: LabeledOutlierModel | None, codes: np.ndarray
) -> np.ndarray:
    """Return finite similarities, which are 0 without labeled outliers."""
    if model is None:
        return np.zeros(len(codes))
    return np.nan_to_num(apply_in_chunks(model.compute_similarity, codes, CHUNK_ROWS))


def compute_median_and_iqr(values: np.ndarray) -> tuple[float, float]:
    """Return the median and the interquartile range.

    A range of 0 is replaced by the mean absolute deviation, or by 1 if that is 0 too.
    """
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    scale = high - low
    if scale == 0:
        scale = float(np.abs(values - median).mean())
    return median, scale or 1.0


def _draw_sample(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rows[rng.permutation(len(rows))[:MAX_ROWS]]


def _compute_features(encoding: OneHotEncoding, codes: np.ndarray) -> np.ndarray:
    # asinh compresses the tails, so that one extreme value does not dominate.
    return np.asarray(3 * np.arcsinh(encoding.expand_codes(codes) / 3))


def _compute_statistics(
    rows: np.ndarray, normal: np.ndarray, outliers: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the log distance ratio and the logit; shape (n_samples, 2)."""
    to_normal = _compute_squared_distances(rows, normal)
    to_outliers = _compute_squared_distances(rows, outliers)
    if len(normal) > 1:  # a training row is not its own neighbour
        nearest = (np.arange(len(rows)), to_normal.argmin(axis=1))
        to_normal[nearest] += np.where(to_normal[nearest] < 1e-9, np.inf, 0)
    log_ratio = _compute_log_minimum(to_normal) - _compute_log_minimum(to_outliers)
    return np.column_stack([log_ratio, rows @ weights])


def _compute_squared_distances(rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return shape (len(rows), len(reference))."""
    distances = -2 * rows @ reference.T
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", reference, reference)
    return np.asarray(distances)


def _compute_log_minimum(squared_distances: np.ndarray) -> np.ndarray:
    """Return the log of each row's smallest distance, plus a small constant."""
    distances = np.sqrt(squared_distances.min(axis=1).clip(1e-9))
    return np.asarray(np.log(distances + 0.01))
