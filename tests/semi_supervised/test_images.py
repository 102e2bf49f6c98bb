"""The convolutional flow, and the classifier on images."""

import pickle

import numpy as np
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

from skdigest import FlowGMMClassifier
from skdigest.nn import ImageFlow

DIGITS = load_digits()
IMAGES = DIGITS.images[:500]
Y = DIGITS.target[:500]
Y_PARTIAL = np.where(np.arange(500) < 100, Y, -1)


@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 5, 3)])
def test_image_flow_inverse_and_log_determinant(shape):
    generator = torch.Generator().manual_seed(0)
    flow = ImageFlow(shape, 4, 6, generator).double()
    for weight in flow.parameters():
        weight.data.normal_(0, 0.1, generator=generator)
    x = torch.randn(1, np.prod(shape), generator=generator).double()
    z, log_determinant = flow(x)
    assert (z != x).all()
    torch.testing.assert_close(flow.inverse(z), x)
    jacobian = torch.autograd.functional.jacobian(
        lambda x: flow(x)[0], x, vectorize=True
    )
    torch.testing.assert_close(log_determinant[0], jacobian[0, :, 0].slogdet()[1])


@pytest.fixture(scope="module")
def model():
    options = {"max_iter": 40, "hidden_size": 12, "consistency_weight": 0.5}
    return FlowGMMClassifier(random_state=0, **options).fit(IMAGES, Y_PARTIAL)


def test_image_model_predicts_inverts_and_samples(model):
    assert model.score(IMAGES[100:], Y[100:]) > 0.7
    assert_allclose(
        model.inverse_transform(model.transform(IMAGES[:5])), IMAGES[:5], atol=1e-3
    )
    drawn, labels = model.sample(60)
    assert drawn.shape == (60, 8, 8)
    assert model.score(drawn, labels) > 0.5
    noise = np.random.default_rng(0).uniform(0, 16, (20, 8, 8))
    assert model.score_samples(noise).max() < model.score_samples(IMAGES[:20]).min()
    assert (Y_PARTIAL[model.suggest_labels(IMAGES, Y_PARTIAL, 3)] == -1).all()


def test_move_channel_of_last_coupling_shifts_only_that_channel(model):
    moved = model.move_channel(IMAGES[:2], -1, 3, [0, 1.5])
    assert_allclose(moved[:, 0], IMAGES[:2], atol=1e-3)
    change = (model.transform(moved[:, 1]) - model.transform(IMAGES[:2])).reshape(
        2, 8, 8
    )
    expected = np.tile([[0, 0], [0, 1.5]], (2, 4, 4))
    assert_allclose(change, expected, atol=1e-3)
    with pytest.raises(ValueError, match="'channel'"):
        model.move_channel(IMAGES[:2], 0, 1)


def test_serialized_model_gives_equal_probabilities(model):
    dumped = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=dumped)
    for loaded in (pickle.loads(pickle.dumps(model)), skops.io.loads(dumped, trusted)):
        assert_allclose(
            loaded.predict_proba(IMAGES[:9]), model.predict_proba(IMAGES[:9])
        )


def test_flat_rows_equal_stack_of_color_images():
    images = np.random.default_rng(0).random((30, 4, 6, 3))
    y_partial = np.arange(30) % 3 - 1
    options = {"max_iter": 2, "hidden_size": 4, "random_state": 0}
    stacked = FlowGMMClassifier(**options).fit(images, y_partial)
    flat = FlowGMMClassifier(image_shape=(4, 6, 3), **options).fit(
        images.reshape(30, -1), y_partial
    )
    assert_allclose(
        flat.sample(2)[0].reshape(2, 4, 6, 3), stacked.sample(2)[0], atol=1e-6
    )
