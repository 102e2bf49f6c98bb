import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import EmpiricalCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from skdigest import GeometricAnomalyDetector, MahalanobisOODDetector
from skdigest.outlier import CalibrationWarning, ScoreDisplay
from tests.estimators import make_tiny_estimator

PARAMETRIZE_DETECTORS = pytest.mark.parametrize(
    "name", ["MahalanobisOODDetector", "GeometricAnomalyDetector"]
)


def make_correlated_rows(n_rows, n_columns=6, seed=0):
    mixing = np.random.default_rng(99).normal(size=(n_columns, n_columns))
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns)) @ mixing


@pytest.mark.slow
@PARAMETRIZE_DETECTORS
@pytest.mark.parametrize(("n_rows", "rate"), [(100, 0.05), (400, 0.2)])
def test_false_alarm_rate_holds_on_new_rows(name, n_rows, rate):
    X_test = make_correlated_rows(1000, 12, seed=1000)
    alarm_rates = [
        np.mean(
            make_tiny_estimator(name, false_alarm_rate=rate)
            .fit(make_correlated_rows(n_rows, 12, seed))
            .predict(X_test)
            < 0
        )
        for seed in range(40)
    ]
    assert np.mean(alarm_rates) == pytest.approx(rate, abs=0.02)


@PARAMETRIZE_DETECTORS
def test_false_alarm_rate_holds_for_new_groups(name):
    def make_grouped_rows(seed):
        rng = np.random.default_rng(seed)
        centers = np.repeat(rng.normal(size=(60, 30)), 10, axis=0)
        return centers + 0.1 * rng.normal(size=(600, 30))

    def compute_alarm_rate(groups, shuffle, n_fits=3):
        detector = make_tiny_estimator(name, shuffle=shuffle)
        X_test = make_grouped_rows(100)
        tables = map(make_grouped_rows, range(n_fits))
        alarms = [detector.fit(X, groups=groups).predict(X_test) < 0 for X in tables]
        return np.mean(alarms)

    assert compute_alarm_rate(None, shuffle=True, n_fits=1) > 0.3
    assert compute_alarm_rate(None, shuffle="auto") < 0.13
    assert compute_alarm_rate(np.arange(600) // 10, shuffle=True) < 0.13


@PARAMETRIZE_DETECTORS
def test_insufficient_calibration_rows_emit_warning(name):
    with pytest.warns(CalibrationWarning, match="needs 999 held-out rows"):
        make_tiny_estimator(name, false_alarm_rate=0.001).fit(make_correlated_rows(200))


@PARAMETRIZE_DETECTORS
def test_insufficient_calibration_groups_emit_warning(name):
    with pytest.warns(CalibrationWarning, match="needs 19 held-out groups"):
        make_tiny_estimator(name).fit(
            make_correlated_rows(500), groups=np.arange(500) % 5
        )


def test_group_warning_counts_only_held_out_groups():
    with pytest.warns(CalibrationWarning, match="but there are 10"):
        make_tiny_estimator("GeometricAnomalyDetector", n_transformations=8).fit(
            make_correlated_rows(400, 16).reshape(400, 4, 4),
            groups=np.arange(400) // 20,
        )


@pytest.mark.slow
@PARAMETRIZE_DETECTORS
def test_sparse_columns_preserve_detection_and_false_alarm_rate(name):
    def make_rows(n_rows, seed):
        return np.hstack(
            [
                make_correlated_rows(n_rows, 5, seed),
                np.random.default_rng(seed).random((n_rows, 60)) < 0.004,
            ]
        )

    models = [
        make_tiny_estimator(name, random_state=seed).fit(make_rows(200, seed))
        for seed in range(30)
    ]
    X_test = make_rows(1000, 99)
    assert np.mean([model.predict(X_test) < 0 for model in models]) < 0.08
    X_test[:, 0] += 1000
    assert all((model.predict(X_test) == -1).all() for model in models)


@PARAMETRIZE_DETECTORS
def test_p_values_are_uniform_and_agree_with_predict(name):
    detector = make_tiny_estimator(name).fit(make_correlated_rows(5000))
    X_test = make_correlated_rows(5000, seed=1)
    p_values = detector.p_values(X_test)
    assert_allclose(np.quantile(p_values, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.04)
    assert_array_equal(p_values <= 0.05, detector.predict(X_test) == -1)
    assert detector.p_values(X_test[:1] + 100) == 1 / (
        1 + len(detector.calibration_scores_)
    )


@pytest.mark.parametrize(
    "detector_class", [MahalanobisOODDetector, GeometricAnomalyDetector]
)
def test_contributions_are_largest_for_changed_column(detector_class):
    X = pd.DataFrame(make_correlated_rows(1000, 5)).add_prefix("x")
    X = X.assign(fixed=1.0, kind=["p", "q"] * 500)[["kind", *X, "fixed"]]
    detector = detector_class(random_state=0).fit(X)
    for column_index, name in enumerate(X):
        changed = X[:30].assign(**{name: "r" if name == "kind" else X[name][:30] + 20})
        contributions = detector.contributions(changed)
        assert np.mean(contributions.argmax(axis=1) == column_index) > 0.9
        assert (contributions >= 0).all()
        assert_allclose(contributions.sum(axis=1), -detector.score_samples(changed))


@PARAMETRIZE_DETECTORS
def test_score_display_draws_all_rows_and_threshold(name):
    X = make_correlated_rows(300)
    y = np.repeat([1, -1], [280, 20])
    X[280:] += 50
    detector = make_tiny_estimator(name).fit(X, y)
    display = ScoreDisplay.from_estimator(detector, X, y)
    display.figure_.canvas.draw()
    assert display.ax_.lines[0].get_xdata()[0] == detector.offset_
    assert [
        patch.get_data().values.sum() for patch in display.ax_.patches
    ] == pytest.approx([100] * 3)
    assert (
        display.ax_.get_legend().texts[2].get_text()
        == "known outliers: 100% of 20 flagged"
    )


@PARAMETRIZE_DETECTORS
def test_labeled_outliers_are_excluded_from_training(name):
    X = pd.DataFrame(make_correlated_rows(220)).assign(kind="usual").rename(columns=str)
    X.loc[200:, ["0", "kind"]] = [1e3, "odd"]
    y = np.where(X.index < 200, 1, -1)
    detector = make_tiny_estimator(name)
    assert (detector.fit_predict(X, y)[200:] == -1).all()
    assert detector.encoder_.categories_[-1] == ["usual"]
    assert detector.score(X, y) == roc_auc_score(y, detector.score_samples(X)) == 1
    search = GridSearchCV(
        detector, {"false_alarm_rate": [0.1]}, scoring="roc_auc", cv=StratifiedKFold(2)
    )
    assert search.fit(X, y).best_score_ == 1


@PARAMETRIZE_DETECTORS
def test_unseen_values_are_predicted_as_outliers(name):
    X = pd.DataFrame(make_correlated_rows(200, 2), columns=["a", "b"]).assign(
        fixed=0.1, kind=["p", "q"] * 100
    )
    typical = X[:1].assign(a=0.0, b=0.0)
    rows = pd.concat([typical, typical.assign(fixed=0.1001), typical.assign(kind="r")])
    assert make_tiny_estimator(name).fit(X).predict(rows).tolist() == [1, -1, -1]


def test_mahalanobis_scores_match_empirical_covariance():
    X = make_correlated_rows(300)
    X_test = make_correlated_rows(50, seed=1)
    model = MahalanobisOODDetector(shrinkage=0).fit(X)
    assert_allclose(
        -2 * model.score_samples(X_test),
        EmpiricalCovariance().fit(X).mahalanobis(X_test),
    )


def test_class_scores_match_lda_with_tied_covariance():
    y = np.array(["b", "a", "c"] * 100)
    X = make_correlated_rows(300) + 5 * (y == "a")[:, None]
    X_test = make_correlated_rows(50, seed=1)
    lda = LinearDiscriminantAnalysis(store_covariance=True).fit(X, y)
    offsets = X_test[:, None] - lda.means_
    squared = np.einsum(
        "nki,ij,nkj->nk", offsets, np.linalg.inv(lda.covariance_), offsets
    )
    model = MahalanobisOODDetector(shrinkage=0).fit(X, y)
    assert_allclose(-2 * model.score_samples(X_test), squared.min(axis=1))


def test_difference_between_duplicate_columns_is_flagged():
    X = make_correlated_rows(2000, 2)[:, [0, 1, 1]]
    step = X[:, 1].std()
    rows = [[0, 0, 0], [0, step / 4, -step / 4]]
    assert_array_equal(
        MahalanobisOODDetector(random_state=0).fit(X).predict(rows), [1, -1]
    )


def test_only_geometric_detector_flags_center_of_ring():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 1000)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    ring += 0.03 * rng.normal(size=(1000, 2))
    hole = 0.3 * rng.uniform(-1, 1, size=(50, 2))
    assert (
        GeometricAnomalyDetector(random_state=0).fit(ring).predict(hole) == -1
    ).all()
    assert (MahalanobisOODDetector(random_state=0).fit(ring).predict(hole) == 1).all()
