"""Convolutional networks for images, whose inputs and outputs are flat rows."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Generator, Tensor, nn

from skdigest.nn import dense_stack, seeded

# The standard negative slope in GANs.
ACTIVATION = partial(nn.LeakyReLU, 0.2)


def _get_feature_map_shape(
    shape: Sequence[int], hidden_size: int
) -> tuple[int, int, int]:
    """Return (channels, height, width) at a quarter of the image's resolution."""
    return max(hidden_size // 8, 2), math.ceil(shape[1] / 4), math.ceil(shape[2] / 4)


class UpsamplingNetwork(nn.Module):
    """Two dense layers, then two transposed convolutions of stride 2."""

    def __init__(
        self,
        n_inputs: int,
        hidden_size: int,
        shape: Sequence[int],
        generator: Generator,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.feature_map_shape = _get_feature_map_shape(shape, hidden_size)
        n_channels = self.feature_map_shape[0]
        sizes = (n_inputs, hidden_size, math.prod(self.feature_map_shape))
        self.dense = dense_stack(sizes, ACTIVATION, generator)
        make_layer = partial(
            seeded,
            nn.ConvTranspose2d,
            kernel_size=4,
            stride=2,
            padding=1,
            generator=generator,
        )
        self.convolutions = nn.Sequential(
            ACTIVATION(),
            make_layer(n_channels, n_channels // 2),
            ACTIVATION(),
            make_layer(n_channels // 2, shape[0]),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        maps = self.dense(inputs).unflatten(1, self.feature_map_shape)
        images = self.convolutions(maps.contiguous(memory_format=torch.channels_last))
        return torch.flatten(images[..., : self.shape[1], : self.shape[2]], 1)


class DownsamplingNetwork(nn.Sequential):
    """Two convolutions of stride 2, then two dense layers."""

    def __init__(
        self,
        shape: Sequence[int],
        hidden_size: int,
        n_outputs: int,
        generator: Generator,
    ) -> None:
        feature_map_shape = _get_feature_map_shape(shape, hidden_size)
        n_channels = feature_map_shape[0]
        sizes = (math.prod(feature_map_shape), hidden_size, n_outputs)
        make_layer = partial(seeded, nn.Conv2d, stride=2, generator=generator)
        super().__init__(
            nn.Unflatten(1, tuple(shape)),
            make_layer(shape[0], n_channels // 2, kernel_size=5, padding=2),
            ACTIVATION(),
            make_layer(n_channels // 2, n_channels, kernel_size=3, padding=1),
            ACTIVATION(),
            nn.Flatten(),
            dense_stack(sizes, ACTIVATION, generator),
        )
