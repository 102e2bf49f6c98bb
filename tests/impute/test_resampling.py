"""``resample_series``, against ``transform`` on a table that pandas has reindexed."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import GRUIImputer

FAST_PARAMS = {"max_iter": 2, "hidden_size": 4, "window": 8, "random_state": 0}
N_ROWS = 60
IS_ABSENT = np.isin(np.arange(N_ROWS), [3, 10, 11, 12, 30, 31, 58])
WAVE = np.sin(np.arange(N_ROWS) / 5)
DAYS = pd.date_range("2024-03-01", periods=N_ROWS)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-03-30", periods=N_ROWS, freq="h", tz="Europe/Paris"),
        pd.date_range("2024-03-01 09:30", periods=N_ROWS, tz="Europe/Paris"),
        pd.date_range("2024", periods=N_ROWS, freq="100ms"),
        *(
            pd.date_range("2000", periods=N_ROWS, freq=f)
            for f in ("W", "MS", "QE", "YS")
        ),
        pd.period_range("2000-01", periods=N_ROWS, freq="M"),
        pd.timedelta_range(0, periods=N_ROWS, freq="15min"),
        DAYS.strftime("%d/%m/%Y"),
        pd.Index(DAYS.date),
    ],
)
def test_auto_frequency_restores_absent_rows_of_index(index):
    complete = pd.DataFrame({"x": WAVE}, index)
    imputer = GRUIImputer(**FAST_PARAMS).fit(complete[~IS_ABSENT])
    resampled, is_added = imputer.resample_series(complete[~IS_ABSENT])
    assert_array_equal(is_added, IS_ABSENT)
    assert resampled.index.equals(index)
    assert_allclose(resampled, imputer.transform(complete.mask(IS_ABSENT[:, None])))


def make_long_table():
    columns = {
        "site": np.repeat(["a", "b"], N_ROWS),
        "time": np.tile(DAYS, 2),
        "x": np.r_[WAVE, 5 + WAVE],
        "count": np.arange(2 * N_ROWS),
        "state": ["on", "off", "on"] * 40,
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def imputer():
    model = GRUIImputer(id_column="site", time_column="time", **FAST_PARAMS)
    return model.fit(make_long_table())


@given(st.integers(0, 999), st.floats(0.05, 1))
def test_shuffled_subset_is_restored_with_its_dtypes(imputer, seed, fraction):
    complete = make_long_table()
    subset = complete.sample(frac=fraction, random_state=seed)
    resampled, is_added = imputer.resample_series(subset)
    rows = [
        row
        for _, site in subset.groupby("site")
        for row in range(site.index.min(), site.index.max() + 1)
    ]
    assert resampled.dtypes.equals(complete.dtypes)
    expected = complete.loc[rows].reset_index(drop=True)
    assert resampled[["site", "time"]].equals(expected[["site", "time"]])
    assert_array_equal(is_added, ~np.isin(rows, subset.index))
    assert resampled[~is_added].equals(expected[~is_added])
    assert resampled.notna().all(axis=None)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_other_frame_libraries_equal_pandas(imputer, convert):
    table = make_long_table()[~np.tile(IS_ABSENT, 2)].reset_index(drop=True)
    resampled, _ = imputer.resample_series(convert(table))
    assert resampled.equals(convert(imputer.resample_series(table)[0]))


def test_keys_in_multiindex_and_list_of_series(imputer):
    table = make_long_table()[~np.tile(IS_ABSENT, 2)]
    expected, _ = imputer.resample_series(table)
    indexed = table.set_index(["site", "time"])
    resampled, _ = GRUIImputer(**FAST_PARAMS).fit(indexed).resample_series(indexed)
    assert resampled.index.equals(expected.set_index(["site", "time"]).index)
    frames, masks = imputer.resample_series([rows for _, rows in table.groupby("site")])
    assert pd.concat(frames).equals(expected)
    assert_array_equal(masks, [IS_ABSENT, IS_ABSENT])


def test_added_row_has_no_identifier():
    table = pd.DataFrame({"x": WAVE, "mail": [f"u{i}@x.org" for i in range(60)]}, DAYS)
    imputer = GRUIImputer(**FAST_PARAMS).fit(table)
    resampled, is_added = imputer.resample_series(table[~IS_ABSENT])
    assert_array_equal(resampled["mail"].isna(), is_added)


def test_jittered_times_are_moved_to_grid():
    hours = pd.date_range("2024", periods=N_ROWS, freq="h")
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-40, 40, N_ROWS), "s")
    table = pd.DataFrame({"x": WAVE}, hours + jitter)[~IS_ABSENT]
    resampled, is_added = GRUIImputer(**FAST_PARAMS).fit(table).resample_series(table)
    assert resampled.index.equals(hours)
    assert_array_equal(resampled[~is_added], table)


def test_rows_off_the_grid_inform_fills_of_array():
    line = np.arange(0, 60, 2.0)[:, None] * [1, 10]
    imputer = GRUIImputer(time_column=0, **FAST_PARAMS).fit(line)
    resampled, is_added = imputer.resample_series(line[:6], frequency=2.5)
    assert_allclose(resampled, np.arange(5)[:, None] * [2.5, 25])
    assert is_added.tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(("frequency", "n_rows"), [("12h", 119), ("B", 42), ("MS", 2)])
def test_explicit_frequency_gives_pandas_range(imputer, frequency, n_rows):
    resampled, _ = imputer.resample_series(make_long_table()[:N_ROWS], frequency)
    expected = pd.date_range(DAYS[0], DAYS[-1], freq=frequency)
    assert resampled["time"].tolist() == expected.tolist()
    assert len(expected) == n_rows


def test_empty_input_gives_empty_output(imputer):
    empty = make_long_table()[:0]
    resampled, is_added = imputer.resample_series(empty)
    assert resampled.columns.equals(empty.columns)
    assert len(resampled) == len(is_added) == 0


@pytest.mark.parametrize(
    ("frequency", "message"),
    [
        (5, "pandas frequency"),
        ("-1h", "positive"),
        ("often", "often"),
        ("1ms", "limit"),
    ],
)
def test_invalid_frequency_raises(imputer, frequency, message):
    with pytest.raises(ValueError, match=message):
        imputer.resample_series(make_long_table(), frequency)


def test_resampling_requires_suitable_times():
    with pytest.raises(ValueError, match="time_column"):
        GRUIImputer(**FAST_PARAMS).fit(WAVE[:, None]).resample_series(WAVE[:, None])
    table = pd.DataFrame({"x": WAVE}, DAYS.strftime("%Y-%m-%d"))
    with pytest.raises(ValueError, match="too coarse"):
        GRUIImputer(**FAST_PARAMS).fit(table).resample_series(table, "h")
