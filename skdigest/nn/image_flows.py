"""A convolutional RealNVP (Dinh et al., 2017)."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from skdigest.nn.layers import seeded

# Images are squeezed while their sides are even and at least this long.
MIN_SQUEEZED_SIDE = 8


class MaskedCoupling(nn.Module):
    """Shift and scale the values outside a mask, by a convolution of those inside."""

    mask: Tensor

    def __init__(
        self, mask: Tensor, hidden_size: int, middle_kernel: int, generator: Generator
    ) -> None:
        super().__init__()
        n_channels = len(mask)

        def make_convolution(n_inputs: int, n_outputs: int, size: int) -> nn.Conv2d:
            return seeded(
                nn.Conv2d,
                n_inputs,
                n_outputs,
                size,
                padding=size // 2,
                generator=generator,
            )

        self.conditioner = nn.Sequential(
            make_convolution(n_channels, hidden_size, 3),
            nn.ReLU(),
            make_convolution(hidden_size, hidden_size, middle_kernel),
            nn.ReLU(),
            make_convolution(hidden_size, 2 * n_channels, 3),
        )
        for weight in self.conditioner[-1].parameters():
            nn.init.zeros_(weight)
        self.register_buffer("mask", mask.float(), persistent=False)

    def _compute_shift_and_log_scale(self, x: Tensor) -> tuple[Tensor, Tensor]:
        given = (x * self.mask).contiguous(memory_format=torch.channels_last)
        shift, scale = self.conditioner(given).chunk(2, dim=1)
        return shift * (1 - self.mask), scale.tanh() * (1 - self.mask)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the result and the log-determinant of its Jacobian."""
        shift, log_scale = self._compute_shift_and_log_scale(x)
        return (x + shift) * log_scale.exp(), log_scale.sum(dim=(1, 2, 3))

    def inverse(self, z: Tensor) -> Tensor:
        """Invert ``forward``."""
        shift, log_scale = self._compute_shift_and_log_scale(z)
        return z * (-log_scale).exp() - shift


class ImageFlow(nn.Module):
    """Couplings with checkerboard and channel masks, at successively coarser scales.

    Each scale has ``n_couplings`` of them: half with checkerboard masks, then a squeeze
    of 2 × 2 pixels into channels, and half with channel masks. The coarsest ends with
    more checkerboards. It starts as the identity. Inputs and outputs are flat rows of
    ``shape`` = (channels, height, width); each latent value has its pixel's index.

    Parameters
    ----------
    shape : tuple of int
        One image's channels, height and width.
    n_couplings : int
        The couplings of each scale.
    hidden_size : int
        The couplings' channels at the coarsest scale.
    generator : torch.Generator
        The source of all random numbers. New tensors are made on its device.
    """

    def __init__(
        self,
        shape: Sequence[int],
        n_couplings: int,
        hidden_size: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.couplings = nn.ModuleList()
        # For each coupling, the side of the pixel blocks that become channels.
        self.blocks: list[int] = []
        shapes = _compute_squeezed_shapes(self.shape)
        n_channel_masks = n_couplings // 2
        for level, sizes in enumerate(shapes):
            axes = (torch.arange(size, device=generator.device) for size in sizes)
            channel, row, column = torch.meshgrid(*axes, indexing="ij")
            patterns = []
            if level > 0:
                patterns += [channel // 2 % 2] * n_channel_masks
            patterns += [(row + column) % 2] * (n_couplings - n_channel_masks)
            # Fine scales have many pixels, so they get narrow networks.
            n_coarser_levels = len(shapes) - 1 - level
            width = max(hidden_size // 3**n_coarser_levels, 4)
            kernel_size = 1 if n_coarser_levels else 3
            for index, pattern in enumerate(patterns):
                mask = pattern == index % 2
                self.couplings.append(
                    MaskedCoupling(mask, width, kernel_size, generator)
                )
                self.blocks.append(2**level)

    def forward(
        self, x: Tensor, n_couplings: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map images to the latent space.

        Parameters
        ----------
        x : Tensor of shape (n, n_values)
            The images, as flat rows.
        n_couplings : int, default=None
            Stop after this many couplings; by default all are used.

        Returns
        -------
        z : Tensor of shape (n, n_values)
            The latent rows.
        log_determinant : Tensor of shape (n,)
            That of the Jacobian.
        """
        log_determinant = x.new_zeros(len(x))
        for coupling, block in self._list_couplings(n_couplings):
            z, log_scale_sum = coupling(self._squeeze_rows(x, block))
            x = _flatten_images(z, block)
            log_determinant = log_determinant + log_scale_sum
        return x, log_determinant

    def inverse(self, z: Tensor, n_couplings: int | None = None) -> Tensor:
        """Invert ``forward``.

        Parameters
        ----------
        z : Tensor of shape (n, n_values)
            The latent rows.
        n_couplings : int, default=None
            The value that was passed to ``forward``.

        Returns
        -------
        Tensor of shape (n, n_values)
            The images, as flat rows.
        """
        for coupling, block in reversed(self._list_couplings(n_couplings)):
            assert isinstance(coupling, MaskedCoupling)
            z = _flatten_images(coupling.inverse(self._squeeze_rows(z, block)), block)
        return z

    def move_channel(
        self, x: Tensor, coupling: int, channel: int, shift: float
    ) -> Tensor:
        """Add to one channel of a coupling's output, and invert the result.

        Parameters
        ----------
        x : Tensor of shape (n, n_values)
            The images, as flat rows.
        coupling : int
            The coupling's index in the flow.
        channel : int
            The channel of its output.
        shift : float
            What is added, in latent units.

        Returns
        -------
        Tensor of shape (n, n_values)
            The changed images.
        """
        block = self.blocks[coupling]
        z = self._squeeze_rows(self(x, coupling + 1)[0], block).clone()
        z[:, channel] += shift
        return self.inverse(_flatten_images(z, block), coupling + 1)

    def _list_couplings(self, n_couplings: int | None) -> list[tuple[nn.Module, int]]:
        """Return the first ``n_couplings`` couplings, each with its block side."""
        return list(zip(self.couplings, self.blocks, strict=True))[:n_couplings]

    def _squeeze_rows(self, rows: Tensor, block: int) -> Tensor:
        return nn.functional.pixel_unshuffle(rows.unflatten(1, self.shape), block)


def _compute_squeezed_shapes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return (channels, height, width) at each scale, from the finest."""
    shapes = [shape]
    while all(side % 2 == 0 and side >= MIN_SQUEEZED_SIDE for side in shapes[-1][1:]):
        n_channels, height, width = shapes[-1]
        shapes.append((4 * n_channels, height // 2, width // 2))
    return shapes


def _flatten_images(images: Tensor, block: int) -> Tensor:
    return nn.functional.pixel_shuffle(images, block).flatten(1)
