import pickle
from functools import cache

import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.func import functional_call
from torch.testing import assert_close

from skdigest import MAMLClassifier, MAMLRegressor
from skdigest.nn import MLP
from skdigest.transfer import TaskWarning, adapted_scorer
from skdigest.transfer._learner import (
    MetaLearner,
    WeightedSamples,
    compute_cross_entropy,
    make_prototype_head,
)
from tests.estimators import make_tiny_estimator

FAST_PARAMETERS = {
    "hidden_layer_sizes": 16,
    "learning_rate": 0.03,
    "n_inner_steps": 2,
    "max_iter": 50,
    "random_state": 0,
}


def make_learner_and_tasks(first_order=False, uses_prototypes=False):
    generator = torch.Generator().manual_seed(0)
    learner = MetaLearner(
        MLP(2, [3], 2, 0, generator),
        compute_cross_entropy,
        n_steps=2,
        learning_rate=0.3,
        first_order=first_order,
        uses_prototypes=uses_prototypes,
    ).double()
    inputs = torch.randn((2, 3, 4, 2), generator=generator).double()
    targets = torch.eye(2).repeat(3, 2, 1).double()
    weights = torch.full((3, 4), 0.25).double()
    return learner, tuple(WeightedSamples(part, targets, weights) for part in inputs)


@pytest.mark.parametrize("uses_prototypes", [False, True])
def test_meta_gradient_matches_finite_differences(uses_prototypes):
    learner, tasks = make_learner_and_tasks(uses_prototypes=uses_prototypes)
    names, weights = zip(*learner.named_parameters(), strict=True)

    def compute_loss(*weights):
        return functional_call(
            learner, dict(zip(names, weights, strict=True)), (tasks,)
        ).mean()

    assert torch.autograd.gradcheck(compute_loss, weights)


def test_first_order_gradient_equals_sgd_on_each_task():
    learner, tasks = make_learner_and_tasks(first_order=True)
    learner(tasks).sum().backward()
    total = 0
    for task in range(3):
        network = make_learner_and_tasks()[0].network
        optimizer = torch.optim.SGD(network.parameters(), 0.3)
        for rows in (tasks[0], tasks[0], tasks[1]):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                network(rows.inputs[task]), rows.targets[task]
            ).backward()
            optimizer.step()
        total += network.hidden1[0].weight.grad
    assert_close(learner.network.hidden1[0].weight.grad, total)


def test_prototype_head_predicts_nearest_present_mean():
    means, rows = torch.randn((2, 9, 3), generator=torch.Generator().manual_seed(0))
    weight, bias = make_prototype_head(means, torch.arange(9) < 5).values()
    assert_close(
        (rows @ weight.T + bias).argmax(1), torch.cdist(rows, means[:5]).argmin(1)
    )


def make_shop_data(n_shops=60, seed=0):
    rng = np.random.default_rng(seed)
    groups = np.arange(n_shops).repeat(25)
    X = rng.normal(size=(len(groups), 2))
    return X, 100 + X[:, 1] + rng.choice([-2, 2], n_shops)[groups] * X[:, 0], groups


@cache
def get_fitted_regressor():
    return MAMLRegressor(
        **FAST_PARAMETERS
        | {"max_iter": 100, "hidden_layer_sizes": [32, 32], "n_inner_steps": 4}
    ).fit(*make_shop_data())


@pytest.mark.slow
def test_adapt_fits_new_task_without_modifying_model():
    X, y, groups = make_shop_data(seed=1)
    before = pickle.dumps(get_fitted_regressor())
    with pytest.warns(TaskWarning):
        assert get_fitted_regressor().score(X, y) < 0.3
    assert get_fitted_regressor().score(X, y, groups=groups) > 0.8
    adapted = pickle.loads(pickle.dumps(get_fitted_regressor().adapt(X[:10], y[:10])))
    assert adapted.score(X[10:25], y[10:25]) > 0.8
    assert pickle.dumps(get_fitted_regressor()) == before


def test_adapt_is_chunk_invariant_and_finite_for_extreme_target():
    X, y, _ = make_shop_data(1)
    adapted_in_chunks = get_fitted_regressor().adapt(
        np.tile(X, (200, 1)), np.tile(y, 200)
    )
    assert_allclose(
        adapted_in_chunks.predict(X),
        get_fitted_regressor().adapt(X, y).predict(X),
        rtol=1e-6,
    )
    assert np.isfinite(get_fitted_regressor().adapt(X[:1], [1e9]).predict(X)).all()


