import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator

from skdigest._base.partition_folds import FoldAssigner
from skdigest._base.partitions import Rows
from skdigest.distributed import fit_partitions
from tests.distributed.frames import make_frame, split_table

N_ROWS = 30_000


class TableRecorder(BaseEstimator):
    """Returns the partitioned table in place of a fitted estimator."""

    _constraints = {}
    categorical_features = None
    random_state = 0

    def _check_partition_support(self):
        pass

    def _fit_partitions(self, table):
        return table


def draw_samples(frame):
    return fit_partitions(TableRecorder(), frame, "y", sample_size=1000)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=N_ROWS), "flag": 0, "level": "a"})
    table["y"] = rng.integers(2, size=N_ROWS)
    table.loc[100, "y"] = 7
    table.loc[200:229, "level"] = "rare"
    table.loc[300:329, "x"] = np.nan
    table.loc[400:429, "flag"] = 1
    return table


def test_sample_has_rare_classes_levels_and_missing_values(table):
    rows = draw_samples(split_table(table)).sample.rows
    assert len(rows.X) < 2000
    assert (rows.y == 7).sum() == 1
    assert (rows.X["level"] == "rare").sum() > 10
    assert rows.X["x"].isna().sum() > 10
    assert rows.X["flag"].sum() > 10


def test_weighted_samples_represent_the_table_and_overlap_only_in_tiny_classes(table):
    partitioned = draw_samples(split_table(table))
    training = partitioned.sample
    validation = partitioned.validation_sample
    for rows, counts in (training, validation):
        assert counts.sum() == pytest.approx(N_ROWS, rel=0.15)
        assert counts @ (rows.y == 1) == pytest.approx(N_ROWS / 2, rel=0.2)
        pd.testing.assert_series_equal(
            rows.X["x"], table["x"][rows.indices], check_index=False
        )
    assert np.intersect1d(training.rows.indices, validation.rows.indices) == [100]


def test_sample_has_the_extreme_targets(table):
    y = np.random.default_rng(1).normal(size=N_ROWS)
    sampled = draw_samples(split_table(table.assign(y=y))).sample.rows.y
    assert {y.min(), y.max()} <= set(sampled)


@settings(max_examples=3)
@given(st.lists(st.integers(0, 4000), max_size=4))
@pytest.mark.slow
def test_sample_is_independent_of_partition_boundaries(table, cuts):
    table = table[:4000]
    bounds = [0, *sorted(cuts), len(table)]
    frame = make_frame([table[bounds[i] : bounds[i + 1]] for i in range(len(cuts) + 1)])
    expected = draw_samples(make_frame([table])).sample
    actual = draw_samples(frame).sample
    assert_array_equal(actual.rows.indices, expected.rows.indices)
    assert_array_equal(actual.counts, expected.counts)


def assign_folds_from_sample(codes, groups=None, shuffle=True):
    rows = Rows(codes, None, np.ones(len(codes)), groups, np.arange(len(codes)))
    rng = np.random.default_rng(0)
    is_sampled = rng.random(len(codes)) < 0.2
    sample = rows.select_rows(is_sampled)
    assigner = FoldAssigner.fit(sample, codes[is_sampled], 8, shuffle, rng)
    return assigner.assign_rows(rows, codes)


def test_duplicates_have_the_same_fold():
    codes = np.random.default_rng(0).normal(size=(1000, 3))
    folds = assign_folds_from_sample(np.tile(codes, (3, 1))).reshape(3, -1)
    assert (folds == folds[0]).all()
    assert np.bincount(folds[0], minlength=8).min() > 80


def test_natural_repeats_are_spread_over_all_folds():
    codes = np.random.default_rng(0).integers(2, size=(3000, 2)).astype(float)
    folds = assign_folds_from_sample(codes)
    assert len(set(folds[~codes.any(axis=1)])) == 8


@pytest.mark.parametrize("n_groups", [8, 1500])
def test_groups_are_never_split(n_groups):
    rng = np.random.default_rng(0)
    groups = rng.integers(n_groups, size=3000).astype(np.uint64)
    folds = assign_folds_from_sample(rng.normal(size=(3000, 2)), groups)
    assert pd.Series(folds).groupby(groups).nunique().max() == 1
    assert len(set(folds)) >= 6


def test_folds_without_shuffle_are_contiguous_blocks():
    folds = assign_folds_from_sample(np.zeros((3000, 1)), shuffle=False)
    assert (
        folds[np.flatnonzero(np.diff(folds, prepend=-1))].tolist() == [*range(8)][::-1]
    )
