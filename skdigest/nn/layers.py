"""Standard layers that draw from a given generator."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Generator, Tensor, nn

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d | nn.ConvTranspose2d)


def init_uniform(
    shape: Sequence[int], bound: float, generator: Generator
) -> nn.Parameter:
    """Return a parameter drawn uniformly from [-bound, bound]."""
    values = torch.empty(*shape, device=generator.device, dtype=torch.float32)
    return nn.Parameter(values.uniform_(-bound, bound, generator=generator))


def seeded(
    kind: type[Layer], *args: Any, generator: Generator, **options: Any
) -> Layer:
    """Build a linear or convolutional layer with torch's usual initial weights.

    Parameters
    ----------
    kind : class
        Such as ``torch.nn.Linear`` or ``torch.nn.Conv2d``.
    *args : tuple
        Its arguments.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    **options : dict
        Its keyword arguments.

    Returns
    -------
    torch.nn.Module
        The layer. torch's global generator is not used.
    """
    layer = kind(*args, device="meta", **options)  # type: ignore[misc]
    bound = float(layer.weight.shape[1:].numel()) ** -0.5
    for name, parameter in list(layer.named_parameters()):
        setattr(layer, name, init_uniform(parameter.shape, bound, generator))
    return layer


def dense_stack(
    sizes: Sequence[int],
    activation: Callable[[], nn.Module],
    generator: Generator,
    *,
    start_at_zero: bool = False,
) -> nn.Sequential:
    """Chain linear layers of the given widths, with activations between them.

    Parameters
    ----------
    sizes : list of int
        The widths, from the input's to the output's.
    activation : callable
        Returns an activation module.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    start_at_zero : bool, default=False
        Whether the last layer starts with weights of zero.

    Returns
    -------
    torch.nn.Sequential
        The layers.
    """
    layers: list[nn.Module] = []
    for n_inputs, n_outputs in pairwise(sizes):
        linear = seeded(nn.Linear, n_inputs, n_outputs, generator=generator)
        layers += [linear, activation()]
    if start_at_zero:
        nn.init.zeros_(linear.weight)
        nn.init.zeros_(linear.bias)
    return nn.Sequential(*layers[:-1])


class Dropout(nn.Module):
    """Zero a fraction of the values during training, and scale up the others.

    Parameters
    ----------
    rate : float
        The fraction that is zeroed.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    """

    def __init__(self, rate: float, generator: Generator) -> None:
        super().__init__()
        self.rate = rate
        self.generator = generator

    def forward(self, x: Tensor) -> Tensor:
        """Zero some values, if the module is training.

        Parameters
        ----------
        x : Tensor
            Values of any shape.

        Returns
        -------
        Tensor
            Of the same shape and expected value.
        """
        if not self.training or self.rate == 0:
            return x
        noise = torch.empty_like(x).uniform_(generator=self.generator)
        return x * noise.ge_(self.rate).div_(1 - self.rate)


def reverse_gradient(x: Tensor, weight: float = 1.0) -> Tensor:
    """Return x, through which gradients flow back multiplied by ``-weight``.

    With it, one optimiser trains both sides of an adversarial game.

    Parameters
    ----------
    x : Tensor
        Values of any shape.
    weight : float, default=1.0
        The factor on the reversed gradient.

    Returns
    -------
    Tensor
        The same values.
    """
    return x.detach() + weight * (x.detach() - x)


class CoordConv2d(nn.Conv2d):
    """A convolution that also receives each pixel's row and column, from −1 to 1.

    Parameters
    ----------
    in_channels : int
        The input's channels, without the two for the coordinates (Liu et al., 2018).
    *args : tuple
        The other arguments of ``torch.nn.Conv2d``.
    **options : dict
        Its keyword arguments.
    """

    def __init__(self, in_channels: int, *args: Any, **options: Any) -> None:
        super().__init__(in_channels + 2, *args, **options)

    def forward(self, x: Tensor) -> Tensor:
        """Append the coordinates, and convolve.

        Parameters
        ----------
        x : Tensor of shape (n, in_channels, height, width)
            The feature maps.

        Returns
        -------
        Tensor of shape (n, out_channels, new_height, new_width)
            The result.
        """
        axes = (
            torch.linspace(-1, 1, side, dtype=x.dtype, device=x.device) * (side > 1)
            for side in x.shape[2:]
        )
        grid = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        return super().forward(torch.cat([x, grid.expand(len(x), -1, -1, -1)], dim=1))


def find_weighted_layers(module: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    """Return a network's linear and convolutional layers by name, in their order."""
    return {
        name: layer
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    }


def replace_layers(
    module: nn.Module, kind: Any, make: Callable[[Any], nn.Module]
) -> None:
    """Replace each layer of the class ``kind`` by ``make(layer)``, in place."""
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, kind):
                setattr(parent, name, make(layer))
