"""GA2MSurvival against scikit-survival, brute force and planted hazards."""

import json
import sqlite3

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from skdigest import GA2M, GA2MSurvival
from skdigest.additive import ShapeDisplay
from skdigest.additive._losses import CoxLoss
from skdigest.additive._survival.hazard import MAX_EVENT_TIMES, encode_outcomes
from skdigest.additive._survival.likelihood import RiskSets
from skdigest.additive._survival.statistics import (
    compute_brier_score,
    compute_concordance,
    estimate_kaplan_meier,
)

TIMES = np.array([0.3, 0.6, 1.0])


def make_outcomes(events, durations):
    return Surv.from_arrays(events, durations, "event", "duration")


def simulate_outcomes(log_hazards, seed=0, censoring_times=None):
    """Draw from the cumulative hazard t² · exp(log_hazards), with censoring."""
    rng = np.random.default_rng([seed, 1])
    event_times = np.sqrt(rng.exponential(np.exp(-np.asarray(log_hazards))))
    if censoring_times is None:
        censoring_times = rng.uniform(0, 3, len(event_times))
    return make_outcomes(
        event_times <= censoring_times, np.minimum(event_times, censoring_times)
    )


def make_planted_data(n_rows, seed):
    """Return X, y and the log hazard: two curves, a category, a pair and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 4)), columns=[*"abc", "noise"])
    X["site"] = rng.choice(["north", "south"], n_rows)
    log_hazards = np.sin(2 * X["a"]) + X["b"] ** 2 / 2 - 0.7 * (X["site"] == "north")
    log_hazards += 0.6 * np.sign(X["b"] * X["c"])
    return X, simulate_outcomes(log_hazards, seed), log_hazards.to_numpy()


def make_tied_rows(seed, n_rows=40):
    """Return outcomes, scores and weights, with ties in the times and the scores."""
    rng = np.random.default_rng(seed)
    events = (rng.random(n_rows) < 0.6) | (np.arange(n_rows) == 0)
    outcomes = make_outcomes(events, rng.integers(8, size=n_rows))
    return outcomes, rng.integers(6, size=n_rows) / 6, rng.integers(1, 4, n_rows)


def fit_model(X, y, **parameters):
    return GA2MSurvival(random_state=0, **parameters).fit(X, y)


def compute_slope(predictions, truth):
    return np.polyfit(truth, predictions, 1)[0]


X, Y, _ = make_planted_data(4000, seed=0)
X_TEST, Y_TEST, TEST_LOG_HAZARDS = make_planted_data(2000, seed=1)


@pytest.fixture(scope="module")
def model():
    return fit_model(X, Y, horizon=0.6)


# The estimators and the loss


@given(st.integers(0, 999))
def test_statistics_equal_scikit_survival_on_repeated_rows(seed):
    outcomes, scores, weights = make_tied_rows(seed)
    repeated = outcomes.repeat(weights)
    columns = repeated["event"], repeated["duration"]
    expected = metrics.concordance_index_censored(*columns, scores.repeat(weights))[0]
    assert compute_concordance(outcomes, scores, weights) == pytest.approx(expected)
    times, survival = kaplan_meier_estimator(*columns)
    assert_allclose(estimate_kaplan_meier(outcomes, weights, times), survival)


@given(st.integers(0, 999))
def test_brier_score_equals_scikit_survival(seed):
    _, risks, weights = make_tied_rows(seed)
    outcomes = simulate_outcomes(risks, seed)
    repeated = outcomes.repeat(weights)
    _, (expected,) = metrics.brier_score(
        repeated, repeated, 1 - risks.repeat(weights), 0.5
    )
    assert compute_brier_score(outcomes, risks, weights, 0.5) == pytest.approx(expected)


def maximize_likelihood(outcomes, scores, weights):
    """Return the log likelihood at the best hazard of each time, by a scalar search."""

    def compute_loss(log_hazard, time):
        hazards = np.exp(scores + log_hazard)
        is_tied = outcomes["event"] & (outcomes["duration"] == time)
        is_survivor = (outcomes["duration"] >= time) & ~is_tied
        exact_fraction = weights.min() / weights[is_tied].sum()
        event_terms = exact_fraction * (np.log(hazards) - hazards)
        event_terms += (1 - exact_fraction) * np.log(-np.expm1(-hazards))
        return weights @ (is_survivor * hazards - is_tied * event_terms)

    times = np.unique(outcomes["duration"][outcomes["event"]])
    return -sum(minimize_scalar(compute_loss, args=(time,)).fun for time in times)


@pytest.mark.parametrize("seed", range(5))
def test_loss_and_gradient_are_those_of_the_profile_likelihood(seed):
    outcomes, scores, weights = make_tied_rows(seed)
    codes, _ = encode_outcomes(outcomes)
    loss = CoxLoss()

    def compute_total_loss(scores):
        loss.fit_baseline_hazard(RiskSets(codes, weights), scores)
        return weights @ loss.compute_losses(codes, scores[None])

    gain = compute_total_loss(0 * scores) - compute_total_loss(scores)
    likelihood = maximize_likelihood(outcomes, scores, weights)
    null_likelihood = maximize_likelihood(outcomes, 0 * scores, weights)
    assert gain == pytest.approx(likelihood - null_likelihood, abs=1e-4)

    step = 1e-5 * np.random.default_rng(seed).normal(size=len(scores))
    gradients, hessians = next(loss.iter_derivatives(codes, scores[None]))
    increase = maximize_likelihood(outcomes, scores + step, weights) - likelihood
    assert weights * gradients @ step == pytest.approx(increase, abs=2e-8)
    next_gradients, _ = next(loss.iter_derivatives(codes, scores[None] + step))
    assert_allclose(gradients - next_gradients, hessians * step, rtol=1e-3)


@given(st.integers(0, 999))
def test_weights_give_the_hazards_of_repeated_rows(seed):
    outcomes, scores, weights = make_tied_rows(seed)
    weights[0] = 1
    codes, _ = encode_outcomes(outcomes)
    repeated = RiskSets(codes.repeat(weights), np.ones(weights.sum()))
    assert_allclose(
        RiskSets(codes, weights).estimate_hazards(np.exp(scores)),
        repeated.estimate_hazards(np.exp(scores).repeat(weights)),
    )


@pytest.mark.parametrize("n_rows", [500, 4000])
def test_baseline_hazard_equals_breslow_estimator(model, n_rows):
    rows = X[:n_rows]
    y = Y[:n_rows]
    calibrated = model.recalibrate(rows, y)
    scores = calibrated.predict(rows)
    breslow = BreslowEstimator().fit(scores, y["event"], y["duration"])
    expected = [curve(TIMES) for curve in breslow.get_survival_function(scores[:20])]
    n_times = len(calibrated.baseline_hazard_["times"])
    assert n_times == min(y["event"].sum(), MAX_EVENT_TIMES)
    tolerance = 2e-3 if n_times == MAX_EVENT_TIMES else 1e-9
    actual = calibrated.predict_survival(rows[:20], TIMES)
    assert_allclose(actual, expected, atol=tolerance)


# Accuracy


@pytest.mark.parametrize(("effect_size", "n_periods"), [(0.5, None), (2, None), (1, 6)])
def test_linear_truth_gives_the_cox_model(effect_size, n_periods):
    features = np.random.default_rng(0).normal(size=(1500, 4))
    y = simulate_outcomes(features @ [1, -0.7, 0.4, 0] * effect_size)
    if n_periods:
        y["duration"] = np.ceil(y["duration"] * n_periods)
    cox = CoxPHSurvivalAnalysis(ties="efron").fit(features, y)
    actual = fit_model(features, y).predict(features)
    assert np.corrcoef(actual, cox.predict(features))[0, 1] > 0.98
    assert compute_slope(actual, cox.predict(features)) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("n_periods", [1, 3])
def test_heavy_ties_give_the_true_effects_and_probabilities(n_periods):
    features = np.random.default_rng(0).normal(size=(3000, 2))
    log_hazards = features @ [1.2, -0.8]
    y = simulate_outcomes(log_hazards, censoring_times=1)
    y["duration"] = np.ceil(n_periods * y["duration"])
    model = fit_model(features, y)
    slope = compute_slope(model.predict(features), log_hazards)
    assert slope == pytest.approx(1, abs=0.1)
    survival = model.predict_survival(features, n_periods)[:, 0]
    assert survival.mean() == pytest.approx(1 - y["event"].mean(), abs=0.01)
    assert np.abs(survival - np.exp(-np.exp(log_hazards))).mean() < 0.03


def test_life_table_gives_the_model_of_its_subjects():
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"plan": rng.choice([*"abc"], 20_000)})
    log_hazards = 0.7 * (subjects["plan"] == "a")
    y = simulate_outcomes(log_hazards, censoring_times=1)
    subjects = subjects.assign(event=y["event"], duration=np.ceil(4 * y["duration"]))
    table = subjects.value_counts().reset_index()
    model = GA2MSurvival(random_state=0)
    model.fit(table[["plan"]], table[["event", "duration"]], table["count"])
    survival = model.predict_survival(pd.DataFrame({"plan": ["a", "b"]}), [2, 4])
    assert_allclose(survival, np.exp(-np.outer(np.exp([0.7, 0]), [0.25, 1])), atol=0.02)
    expected = model.score(subjects[["plan"]], subjects)
    concordance = model.validation_["figures"]["concordance"]
    assert concordance == pytest.approx(expected, abs=0.01)


def test_planted_curves_pair_and_survival_are_recovered(model):
    contributions = pd.DataFrame(model.contributions(X_TEST), columns=model.term_names_)
    assert np.std(contributions["a"] - np.sin(2 * X_TEST["a"])) < 0.15
    assert np.std(contributions["b"] - X_TEST["b"] ** 2 / 2) < 0.15
    assert np.std(contributions["noise"]) < 0.06
    assert model.term_names_[5] == "b & c"
    expected = np.exp(-np.outer(np.exp(TEST_LOG_HAZARDS), TIMES**2))
    assert np.abs(model.predict_survival(X_TEST, TIMES) - expected).mean() < 0.04


def test_noise_gives_the_kaplan_meier_curve_despite_heavy_ties():
    y = simulate_outcomes(np.zeros(len(X)))
    y["duration"] = np.ceil(4 * y["duration"])
    model = fit_model(X, y)
    times, expected = kaplan_meier_estimator(y["event"], y["duration"])
    assert np.abs(model.predict_survival(X_TEST, times) - expected).mean() < 0.015
    assert model.validation_["figures"]["concordance"] == pytest.approx(0.5, abs=0.03)


def test_many_weak_features_and_few_events_give_the_ridge_cox_model():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 40)) + 0.5 * rng.normal(size=(200, 1))
    y = simulate_outcomes(0.05 * features.sum(axis=1), censoring_times=0.5)
    ridge = CoxPHSurvivalAnalysis(alpha=100).fit(features, y)
    model = fit_model(features, y)
    assert np.count_nonzero(model.term_importances_) > 35
    assert np.corrcoef(model.predict(features), ridge.predict(features))[0, 1] > 0.8


def test_weights_select_the_population():
    features = np.random.default_rng(0).normal(size=(2000, 1))
    signs = np.resize([1, -1], 2000)
    y = simulate_outcomes(signs * features[:, 0])
    model = GA2MSurvival(random_state=0)
    model.fit(features, y, sample_weight=np.where(signs > 0, 1000, 1))
    slope = compute_slope(model.predict(features), features[:, 0])
    assert slope == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("corruption", ["cell", "duration", "duplicates"])
def test_corrupted_rows_do_bounded_harm(corruption):
    features, test_features = np.random.default_rng(0).normal(size=(2, 600, 3))
    y = simulate_outcomes(features[:, 0])
    rows = np.arange(600) % (200 if corruption == "duplicates" else 600)
    if corruption == "cell":
        features[::60, 0] = -999
    elif corruption == "duration":
        y[features[:, 0].argmax()] = False, 9999
    predictions = fit_model(features[rows], y[rows]).predict(test_features)
    assert np.corrcoef(predictions, test_features[:, 0])[0, 1] > 0.9


def test_offset_is_part_of_the_log_hazard():
    features = np.random.default_rng(0).normal(size=(1500, 2))
    features[:, 1] += features[:, 0] + 5
    y = simulate_outcomes(features[:, 1] - 5)
    model = fit_model(features, y, offset_column=1)
    assert np.std(model.predict(features) - features[:, 1]) < 0.15
    assert model.predict_survival([[0, 5]], 1) == pytest.approx(np.exp(-1), abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("trend", [0, 1.5])
def test_entry_date_has_its_effect_and_not_that_of_censoring(trend):
    rng = np.random.default_rng(0)
    years = rng.uniform(0, 2, 3000)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta((365 * years).round(), "D")
    table = pd.DataFrame({"entry": dates, "x": rng.normal(size=len(years))})
    y = simulate_outcomes(table["x"] + trend * years / 2, censoring_times=2 - years)
    model = fit_model(table, y)
    entries = pd.date_range("2020-02-01", "2021-06-01", freq="MS")
    scores = model.predict(pd.DataFrame({"entry": entries, "x": 0}))
    true_scores = trend * (entries - entries[0]).days / 730
    assert np.std(scores - true_scores) < 0.12
    later_score = model.predict(pd.DataFrame({"entry": ["2022-03-01"], "x": 0}))
    assert -0.4 < later_score - scores[-1] < 0.4 + trend / 2


def test_text_column_gets_hazard_ratios_of_words():
    rng = np.random.default_rng(0)
    words = rng.choice([f"word{i}" for i in range(40)], (1500, 8))
    is_severe = rng.random(len(words)) < 0.3
    words[is_severe, 0] = "severe"
    table = pd.DataFrame(
        {"note": list(map(" ".join, words)), "x": rng.normal(size=1500)}
    )
    log_hazards = 1.5 * is_severe + table["x"]
    model = fit_model(table, simulate_outcomes(log_hazards))
    assert model.term_table("note")["bin"][1] == "severe"
    assert np.std(model.predict(table) - log_hazards) < 0.4
    assert model.validation_["figures"]["concordance"] == pytest.approx(0.76, abs=0.03)


# Properties


@pytest.mark.parametrize("transform", [np.sqrt, np.expm1, lambda t: 1e9 * t + 7])
def test_model_is_invariant_to_monotone_transform_of_time(transform):
    expected = fit_model(X[:400], Y[:400])
    actual = fit_model(
        X[:400], make_outcomes(Y["event"], transform(Y["duration"]))[:400]
    )
    assert_array_equal(actual.predict(X), expected.predict(X))
    assert_array_equal(
        actual.predict_survival(X, transform(TIMES)),
        expected.predict_survival(X, TIMES),
    )


@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from([1, 3, 1000]))
def test_tiny_tables_give_valid_survival_curves(seed, n_rows, n_times):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_rows, 2))
    events = (rng.random(n_rows) < rng.random()) | (np.arange(n_rows) == 0)
    y = pd.DataFrame({"event": events, "duration": rng.integers(n_times, size=n_rows)})
    survival = fit_model(features, y).predict_survival(features, [0, 1, 5, 500, 1e9])
    assert ((survival >= 0) & (survival <= 1)).all()
    assert (np.diff(survival) <= 0).all()


def test_survival_continues_at_the_late_hazard_after_follow_up():
    rng = np.random.default_rng(0)
    times = rng.exponential(size=2000)
    y = make_outcomes(times < 1, times.clip(max=1))
    survival = fit_model(np.zeros((2000, 1)), y).predict_survival([[0]], [0, 1, 2])
    assert_allclose(survival[0], np.exp([0, -1, -2]), atol=0.03)


# Workflows


def test_estimator_is_neither_classifier_nor_regressor(model):
    assert not is_classifier(model)
    assert not is_regressor(model)
    assert not hasattr(model, "predict_interval")
    assert not hasattr(model, "predict_proba")


def test_cross_validation_accepts_frames_and_arrays():
    pipeline = make_pipeline(StandardScaler(), GA2MSurvival(random_state=0))
    features = X[["a", "b"]][:600]
    scores = cross_val_score(pipeline, features, pd.DataFrame(Y[:600]), cv=2)
    assert_array_equal(scores, cross_val_score(pipeline, features, Y[:600], cv=2))
    assert scores.min() > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "options"),
    [
        (metrics.as_concordance_index_ipcw_scorer, {"tau": 1}),
        (metrics.as_cumulative_dynamic_auc_scorer, {"times": TIMES}),
        (metrics.as_integrated_brier_score_scorer, {"times": TIMES}),
    ],
)
def test_grid_search_with_scikit_survival_scorer_prefers_more_terms(wrapper, options):
    y = make_outcomes(Y["event"] & (Y["duration"] < 1.5), Y["duration"].clip(max=1.5))
    estimator = wrapper(GA2MSurvival(interactions=0, random_state=0), **options)
    grid = {"estimator__max_terms": [1, 3]}
    search = GridSearchCV(estimator, grid, cv=2, refit=False, error_score="raise")
    assert search.fit(X[:700], y[:700]).best_index_ == 1


def test_constraints_and_term_selection_hold():
    model = fit_model(
        X[:1000], Y[:1000], monotonic_cst={"a": 1}, max_terms=3, required_terms=["c"]
    )
    assert len(model.term_names_) == 3
    assert "c" in model.term_names_
    grid = X.iloc[[0] * 50].assign(a=np.linspace(-2, 2, 50))
    assert (np.diff(model.predict_survival(grid, 0.5)[:, 0]) <= 0).all()


def test_edit_keeps_the_baseline_and_recalibrate_refits_it(model):
    edited = model.scale_term("b", 3).drop_feature("site")
    hazard_ratios = np.exp(edited.predict(X_TEST) - model.predict(X_TEST))
    expected = model.predict_survival(X_TEST, TIMES) ** hazard_ratios[:, None]
    assert_allclose(edited.predict_survival(X_TEST, TIMES), expected)
    assert edited.validation_ is None

    doubled = model
    for name in model.term_names_:
        doubled = doubled.scale_term(name, 2)
    restored = doubled.recalibrate(X_TEST, Y_TEST)
    assert restored.edits_[-1]["factor"] == pytest.approx(0.5, abs=0.06)
    assert_allclose(
        restored.predict_survival(X_TEST, TIMES),
        model.predict_survival(X_TEST, TIMES),
        atol=0.08,
    )


def test_rows_with_short_follow_up_are_measured_at_its_end(model):
    y = make_outcomes(Y["event"] & (Y["duration"] < 0.4), Y["duration"].clip(max=0.4))
    validation = model.recalibrate(X, y).validation_
    assert validation["horizon"] == 0.4
    assert_allclose(validation["predicted"], validation["observed"], atol=0.06)


def test_reasons_and_scorecard_are_in_hazard_ratios(model):
    row = X[:1].assign(a=0.8, b=0.0, site="north")
    assert model.reasons(row, 1)["feature"].tolist() == ["a"]
    scorecard = pd.DataFrame(model.scorecard()).set_index(["term", "bin"])
    relativities = scorecard["relativity"].sort_index()["site"]
    ratio = relativities["north"] / relativities["south"]
    assert ratio == pytest.approx(np.exp(-0.7), abs=0.07)


def test_exports_give_the_predictions(model):
    expected = model.predict(X_TEST)
    database = sqlite3.connect(":memory:")
    X_TEST.to_sql("patients", database)
    rows = database.execute(f"SELECT {model.to_sql()} FROM patients").fetchall()
    database.close()
    assert_allclose(np.ravel(rows), expected, atol=1e-9)
    assert_allclose(model.to_interpret().predict(X_TEST), expected, atol=1e-9)
    loaded = GA2M.from_json(model.to_json())
    assert loaded.to_json() == model.to_json()
    assert_array_equal(
        loaded.predict_survival(X_TEST, TIMES), model.predict_survival(X_TEST, TIMES)
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda document: document.pop("baseline_hazard"),
        lambda document: document["baseline_hazard"]["times"].pop(),
        lambda document: document["baseline_hazard"]["cumulative_hazard"].reverse(),
        lambda document: document["baseline_hazard"].update(max_duration=0),
        lambda document: document["baseline_hazard"].update(unit="weeks"),
        lambda document: document["validation"].pop("horizon"),
        lambda document: document["validation"]["risk_groups"][0]["times"].pop(),
        lambda document: document.update(link="log"),
    ],
)
def test_damaged_json_raises_value_error(model, damage):
    document = json.loads(model.to_json())
    damage(document)
    with pytest.raises(ValueError, match="damaged"):
        GA2M.from_json(json.dumps(document))


def test_validation_agrees_with_new_rows(model):
    validation = model.validation_
    expected = model.compute_metrics(X_TEST, Y_TEST)["figures"]
    assert expected["concordance"] == model.score(X_TEST, Y_TEST)
    assert validation["figures"] == pytest.approx(expected, abs=0.02)
    assert validation["horizon"] == 0.6
    assert_allclose(validation["predicted"], validation["observed"], atol=0.1)
    assert np.ptp(validation["observed"]) > 0.6
    assert len(validation["risk_groups"]) == 4
    for group in validation["risk_groups"]:
        assert_allclose(group["predicted"], group["observed"], atol=0.08)


def test_plots_show_hazard_ratios(model):
    (ax,) = ShapeDisplay.from_estimator(model, "a").axes_
    assert ax.get_ylabel() == "log hazard ratio"
    assert ax.child_axes[0].get_ylabel() == "hazard ratio"


@pytest.mark.slow
def test_report_has_calibration_and_kaplan_meier_curves():
    report = fit_model(X[["a"]][:300], Y[:300], horizon=0.6).to_html()
    assert "Calibration at time 0.6" in report
    assert 'alt="Kaplan-Meier curves by risk group"' in report
