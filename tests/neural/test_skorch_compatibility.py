"""Compatibility with the conventions of skorch and torch."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Checkpoint, EarlyStopping, EpochScoring
from torch import nn

from skdigest import NeuralClassifier, NeuralRegressor, TableEncoder
from skdigest.neural import Focal

X, Y = make_blobs(300, centers=5, n_features=6, random_state=0)


class Net(nn.Module):
    def __init__(self, width=32, final_layer=nn.Identity):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, width), nn.ReLU(), nn.Linear(width, 5))
        self.final_layer = final_layer(dim=1)

    def forward(self, x):
        return self.final_layer(self.layers(x))


def make_classifier(**parameters):
    return NeuralClassifier(**{"max_iter": 5, "random_state": 0} | parameters)


@pytest.mark.parametrize("final_layer", [nn.Softmax, nn.LogSoftmax])
def test_final_softmax_does_not_change_probabilities(final_layer):
    reference = make_classifier(module=Net).fit(X, Y)
    model = (
        make_classifier(module=Net)
        .set_params(module__final_layer=final_layer)
        .fit(X, Y)
    )
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("module", [None, Net])
def test_module_attribute_reproduces_predict_proba(module):
    model = make_classifier(module=module).fit(X, Y)
    inputs = torch.tensor(TableEncoder(scaling="robust").fit_transform(X)).float()
    logits = model.module_(inputs).detach()
    assert_allclose(softmax(logits.numpy(), axis=1), model.predict_proba(X), atol=1e-5)


def test_grid_search_sets_nested_parameters():
    model = make_classifier(module=Net, optimizer=torch.optim.SGD, learning_rate=0.1)
    model.set_params(callbacks=[("stop", EarlyStopping())], optimizer__momentum=0.9)
    grid = {"module__width": [1, 16], "callbacks__stop__patience": [2]}
    best = GridSearchCV(model, grid, cv=2).fit(X, Y).best_estimator_
    assert best.module_.layers[0].out_features == 16
    assert clone(best).get_params()["callbacks__stop__patience"] == 2
    assert model.get_params()["callbacks__stop__patience"] == 5


@pytest.mark.parametrize(
    "key", ["module__depth", "callbacks__stop__x", "criterion__x", "optimizer__lr"]
)
def test_invalid_nested_parameter_raises_value_error(key):
    with pytest.raises(ValueError, match=key):
        make_classifier(module=Net, optimizer=torch.optim.SGD).set_params(**{key: 1})


@pytest.mark.parametrize("criterion", [nn.CrossEntropyLoss, nn.NLLLoss()])
def test_cross_entropy_criterion_equals_default_loss(criterion):
    weights = np.arange(300) % 3
    model = make_classifier(criterion=criterion).fit(X, Y, weights)
    reference = make_classifier().fit(X, Y, weights)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-2)


def test_criterion_receives_unscaled_targets():
    def compute_pinball_loss(predicted, y):
        assert y.min() > 90
        return torch.maximum(0.9 * (y - predicted), 0.1 * (predicted - y))

    y = np.random.default_rng(0).uniform(100, 110, 1000)
    model = NeuralRegressor(criterion=compute_pinball_loss, random_state=0).fit(
        np.ones((1000, 1)), y
    )
    assert model.predict([[1]])[0] == pytest.approx(109, abs=0.7)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"criterion": nn.BCELoss}, "criterion must take outputs of shape"),
        ({"criterion": nn.functional.cross_entropy}, "a loss for each row"),
        ({"criterion": nn.NLLLoss, "techniques": Focal()}, "do not combine"),
        ({"callbacks": [Checkpoint(f_pickle="net")]}, "Pickle the estimator"),
        ({"callbacks": [EarlyStopping()], "early_stopping": False}, "'train_loss'"),
    ],
)
def test_incompatible_criterion_or_callback_raises_value_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(**parameters).fit(X, Y)


def test_load_best_callback_overrides_builtin_early_stopping():
    epoch_number = EpochScoring(lambda net, X, y: len(net.history), name="epoch_number")
    stop = EarlyStopping("epoch_number", patience=14, load_best=True)
    model = make_classifier(
        callbacks=[epoch_number, stop], max_iter=50, n_iter_no_change=2, tol=9
    )
    expected = make_classifier(max_iter=1).fit(X, Y).predict_proba(X)
    assert_allclose(model.fit(X, Y).predict_proba(X), expected)
    assert model.n_iter_ == 15


def test_members_are_not_validated_on_their_training_rows():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(400, 30))
    random_labels = rng.integers(2, size=400)
    model = make_classifier(callbacks=[EarlyStopping("valid_acc", 99)], max_iter=15)
    # A plateau of the validation loss would otherwise halve the learning rate.
    model.set_params(warm_start=True, random_state=None, n_iter_no_change=99)
    model.fit(noise, random_labels)
    last_epoch = model.fit(noise, random_labels).history_[-1]
    assert last_epoch["train_loss"] < 0.4 < np.log(2) < last_epoch["valid_loss"]
    assert last_epoch["valid_acc"] < 0.67


def test_validation_loss_is_computed_on_x_val():
    model = make_classifier().fit(X[:200], Y[:200], X_val=X[200:], y_val=Y[200:])
    loss = -np.log(model.predict_proba(X[200:])[np.arange(100), Y[200:]]).mean()
    best_loss = min(epoch["valid_loss"] for epoch in model.history_)
    assert best_loss == pytest.approx(loss, rel=1e-3)


def test_warm_start_continues_training():
    model = make_classifier(warm_start=True, max_iter=2).fit(X, Y).fit(X, Y)
    losses = [epoch["train_loss"] for epoch in model.history_]
    assert len(losses) == 4
    assert losses[2] < 0.8 * losses[0]
    assert model.set_params(warm_start=False).fit(X, Y).n_iter_ == 2


def test_partial_fit_learns_and_resumes_after_pickling():
    model = make_classifier().partial_fit(X[Y < 4], Y[Y < 4], classes=range(5))
    for rows in np.split(np.tile(np.arange(300), 2), 12):
        unpickled = pickle.loads(pickle.dumps(model))
        model.partial_fit(X[rows], Y[rows])
        unpickled.partial_fit(X[rows], Y[rows])
    assert model.score(X, Y) > 0.75
    assert_allclose(unpickled.predict_proba(X), model.predict_proba(X))
    assert model.set_params(optimizer=torch.optim.Adam).partial_fit(X, Y).n_iter_ == 14
    with pytest.raises(ValueError, match="but the classes are"):
        model.partial_fit(X[:1], [7])
