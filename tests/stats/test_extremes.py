import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdigest._stats.extremes import (
    compute_limits,
    compute_trimmed_range,
    find_extreme_rows,
    replace_extreme_values,
)

SAMPLERS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.uniform(size=size),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "counts": lambda rng, size: rng.poisson(0.3, size).astype(float),
    "sparse": lambda rng, size: (rng.random(size) < 0.04) * rng.uniform(1, 5, size),
}
COLUMNS = st.builds(
    lambda name, size, seed: SAMPLERS[name](np.random.default_rng(seed), size),
    st.sampled_from(sorted(SAMPLERS)),
    st.sampled_from([500, 3000]),
    st.integers(0, 30),
)


def find_extremes(column):
    return find_extreme_rows(column[:, None], np.zeros(1, int))


@given(COLUMNS)
def test_clean_column_has_no_extreme_values(column):
    assert not find_extremes(column).any()


@given(COLUMNS, st.sampled_from([1, 4]), st.sampled_from([9999, 1e300]))
def test_all_functions_agree_on_sentinels(column, count, sentinel):
    values = np.r_[np.nan, np.full(count, sentinel), column][:, None]
    is_sentinel = values[:, 0] == sentinel
    assert_array_equal(find_extremes(values[:, 0]), is_sentinel)
    assert np.isnan(replace_extreme_values(values)).sum() == count + 1
    assert compute_trimmed_range(values).ravel().tolist() == [
        column.min(),
        column.max(),
    ]


@given(COLUMNS, st.sampled_from([-1e9, 1e-9]), st.sampled_from([0, 1]))
def test_limits_follow_unit_and_offset(column, factor, offset):
    limits = np.array(compute_limits(np.sort(column)))
    actual = compute_limits(np.sort(factor * (column + offset)))
    assert_allclose(actual, np.sort(factor * (limits + offset)), rtol=1e-6)


@pytest.mark.parametrize(
    ("count", "value", "is_extreme"),
    [(5, 20, True), (40, 20, False), (40, 100, True), (100, 9999, False)],
)
def test_larger_group_must_be_more_distant(count, value, is_extreme):
    column = np.random.default_rng(0).normal(size=1000)
    column[:count] = value
    assert find_extremes(column).sum() == count * is_extreme


@given(st.integers(0, 100), st.sampled_from([19, 40, 300]))
def test_limits_of_many_columns_equal_those_of_each(seed, n_rows):
    rng = np.random.default_rng(seed)
    columns = np.array([draw(rng, n_rows) for draw in SAMPLERS.values()] * 4)
    columns[rng.random(columns.shape) < 0.01] = 9999
    columns[rng.random(columns.shape) < np.linspace(-0.2, 1, 20)[:, None]] = np.nan
    ordered = np.sort(columns)
    expected = [compute_limits(column[~np.isnan(column)]) for column in ordered]
    assert_array_equal(compute_limits(ordered).T, expected)
