"""The internal folds and validation sets of all estimators."""

from typing import Any

import numpy as np

from skdigest._base.duplicates import find_duplicates


def assign_folds(
    n_rows: int,
    n_folds: float,
    rng: np.random.Generator,
    *,
    classes: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    duplicates: np.ndarray | None = None,
    shuffle: bool = True,
) -> np.ndarray:
    """Return the fold of each row; a fold has about ``n_rows / n_folds`` rows.

    A group is never split. With ``shuffle`` and no groups, folds are stratified by
    ``classes``. Without ``shuffle`` they are contiguous blocks, and fold 0 is the last
    block, so that a single validation set follows its training rows. Without groups,
    ``duplicates`` (from ``find_duplicates``) get the fold of their first occurrence.
    """
    if groups is not None:
        return _assign_group_folds(groups, n_folds, rng, shuffle)
    if duplicates is not None:
        _, first_indices, inverse = np.unique(
            duplicates, return_index=True, return_inverse=True
        )
        if classes is not None:
            classes = classes[first_indices]
        folds = assign_folds(
            len(first_indices), n_folds, rng, classes=classes, shuffle=shuffle
        )
        return folds[inverse]
    reversed_indices = np.arange(n_rows)[::-1]
    if not shuffle:
        return ((reversed_indices + 0.5) * n_folds / n_rows).astype(np.intp)
    order = rng.permutation(n_rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    folds = np.empty(n_rows, np.intp)
    folds[order] = reversed_indices % n_folds
    return folds


def make_validation_mask(
    n_rows: int,
    fraction: float,
    rng: np.random.Generator,
    *,
    classes: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    duplicates: np.ndarray | None = None,
    shuffle: bool = True,
    n_masks: int | None = None,
) -> np.ndarray:
    """Mask about ``fraction`` of the rows, leaving training rows for every class.

    With ``n_masks`` the shape is (n_rows, n_masks), and the masks cycle through folds.
    """
    folds = assign_folds(
        n_rows,
        1 / fraction,
        rng,
        classes=classes,
        groups=groups,
        duplicates=duplicates,
        shuffle=shuffle,
    )
    if classes is None:
        classes = np.zeros(n_rows, np.intp)
    # Rows in time order are always validated on the last block.
    n_folds = int(1 / fraction) if shuffle else 1
    masks = [
        return_rare_classes_to_training(
            folds == index % n_folds, fraction, classes, groups
        )
        for index in range(n_masks or 1)
    ]
    return masks[0] if n_masks is None else np.column_stack(masks)


def make_subset_validation_mask(
    rows: Any,
    targets: np.ndarray,
    subset_mask: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    classes: np.ndarray | None,
    groups: np.ndarray | None,
    shuffle: bool,
    n_masks: int | None = None,
) -> np.ndarray:
    """Return a validation mask over the rows that ``subset_mask`` selects.

    ``rows`` and ``targets`` are used only to find duplicates.
    """
    if not subset_mask.all():
        rows = rows[subset_mask]
        targets = targets[subset_mask]
    return make_validation_mask(
        int(subset_mask.sum()),
        fraction,
        rng,
        classes=None if classes is None else classes[subset_mask],
        groups=None if groups is None else groups[subset_mask],
        duplicates=find_duplicates(rows, targets) if groups is None else None,
        shuffle=shuffle,
        n_masks=n_masks,
    )


def return_rare_classes_to_training(
    validation_mask: np.ndarray,
    fraction: float,
    classes: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Unmask each class with more than ``(1 + fraction) / 2`` of its rows masked."""
    class_indices = np.unique(classes, return_inverse=True)[1]
    validation_counts = np.bincount(class_indices, validation_mask)
    max_counts = (1 + fraction) / 2 * np.bincount(class_indices)
    is_underrepresented = (validation_counts > max_counts)[class_indices]
    if groups is not None:
        is_underrepresented = np.isin(groups, groups[is_underrepresented])
    return np.asarray(validation_mask & ~is_underrepresented)


def _assign_group_folds(
    groups: np.ndarray, n_folds: float, rng: np.random.Generator, shuffle: bool
) -> np.ndarray:
    _, first_rows, group_indices, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < 2:
        raise ValueError("Holding rows out by group needs at least 2 groups; got 1.")
    if shuffle:
        order = rng.permutation(len(sizes))
        # Groups larger than a fold go last, away from the validation fold 0.
        clipped_sizes = sizes[order].clip(len(groups) / n_folds)
        order = order[np.argsort(clipped_sizes, kind="stable")]
    else:
        order = np.argsort(-first_rows)
    preceding_rows = np.cumsum(sizes[order]) - sizes[order]
    folds = np.empty(len(sizes), np.intp)
    folds[order] = preceding_rows * n_folds / len(groups)
    # Assign the last group to a fold >= 1, so that fold 0 never contains every group.
    folds[order[-1]] = max(folds[order[-1]], 1)
    return folds[group_indices]
