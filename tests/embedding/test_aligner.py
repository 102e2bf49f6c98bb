import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.preprocessing import normalize

from skdigest._training.engine import OptimizerConfig, train_steps
from skdigest.embedding import AlignmentWarning, EmbeddingAligner
from skdigest.embedding._adversarial_alignment import AdversarialAlignment


def make_spaces(seed, n_features=12, noise=0.02):
    """Return a space, and a noisy copy that is rotated, scaled and shifted."""
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(300, 12)) * np.geomspace(1, 0.1, 12)
    rotation = np.linalg.qr(rng.normal(size=(n_features, 12)))[0].T
    return X, 3 * rng.normal(X, noise) @ rotation + 5


@given(st.integers(0, 99), st.integers(12, 20))
def test_known_pairs_recover_exact_map_into_any_dimension(seed, n_features):
    X, y = make_spaces(seed, n_features, noise=0)
    for source, target in ((X, y), (y, X)):
        model = EmbeddingAligner().fit(source[:50], target[:50], pairs="rows")
        assert_allclose(model.transform(source), target, atol=1e-8)
        assert model.quality_ == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::skdigest.embedding.AlignmentWarning")
@pytest.mark.parametrize("n_features", [12, 16])
@pytest.mark.parametrize("init", ["auto", "adversarial"])
@pytest.mark.slow
def test_shuffled_rows_are_matched_without_pairs(init, n_features):
    (X, y) = make_spaces(0, n_features, 0.005)
    order = np.random.default_rng(0).permutation(300)
    # About one random start in five converges, whatever max_iter, and a search
    # can stop near the optimum. So run many, and select by quality_.
    options = {"n_init": 3} if init == "auto" else {"n_init": 30, "max_iter": 20}
    model = max(
        (
            EmbeddingAligner(init=init, random_state=seed, **options).fit(X, y[order])
            for seed in range(1 if init == "auto" else 4)
        ),
        key=lambda model: model.quality_,
    )
    assert model.aligned_
    accuracy = np.mean(order[model.match(X, y[order])] == np.arange(300))
    # After adversarial training, an axis of low variance may stay flipped.
    assert accuracy > (0.95 if init == "auto" else 0.5)


@pytest.mark.parametrize("pairs", [None, "rows"])
def test_unrelated_spaces_issue_alignment_warning(pairs):
    with pytest.warns(AlignmentWarning, match="has failed"):
        model = EmbeddingAligner(max_iter=30, random_state=0).fit(
            make_spaces(0)[0], make_spaces(1)[1], pairs=pairs
        )
    assert not model.aligned_


def test_match_equals_brute_force_csls():
    X, y = make_spaces(0, noise=0.3)
    model = EmbeddingAligner().fit(X, y, pairs="rows")
    cosines = normalize(model.transform(X) - y.mean(0)) @ normalize(y - y.mean(0)).T
    csls = 2 * cosines - np.sort(cosines, axis=0)[-10:].mean(axis=0)
    assert_array_equal(model.match(X[:40], y, 3), np.argsort(-csls)[:40, :3])


@pytest.mark.parametrize(
    "pairs", [[[0, 300], [1, 1]], [[0.5, 1], [1, 1]], [0, 1], "all"]
)
def test_invalid_pairs_raise_value_error(pairs):
    with pytest.raises(ValueError, match="pairs"):
        EmbeddingAligner().fit(*make_spaces(0), pairs=pairs)


@pytest.mark.parametrize(
    ("n_rows", "pairs"),
    [(3, "rows"), (10, "rows"), (30, [[0, 0], [1, 1], [2, 2]] * 9), (20, None)],
)
def test_small_unrelated_spaces_are_not_aligned(n_rows, pairs):
    X, y = np.random.default_rng(0).normal(size=(2, n_rows, 50))
    with pytest.warns(AlignmentWarning):
        assert not EmbeddingAligner(n_init=1, random_state=0).fit(X, y, pairs).aligned_


def test_refinement_keeps_exact_initialization_in_high_dimension():
    X = np.random.default_rng(0).exponential(size=(150, 100))
    model = EmbeddingAligner(n_init=1, random_state=0).fit(X, X[:, ::-1])
    assert_array_equal(model.match(X, X[:, ::-1]), np.arange(150))


def test_adversarial_training_recovers_rotation():
    rng = np.random.default_rng(0)
    rows = normalize(
        rng.normal(np.eye(4)[rng.choice(4, 2000, p=[0.5, 0.3, 0.15, 0.05])], 0.1)
    )
    rows = torch.tensor(rows).float()
    generator = torch.Generator().manual_seed(0)
    module = AdversarialAlignment(rows, rows, 32, generator)
    skew = 0.25 * torch.ones(4, 4).triu(1)
    module.matrix.data = torch.matrix_exp(skew - skew.T)
    assert module.compute_rotation().trace() < 3.7
    loss = torch.nn.functional.binary_cross_entropy_with_logits
    train_steps(module, loss, module.draw_batch, 800, OptimizerConfig(0.002))
    assert module.compute_rotation().trace() > 3.9


@pytest.mark.parametrize("seed", range(2))
def test_matching_clusters_alone_is_not_aligned(seed):
    X, unrelated = (
        make_blobs(300, 10, centers=4, random_state=seed + k)[0] for k in (0, 9)
    )
    model = EmbeddingAligner(n_init=1, random_state=0)
    with pytest.warns(AlignmentWarning):
        assert not model.fit(X, unrelated).aligned_
    assert model.fit(X, X[::-1, ::-1]).aligned_
