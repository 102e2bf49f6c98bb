"""Select the rows that a fit uses, and those that it holds out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skdigest._base.duplicates import find_duplicates, mask_first_occurrences
from skdigest._base.splits import assign_folds, return_rare_classes_to_training

# These three limits bound the time of a fit.
MAX_UNLABELED_ROWS = 20_000
MAX_TEACHER_LABELED_ROWS = 5_000
MAX_VALIDATION_ROWS = 2_000
# One fold is held out: a tenth, as ``validation_fraction`` in scikit-learn.
N_FOLDS = 10


@dataclass(frozen=True)
class SemiSupervisedDataset:
    """The rows of a fit. Every array has one entry per row."""

    data: np.ndarray  # a table's ordinal codes, or images
    labels: np.ndarray  # class indices; -1 for an unlabelled row
    weights: np.ndarray
    row_indices: np.ndarray  # the index of each row in X
    groups: np.ndarray | None  # the user's groups, or else the groups of duplicates
    folds: np.ndarray
    is_first_occurrence: np.ndarray  # False for a duplicate of an earlier row

    @property
    def n_distinct_rows(self) -> int:
        """The number of rows, with duplicates counted once."""
        return int(self.is_first_occurrence.sum())

    @property
    def labeled_fraction(self) -> float:
        """The fraction of the rows that have a label."""
        return float(np.mean(self.labels >= 0))


class SoftTargets(NamedTuple):
    """What the flow is trained on."""

    # Shape (n_rows, n_classes), given that the row is of a known class; 0 if unknown.
    probabilities: np.ndarray
    # The probability that a row is of a class without any label.
    novelty: np.ndarray

    @property
    def smoothed(self) -> np.ndarray:
        """The ``probabilities``, moved towards equal ones by the ``novelty``."""
        uniform = 1 / self.probabilities.shape[1]
        deviations = uniform - self.probabilities
        return np.asarray(self.probabilities + self.novelty[:, None] * deviations)


def build_dataset(
    data: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
    shuffle: bool,
    rng: np.random.Generator,
) -> SemiSupervisedDataset:
    """Drop rows of zero weight, subsample the unlabelled rows, and assign folds."""
    row_indices = np.flatnonzero(weights > 0)
    row_indices = row_indices[sample_rows(labels[row_indices], rng)]
    n_rows = len(row_indices)
    data = data[row_indices]
    labels = labels[row_indices]
    weights = weights[row_indices]
    # Training is in float32, where a smaller weight could underflow.
    weights = (weights / weights.mean()).clip(1e-12)
    if groups is not None:
        groups = groups[row_indices]
    duplicates = find_duplicates(
        data.reshape(n_rows, -1), np.where(labels < 0, np.nan, labels)
    )
    folds = assign_folds(
        n_rows,
        N_FOLDS,
        rng,
        shuffle=shuffle,
        classes=labels,
        groups=groups,
        duplicates=duplicates,
    )
    return SemiSupervisedDataset(
        data=data,
        labels=labels,
        weights=weights,
        row_indices=row_indices,
        groups=duplicates if groups is None else groups,
        folds=folds,
        is_first_occurrence=mask_first_occurrences(duplicates, n_rows),
    )


def sample_rows(
    labels: np.ndarray, rng: np.random.Generator, *, for_teacher: bool = False
) -> np.ndarray:
    """Return the sorted indices of a bounded sample that contains every class."""
    unlabeled = rng.permutation(np.flatnonzero(labels < 0))[:MAX_UNLABELED_ROWS]
    labeled = rng.permutation(np.flatnonzero(labels >= 0))
    first_of_class = labeled[np.unique(labels[labeled], return_index=True)[1]]
    if for_teacher:
        labeled = labeled[:MAX_TEACHER_LABELED_ROWS]
    return np.unique(np.concatenate([unlabeled, labeled, first_of_class]))


def select_validation_rows(
    labels: np.ndarray,
    targets: np.ndarray,
    folds: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Return the mask of the rows for early stopping and calibration.

    Scarce labels stay in training where possible, and a group is never split.
    """
    mask = folds == 0
    if groups is None:
        groups = np.arange(len(labels))
    if np.mean(labels >= 0) < 0.5:
        unlabeled_mask = mask & ~np.isin(groups, groups[labels >= 0])
        # Where nearly every group has a label, some labels have to be held out.
        if unlabeled_mask.sum() >= mask.sum() / 4:
            mask = unlabeled_mask
    for classes in (labels, targets.argmax(axis=1)):
        mask = return_rare_classes_to_training(mask, 1 / N_FOLDS, classes, groups)

    # Keep the last groups, until they have MAX_VALIDATION_ROWS rows.
    group_ids, distance_from_end, sizes = np.unique(
        groups[mask][::-1], return_index=True, return_counts=True
    )
    order = np.argsort(distance_from_end)
    n_preceding_rows = np.cumsum(sizes[order]) - sizes[order]
    selected_groups = group_ids[order][n_preceding_rows < MAX_VALIDATION_ROWS]
    return np.asarray(mask & np.isin(groups, selected_groups))
