import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skdigest import SelectiveTransferClassifier
from skdigest.transfer import TaskWarning
from skdigest.transfer._similarity import (
    compute_filter_histograms,
    find_nearest_source_rows,
)
from tests.estimators import make_tiny_estimator

NAME = "SelectiveTransferClassifier"


@given(st.integers(0, 99), st.integers(1, 20))
def test_table_neighbors_equal_scikit_learn(seed, k):
    target, source = np.random.default_rng(seed).normal(size=(2, 20, 3))
    assert_array_equal(
        find_nearest_source_rows(target, source, k),
        NearestNeighbors(n_neighbors=k).fit(source).kneighbors(target)[1],
    )


def test_images_are_ranked_by_symmetric_divergence_of_texture():
    rng = np.random.default_rng(0)
    stripes = np.sin(2 * np.arange(12) + rng.uniform(0, 6, (40, 1, 1, 1)))
    stripes = stripes + rng.normal(0, 0.2, (40, 1, 12, 12))
    target = stripes[:5]
    source = np.concatenate([stripes[5:], stripes[5:].swapaxes(2, 3)])
    p, q = compute_filter_histograms(target, source)
    divergences = (rel_entr(p[:, None], q) + rel_entr(q, p[:, None])).sum(axis=2)
    neighbors = find_nearest_source_rows(target, source, 20)
    assert_allclose(
        np.take_along_axis(divergences, neighbors, 1),
        np.sort(divergences)[:, :20],
        atol=1e-4,
    )
    assert neighbors.max() < 35


def test_relevant_source_rows_are_selected_and_improve_accuracy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1030, 8))
    source = rng.normal(size=(4000, 8))
    source[1000:] += 6
    y = X[:, 0] * X[:, 1] > 0
    labels = np.digitize(source[:, 0] * source[:, 1], [-0.5, 0, 0.5])
    labels[1000:] = rng.integers(4, size=3000)
    model = SelectiveTransferClassifier(
        32, learning_rate=0.02, max_iter=400, random_state=0
    )
    with pytest.warns(TaskWarning):
        target_only_score = model.fit(X[:20], y[:20]).score(X[30:], y[30:])
    assert (
        model.fit(X[:20], y[:20], source, labels).score(X[30:], y[30:])
        > target_only_score + 0.15
    )
    assert not model.source_counts_[1000:].any()
    assert model.source_counts_.sum() == sum(map(len, model.neighbors_))


def test_neighborhoods_grow_only_for_hard_rows():
    X = np.array([[-3.0], [3.0]] * 10 + [[0.0], [0.0]])
    source = np.random.default_rng(0).normal(size=(200, 1))
    model = make_tiny_estimator(
        NAME, n_neighbors=5, n_rounds=2, max_iter=100, dropout=0, source_weight=0
    )
    model.fit(X, np.arange(22) % 2, source, source[:, 0] > 0)
    sizes = list(map(len, model.neighbors_))
    assert sorted(sizes[20:]) == [15, 25]
    assert set(sizes[:20]) == {5}


def test_pipeline_transforms_source_in_search():
    X, source = np.split(np.random.default_rng(0).normal(50, 9, size=(140, 3)), [40])
    y = X[:, 0] > 50
    labels = source[:, 0] > 45
    steps = [("scale", StandardScaler()), ("model", make_tiny_estimator(NAME))]
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            Pipeline(steps, transform_input=["X_source"]),
            {"model__n_rounds": [2]},
            cv=2,
        )
        search.fit(X, y, X_source=source, y_source=labels)
    scale = StandardScaler().fit(X).transform
    direct = make_tiny_estimator(NAME, n_rounds=2).fit(
        scale(X), y, scale(source), labels
    )
    assert_allclose(search.predict_proba(X), direct.predict_proba(scale(X)))


def test_invalid_source_raises_value_error():
    X = pd.DataFrame(np.eye(4), columns=list("abcd"))
    y = [0, 1, 0, 1]
    for source, labels, message in [
        (
            X.rename(columns={"a": "z"}),
            y,
            r"(?s)In X_source.*unseen at fit time:\s+- z",
        ),
        (X, None, "given together"),
        (X, [1] * 4, "y_source: y has only one class"),
        (X, y[:3], "y_source: .* inconsistent"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_tiny_estimator(NAME).fit(X, y, source, labels)


def test_categories_absent_from_target_are_learned_from_source():
    levels = np.random.default_rng(0).integers(100, size=3000)
    X = pd.DataFrame({"kind": pd.Categorical(levels), "site": 1})
    y = levels % 2
    model = SelectiveTransferClassifier(
        16, selection="all", learning_rate=0.02, random_state=0
    )
    assert (
        model.fit(X[:40], y[:40], X[200:], y[200:]).score(X[40:200], y[40:200]) > 0.95
    )
    model = make_tiny_estimator(NAME, n_neighbors=3, n_rounds=1).fit(
        X[:40], y[:40], X[200:], y[200:]
    )
    assert_array_equal(levels[200:][[row[0] for row in model.neighbors_]], levels[:40])


def test_constant_target_column_affects_selection():
    source = np.random.default_rng(0).normal(size=(1000, 3))
    source[:, 0] = np.arange(1000) % 10
    y = source[:, 1] > 0
    model = make_tiny_estimator(NAME, n_neighbors=3, n_rounds=1).fit(
        source[:200:10], y[:200:10], source[200:], y[200:]
    )
    assert not source[200:, 0][model.source_counts_ > 0].any()


def test_source_in_other_units_warns():
    X = np.random.default_rng(0).normal(50, 9, size=(140, 3))
    with pytest.warns(TaskWarning, match="transform_input"):
        make_tiny_estimator(NAME).fit(
            X[:40] / 9 - 5.5, X[:40, 0] > 50, X[40:], X[40:, 0] > 50
        )