def test_adapt_retains_shared_classes_and_adds_new_ones():
    X, y, groups = make_shop_data()
    labels = np.where(y > 100, "high", "low")
    groups[:5] = np.arange(100, 105)  # tasks of one row
    model = MAMLClassifier(**FAST_PARAMETERS).fit(X, labels, groups)
    assert model.n_ways_ is None
    with pytest.warns(TaskWarning, match="has not adapted"):
        unadapted = model.predict_proba(X)
    unadapted_accuracy = np.mean(model.classes_[unadapted.argmax(1)] == labels)
    assert model.score(X, labels, groups=groups) > unadapted_accuracy + 0.1
    one_class = model.adapt(X[:5], ["low"] * 5)
    assert (one_class.predict_proba(X[:5])[:, 1] > unadapted[:5, 1]).all()
    added = model.adapt([[9, 9], [0, -1]], ["extreme", "low"])
    assert added.classes_.tolist() == ["extreme", "high", "low"]
    assert added.predict([[8, 9]]) == ["extreme"]
    assert model.adapt(X[:2], [7, 3]).predict(X[:2]).tolist() == [7, 3]


@pytest.mark.parametrize("as_images", [False, True])
@pytest.mark.slow
def test_learned_features_separate_unseen_classes(as_images):
    rng = np.random.default_rng(0)
    y = np.arange(120).repeat(6)
    X = rng.normal(size=(720, 16))
    X[:, :4] = rng.normal(size=(120, 4))[y] + 0.05 * X[:, :4]
    shape = (4, 4) if as_images else None
    model = MAMLClassifier(
        image_shape=shape,
        **FAST_PARAMETERS
        | {
            "n_inner_steps": 1,
            "batch_size": 4,
            "learning_rate": 0.01 if as_images else 0.03,
        },
    )
    model.fit(X[:600], y[:600])
    assert model.n_ways_ == 5
    assert model.score(X[600:], y[600:], groups=y[600:] // 5) > 0.8
    with pytest.warns(TaskWarning):
        assert model.score(X[:600], y[:600]) > 0.3
    with pytest.raises(ValueError, match="only one class"):
        model.adapt(X[:2], y[:2])


def test_search_routes_groups_or_warns():
    X, y, groups = make_shop_data(20)
    pipeline = make_pipeline(
        StandardScaler(), make_tiny_estimator("MAMLRegressor", max_iter=15)
    )
    search = GridSearchCV(
        pipeline, {"mamlregressor__n_inner_steps": [0, 3]}, cv=GroupKFold(2)
    )
    # scikit-learn 1.6 routes nothing to a pipeline's own score.
    scoring = adapted_scorer("r2") if sklearn.__version__.startswith("1.6.") else None
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(search).set_params(scoring=scoring).fit(X, y, groups=groups)
    scores = routed.cv_results_["mean_test_score"]
    assert scores[1] > scores[0] + 0.2
    with pytest.warns(TaskWarning, match="enable_metadata_routing"):
        search.fit(X, y, groups=groups)


def test_degenerate_tasks_raise_value_error():
    X = np.arange(30.0)[:, None]
    with pytest.raises(ValueError, match="some task needs two classes"):
        MAMLClassifier().fit(X, np.arange(30) // 3, groups=np.arange(30) // 3)
    with pytest.raises(ValueError, match="enough rows"):
        get_fitted_regressor().score(X.repeat(2, 1), X[:, 0], groups=np.arange(30))


def test_adapt_corrects_large_target_offset():
    X, y, _ = make_shop_data(1)
    assert get_fitted_regressor().adapt(X[:10], y[:10] + 500).score(X, y + 500) > 0.7


def test_n_ways_is_inferred_from_groups_and_labels():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 30
    X = rng.normal(size=(300, 2))
    with_rare_classes = np.append([7, 8, 9], np.arange(297) % 2)
    for y, n_ways in [
        (np.arange(300) % 26, None),
        (with_rare_classes, None),
        (np.arange(300) // 10, 5),
    ]:
        assert make_tiny_estimator("MAMLClassifier").fit(X, y, groups).n_ways_ == n_ways
    with pytest.warns(TaskWarning, match="300 task"):
        model = make_tiny_estimator("MAMLClassifier").fit(
            X, with_rare_classes % 2, np.arange(300)
        )
    assert model.adapt(X[:3], [2, 2, 2]).classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="another type"):
        model.adapt(X[:2], ["0", "1"])
    with pytest.raises(ValueError, match="mixes text and numbers"):
        model.fit(X, with_rare_classes, np.array([1, "a"] * 150, object))
