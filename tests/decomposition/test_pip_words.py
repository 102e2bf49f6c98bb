"""PIPDimensionSelector on documents, and the Lanczos eigensolver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skdigest import PIPDimensionSelector
from skdigest.decomposition._lanczos import estimate_eigenpairs
from skdigest.decomposition._pip import cooccurrence
from skdigest.preprocessing.vocabulary import fit_vocabulary
from tests.estimators import make_documents


def compute_expected_signal(counts, signal):
    with np.errstate(divide="ignore", invalid="ignore"):
        pmi = np.log(counts * counts.sum() / np.outer(counts.sum(1), counts.sum(0)))
    signals = {"word2vec": pmi, "lsa": pmi.clip(0), "glove": np.log1p(counts)}
    return np.where(counts > 0, signals[signal], 0)


@pytest.mark.parametrize("signal", cooccurrence.SIGNALS)
def test_signal_matrix_and_noise_level_equal_brute_force(signal):
    vocabulary, corpus = fit_vocabulary(make_documents(50)[0])
    size = len(vocabulary.counts_)
    halves = np.zeros((2, size, size))
    chunk_length = len(corpus.values) // 100
    for start, end in zip(corpus.starts, corpus.starts[1:], strict=False):
        for i in range(start, end):
            for j in range(i + 1, min(i + 4, end)):
                halves[i // chunk_length % 2, corpus.values[i], corpus.values[j]] += 1
    halves += halves.transpose(0, 2, 1).copy()
    matrix, noise_level = cooccurrence.compute_signal_matrix(corpus, size, signal, 3)
    assert_allclose(
        matrix, compute_expected_signal(halves.sum(axis=0), signal), atol=1e-6
    )
    first, second = (compute_expected_signal(half, signal) for half in halves)
    assert noise_level == pytest.approx(np.std(first - second) / 2)


def test_document_vectors_separate_topics_in_pipeline():
    texts, topics = make_documents(900)
    pipeline = make_pipeline(PIPDimensionSelector(), LogisticRegression())
    pipeline.fit(texts[:600], topics[:600])
    assert pipeline.score(texts[600:], topics[600:]) > 0.95
    selector = pipeline[0]
    assert 2 <= selector.n_components_ <= 4
    assert selector.embedding_.shape == (
        len(selector.vocabulary_),
        selector.n_components_,
    )
    assert {word[0] for word, _ in selector.most_similar("b3", 5)} == {"b"}


def test_memory_error_message_suggests_feasible_max_words(monkeypatch):
    monkeypatch.setattr(cooccurrence, "measure_available_memory", lambda: 4000)
    with pytest.raises(ValueError, match="Set max_words=20 or less"):
        PIPDimensionSelector().fit(make_documents()[0])
    selector = PIPDimensionSelector(max_words=20).fit(make_documents()[0])
    assert len(selector.embedding_) == 20


@given(st.integers(0, 99), st.integers(1, 20))
def test_lanczos_finds_the_leading_eigenpairs(seed, k):
    rng = np.random.default_rng(seed)
    spectrum = np.geomspace(100, 1, 400) * rng.choice([-1, 1], 400)
    axes = np.linalg.qr(rng.normal(size=(400, 400)))[0]
    values, vectors = estimate_eigenpairs(
        (axes * spectrum @ axes.T).__matmul__, 400, lambda _: k
    )
    assert_allclose(values[:k], np.abs(spectrum[:k]), rtol=1e-3)
    assert np.abs(np.sum(vectors * axes[:, :k], axis=0)).min() > 0.99
    assert np.median(values) == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("first", [["2020", "was", "bad"], ["1", "2", "3"]])
def test_token_lists_may_begin_with_numerals(first):
    assert "was" in PIPDimensionSelector().fit([first, ["a", "was"]] * 5).vocabulary_
