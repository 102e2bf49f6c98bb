import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from skdigest import GeometricAnomalyDetector
from skdigest.outlier._image_transformations import fit_dirichlet, make_pixel_indices

DIGITS = load_digits()
FOURS = DIGITS.images[DIGITS.target == 4]


@pytest.mark.parametrize(("n_transformations", "shifts"), [(8, [0]), (72, [0, -2, 2])])
def test_transformations_match_scipy_shifts_and_rotations(n_transformations, shifts):
    image = np.random.default_rng(0).integers(1000, size=(8, 8))
    expected = {
        np.rot90(
            ndimage.shift(flipped, (down, right), order=0, mode="mirror"), turns
        ).tobytes()
        for flipped in (image, image[:, ::-1])
        for down in shifts
        for right in shifts
        for turns in range(4)
    }
    views = image.ravel()[make_pixel_indices(8, n_transformations)]
    assert {view.tobytes() for view in views} == expected
    assert len(expected) == n_transformations


@pytest.mark.parametrize("alpha", [[0.3, 0.5, 2.0], [40, 0.2, 0.2]])
def test_fit_dirichlet_recovers_alpha(alpha):
    log_p = torch.tensor(np.random.default_rng(0).dirichlet(alpha, 20_000)).log()
    assert_allclose(fit_dirichlet(log_p), alpha, rtol=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"image_score": "softmax"},
        {"n_transformations": 72, "max_iter": 80},
        {"image_network": "wide_resnet", "max_iter": 25},
    ],
)
@pytest.mark.slow
def test_other_digits_score_lower_than_training_digit(options):
    detector = GeometricAnomalyDetector(
        **({"max_iter": 40, "random_state": 0} | options)
    ).fit(FOURS[:120])
    others = DIGITS.images[DIGITS.target != 4][:100]
    scores = detector.score_samples(np.concatenate([FOURS[120:], others]))
    assert roc_auc_score(np.arange(len(scores)) < len(FOURS) - 120, scores) > 0.85
    assert_allclose(detector.score_samples(others[:1]), scores[-100], rtol=1e-3)
    assert_array_equal(
        pickle.loads(pickle.dumps(detector)).score_samples(others),
        detector.score_samples(others),
    )


def test_softmax_score_keeps_precision_on_separable_images():
    pattern = np.triu(np.ones((8, 8)), 2) * np.arange(8)
    images = pattern + 0.05 * np.random.default_rng(0).normal(size=(1500, 8, 8))
    detector = GeometricAnomalyDetector(
        image_score="softmax", max_iter=60, learning_rate=0.03, random_state=0
    )
    assert 0.01 < np.mean(detector.fit(images[:500]).predict(images[500:]) < 0) < 0.12


@pytest.mark.parametrize("shape", [(6, 11), (70, 90), (3, 2)])
def test_color_image_scores_do_not_depend_on_layout(shape):
    images = np.random.default_rng(0).integers(
        256, size=(40, *shape, 3), dtype=np.uint8
    )

    def fit_and_score(X, **options):
        return (
            GeometricAnomalyDetector(max_iter=1, random_state=0, **options)
            .fit(X)
            .score_samples(X)
        )

    expected = fit_and_score(images)
    assert np.isfinite(expected).all()
    assert_allclose(
        fit_and_score(images.reshape(40, -1), image_shape=(*shape, 3)),
        expected,
        rtol=1e-3,
    )
    if shape[1] > 4:
        assert_allclose(
            fit_and_score(images.transpose(0, 3, 1, 2) / 255), expected, rtol=1e-3
        )


def test_invalid_image_input_raises_value_error():
    with pytest.raises(ValueError, match="must be 8 or 72"):
        GeometricAnomalyDetector(n_transformations=16).fit(FOURS)
    detector = GeometricAnomalyDetector(max_iter=1).fit(FOURS)
    with pytest.raises(ValueError, match="was fitted on"):
        detector.predict(FOURS[:, 1:])
    with pytest.raises(ValueError, match="contains NaN"):
        detector.predict(FOURS * np.nan)
    with pytest.raises(ValueError, match="not for images"):
        detector.contributions(FOURS)
