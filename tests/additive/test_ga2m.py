import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pygam import LinearGAM, LogisticGAM
from scipy.special import expit, softmax

from skdigest import GA2MClassifier, GA2MRegressor
from skdigest.additive._fit import bags


def make_uniform_data(n_rows, n_columns, seed=0):
    """Return a generator for the target's noise, and X."""
    rng = np.random.default_rng(seed)
    return rng, rng.uniform(-1, 1, size=(n_rows, n_columns))


def compute_rmse(predicted, expected):
    return np.sqrt(np.mean((predicted - expected) ** 2))


def test_each_true_term_is_recovered():
    rng, X = make_uniform_data(6000, 5)
    true_terms = {
        "x0": np.sin(np.pi * X[:, 0]),
        "x1": np.sign(X[:, 1]),
        "x2 & x3": 2 * X[:, 2] * X[:, 3],
    }
    y = 3 + sum(true_terms.values()) + 0.3 * rng.normal(size=len(X))
    model = GA2MRegressor(random_state=0).fit(X, y)
    assert model.pair_ranking_[0][:2] == ("x2", "x3")
    assert model.intercept_ == pytest.approx(y.mean(), abs=0.01)
    for name, contributions in zip(
        model.term_names_, model.contributions(X).T, strict=True
    ):
        assert compute_rmse(contributions, true_terms.get(name, 0)) < 0.15, name


def test_multiclass_probabilities_include_a_pair():
    rng, X = make_uniform_data(6000, 3)
    expected = softmax(
        3 * np.column_stack([X[:, 0] * X[:, 1], X[:, 2], 0 * X[:, 0]]), axis=1
    )
    y = (rng.random((len(X), 1)) > expected.cumsum(axis=1)).sum(axis=1)
    model = GA2MClassifier(interactions=1, random_state=0).fit(X, y)
    assert model.term_names_[3:] == ["x0 & x1"]
    assert np.abs(model.predict_proba(X) - expected).mean() < 0.04


def test_pure_interaction_is_detected_in_wide_table():
    rng, X = make_uniform_data(1500, 120)
    y = np.sign(X[:, 17] * X[:, 101]) + X[:, 3] + 0.3 * rng.normal(size=len(X))
    model = GA2MRegressor(interactions=1, max_bins=32, max_iter=5, random_state=0)
    model.fit(X, y)
    assert model.term_names_[-1] == "x17 & x101"


@pytest.mark.parametrize("n_classes", [3, 7])
def test_pair_that_separates_two_of_many_classes_is_detected_in_wide_table(n_classes):
    rng, X = make_uniform_data(2500, 70)
    y = rng.integers(n_classes, size=len(X))
    y = np.where(np.isin(y, [0, 2]), 2 * (X[:, 17] * X[:, 60] > 0), y)
    model = GA2MClassifier(interactions=1, max_bins=16, max_iter=5, random_state=0)
    model.fit(X, y)
    assert model.term_names_[-1] == "x17 & x60"


@pytest.mark.parametrize("n_pairs", [0, 1, 4, 99])
def test_integer_interactions_sets_the_pair_count(n_pairs):
    rng, X = make_uniform_data(400, 5)
    model = GA2MRegressor(interactions=n_pairs, random_state=0).fit(
        X, X[:, 0] + rng.normal(size=400)
    )
    assert len(model.term_names_) == 5 + min(n_pairs, 10)


def test_interactions_accepts_pairs_by_name_or_index():
    X = pd.DataFrame(make_uniform_data(200, 3)[1], columns=list("abc"))
    model = GA2MRegressor(interactions=[("c", "a"), (1, "c"), (0, 2)]).fit(X, X["a"])
    assert model.term_names_ == ["a", "b", "c", "a & c", "b & c"]
    for pairs in ([("a", "a")], [("a", "b", "c")], [("a", "z")]):
        with pytest.raises(ValueError, match="interactions"):
            GA2MRegressor(interactions=pairs).fit(X, X["a"])


def test_missing_values_have_a_separate_effect():
    rng, X = make_uniform_data(2000, 1)
    is_missing = rng.random(2000) < 0.1
    y = np.where(is_missing, 5, X[:, 0]) + 0.1 * rng.normal(size=2000)
    model = GA2MRegressor(random_state=0).fit(
        np.where(is_missing[:, None], np.nan, X), y
    )
    assert_allclose(model.predict([[np.nan], [-0.9], [0.9]]), [5, -0.9, 0.9], atol=0.1)


