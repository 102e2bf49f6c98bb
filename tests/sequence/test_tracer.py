from functools import cache

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score

from skdigest import KnowledgeTracer
from skdigest.sequence import MasteryDisplay

FAST_PARAMETERS = {
    "hidden_size": 16,
    "learning_rate": 0.02,
    "max_iter": 5,
    "random_state": 0,
}


def make_log(n_students=300, seed=0):
    """Return answers in which "add" and "sub" need one ability, "draw" another."""
    rng = np.random.default_rng(seed)
    students = np.arange(n_students).repeat(15)
    skills = rng.integers(3, size=15 * n_students)
    probabilities = expit(2 * rng.normal(size=(n_students, 2))[students, skills // 2])
    return pd.DataFrame(
        {
            "student": students,
            "skill": np.array(["add", "sub", "draw"])[skills],
            "outcome": (rng.random(len(probabilities)) < probabilities) * 1.0,
            "time": np.arange(len(probabilities)),
        }
    )


@cache
def get_fitted_tracer():
    options = FAST_PARAMETERS | {"learning_rate": 0.01, "max_iter": 8}
    return KnowledgeTracer(time_column="time", **options).fit(make_log(1500))


def test_auc_matches_count_baseline_and_influence_finds_related_skills():
    log = make_log(seed=1)
    earlier = log["outcome"].groupby([log["student"], log["skill"] == "draw"])
    baseline = (earlier.cumsum() - log["outcome"] + 0.7) / (earlier.cumcount() + 1.4)
    assert get_fitted_tracer().score(log) == pytest.approx(
        roc_auc_score(log["outcome"], baseline), abs=0.02
    )
    influence = pd.DataFrame(
        get_fitted_tracer().skill_influence(),
        get_fitted_tracer().skills_,
        get_fitted_tracer().skills_,
    )
    assert influence.loc["add", "sub"] > 0.2 > 0.1 > abs(influence.loc["add", "draw"])
    assert get_fitted_tracer().repeated_skills_ == []


@given(st.integers(0, 29), st.integers(1, 4))
def test_prediction_ignores_simultaneous_later_and_other_students_outcomes(
    row, rows_per_time
):
    log = make_log(2).assign(time=np.arange(30) // rows_per_time)
    hidden_mask = (log["time"] >= log["time"][row]) | (
        log["student"] != log["student"][row]
    )
    expected = get_fitted_tracer().predict_proba(log)[row]
    for other in (1 - log["outcome"], np.nan):
        changed = log.assign(outcome=log["outcome"].mask(hidden_mask, other))
        assert_allclose(
            get_fitted_tracer().predict_proba(changed)[row], expected, atol=1e-12
        )


def test_mastery_equals_prediction_for_next_row():
    log = make_log(3)
    log.loc[[0, 20], "outcome"] = np.nan
    rows = np.flatnonzero(log["student"].diff() == 0)
    next_mastery = get_fitted_tracer().mastery(log)[
        rows - 1, get_fitted_tracer().skills_.searchsorted(log["skill"][rows])
    ]
    assert_allclose(next_mastery, get_fitted_tracer().predict_proba(log)[rows, 1])


def test_answer_repeated_under_second_skill_does_not_leak():
    log = make_log().assign(outcome=np.random.default_rng(1).integers(2, size=4500))
    log = pd.concat([log, log[log["skill"] == "add"].assign(skill="carry")]).sort_index(
        kind="stable"
    )
    safe, naive = (
        KnowledgeTracer(detect_repeats=enabled, **FAST_PARAMETERS).fit(log)
        for enabled in (True, False)
    )
    assert safe.repeated_skills_ == [["add", "carry"]]
    assert safe.score(log) < 0.56 < 0.65 < naive.score(log)


def test_output_is_invariant_to_row_order_and_dtypes():
    log = make_log(30)
    model = KnowledgeTracer(time_column="time", **FAST_PARAMETERS | {"max_iter": 1})
    expected = model.fit(log).predict_proba(log)
    order = np.random.default_rng(0).permutation(450)
    assert_allclose(
        model.fit(log.iloc[order]).predict_proba(log.iloc[order]), expected[order]
    )
    for variant in (
        pl.from_pandas(log),
        log.astype({"outcome": "boolean", "skill": "category", "student": str}),
        log.assign(time=pd.to_datetime(log["time"], unit="s", utc=True)),
    ):
        assert_allclose(model.fit(variant).predict_proba(variant), expected)
    scores = [
        cross_val_score(
            model, log, y, groups=log["student"], cv=GroupKFold(2), scoring=scoring
        )
        for y, scoring in ((None, None), (log["outcome"], "roc_auc"))
    ]
    assert_allclose(*scores)


def test_unseen_skill_uses_shared_weights():
    log = pd.DataFrame(
        {
            "student": [0] * 4 + [1] * 4,
            "skill": "new",
            "outcome": [0] * 4 + [1] * 4,
            "time": range(8),
        }
    )
    probabilities = get_fitted_tracer().predict_proba(log)[:, 1]
    assert probabilities[3] < probabilities[0] == probabilities[4] < probabilities[7]


def test_invalid_logs_raise_value_error():
    log = make_log(4)
    for X, y, message in [
        (log.drop(columns="skill"), None, "skill_column names 'skill'"),
        (log.assign(outcome=0.5), None, "contains 0.5"),
        (log.assign(outcome=1), None, "both classes"),
        (log.assign(student=None), None, "missing ids"),
        (log.assign(student=0), None, "60 rows, and max_length is 20"),
        (log, 1 - log["outcome"], "y differs"),
    ]:
        with pytest.raises(ValueError, match=message):
            KnowledgeTracer(max_length=20).fit(X, y)


def test_mastery_display_plots_one_student_in_time_order():
    log = make_log(1)
    display = MasteryDisplay.from_estimator(
        get_fitted_tracer(), log[::-1], skills=["sub"]
    )
    assert_array_equal(
        display.ax_.lines[0].get_ydata(), get_fitted_tracer().mastery(log)[:, 2]
    )
    with pytest.raises(ValueError, match="2 students"):
        MasteryDisplay.from_estimator(get_fitted_tracer(), make_log(2))


@pytest.mark.parametrize("n_skills", [1, 300])
def test_repeats_without_consistent_skill_pair_raise_value_error(n_skills):
    log = make_log()
    skills = np.random.default_rng(1).integers(n_skills, size=6750)
    log = pd.concat([log, log[::2]]).sort_index().assign(skill=skills)
    with pytest.raises(ValueError, match="seem to repeat"):
        KnowledgeTracer().fit(log)
    timed = KnowledgeTracer(
        time_column="time", **FAST_PARAMETERS | {"max_iter": 1}
    ).fit(log)
    flipped = log.assign(outcome=1 - log["outcome"])
    assert_allclose(timed.predict_proba(flipped)[:2], timed.predict_proba(log)[:2])


def test_next_skill_maximizes_expected_mastery():
    rng = np.random.default_rng(0)
    log = np.c_[
        np.arange(200) // 5, rng.integers(4, size=200), rng.integers(2, size=200)
    ]
    tracer = KnowledgeTracer(0, 1, 2, hidden_size=6, max_iter=3, random_state=0).fit(
        log
    )
    for student_rows in np.split(log[:40], 8):
        mastery = tracer.mastery(student_rows)[-1]
        next_mastery = [
            [
                tracer.mastery([*student_rows, [student_rows[0, 0], skill, outcome]])[
                    -1
                ].mean()
                for outcome in (0, 1)
            ]
            for skill in range(4)
        ]
        expected = np.sum(np.c_[1 - mastery, mastery] * next_mastery, axis=1).argmax()
        assert set(tracer.next_skill(log)[log[:, 0] == student_rows[0, 0]]) == {
            str(expected)
        }


def test_reading_a_new_log_does_not_modify_fitted_state():
    tracer = get_fitted_tracer()
    expected = joblib.hash(vars(tracer))
    log = make_log(2).assign(skill="unseen")
    tracer.predict_proba(log.astype({"outcome": str, "time": str}))
    assert joblib.hash(vars(tracer)) == expected
