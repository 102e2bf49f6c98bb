"""Bin constraints, explanations, recalibration and reports of a GA2M."""

import json
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone, is_classifier

from skdigest import GA2M, GA2MClassifier, GA2MRegressor
from skdigest.additive import ShapeDisplay
from tests.additive.test_export import ENGINES, evaluate_sql

GRADES = ["low", "middle", "never seen", "high"]


def make_loan_data(n_rows, seed=0):
    """Return X, binary labels and their true log-odds."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "months": rng.uniform(0, 100, n_rows).round(),
            "grade": pd.Categorical(
                rng.choice(["low", "middle", "high"], n_rows, p=[0.2, 0.5, 0.3]),
                GRADES,
                ordered=True,
            ),
            "debt": rng.normal(size=n_rows),
        }
    )
    true_scores = -X["months"] / 40 + (X["age"] <= 25) + X["grade"].cat.codes / 2
    true_scores += X["debt"] * (0.5 + (X["age"] > 50))
    for code, effect, rows in (
        (-999, -2.5, slice(0, None, 10)),
        (-1, 0, slice(1, None, 10)),
    ):
        true_scores.iloc[rows] += effect + X["months"].iloc[rows] / 40
        X.loc[X.index[rows], "months"] = code
    return X, rng.random(n_rows) < expit(true_scores), true_scores.to_numpy()


@pytest.fixture(scope="module")
def credit_model():
    return GA2MClassifier(
        bin_edges={"age": [25, 35, 50, 99]},
        special_values={"months": [-999, -1, -5]},
        monotonic_cst={"months": -1, "grade": 1},
        interactions=[("age", "debt"), ("months", "grade")],
        random_state=0,
    ).fit(*make_loan_data(8000)[:2])


def test_bin_edges_are_the_only_cut_points(credit_model):
    for term in "age", "age & debt":
        age_edges = credit_model.term_edges_[credit_model.term_names_.index(term)][0]
        assert age_edges.tolist() == [25, 35, 50, 99]
    X, _, true_scores = make_loan_data(2000, 1)
    assert np.std(credit_model.raw_score(X) - true_scores) < 0.25


def test_special_values_have_bins_outside_the_constraint(credit_model):
    table = pd.DataFrame(credit_model.term_table("months")).set_index("bin")
    special_bins = ["-999 (special)", "-1 (special)", "-5 (special)"]
    assert table.loc[special_bins, "weight"].tolist() == [800, 800, 0]
    difference = table["score"]["-1 (special)"] - table["score"]["-999 (special)"]
    assert difference == pytest.approx(2.5, abs=0.5)
    assert table.loc[["(missing)", "-5 (special)"], "score"].tolist() == [0, 0]
    row = make_loan_data(20)[0][5:6]
    raw_scores = [
        credit_model.raw_score(row.assign(months=m))[0]
        for m in (-2000, -500, -3, 0, 50, 100)
    ]
    assert (np.diff(raw_scores) <= 1e-12).all()
    assert credit_model.feature_bounds_[1].tolist() == [0, 100]


def test_ordered_categorical_keeps_its_order_and_supports_constraints(credit_model):
    assert credit_model.term_table("grade")["bin"][1:-1].tolist() == GRADES
    ticks = (
        ShapeDisplay.from_estimator(credit_model, "grade").axes_[0].get_yticklabels()
    )
    assert [tick.get_text() for tick in ticks] == ["high", "middle", "low"]
    X, y, _ = make_loan_data(2000)
    decreasing_model = GA2MClassifier(
        monotonic_cst={"grade": -1}, required_terms=["grade"]
    )
    decreasing_model.fit(X, y)
    raw_scores = [decreasing_model.raw_score(X.assign(grade=grade)) for grade in GRADES]
    assert (np.diff(raw_scores, axis=0) <= 1e-9).all()


@pytest.mark.parametrize(
    "loss",
    ["log_loss", "squared_error", "huber", "quantile", "poisson", "gamma", "tweedie"],
)
def test_offset_is_added_unchanged_to_the_raw_score(loss):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-1, 1, 4000)})
    X["prior"] = X["x"] + rng.normal(size=4000)
    true_scores = X["prior"] + (X["x"] > 0)
    y = true_scores + 0.5 * rng.normal(size=4000)
    if loss == "log_loss":
        y = rng.random(4000) < expit(true_scores)
    elif loss in ("poisson", "gamma", "tweedie"):
        y = rng.gamma(4, np.exp(true_scores) / 4)
    model = GA2M(loss, offset_column="prior", random_state=0).fit(X, y)
    assert model.term_names_ == ["x"]
    assert np.abs(model.raw_score(X) - true_scores).mean() < 0.15
    assert_allclose(
        model.feature_contributions(X).sum(axis=1) + model.intercept_,
        model.raw_score(X),
        atol=1e-12,
    )
    assert_allclose(
        evaluate_sql("sqlite", model.to_sql("raw_score"), X),
        model.raw_score(X),
        atol=1e-12,
    )
    assert_array_equal(GA2M.from_json(model.to_json()).raw_score(X), model.raw_score(X))
    with pytest.raises(ValueError, match="offset_column must hold a number"):
        model.predict(X.assign(prior=np.nan))


@ENGINES
def test_exports_match_a_model_with_edges_and_special_values(credit_model, engine):
    X = make_loan_data(300, 1)[0]
    assert_allclose(
        evaluate_sql(engine, credit_model.to_sql("raw_score"), X),
        credit_model.raw_score(X),
        atol=1e-12,
    )
    assert_array_equal(
        GA2M.from_json(credit_model.to_json()).points(X), credit_model.points(X)
    )
    assert_allclose(
        credit_model.to_interpret().decision_function(X),
        credit_model.raw_score(X),
        atol=1e-12,
    )


def test_feature_contributions_sum_to_the_raw_score(model, new_rows):
    values = model.feature_contributions(new_rows)
    assert values.shape[:2] == new_rows.shape
    assert_allclose(
        values.sum(axis=1) + model.intercept_, model.raw_score(new_rows), atol=1e-12
    )


def test_feature_contributions_split_pairs_equally_and_follow_set_output(credit_model):
    X = make_loan_data(20)[0].set_axis(range(5, 25))
    terms = pd.DataFrame(
        credit_model.contributions(X), X.index, credit_model.term_names_
    )
    frame_model = pickle.loads(pickle.dumps(credit_model)).set_output(
        transform="pandas"
    )
    result = frame_model.feature_contributions(X)
    pd.testing.assert_series_equal(
        result["debt"], (terms["debt"] + terms["age & debt"] / 2).rename("debt")
    )
    with config_context(transform_output="polars"):
        assert isinstance(credit_model.feature_contributions(X), pl.DataFrame)


def test_reasons_are_the_strongest_adverse_features_with_their_values(credit_model):
    X = make_loan_data(200, 1)[0]
    values = pd.DataFrame(credit_model.feature_contributions(X), columns=X.columns)
    for sign, adverse in (1, None), (-1, False):
        reasons = pd.DataFrame(credit_model.reasons(X, 2, adverse=adverse))
        for row in range(200):
            row_reasons = reasons[reasons["row"] == row]
            features = row_reasons["feature"]
            expected = (sign * values.loc[row]).nlargest(2)
            assert features.tolist() == expected[expected > 0].index.tolist()
            assert row_reasons["value"].tolist() == X.loc[row, features].tolist()


def look_up_entries(table, column, row):
    """Return each term's entry for a row, from a scorecard alone."""
    entries = []
    for term, cells in pd.DataFrame(table).groupby("term"):
        for name, suffix in zip(term.split(" & "), ["", "_2"], strict=False):
            if name not in row:  # the base entry
                continue
            value = row[name]
            if isinstance(value, str):
                cells = cells[cells["bin" + suffix] == value]
            else:
                cells = cells[cells["lower" + suffix] < value]
                cells = cells[value <= cells["upper" + suffix]]
        entries.append(cells[column].item())
    return np.array(entries)


