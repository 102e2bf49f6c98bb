import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist
from scipy.special import digamma, softmax
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skdigest import MomentLDA, SupervisedLDAClassifier, SupervisedLDARegressor
from skdigest.decomposition._topics.cumulants import (
    compute_cumulant_slices,
    diagonalize_jointly,
)
from skdigest.decomposition._topics.mirror_descent import BagsOfWords, TopicNetwork


def make_lda_counts(n_documents=2000, n_words=60, n_topics=4):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(n_words, 0.1), n_topics)
    intensities = rng.gamma(0.3, 50, (n_documents, n_topics))
    return rng.poisson(intensities @ topics), topics, intensities


@pytest.mark.parametrize("n_words", [60, 500])
@pytest.mark.parametrize("max_iter", [0, 10])
def test_true_topics_are_recovered(max_iter, n_words):
    counts, topics, _ = make_lda_counts(n_words=n_words)
    fitted = MomentLDA(4, max_iter=max_iter).fit(sparse.csr_array(counts)).components_
    distances = (
        cdist(topics, fitted / fitted.sum(axis=1, keepdims=True), "cityblock") / 2
    )
    tolerance = 0.07 if max_iter else 0.1
    assert distances[linear_sum_assignment(distances)].max() < tolerance


@given(st.integers(0, 99))
def test_slices_equal_full_third_cumulant(seed):
    rng = np.random.default_rng(seed)
    X = rng.poisson(2.0, (9, 4)).astype(float)
    W = rng.normal(size=(2, 4))
    eye = np.eye(4)
    centred = X - X.mean(axis=0)
    tensor = np.einsum("na,nb,nc->abc", centred, centred, centred) * 9 / (8 * 7)
    tensor += 2 * np.einsum("ab,bc,a->abc", eye, eye, X.mean(axis=0))
    for pattern in ("bc,ab->abc", "ac,ab->abc", "ab,ac->abc"):
        tensor -= np.einsum(pattern, eye, np.cov(X.T))
    expected = np.einsum("abc,ia,jb,kc->ijk", tensor, W, W, W)
    assert_allclose(
        compute_cumulant_slices(sparse.csr_array(X), W), expected, atol=1e-9
    )


@given(st.integers(0, 99), st.integers(2, 6))
def test_joint_diagonalization_recovers_shared_basis(seed, size):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    slices = np.einsum("ia,ja,ak->ijk", basis, basis, rng.normal(size=(size, size)))
    fitted = diagonalize_jointly(np.ascontiguousarray(slices))
    assert_allclose(np.abs(fitted.T @ basis).max(axis=1), 1, atol=1e-6)


def test_proportions_equal_scikit_learns_for_the_same_topics():
    counts = make_lda_counts()[0]
    model = MomentLDA(4).fit(counts)
    reference = LatentDirichletAllocation(4, max_iter=1).fit(counts[:50])
    totals = model.components_
    reference.components_ = totals
    reference.exp_dirichlet_component_ = np.exp(
        digamma(totals) - digamma(totals.sum(axis=1, keepdims=True))
    )
    assert (
        np.abs(model.transform(counts[:200]) - reference.transform(counts[:200])).mean()
        < 0.002
    )
    assert model.perplexity(counts) < MomentLDA(2).fit(counts).perplexity(counts) < 60


def test_n_components_above_cumulant_rank_warns():
    with pytest.warns(ConvergenceWarning, match="only . topics"):
        assert MomentLDA(8).fit(make_lda_counts(n_words=6)[0]).components_.shape == (
            8,
            6,
        )


@pytest.mark.parametrize("prior", [1.0, 3.0])
@pytest.mark.parametrize("length", [20, 20_000])
def test_mirror_descent_converges_to_map_proportions(length, prior):
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(12, 0.3), 3).T
    counts = rng.multinomial(length, topics @ [0.5, 0.3, 0.2])

    def compute_loss(logits):
        theta = softmax(logits)
        return (
            -(counts @ np.log(topics @ theta) + (prior - 1) * np.log(theta).sum())
            / length
        )

    network = TopicNetwork(12, 3, 1, 300, prior, torch.Generator())
    like = torch.tensor(topics)
    theta = network.infer_proportions(
        BagsOfWords.from_counts(sparse.csr_array([counts]), like), like
    )[0][0]
    assert_allclose(theta, softmax(minimize(compute_loss, np.zeros(3)).x), atol=2e-3)


@pytest.mark.slow
def test_supervised_topics_use_low_variance_predictive_words():
    counts = make_lda_counts()[0]
    y = np.arange(2000) % 2
    X = np.hstack([counts, np.random.default_rng(0).poisson(3 * np.eye(2)[y])])
    model = SupervisedLDAClassifier(3, random_state=0).fit(X[:1500], y[:1500])
    unsupervised = make_pipeline(MomentLDA(3), LogisticRegression()).fit(
        X[:1500], y[:1500]
    )
    assert model.score(X[1500:], y[1500:]) > max(
        0.9, unsupervised.score(X[1500:], y[1500:]) + 0.2
    )
    assert_allclose(model.transform(X).sum(axis=1), 1)
    assert_allclose(model.components_.sum(axis=1), 1)


def test_regressor_predicts_topic_proportion_in_target_units():
    counts, _, intensities = make_lda_counts()
    y = 1e6 + 1e3 * intensities[:, 0] / intensities.sum(axis=1)
    model = SupervisedLDARegressor(4, random_state=0).fit(counts[:1500], y[:1500])
    assert model.score(counts[1500:], y[1500:]) > 0.8


@pytest.mark.parametrize(
    "model", [MomentLDA(2), SupervisedLDAClassifier(2, max_iter=3)]
)
def test_empty_document_is_uniform_and_text_raises_value_error(model):
    counts = make_lda_counts(40)[0]
    assert_allclose(model.fit(counts, [0, 1] * 20).transform(0 * counts[:1]), 0.5)
    with pytest.raises(ValueError, match="Put a Vocabulary"):
        model.fit(["a b", "c"], [0, 1])


def test_outlier_document_does_not_become_topic():
    counts, topics, _ = make_lda_counts(n_words=500)
    counts[0, np.argsort(topics.sum(axis=0))[:3]] = 200
    fitted = MomentLDA(4, max_iter=0).fit(counts).components_
    assert cdist(topics, fitted, "cosine").min(axis=1).max() < 0.05


def test_sample_weight_shifts_predicted_probabilities():
    X = np.ones((200, 3))
    y = np.arange(200) % 2
    model = SupervisedLDAClassifier(2, random_state=0).fit(X, y, 1 + 8 * y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.9, abs=0.06)
