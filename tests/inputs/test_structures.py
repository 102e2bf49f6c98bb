import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdigest._inputs import DiscreteEncoding, Ragged
from skdigest._stats.scaling import AsinhScaling

RNGS = st.integers(0, 999).map(np.random.default_rng)


@given(RNGS)
def test_asinh_scaling_inverse_and_jacobian(rng):
    scaling = AsinhScaling(rng.normal(size=3), rng.uniform(0.5, 2, 3))
    x = 10 * rng.normal(size=(20, 3))
    assert_allclose(scaling.inverse(scaling.transform(x)), x)
    slopes = (scaling.transform(x + 1e-5) - scaling.transform(x - 1e-5)) / 2e-5
    assert_allclose(scaling.log_jacobian(x), np.log(slopes), atol=1e-6)


@given(RNGS)
def test_discrete_encoding_round_trips(rng):
    codes = np.column_stack([rng.integers(4, size=30), rng.normal(size=30)])
    codes[rng.random(codes.shape) < 0.2] = np.nan
    encoding = DiscreteEncoding.from_codes(codes, {0: 3, 1: 0})
    indices = encoding.decode_indicators(encoding.to_indicators(codes))
    assert_array_equal(encoding.to_codes(np.nan_to_num(codes) * [0, 1], indices), codes)


@given(st.lists(st.lists(st.integers(1, 9), max_size=5), min_size=1, max_size=6))
def test_ragged_rows_filter_and_pad_like_lists(rows):
    values = np.array([value for row in rows for value in row], int)
    odd = Ragged.from_lengths(values, map(len, rows)).filter_values(values % 2 == 1)
    actual = [row[row > 0].tolist() for row in odd.pad_rows(np.arange(len(rows)))]
    assert actual == [[value for value in row if value % 2] for row in rows]