def test_scorecard_points_sum_to_the_scaled_raw_score(credit_model):
    X = make_loan_data(30, 1)[0]
    table = credit_model.scorecard(500, 20, 40)
    exact = 500 + 40 * np.log2(np.exp(-credit_model.raw_score(X)) / 20)
    totals = [look_up_entries(table, "points", row).sum() for _, row in X.iterrows()]
    assert table["points"].dtype.kind == "i"
    assert_array_equal(totals, credit_model.points(X, 500, 20, 40))
    assert np.abs(totals - exact).max() <= (len(credit_model.term_names_) + 1) / 2 + 0.5


def test_relativities_multiply_to_the_prediction():
    X, _, true_scores = make_loan_data(3000)
    counts = np.random.default_rng(0).poisson(np.exp(true_scores / 2))
    model = GA2MRegressor("poisson", interactions=1, random_state=0).fit(X, counts)
    table = model.scorecard()
    products = [
        look_up_entries(table, "relativity", row).prod() for _, row in X[:30].iterrows()
    ]
    assert_allclose(products, model.predict(X[:30]))
    is_modal_grade = (table["term"] == "grade") & (table["bin"] == "middle")
    assert table["relativity"][is_modal_grade] == 1
    with pytest.raises(ValueError, match="Points are for two classes"):
        GA2MRegressor(max_iter=1).fit(X, true_scores).scorecard()


