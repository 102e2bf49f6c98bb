import pickle
import sqlite3

import dask
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import clone

from skdigest import GA2M, GA2MClassifier, GA2MRegressor
from skdigest.distributed import fit_partitions
from tests.distributed.frames import make_frame, make_table, split_table

N_ROWS = 20_000
SAMPLE_SIZE = 1000
X_TEST, TEST_SCORES = make_table(10_000, seed=1)


def fit_table(table, estimator=GA2MRegressor, arguments=None, **parameters):
    frame = split_table(table, 2) if isinstance(table, pd.DataFrame) else table
    model = estimator(random_state=0, **{"interactions": 0} | parameters)
    return fit_partitions(model, frame, "y", sample_size=SAMPLE_SIZE, **arguments or {})


def compute_excess_error(model, X=X_TEST, scores=TEST_SCORES):
    """Return the squared error of the raw score, as a fraction of a unit noise."""
    return np.mean((model.raw_score(X) - scores) ** 2)


@pytest.fixture(scope="module")
def table():
    X, scores = make_table(N_ROWS)
    return X.assign(y=scores + np.random.default_rng(5).normal(size=N_ROWS))


@pytest.fixture(scope="module")
def model(table):
    return fit_table(table)


def test_loss_is_that_of_all_rows_and_not_of_the_sample(table, model):
    in_memory = clone(model).fit(table.drop(columns="y"), table["y"])
    sample = table[: 4 * SAMPLE_SIZE]
    on_sample = clone(model).fit(sample.drop(columns="y"), sample["y"])
    assert compute_excess_error(model) < compute_excess_error(in_memory) + 0.005
    assert compute_excess_error(model) < compute_excess_error(on_sample) / 2
    assert vars(model).keys() == vars(in_memory).keys()
    errors = [np.median(m.term_table("shop")["error"]) for m in (model, in_memory)]
    assert errors[0] == pytest.approx(errors[1], rel=0.4)


def test_weights_and_mean_are_those_of_all_rows(table, model):
    shops = model.term_table("shop")
    weights = pd.Series(shops["weight"], shops["bin"])
    expected = table["shop"].value_counts()
    assert_array_equal(weights[expected.index], expected)
    predictions = model.predict(table.drop(columns="y"))
    assert predictions.mean() == pytest.approx(table["y"].mean())


def test_metrics_and_intervals_hold_on_new_rows(model):
    y = TEST_SCORES + np.random.default_rng(6).normal(size=len(X_TEST))
    rmse = model.compute_metrics(X_TEST, y)["figures"]["RMSE"]
    assert model.validation_["figures"]["RMSE"] == pytest.approx(rmse, rel=0.06)
    lower, upper = model.predict_interval(X_TEST).T
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.035)


def test_exports_give_the_same_predictions(model):
    X = X_TEST[:50]
    expected = model.predict(X)
    saved = skops.io.dumps(model)
    for restored in (
        pickle.loads(pickle.dumps(model)),
        skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)),
        GA2M.from_json(model.to_json()),
    ):
        assert_allclose(restored.predict(X), expected)
    assert b"dask" not in pickle.dumps(model)
    connection = sqlite3.connect(":memory:")
    X.to_sql("rows", connection)
    actual = connection.execute(f"SELECT {model.to_sql()} FROM rows").fetchall()
    connection.close()
    assert_allclose(np.ravel(actual), expected, atol=1e-9)
    assert set(model.reasons(X)["feature"]) == {"a", "b", "shop"}


@pytest.mark.slow
def test_result_is_independent_of_the_scheduler(table, model):
    with dask.config.set(scheduler="threads", num_workers=2):
        assert fit_table(table).to_json() == model.to_json()


def test_sorted_empty_and_differently_typed_partitions(table, model):
    table = table.sort_values("y")
    partitions = [
        table[:0],
        table[:5000].astype({"b": float, "shop": "category", "a": "Float64"}),
        pd.DataFrame(),
        table[5000:5001],
        table[5001:12_000].astype({"b": str, "shop": "string"}),
        table[12_000:].astype({"b": "Int8", "a": np.float32}),
    ]
    error = compute_excess_error(fit_table(make_frame(partitions)))
    assert error < compute_excess_error(model) + 0.005


@pytest.mark.slow
def test_classes_that_partitions_lack_and_a_class_of_three_rows():
    X, scores = make_table(N_ROWS)
    noise = np.random.default_rng(5).gumbel(size=(N_ROWS, 3))
    labels = (np.outer(scores, [-1, 0, 1]) + noise).argmax(axis=1)
    table = X.assign(y=np.array(["high", "low", "mid"], object)[labels])
    table.loc[:2, "y"] = "rare"
    model = fit_table(table.sort_values("y"), GA2MClassifier)
    assert model.classes_.tolist() == ["high", "low", "mid", "rare"]
    expected = softmax(np.outer(TEST_SCORES, [-1, 0, 1]), axis=1)
    assert np.abs(model.predict_proba(X_TEST)[:, :3] - expected).mean() < 0.025


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.slow
def test_rare_class_has_its_frequency_or_its_weight(class_weight):
    X, scores = make_table(N_ROWS)
    y = np.random.default_rng(5).random(N_ROWS) < expit(scores - 4)
    model = fit_table(X.assign(y=y), GA2MClassifier, class_weight=class_weight)
    probabilities = model.predict_proba(X)[:, 1]
    if class_weight is None:
        assert probabilities.mean() == pytest.approx(y.mean(), rel=0.02)
        accuracy = model.validation_["figures"]["accuracy"]
        assert accuracy == pytest.approx(1 - y.mean(), abs=0.01)
    else:
        balanced_mean = (probabilities[y].mean() + probabilities[~y].mean()) / 2
        assert balanced_mean == pytest.approx(0.5, abs=0.03)


