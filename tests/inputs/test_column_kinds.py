"""Which text columns are parsed, which are categorical, and which raise."""

import datetime
import io
import locale
import shutil
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import GRUIImputer, TableEncoder
from skdigest._inputs.dates import write_dates

N_ROWS = 300


def draw_integers(low, high):
    return np.random.default_rng(0).integers(low, high, (N_ROWS, len(low))).tolist()


def fit_encoder(cells):
    X = pd.DataFrame({"c": cells, "x": np.arange(len(cells))})
    return TableEncoder(encoding="ordinal").fit(X), X


@pytest.mark.parametrize(
    ("template", "low", "high", "kind"),
    [
        ("{}-{}-{}", [100, 10, 1000], [1000, 100, 10000], "identifier"),
        ("{}-{}-{}", [1000, 10, 1000], [10000, 100, 10000], "identifier"),
        ("2023-{:02}-{:04}", [1, 100], [13, 10000], "identifier"),
        ("{}.{}.{}", [0, 0, 0], [4, 5, 3], "category"),
        ("{}.{}.{} and up", [1, 0, 0], [6, 4, 3], "category"),
        ("{},000+", [1], [40], "category"),
    ],
)
def test_codes_that_resemble_numbers_or_dates_are_accepted(template, low, high, kind):
    cells = [template.format(*fields) for fields in draw_integers(low, high)]
    assert fit_encoder(cells)[0].kinds_[0] == kind


def test_versions_of_two_and_three_parts_are_categories():
    cells = [
        f"{major}.{minor}" if patch else f"{major}.{minor}.1"
        for major, minor, patch in draw_integers([1, 0, 0], [9, 10, 15])
    ]
    assert fit_encoder(cells)[0].kinds_[0] == "category"


def test_invoice_numbers_with_some_prefixes_are_identifiers():
    cells = [f"{'C' * (i % 30 == 0)}{536000 + i}" for i in range(N_ROWS)]
    assert fit_encoder(cells)[0].kinds_[0] == "identifier"


@pytest.mark.parametrize(
    "template", ["{}.000 km", "{},123", "{} MWh|{} mWh", "{} MB/s|{} Mb/s"]
)
def test_ambiguous_magnitudes_raise(template):
    cells = [cell for n in range(1, 40) for cell in template.format(n, n).split("|")]
    with pytest.raises(ValueError, match="Column 'c' looks like numbers"):
        fit_encoder(cells)


def test_two_fields_over_24_hours_raise_after_a_fit_with_seconds():
    encoder, X = fit_encoder(["0:45:10", "1:02:03"])
    with pytest.raises(ValueError, match="minutes and seconds"):
        encoder.transform(X[:1].assign(c="45:10"))


def test_unseen_version_does_not_match_an_equal_number():
    encoder, X = fit_encoder(["1.1", "1.1", "1.2.1"])
    assert encoder.transform(X.assign(c=["1.10", " 1.1", 1.1]))[:, 0].tolist() == [
        2,
        0,
        0,
    ]


def test_dict_columns_are_paired_by_position():
    encoder, X = fit_encoder(["a", "b"])
    columns = {"c": pd.Series(["a", "b"], index=[1, 0]), "x": pl.Series([0, 1])}
    assert_array_equal(encoder.transform(columns), encoder.transform(X))
    with pytest.raises(ValueError, match="one length"):
        encoder.transform({"c": ["a"], "x": [0, 1]})


def test_large_integers_in_nested_lists_stay_distinct():
    rows = [[10**17 + 1, 0.5], [10**17 + 2, 0.5]]
    encoder = TableEncoder(encoding="ordinal", categorical_features=[0])
    assert encoder.fit_transform(rows)[:, 0].tolist() == [0, 1]


def test_numbers_with_one_word_raise():
    with pytest.raises(ValueError, match="'unknown'"):
        fit_encoder([*map(str, range(18, 90)), "unknown"] * 20)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1h 25m", "9h", "40m", "2m 30s", "1d 2h"], [5100, 32400, 2400, 150, 93600]),
        (["18.00.00", "09.30.15", "10.10.10"], [64800, 34215, 36610]),
        (["02/01/1970 18.00.00", "13/01/1970 00.00.01"], [151200, 1036801]),
        (["74.5 kW", " kW", "120 kW"], [74.5, np.nan, 120]),
        (["1970-01-01 10:00:00+01", "1970-01-02 00:00:00+01"], [32400, 82800]),
        (["1970-01-01T00:00:01.5000000Z", "1970-01-01T00:00:02.0000000Z"], [1.5, 2]),
        (["1.250", "2.500", "3"], [1.25, 2.5, 3]),
        ([f"{n}m" for n in range(1, 41)] + ["2h"], [*range(60, 2401, 60), 7200]),
        (["1970-01-02", "9999-12-31"], [86400, 253402214400]),
    ],
)
def test_text_is_parsed(cells, expected):
    encoder, X = fit_encoder(cells)
    assert_array_equal(encoder.transform(X)[:, 0], expected)
    assert_array_equal(encoder.transform(X[1:2])[:, 0], expected[1:2])


