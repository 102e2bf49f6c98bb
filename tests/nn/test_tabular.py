import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdigest.neural._ensemble import fit_ramps
from skdigest.nn import TabularEnsemble


def make_ensemble(x):
    options = {"n_members": 3, "ramps": torch.tensor(fit_ramps(x.numpy()))}
    generator = torch.Generator().manual_seed(0)
    return TabularEnsemble(4, [8, 5], 2, 0, generator, gives_logits=True, **options)


def test_ensemble_averages_probabilities_of_independent_members():
    x = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    network = make_ensemble(x)
    members = network.members(x)
    assert torch.allclose(network(x).exp(), members.softmax(dim=2).mean(dim=1))
    members[:, 1].sum().backward()
    for layer in network.hidden1[0], network.hidden2[0], network.output.last:
        has_gradient = layer.weight.grad.reshape(3, -1).any(dim=1)
        assert has_gradient.tolist() == [False, True, False]


@given(st.integers(0, 99), st.floats(0, 0.9))
def test_ramps_weighted_by_width_reconstruct_the_input(seed, zero_fraction):
    rng = np.random.default_rng(seed)
    x = np.float32(
        rng.integers(1, 50, (400, 1)) * (rng.random((400, 1)) > zero_fraction)
    )
    _, low, high, mean = fit_ramps(x)
    ramps = ((x - low) / (high - low)).clip(0, 1)
    assert len(low) >= 3
    assert_allclose(x.min() + ramps @ (high - low), x[:, 0], atol=1e-4)
    assert_allclose(ramps.mean(axis=0), mean, atol=1e-5)
