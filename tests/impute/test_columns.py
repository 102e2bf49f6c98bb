"""Every kind of column is filled with valid values, in its original dtype."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from skdigest import GA2M, GRUIImputer

FAST_PARAMS = {"max_iter": 5, "hidden_size": 8, "window": 8, "random_state": 0}
GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)


def make_records(n_rows=300, seed=0):
    """Return a table in which every column depends on one of three classes."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=n_rows)

    def select_by_class(*values, dtype=None):
        return pd.Series(np.array(values, object)[classes], dtype=dtype)

    return pd.DataFrame(
        {
            "x": (classes + 0.05 * rng.normal(size=n_rows)).astype("float32"),
            "wind": select_by_class("NW", "SE", "calm", dtype="str"),
            "code": select_by_class(10, 50, 20).infer_objects().astype("category"),
            "grade": select_by_class("low", "mid", "high", dtype=GRADES),
            "flag": select_by_class(True, False, True, dtype="boolean"),
            "object flag": select_by_class(False, False, True, dtype=object),
            "answer": select_by_class("no", "yes", "yes", dtype="str"),
            "ward": select_by_class(7, 300, 12, dtype="Int16"),
            "count": pd.Series(rng.poisson(5 + 20 * classes), dtype="Int64"),
            "day": pd.Timestamp("2024", tz="UTC") + pd.to_timedelta(40 * classes, "D"),
        }
    )


def mask_cells(table, seed=0):
    mask = np.random.default_rng(seed).random(table.shape) < 0.15
    return table.mask(mask), mask


@pytest.fixture(scope="module", params=[False, True], ids=["table", "series"])
def imputer(request):
    options = {
        "categorical_features": ["ward"],
        "max_iter": 80,
        "ordered": request.param,
    }
    return GRUIImputer(**FAST_PARAMS | options).fit(mask_cells(make_records())[0])


def test_transform_predicts_levels_and_preserves_dtypes(imputer):
    truth = make_records(seed=1)
    incomplete, mask = mask_cells(truth)
    filled = imputer.transform(incomplete)
    pd.testing.assert_frame_equal(filled.mask(mask), incomplete)
    assert filled.dtypes.equals(incomplete.dtypes)
    assert not filled.isna().any(axis=None)
    is_level = ~truth.columns.isin(["x", "count", "day"])
    assert (filled == truth).to_numpy()[mask & is_level].mean() > 0.85


@settings(max_examples=5)
@given(st.integers(0, 99))
def test_sample_returns_only_training_values(imputer, seed):
    truth = make_records(20, seed)
    for draw in imputer.sample(mask_cells(truth, seed)[0], 2, seed):
        assert draw.dtypes.astype(str).equals(truth.dtypes.astype(str))
        for name in truth.columns.drop(["x", "count"]):
            assert set(draw[name]) <= set(make_records()[name])


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda t: pl.from_pandas(t).to_arrow()]
)
def test_polars_and_arrow_results_equal_pandas(imputer, convert):
    incomplete = mask_cells(make_records(40, seed=1))[0].astype({"code": "Int64"})
    expected = imputer.transform(incomplete)
    input_frame = convert(incomplete)
    actual = imputer.transform(input_frame)
    assert actual.schema == input_frame.schema
    assert pl.DataFrame(actual).rows() == pl.from_pandas(expected).rows()


@pytest.mark.parametrize("name", ["x", "wind", "grade", "flag", "count", "day"])
def test_column_of_arrow_null_dtype_is_filled_like_a_typed_column(imputer, name):
    table = make_records(20, seed=1)
    typed = table.assign(**{name: table[name].mask(np.ones(20, bool))})
    untyped = table.assign(**{name: pd.array([None] * 20, dtype="null[pyarrow]")})
    expected = imputer.transform(typed)[name]
    assert imputer.transform(untyped)[name].astype(expected.dtype).equals(expected)


@pytest.mark.filterwarnings("ignore:Each series in X has only one row")
def test_all_missing_row_is_filled_in_every_dtype(imputer):
    all_missing = pd.DataFrame([dict.fromkeys(make_records().columns, np.nan)])
    (row,) = imputer.transform(all_missing).to_dict("records")
    assert row["wind"] in ("NW", "SE", "calm")
    assert row["day"].year == 2024


def test_sampled_levels_match_training_frequencies():
    rng = np.random.default_rng(0)
    frequencies = np.append([0.3, 0.2], np.full(80, 0.5 / 80))
    table = pd.DataFrame(
        {"town": [f"t{i}" for i in rng.choice(82, 2000, p=frequencies)]}
    )
    imputer = GRUIImputer(ordered=False, **FAST_PARAMS).fit(table)
    drawn = pd.concat(imputer.sample(table.mask(table.notna()), 10))["town"]
    assert set(drawn) == set(table["town"])
    assert (drawn == "t0").mean() == pytest.approx(0.3, abs=0.06)


def test_integer_columns_of_array_get_integer_fills():
    counts = np.random.default_rng(0).poisson([40, 2, 0.1], (200, 3)).astype(float)
    counts[::3, :2] = np.nan
    imputer = GRUIImputer(**FAST_PARAMS).fit(counts)
    assert not (imputer.transform(counts) % 1).any()
    assert not (imputer.sample(counts, 3) % 1).any()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("causal", [False, True])
