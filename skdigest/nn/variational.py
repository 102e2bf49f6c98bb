"""Variational dropout (Kingma, Salimans and Welling, 2015)."""

import math

import torch
from torch import Generator, Tensor, nn

# log α must change more than a weight, but Adam gives both the same step size.
LOG_ALPHA_GAIN = 10


class VariationalLinear(nn.Linear):
    """A linear layer whose weights are N(θ, αθ²), with α ≤ 1 learned for each input.

    Training samples each row's outputs, not the weights (local reparameterisation);
    evaluation uses θ.

    Parameters
    ----------
    layer : torch.nn.Linear
        The layer whose weights are reused.
    rate : float
        The dropout rate, α / (1 + α), to start from.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    """

    def __init__(self, layer: nn.Linear, rate: float, generator: Generator) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight = layer.weight
        self.bias = layer.bias
        self.generator = generator
        # Learned as an offset, so that weight decay shrinks α to its initial value.
        self.first_log_alpha = math.log(rate / (1 - rate))
        self.log_alpha_change = nn.Parameter(layer.weight.new_zeros(layer.in_features))

    @property
    def log_alpha(self) -> Tensor:
        """The log of α; the equivalent dropout rate is its sigmoid."""
        log_alpha = self.first_log_alpha + LOG_ALPHA_GAIN * self.log_alpha_change
        return log_alpha.clamp(max=0)

    def forward(self, x: Tensor) -> Tensor:
        """Return the layer's output, with noise in training.

        Parameters
        ----------
        x : Tensor of shape (n, in_features)
            The inputs.

        Returns
        -------
        Tensor of shape (n, out_features)
            The outputs.
        """
        mean = super().forward(x)
        if not self.training:
            return mean
        noise = torch.empty_like(mean).normal_(generator=self.generator)
        return mean + self.spread(x) * noise

    def spread(self, x: Tensor) -> Tensor:
        """Return the standard deviation of each output.

        Parameters
        ----------
        x : Tensor of shape (n, in_features)
            The inputs.

        Returns
        -------
        Tensor of shape (n, out_features)
            In the units of the outputs.
        """
        variance = (x.square() * self.log_alpha.exp()) @ self.weight.square().T
        return (variance + 1e-8).sqrt()

    def divergence(self) -> Tensor:
        """Return the KL divergence from the log-uniform prior, summed over weights.

        This is the approximation of Molchanov, Ashukha and Vetrov (2017).

        Returns
        -------
        Tensor
            A scalar, in nats.
        """
        log_alpha = self.log_alpha
        softplus_term = nn.functional.softplus(-log_alpha) / 2
        sigmoid_term = 0.63576 * torch.sigmoid(-1.8732 - 1.48695 * log_alpha)
        n_outputs = len(self.weight)
        return n_outputs * (softplus_term + sigmoid_term).sum()
