import json
import sqlite3
import sys
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

from skdigest import GA2M, GA2MClassifier, GA2MRegressor


def evaluate_sql(engine, expression, table):
    table = table.assign(row_number=range(len(table)))
    query = f"SELECT {expression} FROM t ORDER BY row_number"
    connection = sqlite3.connect(":memory:") if engine == "sqlite" else duckdb.connect()
    with closing(connection):
        if engine == "sqlite":
            table.to_sql("t", connection, index=False)
        else:
            connection.register("t", table)
        return [value for (value,) in connection.execute(query).fetchall()]


ENGINES = pytest.mark.parametrize("engine", ["sqlite", "duckdb"])


@ENGINES
def test_sql_matches_predict(model, new_rows, engine):
    result = evaluate_sql(engine, model.to_sql(), new_rows)
    if not is_classifier(model):
        assert_allclose(result, model.predict(new_rows), atol=1e-12)
        return
    assert result == model.predict(new_rows).tolist()
    result = evaluate_sql(
        engine, model.to_sql("predict_proba", model.classes_[0]), new_rows
    )
    assert_allclose(result, model.predict_proba(new_rows)[:, 0], atol=1e-12)


TEXT = st.text(st.sampled_from("'\"`\\;-%?$[] \n\té日a"), min_size=1, max_size=5)


@ENGINES
@settings(max_examples=15)
@given(TEXT.filter(str.strip), st.lists(TEXT, min_size=3, max_size=3, unique=True))
def test_sql_escapes_column_names_and_levels(engine, name, levels):
    X = pd.DataFrame({name: levels * 20})
    model = GA2MRegressor(categorical_features=[0], random_state=0)
    model.fit(X, np.arange(60) % 3)
    result = evaluate_sql(engine, model.to_sql(table="t"), X)
    assert_allclose(result, model.predict(X), atol=1e-12)


@ENGINES
def test_sql_supports_more_terms_than_the_expression_depth_limit(engine):
    flags = np.random.default_rng(0).integers(2, size=(30, 1100))
    X = pd.DataFrame(flags).add_prefix("x")
    model = GA2MRegressor(interactions=0, max_iter=1, random_state=0)
    model.fit(X, X["x0"] * 1.5)
    assert_allclose(
        evaluate_sql(engine, model.to_sql(), X), model.predict(X), atol=1e-12
    )


@ENGINES
def test_sql_parses_numeric_text(engine):
    X = pd.DataFrame({"amount": ["0", "1.5", " ", "N/A", None, "20"] * 20})
    model = GA2MRegressor(random_state=0).fit(X, [0, 1, 9, 9, 9, 2] * 20)
    assert_allclose(
        evaluate_sql(engine, model.to_sql(), X), model.predict(X), atol=1e-12
    )


def test_sqlite_raises_for_absent_column_when_table_is_given(model, new_rows):
    expression = model.to_sql(table="t")
    expected = evaluate_sql("sqlite", model.to_sql(), new_rows)
    assert evaluate_sql("sqlite", expression, new_rows) == expected
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        evaluate_sql("sqlite", expression, new_rows.drop(columns="code"))


def test_to_sql_rejects_unknown_method_and_duration_columns(model):
    with pytest.raises(ValueError, match="method must be one of"):
        model.to_sql("transform")
    durations = pd.DataFrame({"wait": pd.to_timedelta(np.arange(20), "D")})
    with pytest.raises(ValueError, match='"wait" holds durations'):
        GA2MRegressor().fit(durations, np.arange(20)).to_sql()


def test_json_round_trips_exactly(model, new_rows, training_rows):
    text = model.to_json()
    loaded = GA2M.from_json(text)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.to_json() == text
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.contributions(new_rows), model.contributions(new_rows))
    assert_array_equal(loaded.predict(new_rows), model.predict(new_rows), strict=True)
    assert loaded.to_sql() == model.to_sql()


