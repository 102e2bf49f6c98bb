"""Serial correlation, counters, and streams that drift."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from skdigest import MahalanobisOODDetector
from skdigest.outlier._row_order import estimate_decorrelation_lag, find_counters
from tests.estimators import make_tiny_estimator
from tests.outlier.test_detectors import PARAMETRIZE_DETECTORS

ROW_NUMBERS = np.arange(500)


def make_autoregressive_rows(coefficient, n_rows, seed):
    noise = np.random.default_rng(seed).normal(size=(n_rows + 500, 6))
    return lfilter([1], [1, -coefficient], noise, axis=0)[500:]


@PARAMETRIZE_DETECTORS
def test_false_alarm_rate_holds_on_autocorrelated_rows(name):
    def compute_alarm_rate(shuffle, n_fits):
        detector = make_tiny_estimator(name, shuffle=shuffle)
        series = [make_autoregressive_rows(0.98, 2000, seed) for seed in range(n_fits)]
        return np.mean([detector.fit(X[:600]).predict(X[600:]) < 0 for X in series])

    assert compute_alarm_rate(shuffle="auto", n_fits=4) < 0.1
    assert compute_alarm_rate(shuffle=True, n_fits=1) > 0.2


@pytest.mark.parametrize(
    ("coefficient", "min_lag", "max_lag"), [(0, 0, 0), (0.8, 4, 32), (0.98, 64, 512)]
)
def test_decorrelation_lag_grows_with_autocorrelation(coefficient, min_lag, max_lag):
    X = make_autoregressive_rows(coefficient, 4000, 0)
    X[::50, 0] = np.nan
    X[7, 1] = 1e9
    assert min_lag <= estimate_decorrelation_lag(X, np.arange(6)) <= max_lag


@pytest.mark.parametrize("n_values", [3, 10, 1000])
def test_sorted_table_is_not_serially_correlated(n_values):
    rng = np.random.default_rng(0)
    keys = np.sort(rng.integers(n_values, size=1000)) / n_values
    X = np.column_stack([keys, 3 * keys[:, None] + rng.normal(size=(1000, 4))])
    assert estimate_decorrelation_lag(X, np.arange(5)) == 0


@pytest.mark.parametrize(
    ("make_column", "is_counter"),
    [
        (lambda rng: 10_000 + ROW_NUMBERS, True),
        (lambda rng: rng.integers(1, 1000, 500).cumsum(), True),
        (lambda rng: rng.permutation(2000)[:500], True),
        (lambda rng: rng.permutation(10**6)[:500], False),
        (lambda rng: np.sort(rng.integers(1000, size=500)), False),
        (lambda rng: np.linspace(0, 1, 500), False),
        (lambda rng: np.where(ROW_NUMBERS == 99, np.nan, ROW_NUMBERS), True),
        (lambda rng: np.where(ROW_NUMBERS == 99, 98, ROW_NUMBERS), True),
        (lambda rng: np.where(ROW_NUMBERS == 99, -1, 10**6 + ROW_NUMBERS), True),
        (lambda rng: ROW_NUMBERS // 3, True),
        (lambda rng: (rng.random(500) < 0.4).cumsum(), True),
        (lambda rng: 1.7e9 + rng.exponential(60, 500).cumsum(), True),
        (lambda rng: 1.7e12 - rng.exponential(60, 500).cumsum(), True),
        (lambda rng: 1.7e9 + rng.uniform(0, 1e6, 500), False),
        (lambda rng: np.sort(rng.normal(size=500)), False),
        (lambda rng: np.sort(rng.normal(170, 20, 500).round()), False),
        (lambda rng: np.sort(rng.lognormal(10, 1, 500).round())[::-1], False),
        (lambda rng: rng.integers(10**5, size=500), False),
        (lambda rng: ROW_NUMBERS // 100, False),
        (lambda rng: np.full(500, np.nan), False),
    ],
)
def test_counters_are_distinguished_from_quantities(make_column, is_counter):
    codes = make_column(np.random.default_rng(0)).astype(float)[:, None]
    assert len(find_counters(codes, np.arange(1))) == is_counter


@PARAMETRIZE_DETECTORS
def test_counter_is_an_identifier(name):
    X = pd.DataFrame(make_autoregressive_rows(0, 500, 0)).add_prefix("x")
    detector = make_tiny_estimator(name).fit(X.assign(row=ROW_NUMBERS))
    assert detector.column_table()["kind"][-1] == "identifier"
    assert_array_equal(
        detector.score_samples(X.assign(row=ROW_NUMBERS + 10**6)),
        detector.score_samples(X.assign(row=np.nan)),
    )


@pytest.mark.parametrize(
    "make_counter",
    [
        lambda rows: np.where(rows == 99, np.nan, rows),
        lambda rows: np.where(rows == 99, 98, rows),
        lambda rows: rows // 3,
        lambda rows: 1.7e9 + 60.25 * rows,
    ],
    ids=["missing", "duplicate", "order ids", "Unix time"],
)
def test_false_alarm_rate_holds_with_imperfect_counter(make_counter):
    counter = make_counter(np.arange(1000))
    X = np.column_stack([make_autoregressive_rows(0, 1000, 0), counter])
    detector = MahalanobisOODDetector(random_state=0).fit(X[:500])
    assert 0.02 < np.mean(detector.predict(X[500:]) < 0) < 0.09


@PARAMETRIZE_DETECTORS
def test_counter_is_used_if_it_is_the_only_column(name):
    detector = make_tiny_estimator(name).fit(ROW_NUMBERS[:, None])
    assert detector.predict([[250], [5000]]).tolist() == [1, -1]


def test_forgetting_factor_weights_batches_geometrically():
    batches = np.random.default_rng(0).normal(size=(4, 200, 3))
    batches += np.arange(4)[:, None, None]
    detector = MahalanobisOODDetector(forgetting_factor=0.5, random_state=0)
    for batch in batches:
        detector.partial_fit(batch)
    X = np.vstack(batches)
    weights = np.repeat([0.125, 0.25, 0.5, 1], 200)
    assert_allclose(detector.means_[0], np.average(X, axis=0, weights=weights))
    assert_allclose(detector.covariance_, np.cov(X.T, aweights=weights, bias=True))


@pytest.mark.parametrize(("factor", "is_old_level_flagged"), [(0.5, True), (1, False)])
def test_forgetting_follows_level_shift(factor, is_old_level_flagged):
    *batches, X_test = np.random.default_rng(0).normal(size=(21, 400, 3))
    detector = MahalanobisOODDetector(forgetting_factor=factor, random_state=0)
    for index, batch in enumerate(batches):
        detector.partial_fit(batch + 8 * (index >= 8))
    assert np.mean(detector.predict(X_test + 8) < 0) < 0.1
    assert (np.mean(detector.predict(X_test) < 0) > 0.9) == is_old_level_flagged
