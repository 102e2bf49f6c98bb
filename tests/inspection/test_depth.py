import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from skorch.callbacks import Callback

from skdigest import NeuralClassifier, PredictionDepth
from skdigest.inspection import DepthDisplay
from skdigest.inspection._layer_search import IndexedSearch, assign_layer_cells
from skdigest.inspection._probes import (
    NeighborProbes,
    PredictionRecorder,
    find_agreement_start,
)

DIGITS = load_digits()
IS_MISLABELED = np.arange(900) % 11 == 0
X = DIGITS.data[:900]
Y = (DIGITS.target[:900] + 3 * IS_MISLABELED) % 10


@pytest.fixture(scope="module")
def audit():
    return PredictionDepth(n_repeats=4, random_state=0).fit(X, Y)


@given(st.lists(st.booleans(), min_size=1, max_size=8))
def test_agreement_starts_after_last_disagreement(agrees):
    expected = next(i for i in range(len(agrees) + 1) if all(agrees[i:]))
    assert find_agreement_start(torch.tensor(agrees)[:, None]).item() == expected


def test_probes_match_leave_one_out_kneighbors():
    rows = np.random.default_rng(0).normal(size=(80, 4))
    y = np.arange(80) % 3
    model = NeuralClassifier([6], max_iter=2, random_state=0).fit(rows, y)
    layers = [
        model._inputs.prepare_rows(rows),
        model.layer_features(rows)["hidden1"],
        model.predict_proba(rows),
    ]
    votes = np.array(
        [KNeighborsClassifier(7).fit(layer, y).predict_proba(None) for layer in layers]
    )
    agrees = votes[:, range(80), model.predict(rows)] == votes.max(axis=2)
    depths, mean_votes, *_ = NeighborProbes(
        model, rows, y, 7, torch.float64
    ).evaluate_rows(rows, np.ones(3), None, np.arange(80))
    assert_allclose(mean_votes, votes.mean(axis=0))
    assert_allclose(
        depths, [next(i for i in range(4) if row[i:].all()) for row in agrees.T]
    )


def test_indexed_search_finds_leave_one_out_neighbors():
    references = torch.tensor(DIGITS.data)
    search = IndexedSearch(references, assign_layer_cells(references, 30))
    indices = np.arange(len(references))
    neighbors = search.find_neighbors(references, 30, indices).numpy()
    expected = NearestNeighbors(n_neighbors=30).fit(DIGITS.data).kneighbors()[1]
    assert np.mean([*map(np.isin, expected, neighbors)]) > 0.9
    assert (neighbors != indices[:, None]).all()
    with_self = search.find_neighbors(references, 30, np.full(len(indices), -1))
    assert (with_self.numpy() == indices[:, None]).any(axis=1).all()


def test_indexed_depths_are_equal_in_any_batch_and_after_pickling():
    rows = np.random.default_rng(0).normal(size=(2100, 3))
    network = NeuralClassifier([6], n_members=1, max_iter=1)
    model = PredictionDepth(
        network, n_splits=2, n_repeats=1, n_neighbors=9, random_state=0
    ).fit(rows, rows[:, 0] * rows[:, 1] > 0)
    assert all(cells is not None for cells in model.reference_cells_[0])
    depths = model.transform(rows[:40])
    assert len(np.unique(depths)) > 2
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal([restored.transform(row[None])[0] for row in rows[:40]], depths)


def test_learned_epochs_equal_those_of_predictions_in_every_epoch():
    model = NeuralClassifier([8], n_members=1, max_iter=12, random_state=0)
    recorder = PredictionRecorder(model, X[:200])
    predictions = []

    class EveryEpochRecorder(Callback):
        def on_epoch_end(self, net, **_):
            inputs = torch.tensor(model._inputs.prepare_rows(X[:200]).astype("f4"))
            predictions.append(net.module_.eval()(inputs).argmax(dim=1).numpy())

    model.set_params(callbacks=[recorder, EveryEpochRecorder()]).fit(X[:200], Y[:200])
    best_epoch = np.argmin([record["valid_loss"] for record in model.history_])
    final_predictions = model.predict(X[:200])
    agrees = np.array(predictions[: best_epoch + 1]) == final_predictions
    expected = find_agreement_start(torch.tensor(agrees)).numpy() + 1
    assert expected.max() > 2
    assert_array_equal(recorder.find_learned_epochs(final_predictions), expected)


@pytest.mark.slow
def test_mislabeled_rows_have_low_quality_and_correct_consensus(audit):
    # A random ranking gets 0.09.
    assert average_precision_score(IS_MISLABELED, -audit.label_quality_) > 0.75
    assert (
        np.mean(
            audit.consensus_class_[IS_MISLABELED] == DIGITS.target[:900][IS_MISLABELED]
        )
        > 0.75
    )
    assert np.mean(audit.group_[IS_MISLABELED] == "looks like another class") > 0.7
    assert audit.consistency_[IS_MISLABELED].mean() < 0.1


@pytest.mark.slow
def test_depth_correlates_with_consistency_margin_and_learned_epoch(audit):
    table = pd.DataFrame(audit.to_table())
    for column in ("consensus_consistency", "output_margin", "input_margin"):
        assert spearmanr(table["held_out_depth"], table[column]).statistic < -0.25
    assert spearmanr(table["training_depth"], table["learned_epoch"]).statistic > 0.25
    assert (table["group"] == "easy").mean() > 0.75


@pytest.mark.slow
def test_mixed_digits_are_deeper_than_original_digits(audit):
    X_test = DIGITS.data[900:1200]
    assert (
        audit.transform((X_test + X_test[::-1]) / 2).mean()
        > 2 * audit.transform(X_test).mean()
    )


@pytest.mark.slow
def test_depth_display_draws_low_quality_labels_last(audit):
    colors = DepthDisplay.from_estimator(audit).ax_.collections[0].get_array()
    assert_allclose(colors, np.sort(audit.label_quality_)[::-1])


def test_fit_accepts_images_and_custom_module():
    def build_module(shape, n_classes):
        return torch.nn.Sequential(
            torch.nn.Conv2d(1, 8, 3),
            torch.nn.Flatten(),
            torch.nn.Linear(288, n_classes),
        )

    model = PredictionDepth(
        NeuralClassifier(module=build_module, max_iter=3), n_repeats=1, random_state=0
    )
    model.fit(DIGITS.images[:900], Y)
    assert model.n_probes_ == 4
    assert average_precision_score(IS_MISLABELED, -model.label_quality_) > 0.85
    assert model.transform(DIGITS.images[-2:]).shape == (2, 1)
