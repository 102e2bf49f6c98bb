import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from skdigest import MahalanobisOODDetector
from skdigest.distributed import fit_partitions
from tests.distributed.frames import split_table

N_ROWS = 24_000
MIXING = np.random.default_rng(0).normal(size=(4, 4))


def make_rows(n_rows, seed, noise=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, 4)) @ MIXING + noise * rng.normal(
        size=(n_rows, 4)
    )
    return pd.DataFrame(values).add_prefix("x")


def fit_table(table, target=None, groups=None, **parameters):
    detector = MahalanobisOODDetector(random_state=0, **parameters)
    frame = split_table(table, 4)
    return fit_partitions(detector, frame, target, groups=groups, sample_size=6000)


def compute_alarm_rate(detector, X):
    return np.mean(detector.predict(X) == -1)


def test_moments_are_those_of_all_rows_of_sorted_classes():
    X = make_rows(N_ROWS, 1)
    y = np.repeat(["a", "b", "rare"], [N_ROWS // 2, N_ROWS // 2 - 5, 5])
    X[y == "b"] += 3
    detector = fit_table(X.assign(y=y), "y")
    by_class = X.groupby(y)
    assert detector.classes_.tolist() == ["a", "b", "rare"]
    assert_allclose(detector.means_, by_class.mean(), atol=1e-9)
    deviations = X - by_class.transform("mean")
    assert_allclose(detector.covariance_, deviations.cov(ddof=0), atol=1e-9)


def test_partition_of_anomalies_does_not_change_auroc_or_false_alarms():
    X = pd.concat([make_rows(N_ROWS, 1), make_rows(1000, 2) + 40], ignore_index=True)
    X.loc[::50, "x1"] = np.nan
    normal = make_rows(20_000, 3)
    test_rows = pd.concat([normal, make_rows(2000, 4, noise=1)])
    is_normal = np.arange(len(test_rows)) < len(normal)
    detector = fit_table(X)
    in_memory = MahalanobisOODDetector(random_state=0).fit(X)
    actual, expected = (
        roc_auc_score(is_normal, model.score_samples(test_rows))
        for model in (detector, in_memory)
    )
    assert actual == pytest.approx(expected, abs=0.005)
    assert compute_alarm_rate(detector, normal) == pytest.approx(0.05, abs=0.015)


def test_anomalies_with_rare_levels_are_trimmed():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 4))).add_prefix("x").assign(level="a")
    # They are 5% of the table, and more than 40% of its sample.
    n_anomalies = N_ROWS // 20
    is_anomaly = X.index < n_anomalies
    X.loc[is_anomaly, "level"] = [f"level_{i % 30}" for i in range(n_anomalies)]
    X.loc[is_anomaly, ["x0", "x1"]] = rng.normal(0, 8, (n_anomalies, 2))
    detector = MahalanobisOODDetector(random_state=0)
    actual = fit_partitions(detector, split_table(X), sample_size=1000)
    expected = detector.fit(X)
    assert_allclose(actual.covariance_[:4, :4], expected.covariance_[:4, :4], atol=0.2)


@pytest.mark.slow
def test_rare_levels_are_normal_and_do_not_bias_the_threshold():
    def make_mixed_rows(seed):
        rng = np.random.default_rng(seed)
        is_rare = rng.random(N_ROWS) < 0.04
        levels = np.where(is_rare, rng.integers(1, 40, N_ROWS), 0)
        return make_rows(N_ROWS, seed).assign(level=[f"level_{i}" for i in levels])

    detector = fit_table(make_mixed_rows(1))
    X = make_mixed_rows(2)
    assert compute_alarm_rate(detector, X) == pytest.approx(0.05, abs=0.015)
    assert compute_alarm_rate(detector, X[:50].assign(level="new")) == 1


@pytest.mark.slow
def test_later_ids_are_not_flagged():
    X = make_rows(2 * N_ROWS, 1).assign(order=np.arange(2 * N_ROWS) // 3)
    detector = fit_table(X[:N_ROWS])
    assert compute_alarm_rate(detector, X[N_ROWS:]) == pytest.approx(0.05, abs=0.015)


@pytest.mark.slow
def test_false_alarm_rate_applies_to_new_groups():
    def make_grouped_rows(n_groups, seed):
        rng = np.random.default_rng(seed)
        groups = rng.integers(n_groups, size=N_ROWS // 2)
        centers = rng.normal(size=(n_groups, 20))
        values = centers[groups] + 0.3 * rng.normal(size=(len(groups), 20))
        return pd.DataFrame(values).add_prefix("x"), groups

    X, groups = make_grouped_rows(60, 1)
    new_rows, _ = make_grouped_rows(2000, 2)
    grouped = fit_table(X.assign(machine=groups), groups="machine")
    assert compute_alarm_rate(grouped, new_rows) < 0.15
    assert compute_alarm_rate(fit_table(X), new_rows) > 0.3


@pytest.mark.slow
def test_labeled_outliers_are_excluded_and_a_rare_label_is_ambiguous():
    X = make_rows(N_ROWS, 1)
    is_outlier = X.index < N_ROWS // 8
    X[is_outlier] += 2
    table = X.assign(y=is_outlier.astype(int))
    with pytest.raises(ValueError, match="Set outlier_label=1"):
        fit_table(table, "y")
    detector = fit_table(table, "y", outlier_label=1)
    assert_allclose(detector.means_[0], X[~is_outlier].mean(), atol=1e-3)
    assert compute_alarm_rate(detector, make_rows(9000, 2)) == pytest.approx(
        0.05, abs=0.015
    )


def test_result_can_be_pickled_and_updated():
    detector = fit_table(make_rows(N_ROWS, 1))
    X = make_rows(5000, 2)
    restored = pickle.loads(pickle.dumps(detector))
    assert_array_equal(restored.score_samples(X), detector.score_samples(X))
    restored.partial_fit(X)
    assert restored.moments_["counts"].sum() == pytest.approx(N_ROWS + len(X), abs=5)
    assert restored.offset_ == pytest.approx(detector.offset_, rel=0.05)
