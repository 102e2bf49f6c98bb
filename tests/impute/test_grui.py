import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from skdigest import GRUIImputer

FAST_PARAMS = {"max_iter": 10, "hidden_size": 8, "window": 8, "random_state": 0}


def make_random_walks(n_series=12, n_times=20, seed=0):
    """Return series of two collinear variables, and a copy with missing values."""
    rng = np.random.default_rng(seed)
    level = rng.normal(size=(n_series, n_times)).cumsum(axis=1)
    truth = np.stack([level, 1000 - 50 * level], axis=2)
    return truth, np.where(rng.random(truth.shape) < 0.2, np.nan, truth)


def to_long_table(stack):
    n_series, n_times, _ = stack.shape
    table = pd.DataFrame(stack.reshape(-1, 2), columns=["a", "b"])
    hours = pd.to_timedelta(np.tile(np.arange(n_times), n_series), "h")
    return table.assign(
        id=np.repeat([f"s{i:02}" for i in range(n_series)], n_times),
        time=pd.Timestamp("2024-03-30 20:00", tz="Europe/Paris") + hours,
    )


@pytest.fixture(scope="module")
def array_imputer():
    table = to_long_table(make_random_walks()[1]).assign(time=np.arange(240), id=0)
    imputer = GRUIImputer(id_column=0, time_column=1, **FAST_PARAMS | {"max_iter": 1})
    return imputer.fit(table[["id", "time", "a", "b"]].to_numpy())


