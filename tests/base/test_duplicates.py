"""Copies are found where they were planted, and not where rows repeat by nature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from skdigest._base.duplicates import find_duplicates
from skdigest._base.splits import assign_folds


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_bootstrap_duplicates_get_one_fold(seed, has_y, shuffle):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 4))
    y = rng.integers(0, 3, 200)
    X[rng.random(X.shape) < 0.02] = np.nan
    rows = rng.integers(0, 200, 400)
    duplicates = find_duplicates(X[rows], y[rows] if has_y else None)
    assert_array_equal(duplicates, (rows[:, None] == rows).argmax(axis=1))
    folds = assign_folds(
        400, 5, rng, classes=y[rows], duplicates=duplicates, shuffle=shuffle
    )
    assert_array_equal(folds, folds[duplicates])
    assert len(set(folds)) == 5


def test_duplicates_are_detected_in_sparse_rows():
    X = sparse.random_array((100, 500), density=0.05, format="csr", rng=0)
    rows = np.tile(np.arange(100), 2)
    assert_array_equal(find_duplicates(X[rows]), rows)


@pytest.mark.parametrize("n_columns", [1, 3, 5])
def test_low_cardinality_repeats_are_not_duplicates(n_columns):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (5000, n_columns))
    assert find_duplicates(X, rng.integers(0, 2, 5000)) is None
    assert find_duplicates(X) is None


def test_equal_rows_with_different_targets_are_not_duplicates():
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(200, 4)), (5, 1))
    assert find_duplicates(X, rng.integers(0, 2, 1000)) is None
