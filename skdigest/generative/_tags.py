"""Read labels or tags, on which the generator is conditioned."""

from typing import Any

import numpy as np

from skdigest._inputs import (
    encode_labels,
    encode_one_hot,
    find_class_indices,
    read_vector,
)


def read_labels_or_tags(y: Any, n_rows: int) -> np.ndarray:
    """Return a vector of labels, or a binary matrix of tags; None gives one class."""
    if y is None:
        return np.zeros(n_rows, int)
    tags = np.asarray(y)
    if tags.shape[1:] in ((), (1,)):
        return read_vector(y, n_rows)
    if tags.ndim != 2 or len(tags) != n_rows or not np.isin(tags, [0, 1]).all():
        raise ValueError(
            f"Tags must be {n_rows} rows of 0 and 1; y has shape {tags.shape}."
        )
    return tags.astype(int)


def get_tag_names(y: Any) -> list[str]:
    """Return the column names of ``y``; empty if it is not a data frame."""
    return [str(name) for name in getattr(y, "columns", [])]


def find_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct labels or rows of tags, and each row's index among them."""
    if y.ndim == 2:
        classes, class_indices = np.unique(y, axis=0, return_inverse=True)
        return classes, class_indices.ravel()
    classes, class_indices = encode_labels(y)
    if len(classes) > max(len(y) / 2, 100):
        raise ValueError(
            f"y has {len(classes)} classes in {len(y)} rows, so it seems to be a "
            "numeric target. Add a numeric target to X as a column."
        )
    return classes, class_indices


def encode_tags(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return float32 tags of shape (n_rows, n_tags); labels become one-hot."""
    if y.shape[1:] != classes.shape[1:]:
        raise ValueError(f"y has shape {y.shape}, unlike the labels or tags in fit.")
    if y.ndim == 1:
        y = encode_one_hot(find_class_indices(y, classes), len(classes))
    return y.astype(np.float32)
