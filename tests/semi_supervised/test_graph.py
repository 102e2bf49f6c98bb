"""Label spreading against dense linear algebra, and the classifier on text."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from skdigest import FlowGMMClassifier
from skdigest.semi_supervised import _graph
from skdigest.semi_supervised._graph import build_graph, spread_labels
from skdigest.semi_supervised._teachers import Teacher, _compute_posteriors

FAST_PARAMS = {"max_iter": 20, "hidden_size": 8, "random_state": 0}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_graph_links_scikit_learn_neighbors(container):
    rng = np.random.default_rng(0)
    vectors = normalize(rng.random((60, 5)))
    expected = kneighbors_graph(vectors, _graph.N_NEIGHBORS).toarray()
    adjacency = build_graph(container(vectors), rng).toarray()
    assert ((adjacency > 0) == (expected + expected.T > 0)).all()


def test_every_edge_has_endpoint_in_bounded_sample(monkeypatch):
    monkeypatch.setattr(_graph, "MAX_REFERENCE_ROWS", 30)
    rng = np.random.default_rng(0)
    adjacency = build_graph(normalize(rng.random((500, 5))), rng)
    degrees = np.diff(adjacency.indptr)
    assert degrees.min() >= _graph.N_NEIGHBORS
    assert np.sum(degrees > _graph.N_NEIGHBORS + 1) <= 30


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_spread_labels_matches_matrix_powers_and_refitted_folds(seed):
    rng = np.random.default_rng(seed)
    adjacency = build_graph(normalize(rng.random((40, 3))), rng)
    targets = np.zeros((40, 2))
    targets[np.arange(12), np.arange(12) % 2] = rng.uniform(0.5, 2, 12)
    folds = np.arange(40) % 3
    masses = spread_labels(adjacency, targets, folds, np.arange(8))

    degrees = adjacency.sum(axis=1)
    step = _graph.DECAY_FACTOR * adjacency.toarray() / degrees[:, None]
    powers = [np.linalg.matrix_power(step, t) for t in range(_graph.N_STEPS + 1)]
    operator = sum(powers) / degrees
    expected = operator @ targets / targets.sum(axis=0)
    assert_allclose(masses.unlabeled, expected[12:], rtol=1e-4)
    for row in range(8):
        training = targets * (folds != folds[row])[:, None]
        expected = operator[row] @ training / training.sum(axis=0)
        assert_allclose(masses.validation[row], expected, rtol=1e-4)


def test_graph_posteriors_average_to_prior():
    rng = np.random.default_rng(0)
    logits = rng.normal([0, 1, 3], size=(500, 3))
    prior = np.array([0.7, 0.2, 0.1])
    weights = rng.random(500)
    teacher = Teacher(0, logits, logits[:9], uses_graph=True)
    posteriors = _compute_posteriors(teacher, prior, weights)
    assert_allclose(np.average(posteriors, 0, weights), prior, atol=0.005)


def test_smooth_probabilities_is_discriminant_analysis(monkeypatch):
    monkeypatch.setattr(_graph, "SMOOTHING_RIDGE", 0)
    monkeypatch.setattr(_graph, "fit_temperature", lambda *_: 1)
    y = np.repeat([0, 1, 2], [50, 30, 20])
    X = np.random.default_rng(0).normal(np.eye(3)[y])
    logits = _graph.smooth_probabilities(X, np.eye(3)[y], np.ones(100))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y).predict_proba(X)
    assert_allclose(softmax(logits, axis=1), expected, atol=1e-9)


def make_texts(topics, rng):
    """Return texts of four words from the topic's 50, and four from 50 common ones."""
    words = ["".join(letters) for letters in rng.choice(list("abcdefgh"), (300, 6))]
    indices = rng.integers(0, 50, (len(topics), 8))
    indices[:, :4] += 50 * (1 + topics[:, None])
    return [" ".join(words[i] for i in row) for row in indices]


def test_unlabeled_texts_improve_on_logistic_regression():
    y = np.arange(600) % 3
    texts = make_texts(y, np.random.default_rng(0))
    tfidf = TfidfVectorizer().fit_transform(texts)
    baseline = LogisticRegression().fit(tfidf[:15], y[:15]).score(tfidf[500:], y[500:])
    frame = pd.DataFrame({"text": texts})
    frame.loc[20:25, "text"] = None
    model = FlowGMMClassifier(**FAST_PARAMS)
    model.fit(frame[:500], np.where(np.arange(500) < 15, y[:500], -1))
    assert model.score(frame[500:], y[500:]) > max(baseline + 0.1, 0.9)


@pytest.mark.parametrize("informative_column", ["text", "amount"])
def test_irrelevant_column_beside_informative_one(informative_column):
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    unrelated = rng.permutation(y)
    is_text_informative = informative_column == "text"
    frame = pd.DataFrame(
        {
            "text": make_texts(y if is_text_informative else unrelated, rng),
            "amount": rng.normal(4 * (unrelated if is_text_informative else y)),
        }
    )
    model = FlowGMMClassifier(**FAST_PARAMS)
    model.fit(frame, np.where(np.arange(400) < 20, y, -1))
    assert model.score(frame, y) > 0.9