FORMATTED_VALUES = [
    ["1 year", "2 years", "10 years"],
    ["1st", "2nd", "3rd"],
    ["12 m²", "30 m²", "45 m²"],
    ["9:05", "10:24", "23:00"],
    ["12:05 AM", "12:24 PM", "9:00 PM"],
]
DAYS = pd.to_datetime(["2024-01-01 00:00", "2024-01-02 12:30", "2024-02-29 00:00"])
# The training values, and the same values as a database stores them.
CATEGORIES = {
    "dates": (DAYS, DAYS),
    "float32": (np.float32([0.1, 0.2, 1234.567]),) * 2,
    "float32 in database": ([0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3])),
    "integers": ([7, 8, 10**9], [7.0, 8.0, 1e9]),
    "long ids": ([2**60, 2**60 + 1],) * 2,
    "postcodes": (["02139", "10001", "00501"],) * 2,
    "postcodes as numbers": (["02139", "10001", "00501"], [2139, 10001, 501]),
    "booleans": ([False, True],) * 2,
    "case and accents": (["a", "A", "\u00e1", "a "],) * 2,
    "upper case": (["Malm\u00f6", "Oslo"], ["MALM\u00d6", "oslo "]),
    "level equals column name": (["c", "d"],) * 2,
}


@ENGINES
@pytest.mark.parametrize("case", CATEGORIES)
def test_sql_matches_categories_of_any_type(engine, case):
    X_train, X_database = (pd.DataFrame({"c": values}) for values in CATEGORIES[case])
    model = GA2MRegressor(categorical_features=["c"], random_state=0)
    model.fit(pd.concat([X_train] * 40), np.tile(10.0 * np.arange(len(X_train)), 40))
    result = evaluate_sql(engine, model.to_sql(dialect=engine), X_database)
    assert_allclose(result, model.predict(X_train))


@pytest.mark.parametrize("values", [[1, 2], ["a", "b"], ["c", "d"], DAYS[:2]])
def test_sqlite_returns_null_or_raises_for_absent_column(values):
    X = pd.DataFrame({"c": list(values) * 30})
    expression = GA2MRegressor(random_state=0).fit(X, [0.0, 5.0] * 30).to_sql()
    try:
        result = evaluate_sql("sqlite", expression, X.add_prefix("other "))
    except sqlite3.OperationalError:
        result = [None]
    assert set(result) == {None}


@ENGINES
@pytest.mark.parametrize("texts", FORMATTED_VALUES)
def test_sql_parses_units_ordinals_and_times(engine, texts):
    X = pd.DataFrame({"c": texts * 30})
    model = GA2MRegressor(random_state=0).fit(X, [1.0, 2.0, 4.0] * 30)
    assert_allclose(evaluate_sql(engine, model.to_sql(), X), model.predict(X))


def test_sqlite_does_not_cast_text_to_zero():
    X = pd.DataFrame({"c": [0, 1, np.nan] * 30})
    model = GA2MRegressor(random_state=0).fit(X, [1.0, 2.0, 4.0] * 30)
    result = evaluate_sql(
        "sqlite", model.to_sql(), pd.DataFrame({"c": ["", "NA", "1", "abc"]})
    )
    assert result[:3] == pytest.approx([4, 4, 2], abs=0.05)
    assert result[3] is None


def test_from_json_does_not_truncate_class_labels():
    model = GA2MClassifier(max_iter=1).fit([[0], [1]] * 9, np.array(["no", "ok"] * 9))
    document = json.loads(model.to_json())
    renamed = GA2M.from_json(json.dumps(document | {"classes": ["never", "surely"]}))
    assert renamed.classes_.tolist() == ["never", "surely"]
    for change in (
        {"classes": ["no", "no"]},
        {"classes": [0.5, 1.5], "classes_dtype": "<i8"},
        {"loss": "poisson"},
    ):
        with pytest.raises(ValueError, match="damaged"):
            GA2M.from_json(json.dumps(document | change))


