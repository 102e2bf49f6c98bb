"""Losses that replace cross-entropy, or are added to it."""

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid


def focal_loss(logits: Tensor, labels: Tensor, gamma: float = 2.0) -> Tensor:
    """Return −(1 − p)^γ·log p for each row, where p is its label's probability.

    Parameters
    ----------
    logits : Tensor of shape (n, n_classes)
        The network's outputs.
    labels : Tensor of shape (n,)
        The index of each row's class.
    gamma : float, default=2.0
        The exponent γ; 0 gives cross-entropy.

    Returns
    -------
    Tensor of shape (n,)
        The losses.
    """
    losses = cross_entropy(logits, labels, reduction="none")
    # The floor keeps the gradient finite at p = 1, for γ < 1.
    return (-torch.expm1(-losses)).clamp(min=1e-12) ** gamma * losses


class DropMaxOutput(nn.Module):
    """Turn DropMax's three heads, side by side, into logits (Lee et al., 2018).

    In training it returns them unchanged, for ``dropmax_loss``.
    """

    def forward(self, heads: Tensor) -> Tensor:
        """Return the logits, or in training the heads.

        Parameters
        ----------
        heads : Tensor of shape (n, 3 * n_classes)
            The three heads, side by side.

        Returns
        -------
        Tensor of shape (n, n_classes)
            In training, ``heads`` itself.
        """
        logits, retain, _ = heads.chunk(3, dim=1)
        return heads if self.training else logits + logsigmoid(retain)


def dropmax_loss(
    heads: Tensor, labels: Tensor, generator: Generator, temperature: float = 0.1
) -> Tensor:
    """Return each row's loss under a random mask that keeps its label's class.

    Parameters
    ----------
    heads : Tensor of shape (n, 3 * n_classes)
        DropMax's three heads, side by side.
    labels : Tensor of shape (n,)
        The index of each row's class.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    temperature : float, default=0.1
        The temperature of the relaxed mask; lower is closer to binary.

    Returns
    -------
    Tensor of shape (n,)
        The losses, in nats.
    """
    # The second head has the logits of retaining each class. The third is a residual
    # that turns them into the logits of the approximate posterior.
    logits, retain, residual = heads.chunk(3, dim=1)
    is_target = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    posterior = retain.detach() + residual
    noise = torch.empty_like(retain).uniform_(generator=generator).logit(1e-7)
    log_mask = logsigmoid((posterior + noise) / temperature).masked_fill(is_target, 0)
    posterior_cross_entropy = _compute_bernoulli_cross_entropy(posterior, retain)
    posterior_entropy = _compute_bernoulli_cross_entropy(posterior, posterior)
    divergence = posterior_cross_entropy - posterior_entropy
    class_terms = (
        torch.where(is_target, -logsigmoid(retain), divergence)
        - logsigmoid(torch.where(is_target, residual, -residual))
        - _compute_bernoulli_cross_entropy(retain, retain)
    )
    masked_losses = cross_entropy(logits + log_mask, labels, reduction="none")
    return masked_losses + class_terms.sum(dim=1)


def _compute_bernoulli_cross_entropy(p_logits: Tensor, q_logits: Tensor) -> Tensor:
    """Return H(p, q) for two Bernoulli distributions."""
    return nn.functional.softplus(q_logits) - p_logits.sigmoid() * q_logits


class VarianceConstancyLoss(nn.Module):
    """Penalise units whose variance differs between two sets of ``n_rows`` rows.

    It returns the mean of (1 − v₁/(v₂ + β))², with a learned β > 0 for each unit
    (Littwin and Wolf, 2018); 0 for a batch of fewer than twice ``n_rows``.

    Parameters
    ----------
    shape : tuple of int
        The shape of one row's activations.
    n_rows : int, default=5
        The size of each of the two sets.
    """

    def __init__(self, shape: tuple[int, ...], n_rows: int = 5) -> None:
        super().__init__()
        self.n_rows = n_rows
        self.log_beta = nn.Parameter(torch.zeros(shape, dtype=torch.float32))

    def forward(self, activations: Tensor) -> Tensor:
        """Return the penalty.

        Parameters
        ----------
        activations : Tensor of shape (n, ...)
            A layer's output for a batch.

        Returns
        -------
        Tensor
            A scalar.
        """
        if len(activations) < 2 * self.n_rows:
            return activations.new_zeros(())
        sets = activations[: 2 * self.n_rows].unflatten(0, (2, self.n_rows))
        centered = sets - sets.mean(1, keepdim=True)
        variances = centered.square().sum(1) / (self.n_rows - 1)
        first_variance, second_variance = variances
        ratios = first_variance / (second_variance + self.log_beta.exp())
        return (1 - ratios).square().mean()


def compute_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error along the last axis."""
    return (outputs - targets).square().mean(-1)


def compute_tweedie_deviance(
    log_means: Tensor, targets: Tensor, power: float
) -> Tensor:
    """Return the mean deviance along the last axis, for the variance mean^``power``.

    ``power`` is in [1, 2]: 1 gives the Poisson deviance, and 2 the gamma deviance.
    """
    means = log_means.exp()
    if power == 1:
        halves = targets.xlogy(targets) - targets * log_means - targets + means
    elif power == 2:
        halves = targets / means + log_means - targets.log() - 1
    else:
        halves = (
            targets ** (2 - power) / (1 - power) / (2 - power)
            - targets * means ** (1 - power) / (1 - power)
            + means ** (2 - power) / (2 - power)
        )
    return 2 * halves.mean(-1)
