"""The public methods that both detectors have."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.metrics import roc_auc_score

from skdigest._base.arrays import CHUNK_ROWS, apply_in_chunks
from skdigest._base.parameters import AUTO, BOOLEAN, NONE, InstanceOf, RealRange
from skdigest._estimators.output import SetOutputMixin
from skdigest._estimators.tables import BaseTableEstimator
from skdigest._inputs import read_weights
from skdigest.outlier._calibration import ERROR_PENALTY, Calibrator, compute_p_values
from skdigest.outlier._model import BaseDetectorModel
from skdigest.outlier._normal_rows import NormalRows

# The fraction of a synthetic outlier's values that come from other rows.
SWAPPED_FRACTION = 1 / 3


class BaseOutlierDetector(OutlierMixin, SetOutputMixin, BaseTableEstimator, ABC):
    """Scores rows with a fitted model, and compares them with a threshold."""

    _constraints = {
        "false_alarm_rate": RealRange(0, 1),
        "outlier_label": InstanceOf(str, "text") | RealRange(-np.inf) | BOOLEAN | NONE,
        "shuffle": BOOLEAN | AUTO,
    }

    false_alarm_rate: float
    outlier_label: Any
    shuffle: bool | str
    # The fields of a Calibration.
    offset_: float
    calibration_scores_: np.ndarray
    departure_penalty_: float
    missing_penalty_: float
    similarity_penalty_: float

    @abstractmethod
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit a model, and store its state and its calibration."""

    @property
    @abstractmethod
    def _model(self) -> BaseDetectorModel:
        """The fitted model."""

    def fit_predict(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Fit, and then label the same rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The training rows, of which up to 15% may be anomalies.
        y : array-like of shape (n_samples,), default=None
            ``outlier_label`` marks a known outlier. On a table, rows that are similar
            to one score lower.
        groups : array-like of shape (n_samples,), default=None
            The group of each row. Complete groups are then held out, so that
            ``false_alarm_rate`` applies to new groups.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for a normal row.
        """
        return self.fit(X, y, groups).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's normality score.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher is more normal. Rows below ``offset_`` are flagged.
        """
        if isinstance(X, np.ndarray) and X.ndim > 1 and len(X) > CHUNK_ROWS:
            # Encoding may copy X, so it is done in chunks too.
            return apply_in_chunks(self.score_samples, X)
        return self._score_rows(self._validate_and_encode(X))

    def contributions(self, X: Any) -> Any:
        """Split each row's anomaly score among the columns, or a network's layers.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray or frame of shape (n_samples, n_features) or (n_samples, n_layers)
            Larger is more anomalous, and a row sums to minus its ``score_samples``.
            ``set_output`` chooses the container.
        """
        rows = self._validate_and_encode(X)
        values = apply_in_chunks(self._compute_contributions, rows)
        names = self._model.get_layer_names() or self.column_labels_
        if not names:
            names = [f"x{j}" for j in range(values.shape[1])]
        return self._wrap_output(values, names, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's score minus the threshold.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Negative for an outlier.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Label each row as an outlier or as normal.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for a normal row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def p_values(self, X: Any) -> np.ndarray:
        """Return conformal p-values: how often a normal row scores as low or lower.

        ``predict`` flags the rows whose p-value is at most ``false_alarm_rate``.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Above 0 and at most 1. Small is unusual.
        """
        return compute_p_values(self.score_samples(X), self.calibration_scores_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the area under the ROC curve of normal rows against outliers.

        The outliers are the rows with ``y == outlier_label``. If there are none, they
        are synthetic: copies of the rows in which some values come from other rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        y : array-like of shape (n_samples,), default=None
            ``outlier_label`` marks a known outlier.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            From 0 to 1, where 0.5 is chance.
        """
        rows = self._validate_and_encode(X)
        scores = self._score_rows(rows)
        weights = read_weights(sample_weight, len(rows))
        is_normal = self._read_test_labels(len(rows), y).mask
        if is_normal.all():
            outlier_scores = self._score_rows(_make_synthetic_outliers(rows))
            scores = np.append(scores, outlier_scores)
            is_normal = np.append(is_normal, ~is_normal)
            weights = np.tile(weights, 2)
        elif not is_normal.any():  # the calibration rows serve as the normal rows
            n_normal = len(self.calibration_scores_)
            scores = np.append(scores, self.calibration_scores_)
            is_normal = np.append(is_normal, np.ones(n_normal, bool))
            weights = np.append(weights, np.ones(n_normal, weights.dtype))
        return float(roc_auc_score(is_normal, scores, sample_weight=weights))

    def _read_test_labels(self, n_rows: int, y: Any) -> NormalRows:
        """Return the normal rows among those that a fitted detector is tested on."""
        normal = NormalRows.from_labels(n_rows, y, self.outlier_label)
        normal.warn_if_label_is_absent(self.outlier_label)
        if getattr(self, "classes_", None) is None:
            normal.check_unambiguous(self.outlier_label)
        return normal

    def _make_calibrator(self) -> Calibrator:
        return Calibrator(self.false_alarm_rate, self.shuffle)

    def _score_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the final scores of encoded rows."""
        model = self._model
        components = model.compute_score_components(rows)
        scores = components.apply_penalties(
            self.departure_penalty_, self.similarity_penalty_
        )
        scores -= apply_in_chunks(self._compute_fault_penalties, rows)
        return scores

    def _compute_fault_penalties(self, rows: np.ndarray) -> np.ndarray:
        """Return the penalties that flag a row whatever the threshold is."""
        model = self._model
        missing_counts = model.find_unexpected_missing(rows).sum(axis=1)
        penalties = self.missing_penalty_ * missing_counts
        if model.limits is not None:
            has_error = model.limits.find_violations(rows).any(axis=1)
            penalties = penalties + ERROR_PENALTY * has_error
        return np.asarray(penalties)

    def _compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        """Return the contributions of encoded rows, including the penalties."""
        model = self._model
        contributions = model.compute_contributions(rows)
        if model.limits is not None:
            error_fractions = model.limits.attribute_errors(rows, contributions)
            contributions = contributions + ERROR_PENALTY * error_fractions
        contributions = (
            contributions
            + self.departure_penalty_ * model.count_unseen(rows)
            + self.missing_penalty_ * model.find_unexpected_missing(rows)
        )
        outliers = model.labeled_outliers
        if outliers is not None:
            penalties = self.similarity_penalty_ * outliers.compute_similarity(rows)
            contributions += penalties[:, None] * outliers.compute_attributions(rows)
        return np.asarray(contributions)


def _make_synthetic_outliers(rows: np.ndarray) -> np.ndarray:
    """Replace some values by those of other rows, identically on every call."""
    rng = np.random.default_rng(0)
    is_swapped = rng.random(rows.shape) < SWAPPED_FRACTION
    return np.where(is_swapped, rng.permuted(rows, axis=0), rows)