@pytest.mark.parametrize("source", ["a", "c"])
@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_intervals_cover_and_are_wider_where_errors_are_larger(loss, source):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(12_000, 3)), columns=list("abc"))
    y = 20 + 10 * X["a"] + X["b"] + (0.3 + 2 * X[source]) * rng.normal(size=len(X))
    model = GA2MRegressor(loss, random_state=0).fit(X[:4000], y[:4000])
    low, high = model.predict_interval(X[4000:]).T
    covered = (low <= y[4000:]) & (y[4000:] <= high)
    quartile = (4 * X[source][4000:]).astype(int)
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
    assert covered.groupby(quartile).mean().between(0.84, 0.96).all()
    with pytest.raises(ValueError, match="more than the 2,000 held-out errors"):
        model.predict_interval(X, 0.99999)
    with pytest.raises(ValueError, match="recalibrate"):
        model.drop_feature("a").predict_interval(X)
    recalibrated = model.drop_feature("a").recalibrate(X[:4000], y[:4000])
    low, high = recalibrated.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.02)


def test_recalibrate_reverts_a_common_scale_and_shift(credit_model):
    X, y, _ = make_loan_data(20_000, 2)
    halved = credit_model
    for name in credit_model.term_names_:
        halved = halved.scale_term(name, 0.5)
    restored = halved.recalibrate(X, y)
    assert restored.edits_[-1]["factor"] == pytest.approx(2, abs=0.15)
    assert restored.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=1e-5)
    assert_allclose(
        restored.validation_["observed"], restored.validation_["predicted"], atol=0.04
    )
    assert GA2M.from_json(restored.to_json()).edits_ == restored.edits_
    assert halved.recalibrate(X, y, scale=False).edits_[-1]["factor"] == 1
    assert credit_model.edits_ == []


@pytest.mark.filterwarnings("ignore:.*is at its limit")
def test_recalibrate_on_predictions_preserves_them(model, new_rows):
    y = model.predict(new_rows)
    recalibrated = model.recalibrate(new_rows, y)
    if is_classifier(model):
        assert np.mean(recalibrated.predict(new_rows) == y) > 0.95
    else:
        assert_allclose(recalibrated.predict(new_rows), y, rtol=1e-3, atol=1e-3)


