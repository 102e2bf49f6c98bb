import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize

from skdigest import FrageEmbedding
from skdigest.embedding._adversary import debias_rare_words
from skdigest.embedding._skip_gram import build_negative_table, train_chunk
from tests.estimators import make_documents


def test_train_chunk_follows_negative_sampling_gradient():
    vectors = np.random.default_rng(0).normal(size=(2, 7, 5)).astype(np.float32)
    inputs, outputs = tracked = torch.tensor(vectors, requires_grad=True)
    ids = np.int32([0, 1, 2])
    negatives = np.int32([[3, 4], [5, 6], [3, 5]])
    likelihood = sum(
        torch.nn.functional.logsigmoid(
            outputs[[word, *negatives[word]]]
            @ inputs[other]
            * torch.tensor([1, -1, -1])
        ).sum()
        for word, other in [(0, 1), (1, 0)]  # the third word is in another document
    )
    (gradient,) = torch.autograd.grad(likelihood, tracked)
    updated = vectors.copy()
    train_chunk(
        *updated, ids, np.array([0, 0, 1]), np.full(3, 2), negatives, np.float32(1e-3)
    )
    assert_allclose((updated - vectors) / 1e-3, gradient, atol=0.02)


def test_negative_table_follows_three_quarter_power():
    counts = np.bincount(build_negative_table(np.array([81, 16, 1])))
    assert_allclose(counts / counts[-1], [27, 8, 1], rtol=1e-3)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_words_of_one_topic_are_neighbors(n_jobs):
    model = FrageEmbedding(16, n_jobs=n_jobs, random_state=0).fit(
        make_documents(600)[0]
    )
    assert {word[0] for word, _ in model.most_similar("b3", 5)} == {"b"}
    assert model.score(make_documents()[0]) > 0.65


def test_adversary_lowers_auc_of_frequency_probe():
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, 201)
    texts = [
        [
            f"{i % 5}_{rank}"
            for rank in rng.choice(200, 20, p=frequencies / frequencies.sum())
        ]
        for i in range(3000)
    ]

    def compute_probe_auc(**options):
        vectors = (
            FrageEmbedding(20, max_iter=5, random_state=0, **options)
            .fit(texts)
            .embedding_
        )
        rare = np.arange(len(vectors)) >= len(vectors) / 5
        return cross_val_score(
            LogisticRegression(), vectors, rare, scoring="roc_auc"
        ).mean()

    assert compute_probe_auc() < compute_probe_auc(adversarial_weight=0) - 0.2


def test_gensim_reads_word2vec_export(tmp_path):
    model = FrageEmbedding(4, max_iter=1).fit(["naïve 猫 cat"] * 9)
    model.save_word2vec(tmp_path / "vectors.txt")
    models = pytest.importorskip("gensim.models")  # not built for the newest Python
    loaded = models.KeyedVectors.load_word2vec_format(tmp_path / "vectors.txt")
    assert loaded.key_to_index == model.vocabulary_
    assert_array_equal(loaded.vectors, model.embedding_)
    with pytest.raises(ValueError, match="spaces in words"):
        model.fit([["new york", "city"]] * 9).save_word2vec(tmp_path / "vectors.txt")
    assert (tmp_path / "vectors.txt").read_text(encoding="utf-8").startswith("3 4")


def test_divergence_raises_floating_point_error():
    with pytest.raises(FloatingPointError, match="Lower learning_rate"):
        FrageEmbedding(learning_rate=1e9, max_iter=1).fit(make_documents()[0])


def test_debias_rare_words_removes_nonlinear_cluster():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(4000, 10))
    is_rare = np.arange(4000) >= 800
    vectors[is_rare, 0] *= 0.3
    before = normalize(vectors)
    after = before.copy()
    debias_rare_words(after, 0.2, 0.06, rng)
    auc_before, auc_after = (
        roc_auc_score(is_rare, -np.abs(v[:, 0])) for v in (before, after)
    )
    assert auc_after < auc_before - 0.1
    assert np.sum(before * after, axis=1).mean() > 0.95
    assert (after[:800] == before[:800]).all()
