"""SQL reads a cell as ``predict`` does, or gives NULL or the unseen level's score."""

import json
import sqlite3
from contextlib import closing
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdigest import GA2M, GA2MRegressor
from tests.additive.test_export import ENGINES, evaluate_sql


@cache
def get_template():
    X = pd.DataFrame({"c": [0.0, 1.0] * 20})
    return GA2MRegressor(random_state=0).fit(X, X["c"] * 1.5).to_json()


def make_bin_model(edges, kind, column_format, categories=None):
    """Return a model of the column "c" that predicts the index of its bin."""
    document = json.loads(get_template()) | {"intercept": 0, "intervals": None}
    document["features"][0].update(
        kind=kind, format=column_format, categories=categories, finite=[-1e7, 1e7]
    )
    ones = [1] * (len(edges) + 2)
    scores = list(range(len(ones)))
    document["terms"][0].update(
        edges=[list(edges)], scores=scores, errors=ones, weights=ones
    )
    return GA2M.from_json(json.dumps(document))


def predict_cells(estimator, cells):
    """Return the prediction of each cell alone; None for one that is rejected."""
    predictions = []
    for cell in cells:
        try:
            predictions.append(estimator.predict(pd.DataFrame({"c": [cell]}))[0])
        except ValueError:
            predictions.append(None)
    return predictions


def make_runner(engine):
    def run_sql(estimator, cells):
        table = pd.DataFrame({"c": pd.Series(cells, dtype=object)})
        return evaluate_sql(engine, estimator.to_sql(dialect=engine), table)

    return run_sql


LEVEL_PARTS = [
    *("a", "A", "á", "a\u0301", "Á", "ß", "ss", "SS", "ẞ", "i", "I", "İ", "\u0131"),
    *("k", "\u212a", "\u03c3", "ς", "Σ", "ﬁ", "fi", " ", "\xa0", "\t", "'", '"', "\\"),
    *("7", "0", ".", "e", "1", "true", "none", "None", "?"),
]
LEVEL = st.lists(st.sampled_from(LEVEL_PARTS), min_size=1, max_size=2).map("".join)
LEVELS = st.lists(LEVEL.filter(str.strip), min_size=2, max_size=12, unique=True)
CONFUSABLE_LEVELS = ["Gießen", "Giessen", "i", "\u0131", "a", "A", "á", "0", "7", "0.1"]


def check_levels(run_sql, levels):
    estimator = make_bin_model(np.arange(len(levels)) + 0.5, "category", {}, levels)
    variants = [*LEVEL_PARTS, "1e-6", "7.000001", "0.10000001", "", None]
    for level in levels:
        variants += [level.upper(), level.lower(), level.casefold(), f" {level} "]
    cells = levels + variants
    results = run_sql(estimator, cells)
    expected = estimator.predict(pd.DataFrame({"c": cells}))
    assert results[: len(levels)] == expected[: len(levels)].tolist()
    unseen_bin = len(levels) + 1
    for cell, result, expected_bin in zip(cells, results, expected, strict=True):
        assert result in (expected_bin, unseen_bin), cell


@ENGINES
@given(LEVELS)
@example(CONFUSABLE_LEVELS)
def test_sql_never_gives_the_score_of_another_level(engine, levels):
    check_levels(make_runner(engine), levels)


@pytest.mark.parametrize(
    ("dialect", "connect", "collation"),
    [
        (None, sqlite3.connect, "NOCASE"),
        (None, sqlite3.connect, "RTRIM"),
        (None, duckdb.connect, "NOCASE"),
        ("duckdb", duckdb.connect, "NOCASE.NOACCENT"),
    ],
)
def test_sql_ignores_the_collation_of_the_column(dialect, connect, collation):
    def run_sql(estimator, cells):
        with closing(connect(":memory:")) as connection:
            connection.execute(f"CREATE TABLE t (n INT, c TEXT COLLATE {collation})")
            connection.executemany("INSERT INTO t VALUES (?, ?)", [*enumerate(cells)])
            query = f"SELECT {estimator.to_sql(dialect=dialect)} FROM t ORDER BY n"
            return [value for (value,) in connection.execute(query).fetchall()]

    check_levels(run_sql, [*CONFUSABLE_LEVELS, "a ", "c"])


# A format, and texts that SQL must read.
NUMBER_FORMATS = [
    ({}, ["12", "1.200", "1,234,567", "-1 200", "1e3", "true"]),
    ({"decimal": "."}, ["1,200.5", "(30)", "12,34,567", "\u22124", "1'200"]),
    ({"decimal": ",", "suffix": " €"}, ["1.200,5 €", "1\xa0200", "€"]),
    ({"prefix": "$"}, ["$1,200", "-$5", "($1.5)", "$", "12"]),
    ({"suffix": " m"}, ["5 m", "1.5m", "m", "7"]),
    ({"suffix": "%", "decimal": "."}, ["13.5%", "0", "%"]),
    ({"suffix": " years"}, ["1 Year", "2 years", "years"]),
    ({"suffix": "h"}, ["9h", "h"]),
    ({"suffix": " s"}, ["9 s"]),
    ({"suffix": " m2"}, ["2 m²", "22 m2"]),
]
NUMERAL = st.tuples(
    st.sampled_from(["", "", "", "-", "+", "(", "$", "-$", "$ ", "e", "."]),
    st.sampled_from(["1", "12", "123", "1234", "0", ""]),
    st.lists(
        st.tuples(
            st.sampled_from(",,.. 'e-m"), st.sampled_from(["200", "200", "25", "5", ""])
        ).map("".join),
        max_size=3,
    ).map("".join),
    st.sampled_from(["", "", "", ")", " €", " m", "M", "ms", "mm", "%", " year", "h"]),
).map("".join)
INVALID_NUMERALS = [
    "1,200",
    "1.200 m",
    "1,5",
    "1 2",
    "0.5",
    "1h 25m",
    "5 mm",
    "1m2",
    "-e5",
]
MAGNITUDES = 1.001 * 1.5 ** np.arange(-8, 38)


