from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from skdigest.nn import MLP, SOAP, ConvNet, CouplingFlow, Dropout, FactorModel, GRUICell


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


@given(st.integers(1, 6), st.integers(0, 4), st.integers(0, 99))
def test_coupling_flow_inverse_and_log_determinant(n_features, n_couplings, seed):
    generator = make_generator(seed)
    flow = CouplingFlow(n_features, n_couplings, 8, generator).double()
    x = torch.randn(3, n_features, generator=generator, dtype=torch.float64)
    assert_close(flow(x)[0], x)
    for parameter in flow.parameters():
        parameter.data.normal_(0, 0.5, generator=generator)
    z, log_determinant = flow(x)
    assert_close(flow.inverse(z), x)
    jacobian = torch.autograd.functional.jacobian(
        lambda row: flow(row[None])[0][0], x[0]
    )
    assert_close(log_determinant[0], jacobian.slogdet().logabsdet)


def test_grui_cell_equals_gru_with_decayed_state():
    generator = make_generator()
    cell = GRUICell(3, 2, 4, generator, n_copies=2)
    x = torch.randn(2, 6, 5, 3, generator=generator)
    lags = 3 * torch.rand(2, 6, 5, 2, generator=generator)
    states = cell(x, lags)
    for copy in range(2):
        gru = torch.nn.GRUCell(3, 4)
        gru.weight_ih.data = cell.input_weight[copy].T
        gru.weight_hh.data = cell.state_weight[copy].T
        gru.bias_ih.data = cell.input_bias[copy, 0]
        gru.bias_hh.data = torch.zeros(12)
        state = torch.zeros(5, 4)
        for step in range(6):
            rate = lags[copy, step] @ cell.decay_weight[copy] + cell.decay_bias[copy]
            state = gru(x[copy, step], state * torch.exp(-rate.clamp(min=0)))
            assert_close(states[copy, step], state)


def test_grui_cell_gradient_equals_finite_differences():
    generator = make_generator()
    cell = GRUICell(2, 1, 3, generator, n_copies=2).double()
    x = torch.rand(2, 4, 2, 2, generator=generator).double()
    lags = torch.rand(2, 4, 2, 1, generator=generator).double()
    # gradcheck changes the weights in place.
    assert torch.autograd.gradcheck(
        lambda x, lags, *_: cell(x, lags),
        (x.requires_grad_(), lags.requires_grad_(), *cell.parameters()),
    )


def compute_last_step(make_optimizer, gradients):
    weight = torch.ones_like(gradients[0], requires_grad=True)
    optimizer = make_optimizer([weight], lr=0.01, betas=(0.9, 0.95))
    for weight.grad in gradients:
        previous_weight = weight.detach().clone()
        optimizer.step()
    return (previous_weight - weight.detach()) / 0.01


def test_soap_without_rotations_equals_adamw():
    gradients = torch.randn(30, 4, 5, generator=make_generator()).double()
    expected = compute_last_step(
        partial(torch.optim.AdamW, weight_decay=0.1), gradients
    )
    actual = compute_last_step(partial(SOAP, max_side=0, weight_decay=0.1), gradients)
    assert_close(actual, expected, atol=1e-6, rtol=0)


def test_soap_step_converges_to_polar_factor_of_constant_gradient():
    gradient = torch.randn(4, 4, generator=make_generator()).double()
    left, _, right = torch.linalg.svd(gradient)
    assert_close(
        compute_last_step(SOAP, [gradient] * 300), left @ right, atol=1e-2, rtol=0
    )


def test_dropout_preserves_mean_and_is_identity_in_eval_mode():
    x = torch.ones(100_000)
    dropped = Dropout(0.3, make_generator())(x)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert_close(Dropout(0.3, make_generator())(x), dropped)
    assert Dropout(0.3, make_generator()).eval()(x) is x


@given(
    st.integers(1, 3),
    st.integers(1, 90),
    st.integers(1, 90),
    st.sampled_from([(), (5,)]),
)
def test_convnet_accepts_any_image_size(channels, height, width, hidden):
    network = ConvNet((channels, height, width), hidden, 7, 0.1, make_generator())
    assert network(torch.zeros(1, channels, height, width)).shape == (1, 7)


def test_mlp_embeds_codes_in_last_columns():
    network = MLP(3, [4], 2, 0.0, make_generator(), n_levels=[5])
    embedded = network.embedding(torch.tensor([[0.5, -1.0, 3.0]]))
    assert_close(
        embedded[0],
        torch.cat([torch.tensor([0.5, -1.0]), network.embedding.tables[0][3]]),
    )
    assert network(torch.zeros(6, 3)).shape == (6, 2)


@given(st.integers(0, 99), st.integers(2, 6))
def test_factor_model_equals_gaussian_conditioning(seed, width):
    generator = make_generator(seed)
    model = FactorModel(width, generator.device).double()
    model.loadings.normal_(generator=generator)
    covariance = model.loadings @ model.loadings.T + torch.eye(width)
    complete_row = torch.randn(1, width, generator=generator, dtype=torch.float64)
    row = complete_row.index_fill(1, torch.tensor(0), torch.nan)
    slope = torch.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    std = (covariance[0, 0] - slope @ covariance[1:, 0]).sqrt()
    expected = torch.distributions.Normal(complete_row[:, 1:] @ slope, std)
    assert_close(model.fill(row)[:, 0], expected.mean)
    assert_close(
        model.log_chance(row, complete_row), expected.log_prob(complete_row[:, 0])
    )
