import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import maximum_filter
from sklearn.datasets import load_digits

from skdigest import ImageSegmenter, NeuralClassifier, compare_augmentations
from skdigest.nn.decoders import UPSAMPLINGS

RNG = np.random.default_rng(0)
BLOBS = maximum_filter(RNG.random((120, 13, 18)) < 0.01, (1, 6, 6))
IMAGES = RNG.normal(BLOBS[..., None] * [1, 0, -1], 1.5)
MASKS = np.where(BLOBS, "cell", "air")


@pytest.mark.parametrize("upsampling", UPSAMPLINGS)
@pytest.mark.slow
def test_segmenter_is_more_accurate_than_a_per_pixel_rule(upsampling):
    model = ImageSegmenter(upsampling, depth=2, random_state=0).fit(
        IMAGES[:100], MASKS[:100]
    )
    # The best rule for a pixel by itself is right about 77% of the time.
    assert np.mean(model.predict(IMAGES[100:]) == MASKS[100:]) > 0.86


def test_layouts_give_equal_probabilities_and_score_is_mean_iou():
    model = ImageSegmenter(max_iter=20, random_state=0).fit(IMAGES, MASKS)
    actual = model.predict(IMAGES)
    expected = model.predict_proba(IMAGES)
    overlaps = [
        np.sum((actual == k) & (k == MASKS)) / np.sum((actual == k) | (k == MASKS))
        for k in model.classes_
    ]
    assert model.score(IMAGES, MASKS) == pytest.approx(np.mean(overlaps))
    assert_allclose(
        model.predict_proba(IMAGES[:1].transpose(0, 3, 1, 2)), expected[:1], atol=1e-5
    )
    flat = IMAGES.reshape(120, -1)
    model.set_params(image_shape=(13, 18, 3)).fit(flat, MASKS.reshape(120, -1))
    assert_allclose(model.predict_proba(flat), expected, atol=1e-5)


def test_invalid_masks_raise_value_error():
    with pytest.raises(ValueError, match="a label for each pixel"):
        ImageSegmenter().fit(IMAGES, MASKS.transpose(0, 2, 1))
    with pytest.raises(ValueError, match="continuous"):
        ImageSegmenter().fit(IMAGES, IMAGES[..., 0])


def test_comparison_ranks_the_test_set_transformation_first():
    digits = load_digits()
    X = digits.images[:600].copy()
    y = digits.target[:600]
    X[400:] = X[400:, :, ::-1]
    folds = [(np.arange(400), np.arange(400, 600))]
    actual = compare_augmentations(
        NeuralClassifier(random_state=0), X, y, ["jitter", "flip"], n_epochs=4, cv=folds
    )
    assert actual["augmentation"][0] == "flip"
    assert actual["gain"][0] > 0.2
    assert actual["gain"][actual["augmentation"] == "none"] == 0


def test_segmenter_detects_small_objects():
    masks = maximum_filter(RNG.random((40, 32, 32)) < 0.001, (1, 4, 4))
    images = RNG.normal(3 * masks)
    assert (
        ImageSegmenter(random_state=0)
        .fit(images[:30], masks[:30, ..., None])
        .score(images[30:], masks[30:])
        > 0.8
    )
