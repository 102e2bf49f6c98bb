"""What classifiers share: the predicted class, and partly labelled targets."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from skdigest._inputs import (
    encode_labels,
    find_labeled_rows,
    is_labeled,
    read_classes,
    read_vector,
    read_weights,
)


def compute_accuracy(y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
    """Return scikit-learn's accuracy, also for numbers of object dtype."""
    classes, class_indices = encode_labels(read_vector(y, len(predicted)))
    labels = classes[class_indices]
    return float(accuracy_score(labels, predicted, sample_weight=sample_weight))


class AccuracyMixin(ClassifierMixin):
    """scikit-learn's ``score``, for every dtype of labels that ``fit`` accepts."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : table, images or sequences
            The samples, in the form that ``fit`` takes.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            The fraction of correct predictions, from 0 to 1.
        """
        return compute_accuracy(y, self.predict(X), sample_weight)


class ProbabilisticClassifierMixin(AccuracyMixin):
    """Derives ``predict`` from ``predict_proba``."""

    classes_: np.ndarray
    predict_proba: Callable[..., np.ndarray]

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class.

        Parameters
        ----------
        X : table, images or sequences
            The samples, in the form that ``fit`` takes.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


class SemiSupervisedMixin(ProbabilisticClassifierMixin):
    """A classifier for which -1 or a missing label marks an unlabelled row."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the labelled rows; the others are skipped.

        Parameters
        ----------
        X : table, images or sequences
            The samples, in the form that ``fit`` takes.
        y : array-like of shape (n_samples,)
            The labels, with -1, None or NaN for an unlabelled row.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            The fraction of correct predictions, from 0 to 1.
        """
        predicted = self.predict(X)
        y = read_vector(y, len(predicted))
        rows = find_labeled_rows(y, self.classes_)
        weights = read_weights(sample_weight, len(y))[rows]
        weights = read_weights(weights, len(rows))  # they must not all be zero
        return float(np.average(predicted[rows] == y[rows], weights=weights))

    def _read_labels(self, y: np.ndarray) -> np.ndarray:
        """Set ``classes_``; return each row's class index, or -1."""
        labeled_mask = is_labeled(y)
        if not labeled_mask.any():
            raise ValueError("y has no labelled rows: every label is -1 or missing.")
        labels = np.full(len(y), -1, np.int64)
        self.classes_, labels[labeled_mask] = read_classes(y[labeled_mask])
        return labels