@pytest.mark.filterwarnings("ignore:Each series in X has only one row")
@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 9))
def test_baseline_equals_linear_interpolation_for_any_window(
    array_imputer, seed, n_rows, window
):
    rng = np.random.default_rng(seed)
    series = np.sort(rng.integers(3, size=n_rows))
    times = rng.uniform(0.1, 5, n_rows).cumsum()
    values = np.where(
        rng.random((n_rows, 2)) < 0.6, np.nan, rng.normal(size=(n_rows, 2))
    )
    table = np.column_stack([series, times, values])
    imputer = copy.copy(array_imputer)
    imputer.trust_ = 0.0
    imputer.window_ = window
    imputer.stride_ = int(rng.integers((window + 1) // 2, window + 1))
    imputer.center_ = np.zeros(2)
    imputer.minimum_ = -np.ones(2)
    imputer.maximum_ = np.ones(2)
    filled = imputer.transform(table)
    for row, column in np.argwhere(np.isnan(values)):
        is_observed = (series == series[row]) & ~np.isnan(values[:, column])
        observed_points = (
            (times[is_observed], values[is_observed, column])
            if is_observed.any()
            else ([0], [0])
        )
        assert filled[row, column] == pytest.approx(
            np.interp(times[row], *observed_points), abs=1e-4
        )


def test_correlated_variable_reduces_error_below_interpolation():
    _, train = make_random_walks(60)
    truth, incomplete = make_random_walks(30, seed=1)
    filled = (
        GRUIImputer(hidden_size=16, random_state=0).fit(train).transform(incomplete)
    )
    linear = pd.DataFrame(incomplete[..., 0].T).interpolate(limit_direction="both").T
    assert (
        np.abs(filled - truth)[..., 0].mean()
        < 0.6 * np.abs(linear - truth[..., 0]).to_numpy().mean()
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transform_preserves_observed_and_fills_all_missing(dtype):
    incomplete = make_random_walks()[1].astype(dtype)
    incomplete[0] = np.nan
    incomplete[1, :, 0] = np.nan
    filled = GRUIImputer(**FAST_PARAMS).fit_transform(incomplete)
    is_observed = ~np.isnan(incomplete)
    assert_array_equal(filled[is_observed], incomplete[is_observed], strict=True)
    assert np.isfinite(filled).all()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_shuffled_long_table_equals_3d_array(convert):
    incomplete = make_random_walks()[1]
    expected = GRUIImputer(**FAST_PARAMS).fit_transform(incomplete).reshape(-1, 2)
    table = to_long_table(incomplete).sample(frac=1, random_state=0)
    imputer = GRUIImputer(id_column="id", time_column="time", **FAST_PARAMS)
    assert_allclose(imputer.fit_transform(convert(table)), expected[table.index])
    assert imputer.get_feature_names_out().tolist() == ["a", "b"]


def test_series_is_independent_of_other_series_and_id():
    table = to_long_table(make_random_walks()[1]).sample(frac=0.7, random_state=0)
    imputer = GRUIImputer(id_column="id", time_column="time", **FAST_PARAMS).set_output(
        transform="pandas"
    )
    filled_all = imputer.fit_transform(table)
    filled_single = imputer.transform(table[table["id"] == "s03"].assign(id="new"))
    pd.testing.assert_frame_equal(filled_single, filled_all.loc[filled_single.index])


def test_datetime_index_is_time_key():
    table = (
        to_long_table(make_random_walks(1, 60)[1])
        .drop(columns="id")
        .sample(frac=0.7, random_state=0)
    )
    by_column = GRUIImputer(time_column="time", **FAST_PARAMS).fit_transform(table)
    by_index = GRUIImputer(**FAST_PARAMS).fit(table.set_index("time"))
    assert_allclose(by_index.transform(table.set_index("time")), by_column)
    with pytest.raises(ValueError, match="DatetimeIndex"):
        by_index.transform(table.drop(columns="time"))


@pytest.mark.parametrize(
    "convert_times",
    [
        lambda t: t,
        lambda t: t - t.min(),
        lambda t: t.dt.tz_convert(None).dt.to_period("h"),
    ],
)
def test_multiindex_provides_id_and_time_keys(convert_times):
    table = to_long_table(make_random_walks()[1]).sample(frac=0.8, random_state=0)
    expected = GRUIImputer(
        id_column="id", time_column="time", **FAST_PARAMS
    ).fit_transform(table)
    indexed = table.assign(time=convert_times(table["time"])).set_index(["time", "id"])
    assert_allclose(GRUIImputer(**FAST_PARAMS).fit_transform(indexed), expected)


def test_input_order_of_tied_timestamps_is_ignored():
    table = to_long_table(make_random_walks()[1])
    table["time"] = table["time"].dt.floor(
        "2h", ambiguous="NaT", nonexistent="shift_forward"
    )
    imputer = GRUIImputer(id_column="id", time_column="time", **FAST_PARAMS)
    shuffled = table.sample(frac=1, random_state=0)
    assert_allclose(
        imputer.fit_transform(shuffled), imputer.fit_transform(table)[shuffled.index]
    )


def test_sequential_rows_with_tied_timestamps_keep_order():
    wave = np.sin(np.arange(600) / 5)
    table = pd.DataFrame({"minute": np.arange(600) // 60, "x": wave})
    table.loc[5::10, "x"] = np.nan
    filled = GRUIImputer(time_column="minute", **FAST_PARAMS).fit_transform(table)
    assert np.abs(filled[:, 0] - wave).max() < 0.1


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_keep_keys_preserves_column_order_and_dtypes(convert):
    table = to_long_table(make_random_walks()[1]).astype({"a": "float32"})[
        ["id", "a", "time", "b"]
    ]
    table = table.sample(frac=1, random_state=0).set_axis([7] * len(table))
    options = {
        "id_column": "id",
        "time_column": "time",
        "add_indicator": True,
    } | FAST_PARAMS
    without_keys = GRUIImputer(**options).fit_transform(table)
    imputer = GRUIImputer(keep_keys=True, **options)
    with_keys = imputer.fit_transform(convert(table))
    expected = table.assign(
        a=without_keys[:, 0].astype("float32"),
        b=without_keys[:, 1],
        missingindicator_a=without_keys[:, 2],
        missingindicator_b=without_keys[:, 3],
    )
    assert with_keys.equals(convert(expected))
    assert imputer.get_feature_names_out().tolist() == list(expected)


def test_keep_keys_returns_keys_in_array():
    table = to_long_table(make_random_walks()[1])[["id", "a", "b"]].to_numpy()
    with_keys = GRUIImputer(id_column=0, keep_keys=True, **FAST_PARAMS).fit_transform(
        table
    )
    assert_array_equal(with_keys[:, 0], table[:, 0])
    assert_array_equal(
        with_keys[:, 1:], GRUIImputer(id_column=0, **FAST_PARAMS).fit_transform(table)
    )


def test_indicators_equal_simple_imputer():
    truth, incomplete = make_random_walks()
    train = pd.DataFrame({"a": truth[..., 0].ravel(), "b": incomplete[..., 1].ravel()})
    new = pd.DataFrame(incomplete[0], columns=["a", "b"])
    imputer = GRUIImputer(add_indicator=True, **FAST_PARAMS).fit(train)
    reference = SimpleImputer(add_indicator=True).fit(train)
    assert_array_equal(
        imputer.get_feature_names_out(), reference.get_feature_names_out()
    )
    assert_array_equal(imputer.transform(new)[:, 2:], reference.transform(new)[:, 2:])
    stacked = GRUIImputer(add_indicator=True, **FAST_PARAMS).fit_transform(incomplete)
    assert_array_equal(stacked[..., 2:], np.isnan(incomplete))


@pytest.fixture(scope="module")
def causal_imputer():
    imputer = GRUIImputer(causal=True, **FAST_PARAMS | {"max_iter": 60}).fit(
        make_random_walks(40)[1]
    )
    assert imputer.trust_ > 0
    return imputer


@given(st.integers(0, 999), st.integers(1, 49), st.integers(0, 30))
def test_causal_fills_and_draws_are_independent_of_later_rows(
    causal_imputer, seed, n_earlier, n_later
):
    series = make_random_walks(1, 50, seed)[1][0]
    changed = np.vstack(
        [series[:n_earlier], 3 * make_random_walks(1, 30, seed + 1)[1][0][:n_later]]
    )
    assert_array_equal(
        causal_imputer.transform(changed)[:n_earlier],
        causal_imputer.transform(series)[:n_earlier],
    )
    assert_allclose(
        causal_imputer.sample(changed, 1)[0, :n_earlier],
        causal_imputer.sample(series, 1)[0, :n_earlier],
    )


def test_causal_error_is_below_forward_fill(causal_imputer):
    truth, incomplete = make_random_walks(30, seed=1)
    last = pd.DataFrame(incomplete[..., 0].T).ffill().fillna(0).T.to_numpy()
    error = np.abs(causal_imputer.transform(incomplete) - truth)[..., 0].mean()
    assert error < 0.7 * np.abs(last - truth[..., 0]).mean()


def test_fills_are_continuous_at_window_boundaries():
    """In a long missing run, increments do not depend on the offset in a window."""
    wave = np.sin(np.arange(3000)[:, None] / 40 + [0, 0.3])
    imputer = GRUIImputer(**FAST_PARAMS | {"max_iter": 60, "window": 16}).fit(wave)
    imputer.trust_ = 1.0
    wave[100:2900, 0] = np.nan
    steps = np.abs(np.diff(imputer.transform(wave)[200:2800, 0]))
    stride = imputer.stride_
    by_phase = steps[: len(steps) // stride * stride].reshape(-1, stride).mean(axis=0)
    assert by_phase.max() < 2 * np.median(by_phase)


def test_transform_is_independent_of_block_size(monkeypatch):
    series = make_random_walks(1, 300)[1][0]
    imputer = GRUIImputer(**FAST_PARAMS).fit(series)
    imputer.trust_ = 1.0
    expected = imputer.transform(series)
    monkeypatch.setattr("skdigest.impute._series.predictor.CELLS_PER_PASS", 70)
    assert_allclose(imputer.transform(series), expected)


def test_training_outliers_do_not_degrade_fills():
    _, train = make_random_walks(60)
    truth, incomplete = make_random_walks(30, seed=1)
    for first_series, outlier in enumerate([-999.0, 1e9, 1e300]):
        train[first_series::20, 10, 0] = outlier
    imputer = GRUIImputer(**FAST_PARAMS | {"max_iter": 100}).fit(train)
    linear = pd.DataFrame(incomplete[..., 0].T).interpolate(limit_direction="both").T
    error = np.abs(imputer.transform(incomplete) - truth)[..., 0].mean()
    assert error < 0.8 * np.abs(linear - truth[..., 0]).to_numpy().mean()


def test_all_missing_training_variable_is_interpolated():
    train = make_random_walks()[1]
    train[..., 1] = np.nan
    imputer = GRUIImputer(**FAST_PARAMS).fit(train)
    imputer.trust_ = 1.0
    filled = imputer.transform([[[0, 10], [0, np.nan], [0, 20]]])
    assert filled[0, 1, 1] == pytest.approx(15)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_table_error_matches_iterative_imputer():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(1500, 2)) @ rng.normal(size=(2, 6))
    truth += 0.3 * rng.normal(size=truth.shape)
    incomplete = np.where(rng.random(truth.shape) < 0.2, np.nan, truth)
    error, reference_error = (
        np.abs(imputer.fit_transform(incomplete) - truth).mean()
        for imputer in (GRUIImputer(**FAST_PARAMS), IterativeImputer())
    )
    assert error < 1.01 * reference_error


def test_auto_order_distinguishes_series_from_sorted_table():
    iris = load_iris().data
    assert GRUIImputer(**FAST_PARAMS).fit(make_random_walks(1, 100)[1][0]).ordered_
    assert not GRUIImputer(**FAST_PARAMS).fit(iris).ordered_
    assert not GRUIImputer(**FAST_PARAMS).fit(iris[iris[:, 2].argsort()]).ordered_
    assert GRUIImputer(ordered=True, **FAST_PARAMS).fit(iris).ordered_


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_sorted_classes_with_missing_values_are_unordered(seed):
    rng = np.random.default_rng(seed)

    def infer_ordered(X, y=None):
        incomplete = np.where(rng.random(X.shape) < 0.4, np.nan, X)
        return GRUIImputer(**FAST_PARAMS | {"max_iter": 1}).fit(incomplete, y).ordered_

    digits, labels = load_digits(return_X_y=True)
    assert not infer_ordered(digits[np.argsort(labels, kind="stable")])
    assert not infer_ordered(load_iris().data)
    assert not infer_ordered(
        *make_blobs(300, 6, centers=30, shuffle=False, random_state=seed)
    )
    assert infer_ordered(make_random_walks(1, 300, seed)[0][0], np.arange(300) // 100)


def test_keys_can_name_index_levels():
    table = to_long_table(make_random_walks()[1]).assign(
        time=np.tile(np.arange(20), 12)
    )
    imputer = GRUIImputer(id_column="id", time_column="time", **FAST_PARAMS)
    expected = imputer.fit_transform(table)
    for levels in (["id", "time"], "id", "time"):
        assert_allclose(imputer.fit_transform(table.set_index(levels)), expected)
    by_time = GRUIImputer(time_column="time", **FAST_PARAMS)
    assert_allclose(by_time.fit_transform(table.set_index(["id", "time"])), expected)
    with pytest.raises(ValueError, match="Name them as id_column and time_column"):
        GRUIImputer(**FAST_PARAMS).fit(table.set_index(["id", "time"]))
    with pytest.raises(ValueError, match="times were numbers in fit"):
        imputer.fit(table).transform(to_long_table(make_random_walks()[1]))


def test_inconsistent_series_input_raises():
    with pytest.raises(ValueError, match="Series 1 of X differs from series 0"):
        GRUIImputer(**FAST_PARAMS).fit([np.ones((3, 2)), np.ones((4, 3))])
    with pytest.raises(ValueError, match="ordered=True"):
        GRUIImputer(**FAST_PARAMS).fit(load_iris().data[:, :2]).transform(
            make_random_walks()[1]
        )


def test_causal_fill_ignores_later_row_with_same_timestamp():
    line = np.arange(100.0)[:, None] * [1, 1]
    imputer = GRUIImputer(time_column=0, causal=True, **FAST_PARAMS).fit(line)
    fills = {
        imputer.transform([[0, 0], [1, np.nan], [1, v]])[1, 0] for v in range(50, 60)
    }
    assert fills == {imputer.transform([[0, 0], [1, np.nan]])[1, 0]}


@pytest.mark.parametrize("unit", [1, 1e300])
def test_scale_is_robust_to_one_outlier(unit):
    wave = unit * np.sin(np.arange(40.0))[:, None]
    wave[2] = unit * 9999
    assert GRUIImputer(**FAST_PARAMS).fit(wave).scale_[0] / unit == pytest.approx(
        0.7, abs=0.1
    )


def test_fills_are_clipped_unless_neighbors_exceed_range():
    rng = np.random.default_rng(0)
    rain = rng.normal(size=(10, 30, 1)).clip(0)
    imputer = GRUIImputer(**FAST_PARAMS).fit(rain)
    imputer.trust_ = 1.0
    assert (
        imputer.transform(np.where(rng.random(rain.shape) < 0.3, np.nan, rain)).min()
        >= 0
    )
    assert imputer.transform([[[100], [np.nan], [102]]])[0, 1, 0] > 90


def test_untrained_network_gets_zero_trust():
    # Interpolation is nearly exact here, so no random correction can reduce the error.
    smooth = np.sin(np.arange(1000) / 300)[:, None]
    assert GRUIImputer(max_iter=1, random_state=0).fit(smooth).trust_ == 0


def test_pipeline_supports_grouped_search():
    truth, incomplete = make_random_walks()
    table = to_long_table(incomplete)
    pipeline = make_pipeline(
        GRUIImputer(id_column="id", time_column="time", **FAST_PARAMS), Ridge()
    )
    search = GridSearchCV(pipeline, {"gruiimputer__window": [4, 8]}, cv=GroupKFold(2))
    assert (
        search.fit(table, truth[..., 0].ravel(), groups=table["id"]).best_score_ > 0.9
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": None}, "id_column 'id' has missing ids"),
        ({"time": pd.NaT}, "time_column 'time' has missing times"),
        ({"time": "noon"}, "time_column needs numbers or dates"),
        ({"a": np.nan, "b": np.nan}, "no observed values"),
    ],
)
def test_invalid_table_raises_with_cause(change, message):
    with pytest.raises(ValueError, match=message):
        GRUIImputer(id_column="id", time_column="time").fit(
            to_long_table(make_random_walks()[1]).assign(**change)
        )
