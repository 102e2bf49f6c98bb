import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, get_scorer, log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from skdigest import LabeledKFold, labeled_cross_val_predict, labeled_scorer
from tests.estimators import make_tiny_estimator

X, Y = load_iris(return_X_y=True)
IS_LABELED = np.arange(150) % 5 == 0
PARTIAL_Y = np.where(IS_LABELED, Y, -1)
STRING_Y = np.array(["a", "b", "c"], object)[Y]
MODELS = [
    LabelSpreading(gamma=2),
    make_pipeline(StandardScaler(), SelfTrainingClassifier(LogisticRegression())),
    make_tiny_estimator("FlowGMMClassifier"),
]


@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_split_tests_each_label_once_and_trains_on_other_rows(seed, n_splits, shuffle):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat([-1, 0, 1, 2], rng.integers(4, 20, 4)))
    cv = LabeledKFold(n_splits, shuffle=shuffle, random_state=seed)
    folds = list(cv.split(y[:, None], y))
    assert len(folds) == cv.get_n_splits()
    assert sorted(np.concatenate([t for _, t in folds])) == list(np.flatnonzero(y >= 0))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(len(y)))
        assert (
            np.abs(np.bincount(y[test]) - np.bincount(y[y >= 0]) / n_splits).max() < 1
        )


def test_split_excludes_test_groups_from_training():
    groups = np.arange(150) % 14
    for train, test in LabeledKFold(3).split(X, PARTIAL_Y, groups):
        assert IS_LABELED[test].all()
        assert_array_equal(train, np.flatnonzero(~np.isin(groups, groups[test])))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_scores_and_predictions_equal_manual_loop(model):
    cv = LabeledKFold(3, shuffle=True, random_state=0)
    losses = []
    held_out = np.zeros((150, 3))
    for train, test in cv.split(X, PARTIAL_Y):
        held_out[test] = (
            clone(model).fit(X[train], PARTIAL_Y[train]).predict_proba(X[test])
        )
        losses.append(log_loss(Y[test], held_out[test]))
    assert_allclose(
        -cross_val_score(model, X, PARTIAL_Y, cv=cv, scoring="neg_log_loss"), losses
    )
    result = labeled_cross_val_predict(
        model, X, PARTIAL_Y, cv=cv, method="predict_proba"
    )
    assert_allclose(result, held_out[IS_LABELED])
    assert_array_equal(
        labeled_cross_val_predict(model, X, PARTIAL_Y, cv=cv), result.argmax(axis=1)
    )


@pytest.mark.parametrize("model", MODELS)
def test_scorer_skips_unlabeled_rows(model):
    model = clone(model).fit(X, PARTIAL_Y)
    for name, scorer in labeled_scorer(
        ["accuracy", "neg_log_loss", "roc_auc_ovr"]
    ).items():
        assert scorer(model, X, PARTIAL_Y) == get_scorer(name)(
            model, X[IS_LABELED], Y[IS_LABELED]
        )


@pytest.mark.parametrize(
    "cv", [LabeledKFold(2), KFold(2, shuffle=True, random_state=0)]
)
@pytest.mark.parametrize(
    "y",
    [
        np.where(IS_LABELED, Y, np.nan),
        np.where(IS_LABELED, Y, None),
        np.where(IS_LABELED, STRING_Y, None).tolist(),
        np.where(IS_LABELED, STRING_Y, -1),
        pd.Series(STRING_Y, dtype="category").where(IS_LABELED),
        pl.Series(np.where(IS_LABELED, STRING_Y, None).tolist()),
    ],
)
@pytest.mark.slow
def test_search_accepts_every_unlabeled_marker(y, cv):
    scoring = labeled_scorer("neg_log_loss")
    search = GridSearchCV(
        MODELS[2], {"noise": [0.1]}, scoring=scoring, cv=cv, error_score="raise"
    )
    expected = search.fit(X, PARTIAL_Y).best_score_
    assert pickle.loads(pickle.dumps(search.fit(X, y))).best_score_ == pytest.approx(
        expected
    )


