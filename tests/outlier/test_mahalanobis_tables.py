import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import EmpiricalCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV

from skdigest import MahalanobisOODDetector
from tests.outlier.test_detectors import make_correlated_rows

pytestmark = pytest.mark.filterwarnings("ignore::skdigest.outlier.CalibrationWarning")


def make_three_classes(n_rows=300, seed=0):
    y = np.array(["b", "a", "c"] * (n_rows // 3))
    class_means = 2 * (y[:, None] == np.array(list("aabbcc")))
    return make_correlated_rows(n_rows, seed=seed) + class_means, y


def test_predict_class_matches_lda():
    X, y = make_three_classes()
    X_test, _ = make_three_classes(seed=1)
    model = MahalanobisOODDetector(shrinkage=0).fit(X, y)
    lda = LinearDiscriminantAnalysis(store_covariance=True).fit(X, y)
    assert_array_equal(model.predict_class(X_test), lda.predict(X_test))
    assert_allclose(model.means_, lda.means_)
    assert_allclose(model.covariance_, lda.covariance_)


def test_relative_score_subtracts_distance_to_all_rows():
    X, y = make_three_classes()
    X_test, _ = make_three_classes(seed=1)
    absolute, relative = (
        MahalanobisOODDetector(shrinkage=0, relative=r).fit(X, y) for r in (False, True)
    )
    expected = (
        absolute.score_samples(X_test)
        + EmpiricalCovariance().fit(X).mahalanobis(X_test) / 2
    )
    assert_allclose(relative.score_samples(X_test), expected, atol=1e-6)
    assert_allclose(relative.contributions(X_test).sum(axis=1), -expected, atol=1e-6)
    with pytest.raises(ValueError, match="two or more classes"):
        relative.fit(X)


def test_missing_values_are_marginalized():
    X = make_correlated_rows(500)
    X_test = make_correlated_rows(20, seed=1)
    is_missing = np.random.default_rng(0).random(X_test.shape) < 0.3
    model = MahalanobisOODDetector(shrinkage=0).fit(X)
    model.missing_penalty_ = 0  # as training had no missing values
    scores = model.score_samples(np.where(is_missing, np.nan, X_test))
    for row, is_observed, score in zip(X_test, ~is_missing, scores, strict=True):
        expected = (
            EmpiricalCovariance().fit(X[:, is_observed]).mahalanobis([row[is_observed]])
        )
        assert -2 * score == pytest.approx(expected[0], rel=1e-6)


def test_rare_categories_do_not_mask_numeric_outlier():
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=3000), "kind": "usual"})
    X.loc[:299, "kind"] = [f"rare {i % 50}" for i in range(300)]
    assert (
        MahalanobisOODDetector(random_state=0).fit(X).predict(X[-1:].assign(x=6.0))
        == -1
    )


@given(st.lists(st.integers(3, 299), max_size=4, unique=True), st.booleans())
def test_partial_fit_matches_fit(split_indices, sort_by_class):
    X, y = make_three_classes()
    order = np.argsort(y, kind="stable") if sort_by_class else np.arange(300)
    X = X[order] + 1e6
    y = y[order]
    # Constant in the first batch, unless the rest is so small as to be screened out.
    n_constant = min(split_indices) if 0 < min(split_indices, default=0) < 200 else 0
    X[:, 0] = 5.0 + (np.arange(300) >= n_constant) * np.cos(np.arange(300))
    full = MahalanobisOODDetector().fit(X, y)
    streamed = MahalanobisOODDetector()
    for rows in np.split(np.arange(300), sorted(split_indices)):
        streamed.partial_fit(X[rows], y[rows])
    assert streamed.classes_.tolist() == ["a", "b", "c"]
    assert_allclose(streamed.means_, full.means_)
    assert_allclose(streamed.covariance_, full.covariance_, rtol=1e-6, atol=1e-6)
    assert_allclose(streamed.score_samples(X), full.score_samples(X), rtol=1e-4)


def test_partial_fit_stays_calibrated_in_bounded_memory():
    rates = []
    for stream in range(4):  # one stream's rate has a standard deviation of 0.004
        model = MahalanobisOODDetector(random_state=stream)
        sizes = []
        for batch in np.split(make_correlated_rows(20_000, 20, stream), 20):
            sizes.append(len(pickle.dumps(model.partial_fit(batch))))
        assert sizes[-1] < sizes[12] + 100
        X_test = make_correlated_rows(20_000, 20, 1000 + stream)
        rates.append(np.mean(model.predict(X_test) < 0))
    assert np.mean(rates) == pytest.approx(0.05, abs=0.01)