def test_series_constants_are_copied_exactly(convert, causal):
    def make_visits(first_id):
        patient = np.repeat(np.arange(first_id, first_id + 30), 4)
        return pd.DataFrame(
            {
                "id": patient,
                "number": pd.Series(2**60 + 301 * patient, dtype="Int64"),
                "town": [f"town {i // 2}" for i in patient],
                "lab": np.sin(np.arange(120)),
            }
        )

    imputer = GRUIImputer(id_column="id", causal=causal, **FAST_PARAMS).fit(
        convert(make_visits(0))
    )
    truth = make_visits(100)
    incomplete = truth.copy()
    incomplete.iloc[[1, 2, 7, 8, 9, 10, 11, 12], 1:] = np.nan
    for filled in (
        imputer.transform(convert(incomplete)),
        *imputer.sample(convert(incomplete), 2),
    ):
        for name in ("number", "town"):
            actual = list(filled[name])
            expected = list(truth[name])
            assert actual[:8] + actual[13:] == expected[:8] + expected[13:]
            assert len(set(actual[8:12])) == 1
            assert (actual[12] == expected[12]) != causal


def test_identifiers_pass_through_in_pipeline():
    table = make_records()
    incomplete = mask_cells(table)[0].assign(name=[f"person{i}" for i in range(300)])
    pipeline = make_pipeline(GRUIImputer(ordered=False, **FAST_PARAMS), GA2M())
    assert (
        pipeline.fit(incomplete, table["wind"]).score(incomplete, table["wind"]) > 0.95
    )
    assert_array_equal(pipeline[0].transform(incomplete)["name"], incomplete["name"])


def test_sample_as_frame_preserves_dtypes_and_index():
    table = mask_cells(make_records()[["x", "count"]])[0].set_axis(range(300, 0, -1))
    imputer = GRUIImputer(**FAST_PARAMS).fit(table)
    frames = imputer.sample(table, 3, as_frame=True)
    assert frames[0].dtypes.equals(table.dtypes)
    assert frames[0].index.equals(table.index)
    np.testing.assert_allclose(np.array(frames, float), imputer.sample(table, 3), 1e-6)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([2**64 - 1, 2**64 - 1, 2**64 - 3, 7], dtype="UInt64"),
        pd.Series([str(2**60 + i) for i in range(4)]),
        pd.Series([b"a", b"b", b"a", b"c"]),
        pd.Series(pd.date_range("2024", periods=4).date),
        pd.Series(pd.date_range("2024", periods=4).date, dtype="date32[pyarrow]"),
        pd.Series([0.5, 1.5, 2.5, 4], dtype="Sparse[float]"),
    ],
    ids=lambda column: str(column.dtype),
)
def test_uncommon_dtype_preserves_values_and_types(column):
    complete = pd.concat([column] * 10, ignore_index=True)
    table = pd.DataFrame(
        {"uncommon": complete[complete.index % 7 > 0], "text": ["a", "b"] * 20},
        complete.index,
    )
    filled = GRUIImputer(ordered=False, **FAST_PARAMS).fit_transform(table)["uncommon"]
    assert filled.dtype == column.dtype
    assert [*filled[complete.index % 7 > 0]] == [*complete[complete.index % 7 > 0]]
    assert set(map(type, filled)) == set(map(type, column))


def test_all_missing_batch_preserves_column_kinds():
    table = pl.from_pandas(make_records()[["x", "wind", "flag"]])
    imputer = GRUIImputer(**FAST_PARAMS).fit(table)
    all_missing = table.head(1).with_columns(
        wind=pl.lit(None, pl.Enum(["z"])), flag=pl.lit(None, pl.Boolean)
    )
    assert imputer.transform(all_missing).dtypes[1:] == [pl.Enum, pl.Boolean]
    date_table = make_records()[["x", "day"]]
    imputer = GRUIImputer(ordered=False, **FAST_PARAMS).fit(date_table)
    assert (
        imputer.transform(date_table.head(1).assign(day=np.nan))["day"].dt.tz
        is not None
    )


def test_column_without_training_levels_passes_through():
    table = make_records()[["x"]].assign(empty=pd.Categorical([None] * 300, ["a", "b"]))
    imputer = GRUIImputer(**FAST_PARAMS).fit(table)
    assert imputer.transform(table)["empty"].isna().all()
    assert imputer.transform(table.assign(empty="a"))["empty"].eq("a").all()


def test_declared_categorical_column_is_not_parsed():
    # As dates, these are ambiguous between day first and month first.
    labels = [f"{i % 12 + 1:02}/{i // 12 + 1:02}/2024" for i in range(36)]
    table = pd.DataFrame({"batch": labels * 3, "x": np.arange(108.0) % 7})
    table.loc[::10, "batch"] = None
    imputer = GRUIImputer(ordered=False, **FAST_PARAMS)
    with pytest.raises(ValueError, match="name it in categorical_features"):
        imputer.fit(table)
    filled = imputer.set_params(categorical_features=["batch"]).fit_transform(table)
    assert set(filled["batch"]) == set(labels)


def test_infinity_raises_with_column_name():
    table = make_records()[["code", "wind", "x"]]
    imputer = GRUIImputer(id_column="code", **FAST_PARAMS).fit(table)
    for method in (imputer.transform, imputer.fit):
        with pytest.raises(ValueError, match="Column 'x' contains infinity"):
            method(table.assign(x=np.inf))
