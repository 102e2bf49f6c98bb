"""General networks. Each is a sequence of named blocks, the last one "output"."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import Dropout, init_uniform, seeded

# The length of each category's vector; longer ones overfit sooner.
EMBEDDING_SIZE = 16


class EmbedCodes(nn.Module):
    """Replace the category codes in the last columns by learned vectors."""

    def __init__(
        self, n_levels: Sequence[int], size: int, generator: Generator
    ) -> None:
        super().__init__()
        self.tables = nn.ParameterList(
            init_uniform((levels, size), 0.01, generator) for levels in n_levels
        )

    def forward(self, x: Tensor) -> Tensor:
        n_numeric = x.shape[1] - len(self.tables)
        vectors = [
            nn.functional.embedding(x[:, column].long(), table)
            for column, table in enumerate(self.tables, n_numeric)
        ]
        return torch.cat([x[:, :n_numeric], *vectors], dim=1)


class MLP(nn.Sequential):
    """A multilayer perceptron with blocks "hidden1", "hidden2", … and "output".

    With ``n_levels``, the block "embedding" comes first.

    Parameters
    ----------
    n_inputs : int
        The number of input columns.
    hidden_sizes : list of int
        The widths of the hidden layers.
    n_outputs : int
        The number of outputs.
    dropout : float
        The fraction of hidden units that is zeroed in training.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    n_levels : list of int, default=()
        The number of categories of each coded input. The codes are the last inputs.
    """

    def __init__(
        self,
        n_inputs: int,
        hidden_sizes: Sequence[int],
        n_outputs: int,
        dropout: float,
        generator: Generator,
        n_levels: Sequence[int] = (),
    ) -> None:
        blocks: OrderedDict[str, nn.Module] = OrderedDict()
        if n_levels:
            blocks["embedding"] = EmbedCodes(n_levels, EMBEDDING_SIZE, generator)
        width = n_inputs + len(n_levels) * (EMBEDDING_SIZE - 1)
        blocks |= _build_dense_blocks(
            width, hidden_sizes, n_outputs, dropout, generator
        )
        super().__init__(blocks)


class ConvNet(nn.Sequential):
    """Three convolutions that halve the image, dense blocks and "output".

    Input has shape (n, channels, height, width).

    Parameters
    ----------
    image_shape : tuple of int
        One image's channels, height and width.
    hidden_sizes : list of int
        The widths of the dense layers.
    n_outputs : int
        The number of outputs.
    dropout : float
        The fraction of hidden units that is zeroed in training.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    channels : tuple of int, default=(32, 64, 64)
        The output channels of each convolution.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        hidden_sizes: Sequence[int],
        n_outputs: int,
        dropout: float,
        generator: Generator,
        channels: Sequence[int] = (32, 64, 64),
    ) -> None:
        blocks: OrderedDict[str, nn.Module] = OrderedDict()
        n_channels, height, width = image_shape
        for number, size in enumerate(channels, 1):
            stride = 2 if max(height, width) > 4 else 1
            options = {"stride": stride, "padding": 1, "bias": False}
            blocks[f"conv{number}"] = nn.Sequential(
                seeded(nn.Conv2d, n_channels, size, 3, generator=generator, **options),
                # Unlike batch norm, this does not depend on the batch.
                nn.GroupNorm(4, size, device=generator.device, dtype=torch.float32),
                nn.ReLU(),
            )
            n_channels = size
            height = math.ceil(height / stride)
            width = math.ceil(width / stride)
        flatten: list[nn.Module] = [nn.Flatten()]
        if max(height, width) > 8:  # bounds the size of the first dense layer
            height = min(height, 8)
            width = min(width, 8)
            flatten.insert(0, nn.AdaptiveAvgPool2d((height, width)))
        head = _build_dense_blocks(
            n_channels * height * width, hidden_sizes, n_outputs, dropout, generator
        )
        first_name = next(iter(head))
        head[first_name] = nn.Sequential(*flatten, head[first_name])
        super().__init__(blocks | head)


def _build_dense_blocks(
    width: int,
    hidden_sizes: Sequence[int],
    n_outputs: int,
    dropout: float,
    generator: Generator,
) -> OrderedDict[str, nn.Module]:
    blocks: OrderedDict[str, nn.Module] = OrderedDict()
    for number, size in enumerate(hidden_sizes, 1):
        linear = seeded(nn.Linear, width, size, generator=generator)
        blocks[f"hidden{number}"] = nn.Sequential(
            linear, nn.GELU(), Dropout(dropout, generator)
        )
        width = size
    blocks["output"] = seeded(nn.Linear, width, n_outputs, generator=generator)
    return blocks
