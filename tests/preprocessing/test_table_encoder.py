import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skdigest import TableEncoder
from skdigest.preprocessing.table_encoder import get_encoding


def encode_ordinal(X, **parameters):
    return TableEncoder(encoding="ordinal", **parameters).fit_transform(X)


def test_output_matches_standard_scaler_and_one_hot_encoder():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.exponential(size=50), "c": rng.choice(list("abc"), 50)})
    X.loc[::7, "x"] = np.nan
    encoded = TableEncoder().set_output(transform="pandas").fit_transform(X)
    assert_allclose(
        encoded[["x"]], np.nan_to_num(StandardScaler().fit_transform(X[["x"]]))
    )
    assert_array_equal(encoded["x is missing"], X["x"].isna())
    assert_array_equal(
        encoded[["c=a", "c=b", "c=c"]],
        OneHotEncoder().fit_transform(X[["c"]]).toarray(),
    )


@given(
    st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1, max_size=30),
    st.integers(1, 3),
)
def test_every_row_has_one_indicator_and_every_column_a_name(values, max_categories):
    encoder = TableEncoder(max_categories=max_categories).fit([[v] for v in values])
    encoded = encoder.transform([[v] for v in [*values, "unseen", None]])
    encoding = get_encoding(encoder)
    assert_allclose(encoded.sum(axis=1), 1)
    assert encoded.shape[1] == len(encoder.get_feature_names_out()) == encoding.width
    assert_array_equal(encoding.constant_outputs, np.ptp(encoded[:-2], axis=0) == 0)


@pytest.mark.parametrize("n_rows", [3, 300], ids=["as objects", "by column"])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_values_read_the_same_in_short_and_long_frames(frame, n_rows):
    zone = dt.timezone(dt.timedelta(hours=2))
    columns = {
        "date": (
            [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31)],
            [86400, np.nan, -86400],
        ),
        "zoned": (
            [dt.datetime(1970, 1, 1, 3, tzinfo=zone)] * 2 + [None],
            [3600, 3600, np.nan],
        ),
        "duration": ([dt.timedelta(minutes=1), None, dt.timedelta(0)], [60, np.nan, 0]),
        "flag": ([True, None, False], [1, np.nan, 0]),
        "decimal": ([Decimal("1.5"), None, Decimal("2.0")], [1.5, np.nan, 2]),
        "text": ([" 1.5e1", "?", "-2"], [15, np.nan, -2]),
        "word": (["b", "", "a"], [1, np.nan, 0]),
    }
    X = frame({name: values * (n_rows // 3) for name, (values, _) in columns.items()})
    encoder = TableEncoder(encoding="ordinal").fit(X)
    assert encoder.kinds_ == [
        "date",
        "date",
        "duration",
        "number",
        "number",
        "numeric text",
        "category",
    ]
    assert_array_equal(
        encoder.transform(X)[:3].T, [codes for _, codes in columns.values()]
    )


def test_a_code_is_one_category_as_integer_float_or_text():
    encoder = TableEncoder(encoding="ordinal", categorical_features=[True]).fit(
        [[7], [7], [8]]
    )
    for X in (
        [[8.0], [7.0], [9.0]],
        [["8"], ["7"], ["x"]],
        np.array([[8], [7], [0]], np.uint8),
    ):
        assert encoder.transform(X).ravel().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "values",
    [np.float32([0.1, 0.7]), pd.to_datetime(["2020-01-01", "2021-01-01"]).to_numpy()],
)
def test_a_category_has_one_name_in_every_container(values):
    X = pd.DataFrame({"a": np.tile(values, 200)})
    encoder = TableEncoder(encoding="ordinal", categorical_features=["a"]).fit(X)
    for container in (
        X,
        X[:2],
        X.astype(object),
        pl.from_pandas(X),
        pl.from_pandas(X[:2]),
    ):
        assert encoder.transform(container)[:2, 0].tolist() == [0, 1]


def test_long_ids_with_nulls_are_exact_in_a_small_frame():
    X = pd.DataFrame({"id": pd.Categorical([10**17 + 1, 10**17 + 2, None])})
    assert_array_equal(encode_ordinal(X)[:, 0], [0, 1, np.nan])


def test_parsed_dtype_matches_the_text_of_fit():
    text = pd.DataFrame(
        {
            "month": ["01", "12"],
            "flag": ["False", "True"],
            "day": pd.to_datetime(["2020", "2021"]),
        }
    )
    encoder = TableEncoder(encoding="ordinal").fit(text)
    assert_array_equal(
        encoder.transform(text.assign(month=[1, 12], flag=[False, True])),
        encoder.transform(text),
    )
    with pytest.raises(ValueError, match=r"Column 'day'.*held dates in fit"):
        encoder.transform(text.assign(day=[2020, 2021]))


def test_one_padded_number_does_not_make_codes():
    assert encode_ordinal([["07"], ["8"], ["120"]]).ravel().tolist() == [7, 8, 120]


def test_large_ids_and_padded_codes_stay_distinct_categories():
    X = pd.DataFrame({"id": [2**60, 2**60 + 1], "zip": ["02139", "10001"]})
    assert encode_ordinal(X, categorical_features=["id"]).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    "values",
    [
        [*map(str, range(50)), "unknown"],
        [f"{i} kg" if i % 2 else f"{i} lb" for i in range(50)],
        [f"{i},500" for i in range(1, 50)],
        [f"<{i}" if i % 8 == 0 else str(i) for i in range(50)],
        pd.date_range("2020", periods=50, freq="MS").strftime("%d-%m-%Y").tolist(),
    ],
)
def test_numbers_that_cannot_be_read_do_not_become_categories(values):
    X = pd.DataFrame({"amount": values})
    with pytest.raises(ValueError, match="Column 'amount' looks like numbers or dates"):
        encode_ordinal(X)
    assert encode_ordinal(X, categorical_features=["amount"]).max() == len(values) - 1


def test_low_cardinality_numbers_among_words_are_categories():
    assert TableEncoder().fit([["2"], ["4"], ["5more"]]).kinds_ == ["category"]


def test_robust_scaling_survives_a_sentinel_value():
    x = np.append(np.random.default_rng(0).normal(size=999), 1e9)[:, None]
    assert TableEncoder().fit_transform(x)[:-1].std() < 1e-6
    assert TableEncoder(scaling="robust").fit_transform(x)[:-1].std() > 0.5


def test_invalid_input_raises_with_its_cause():
    with pytest.raises(TypeError, match="Column 'tags' holds containers"):
        encode_ordinal(pd.DataFrame({"tags": [["a"], ["b"]]}))
    with pytest.raises(ValueError, match="categorical_features names 'b'"):
        encode_ordinal(pd.DataFrame({"a": [1]}), categorical_features=["b"])
    with pytest.raises(ValueError, match="exceeds the limit"):
        encode_ordinal(sparse.csr_array((10**5, 10**5)))
    with pytest.raises(ValueError, match="Complex data"):
        encode_ordinal(pd.DataFrame({"z": [1j, 2j], "x": [1, 2]}))
