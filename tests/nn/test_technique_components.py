"""The layers, losses and optimisers of the techniques, against their formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from torch.nn.functional import conv2d, cross_entropy, interpolate
from torch.testing import assert_close

from skdigest import nn
from skdigest.nn.decoders import UPSAMPLINGS
from skdigest.nn.optimizers import compute_rate_and_momentum

SEEDS = st.integers(0, 999)


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=make_generator(seed), dtype=torch.float64)


@given(SEEDS, st.floats(0, 5))
def test_focal_loss_equals_formula(seed, gamma):
    logits = draw_normal(6, 3, seed=seed)
    labels = torch.arange(6) % 3
    p = logits.softmax(dim=1)[range(6), labels]
    assert_close(nn.focal_loss(logits, labels, gamma), -((1 - p) ** gamma) * p.log())
    assert nn.focal_loss(logits, labels, 0).equal(
        cross_entropy(logits, labels, reduction="none")
    )
    saturated_logits = torch.tensor([[200.0, 0]], requires_grad=True)
    nn.focal_loss(saturated_logits, labels[:1], gamma).sum().backward()
    assert saturated_logits.grad.isfinite().all()


@given(SEEDS)
def test_dropmax_loss_equals_formula(seed):
    heads = draw_normal(1, 12, seed=seed)
    o, a, b = heads[0].split(4)
    p = a.sigmoid()
    r = b.sigmoid()
    q = (a + b).sigmoid()
    u = torch.empty(4, dtype=torch.float64).uniform_(generator=make_generator())
    z = ((q.logit() + u.logit()) / 0.1).sigmoid().index_fill(0, torch.tensor(0), 1)
    expected = (
        -(o[0].exp() / (z * o.exp()).sum()).log()
        - p[0].log()
        + (q * (q / p).log() + (1 - q) * ((1 - q) / (1 - p)).log())[1:].sum()
        - r[0].log()
        - (1 - r[1:]).log().sum()
        + (p * p.log() + (1 - p) * (1 - p).log()).sum()
    )
    assert_close(
        nn.dropmax_loss(heads, torch.tensor([0]), make_generator())[0], expected
    )
    assert_close(nn.DropMaxOutput().eval()(heads)[0], o + p.log())


@given(SEEDS)
def test_variance_constancy_loss_equals_formula(seed):
    x = draw_normal(12, 3, 2, seed=seed)
    loss = nn.VarianceConstancyLoss((3, 2))
    assert_close(loss(x), (1 - x[:5].var(0) / (x[5:10].var(0) + 1)).square().mean())
    assert loss(x[:9]) == 0


def make_variational_layer(rate):
    return nn.VariationalLinear(
        nn.seeded(torch.nn.Linear, 8, 3, generator=make_generator()),
        rate,
        make_generator(),
    ).double()


def test_local_reparameterization_matches_weight_sampling_with_lower_variance():
    layer = make_variational_layer(0.3)
    x = draw_normal(64, 8) + 1

    def forward_with_sampled_weights(rows, seed):
        noise = draw_normal(3, 8, seed=seed) * (layer.log_alpha / 2).exp()
        return rows @ (layer.weight * (1 + noise)).T + layer.bias

    local = layer(x[:1].expand(4000, -1))
    sampled = torch.cat(
        [forward_with_sampled_weights(x[:1], seed) for seed in range(4000)]
    )
    assert_close(local.mean(0), sampled.mean(0), atol=0.06, rtol=0)
    assert_close(local.std(0), sampled.std(0), atol=0, rtol=0.06)

    def compute_gradient_variance(forward):
        losses = (forward(x, seed).square().mean() for seed in range(200))
        return (
            torch.stack([torch.autograd.grad(loss, layer.weight)[0] for loss in losses])
            .var(0)
            .mean()
        )

    assert (
        compute_gradient_variance(lambda rows, _: layer(rows))
        < compute_gradient_variance(forward_with_sampled_weights) / 5
    )


def test_kl_divergence_matches_monte_carlo_estimate():
    def estimate_divergence(rate):
        alpha = rate / (1 - rate)
        return (
            -np.log(alpha) / 2
            + (1 + alpha**0.5 * draw_normal(10**6)).abs().log().mean()
        )

    actual = (
        make_variational_layer(0.05).divergence()
        - make_variational_layer(0.5).divergence()
    ) / 24
    assert actual.item() == pytest.approx(
        (estimate_divergence(0.05) - estimate_divergence(0.5)).item(), abs=0.02
    )


def test_pruning_mask_keeps_largest_weights_after_optimizer_step():
    layer = nn.seeded(torch.nn.Linear, 10, 4, generator=make_generator()).double()
    expected_mask = (
        layer.weight.abs() >= layer.weight.abs().flatten().topk(10).values[-1]
    )
    with nn.pruned(layer, 0.25):
        optimizer = torch.optim.AdamW(layer.parameters())
        layer(draw_normal(5, 10)).sum().backward()
        optimizer.step()
    assert (layer.weight != 0).equal(expected_mask)


@given(*[st.floats(0.01, 100)] * 3, st.floats(1, 1000))
def test_yellowfin_rate_and_momentum_solve_cubic_equation(
    distance, variance, lowest, ratio
):
    p = (distance * lowest) ** 2 / (2 * variance)
    x = brentq(lambda x: p * x - (1 - x) ** 3, 0, 1, xtol=1e-15)
    momentum = max(x, (ratio**0.5 - 1) / (ratio**0.5 + 1)) ** 2
    actual = compute_rate_and_momentum(
        *torch.tensor([distance, variance, lowest, lowest * ratio], dtype=torch.float64)
    )
    assert [*map(float, actual)] == pytest.approx(
        [(1 - momentum**0.5) ** 2 / lowest, momentum], rel=1e-4, abs=1e-9
    )


def test_yellowfin_minimizes_noisy_quadratic_with_defaults():
    point = torch.ones(10, dtype=torch.float64, requires_grad=True)
    optimizer = nn.YellowFin([point])
    for step in range(600):
        point.grad = point.detach() * torch.linspace(0.2, 3, 10) + 0.1 * draw_normal(
            10, seed=step
        )
        optimizer.step()
    assert point.abs().max() < 0.2


def test_coord_conv_appends_coordinate_channels():
    conv = nn.seeded(nn.CoordConv2d, 1, 2, 1, generator=make_generator()).double()
    x = draw_normal(1, 1, 3, 2)
    grid = torch.tensor([[[[-1.0, -1], [0, 0], [1, 1]], [[-1, 1]] * 3]])
    assert_close(conv(x), conv2d(torch.cat([x, grid], 1), conv.weight, conv.bias))
    assert_close(conv(x[:, :, 1:2]), conv(x)[:, :, 1:2])


def test_bilinear_additive_equals_sum_of_upsampled_channels():
    x = draw_normal(2, 8, 3, 4)
    upsampled = interpolate(x, scale_factor=2, mode="bilinear")
    assert_close(
        nn.BilinearAdditive()(x),
        torch.stack([upsampled[:, :4].sum(1), upsampled[:, 4:].sum(1)], 1),
    )


@given(
    st.sampled_from(UPSAMPLINGS), st.booleans(), st.integers(1, 20), st.integers(1, 20)
)
def test_encoder_decoder_preserves_any_image_size(kind, residual, height, width):
    network = nn.EncoderDecoder(3, 5, 2, 2, kind, True, residual, make_generator())
    assert network(torch.ones(2, 3, height, width)).shape == (2, 5, height, width)


def test_dragan_penalty_of_linear_critic_has_closed_form():
    slope = torch.tensor([3.0, 4], dtype=torch.float64)
    assert nn.dragan_penalty(
        lambda x: x @ slope, draw_normal(9, 2), make_generator()
    ).item() == pytest.approx(16)


@pytest.mark.parametrize("kind", nn.AUGMENTATIONS)
def test_augmentation_is_seeded_per_image_and_identity_at_zero_strength(kind):
    augment = nn.AUGMENTATIONS[kind]
    images = draw_normal(1, 3, 9, 12).float().repeat(20, 1, 1, 1)
    original = images.clone()
    state = torch.get_rng_state()
    augmented = augment(images, make_generator())
    assert augmented.equal(augment(images, make_generator()))
    assert augmented.std(dim=0).max() > 0.01
    assert images.equal(original)
    assert torch.get_rng_state().equal(state)
    assert_close(augment(images, make_generator(), 0), images, atol=1e-4, rtol=0)


def test_erase_fills_one_rectangle_within_area_bounds():
    erased = (
        nn.AUGMENTATIONS["erase"](torch.zeros(500, 1, 40, 40), make_generator())[:, 0]
        != 0
    )
    assert erased.equal(erased.any(1, keepdim=True) & erased.any(2, keepdim=True))
    areas = erased.float().mean(dim=(1, 2))
    assert (areas > 0).float().mean().item() == pytest.approx(0.5, abs=0.06)
    assert 0.015 < areas[areas > 0].min() < 0.35 < areas.max() < 0.42


def test_colour_noise_scales_with_covariance_eigenvalues():
    images = (draw_normal(20_000, 1, 2, 3) @ draw_normal(3, 3, seed=1)).movedim(3, 1)
    values, axes = torch.linalg.eigh(images.transpose(0, 1).flatten(1).cov())
    shifts = (nn.AUGMENTATIONS["colour_noise"](images, make_generator()) - images)[
        :, :, 0, 0
    ]
    assert_close((shifts @ axes).std(dim=0), 0.1 * values, rtol=0.03, atol=0)


def test_crop_shifts_by_integer_offsets():
    images = torch.zeros(200, 1, 17, 17)
    images[:, :, 8, 8] = 1
    coordinates = (nn.AUGMENTATIONS["crop"](images, make_generator()) > 0.999).nonzero()
    assert len(coordinates) == 200
    assert set(coordinates[:, 2:].flatten().tolist()) == set(range(6, 11))
