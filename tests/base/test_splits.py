import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdigest._base.splits import assign_folds, make_validation_mask
from skdigest._inputs import read_groups

LABELS = st.lists(st.integers(0, 5), min_size=2, max_size=80).map(np.array)
RNGS = st.integers(0, 999).map(np.random.default_rng)


@given(LABELS, st.integers(2, 9), RNGS)
def test_folds_are_stratified(classes, n_folds, rng):
    folds = assign_folds(len(classes), n_folds, rng, classes=classes)
    for members in (folds, *(folds[classes == label] for label in set(classes))):
        assert np.ptp(np.bincount(members, minlength=n_folds)) <= 1


@given(LABELS.filter(np.ptp), st.integers(2, 9), st.booleans(), RNGS)
def test_groups_are_not_split_and_fill_at_least_two_folds(
    groups, n_folds, shuffle, rng
):
    folds = assign_folds(len(groups), n_folds, rng, groups=groups, shuffle=shuffle)
    assert all(np.ptp(folds[groups == group]) == 0 for group in groups)
    assert folds.min() == 0 < folds.max() < n_folds


@given(LABELS, st.floats(0.01, 0.99), st.booleans(), RNGS)
def test_validation_mask_leaves_every_class_in_training(
    classes, fraction, shuffle, rng
):
    validation_mask = make_validation_mask(
        len(classes), fraction, rng, classes=classes, shuffle=shuffle
    )
    assert set(classes[~validation_mask]) == set(classes)


@given(st.integers(2, 500), st.floats(0, 1), st.booleans(), RNGS)
def test_validation_mask_has_the_requested_size(n_rows, fraction, shuffle, rng):
    size = int(np.clip(fraction * n_rows, 1, n_rows // 2))
    assert (
        make_validation_mask(n_rows, size / n_rows, rng, shuffle=shuffle).sum() == size
    )


@given(RNGS)
def test_oversized_group_is_not_held_out(rng):
    groups = np.append(np.zeros(800, int), 1 + np.arange(200) // 10)
    assert 50 <= make_validation_mask(1000, 0.1, rng, groups=groups).sum() <= 150


def test_without_shuffling_the_last_rows_are_held_out():
    validation_mask = make_validation_mask(
        10, 0.2, np.random.default_rng(0), shuffle=False
    )
    assert np.flatnonzero(validation_mask).tolist() == [8, 9]


def test_invalid_groups_raise():
    with pytest.raises(ValueError, match="groups has missing values"):
        read_groups(["a", None], 2)
    with pytest.raises(ValueError, match="X has 3 rows and groups has 2"):
        read_groups([1, 2], 3)
    with pytest.raises(ValueError, match="at least 2 groups"):
        assign_folds(3, 2, np.random.default_rng(0), groups=np.zeros(3))
