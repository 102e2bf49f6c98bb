"""Errors that any person would see are flagged at any rate, and attributed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdigest import GeometricAnomalyDetector, MahalanobisOODDetector
from skdigest._inputs import LevelOptions, Table, fit_schema
from skdigest.outlier._error_limits import ErrorLimits

RATE = 0.001


def make_trips(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 6))).add_prefix("noise ")
    X["amount"] = rng.uniform(1000, 40_000, n_rows)
    X["income"] = rng.lognormal(8, 1, n_rows)
    X["liens"] = (rng.random(n_rows) < 0.025) * rng.geometric(0.5, n_rows)
    X["fare"] = 3 + rng.lognormal(1.5, 0.9, n_rows)
    X["tip"] = (rng.random(n_rows) < 0.7) * rng.uniform(0.1, 0.3, n_rows) * X["fare"]
    X["tolls"] = 5.76 * (rng.random(n_rows) < 0.05)
    X["total"] = X["fare"] + X["tip"] + X["tolls"] + rng.choice([0.8, 3.3], n_rows)
    seconds = rng.integers(0, 28 * 86_400, n_rows)
    X["start"] = pd.to_datetime(seconds, unit="s", origin="2024-03-01")
    X["end"] = X["start"] + pd.to_timedelta(rng.integers(120, 2400, n_rows), unit="s")
    return X


ERRORS = {
    "too large": ("amount", lambda X: 100 * X["amount"]),
    "negative": ("income", lambda X: -X["income"]),
    "too small": ("income", lambda X: 0.5),
    "negative among zeros": ("tip", lambda X: -1.0),
    "not the sum": ("total", lambda X: X["total"] + 10),
    "before the start": ("end", lambda X: X["start"] - pd.Timedelta(minutes=1)),
    "a day late": ("end", lambda X: X["end"] + pd.Timedelta(days=1)),
}


@pytest.fixture(
    scope="module", params=[GeometricAnomalyDetector, MahalanobisOODDetector]
)
def detector(request):
    model = request.param(false_alarm_rate=RATE, random_state=0)
    return model.fit(make_trips(3000, 0)).set_output(transform="pandas")


def fit_limits(X):
    schema, codes = fit_schema(Table(X), None, slice(None), LevelOptions())
    return ErrorLimits.fit(codes, schema), schema


@pytest.mark.parametrize("error", ERRORS)
def test_error_is_flagged_and_attributed_to_its_column(detector, error):
    column, make_values = ERRORS[error]
    X = make_trips(200, 1).assign(**{column: make_values})
    assert (detector.predict(X) == -1).all()
    contributions = detector.contributions(X)
    assert np.mean(contributions.idxmax(axis=1) == column) > 0.85
    assert_allclose(contributions.sum(axis=1), -detector.score_samples(X))


def test_limits_do_not_raise_false_alarm_rate(detector):
    assert np.mean(detector.predict(make_trips(5000, 2)) == -1) < 5 * RATE


def test_new_missing_value_is_flagged_but_ranks_below_error(detector):
    X = make_trips(200, 1)
    missing_scores = detector.score_samples(X.assign(income=np.nan))
    error_scores = detector.score_samples(X.assign(amount=100 * X["amount"]))
    assert error_scores.max() < missing_scores.min()
    assert missing_scores.max() < detector.offset_


@pytest.mark.parametrize("error", ["too large", "not the sum", "before the start"])
def test_rare_errors_in_training_do_not_widen_limits(error):
    column, make_values = ERRORS[error]
    X = make_trips(2000, 0)
    X_errors = X.assign(**{column: make_values})
    is_error = X.index.isin(X["amount"].nlargest(8).index)
    limits, schema = fit_limits(pd.concat([X[~is_error], X_errors[is_error]]))
    violations = limits.find_violations(schema.encode_table(Table(X_errors)))
    assert violations.any(axis=1).mean() > 0.95


def test_exact_identity_tolerates_float32_but_not_one_cent():
    parts = np.random.default_rng(0).uniform(0, 50, (1000, 3)).round(2)
    X = np.column_stack([parts, parts.sum(axis=1)])
    limits, _ = fit_limits(X[:500])
    assert not limits.find_violations(X.astype(np.float32)).any()
    assert limits.find_violations(X + np.array([0, 0, 0, 0.01])).any(axis=1).all()


@pytest.mark.parametrize(("rate", "is_flagged"), [(0.01, True), (0.001, False)])
def test_relation_limit_is_tight_if_the_rate_allows(rate, is_flagged):
    rng = np.random.default_rng(0)
    parts = rng.lognormal(2, 1, (2000, 2))
    X = np.column_stack([parts, parts.sum(axis=1) + rng.uniform(0, 4, 2000)])
    limits = MahalanobisOODDetector(false_alarm_rate=rate).fit(X)._model.limits
    assert limits.find_violations(np.array([[10.0, 10, 25]])).any() == is_flagged


def test_growing_interval_between_dates_is_not_an_error():
    rng = np.random.default_rng(0)
    opened = pd.to_datetime(rng.integers(0, 300, 500), unit="D", origin="2020-01-01")
    X = pd.DataFrame({"opened": opened, "visit": rng.permutation(opened)})
    X["visit"] += pd.Timedelta(days=300)
    limits, schema = fit_limits(X)
    later = X.assign(visit=X["visit"] + pd.Timedelta(days=10_000))
    assert not limits.find_violations(schema.encode_table(Table(later))).any()


@given(
    st.sampled_from(["normal", "lognormal", "exponential", "uniform", "poisson"]),
    st.sampled_from([30, 200, 2000]),
    st.integers(0, 100),
)
def test_new_rows_rarely_violate_limits(distribution, n_rows, seed):
    X = getattr(np.random.default_rng(seed), distribution)(size=(n_rows + 2000, 3))
    limits, _ = fit_limits(X[:n_rows])
    assert limits.find_violations(X[n_rows:]).mean() < 0.5 / n_rows + 0.001


def test_small_distant_class_is_not_an_error():
    X, X_test = np.random.default_rng(0).normal(size=(2, 1000, 3))
    y = np.where(np.arange(1000) < 30, "rare", "common")
    X[:30] += 1000
    detector = MahalanobisOODDetector(random_state=0).fit(X, y)
    assert np.mean(detector.predict(X_test + 1000) == -1) < 0.15


def test_partial_fit_extends_limits_and_keeps_rejecting_negative_values():
    X = np.random.default_rng(0).lognormal(8, 1, (1000, 2))
    limits = fit_limits(X)[0].include_rows(np.vstack([X * 1000, X / 1000]))
    assert not limits.find_violations(np.vstack([X * 1500, X / 1500])).any()
    assert limits.find_violations(-X).all()
    assert not limits.include_rows(-X).find_violations(-X).any()


def make_sums(seed, decimals=10):
    parts = np.random.default_rng(seed).lognormal(3, 1, (1000, 3)).round(decimals)
    return np.column_stack([parts, parts.sum(axis=1)])


def compute_alarm_rate(detector, X):
    return np.mean(detector.predict(X) == -1)


@pytest.mark.parametrize("decimals", [0, 2, 10])
@pytest.mark.parametrize("n_errors", [5, 20, 40])
def test_wrong_totals_in_training_do_not_disable_sum_check(n_errors, decimals):
    X = make_sums(0, decimals)
    X_test = make_sums(1, decimals)
    X[:n_errors, 3] += np.random.default_rng(0).uniform(5, 50, n_errors)
    detector = MahalanobisOODDetector(random_state=0).fit(X)
    assert compute_alarm_rate(detector, X_test) < 0.08
    X_test[:, 3] += 10
    assert compute_alarm_rate(detector, X_test) == 1


@pytest.mark.parametrize("seed", range(5))
def test_sparse_part_is_not_an_error_despite_wrong_totals(seed):
    rng = np.random.default_rng(seed)
    tolls = (rng.random(2000) < 0.025) * rng.uniform(1, 8, 2000)
    X = np.column_stack([np.vstack([make_sums(0), make_sums(1)]), tolls])
    X[:, 3] += tolls
    X[:20, 3] += rng.uniform(5, 50, 20)
    limits, _ = fit_limits(X[:1000])
    assert limits.find_violations(X[1000:]).any(axis=1).mean() < 0.005
    assert limits.find_violations(X[1000:] + np.eye(5)[3]).any(axis=1).all()


def test_rare_fee_in_total_is_not_an_error():
    X = make_sums(0)
    X_test = make_sums(1)
    X[::30, 3] += 5
    limits, _ = fit_limits(X)
    for fee, expected in [(0, 0), (5, 0), (20, 1)]:
        violations = limits.find_violations(X_test + np.array([0, 0, 0, fee]))
        assert violations.any(axis=1).mean() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("columns", [[0], [0, 1, 2]])
def test_missing_parts_do_not_disable_sum_check(columns):
    X = make_sums(0)
    X_test = make_sums(1)
    is_missing = np.random.default_rng(2).random(X.shape) < 0.15
    is_missing &= np.isin(np.arange(4), columns)
    detector = MahalanobisOODDetector(random_state=0)
    detector.fit(np.where(is_missing, np.nan, X))
    assert compute_alarm_rate(detector, np.where(is_missing, np.nan, X_test)) < 0.08
    X_test[:, 3] += 10
    assert compute_alarm_rate(detector, X_test) == 1


def test_violated_sum_is_attributed_to_total_unless_a_part_exceeds_it():
    detector = MahalanobisOODDetector(random_state=0).fit(make_sums(0))
    X = make_sums(1)
    contributions = detector.contributions(X + np.array([0, 0, 0, 10]))
    assert np.mean(contributions.argmax(axis=1) == 3) > 0.99
    X[:, 0] = 2 * X[:, 3]
    # The part may be too large, or the total too small.
    assert set(detector.contributions(X).argmax(axis=1)) == {0, 3}


@pytest.mark.parametrize("seed", range(10))
def test_negative_count_is_an_error_but_negative_difference_is_not(seed):
    counts = np.random.default_rng(seed).poisson(3, (500, 2))
    limits, _ = fit_limits(np.column_stack([counts[:, 0], np.diff(counts)]))
    violations = limits.find_violations(np.array([[-1.0, -1], [0, 0]]))
    assert violations.tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize("seed", range(3))
def test_amount_divided_by_100_is_flagged_within_the_alarm_budget(seed):
    rng = np.random.default_rng(seed)
    amounts = rng.lognormal(4, 0.75, 6000)
    X = np.column_stack([amounts, rng.exponential(size=6000), rng.gamma(3, size=6000)])
    detector = MahalanobisOODDetector(false_alarm_rate=0.01, random_state=0)
    detector.fit(X[:1000])
    assert compute_alarm_rate(detector, X[1000:] / [100, 1, 1]) > 0.8
    assert detector._model.limits.find_violations(X[1000:]).any(axis=1).mean() < 0.002
