"""The wide residual network of Zagoruyko and Komodakis (2016)."""

from collections import OrderedDict

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import seeded


class ResidualBlock(nn.Module):
    """Two pre-activated 3 × 3 convolutions, added to a projection of their input."""

    def __init__(
        self, n_inputs: int, n_outputs: int, stride: int, generator: Generator
    ) -> None:
        super().__init__()
        self.activate = _make_activation(n_inputs, generator)
        self.residual = nn.Sequential(
            _make_convolution(n_inputs, n_outputs, 3, stride, generator),
            _make_activation(n_outputs, generator),
            _make_convolution(n_outputs, n_outputs, 3, 1, generator),
        )
        self.shortcut = _make_convolution(n_inputs, n_outputs, 1, stride, generator)

    def forward(self, x: Tensor) -> Tensor:
        x = self.activate(x)
        return self.residual(x) + self.shortcut(x)


class WideResNet(nn.Sequential):
    """WRN-10-k, with blocks "conv1", "block1" to "block3", "hidden1" and "output".

    Parameters
    ----------
    n_channels : int
        The channels of the input images.
    n_outputs : int
        The number of outputs.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    width : int, default=4
        The factor k on the number of channels.
    """

    def __init__(
        self, n_channels: int, n_outputs: int, generator: Generator, width: int = 4
    ) -> None:
        blocks: OrderedDict[str, nn.Module] = OrderedDict()
        n_features = 16
        blocks["conv1"] = _make_convolution(n_channels, n_features, 3, 1, generator)
        for number, stride in enumerate((1, 2, 2), 1):
            size = 8 * width * 2**number
            blocks[f"block{number}"] = ResidualBlock(
                n_features, size, stride, generator
            )
            n_features = size
        blocks["hidden1"] = nn.Sequential(
            _make_activation(n_features, generator),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        blocks["output"] = seeded(nn.Linear, n_features, n_outputs, generator=generator)
        super().__init__(blocks)


def _make_convolution(
    n_inputs: int, n_outputs: int, size: int, stride: int, generator: Generator
) -> nn.Module:
    return seeded(
        nn.Conv2d,
        n_inputs,
        n_outputs,
        size,
        stride=stride,
        padding=size // 2,
        bias=False,
        generator=generator,
    )


def _make_activation(n_channels: int, generator: Generator) -> nn.Module:
    return nn.Sequential(
        nn.BatchNorm2d(n_channels, device=generator.device, dtype=torch.float32),
        nn.ReLU(),
    )