def test_json_preserves_non_string_keys_of_parameters():
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = GA2MClassifier(monotonic_cst={0: 1}, class_weight={True: 2}, random_state=0)
    loaded = GA2M.from_json(model.fit(X, X[:, 0] > 0).to_json())
    assert_array_equal(
        clone(loaded).fit(X, X[:, 0] > 0).raw_score(X), model.raw_score(X)
    )


CORRUPTIONS = {
    "JSON version 4": lambda d: d.update(version=4),
    "damaged.*same features": lambda d: d["terms"].append(d["terms"][0]),
    "damaged.*negative weight": lambda d: d["terms"][0]["weights"].__setitem__(1, -1),
    "damaged.*features .* not match": lambda d: d["features"][1].update(
        categories=[], counts=[]
    ),
    "damaged.*exposure": lambda d: d.update(exposure_feature=99),
    "not a GA2M": lambda d: d.pop("format"),
    "damaged.*terms": lambda d: d.pop("terms"),
    "damaged.*does not match": lambda d: d["terms"][0]["scores"].pop(),
    "damaged.*its edges": lambda d: d["terms"][0].update(features=[99]),
    "damaged.*intercept must be a number": lambda d: d.update(intercept=None),
    "damaged.*do not agree": lambda d: d.update(link="probit"),
}


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_from_json_rejects_inconsistent_documents(model, message):
    document = json.loads(model.to_json())
    CORRUPTIONS[message](document)
    with pytest.raises(ValueError, match=message):
        GA2M.from_json(json.dumps(document))


# interpret cannot plot multiclass pairs.
@pytest.mark.filterwarnings("ignore:Dropping term")
def test_to_interpret_matches_predictions_and_supports_explanations(model, new_rows):
    ebm = model.to_interpret()
    features = pd.DataFrame(model.feature_table(new_rows))
    if is_classifier(model):
        assert_allclose(
            ebm.predict_proba(features), model.predict_proba(new_rows), atol=1e-12
        )
        assert_array_equal(ebm.predict(features), model.predict(new_rows))
    else:
        exposure = new_rows["select"] if model.link_ == "log" else 1
        assert_allclose(
            ebm.predict(features) * exposure, model.predict(new_rows), atol=1e-12
        )
    is_nonzero = model.term_importances_ > 0
    assert_allclose(ebm.term_importances(), model.term_importances_[is_nonzero])
    explanation = ebm.explain_global()
    for index, feature_type in enumerate(explanation.feature_types):
        data = explanation.data(index)
        # The "names" of a continuous feature are its bin edges.
        n_names = len(data.get("names", data["scores"]))
        assert len(data["scores"]) == n_names - (feature_type == "continuous")
    local_names = ebm.explain_local(features[:1]).data(0)["names"]
    assert local_names == np.array(model.term_names_)[is_nonzero].tolist()


def test_import_error_names_the_missing_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "interpret.glassbox", None)
    with pytest.raises(ImportError, match="'interpret' extra"):
        model.to_interpret()


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1.0, 2.0], ["1+2", "1e", "e5", "1e1e1", "1.2.3", "2024-01-31"]),
        (DAYS[:2], ["2020-25-03", "2020-13-45", "2021-02-30", "0000-01-00"]),
    ],
)
def test_sqlite_returns_null_for_invalid_numbers_and_dates(values, texts):
    X = pd.DataFrame({"c": [*values] * 30})
    model = GA2MRegressor(random_state=0).fit(X, [0.0, 5.0] * 30)
    result = evaluate_sql("sqlite", model.to_sql(), pd.DataFrame({"c": texts}))
    assert set(result) == {None}


@pytest.mark.slow
def test_duckdb_dialect_matches_predict_and_preserves_row_order(model, training_rows):
    rows = pd.concat([training_rows] * 4)
    with duckdb.connect() as database:
        query = f"SELECT {model.to_sql(dialect='duckdb')} FROM t"
        result = np.ravel(database.register("t", rows).execute(query).fetchall())
    assert_matches = assert_array_equal if is_classifier(model) else assert_allclose
    assert_matches(result, model.predict(rows))
