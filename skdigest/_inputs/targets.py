"""Validate per-row inputs: labels, numeric targets, weights and groups."""

from collections.abc import Sized
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target

from skdigest._inputs.values import BLANKS, is_missing_value


def is_missing(values: np.ndarray) -> np.ndarray:
    """Mask the missing entries of a 1-D array of any dtype."""
    if values.dtype == object:
        return np.fromiter(map(is_missing_value, values), bool, len(values))
    return np.asarray(values != values)


def require_target(y: Any) -> None:
    """Raise scikit-learn's error for ``y=None``."""
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None."
        )


def read_vector(values: Any, n_rows: int, name: str = "y") -> np.ndarray:
    """Return one value per row as a 1-D array, with missing values kept."""
    require_target(values)
    array = np.asarray(_fill_masked(values))
    if array.dtype.kind == "f" and "int" in str(getattr(values, "dtype", "")).lower():
        # numpy would turn nullable integers with nulls into floats.
        array = np.array(list(values), dtype=object)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        # numpy would turn a NaN among strings into the text "nan".
        array = np.asarray(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = column_or_1d(array, warn=True)
    if array.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, got shape {array.shape}.")
    check_length(array, n_rows, name)
    return _replace_blanks(array) if array.dtype.kind in "OU" else array


def _fill_masked(values: Any) -> Any:
    """Return a masked array with NaN in its masked cells, and others as they are."""
    if not np.ma.is_masked(values):
        return values
    # As objects, integers and text keep their types.
    filled = values.data.astype(values.dtype if values.dtype.kind == "f" else object)
    filled[values.mask] = np.nan
    return filled


def _replace_blanks(values: np.ndarray) -> np.ndarray:
    """Replace blank text by None, and also "nan", which ``astype(str)`` produces."""
    cells = values.tolist()
    texts = {cell for cell in cells if isinstance(cell, str)}
    blanks = {text for text in texts if text.strip(BLANKS) in ("", "nan")}
    if not blanks:
        return values
    replaced = (
        None if isinstance(cell, str) and cell in blanks else cell for cell in cells
    )
    return np.fromiter(replaced, object, len(cells))


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each label's index into them."""
    if is_missing(labels).any():
        raise ValueError("y contains NaN, blank or missing labels. Drop those rows.")
    if labels.dtype != object:
        classes, codes = np.unique(labels, return_inverse=True)
    else:
        # Hashing is many times faster than sorting Python objects.
        distinct = set(labels)
        if len({isinstance(label, str) for label in distinct}) > 1:
            raise ValueError("y mixes text and numbers. Use labels of one type.")
        code_by_label = {label: code for code, label in enumerate(sorted(distinct))}
        codes = np.fromiter(map(code_by_label.get, labels), np.int64, len(labels))
        classes = np.array(list(code_by_label))
        if classes.dtype.kind == "U":
            classes = classes.astype(object)
    return classes, codes.astype(np.int64, copy=False)


def read_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Encode the labels of a classifier, which needs two or more classes."""
    classes, codes = encode_labels(labels)
    if classes.dtype.kind in "fc":
        check_array(classes, ensure_2d=False, input_name="y")
        if len(classes) > 2 and type_of_target(classes) == "continuous":
            raise ValueError(
                "Unknown label type: y is continuous, and a classifier needs "
                "classes. Use a regressor."
            )
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}. A classifier needs "
            "at least two."
        )
    return classes, codes


def read_numeric_target(y: Any, n_rows: int) -> np.ndarray:
    """Return a finite float64 target of one or two dimensions."""
    require_target(y)
    if np.asarray(y).dtype.kind in "Mm":
        raise ValueError("y holds dates or durations. Convert it to numbers.")
    try:
        y = check_array(
            _fill_masked(y), ensure_2d=False, dtype=np.float64, input_name="y"
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor needs finite numbers in y: {error}") from error
    check_length(y, n_rows, "y")
    return np.asarray(y)


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return a non-negative weight per row; all ones for None."""
    if sample_weight is None:
        return np.ones(n_rows)
    name = "sample_weight"
    weights = check_array(
        _fill_masked(sample_weight), ensure_2d=False, dtype=np.float64, input_name=name
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0:
        raise ValueError(f"{name} has negative values.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one must be non-zero.")
    return np.asarray(weights)


def compute_training_weights(
    class_weight: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Like ``apply_class_weight``, but two classes must keep a positive weight."""
    weights = apply_class_weight(class_weight, classes, labels, weights)
    if len(np.unique(labels[weights > 0])) < 2:
        raise ValueError(
            "Only one class has rows of non-zero weight, or none has, and two are"
            " needed. Check sample_weight and class_weight."
        )
    return weights


def apply_class_weight(
    class_weight: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Multiply the rows' weights by those of their classes."""
    if class_weight == "balanced":
        totals = np.bincount(labels, weights)
        weights = weights / np.where(totals > 0, totals, 1)[labels]
    elif class_weight is not None:
        names = classes.tolist()
        # A fold may lack a class, so unknown keys matter only if a class has none.
        unknown_keys = set(class_weight) - set(names)
        if unknown_keys and set(names) - set(class_weight):
            raise ValueError(
                f"class_weight names {unknown_keys}, but the classes are {names}."
            )
        factors = np.array([class_weight.get(name, 1.0) for name in names])
        weights = weights * factors[labels]
    return weights


def check_length(values: Sized, n_rows: int, name: str) -> None:
    """Raise a ``ValueError`` unless there is one value for each row."""
    if len(values) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows and {name} has {len(values)}."
        )


def find_class_indices(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's index into ``classes``; an unknown label is an error."""
    values = labels.tolist()
    index_by_label = {label: k for k, label in enumerate(classes.tolist())}
    unknown_labels = set(values) - set(index_by_label)
    if unknown_labels:
        raise ValueError(
            f"y holds {unknown_labels}, but the classes are {list(index_by_label)}."
        )
    return np.array([index_by_label[label] for label in values], np.int64)


def encode_one_hot(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a row of indicators for each class index; zeros for -1."""
    return np.asarray(labels[:, None] == np.arange(n_classes), np.float64)


def find_labeled_rows(labels: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Return the indices of the labelled rows; there must be at least one."""
    rows = np.flatnonzero(is_labeled(labels, classes))
    if not len(rows):
        raise ValueError("y has no labelled rows to score. Use cv=LabeledKFold().")
    return rows


def is_labeled(labels: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """Mask the rows whose label is neither missing nor the marker -1.

    -1 is a class if it is among ``classes``; without those, if the labels are
    exactly -1 and 1. Otherwise it is ambiguous beside missing labels.
    """
    is_present = ~is_missing(labels)
    is_marker = is_minus_one(labels)
    if classes is not None:
        is_class = is_minus_one(np.asarray(classes)).any()
        return is_present if is_class else is_present & ~is_marker
    if set(labels[is_present].tolist()) == {-1, 1}:
        return is_present
    if is_marker.any() and not is_present.all():
        raise ValueError(
            "y has both -1 and missing labels, so -1 may be a class or may mark an "
            "unlabelled row. Rename the class, or mark all such rows in one way."
        )
    return is_present & ~is_marker


def is_minus_one(labels: np.ndarray) -> np.ndarray:
    """Mask the label -1, which among text labels may be "-1"."""
    if labels.dtype.kind in "OU":
        matches = (
            not is_missing_value(label) and label in (-1, "-1", "-1.0")
            for label in labels.tolist()
        )
        return np.fromiter(matches, bool, len(labels))
    return np.asarray(labels == -1)


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return ``groups`` as integer codes."""
    if groups is None:
        return None
    groups = read_vector(groups, n_rows, "groups")
    if is_missing(groups).any():
        raise ValueError("groups has missing values. Give every row a group.")
    if (
        groups.dtype == object
        and len({isinstance(group, str) for group in set(groups)}) > 1
    ):
        raise ValueError("groups mixes text and numbers. Use ids of one type.")
    return np.unique(groups, return_inverse=True)[1]


def read_groups_or_one(groups: Any, n_rows: int) -> np.ndarray:
    """Like ``read_groups``, but without groups all rows have the code 0."""
    codes = read_groups(groups, n_rows)
    return np.zeros(n_rows, int) if codes is None else codes
