import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from captum.attr import GuidedBackprop, Saliency
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skdigest import MahalanobisOODDetector, NeuralClassifier, TableEncoder, inspection
from skdigest.inspection import (
    adversarial_transfer,
    feature_dependencies,
    saliency_sanity_check,
)
from skdigest.inspection.saliency import compute_similarities

DIGITS = load_digits()
IMAGES = DIGITS.images[:600]
X = DIGITS.data[:600]
Y = DIGITS.target[:600]


@pytest.fixture(scope="module")
def network():
    def build_module(shape, n_classes):
        nn = torch.nn
        return nn.Sequential(
            nn.Conv2d(1, 32, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(1152, 128),
            nn.ReLU(),
            nn.Linear(128, n_classes),
        )

    return NeuralClassifier(
        module=build_module, max_iter=3, learning_rate=1e-3, random_state=0
    ).fit(IMAGES, Y)


@given(st.integers(0, 99))
def test_similarity_matches_spearman_correlation(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 1, 12)).round(1)
    assert_allclose(
        compute_similarities(a, b),
        [spearmanr(a[0], b[0])[0], spearmanr(abs(a[0]), abs(b[0]))[0]],
        atol=1e-12,
    )


def test_gradient_saliency_passes_without_modifying_model(network):
    initial_weights = pickle.dumps(network.weights_)
    initial_probabilities = network.predict_proba(IMAGES)
    result = saliency_sanity_check(network, IMAGES[:150], Y[:150], random_state=0)
    assert result.passed
    layer_tests = ["cascading"] * 4 + ["independent"] * 4
    assert list(result.test) == ["intact", *layer_tests, "permuted labels"]
    assert list(result.layer[1:5]) == ["7", "5", "2", "0"]
    assert pickle.dumps(network.weights_) == initial_weights
    assert_array_equal(network.predict_proba(IMAGES), initial_probabilities)
    assert_allclose(
        inspection.SaliencyDisplay.from_result(result).ax_.lines[0].get_ydata(),
        result.similarity[1:5],
    )


@pytest.mark.parametrize(
    "attribution", [lambda _, x, c: x.abs(), lambda _, x, c: 0 * x]
)
def test_model_independent_attribution_fails(network, attribution):
    result = saliency_sanity_check(network, IMAGES, attribution=attribution)
    assert not result.passed
    assert_allclose(result.similarity, 1)


@pytest.mark.filterwarnings("ignore:Setting backward hooks")
def test_guided_backpropagation_fails_on_top_layer(network):
    guided, gradient = (
        saliency_sanity_check(network, IMAGES, attribution=kind, random_state=0)
        for kind in (GuidedBackprop, Saliency)
    )
    assert (guided.passed, gradient.passed) == (False, True)
    assert guided.similarity[1] > max(0.75, guided.similarity[4])


class RecordingClassifier:
    def __init__(self, model):
        self.model = model
        self.inputs = []

    def predict(self, X):
        self.inputs.append(X)
        return self.model.predict(X)


def test_table_attack_is_bounded_preserves_categories_and_exceeds_control():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    frame = pd.DataFrame(
        rng.normal(y[:, None], 1, (1000, 4)) * [1, 1e3, 1e-3, 1], columns=list("abcd")
    )
    frame = frame.assign(
        town=rng.choice(["Ayr", "Ely"], 1000),
        flag=y ^ (rng.random(1000) < 0.4),
        a=frame["a"].mask(frame.index % 9 == 0),
    )
    recorder = RecordingClassifier(
        make_pipeline(TableEncoder(), ExtraTreesClassifier(30, random_state=0)).fit(
            frame[:500], y[:500]
        )
    )
    result = adversarial_transfer(
        recorder,
        frame[500:],
        y[500:],
        epsilons=[0.3],
        training=(frame[:500], y[:500]),
        random_state=0,
    )
    assert result.attacked[1] < result.attacked[0] - 0.1 < result.control[1] - 0.05
    for perturbed in recorder.inputs[1:]:
        pd.testing.assert_frame_equal(
            perturbed[["town", "flag"]], frame[500:][["town", "flag"]]
        )
        assert perturbed["a"].isna().equals(frame["a"][500:].isna())
        original = frame.iloc[500:, :4]
        largest_changes = (perturbed.iloc[:, :4] - original).abs().max()
        assert_allclose(largest_changes / original.std(), 0.29, atol=0.011)
    assert pl.DataFrame(result.to_table()).shape == (2, 5)
    assert_allclose(
        inspection.TransferDisplay.from_result(result).ax_.lines[1].get_ydata(),
        result.attacked,
    )


