"""Batch normalisation, and the variance constancy loss as an alternative."""

from typing import Any

import torch
from torch import Generator, Tensor, nn

from skdigest._base.parameters import IntegerRange, RealRange
from skdigest.neural.techniques.base import Technique, TrainingSetup
from skdigest.nn import VarianceConstancyLoss
from skdigest.nn.layers import find_weighted_layers, replace_layers


class BatchNorm(Technique):
    """Normalise each hidden layer over the batch (Ioffe and Szegedy, 2015)."""

    name = "batch_norm"
    needs = ("a built-in network",)
    role = "normalisation"

    def build(self, network: nn.Module, generator: Generator) -> None:
        replace_layers(
            network,
            nn.GroupNorm,
            lambda norm: nn.BatchNorm2d(norm.num_channels, dtype=torch.float32),
        )
        for name, layer in list(find_weighted_layers(network).items())[:-1]:
            if isinstance(layer, nn.Linear):
                block: Any = network.get_submodule(name.rpartition(".")[0])
                block.insert(1, nn.BatchNorm1d(layer.out_features, dtype=torch.float32))


class VarianceConstancy(Technique):
    """Penalise changes of each hidden unit's variance from batch to batch.

    It replaces the network's own normalisation (Littwin and Wolf, 2018).

    Parameters
    ----------
    weight : float, default=0.01
        The weight of the penalty relative to the loss.
    n_rows : int, default=5
        The size of the two sets of rows that are compared. A batch needs twice that.
    """

    name = "variance_constancy"
    needs = ("a built-in network",)
    role = "normalisation"
    _constraints = {"weight": RealRange(0, brackets="[)"), "n_rows": IntegerRange(2)}

    def __init__(self, weight: float = 0.01, n_rows: int = 5) -> None:
        self.weight = weight
        self.n_rows = n_rows

    @property
    def least_batch(self) -> int:
        # Splitting the rows into equal batches can halve the batch size.
        return 4 * self.n_rows

    def build(self, network: nn.Module, generator: Generator) -> None:
        replace_layers(network, nn.GroupNorm, lambda _: nn.Identity())

    def prepare(self, job: TrainingSetup) -> None:
        if job.batch_rows < 2 * self.n_rows:
            raise ValueError(
                f"VarianceConstancy needs batches of {2 * self.n_rows} rows, and "
                f"these have {job.batch_rows}. Raise batch_size, or lower n_rows."
            )
        # The most recent output of each hidden layer.
        outputs: dict[nn.Module, Tensor] = {}

        def record_output(layer: nn.Module, inputs: Any, output: Tensor) -> None:
            outputs[layer] = output

        hidden_layers = list(find_weighted_layers(job.network).values())[:-1]
        for hidden_layer in hidden_layers:
            hidden_layer.register_forward_hook(record_output)
        with torch.no_grad():
            job.network.eval()(job.example)
        losses = {}
        for layer, output in outputs.items():
            loss = VarianceConstancyLoss(output.shape[1:], self.n_rows)
            losses[layer] = loss.to(output.device)

        def compute_penalty() -> Any:
            total = sum(loss(outputs[layer]) for layer, loss in losses.items())
            return self.weight * total

        job.extras.extend(losses.values())
        if losses:
            job.penalties.append(compute_penalty)
