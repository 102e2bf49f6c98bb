"""Term selection, bin merging, the linear part, and limits on the model's size."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV

from skdigest import GA2M, GA2MClassifier, GA2MRegressor
from skdigest.additive import ContributionDisplay, ShapeDisplay


def make_normal_frame(n_rows, names, seed=0):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.normal(size=(n_rows, len(names))), columns=list(names))


def list_nonzero_terms(model):
    terms = zip(model.term_names_, model.term_importances_, strict=True)
    return [name for name, importance in terms if importance]


@pytest.mark.parametrize("estimator_class", [GA2MClassifier, GA2MRegressor])
def test_uninformative_features_and_pairs_are_dropped(estimator_class):
    false_positives = []
    for seed in range(4):
        rng, X = make_normal_frame(3000, "abcdefgh", seed)
        X["h"] = rng.choice(list("uvwxyz"), 3000)
        y = np.sin(2 * X["a"]) + X["b"] * (1 + (X["c"] > 0)) + rng.logistic(size=3000)
        if estimator_class is GA2MClassifier:
            y = y > 0
        model = estimator_class(random_state=0).fit(X, y)
        assert {"a", "b", "b & c"} <= set(list_nonzero_terms(model))
        false_positives += set(list_nonzero_terms(model)) - {"a", "b", "c", "b & c"}
    assert len(false_positives) <= 7, false_positives  # of 20 features and 108 pairs


def test_plots_and_exports_omit_zero_terms():
    rng, X = make_normal_frame(2000, ["age", "noise"])
    model = GA2MRegressor(random_state=0).fit(X, X["age"] ** 2 + rng.normal(size=2000))
    assert model.term_names_ == ["age", "noise"]
    assert_array_equal(model.contributions(X)[:, 1], 0)
    assert "noise" not in model.to_sql()
    assert model.to_interpret().term_names_ == ["age"]
    assert len(json.loads(model.to_json())["terms"]) == 1
    assert_array_equal(
        GA2M.from_json(model.to_json()).contributions(X), model.contributions(X)
    )
    assert len(ShapeDisplay.from_estimator(model).axes_) == 1
    assert ContributionDisplay.from_estimator(model).labels_ == ["age"]
    assert len(ContributionDisplay.from_estimator(model, X[:1]).labels_) == 1


def test_intercept_only_model_predicts_and_exports():
    rng, X = make_normal_frame(500, "ab")
    y = rng.random(500) < 0.3
    model = GA2MClassifier(random_state=0).fit(X * 0, y)
    assert not list_nonzero_terms(model)
    assert_allclose(model.predict_proba(X)[:, 1], y.mean(), rtol=1e-4)
    assert_allclose(model.to_interpret().predict_proba(X), model.predict_proba(X))
    assert_array_equal(GA2M.from_json(model.to_json()).raw_score(X), model.raw_score(X))


def test_step_function_is_merged_into_few_bins():
    rng, X = make_normal_frame(5000, "a")
    y = 3 * (X["a"] > 0.3) + rng.normal(size=5000)
    model = GA2MRegressor(random_state=0).fit(X, y)
    assert len(model.term_edges_[0][0]) < 50
    predicted = model.predict(pd.DataFrame({"a": [-1, 0.28, 0.32, 1]}))
    assert_allclose(predicted, [0, 0, 3, 3], atol=0.4)


@pytest.mark.parametrize(
    ("max_terms", "expected"),
    [(1, {"a"}), (2, {"a", "b"}), (4, {"a", "b", "c", "b & c"})],
)
def test_max_terms_keeps_best_terms_without_near_duplicates(max_terms, expected):
    rng, X = make_normal_frame(3000, "abcde")
    X["copy"] = X["a"] + 0.15 * rng.normal(size=3000)
    y = 4 * X["a"] + 2 * X["b"] + X["c"] + X["b"] * X["c"] + 0.3 * X["d"]
    y += rng.normal(size=3000)
    model = GA2MRegressor(max_terms=max_terms, random_state=0).fit(X, y)
    assert set(model.term_names_) == expected


@pytest.mark.parametrize("required", ["a", "copy"])
def test_required_term_absorbs_effect_of_near_duplicate(required):
    rng, X = make_normal_frame(3000, "abc")
    X["copy"] = X["a"] + 0.05 * rng.normal(size=3000)
    y = 2 * X["a"] + rng.normal(size=3000)
    model = GA2MRegressor(required_terms=[required, "b & c"], random_state=0).fit(X, y)
    importances = dict(zip(model.term_names_, model.term_importances_, strict=True))
    assert importances[required] > 0.9 * (importances["a"] + importances["copy"])
    assert "b & c" in importances


def test_infeasible_required_terms_raise_value_error():
    X = make_normal_frame(50, "abc")[1]
    with pytest.raises(ValueError, match="max_terms is 2, but 3"):
        GA2MRegressor(max_terms=2, required_terms=[("a", "b")]).fit(X, X["a"])
    with pytest.raises(ValueError, match="required_terms names 'z'"):
        GA2MRegressor(required_terms=["z"]).fit(X, X["a"])


def test_integer_interactions_skips_near_duplicate_pairs():
    rng, X = make_normal_frame(3000, "abcd")
    X["a2"] = X["a"] + 0.05 * rng.normal(size=3000)
    X["b2"] = X["b"] + 0.05 * rng.normal(size=3000)
    y = 3 * X["a"] * X["b"] + X["c"] * X["d"] + rng.normal(size=3000)
    model = GA2MRegressor(interactions=2, random_state=0).fit(X, y)
    assert "c & d" in model.term_names_


def test_drop_feature_removes_its_pairs_and_calendar_terms():
    rng, X = make_normal_frame(2000, ["debt"])
    X["when"] = pd.date_range("2020", periods=2000, freq="5h")
    y = X["debt"] * (1 + (X["when"].dt.hour < 9)) + rng.normal(size=2000)
    model = GA2MRegressor(interactions=[("when (hour)", "debt")], random_state=0)
    model.fit(X, y)
    assert model.drop_feature("when").term_names_ == ["debt"]
    with pytest.warns(UserWarning, match="drop_feature"):
        model.drop_term("debt")
    with pytest.raises(ValueError, match="no feature 'age'"):
        model.drop_feature("age")


@pytest.mark.parametrize("n_rows", [100, 400])
def test_regressor_matches_ridge_on_collinear_columns(n_rows):
    rng = np.random.default_rng(0)
    deviations = rng.normal(size=(3000, 20))
    X = 10 * rng.normal(size=(3000, 1)) + deviations
    y = (
        deviations[:, :5].sum(axis=1)
        - deviations[:, 5:10].sum(axis=1)
        + rng.normal(size=3000)
    )

    def compute_test_error(model):
        model.fit(X[:n_rows], y[:n_rows])
        return np.std(model.predict(X[400:]) - y[400:])

    error = compute_test_error(GA2MRegressor(random_state=0))
    assert error < 1.1 * compute_test_error(RidgeCV())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_matches_logistic_regression_on_linear_logits(n_classes):
    rng, X = make_normal_frame(4000, "abcdefgh")
    logits = X.to_numpy() @ rng.normal(size=(8, n_classes))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    def compute_test_loss(model):
        probabilities = model.fit(X[:300], y[:300]).predict_proba(X)
        losses = -np.log(probabilities[np.arange(4000), y])
        return losses[300:].mean()

    loss = compute_test_loss(GA2MClassifier(random_state=0))
    assert loss < 1.07 * compute_test_loss(LogisticRegression())


@pytest.mark.parametrize("quantile", [0.01, 0.05, 0.95, 0.99])
def test_extreme_quantiles_have_nominal_coverage(quantile):
    rng, X = make_normal_frame(24_000, "abcde")
    y = np.sin(2 * X["a"]) + X["b"] + np.exp(X["c"] / 2) * rng.normal(size=len(X))
    model = GA2MRegressor("quantile", quantile=quantile, random_state=0)
    model.fit(X[:4000], y[:4000])
    coverage = np.mean(y[4000:] <= model.predict(X[4000:]))
    standard_error = np.sqrt(quantile * (1 - quantile) / 4000)
    assert coverage == pytest.approx(quantile, abs=3.5 * standard_error)


def test_rare_level_has_largest_standard_error():
    rng = np.random.default_rng(0)
    levels = np.array(["rare"] * 3 + list("abcd") * 700)
    y = rng.random(len(levels)) < expit(0.5 * (levels == "a") - 0.5 * (levels == "b"))
    model = GA2MClassifier(random_state=0).fit(levels[:, None], y)
    errors = model.term_table(0)["error"]
    assert errors[5] > 2 * errors[1:5].max()