def test_partial_fit_discards_scores_of_early_models():
    rng = np.random.default_rng(0)
    centers = np.repeat(rng.normal(size=(40, 10)), 50, axis=0)
    X = centers + 0.1 * rng.normal(size=(2000, 10))
    model = MahalanobisOODDetector(random_state=0)
    groups = np.arange(2000) // 50
    for rows in np.split(np.arange(2000), 10):
        model.partial_fit(X[rows], groups=groups[rows])
    assert (
        np.mean(model.predict(rng.normal(size=(500, 10)) + 8 * np.eye(10)[0]) < 0) > 0.8
    )


def test_partial_fit_handles_initially_constant_or_empty_column():
    X = make_correlated_rows(2000)
    model = MahalanobisOODDetector(random_state=0)
    X[:1800, 0] = 0
    for batch in np.split(X, 10):
        model.partial_fit(batch)
    assert (model.predict(X[:50] + 100 * np.eye(6)[1]) == -1).all()
    with pytest.raises(ValueError, match="position 0 was empty in the first batch"):
        model.fit(X * [np.nan, 1, 1, 1, 1, 1]).partial_fit(X)


def test_unshuffled_folds_of_sorted_classes_contain_every_class():
    y = np.arange(1000) // 100
    X = (
        make_correlated_rows(1000)
        + 50 * np.random.default_rng(0).normal(size=(10, 6))[y]
    )
    in_blocks, shuffled = (
        MahalanobisOODDetector(shuffle=s, random_state=0).fit(X, y)
        for s in (False, True)
    )
    assert in_blocks.offset_ == pytest.approx(shuffled.offset_, rel=0.1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflowing_value_is_an_outlier():
    model = MahalanobisOODDetector(relative=True).fit(*make_three_classes())
    assert model.predict([[1e200, 0, 0, 0, 0, 0]]) == -1


def test_partial_fit_makes_new_class_normal():
    X, y = make_three_classes()
    model = MahalanobisOODDetector(random_state=0).fit(X, y)
    X_new_class = make_correlated_rows(100, seed=1) + 30
    X_test = make_correlated_rows(500, seed=2) + 30
    assert (model.predict(X_test) == -1).all()
    model.partial_fit(X_new_class, ["A"] * 100)
    assert np.mean(model.predict(X_test) == 1) > 0.9
    assert set(model.predict_class(X_test)) == {"A"}


def test_invalid_batch_leaves_state_unchanged():
    X, y = make_three_classes()
    model = MahalanobisOODDetector().fit(X, y)
    before = pickle.dumps(model)
    for batch, message in [
        ((X, None), "Pass y to every call"),
        ((X, [1] * 300), "mixes text"),
        ((X[:, :2], y), "expecting 6"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*batch)
    assert pickle.dumps(model.partial_fit(X, [-1] * 300)) == before


@pytest.mark.parametrize("shrinkage", ["auto", 0])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_classes"),
    [(40, 200, 2), (60, 5, 60), (61, 5, 40), (3000, 16, 1000)],
)
def test_degenerate_shapes_give_finite_scores_and_correct_classes(
    n_rows, n_columns, n_classes, shrinkage
):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    class_means = 30 * rng.normal(size=(n_classes, n_columns))
    X = class_means[y] + rng.normal(size=(n_rows, n_columns))
    model = MahalanobisOODDetector(shrinkage=shrinkage, random_state=0).fit(X, 7 * y)
    scores = model.score_samples(X)
    assert np.isfinite(scores).all()
    assert (scores <= 0).all()
    assert_array_equal(model.predict_class(X), 7 * y)
    assert model.predict(X[:1] + 1e4) == -1


def test_grid_search_without_labels_selects_suitable_shrinkage():
    def select_shrinkage(X):
        grid = {"shrinkage": [0, 0.3, 1]}
        return (
            GridSearchCV(MahalanobisOODDetector(random_state=0), grid, cv=3)
            .fit(X)
            .best_params_["shrinkage"]
        )

    rng = np.random.default_rng(0)
    assert select_shrinkage(make_correlated_rows(1500)) == 0
    assert (
        select_shrinkage(
            rng.normal(size=(90, 3)) @ rng.normal(size=(3, 60))
            + rng.normal(size=(90, 60))
        )
        == 0.3
    )
