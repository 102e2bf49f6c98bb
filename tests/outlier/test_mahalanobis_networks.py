import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.covariance import EmpiricalCovariance
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from torch import nn

from skdigest import MahalanobisOODDetector, NeuralClassifier
from skdigest.nn import LayerTap, dense_stack
from skdigest.nn.features import pool_features
from skdigest.outlier._layer_weights import fit_logistic_weights

DIGITS = load_digits()
IS_SEEN_CLASS = DIGITS.target < 6
IS_TRAINING = IS_SEEN_CLASS & (np.arange(len(IS_SEEN_CLASS)) % 3 > 0)
X = DIGITS.data[IS_TRAINING]
Y = DIGITS.target[IS_TRAINING]
NORMAL = DIGITS.data[IS_SEEN_CLASS & ~IS_TRAINING]
UNSEEN = DIGITS.data[~IS_SEEN_CLASS]


def compute_auroc(detector, normal, outliers):
    scores = detector.score_samples(np.concatenate([normal, outliers]))
    return roc_auc_score(np.arange(len(scores)) < len(normal), scores)


def make_module():
    return dense_stack((64, 32, 6), nn.ReLU, torch.Generator().manual_seed(0))


def make_neural_classifier(**options):
    return NeuralClassifier(32, max_iter=5, learning_rate=0.01, **options)


def make_skorch_net():
    options = {"optimizer": torch.optim.Adam, "train_split": None, "verbose": 0}
    return NeuralNetClassifier(
        make_module(),
        criterion=nn.CrossEntropyLoss,
        iterator_train__shuffle=True,
        **options,
    )


NETWORKS = {
    "neural": make_neural_classifier,
    # At a rate of 0.01 a convnet sometimes stays at chance.
    "convnet": lambda: NeuralClassifier(
        32, image_shape=(8, 8), max_iter=8, learning_rate=0.002
    ),
    "skorch": make_skorch_net,
    "pipeline": lambda: make_pipeline(
        StandardScaler(), "passthrough", make_skorch_net()
    ),
    "frozen last step": lambda: make_pipeline(
        StandardScaler(with_mean=False, with_std=False), NETWORKS["frozen"]()
    ),
    "frozen": lambda: FrozenEstimator(make_neural_classifier(random_state=0).fit(X, Y)),
    "frozen pipeline": lambda: FrozenEstimator(
        make_pipeline(StandardScaler(), make_neural_classifier(random_state=0)).fit(
            X, Y
        )
    ),
    "frozen skorch": lambda: FrozenEstimator(
        make_skorch_net().fit(X.astype(np.float32), Y)
    ),
}


@pytest.mark.parametrize("network_name", NETWORKS)
@pytest.mark.slow
def test_every_network_type_detects_unseen_digits(network_name):
    network = NETWORKS[network_name]()
    state = torch.get_rng_state()
    detector = MahalanobisOODDetector(network, random_state=0).fit(
        X, np.array(list("abcdef"))[Y]
    )
    assert compute_auroc(detector, NORMAL, UNSEEN) > 0.8
    assert np.mean(detector.predict(NORMAL) < 0) < 0.12
    assert (detector.predict(100 * NORMAL) == -1).mean() > 0.95
    assert np.mean(detector.predict_class(X) == np.array(list("abcdef"))[Y]) > 0.9
    scores = detector.score_samples(NORMAL)
    assert_allclose(
        detector.contributions(NORMAL).sum(axis=1), -scores, rtol=1e-4, atol=1e-4
    )
    assert_allclose(
        detector.score_samples(NORMAL[:1]), scores[:1], rtol=1e-3, atol=1e-3
    )
    assert_array_equal(
        pickle.loads(pickle.dumps(detector)).score_samples(NORMAL), scores
    )
    assert_array_equal(clone(detector).fit(X, Y).score_samples(NORMAL), scores)
    assert torch.equal(torch.get_rng_state(), state)


def test_fit_and_predict_do_not_modify_torch_module():
    network = nn.Sequential(make_module(), nn.BatchNorm1d(6)).train()
    before = pickle.dumps(network.state_dict()["1.running_mean"].tolist())
    MahalanobisOODDetector(network, perturbation=0.01).fit(X, Y).predict(X)
    assert network.training
    assert all(p.requires_grad and p.grad is None for p in network.parameters())
    assert not any(layer._forward_hooks for layer in network.modules())
    assert pickle.dumps(network.state_dict()["1.running_mean"].tolist()) == before


