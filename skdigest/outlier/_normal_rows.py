"""The training rows that are not labeled as outliers."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from skdigest._base.duplicates import find_duplicates, mask_first_occurrences
from skdigest._inputs import (
    as_level,
    encode_labels,
    is_minus_one,
    is_missing,
    read_groups,
    read_vector,
)

MIN_TRAINING_ROWS = 3
# A float y with more distinct values than this is taken for a regression target.
MAX_FLOAT_CLASSES = 20
# A smaller fraction of a 0/1 y may be anomalies, and not a class of normal rows.
MIN_CLASS_FRACTION = 0.2
MAX_LISTED_LABELS = 10


@dataclass(frozen=True)
class NormalRows:
    """A selection of rows without the labeled outliers.

    ``mask`` and ``outlier_mask`` have one entry for each row of X. The other arrays
    have one for each selected row. ``class_indices`` is 0 until classes are encoded.
    """

    mask: np.ndarray
    outlier_mask: np.ndarray
    labels: np.ndarray | None
    groups: np.ndarray | None
    class_indices: np.ndarray
    duplicates: np.ndarray | None = None

    @classmethod
    def from_labels(
        cls, n_rows: int, y: Any, outlier_label: Any, groups: Any = None
    ) -> Self:
        """Select the rows with ``y != outlier_label``, where "auto" is -1."""
        labels = None
        outlier_mask = np.zeros(n_rows, bool)
        if y is not None:
            labels = read_vector(y, n_rows)
            outlier_mask = _find_outlier_labels(labels, outlier_label)
        mask = ~outlier_mask
        if labels is not None and is_missing(labels[mask]).all():
            labels = None  # y only marks outliers
        return cls(
            mask=mask,
            outlier_mask=outlier_mask,
            labels=select_rows(labels, mask),
            groups=select_rows(read_groups(groups, n_rows), mask),
            class_indices=np.zeros(mask.sum(), np.intp),
        )

    @classmethod
    def from_training_labels(
        cls, n_rows: int, y: Any, outlier_label: Any, groups: Any
    ) -> Self:
        """Like ``from_labels``, but require enough rows to fit on."""
        normal = cls.from_labels(n_rows, y, outlier_label, groups)
        if normal.size < MIN_TRAINING_ROWS:
            raise ValueError(
                f"fit needs at least {MIN_TRAINING_ROWS} rows that y does not "
                f"mark as outliers; got n_samples={normal.size}."
            )
        normal.warn_if_label_is_absent(outlier_label)
        return normal

    @property
    def size(self) -> int:
        """The number of selected rows."""
        return int(self.mask.sum())

    def check_unambiguous(self, outlier_label: Any) -> None:
        """Reject a rare value in a 0/1 y, unless ``outlier_label`` settles its role."""
        if outlier_label != "auto" or self.labels is None or self.outlier_mask.any():
            return
        is_one = _match_label(self.labels, 1)
        if not (is_one | _match_label(self.labels, 0)).all():
            return
        fraction = min(is_one.mean(), 1 - is_one.mean())
        if 0 < fraction < MIN_CLASS_FRACTION:
            rare_label = int(is_one.mean() < 0.5)
            raise ValueError(
                f"y is {rare_label} in {fraction:.1%} of the rows, which may be "
                f"outliers or a normal class. Set outlier_label={rare_label} if they "
                "are outliers, or outlier_label=None if they are normal."
            )

    def warn_if_label_is_absent(self, outlier_label: Any) -> None:
        """Warn if y lacks ``outlier_label``; no error, as a fold may lack outliers."""
        is_optional = outlier_label in (None, "auto", -1)
        if is_optional or self.labels is None or self.outlier_mask.any():
            return
        values = pd.unique(self.labels).tolist()
        listed_values = ", ".join(map(repr, values[:MAX_LISTED_LABELS]))
        if len(values) > MAX_LISTED_LABELS:
            listed_values += ", ..."
        warnings.warn(
            f"outlier_label={outlier_label!r} does not occur in y, whose values are "
            f"{listed_values}. All rows count as normal.",
            UserWarning,
            stacklevel=2,
        )

    def expand_mask(self, subset_mask: np.ndarray) -> np.ndarray:
        """Convert a mask over the selected rows to a mask over all rows."""
        mask = self.mask.copy()
        mask[self.mask] = subset_mask
        return mask

    def take_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return ``rows[mask]``, without a copy if all rows are selected."""
        return rows if self.mask.all() else rows[self.mask]

    def select_subset(self, subset_mask: np.ndarray) -> Self:
        """Narrow the selection by a mask over the selected rows."""
        return replace(
            self,
            mask=self.expand_mask(subset_mask),
            labels=select_rows(self.labels, subset_mask),
            groups=select_rows(self.groups, subset_mask),
            class_indices=self.class_indices[subset_mask],
            duplicates=select_rows(self.duplicates, subset_mask),
        )

    def find_duplicates(self, rows: np.ndarray) -> Self:
        """Return a copy with ``duplicates`` set, given all rows."""
        return replace(self, duplicates=find_duplicates(self.take_rows(rows)))

    def drop_duplicates(self) -> Self:
        """Narrow the selection to the first occurrence of each row."""
        is_first = mask_first_occurrences(self.duplicates, self.size)
        return replace(self.select_subset(is_first), duplicates=None)

    def encode_classes(self) -> tuple[Self, np.ndarray | None]:
        """Return a copy with ``class_indices`` set, and the sorted classes or None."""
        if self.labels is None:
            return self, None
        classes, class_indices = encode_labels(self.labels)
        is_fractional = classes.dtype.kind == "f" and (classes != classes.round()).any()
        if is_fractional and len(classes) > MAX_FLOAT_CLASSES:
            raise ValueError(
                f"y is continuous, with {len(classes)} distinct values. It must hold "
                "class labels and outlier_label, or be None."
            )
        return replace(self, class_indices=class_indices), classes

    def merge_classes(
        self, fitted_classes: np.ndarray | None
    ) -> tuple[Self, np.ndarray | None, np.ndarray]:
        """Like ``encode_classes``, for the union of the labels and ``fitted_classes``.

        The third result is the index of each fitted class in that union.
        """
        if self.labels is None and fitted_classes is None:
            return self, None, np.zeros(1, np.intp)
        if self.labels is None or fitted_classes is None:
            raise ValueError("Pass y to every call of partial_fit, or to none.")
        all_labels = np.concatenate([fitted_classes, self.labels], dtype=object)
        classes, indices = encode_labels(all_labels)
        fitted_indices, class_indices = np.split(indices, [len(fitted_classes)])
        return replace(self, class_indices=class_indices), classes, fitted_indices


def _find_outlier_labels(labels: np.ndarray, outlier_label: Any) -> np.ndarray:
    if outlier_label is None:
        return np.zeros(len(labels), bool)
    if outlier_label in ("auto", -1):
        return is_minus_one(labels)
    if isinstance(outlier_label, str) and labels.dtype.kind in "biuf":
        raise ValueError(f"outlier_label={outlier_label!r} is text, but y has numbers.")
    return _match_label(labels, outlier_label)


def _match_label(labels: np.ndarray, value: Any) -> np.ndarray:
    """Mask the labels that equal ``value``, as a number, a boolean or their text."""
    indices, distinct = pd.factorize(labels)  # a missing label has the index -1
    matches = [
        label == value or as_level(label) == as_level(value) for label in distinct
    ]
    return np.array([*matches, False])[indices]


def select_rows(values: np.ndarray | None, mask: np.ndarray) -> np.ndarray | None:
    """Return ``values[mask]``, or None for None."""
    return None if values is None else values[mask]