@pytest.mark.parametrize("n_rows", [3, N_ROWS])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_aware_column_accepts_the_maximum_timestamp(convert, n_rows):
    values = np.resize(
        np.array(["2020", "2021-06", "9999-12-31T23:59:59"], "M8[us]"), n_rows
    )
    column = pd.Series(values).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    X = convert(column.to_frame("valid_to"))
    encoder = TableEncoder(encoding="ordinal").fit(X)
    assert encoder.formats_[0]["zone"] == "Europe/Berlin"
    assert_allclose(encoder.transform(X).ravel(), values.astype("M8[s]").astype(float))
    assert np.isfinite(TableEncoder().fit_transform(X)).all()


@pytest.mark.parametrize("n_rows", [3, N_ROWS])
def test_int128_and_null_dtypes_are_read(n_rows):
    wide = pl.DataFrame({"c": pl.Series(range(n_rows), dtype=pl.Int128)})
    assert_array_equal(
        TableEncoder(encoding="ordinal").fit_transform(wide).ravel(), range(n_rows)
    )
    nulls = pa.table({"c": pa.nulls(n_rows), "x": range(n_rows)})
    assert np.isnan(TableEncoder(encoding="ordinal").fit_transform(nulls)[:, 0]).all()


def make_unreadable_table():
    amounts = [*map(str, range(59)), "<0.1"]
    return pd.DataFrame(
        {"amount": amounts, "x": np.arange(60.0), "weight": amounts[::-1]}
    )


@pytest.mark.parametrize(
    "estimator", [TableEncoder(), GRUIImputer(max_iter=1, hidden_size=4, ordered=False)]
)
def test_one_error_lists_all_unreadable_columns_and_its_remedy_works(estimator):
    X = make_unreadable_table()
    pattern = r"(?s)'amount'.*'<0.1'.*categorical_features.*'weight'.*'<0.1'"
    with pytest.raises(ValueError, match=pattern):
        estimator.fit(X)
    estimator.set_params(categorical_features=["amount", "weight"])
    assert len(estimator.fit_transform(X)) == len(X)


def test_one_error_lists_all_unreadable_columns_after_fit():
    X = make_unreadable_table()
    encoder = TableEncoder().fit(X[1:-1])
    with pytest.raises(ValueError, match=r"(?s)2 columns.*'amount'.*'weight'"):
        encoder.transform(X)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_file_read_with_the_wrong_separator_raises(separator):
    text = pd.DataFrame({"a": [1, 2] * 9, "b": "x", "c": 3}).to_csv(
        sep=separator, index=False
    )
    with pytest.raises(ValueError, match="Read the file with the separator"):
        TableEncoder().fit(pd.read_csv(io.StringIO(text)))


def test_stray_dict_in_an_object_array_is_missing_with_a_warning():
    X = np.arange(40.0).astype(object)[:, None]
    X[3, 0] = {"a": 1}
    with pytest.warns(UserWarning, match="1 dict"):
        codes = TableEncoder(encoding="ordinal").fit_transform(X)
    assert np.flatnonzero(np.isnan(codes)).tolist() == [3]


@pytest.fixture
def german_locale(tmp_path, monkeypatch):
    command = ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"]
    if not shutil.which("localedef") or subprocess.run(command).returncode:
        pytest.skip("needs localedef and the source of the de_DE locale")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    previous_locale = locale.setlocale(locale.LC_TIME)
    locale.setlocale(locale.LC_TIME, "de_DE.UTF-8")
    yield
    locale.setlocale(locale.LC_TIME, previous_locale)


def test_english_names_are_read_and_written_in_another_locale(german_locale):
    texts = ["Tuesday, 05 March 2024 01:30 PM", "Sunday, 22 December 2024 12:05 AM"]
    dates = pd.DatetimeIndex(
        [datetime.datetime(2024, 3, 5, 13, 30), "2024-12-22 00:05"]
    )
    encoder, X = fit_encoder(texts)
    assert_array_equal(encoder.transform(X)[:, 0], [date.timestamp() for date in dates])
    assert write_dates(dates, encoder.formats_[0]["pattern"]) == texts