def test_single_layer_score_matches_empirical_covariance():
    rows = np.random.default_rng(0).normal(size=(1000, 4)) @ np.triu(np.ones((4, 4)))
    detector = MahalanobisOODDetector(nn.Identity(), shrinkage=0, shuffle=False).fit(
        rows
    )
    n_fitted = 1000 - 199 - 120  # without the calibration and weighting rows
    expected = np.log1p(EmpiricalCovariance().fit(rows[:n_fitted]).mahalanobis(rows))
    is_typical = expected < np.quantile(expected, 0.9)  # the rest get a penalty
    scores = detector.score_samples(rows)
    assert np.corrcoef(expected[is_typical], -scores[is_typical])[0, 1] > 1 - 1e-9


def test_perturbation_moves_input_towards_class_mean():
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    detector = MahalanobisOODDetector(
        nn.Identity(), perturbation=0.1, random_state=0
    ).fit(rows)
    x = torch.tensor([[3.0, -2.0, 1.0]])
    (perturbed,) = detector._model.gaussians._compute_perturbed_outputs(x)
    assert_allclose(perturbed, [[2.9, -1.9, 0.9]], atol=0.01)


def test_adversarial_inputs_are_detected():
    net = (
        make_skorch_net()
        .set_params(iterator_train__shuffle=False)
        .fit(X.astype(np.float32), Y)
    )
    x = torch.tensor(NORMAL, dtype=torch.float32, requires_grad=True)
    logits = net.module_(x)
    nn.functional.cross_entropy(logits, logits.argmax(dim=1)).backward()
    detector = MahalanobisOODDetector(FrozenEstimator(net), random_state=0).fit(X, Y)
    assert compute_auroc(detector, NORMAL, NORMAL + 2 * x.grad.sign().numpy()) > 0.85


class TwoViews(nn.Module):
    def __init__(self):
        super().__init__()
        self.left = nn.Identity()
        self.right = nn.Identity()

    def forward(self, x):
        return self.left(x[:, :3]) + self.right(x[:, 3:])


@pytest.mark.parametrize("layer", [0, 1])
def test_labeled_outliers_raise_weight_of_separating_layer(layer):
    rows = np.random.default_rng(0).normal(size=(600, 6))
    y = np.repeat([1, -1], [550, 50])
    rows[550:, 3 * layer] += 5
    detector = MahalanobisOODDetector(TwoViews(), random_state=0).fit(rows, y)
    assert detector.layers_ == ["left", "right"]
    assert detector.layer_weights_[layer] > 0.8


def test_layer_weights_match_logistic_regression(monkeypatch):
    monkeypatch.setattr("skdigest.outlier._layer_weights.LAYER_WEIGHT_PENALTY", 0)
    normal, outliers = np.random.default_rng(0).normal(size=(2, 500, 2))
    outliers += [1.5, 0.5]
    (expected,) = (
        LogisticRegression()
        .fit(np.vstack([normal, outliers]), np.arange(1000) >= 500, np.full(1000, 1e9))
        .coef_
    )
    assert_allclose(
        fit_logistic_weights(normal, outliers), expected / expected.sum(), atol=1e-3
    )


@pytest.mark.parametrize("pooling", ["mean", "max", "first", "flatten"])
def test_token_sequences_are_pooled(pooling):
    rng = np.random.default_rng(0)
    embedding = nn.Embedding.from_pretrained(torch.eye(10))
    detector = MahalanobisOODDetector(
        nn.Sequential(embedding), pooling=pooling, random_state=0
    )
    detector.fit(rng.integers(5, size=(300, 6)))
    assert (
        detector.predict(
            rng.integers(5, 10, size=(20, 6 if pooling == "flatten" else 9))
        )
        == -1
    ).all()


