"""The keys that group rows into series and order them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skdigest import GRUIImputer, SequenceClassifier

FAST_PARAMS = {"max_iter": 5, "hidden_size": 8, "window": 8, "random_state": 0}
STEPS = np.arange(200)
MISSING = np.random.default_rng(0).random(200) < 0.15


def make_two_sensor_table():
    values = np.sin(STEPS // 2 / 8) + 100 * (STEPS % 2)
    columns = {"sensor": np.where(STEPS % 2, "A", "B"), "t": STEPS // 2}
    return pd.DataFrame(columns | {"v": np.where(MISSING, np.nan, values)})


@pytest.mark.parametrize("ids", [np.where(STEPS % 2, "A", "B"), STEPS % 2 == 0])
def test_index_ids_separate_series(ids):
    table = make_two_sensor_table().assign(sensor=ids)
    by_column = GRUIImputer(id_column="sensor", time_column="t", **FAST_PARAMS).fit(
        table
    )
    by_index = GRUIImputer(time_column="t", **FAST_PARAMS).fit(
        table.set_index("sensor")
    )
    assert_allclose(
        by_index.transform(table.set_index("sensor")), by_column.transform(table)
    )
    last = table.tail(2).assign(v=[np.nan, 100])
    with pytest.warns(UserWarning, match="no history"):
        assert_allclose(
            by_index.transform(last.set_index("sensor")), by_column.transform(last)
        )


def test_unnamed_id_column_raises():
    table = make_two_sensor_table()
    for unnamed in (table, table.drop(columns="sensor").set_axis(STEPS % 2)):
        with pytest.raises(ValueError, match="Name their ids as id_column"):
            GRUIImputer(time_column="t").fit(unnamed)


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d/%m/%Y"])
def test_descending_text_date_index_is_time_key(pattern):
    days = pd.date_range("2024", periods=200)
    typed = pd.DataFrame({"v": np.where(MISSING, np.nan, np.sin(STEPS / 8))}, days)
    text = typed.set_axis(days.strftime(pattern))[::-1]
    imputer = GRUIImputer(causal=True, **FAST_PARAMS)
    assert_allclose(imputer.fit_transform(text)[::-1], imputer.fit_transform(typed))
    with pytest.raises(ValueError, match="Name it as time_column"):
        imputer.fit(text.reset_index())
    for index in (pd.Index(2024 - STEPS, name="year"), days.strftime("%Y%m%d")[::-1]):
        with pytest.raises(ValueError, match="may use future values"):
            imputer.fit(typed.set_axis(index))


@pytest.mark.parametrize("size", [8, 20])
def test_small_sorted_classes_are_not_inferred_as_series(size):
    rng = np.random.default_rng(0)
    y = np.arange(320) // size
    X = 3 * rng.normal(size=(40, 4))[y] + rng.normal(size=(320, 4))
    X[rng.random(X.shape) < 0.5] = np.nan
    with pytest.raises(ValueError, match="ordered=False for a table"):
        GRUIImputer(**FAST_PARAMS).fit(X)
    assert not GRUIImputer(**FAST_PARAMS).fit(X, y).ordered_


def make_hospital_stays(n_series=40):
    rng = np.random.default_rng(0)
    y = np.arange(n_series) % 2
    frames = []
    for label in y:
        length = rng.integers(4, 9)
        frame = pd.DataFrame(
            {
                "lab": 4 * label + rng.normal(size=length),
                "ward": rng.choice(["a", "b"], length),
            }
        )
        frames.append(frame.mask(rng.random(frame.shape) < 0.2))
    return frames, y


def test_list_of_series_equals_long_table():
    frames, _ = make_hospital_stays()
    long_table = pd.concat(frames).assign(
        id=np.repeat(np.arange(100, 140), [*map(len, frames)])
    )
    expected = GRUIImputer(id_column="id", **FAST_PARAMS).fit_transform(long_table)
    pd.testing.assert_frame_equal(
        pd.concat(GRUIImputer(**FAST_PARAMS).fit_transform(frames)), expected
    )
    arrays = [frame[["lab"]].to_numpy() for frame in frames]
    filled = GRUIImputer(**FAST_PARAMS).fit_transform(arrays)
    assert [*map(np.shape, filled)] == [*map(np.shape, arrays)]


def test_list_of_series_supports_search_with_series_labels():
    frames, y = make_hospital_stays()
    pipeline = make_pipeline(
        GRUIImputer(**FAST_PARAMS), SequenceClassifier(max_iter=15, random_state=0)
    )
    search = GridSearchCV(
        pipeline, {"gruiimputer__window": [4]}, cv=2, refit=False, error_score="raise"
    )
    assert search.fit(frames, y).best_score_ > 0.75


def test_list_with_differing_dtypes_preserves_integers_and_levels():
    grades = ["low", "mid", "high"]
    frames = [
        pd.DataFrame(
            {
                "n": [2**60 + 1, 2**60 + 2],
                "grade": pd.Categorical(grades[:2], grades[:2], True),
            }
        ),
        pd.DataFrame({"n": np.nan, "grade": pd.Categorical(grades, grades, True)}),
    ]
    first, second = GRUIImputer(**FAST_PARAMS).fit_transform(frames)
    assert first["n"].tolist() == frames[0]["n"].tolist()
    assert second["grade"].dtype == frames[1]["grade"].dtype


def test_index_is_ignored_when_ordered_is_false():
    quarters = [f"{2000 + i // 4}Q{i % 4 + 1}" for i in range(40)]
    table = pd.DataFrame({"v": np.sin(np.arange(40))}, quarters)
    with pytest.raises(ValueError, match="The index seems to hold times"):
        GRUIImputer(**FAST_PARAMS).fit(table)
    for index in (quarters, pd.MultiIndex.from_product([range(8), range(5)])):
        imputer = GRUIImputer(ordered=False, **FAST_PARAMS)
        assert_array_equal(imputer.fit_transform(table.set_axis(index)), table)
