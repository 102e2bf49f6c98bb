"""Variational dropout as a technique."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor, nn

from skdigest._base.parameters import RealRange
from skdigest._training.engine import OptimizerConfig
from skdigest.neural.techniques.base import Technique, TrainingSetup
from skdigest.nn import Dropout, VariationalLinear
from skdigest.nn.layers import replace_layers

# Low, so that early training is nearly free of noise.
INITIAL_RATE = 0.02
# A variance from 32 draws has a relative error of √(2/31), or 25%; more cost time.
N_DRAWS = 32


class VariationalDropout(Technique):
    """Learn a dropout rate for each input of each dense layer.

    It replaces ``dropout`` (Kingma, Salimans and Welling, 2015). The estimator gains
    ``dropout_rates_``, by layer, and the regressor's ``predict`` takes ``return_std``.

    Parameters
    ----------
    kl_weight : float, default=0.1
        The weight of the KL term, which raises the rates; 1 is the variational bound.
    """

    name = "variational_dropout"
    needs = ("a built-in network",)
    needs_plain_layers = True
    _constraints = {"kl_weight": RealRange(0, brackets="[)")}

    def __init__(self, kl_weight: float = 0.1) -> None:
        self.kl_weight = kl_weight

    def build(self, network: nn.Module, generator: Generator) -> None:
        replace_layers(network, Dropout, lambda _: nn.Identity())
        replace_layers(
            network,
            nn.Linear,
            lambda layer: VariationalLinear(layer, INITIAL_RATE, generator),
        )

    def prepare(self, job: TrainingSetup) -> None:
        weight = self.kl_weight / job.n_rows
        layers = _find_variational_layers(job.network).values()

        def compute_penalty() -> Tensor:
            return weight * torch.stack([layer.divergence() for layer in layers]).sum()

        job.penalties.append(compute_penalty)

    def finish(
        self, job: TrainingSetup, train: Callable[[OptimizerConfig], None]
    ) -> dict[str, Any]:
        rates = {
            name.partition(".")[0]: layer.log_alpha.detach().sigmoid().cpu().numpy()
            for name, layer in _find_variational_layers(job.network).items()
        }
        return {"dropout_rates_": rates}

    def variance(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """Return the variance of each output under the weights' noise.

        Parameters
        ----------
        network : torch.nn.Module
            The fitted network.
        inputs : Tensor of shape (n_samples, n_inputs)
            The encoded rows.

        Returns
        -------
        Tensor of shape (n_samples, n_targets)
            In squared units of the network's outputs.
        """
        # All rows use the same draws, so that a result does not depend on the batch.
        generator = torch.Generator().manual_seed(0)

        def sample_outputs(module: nn.Module, x: Tensor) -> Tensor:
            if isinstance(module, nn.Sequential):
                for layer in module:
                    x = sample_outputs(layer, x)
                return x
            if not isinstance(module, VariationalLinear):
                return module(x)
            noise = torch.randn(
                len(module.weight), generator=generator, dtype=torch.float32
            ).to(x)
            return module(x) + module.spread(x) * noise

        samples = [sample_outputs(network, inputs) for _ in range(N_DRAWS)]
        return torch.stack(samples).var(dim=0)


def _find_variational_layers(network: nn.Module) -> dict[str, VariationalLinear]:
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, VariationalLinear)
    }