def test_one_dimensional_convolutions_are_pooled_over_time():
    network = nn.Sequential(nn.Conv1d(2, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool1d(1))
    features = LayerTap(network, ["1", "2"], "mean")(torch.ones(5, 2, 50))[1]
    torch.testing.assert_close(*features)
    assert features[0].shape == (5, 8)


def test_mixed_table_is_passed_unencoded_to_neural_classifier():
    table = (
        pd.DataFrame(X[:, 20:30])
        .add_prefix("x")
        .assign(fixed=1.0, kind=np.where(Y > 2, "p", None))
    )
    labels = np.where(Y % 2, "odd", "even")
    network = make_neural_classifier(class_weight={"odd": 2})
    frame_detector, list_detector = (
        MahalanobisOODDetector(network, random_state=0).fit(t, labels)
        for t in (table, table.to_numpy().tolist())
    )
    assert_allclose(
        frame_detector.score_samples(table),
        list_detector.score_samples(table.to_numpy().tolist()),
    )
    assert (frame_detector.predict(table.assign(fixed=2.0)) == -1).all()


def test_reordered_columns_raise_value_error_with_torch_module():
    table = pd.DataFrame(X).add_prefix("x")
    with pytest.raises(ValueError, match="same order"):
        MahalanobisOODDetector(make_module()).fit(table).predict(table.iloc[:, ::-1])


def test_binary_skorch_net_accepts_sparse_integer_pipeline():
    net = NeuralNetBinaryClassifier(
        dense_stack((4, 8, 1), nn.Tanh, torch.Generator().manual_seed(0)),
        train_split=None,
        verbose=0,
    )
    rows = np.random.default_rng(0).integers(2, size=(200, 2))
    pipeline = make_pipeline(OneHotEncoder(dtype=int), net)
    assert_array_equal(
        MahalanobisOODDetector(pipeline, random_state=0)
        .fit(rows, rows[:, 0])
        .predict_class(rows),
        rows[:, 0],
    )


def test_pooling_reduces_positions_and_keeps_features():
    maps = torch.arange(24.0).reshape(1, 2, 3, 4)
    for features in (maps, maps.flatten(2).transpose(1, 2)):
        pooled = [
            pool_features(features, pooling).tolist()
            for pooling in ("mean", "max", "first")
        ]
        assert pooled == [[[5.5, 17.5]], [[11, 23]], [[0, 12]]]


def test_grid_search_tunes_network_parameters():
    grid = {"estimator__hidden_layer_sizes": [2, 32]}
    search = GridSearchCV(
        MahalanobisOODDetector(make_neural_classifier(), random_state=0), grid, cv=2
    ).fit(X, Y)
    assert search.best_params_ == {"estimator__hidden_layer_sizes": 32}


def test_invalid_network_configuration_raises_value_error():
    with pytest.raises(ValueError, match="must be a NeuralClassifier"):
        MahalanobisOODDetector(LogisticRegression()).fit(X, Y)
    with pytest.raises(ValueError, match="needs y with two or more classes"):
        MahalanobisOODDetector(make_neural_classifier()).fit(X)
    with pytest.raises(ValueError, match="layers names 'nope'"):
        MahalanobisOODDetector(make_module(), layers=["nope"]).fit(X)
    with pytest.raises(ValueError, match="need a network"):
        MahalanobisOODDetector(layers=["0"]).fit(X)
    with pytest.raises(ValueError, match=r"rows of shape \(8,\)"):
        MahalanobisOODDetector(make_module()).fit(X).predict(X[:, :8])


def test_partial_fit_adds_class_without_retraining_network():
    X, y = load_digits(return_X_y=True)
    old_class_rows = np.flatnonzero(np.isin(y, [1, 2, 4, 6]))
    new_class_rows = np.flatnonzero(y == 0)
    network = NeuralClassifier(64, max_iter=15, learning_rate=0.01, random_state=0)
    detector = MahalanobisOODDetector(network, random_state=0).fit(
        X[old_class_rows[::2]], y[old_class_rows[::2]]
    )
    assert np.mean(detector.predict(X[new_class_rows[1::2]]) < 0) > 0.5
    weights = detector.estimator_.weights_
    detector.partial_fit(X[new_class_rows[::2]], y[new_class_rows[::2]])
    assert detector.estimator_.weights_ is weights
    for rows in new_class_rows[1::2], old_class_rows[1::2]:
        assert np.mean(detector.predict(X[rows]) < 0) < 0.25
        assert np.mean(detector.predict_class(X[rows]) == y[rows]) > 0.9