def test_edit_removes_the_constraint_that_it_violates(credit_model):
    assert credit_model.scale_term("months", 2).monotonic_cst_ == {1: -1, 2: 1}
    negated = credit_model.scale_term("months", -1)
    assert negated.monotonic_cst_ == {2: 1}
    assert clone(negated).monotonic_cst == {"grade": 1}
    assert negated.edits_[0]["broke_monotonic"] == ["months"]
    assert "never rises" not in negated.to_html()
    document = json.loads(negated.to_json()) | {"monotonic": [[1, -1]]}
    with pytest.raises(ValueError, match="break a monotonic"):
        GA2M.from_json(json.dumps(document))


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_report_is_self_contained_and_escapes_names(n_classes):
    names = ['<script>alert("a")</script>', '"><iframe>']
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {names[0]: rng.normal(size=400), names[1]: ["<video>", "&amp;"] * 200}
    )
    y = X[names[0]] * np.tile([1, 3], 200) + np.tile([-0.5, 3], 200)
    class_indices = np.digitize(y, [0, 2][: n_classes - 1])
    labels = np.array(["<audio>", "<u>", "<i>"])[class_indices]
    model = GA2M(interactions=1, random_state=0).fit(X, labels if n_classes else y)
    page = ParsedPage(
        model.scale_term(0, 1).to_html(title="<marquee>") + model.to_html()
    )
    notebook = ParsedPage(
        model._repr_mimebundle_()["text/html"].rpartition("</script>")[2]
    )
    unescaped_tags = {"script", "iframe", "video", "audio", "u", "i", "marquee"}
    for document in page, notebook:
        assert unescaped_tags.isdisjoint(document.tags)
        assert all(name in document.text for name in names)
    assert len(page.links) >= 5
    assert all(link.startswith("data:") for link in page.links)
    assert all(text in page.text for text in ("&amp;", "Calibration", "scale_term"))


def test_interpret_can_edit_the_exported_model():
    X, y, _ = make_loan_data(1500)
    X = X.drop(columns="months")
    model = GA2MClassifier(interactions=1, random_state=0).fit(X, y)
    ebm = model.to_interpret()
    terms = model.contributions(X)
    assert_allclose(
        ebm.copy().scale("debt", 2).decision_function(X),
        model.scale_term("debt", 2).raw_score(X),
    )
    reduced = ebm.copy().remove_terms([model.term_names_[-1]])
    assert_allclose(reduced.decision_function(X), model.raw_score(X) - terms[:, -1])
    assert (np.diff(ebm.monotonize("debt", True).term_scores_[2][1:-1]) >= 0).all()
    assert np.isfinite(ebm.decision_function(X)).all()


@pytest.mark.parametrize("edges", [None, [25, 35, 50, 90], [17, 25, 35, 50]])
@pytest.mark.parametrize("seed", range(3))
def test_monotonic_pairs_are_compact_and_extrapolate_monotonically(edges, seed):
    X, y, _ = make_loan_data(3000, seed)
    X["age"] += np.random.default_rng(0).random(3000)
    model = GA2MClassifier(
        bin_edges=None if edges is None else {"age": edges},
        monotonic_cst={"age": -1, "debt": 1, "grade": 1},
        interactions=[("age", "debt"), ("age", "grade")],
        random_state=0,
    ).fit(X, y)
    assert sum(scores.size for scores in model.term_scores_) < 1200
    assert len(pickle.loads(pickle.dumps(model)).monotonic_cst_) == 3
    for row in X[:1].assign(grade="typo"), X[:1].assign(debt=np.nan), X[1:2]:
        raw_scores = model.raw_score(
            pd.concat([row] * 300).assign(age=np.linspace(0, 120, 300))
        )
        assert (np.diff(raw_scores) <= 1e-9).all()
    assert model.contributions(X[:1].assign(grade="typo"))[0, 2] == 0


def test_special_value_matches_its_float32_rounding():
    X = np.tile([-999.9, 0, 1, 2], 50)[:, None]
    model = GA2MRegressor(special_values=[-999.9], monotonic_cst=[1], random_state=0)
    model.fit(X.astype(np.float32), np.tile([9.0, 0, 1, 2], 50))
    assert_allclose(model.predict(X[:4]), [9, 0, 1, 2], atol=0.1)


def test_dropped_feature_does_not_affect_interval_width():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=2000), "sex": ["f", "m"] * 1000})
    y = X["x"] + rng.normal(size=2000) * np.tile([1, 3], 1000)
    model = GA2MRegressor(random_state=0).fit(X, y)
    model = model.drop_feature("sex").recalibrate(X, y)
    assert_array_equal(
        model.predict_interval(X.assign(sex="f")),
        model.predict_interval(X.assign(sex="m")),
    )
    with pytest.warns(UserWarning, match="at its limit"):
        model.recalibrate(X, -y)
