"""Upsampling layers (Wojna et al., 2017), and an encoder-decoder that uses them."""

from itertools import pairwise

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import seeded

UPSAMPLINGS = (
    "transposed",
    "separable",
    "depth_to_space",
    "bilinear",
    "bilinear_additive",
)


class BilinearAdditive(nn.Module):
    """Sum each ``group`` of consecutive channels, and double the sides bilinearly.

    Parameters
    ----------
    group : int, default=4
        The number of channels in each sum.
    """

    def __init__(self, group: int = 4) -> None:
        super().__init__()
        self.group = group

    def forward(self, x: Tensor) -> Tensor:
        """Upsample the feature maps.

        Parameters
        ----------
        x : Tensor of shape (n, channels, height, width)
            The maps.

        Returns
        -------
        Tensor of shape (n, channels / group, 2 * height, 2 * width)
            The larger maps.
        """
        sums = x.unflatten(1, (-1, self.group)).sum(dim=2)
        return nn.functional.interpolate(
            sums, scale_factor=2, mode="bilinear", align_corners=False
        )


class Upsampler(nn.Module):
    """Double the sides and halve the channels, in one of five ways.

    Parameters
    ----------
    channels : int
        The channels of the input.
    kind : str
        "transposed", "separable", "depth_to_space", "bilinear" or "bilinear_additive".
    residual : bool
        Whether the bilinear additive result is added to the learned one.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    """

    def __init__(
        self, channels: int, kind: str, residual: bool, generator: Generator
    ) -> None:
        super().__init__()
        out_channels = channels // 2

        def make_convolution(n_in: int, n_out: int, size: int = 3) -> nn.Module:
            return seeded(
                nn.Conv2d, n_in, n_out, size, padding="same", generator=generator
            )

        def make_transposed(n_out: int, groups: int) -> nn.Module:
            return seeded(
                nn.ConvTranspose2d,
                channels,
                n_out,
                kernel_size=4,
                stride=2,
                padding=1,
                groups=groups,
                generator=generator,
            )

        if kind == "transposed":
            layers = [make_transposed(out_channels, 1)]
        elif kind == "separable":
            layers = [
                make_transposed(channels, channels),
                make_convolution(channels, out_channels, 1),
            ]
        elif kind == "depth_to_space":
            layers = [make_convolution(channels, 4 * out_channels), nn.PixelShuffle(2)]
        elif kind in UPSAMPLINGS:
            group = 1 if kind == "bilinear" else 4
            layers = [
                BilinearAdditive(group),
                make_convolution(channels // group, out_channels),
            ]
        else:
            raise ValueError(f"kind must be one of {UPSAMPLINGS}; got {kind!r}.")
        self.learned = nn.Sequential(*layers)
        self.shortcut = BilinearAdditive(2) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        """Upsample the feature maps.

        Parameters
        ----------
        x : Tensor of shape (n, channels, height, width)
            The maps.

        Returns
        -------
        Tensor of shape (n, channels / 2, 2 * height, 2 * width)
            The larger maps.
        """
        learned = self.learned(x)
        return learned if self.shortcut is None else learned + self.shortcut(x)


class EncoderDecoder(nn.Module):
    """Downsample an image ``depth`` times, upsample it, and return pixel outputs.

    Parameters
    ----------
    n_channels : int
        The channels of the input.
    n_outputs : int
        The outputs of each pixel.
    width : int
        The channels at full size, an even number.
    depth : int
        How often the image is halved.
    upsampling : str
        The ``kind`` of each ``Upsampler``.
    skip : bool
        Whether the encoder's maps are added to the decoder's of the same size.
    residual : bool
        Whether a parameter-free upsampling is added to each learned one.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    """

    def __init__(
        self,
        n_channels: int,
        n_outputs: int,
        width: int,
        depth: int,
        upsampling: str,
        skip: bool,
        residual: bool,
        generator: Generator,
    ) -> None:
        super().__init__()

        def make_activation(channels: int) -> list[nn.Module]:
            return [
                nn.GroupNorm(2, channels, device=generator.device, dtype=torch.float32),
                nn.ReLU(),
            ]

        def make_block(n_in: int, n_out: int, stride: int) -> nn.Module:
            convolution = seeded(
                nn.Conv2d, n_in, n_out, 3, stride=stride, padding=1, generator=generator
            )
            return nn.Sequential(convolution, *make_activation(n_out))

        widths = [width * 2**level for level in range(depth + 1)]
        self.skip = skip
        self.first = make_block(n_channels, width, 1)
        self.down = nn.ModuleList(make_block(*sizes, 2) for sizes in pairwise(widths))
        self.up = nn.ModuleList(
            nn.Sequential(
                Upsampler(size, upsampling, residual, generator),
                *make_activation(size // 2),
            )
            for size in widths[:0:-1]
        )
        self.output = nn.Sequential(
            make_block(width, width, 1),
            seeded(nn.Conv2d, width, n_outputs, 1, generator=generator),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return the outputs of each pixel.

        Parameters
        ----------
        images : Tensor of shape (n, n_channels, height, width)
            The images.

        Returns
        -------
        Tensor of shape (n, n_outputs, height, width)
            Such as a logit for each class.
        """
        x = self.first(images.contiguous(memory_format=torch.channels_last))
        encoder_maps = []
        for down in self.down:
            encoder_maps.append(x)
            x = down(x)
        for up, encoder_map in zip(self.up, reversed(encoder_maps), strict=True):
            height, width = encoder_map.shape[2:]
            x = up(x)[..., :height, :width]  # an odd side has grown by one
            if self.skip:
                x = x + encoder_map
        return self.output(x)