def test_poisson_loss_with_exposure():
    X, scores = make_table(N_ROWS)
    rng = np.random.default_rng(5)
    X["years"] = rng.integers(4, size=N_ROWS)
    table = X.assign(y=rng.poisson(X["years"] * np.exp(scores)))
    model = fit_table(table, loss="poisson", exposure_column="years")
    assert compute_excess_error(model, X_TEST.assign(years=1)) < 0.006
    assert model.predict(X).sum() == pytest.approx(table["y"].sum())


@pytest.mark.slow
def test_quantile_loss_with_offset(table):
    offset = np.random.default_rng(7).normal(0, 5, N_ROWS)
    table = table.assign(base=offset, y=table["y"] + offset)
    model = fit_table(table, loss="quantile", quantile=0.84, offset_column="base")
    assert compute_excess_error(model, X_TEST.assign(base=0), TEST_SCORES + 1) < 0.04


@pytest.mark.slow
def test_constraints_splines_special_values_and_pairs(table):
    table = table.assign(y=table["y"] + 0.3 * (table["a"] > 0) * table["b"])
    table.loc[:99, ["b", "y"]] = [-9, 5.0]
    model = fit_table(
        table,
        monotonic_cst={"a": 1},
        special_values={"b": [-9]},
        smoothness={"b": 1e9},
        interactions=[("a", "b")],
    )
    assert model.monotonic_cst_ == {0: 1}
    grid = pd.DataFrame({"a": np.linspace(-3, 3, 200), "b": 4, "shop": "shop_0"})
    assert np.diff(model.predict(grid)).min() > -1e-6
    assert_allclose(np.diff(model.term_table("b")["score"][-6:], 2), 0, atol=1e-3)
    assert model.predict(table[:100].drop(columns="y")).mean() == pytest.approx(
        5, abs=0.5
    )
    pickle.loads(pickle.dumps(model))  # loading checks the constraint


@pytest.mark.slow
def test_weight_and_group_columns(table):
    is_valid = table.index >= N_ROWS // 2
    table = table.assign(
        y=table["y"].where(is_valid), weight=2.0 * is_valid, user=table.index // 4
    )
    model = fit_table(table, arguments={"sample_weight": "weight", "groups": "user"})
    assert model.feature_names_in_.tolist() == ["a", "b", "shop"]
    assert compute_excess_error(model) < 0.03
    assert model.term_weights_[0].sum() == N_ROWS


@pytest.mark.slow
def test_groups_keep_metrics_those_of_new_groups():
    rng = np.random.default_rng(0)
    users = rng.integers(200, size=N_ROWS)
    table = pd.DataFrame({"code": users, "user": users, "x": rng.normal(size=N_ROWS)})
    table["y"] = table["x"] + 2 * rng.normal(size=200)[users]
    model = fit_table(
        table, arguments={"groups": "user"}, categorical_features=["code"]
    )
    assert model.validation_["figures"]["RMSE"] > 1.5


@pytest.mark.slow
def test_extreme_targets_are_dropped(table, model):
    table = table.copy()
    table.loc[[5, 15_000], "y"] = 99_999
    with pytest.warns(UserWarning, match="2 of the rows were left out"):
        robust_model = fit_table(table)
    assert robust_model.dropped_rows_.tolist() == [5, 15_000]
    assert compute_excess_error(robust_model) < compute_excess_error(model) + 0.01


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.slow
def test_trend_of_a_table_in_date_order_continues(shuffle):
    X, scores = make_table(N_ROWS + 2000)
    days = np.arange(len(X)) // 100
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    scores = scores + days / 50
    table = X.assign(y=scores + np.random.default_rng(5).normal(size=len(X)))
    model = fit_table(table[:N_ROWS], shuffle=shuffle)
    assert compute_excess_error(model, X[N_ROWS:], scores[N_ROWS:]) < 0.04
    assert model.backtest_ is not None


@pytest.mark.slow
def test_text_column_gets_word_scores(table):
    rng = np.random.default_rng(7)
    words = rng.choice([f"word{index}" for index in range(30)], (8000, 5))
    table = table[:8000].assign(note=[" ".join(row) for row in words])
    has_word = (words == "word0").any(axis=1)
    table["y"] += 3 * has_word
    model = fit_table(table)
    contributions = model.feature_contributions(table.drop(columns="y"))[:, -1]
    effect = contributions[has_word].mean() - contributions[~has_word].mean()
    assert effect == pytest.approx(3, abs=0.5)
    assert model.validation_["figures"]["RMSE"] < 1.15


def test_small_table_equals_the_fit_in_memory(table):
    table = table[:300]
    model = fit_table(table)
    expected = clone(model).fit(table.drop(columns="y"), table["y"])
    assert_array_equal(model.predict(X_TEST), expected.predict(X_TEST))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("y", np.nan, "finite numbers in y"), ("weight", -1, "sample_weight names")],
)
@pytest.mark.slow
def test_one_invalid_cell_is_an_error(table, column, value, message):
    table = table.assign(weight=1.0)
    table.loc[777, column] = value
    with pytest.raises(ValueError, match=message):
        fit_table(table, arguments={"sample_weight": "weight"})