def test_routed_weights_are_subset_to_labeled_rows():
    weights = np.arange(150.0)
    cv = KFold(2, shuffle=True, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        result = cross_validate(
            MODELS[0],
            X,
            PARTIAL_Y,
            cv=cv,
            scoring=labeled_scorer(scorer),
            params={"sample_weight": weights},
            return_estimator=True,
        )
    for model, score, (_, test) in zip(
        result["estimator"], result["test_score"], cv.split(X), strict=True
    ):
        assert score == pytest.approx(
            model.score(X[test], Y[test], (weights * IS_LABELED)[test])
        )


def test_predict_proba_keeps_column_of_singleton_class():
    y = np.where(Y == 0, -1, PARTIAL_Y)
    y[0] = 0
    with pytest.warns(UserWarning, match="least populated"):
        result = labeled_cross_val_predict(MODELS[0], X, y, method="predict_proba")
    assert result.shape == (21, 3)
    assert result[0, 0] == 0


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="n_splits"):
        LabeledKFold(1)
    with pytest.raises(ValueError, match="y has 0"):
        next(LabeledKFold().split(X, np.full(150, -1)))
    with pytest.raises(ValueError, match="no labelled rows"):
        labeled_scorer()(clone(MODELS[0]).fit(X, PARTIAL_Y), X, np.full(150, -1))
    with pytest.raises(ValueError, match="a LabeledKFold"):
        labeled_cross_val_predict(MODELS[0], X, PARTIAL_Y, cv=KFold())


def test_log_loss_is_defined_when_class_is_absent():
    model = clone(MODELS[0]).fit(X, PARTIAL_Y)
    expected = log_loss(Y[:100:5], model.predict_proba(X[:100:5]), labels=[0, 1, 2])
    assert labeled_scorer("neg_log_loss")(model, X[:100], PARTIAL_Y[:100]) == -expected


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_cross_val_predict_accepts_none_marker(model):
    assert_array_equal(
        labeled_cross_val_predict(model, X, np.where(IS_LABELED, Y, None)),
        labeled_cross_val_predict(model, X, PARTIAL_Y),
    )


def test_supervised_estimator_raises():
    model = LogisticRegression(max_iter=500)
    with pytest.raises(ValueError, match="unlabelled rows as a class"):
        labeled_cross_val_predict(model, X, PARTIAL_Y)
    with pytest.raises(ValueError, match="unlabelled rows as a class"):
        labeled_scorer()(model.fit(X, PARTIAL_Y), X, PARTIAL_Y)


@pytest.mark.filterwarnings("ignore:The least populated")
def test_split_raises_when_fold_changes_meaning_of_minus_one():
    y = np.r_[0, [1] * 5, [-1] * 4]
    with pytest.raises(ValueError, match="a class or the marker"):
        list(LabeledKFold(2).split(y[:, None], y))


def sum_weights(estimator, X, y, sample_weight=None):
    return len(y) if sample_weight is None else np.sum(sample_weight)


def count_rows(estimator, X, y):
    return len(y)


def compute_unweighted_accuracy(y_true, y_pred):
    return accuracy_score(y_true, y_pred)


def run_weighted_search(scoring, y=Y):
    """Return each metric's mean score, and the number of warnings about weights."""
    model = make_tiny_estimator("FlowGMMClassifier", max_iter=1, teacher=False)
    if sklearn.get_config()["enable_metadata_routing"]:
        model.set_fit_request(sample_weight=True)
    search = GridSearchCV(
        model, {}, scoring=scoring, cv=LabeledKFold(2), refit=False, error_score="raise"
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        search.fit(X, y, sample_weight=np.arange(1.0, 151.0))
    scores = {
        name.removeprefix("mean_test_"): values[0]
        for name, values in search.cv_results_.items()
        if name.startswith("mean_test_")
    }
    return scores, sum("sample_weight" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_log_loss",
        ["accuracy", "neg_log_loss"],
        {"weighted": "accuracy", "plain": make_scorer(compute_unweighted_accuracy)},
        make_scorer(compute_unweighted_accuracy),
        sum_weights,
        count_rows,
    ],
)
def test_search_passes_weights_as_it_does_to_the_unwrapped_scorer(scoring):
    assert run_weighted_search(labeled_scorer(scoring)) == run_weighted_search(scoring)


def test_multimetric_callables_get_the_weights_that_each_gets_alone():
    scorers = {"weights": sum_weights, "rows": count_rows}
    scores, _ = run_weighted_search(labeled_scorer(scorers), PARTIAL_Y)
    alone, _ = run_weighted_search(labeled_scorer(sum_weights), PARTIAL_Y)
    assert scores == {"weights": alone["score"], "rows": IS_LABELED.sum() / 2}


@pytest.mark.parametrize("is_multimetric", [False, True])
def test_routed_weights_reach_only_the_scorers_that_request_them(is_multimetric):
    with sklearn.config_context(enable_metadata_routing=True):
        scoring = get_scorer("neg_log_loss").set_score_request(sample_weight=True)
        if is_multimetric:
            plain = get_scorer("neg_log_loss").set_score_request(sample_weight=False)
            scoring = {"weighted": scoring, "plain": plain, "rows": count_rows}
        scores, n_warnings = run_weighted_search(labeled_scorer(scoring))
        assert (scores, n_warnings) == run_weighted_search(scoring)
    assert len(set(scores.values())) == len(scores)
