"""DRAGAN's penalty (Kodali et al., 2017)."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor


def dragan_penalty(
    critic: Callable[[Tensor], Tensor], real: Tensor, generator: Generator
) -> Tensor:
    """Return the mean of (‖∇critic‖ − 1)² at points near the real rows.

    Parameters
    ----------
    critic : callable
        Returns a score for each row.
    real : Tensor of shape (n, ...)
        The real rows.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.

    Returns
    -------
    Tensor
        A scalar, through which the critic can be trained.
    """
    noise = torch.empty_like(real).uniform_(generator=generator)
    row_shape = [1] * (real.ndim - 1)
    step_sizes = real.new_empty(len(real), *row_shape).uniform_(generator=generator)
    perturbed = real + step_sizes * real.std() / 2 * noise
    perturbed = perturbed.detach().requires_grad_()
    scores = critic(perturbed)
    (gradients,) = torch.autograd.grad(scores.sum(), perturbed, create_graph=True)
    return (gradients.flatten(1).norm(dim=1) - 1).square().mean()