def check_numerals(run_sql, column_format, readable_texts, texts):
    edges = [*-MAGNITUDES[::-1], *MAGNITUDES]
    estimator = make_bin_model(edges, "numeric text", column_format)
    cells = [*readable_texts, None, "N/A", *INVALID_NUMERALS, *texts]
    results = run_sql(estimator, cells)
    assert None not in results[: len(readable_texts) + 2]
    read_cells = {
        cell: result
        for cell, result in zip(cells, results, strict=True)
        if result is not None
    }
    expected = predict_cells(estimator, read_cells)
    assert read_cells == dict(zip(read_cells, expected, strict=True))


@ENGINES
@pytest.mark.parametrize(("column_format", "readable_texts"), NUMBER_FORMATS)
@settings(max_examples=2, phases=[Phase.generate])  # shrinking takes minutes
@given(texts=st.lists(NUMERAL, min_size=40, max_size=40, unique=True))
def test_sql_reads_numeric_text_like_predict_or_gives_null(
    engine, column_format, readable_texts, texts
):
    check_numerals(make_runner(engine), column_format, readable_texts, texts)


@ENGINES
def test_sql_of_older_formats_still_removes_any_separator(engine):
    estimator = make_bin_model([10, 1000], "numeric text", {"infers_from_batch": True})
    assert make_runner(engine)(estimator, ["1,200", "1,5", "2"]) == [3, 2, 1]


@ENGINES
def test_sql_gives_null_for_typed_numbers_in_a_column_of_percentages(engine):
    estimator = make_bin_model([10], "numeric text", {"suffix": "%"})
    table = pd.DataFrame({"c": [0.5, 0.0, np.nan]})
    assert evaluate_sql(engine, estimator.to_sql(), table) == [None, 1, 0]


def check_times(run_sql):
    estimator = make_bin_model(np.arange(0.25, 86400, 1799), "time", {})
    readable = ["18.00.00", "9.45.10", "9:05", "1:05 PM", "23:59:59.5", None]
    unreadable = ["18.00", "25.00.00", "12:345", "9:75", "1:05 m", "1:00:00.1.2", "9h"]
    expected = predict_cells(estimator, readable) + [None] * len(unreadable)
    assert run_sql(estimator, readable + unreadable) == expected


@ENGINES
def test_sql_reads_dotted_times_and_rejects_malformed_ones(engine):
    check_times(make_runner(engine))


@cache
def fit_offset_model(training_offsets):
    """Fit on text in the offsets of a named zone, or in the listed ones."""
    times = pd.date_range("2023-01-01", periods=900, freq="11h", tz="UTC")
    if isinstance(training_offsets, str):
        times = list(times.tz_convert(training_offsets))
    else:
        times = list(map(pd.Timestamp.tz_convert, times, training_offsets * 900))
    X = pd.DataFrame({"c": [time.isoformat() for time in times]})
    y = [time.hour + 5.0 * time.day_of_week + 3 * time.month for time in times]
    pairs = [("c (hour)", "c (weekday)")]
    return GA2MRegressor(interactions=pairs, random_state=0).fit(X, y)


TRAINING_OFFSETS = [("-05:00",), "America/New_York", ("+05:30", "-08:00")]


def check_offsets(run_sql, training_offsets):
    estimator = fit_offset_model(training_offsets)
    cells = [
        f"{day}T{time}{offset}"
        for day in ("2023-03-12", "2023-06-30")
        for time in ("00:10:00", "03:30:00", "23:45:00")
        for offset in ("-04:00", "+05:30", "+00:00", "-0800", "Z")
    ]
    cells += [None, "N/A"]
    expected = np.array(predict_cells(estimator, cells), float)
    assert np.isnan(expected).any() == (training_offsets == TRAINING_OFFSETS[-1])
    assert_allclose(np.array(run_sql(estimator, cells), float), expected)


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize("training_offsets", TRAINING_OFFSETS)
def test_sql_takes_local_time_from_the_offset_of_each_text(engine, training_offsets):
    check_offsets(make_runner(engine), training_offsets)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", [None, "duckdb"])
def test_duckdb_ignores_the_session_offset_of_a_zoned_type(dialect):
    X = pd.DataFrame({"c": pd.date_range("2023-06-01", periods=9, freq="5h", tz="UTC")})
    optional = fit_offset_model(TRAINING_OFFSETS[0])
    required = fit_offset_model(TRAINING_OFFSETS[-1])
    expressions = [model.to_sql(dialect=dialect) for model in (optional, required)]
    with duckdb.connect() as connection:
        connection.register("t", X).execute("SET TimeZone = 'Asia/Tokyo'")
        query = f"SELECT {', '.join(expressions)} FROM t ORDER BY c"
        results = np.array(connection.execute(query).fetchall(), float)
    assert_allclose(results[:, 0], optional.predict(X))
    assert np.isnan(results[:, 1]).all()