def test_unseen_missing_values_and_categories_contribute_zero():
    X = pd.DataFrame({"x": np.arange(200.0), "c": list("ab") * 100})
    y = X["x"] * np.where(X["c"] == "a", 1, 3)
    model = GA2MRegressor(interactions=1, random_state=0).fit(X, y)
    assert_array_equal(
        model.contributions(pd.DataFrame({"x": [np.nan], "c": ["z"]})), 0
    )


@pytest.mark.parametrize("n_levels", [300, 1500, 6000])
def test_uninformative_category_does_not_overfit(n_levels):
    rng, x = make_uniform_data(6000, 1)
    X = pd.DataFrame(
        {"x": x[:, 0], "id": (rng.permutation(6000) % n_levels).astype(str)}
    )
    X["id"] = "id" + X["id"]
    expected = expit(2 * X["x"])
    model = GA2MClassifier(random_state=0).fit(X, rng.random(6000) < expected)
    assert compute_rmse(model.predict_proba(X)[:, 1], expected) < 0.035


def test_high_cardinality_effects_are_shrunk_near_optimally():
    rng = np.random.default_rng(0)
    level = np.arange(10_000) % 2000
    effect = rng.normal(size=2000)
    y = effect[level] + 2 * rng.normal(size=10_000)
    model = GA2MRegressor(categorical_features=[0], random_state=0).fit(
        level[:, None], y
    )
    posterior_error = np.sqrt(1 / (1 + 5 / 4))
    assert (
        compute_rmse(model.predict(level[:, None]), effect[level])
        < 1.05 * posterior_error
    )


def test_requested_pairs_do_not_overfit_noise():
    """Early stopping on the rows that selected the pairs would overfit."""
    variances = []
    for seed in range(4):
        rng, X = make_uniform_data(160, 40, seed)
        model = GA2MRegressor(interactions=5, random_state=0).fit(
            X, rng.normal(size=160)
        )
        variances.append(model.predict(make_uniform_data(1000, 40, 9)[1]).var())
    assert np.mean(variances) < 0.05


def test_zero_weight_equals_dropping_the_row():
    rng, x = make_uniform_data(500, 2)
    X = pd.DataFrame(x, columns=["x", "y"]).assign(c=rng.choice(list("abc"), 500))
    y = np.digitize(x[:, 0] * x[:, 1], [-0.1, 0.1])
    weights = rng.integers(3, size=500)
    X.loc[weights == 0, ["x", "c"]] = [99.0, "z"]
    y[weights == 0] = 7
    has_weight = weights > 0
    weighted = GA2MClassifier(random_state=0).fit(X, y, weights)
    dropped = GA2MClassifier(random_state=0).fit(
        X[has_weight], y[has_weight], weights[has_weight]
    )
    assert_array_equal(weighted.predict_proba(X), dropped.predict_proba(X))


def test_survey_weights_are_not_treated_as_counts():
    rng, X = make_uniform_data(400, 3)
    X = X.round()
    y = rng.integers(2, size=400)
    weights = rng.integers(900, 1100, 400)
    with pytest.warns(UserWarning, match="summarized=False"):
        unscaled = GA2MClassifier(random_state=0).fit(X, y, weights)
    scaled = GA2MClassifier(random_state=0).fit(X, y, weights / 1024)
    assert_allclose(unscaled.predict_proba(X), scaled.predict_proba(X))


def test_weights_give_weighted_means():
    X = np.repeat([[0], [1]], 400, axis=0)
    y = np.tile([0.0, 1.0], 400)
    weights = np.where(X[:, 0] == y, 3, 1)
    model = GA2MRegressor(random_state=0).fit(X, y, weights)
    assert_allclose(model.predict([[0], [1]]), [0.25, 0.75], atol=0.02)


