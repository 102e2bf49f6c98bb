"""Tables written to CSV in many formats must read as the clean ones do."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import (
    FlowGMMClassifier,
    GA2MClassifier,
    GA2MRegressor,
    GRUIImputer,
    TableEncoder,
)
from tests.additive.test_export import ENGINES, evaluate_sql

N_ROWS = 300


def swap_separators(text):
    return text.translate(str.maketrans(",.", ".,"))


NUMBERS = [
    "{:.2f}".format,
    " {:+.2f} ".format,
    "{:.8e}".format,
    "{:,.2f}".format,
    "${:,.2f}".format,
    "{:.2f}%".format,
    "{:.2f} kg".format,
    "EUR {:.2f}".format,
    lambda x: swap_separators(f"{x:,.2f} €"),
    lambda x: swap_separators(f"{x:.2f}"),
    lambda x: f"{x:,.2f}".replace(",", "\xa0"),
    lambda x: f"{x:,.2f}".replace(",", "'"),
    lambda x: f"{x:.2f}".replace("-", "\u2212"),
    lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}",
]
DATES = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M",
    "%Y/%m/%d %H:%M:%S.%f",
    "%d.%m.%Y %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%b %d, %Y %H:%M",
    "%A, %d %B %Y %H:%M",
    "%d-%b-%y %H:%M",
]
TIMES = ["%H:%M", "%H:%M:%S", "%I:%M %p"]
WORDS = [str, str.upper, str.lower, " {} ".format]
FLAGS = [("False", "True"), ("false", "true"), ("FALSE", "TRUE"), ("0", "1")]
MISSING_MARKERS = [
    "",
    "NA",
    "N/A",
    "null",
    "NULL",
    "NaN",
    "None",
    "?",
    ".",
    "-",
    "#N/A",
]


def make_clean_table(seed):
    rng = np.random.default_rng(seed)
    minutes = pd.to_timedelta(rng.integers(0, 1_500_000, N_ROWS), "min")
    table = pd.DataFrame(
        {
            "amount": rng.uniform(-3000, 9000, N_ROWS).round(2),
            "when": pd.Timestamp("2021-01-01") + minutes,
            "clock": (pd.Timestamp(0) + rng.permutation(minutes)).astype("M8[us]"),
            "city": rng.choice(
                ["Oslo", "São Paulo", "Graz"], N_ROWS, p=[0.5, 0.3, 0.2]
            ),
            "flag": rng.random(N_ROWS) < 0.5,
        }
    )
    y = table["amount"] / 3000 + table["flag"] + (table["city"] == "Graz")
    y += (table["when"].dt.hour < 9) + table["clock"].dt.hour / 12
    table["clock"] = table["clock"].dt.time
    return table.mask(rng.random(table.shape) < 0.05), y


def round_trip_csv(draw, table):
    def draw_option(options):
        return draw(st.sampled_from(options))

    date_pattern = draw_option(DATES)
    time_pattern = draw_option(TIMES)
    flags = draw_option(FLAGS)
    writers = {
        "amount": draw_option(NUMBERS),
        "when": lambda value: value.strftime(date_pattern),
        "clock": lambda value: value.strftime(time_pattern),
        "city": draw_option(WORDS),
        "flag": lambda value: flags[int(value)],
    }
    cells = {}
    for name, write in writers.items():
        marker = draw_option(MISSING_MARKERS)
        cells[name] = [
            marker if pd.isna(value) else write(value) for value in table[name]
        ]
    file = io.BytesIO(pd.DataFrame(cells).to_csv(index=False).encode())
    if draw(st.booleans()):
        return pd.read_csv(file)
    return pl.read_csv(file, infer_schema_length=None)


@settings(max_examples=40)
@given(st.integers(0, 99), st.data())
def test_csv_round_trip_preserves_predictions(seed, data):
    table, y = make_clean_table(seed)
    training = round_trip_csv(data.draw, table)
    clean, formatted = (
        GA2MRegressor(max_iter=5, interactions=0, random_state=0).fit(X, y)
        for X in (table, training)
    )
    expected = clean.predict(table)
    assert_allclose(formatted.predict(training), expected, atol=1e-6)
    assert_allclose(formatted.predict(training[7:8]), expected[7:8], atol=1e-6)
    loaded = formatted.from_json(formatted.to_json())
    assert_allclose(loaded.predict(training), expected, atol=1e-6)


def encode_column(values, later=None):
    encoder = TableEncoder(encoding="ordinal").fit(pd.DataFrame({"c": values}))
    return encoder.transform(pd.DataFrame({"c": later or values})).ravel()


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (["1.234,5", "7,25"], ["1.500"], 1500),
        (["1,234.5", "7.25"], ["1.500"], 1.5),
        (["25/03/1970", "26/03/1970"], ["02/01/1970"], 86400),
        (["03/25/1970", "03/26/1970"], ["01/02/1970"], 86400),
        (["3 kg", "4 kg"], [3.5], 3.5),
        (["1970-01-01T00:00Z", "1970-01-02T00:00Z"], ["1970-01-01 02:00+01:00"], 3600),
        ([1.0, 3.0], [np.inf], 5),
    ],
)
def test_fitted_format_resolves_ambiguous_cells(first, later, expected):
    assert_array_equal(encode_column(first, later), [expected])


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["3 kg", "4 kg"], ["3 lb"]),
        (["3%", "4%"], [0.035]),
        (["$3", "$4"], ["£3"]),
        (["1,234.5", "7.25"], ["7,25"]),
        (["25/03/1970", "26/03/1970"], ["03/27/1970"]),
        ([datetime.time(3), datetime.time(4)], [3]),
    ],
)
def test_cell_that_contradicts_the_fitted_format_raises(first, later):
    with pytest.raises(ValueError, match="Column 'c'"):
        encode_column(first, later)


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize("number", [NUMBERS[4], NUMBERS[8], NUMBERS[-1]])
def test_sql_reads_cells_and_calendars_as_predict_does(engine, zone, number):
    table, y = make_clean_table(0)
    table = table.assign(
        amount=table["amount"].map(number, na_action="ignore"),
        when=table["when"].dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT"),
        clock=table["clock"].map(str, na_action="ignore"),
        flag=table["flag"].astype(float),
    )
    y += table["when"].dt.day_of_week.fillna(0) + table["when"].dt.month.fillna(0)
    model = GA2MRegressor(interactions=0, max_bins=32, random_state=0).fit(table, y)
    assert {"when (hour)", "when (weekday)", "when (season)"} <= set(model.term_names_)
    new = table.assign(
        city=table["city"].replace("Oslo", " OSLO"),
        flag=table["flag"].replace(1, np.inf),
    )
    assert_allclose(
        evaluate_sql(engine, model.to_sql(dialect=engine), new),
        model.predict(new),
        atol=1e-9,
    )
    unreadable = new.assign(when="Jan 05, 2020")
    assert evaluate_sql(engine, model.to_sql(), unreadable) == [None] * N_ROWS


def test_hour_is_local_to_the_training_time_zone():
    timestamps = pd.date_range("2021", periods=900, freq="13h", tz="America/New_York")
    X = pd.DataFrame({"when": timestamps})
    model = GA2MRegressor(max_iter=1).fit(X, np.arange(900.0))
    features = model.feature_table(X.assign(when=timestamps.tz_convert("Asia/Tokyo")))
    assert_array_equal(features["when (hour)"], timestamps.hour)
    assert_array_equal(features["when (weekday)"], timestamps.day_of_week)
    assert_array_equal(features["when (season)"], timestamps.day_of_year)


@pytest.mark.parametrize("library", [pd, pl])
def test_sampled_rows_have_the_training_formats(library):
    table, y = make_clean_table(0)
    table = table.assign(
        amount=table["amount"].map(NUMBERS[8], na_action="ignore"),
        when=table["when"].dt.strftime(DATES[6]),
        flag=table["flag"].astype(float),
        key=[f"k{i}" for i in range(N_ROWS)],
    )
    table = table if library is pd else pl.from_pandas(table)
    model = FlowGMMClassifier(max_iter=5, random_state=0).fit(table, y > y.median())
    sampled = model.sample(300)[0]
    assert list(sampled.dtypes) == list(table.dtypes)
    refitted_formats = TableEncoder().fit(sampled).formats_
    assert refitted_formats[:-1] == model.encoder_.formats_[:-1]


def test_imputer_accepts_a_time_column_as_text():
    timestamps = pd.date_range("2021", periods=60, freq="D")[::-1]
    table = pd.DataFrame({"t": timestamps, "x": np.sin(np.arange(60) / 5)})
    table.loc[::7, "x"] = np.nan
    imputer = GRUIImputer(time_column="t", max_iter=2, hidden_size=4, random_state=0)
    formatted = table.assign(t=timestamps.strftime("%d/%m/%Y"))
    assert_allclose(imputer.fit_transform(formatted), imputer.fit_transform(table))


def test_column_table_describes_each_format():
    table = make_clean_table(0)[0]
    table["amount"] = table["amount"].map(NUMBERS[8], na_action="ignore")
    summary = TableEncoder().fit(table).column_table()
    assert summary["read_as"].tolist() == [
        "numbers in €; decimal comma",
        "trend; with hour, weekday, season",
        "seconds since midnight",
        "3 categories",
        "numbers",
    ]


AMOUNTS = np.random.default_rng(0).uniform(-900, 9000, 60).round(2)
TIMESTAMPS = pd.date_range("2021-03-01 10:24:16", periods=60, freq="247h")


@pytest.mark.parametrize(
    "write",
    [
        *(
            template.format
            for template in ["RM{:.2f}", "kr {:.2f}", "{:.2f} l/100km", "${:.2f}/mo"]
        ),
        lambda x: f"$({-x:,.2f})" if x < 0 else f"${x:,.2f}",
        lambda x: f"({-x:.2f})%" if x < 0 else f"{x:.2f}%",
        lambda x: f"{-x:.2f}-" if x < 0 else f"{x:.2f}",
    ],
)
def test_uncommon_number_formats_are_parsed(write):
    assert_allclose(encode_column(list(map(write, AMOUNTS))), AMOUNTS)


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y%m%dT%H%M%S",
        "%d. %m. %Y %H:%M:%S",
        "%Y年%m月%d日 %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
    ],
)
def test_uncommon_date_formats_are_parsed(pattern):
    assert_array_equal(
        encode_column(list(TIMESTAMPS.strftime(pattern))),
        encode_column(list(TIMESTAMPS)),
    )


@pytest.mark.parametrize(
    "cells",
    [
        *map(
            TIMESTAMPS.strftime,
            ["%d%b%Y:%H:%M:%S", "%Y-%m-%d-%H.%M.%S", "%Y%m%d %H:%M"],
        ),
        *map(TIMESTAMPS.strftime, ["%a %d/%m/%Y", "%d-Okt-%Y"]),
        (TIMESTAMPS - pd.Timedelta(days=23_000)).strftime("%d-%b-%y"),
        [f"QAR {abs(x):.2f}" for x in AMOUNTS],
        [f"{abs(x) / 1000:.1f}/10" for x in AMOUNTS],
    ],
)
def test_unsupported_number_or_date_format_raises(cells):
    with pytest.raises(ValueError, match="Column 'c' looks like numbers or dates"):
        encode_column(list(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.224 kg", "2.789 kg", "850 kg"], [1224, 2789, 850]),
        (["1.459 €", "1.629 €", "2 €"], [1.459, 1.629, 2]),
        (["1,224", "850"], [1224, 850]),
        (["10 days", "1 day"], [10, 1]),
        (["3 PM", "12 AM"], [15 * 3600, 0]),
    ],
)
def test_fit_infers_the_format_from_the_column(cells, expected):
    assert_allclose(encode_column(cells), expected)


@pytest.mark.parametrize(
    ("first", "later"),
    [(["3G", "4G"], "WiFi"), (["W", "X"], "4"), (["1,000", "2,000"], "3,000")],
)
def test_low_cardinality_labels_accept_any_unseen_value(first, later):
    assert_array_equal(encode_column(first, [later]), [2])


@ENGINES
@pytest.mark.parametrize("common_value", [None, "moved"])
@pytest.mark.parametrize("template", ["C{}", "another reason given by customer {}"])
def test_recurring_value_among_identifiers_is_a_level(engine, template, common_value):
    is_unique = np.random.default_rng(0).random(600) < (0.95 if common_value else 0.3)
    X = pd.DataFrame(
        {
            "c": [
                template.format(i) if unique else common_value
                for i, unique in enumerate(is_unique)
            ]
        }
    )
    model = GA2MRegressor(text_features=None, random_state=0)
    model.fit(X[:400], 1.0 * is_unique[:400])
    assert_allclose(model.predict(X[400:]), is_unique[400:], atol=0.05)
    assert_allclose(evaluate_sql(engine, model.to_sql(), X), model.predict(X))
    assert len(model.encoder_.categories_[0]) <= 2


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("number", [NUMBERS[4], "{:.2f} m²".format])
def test_sql_can_be_nested_within_sqlite_parser_depth(n_classes, number):
    table, y = make_clean_table(0)
    table["amount"] = table["amount"].map(number, na_action="ignore")
    table["when"] = table["when"].dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")
    table = table[["amount", "when"]]
    model = GA2MClassifier(interactions=[("amount", "when (hour)")], random_state=0)
    model.fit(table, pd.qcut(y, n_classes, labels=False))
    expression = f"(SELECT ROUND({model.to_sql('predict_proba', 1)}, 9))"
    expected = model.predict_proba(table)[:, 1]
    assert_allclose(evaluate_sql("sqlite", expression, table), expected, atol=1e-8)
    assert (
        evaluate_sql("sqlite", model.to_sql(), table) == model.predict(table).tolist()
    )
