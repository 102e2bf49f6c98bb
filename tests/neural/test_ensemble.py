"""How the members of the table ensemble are trained."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from skorch.callbacks import Callback
from torch import nn

from skdigest import NeuralClassifier
from skdigest.neural._ensemble import MaskedEnsemble, fit_ramps
from skdigest.neural._late_epoch import WeightRecorder
from skdigest.nn import TabularEnsemble


def make_members(x):
    network = TabularEnsemble(
        4,
        [8],
        2,
        0,
        torch.Generator().manual_seed(0),
        n_members=4,
        ramps=torch.tensor(fit_ramps(x[:, :3].numpy())),
        gives_logits=True,
        n_levels=[3],
    )
    return MaskedEnsemble(network, n_inputs=4)


@pytest.fixture
def x():
    numbers = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
    return torch.column_stack([numbers, torch.arange(50) % 3])


def test_member_scales_are_multiplied_into_the_first_layer(x):
    members = make_members(x)
    initial_outputs = members(x)
    weight_names = set(members.state_dict())
    with members.learn_member_scales(1):
        for name, parameter in members.named_parameters():
            if name.endswith(("column_change", "feature_change")):
                parameter.data = torch.linspace(-0.1, 0.1, len(parameter))
        expected = members(x)
    assert set(members.state_dict()) == weight_names
    assert torch.allclose(members(x), expected)
    assert not torch.allclose(expected, initial_outputs, atol=1e-3)


def test_penalty_changes_only_the_gradient_of_half_of_the_members(x):
    members = make_members(x)
    with members.learn_member_scales(1):
        members(torch.hstack([x, torch.ones(50, 4)]))
        losses = members.compute_losses(lambda outputs, y: 0 * outputs[:, 0], x[:, 0])
        losses.mean().backward()
        scales = members.network.hidden1[0].parametrizations.weight[0]
    assert not losses.any()
    is_penalized = scales.column_change.grad.view(4, 3) > 0
    assert is_penalized.tolist() == [[True] * 3] * 2 + [[False] * 3] * 2


@pytest.mark.parametrize(
    ("best_epoch", "expected_epoch"), [(8, 10), (12, 15), (19, 20), (20, 20), (1, 20)]
)
def test_late_epoch_is_loaded_if_it_was_recorded(best_epoch, expected_epoch):
    network = nn.Linear(1, 1)
    recorder = WeightRecorder([], network, n_epochs=11)
    history = []
    for epoch in range(1, 21):
        nn.init.constant_(network.bias, epoch)
        list(recorder)
        history.append({"valid_loss": abs(epoch - best_epoch)})
    recorder.load_late_epoch(history)
    assert network.bias.item() == expected_epoch


def test_fitted_weights_are_those_of_the_late_epoch():
    biases = []

    class BiasRecorder(Callback):
        def on_epoch_end(self, net, **_):
            biases.append(net.module_.network.output.last.bias.detach().clone())

    X = np.random.default_rng(0).normal(size=(200, 5))
    y = X[:, 0] + 2 * np.random.default_rng(1).normal(size=200) > 0
    model = NeuralClassifier(16, callbacks=[BiasRecorder()], random_state=0).fit(X, y)
    best_epoch = 1 + np.argmin([epoch["valid_loss"] for epoch in model.history_])
    late_epoch = round(1.25 * best_epoch)
    assert best_epoch < late_epoch <= model.n_iter_
    assert_allclose(model.weights_["output.last.bias"], biases[late_epoch - 1])
