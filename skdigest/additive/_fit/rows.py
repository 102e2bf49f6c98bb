"""Merge duplicate training rows, assign the rows to folds, and sample them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from skdigest._base.duplicates import find_duplicates, mask_first_occurrences
from skdigest._base.splits import assign_folds
from skdigest.additive._binning import Axis
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._target import Target

# Terms are selected on a sample with this many informative rows,
TRIAL_ROWS = 50_000
# and this many rows for each level of any categorical feature.
TRIAL_ROWS_PER_LEVEL = 50


class TrainingRows(NamedTuple):
    """The input of boosting. ``is_thinned`` marks the parts of a summary's rows."""

    codes: np.ndarray
    target: Target
    folds: np.ndarray
    is_thinned: bool = False


def assign_rows_to_folds(
    codes: np.ndarray,
    n_columns: int,
    target: Target,
    groups: np.ndarray | None,
    shuffle: bool,
    rng: np.random.Generator,
) -> TrainingRows:
    """Merge duplicates into their first occurrence, and give each row a fold.

    Duplicates agree in the target, the group and the first ``n_columns`` codes.
    """
    first_indices = find_duplicates(codes[:, :n_columns], target.y)
    if first_indices is not None:
        n_rows = len(first_indices)
        if groups is not None:
            is_same_group = groups[first_indices] == groups
            first_indices = np.where(is_same_group, first_indices, np.arange(n_rows))
        target = target._replace(
            weights=np.bincount(first_indices, target.weights, n_rows),
            original_weights=np.bincount(
                first_indices, target.original_weights, n_rows
            ),
        )
        is_first = mask_first_occurrences(first_indices, n_rows)
        codes = codes[is_first]
        target = target.select_rows(is_first)
        if groups is not None:
            groups = groups[is_first]

    strata = target.get_strata()
    folds = assign_folds(
        len(codes), N_LANES, rng, classes=strata, groups=groups, shuffle=shuffle
    )
    return TrainingRows(codes, target, folds)


def sample_trial_rows(
    target: Target, axes: Mapping[int, Axis], rng: np.random.Generator
) -> np.ndarray | slice:
    """Return the sorted indices of enough rows to select terms, or a slice of all."""
    n_rows = len(target.y)
    if n_rows <= TRIAL_ROWS:
        return slice(None)
    # A rare class, a target that is mostly 0 and uneven weights all need more rows.
    strata = target.get_strata()
    values = target.y if strata is None else strata
    is_informative = values if values.dtype == bool else values != np.median(values)
    informative_fraction = min(2 * np.mean(is_informative), 1)
    informative_fraction *= target.weights.mean() ** 2 / np.mean(target.weights**2)
    n_outputs = 1 if target.classes is None else len(target.classes) - 1
    n_levels = max(axis.n_bins * axis.is_categorical for axis in axes.values())
    size = max(
        TRIAL_ROWS * n_outputs**0.5 / max(informative_fraction, 1e-9),
        TRIAL_ROWS_PER_LEVEL * n_levels,
    )
    if 1.5 * size >= n_rows:  # a second set of bags would cost what the sample saves
        return slice(None)
    return np.sort(rng.choice(n_rows, int(size), replace=False))
