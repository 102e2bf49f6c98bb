import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from skdigest import DRAGANSampler, GA2MClassifier, TableEncoder
from skdigest.generative._normal_scores import from_normal_scores, to_normal_scores
from skdigest.generative._privacy import compute_private_quantiles

FAST_PARAMS = {"max_iter": 3, "hidden_size": 8, "random_state": 0}


def make_table(n_rows=1500, seed=0, missing_rate=0.1, noise=5):
    rng = np.random.default_rng(seed)
    y = rng.random(n_rows) < 0.2
    size = rng.normal(100 + 30 * y, 10)
    frame = pd.DataFrame(
        {
            "size": size,
            "weight": np.where(
                rng.random(n_rows) < missing_rate, np.nan, rng.normal(size, noise)
            ),
            "claims": rng.poisson(0.3, n_rows),
            "colour": pd.Categorical(
                np.where(rng.random(n_rows) < 0.1 + 0.8 * y, "red", "blue")
            ),
        }
    )
    return frame, np.where(y, "rare", "usual")


@given(st.integers(0, 99))
def test_normal_scores_round_trip(seed):
    frame = make_table(100, seed)[0]
    codes = TableEncoder(encoding="ordinal").fit_transform(frame)
    numbers = codes[:, :3]
    quantiles = dict(enumerate(map(compute_private_quantiles, numbers.T)))
    scores = to_normal_scores(numbers, quantiles, np.random.default_rng(0))
    assert np.abs(np.nanstd(scores, axis=0) - 1).max() < 0.3
    restored = from_normal_scores(scores, quantiles, 3)
    assert np.nanquantile(np.abs(restored - numbers), 0.75) < 0.05


@pytest.mark.slow
def test_sample_matches_training_distribution():
    table_options = {"missing_rate": 0.25, "noise": 2}
    frame, y = make_table(**table_options)
    model = DRAGANSampler(hidden_size=64, max_iter=2000, random_state=0).fit(frame, y)
    rows, labels = model.sample(3000, "rare")
    assert list(rows.dtypes) == list(frame.dtypes)
    assert set(labels) == {"rare"}
    assert rows["size"].mean() == pytest.approx(130, abs=4)
    assert rows["size"].std() == pytest.approx(10, abs=3)
    assert rows["size"].corr(rows["weight"]) > 0.75
    assert rows["weight"].isna().mean() == pytest.approx(0.25, abs=0.12)
    assert (rows["claims"] == 0).mean() == pytest.approx(0.74, abs=0.1)
    assert (rows["colour"] == "red").mean() == pytest.approx(0.9, abs=0.09)
    test_data = make_table(seed=1, **table_options)
    assert model.score(*test_data) > DRAGANSampler(**FAST_PARAMS).fit(frame, y).score(
        *test_data
    )


@pytest.mark.slow
def test_sample_is_conditioned_on_tags():
    rng = np.random.default_rng(0)
    tags = rng.integers(2, size=(600, 2))
    model = DRAGANSampler(hidden_size=32, random_state=0).fit(
        rng.normal(6 * tags), tags
    )
    rows, drawn = model.sample(300, [1, 0])
    assert_allclose(np.median(rows, axis=0), [6, 0], atol=1)
    assert drawn.shape == (300, 2)
    with pytest.raises(ValueError, match="one column"):
        model.fit_resample(rows, drawn)


@pytest.mark.slow
def test_classifier_recognizes_sampled_digits():
    digits = load_digits()
    model = DRAGANSampler(max_iter=600, hidden_size=64, random_state=0).fit(
        digits.images.astype(np.uint8), digits.target
    )
    images, labels = model.sample(300)
    assert (images.shape, images.dtype) == ((300, 8, 8), np.uint8)
    classifier = KNeighborsClassifier().fit(digits.data, digits.target)
    assert classifier.score(images.reshape(300, -1), labels) > 0.7


@pytest.mark.parametrize("shape", [(6, 5, 3), (3, 6, 5), (90,)])
def test_image_codec_restores_input_layout(shape):
    images = np.random.default_rng(0).random((20, *shape))
    model = DRAGANSampler(
        image_shape=(6, 5, 3) if shape == (90,) else None, **FAST_PARAMS
    ).fit(images)
    values = model._codec.encode(model._validate_and_encode(images), None)
    assert_allclose(
        model._codec.sample(values.__getitem__, images, None), images, atol=1e-6
    )
    assert model.sample(2)[1] is None


@pytest.mark.parametrize("to_container", [pd.DataFrame, pl.from_pandas, np.asarray])
def test_fit_resample_balances_classes_and_keeps_real_rows(to_container):
    frame, y = make_table(200)
    X = to_container(frame)
    resampled, labels = DRAGANSampler(**FAST_PARAMS).fit_resample(X, y)
    assert type(resampled) is type(X)
    assert np.sum(labels == "rare") == np.sum(y == "usual") == len(resampled) / 2
    assert_array_equal(np.asarray(resampled)[:200, 0], frame["size"])


@pytest.mark.slow
def test_sampler_runs_in_imbalanced_learn_pipeline():
    frame, y = make_table(300)
    sampler = DRAGANSampler(hidden_size=32, random_state=0)
    assert (
        make_pipeline(sampler, GA2MClassifier(random_state=0))
        .fit(frame, y)
        .score(*make_table(seed=1))
        > 0.9
    )


@pytest.mark.slow
def test_sample_keeps_mode_that_spans_many_columns():
    rng = np.random.default_rng(0)
    offline = rng.random(1000) < 0.23
    frame = pd.DataFrame(
        np.where(offline[:, None], "none", rng.choice(["yes", "no"], (1000, 7)))
    )
    drawn = DRAGANSampler(hidden_size=64, random_state=1).fit(frame).sample(2000)[0]
    assert (drawn == "none").all(axis=1).mean() == pytest.approx(0.23, abs=0.08)


def test_sample_checks_tag_order_and_uses_independent_noise_per_class():
    X = np.random.default_rng(0).normal(size=(50, 2))
    tags = pd.DataFrame({"u": [0, 1] * 25, "v": 0})
    model = DRAGANSampler(**FAST_PARAMS).fit(X, tags)
    with pytest.raises(ValueError, match="in that order"):
        model.sample(50, tags[["v", "u"]])
    first, second = (model.sample(200, row)[0][:, 0] for row in ([0, 0], [1, 0]))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.3