def test_image_attack_transfers_to_trees():
    recorder = RecordingClassifier(
        ExtraTreesClassifier(30, random_state=0).fit(X[:300], Y[:300])
    )
    result = adversarial_transfer(
        recorder,
        X[300:],
        Y[300:],
        epsilons=[0.4],
        n_surrogates=1,
        image_shape=(8, 8),
        random_state=0,
    )
    assert result.attacked[1] < result.control[1] - 0.1
    assert np.abs(recorder.inputs[1] - X[300:]).max() == pytest.approx(
        0.4 * X[300:].std(), rel=1e-4
    )
    assert 0 <= recorder.inputs[1].min() < recorder.inputs[1].max() <= 16


def make_dependent_columns(seed, n_rows=600):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        rng.normal(size=(n_rows, 6)),
        columns=["cause", "twin", "echo", "paid", "extra", "noise"],
    )
    frame = frame.assign(
        twin=frame["cause"],
        echo=frame["paid"] + frame["echo"],
        shop=rng.choice(["a", "b"], n_rows),
    )
    signal = frame["cause"] + frame["paid"] + 2 * (frame["shop"] == "a")
    return frame, (signal + rng.normal(size=n_rows)).to_numpy()


@pytest.mark.parametrize("to_frame", [pd.DataFrame, pl.from_pandas])
def test_feature_dependencies_recovers_kinds_with_column_transformer(to_frame):
    frame, y = make_dependent_columns(0)
    X_new = make_dependent_columns(1)[0].assign(
        extra=lambda f: f["extra"] * 3 + 1, shop="c"
    )
    model = make_pipeline(
        make_column_transformer(
            (OneHotEncoder(sparse_output=False), ["shop"]), remainder="passthrough"
        ),
        Ridge(),
    )
    result = feature_dependencies(
        model,
        to_frame(frame),
        y,
        feature_groups={"supplier": ["paid", "extra"]},
        X_new=to_frame(X_new),
    )
    kinds = dict(zip(result.feature, result.kind, strict=True))
    assert {kinds.pop("cause"), kinds.pop("twin")} == {"needed", "redundant"}
    assert kinds == {
        "echo": "correlated",
        "paid": "needed",
        "extra": "bundled",
        "noise": "negligible",
        "shop": "needed",
        "supplier": "needed",
    }
    assert list(result.feature[result.unstable]) == ["extra", "shop", "supplier"]
    labels = inspection.DependencyDisplay.from_result(result).ax_.get_yticklabels()
    assert "extra: bundled, unstable" in [label.get_text() for label in labels]


@pytest.mark.slow
def test_column_with_loss_near_tolerance_is_rarely_removable():
    is_removable = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(300, 2))
        y = rng.normal(rows @ [0.7, 0.015**0.5], 0.7)  # adds 0.015 to R²
        is_removable.append(feature_dependencies(Ridge(), rows, y).removable[1])
    assert np.mean(is_removable) < 0.05


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::umap")
def test_embedding_preserves_neighbors_and_uses_estimator_colors():
    from sklearn.neighbors import KNeighborsClassifier

    make_display = inspection.EmbeddingDisplay.from_estimator
    partial_labels = np.where(np.arange(300) < 100, Y[:300], -1)
    model = NeuralClassifier(max_iter=3, random_state=0).fit(X, Y)
    display = make_display(model, X[:300], partial_labels, guided=True)
    assert (
        KNeighborsClassifier()
        .fit(display.points_[:100], Y[:100])
        .score(display.points_[100:], Y[100:300])
        > 0.75
    )
    assert [len(c.get_offsets()) for c in display.ax_.collections[:2]] == [200, 100]
    detector = MahalanobisOODDetector(random_state=0).fit(X)
    assert_allclose(
        make_display(detector, X[:50]).ax_.collections[0].get_array(),
        detector.score_samples(X[:50]),
    )
    with pytest.raises(ValueError, match="layer needs"):
        make_display(None, X, layer="hidden1")


def test_random_attribution_fails(network):
    generator = torch.Generator().manual_seed(0)
    assert not saliency_sanity_check(
        network,
        IMAGES,
        attribution=lambda _, x, c: torch.rand(x.shape, generator=generator),
    ).passed


@pytest.mark.slow
def test_attack_preserves_integer_values():
    recorder = RecordingClassifier(ExtraTreesClassifier(3).fit(X[:100], Y[:100]))
    adversarial_transfer(
        recorder, X[:100], Y[:100], epsilons=[0.5], n_surrogates=1, random_state=0
    )
    assert set(np.abs(recorder.inputs[1] - X[:100]).ravel()) <= {0, 1, 2, 3, 4}
    assert (recorder.inputs[1] != X[:100]).any()


def test_dependencies_detect_rare_class_signal_and_sparse_column_drift():
    rng = np.random.default_rng(0)
    rows = np.column_stack(
        [rng.normal(size=800), (rng.random(800) < 0.07) * rng.uniform(1, 2, 800)]
    )
    result = feature_dependencies(
        LogisticRegression(),
        rows,
        rng.logistic(2 * rows[:, 0]) > 5,
        X_new=rows * [1, 1000],
    )
    assert not result.removable[0]
    assert list(result.unstable) == [False, True]
