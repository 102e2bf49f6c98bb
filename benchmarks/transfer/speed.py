"""One meta-gradient, with the tasks vectorised and with a plain loop over them."""

import pandas as pd
import torch
from torch.func import functional_call

from benchmarks.harness import (
    Metrics,
    Suite,
    format_table,
    measure_milliseconds,
    pivot_metric,
)
from skdigest.nn import MLP, ConvNet
from skdigest.nn.losses import compute_squared_error
from skdigest.transfer._learner import MetaLearner, WeightedSamples

CASES = {
    "16 tasks of a table, 3 steps": (16, (10,), 3),
    "4 tasks of images, 1 step": (4, (1, 28, 28), 1),
}


def compute_losses_in_loop(
    learner: MetaLearner, support: WeightedSamples, query: WeightedSamples
) -> torch.Tensor:
    """Adapt to one task after another, with ordinary autograd."""

    def compute_loss(
        weights: dict[str, torch.Tensor], rows: WeightedSamples, task: int
    ) -> torch.Tensor:
        outputs = functional_call(learner.network, weights, rows.inputs[task])
        return compute_squared_error(outputs, rows.targets[task]).mean()

    losses = []
    for task in range(len(support.inputs)):
        weights = dict(learner.network.named_parameters())
        for _ in range(learner.n_steps):
            gradients = torch.autograd.grad(
                compute_loss(weights, support, task),
                [*weights.values()],
                create_graph=True,
            )
            weights = {
                n: w - 0.1 * g
                for (n, w), g in zip(weights.items(), gradients, strict=True)
            }
        losses.append(compute_loss(weights, query, task))
    return torch.stack(losses)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Time the forward and the backward pass at the default sizes."""
    n_tasks, shape, n_steps = CASES[dataset]
    generator = torch.Generator().manual_seed(seed)
    network = (
        ConvNet(shape, [128], 1, 0, generator)
        if len(shape) > 1
        else MLP(shape[0], [64, 64], 1, 0, generator)
    )
    learner = MetaLearner(network, compute_squared_error, n_steps, 0.1)
    support, query = (
        WeightedSamples(
            torch.randn(n_tasks, n, *shape),
            torch.randn(n_tasks, n, 1),
            torch.full((n_tasks, n), 1 / n),
        )
        for n in (10, 16)
    )

    def run_step() -> None:
        losses = (
            compute_losses_in_loop(learner, support, query)
            if method == "Loop"
            else learner((support, query))
        )
        losses.mean().backward()

    run_step()
    return {"ms": measure_milliseconds(run_step)}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the time of a step."""
    return format_table(pivot_metric(results, "ms").round(1), "CPU ms a step")


SUITE = Suite(
    "transfer_speed", ("Vectorised", "Loop"), tuple(CASES), run_trial, format_report
)
