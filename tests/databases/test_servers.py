"""``to_sql`` in PostgreSQL and MariaDB, for ``make test-databases``."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

from skdigest import GA2MRegressor
from skdigest.additive._export.sql_dialects import DIALECTS
from tests.additive import test_sql_parsing as parsing
from tests.additive.conftest import model, new_rows  # noqa: F401
from tests.additive.test_export import CATEGORIES, FORMATTED_VALUES, evaluate_sql
from tests.inputs.test_formats import NUMBERS, make_clean_table

SQL_TYPES = {
    "postgresql": {
        "float32": "REAL",
        "f": "FLOAT8",
        "M": "TIMESTAMP",
        "zoned": "TIMESTAMPTZ",
    },
    "mariadb": {
        "float32": "FLOAT",
        "f": "DOUBLE",
        "M": "DATETIME(6)",
        "zoned": "TIMESTAMP(6) NULL",
    },
}


class Database:
    def __init__(self, dialect, connection):
        self.dialect = dialect
        self.cursor = connection.cursor()

    def evaluate_sql(self, expression, table, **types):
        """Load the table, with ``types`` overriding the SQL type of some columns."""
        sql_types = SQL_TYPES[self.dialect] | {"b": "BOOLEAN", "i": "BIGINT"}
        table = table.assign(n=range(len(table)))
        columns = []
        for name, dtype in table.dtypes.items():
            if hasattr(dtype, "tz"):
                zone = "UTC" if self.dialect == "postgresql" else None
                table[name] = table[name].dt.tz_convert(zone)
                sql_type = sql_types["zoned"]
            elif dtype.name in sql_types:
                sql_type = sql_types[dtype.name]
            else:
                sql_type = sql_types.get(dtype.kind, "TEXT")
            identifier = DIALECTS[self.dialect].quote_identifier(name)
            columns.append(f"{identifier} {types.get(name, sql_type)}")
        self.cursor.execute("DROP TABLE IF EXISTS t")
        self.cursor.execute(f"CREATE TABLE t ({', '.join(columns)})")
        rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
        placeholders = ", ".join(["%s"] * len(columns))
        self.cursor.executemany(f"INSERT INTO t VALUES ({placeholders})", rows)
        self.cursor.execute(f"SELECT {expression} FROM t ORDER BY n")
        return [value for (value,) in self.cursor.fetchall()]

    def predict(self, estimator, table, *arguments, **types):
        return self.evaluate_sql(
            estimator.to_sql(*arguments, dialect=self.dialect), table, **types
        )

    def predict_texts(self, estimator, cells):
        return self.predict(estimator, pd.DataFrame({"c": cells}))


@pytest.fixture(params=SQL_TYPES)
def database(request):
    return Database(request.param, request.getfixturevalue(request.param))


def test_sql_matches_predict_for_every_link(database, model, new_rows):  # noqa: F811
    result = database.predict(model, new_rows)
    if not is_classifier(model):
        assert_allclose(result, model.predict(new_rows), atol=1e-12)
        return
    assert result == model.predict(new_rows).tolist()
    result = database.predict(model, new_rows, "predict_proba", model.classes_[0], "t")
    assert_allclose(result, model.predict_proba(new_rows)[:, 0], atol=1e-12)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("format_number", [float, NUMBERS[4], NUMBERS[8], NUMBERS[-1]])
def test_sql_parses_units_times_and_calendar_parts(database, zone, format_number):
    table, y = make_clean_table(0)
    table = table.assign(
        amount=table["amount"].map(format_number, na_action="ignore"),
        when=table["when"].dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT"),
        flag=table["flag"].astype(float),
    )
    y += table["when"].dt.day_of_week.fillna(0) + table["when"].dt.month.fillna(0)
    estimator = GA2MRegressor(interactions=2, random_state=0).fit(table, y)
    X_new = table.assign(city=table["city"].str.upper() + " ")
    assert_allclose(
        database.predict(estimator, X_new, clock="TIME"),
        estimator.predict(X_new),
        atol=1e-9,
    )


@pytest.mark.parametrize("case", CATEGORIES)
def test_sql_matches_categories_of_any_type(database, case):
    X_train, X_database = (pd.DataFrame({"c": values}) for values in CATEGORIES[case])
    estimator = GA2MRegressor(categorical_features=["c"], random_state=0)
    estimator.fit(
        pd.concat([X_train] * 40), np.tile(10.0 * np.arange(len(X_train)), 40)
    )
    assert_allclose(database.predict(estimator, X_database), estimator.predict(X_train))


@pytest.mark.parametrize("texts", FORMATTED_VALUES)
def test_sql_parses_formatted_text(database, texts):
    X = pd.DataFrame({"c": texts * 30})
    estimator = GA2MRegressor(random_state=0).fit(X, [1.0, 2.0, 4.0] * 30)
    assert_allclose(database.predict(estimator, X), estimator.predict(X))
    assert database.predict(estimator, pd.DataFrame({"c": ["many"]})) == [None]


@pytest.mark.parametrize(
    "levels", [parsing.CONFUSABLE_LEVELS, parsing.LEVEL_PARTS[:19]]
)
def test_sql_never_gives_the_score_of_another_level(database, levels):
    parsing.check_levels(database.predict_texts, levels)


@pytest.mark.parametrize(("column_format", "texts"), parsing.NUMBER_FORMATS)
def test_sql_reads_numeric_text_or_gives_null(database, column_format, texts):
    parsing.check_numerals(database.predict_texts, column_format, texts, [])


def test_sql_reads_dotted_times_and_rejects_malformed_ones(database):
    parsing.check_times(database.predict_texts)


@pytest.mark.parametrize("training_offsets", parsing.TRAINING_OFFSETS)
def test_sql_takes_local_time_from_the_offset_of_each_text(database, training_offsets):
    parsing.check_offsets(database.predict_texts, training_offsets)


def test_sql_ignores_the_session_offset_of_a_zoned_type(database):
    X = pd.DataFrame({"c": pd.date_range("2023-06-01", periods=9, freq="5h", tz="UTC")})
    estimator = parsing.fit_offset_model(parsing.TRAINING_OFFSETS[0])
    assert_allclose(database.predict(estimator, X), estimator.predict(X))


def test_sql_supports_bin_edges_special_values_and_offset(database):
    X = pd.DataFrame({"a": [-999, 0.1, 0.2, 0.3, np.nan] * 40, "o": np.arange(200) / 7})
    estimator = GA2MRegressor(
        offset_column="o", bin_edges={"a": [0.1, 0.2]}, special_values=[-999]
    )
    estimator.fit(X, X["o"] + [7, 1, 2, 3, 5] * 40)
    assert_allclose(
        database.predict(estimator, X, a="DECIMAL(9, 3)"), estimator.predict(X)
    )
    assert database.predict(estimator, X[:1].assign(o=np.nan)) == [None]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("engine", [*SQL_TYPES, "sqlite", "duckdb"])
@pytest.mark.parametrize("values", [[1.0, 2.0], ["a", "b"]])
@pytest.mark.parametrize("column", ["c", "absent"])
def test_mismatched_dialect_never_returns_a_wrong_number(
    request, dialect, engine, values, column
):
    X = pd.DataFrame({"c": values * 30})
    estimator = GA2MRegressor(random_state=0).fit(X, [1.0, 5.0] * 30)
    expression = estimator.to_sql(dialect=dialect)
    table = X.set_axis([column], axis=1)
    run_query = partial(evaluate_sql, engine)
    if engine in SQL_TYPES:
        run_query = Database(engine, request.getfixturevalue(engine)).evaluate_sql
    try:
        result = run_query(expression, table)
    except Exception:  # each client has its own errors
        result = [None]
    if result[0] is not None or (dialect == engine and column == "c"):
        assert column == "c"
        assert_allclose(result, estimator.predict(X))
