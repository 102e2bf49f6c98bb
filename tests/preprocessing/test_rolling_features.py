import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from skdigest import MahalanobisOODDetector, RollingFeatures


def make_series(n_rows=400, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n_rows, 2))
    return pd.DataFrame(
        {"level": 50 + noise[:, 0], "meter": (1 + noise[:, 1]).cumsum()}
    )


@given(st.integers(1, 40))
def test_complete_windows_match_pandas(window):
    X = make_series()
    transformer = RollingFeatures(window).set_output(transform="pandas")
    actual = transformer.fit_transform(X)[window:]
    sizes = X.diff().abs().rolling(window).mean() / X.diff().abs().mean()
    expected = {
        "level change": X["level"].diff(),
        "level mean": X["level"].rolling(window).mean(),
        "level variability": np.log((sizes["level"] + 0.5) / 1.5),
        "meter change": X["meter"].diff(),
        "meter mean change": X["meter"].diff().rolling(window).mean(),
        "meter variability": np.log((sizes["meter"] + 0.5) / 1.5),
    }
    pd.testing.assert_frame_equal(actual, pd.DataFrame(expected)[window:])


@given(st.integers(1, 20), st.integers(21, 99))
def test_output_depends_only_on_the_window(window, index):
    X = make_series(100)
    transformer = RollingFeatures(window).fit(X)
    X.iloc[0] = 1e300
    actual = transformer.transform(X[index - window : index + 1])
    assert_array_equal(actual[-1], transformer.transform(X)[index])


def test_shuffled_long_table_matches_separate_series():
    days = pd.date_range("2024-01-01", periods=200).strftime("%b %d, %Y")
    parts = [make_series(200, seed) + 100 * seed for seed in range(3)]
    X = pd.concat([part.assign(site=f"s{i}", day=days) for i, part in enumerate(parts)])
    order = np.random.default_rng(0).permutation(600)
    transformer = RollingFeatures(5, "site", "day")
    actual = transformer.fit_transform(X.iloc[order])
    assert transformer.drifts_.tolist() == [False, True]
    expected = np.vstack([transformer.transform(X[i : i + 200]) for i in (0, 200, 400)])
    assert_array_equal(actual, expected[order])


def test_change_skips_missing_values():
    transformer = RollingFeatures(2).fit([[1], [3], [1], [3]])
    actual = transformer.transform([[np.nan], [4], [np.nan], [np.nan], [10]])
    assert_allclose(actual[:, 0], [np.nan, 0, np.nan, np.nan, 6])
    assert_allclose(actual[:, 1], [2, 3, 3, 2, 6])
    assert np.isfinite(actual[:, 2]).all()


def test_sentinel_does_not_hide_drift():
    X = make_series()
    X.iloc[200] = -1e6
    transformer = RollingFeatures().fit(X)
    assert transformer.drifts_.tolist() == [False, True]
    assert_allclose(transformer.mean_, [50, 1], atol=0.2)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"id_column": "site"}, "Column 'day' holds dates.*time_column"),
        ({"time_column": "day"}, "duplicate times.*id_column"),
        ({"id_column": "shop"}, "id_column names 'shop'"),
        ({"window": 0}, "'window' parameter"),
    ],
)
def test_unusable_parameters_raise_value_error(parameters, message):
    days = pd.date_range("2024-01-01", periods=5).repeat(2)
    X = make_series(10).assign(site=[1, 2] * 5, day=days)
    with pytest.raises(ValueError, match=message):
        RollingFeatures(**parameters).fit(X)


@pytest.mark.parametrize(
    "make_fault",
    [lambda level: level + 2, lambda level: 50.0, lambda level: 4 * level - 150],
    ids=["shifted", "frozen", "noisy"],
)
def test_pipeline_flags_faults_but_not_drift(make_fault):
    X = make_series(3000)
    detector = MahalanobisOODDetector(false_alarm_rate=0.01, random_state=0)
    pipeline = make_pipeline(RollingFeatures(20), detector).fit(X[:2000])
    later = X[2000:]
    assert np.mean(pipeline.predict(later) < 0) < 0.05
    faulty = later.assign(level=make_fault(later["level"]))
    assert np.mean(pipeline.predict(faulty) < 0) > 0.9


def test_change_of_drifting_column_is_per_row_after_missing_values():
    X = np.random.default_rng(0).normal(10, 1, (2000, 1)).cumsum(axis=0)
    X[49::50] = np.nan
    detector = MahalanobisOODDetector(random_state=0)
    pipeline = make_pipeline(RollingFeatures(), detector).fit(X[:1000])
    changes = pipeline[0].transform([[0], [np.nan], [np.nan], [33], [42]])[:, 0]
    assert_allclose(changes[1:], [np.nan, np.nan, 11, 9])
    assert np.mean(pipeline.predict(X)[1000::50] < 0) < 0.2
    X[1500:] += 30
    assert pipeline.predict(X)[1500] == -1


def test_trend_below_the_noise_is_drift():
    noise = np.random.default_rng(0).normal(size=(2000, 200))
    X = noise[:, :1] + 0.003 * np.arange(2000)[:, None]
    detector = MahalanobisOODDetector(random_state=0)
    pipeline = make_pipeline(RollingFeatures(), detector).fit(X[:1000])
    assert pipeline[0].drifts_.all()
    assert np.mean(pipeline.predict(X[1000:]) < 0) < 0.1
    for stationary in (noise[:100], noise[:1000], noise[1:] + noise[:-1]):
        assert RollingFeatures().fit(stationary).drifts_.mean() < 0.02


def test_one_row_per_series_raises_value_error():
    X = pd.DataFrame({"sensor": ["a", "b"] * 20, "value": np.arange(40.0) % 7})
    transformer = RollingFeatures(window=5, id_column="sensor").fit(X)
    with pytest.raises(ValueError, match="window=5 rows before"):
        transformer.transform(X[-2:])
    # A new series may start beside one that continues.
    assert transformer.transform(X[-3:])[2, 0] == X["value"][39] - X["value"][37]
