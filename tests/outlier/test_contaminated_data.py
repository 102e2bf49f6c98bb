"""Training rows with unlabeled or labeled outliers, timestamps and missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from skdigest import GeometricAnomalyDetector, MahalanobisOODDetector
from skdigest.outlier import ScoreDisplay


@pytest.fixture(params=["Geometric", "Mahalanobis"])
def detector(request):
    if request.param == "Geometric":
        return GeometricAnomalyDetector(max_iter=25, random_state=0)
    return MahalanobisOODDetector(random_state=0)


def make_normal_rows(seed, n_rows=1000):
    return np.random.default_rng(seed).normal(size=(n_rows, 6))


def compute_alarm_rate(detector, X):
    return np.mean(detector.predict(X) < 0)


@pytest.mark.parametrize("n_anomalies", [40, 100])
def test_cluster_of_unlabeled_anomalies_is_flagged(detector, n_anomalies):
    X = make_normal_rows(0)
    X[:n_anomalies] = 0.3 * X[:n_anomalies] + [8, 8, 0, 0, 0, 0]
    scores = detector.fit(X).score_samples(X)
    assert roc_auc_score(np.arange(1000) >= n_anomalies, scores) > 0.99
    assert compute_alarm_rate(detector, X[:n_anomalies]) > 0.9
    assert compute_alarm_rate(detector, X[n_anomalies:]) < 0.09


def test_training_rows_are_flagged_at_false_alarm_rate(detector):
    assert 0.025 < np.mean(detector.fit_predict(make_normal_rows(0, 3000)) < 0) < 0.08


@pytest.mark.parametrize(
    ("n_rows", "n_cells", "value"), [(1000, 1, 9999), (1000, 30, -999), (100, 8, 9999)]
)
def test_extreme_training_values_do_not_mask_later_outliers(
    detector, n_rows, n_cells, value
):
    X = make_normal_rows(0, n_rows)
    X[:n_cells, 0] = value
    assert (
        compute_alarm_rate(
            detector.fit(X), make_normal_rows(1) + np.array([10, 0, 0, 0, 0, 0])
        )
        > 0.95
    )


def test_large_second_mode_is_normal(detector):
    X_train = make_normal_rows(0)
    X_test = make_normal_rows(1)
    X_train[:250, 0] += 8
    X_test[:, 0] += 8
    assert compute_alarm_rate(detector.fit(X_train), X_test) < 0.2


def test_later_dates_are_normal_but_unseen_weekday_scores_low(detector):
    X = pd.DataFrame(make_normal_rows(0, 3000)[:, :2], columns=["a", "b"])
    X["time"] = pd.bdate_range("2015-01-01", periods=3000)
    detector.fit(X[:1500])
    assert compute_alarm_rate(detector, X[1500:]) < 0.1
    sundays = X[1500:].assign(time=pd.date_range("2030", periods=1500, freq="W"))
    assert np.median(detector.score_samples(sundays)) < np.quantile(
        detector.calibration_scores_, 0.25
    )


@pytest.mark.parametrize("constant", [0.1, 2.0**24 + 1])
def test_float32_rounding_is_not_flagged(detector, constant):
    X_train, X_test = (
        np.c_[make_normal_rows(seed), np.full(1000, constant)] for seed in (0, 1)
    )
    assert compute_alarm_rate(detector.fit(X_train), X_test.astype(np.float32)) < 0.1


def test_missing_value_is_unseen_only_in_complete_column(detector):
    X = pd.DataFrame(make_normal_rows(0), columns=list("abcdef"))
    detector.fit(X.assign(a=X["a"].where(X.index % 5 > 0))).set_output(
        transform="pandas"
    )
    assert compute_alarm_rate(detector, X.assign(a=np.nan)) < 0.3
    X_missing = X.assign(b=np.nan)
    assert compute_alarm_rate(detector, X_missing) == 1
    assert (detector.contributions(X_missing).idxmax(axis=1) == "b").all()


def test_labeled_outliers_improve_auc_without_masking_other_outliers(detector):
    similar_outliers = make_normal_rows(2) + np.array([2, 2, 0, 0, 0, 0])
    other_outliers = make_normal_rows(3) - np.array([0, 0, 0, 0, 6, 0])
    X = np.vstack([make_normal_rows(0, 2000), similar_outliers[:5]])
    X_test = make_normal_rows(1)
    aucs = {}
    other_alarm_rates = {}
    for name, y in [("labeled", np.repeat([1, -1], [2000, 5])), ("unlabeled", None)]:
        scores = detector.fit(X, y).score_samples(np.vstack([X_test, similar_outliers]))
        aucs[name] = roc_auc_score(np.arange(2000) < 1000, scores)
        other_alarm_rates[name] = compute_alarm_rate(detector, other_outliers)
        assert 0.02 < compute_alarm_rate(detector, X_test) < 0.09
        assert_allclose(
            detector.contributions(similar_outliers).sum(axis=1), -scores[1000:]
        )
    assert aucs["labeled"] > aucs["unlabeled"] + 0.04
    assert other_alarm_rates["labeled"] > other_alarm_rates["unlabeled"] - 0.06


def test_score_display_without_y_does_not_label_rows_normal(detector):
    display = ScoreDisplay.from_estimator(
        detector.fit(make_normal_rows(0, 200)), make_normal_rows(0, 200)
    )
    assert list(display.scores_) == ["held-out training rows", "rows of X"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "detector_class", [MahalanobisOODDetector, GeometricAnomalyDetector]
)
@pytest.mark.parametrize("fraction", [0.08, 0.1])
def test_rare_binary_column_is_not_trimmed(detector_class, fraction):
    def make_rows(seed, n_rows):
        rng = np.random.default_rng(seed)
        return np.c_[rng.normal(size=(n_rows, 3)), rng.random(n_rows) < fraction]

    for seed in range(3):
        detector = detector_class(random_state=0).fit(make_rows(seed, 1000))
        assert np.mean(detector.predict(make_rows(99, 2000)) < 0) < 0.09


def test_extreme_value_in_sparse_column_does_not_mask_outliers():
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(2, 1000, 4))
    X[:, 3] = (rng.random(1000) < 0.03) * rng.uniform(1, 2, 1000)
    X[0, 3] = 9999
    X_test[:, 3] = 30
    assert (MahalanobisOODDetector(random_state=0).fit(X).predict(X_test) < 0).all()


@pytest.mark.parametrize("n_rows", [1, 19])
def test_extreme_value_in_small_batch_does_not_mask_outliers(n_rows):
    X, X_test, batch = np.random.default_rng(0).normal(size=(3, 1000, 4))
    batch[0, 0] = 9999
    X_test[:, 0] = 8
    detector = MahalanobisOODDetector(random_state=0).fit(X)
    assert (detector.partial_fit(batch[:n_rows]).predict(X_test) < 0).all()


@pytest.mark.parametrize(
    "detector_class", [MahalanobisOODDetector, GeometricAnomalyDetector]
)
def test_repeated_sentinel_in_constant_column_is_flagged(detector_class):
    X = np.random.default_rng(0).normal(size=(1000, 4))
    X[:, 3] = 9999 * (np.arange(1000) < 20)
    assert (detector_class(random_state=0).fit_predict(X)[:20] < 0).mean() > 0.9


def test_frequent_levels_score_higher_than_rare_levels():
    rng = np.random.default_rng(0)
    levels = rng.choice(list("abcdef"), 1000, p=[0.6, 0.3, 0.07, 0.01, 0.01, 0.01])
    X = pd.DataFrame({"level": levels, "side": rng.choice(["p", "q"], 1000)})
    scores = GeometricAnomalyDetector(random_state=0).fit(X).score_samples(X)
    assert scores[levels >= "d"].max() < scores[levels <= "b"].min()


def test_overflowing_value_has_largest_contribution():
    X = np.random.default_rng(0).normal(size=(300, 3))
    detector = MahalanobisOODDetector(random_state=0).fit(X)
    assert detector.contributions([[0, 1e300, 0]]).argmax() == 1


def test_missing_values_do_not_raise_false_alarm_rate(detector):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 12))
    X += 0.1 * rng.normal(size=X.shape)
    is_incomplete = rng.random(3000) < 0.15
    X[is_incomplete[:, None] & (rng.random(X.shape) < 0.25)] = np.nan
    X = pd.DataFrame(X)
    is_incomplete = is_incomplete[1500:]
    X[12] = np.where(X[0].isna(), None, rng.choice(["a", "b"], 3000))
    X_test = X[1500:]
    detector.fit(X[:1500])
    assert compute_alarm_rate(detector, X_test[is_incomplete]) < 0.12
    assert compute_alarm_rate(detector, X_test[~is_incomplete]) > 0.02
    # A small shift is detected only if imputation has preserved the correlations.
    shifted = X_test[~is_incomplete].copy()
    shifted[3] += 1
    assert compute_alarm_rate(detector, shifted) > 0.9


def test_isolated_missing_values_allow_missing_values_in_other_columns(detector):
    X = make_normal_rows(0)
    X[[3, 5], [0, 1]] = np.nan
    assert (
        compute_alarm_rate(
            detector.fit(X), make_normal_rows(1) * [1, 1, np.nan, 1, 1, 1]
        )
        < 0.1
    )


def test_missing_binary_value_is_not_flagged(detector):
    X, X_test = (
        np.c_[make_normal_rows(seed), make_normal_rows(seed + 2)[:, 0] > 1]
        for seed in (0, 1)
    )
    X[0, -1] = X_test[:, -1] = np.nan
    assert compute_alarm_rate(detector.fit(X), X_test) < 0.1


def test_extreme_value_is_flagged_among_many_rare_categories(detector):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.geometric(0.6, (1500, 40)).astype(str)).map("level {}".format)
    X[40] = rng.lognormal(7, 0.3, 1500)
    detector.fit(X[:1000]).set_output(transform="pandas")
    X_test = X[1000:].copy()
    assert compute_alarm_rate(detector, X_test) < 0.12
    X_test[40] *= 10
    assert compute_alarm_rate(detector, X_test) > 0.8