@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from([None, 0.6]), st.booleans())
def test_monotonic_constraints_hold_for_the_whole_model(seed, smoothness, classify):
    rng, X = make_uniform_data(600, 4, seed)
    X[:, 1] += X[:, 0]
    X[:, 3] = rng.integers(3, size=600)
    y = (
        np.sin(5 * X[:, 0]) * X[:, 2]
        + X[:, 0] * X[:, 1]
        + X[:, 0] * (X[:, 3] - 1)
        - X[:, 1]
    )
    X[::15, 2] = np.nan
    X[3::15, 0] = np.nan
    estimator_class = GA2MClassifier if classify else GA2MRegressor
    model = estimator_class(
        monotonic_cst={0: 1, 1: -1},
        interactions=6,
        smoothness=smoothness,
        categorical_features=[3],
        random_state=0,
    ).fit(X, y > 0 if classify else y)
    base_rows = np.vstack([X[:40], [[0, 0, 9, 9], [np.nan] * 4]])
    for feature, sign in [(0, 1), (1, -1)]:
        sweeps = np.repeat(base_rows, 200, axis=0)
        sweeps[:, feature] = np.tile(np.linspace(-3, 3, 200), len(base_rows))
        assert (
            sign * np.diff(model.raw_score(sweeps).reshape(-1, 200)) >= -1e-12
        ).all()
        assert (sign * np.diff(model.term_scores_[feature][1:]) >= -1e-12).all()


def test_true_constraint_preserves_accuracy():
    rng, X = make_uniform_data(3000, 2)
    expected = expit(4 * X[:, 0]) * (2 + X[:, 1])
    y = expected + 0.3 * rng.normal(size=3000)
    unconstrained = GA2MRegressor(random_state=0).fit(X, y)
    constrained = GA2MRegressor(monotonic_cst=[1, 1], random_state=0).fit(X, y)
    baseline_error = compute_rmse(unconstrained.predict(X), expected)
    assert compute_rmse(constrained.predict(X), expected) < 1.15 * baseline_error


def test_invalid_constraints_raise_value_error():
    X = pd.DataFrame({"x": np.arange(30), "c": list("abc") * 10})
    with pytest.raises(ValueError, match="column 'c', whose categories have no order"):
        GA2MRegressor(monotonic_cst={"c": 1}).fit(X, X["x"])
    with pytest.raises(ValueError, match="more than two classes"):
        GA2MClassifier(monotonic_cst={"x": 1}).fit(X, X["c"])
    with pytest.raises(ValueError, match="1 entries for 2 columns"):
        GA2MRegressor(smoothness=[1]).fit(X, X["x"])


@pytest.mark.parametrize("strength", [0.6, 100.0])
def test_smooth_curves_match_pygam(strength):
    rng, X = make_uniform_data(1000, 2)
    signal = np.sin(4 * X[:, 0]) + X[:, 1] ** 2
    y = signal + 0.05 * rng.normal(size=1000)
    labels = rng.random(1000) < expit(2 * signal)
    model = GA2MRegressor(smoothness=strength, random_state=0).fit(X, y)
    assert (
        compute_rmse(model.predict(X), LinearGAM(lam=strength).fit(X, y).predict(X))
        < 0.003
    )
    model = GA2MClassifier(smoothness=strength, random_state=0).fit(X, labels)
    reference = LogisticGAM(lam=strength).fit(X, labels)
    # Early stopping ends a little short of pyGAM's optimum.
    assert (
        compute_rmse(model.predict_proba(X)[:, 1], reference.predict_proba(X)) < 0.025
    )


def test_smoothness_is_per_feature_and_converges_to_a_line():
    _, X = make_uniform_data(1000, 2)
    y = np.sign(X).sum(axis=1)
    model = GA2MRegressor(smoothness={0: 1e30}, random_state=0).fit(X, y)
    line, step = model.contributions(X).T
    assert np.corrcoef(line, X[:, 0])[0, 1] > 0.9999
    assert np.corrcoef(step, np.sign(X[:, 1]))[0, 1] > 0.99


def test_threads_do_not_change_the_model(monkeypatch):
    monkeypatch.setattr(bags, "BLOCK_ROWS", 200)
    rng, X = make_uniform_data(2000, 3)
    y = np.digitize(X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=2000), [-0.2, 0.2])
    serial = GA2MClassifier(n_jobs=1, random_state=0).fit(X, y)
    threaded = GA2MClassifier(n_jobs=3, random_state=0).fit(X, y)
    assert_array_equal(serial.predict_proba(X), threaded.predict_proba(X))
    assert serial.score(X, y) > 0.8
