"""Techniques for images: coordinate channels and data augmentation."""

from functools import partial
from typing import Any

from torch import Generator, nn

from skdigest._base.extras import import_extra
from skdigest._base.parameters import ListOf, Options, RealRange
from skdigest.neural.techniques.base import Technique, TrainingSetup
from skdigest.nn import AUGMENTATIONS, CoordConv2d, seeded
from skdigest.nn.layers import replace_layers


class CoordConv(Technique):
    """Add coordinate channels to the input of each convolution (Liu et al., 2018)."""

    name = "coord_conv"
    needs = ("images", "a built-in network")

    def build(self, network: nn.Module, generator: Generator) -> None:
        def make_coord_conv(convolution: nn.Conv2d) -> nn.Module:
            return seeded(
                CoordConv2d,
                convolution.in_channels,
                convolution.out_channels,
                convolution.kernel_size,
                stride=convolution.stride,
                padding=convolution.padding,
                bias=convolution.bias is not None,
                generator=generator,
            )

        replace_layers(network, nn.Conv2d, make_coord_conv)


class Augmentation(Technique):
    """Transform each training image at random. It needs the ``image`` extra.

    Parameters
    ----------
    kinds : str or list of str, default="crop"
        Applied in order; any of "flip", "rotate", "crop", "jitter", "edges",
        "colour_noise" and "erase". A flip changes what a digit or a letter means.
    strength : float, default=1
        Multiplies the magnitude of each transformation.
    """

    name = "augmentation"
    needs = ("images",)
    _constraints = {
        "kinds": Options(*AUGMENTATIONS) | ListOf(Options(*AUGMENTATIONS)),
        "strength": RealRange(0, brackets="[)"),
    }

    def __init__(self, kinds: Any = "crop", strength: float = 1.0) -> None:
        self.kinds = kinds
        self.strength = strength

    def prepare(self, job: TrainingSetup) -> None:
        import_extra("kornia", "image")
        kinds = [self.kinds] if isinstance(self.kinds, str) else self.kinds
        for kind in kinds:
            transform = partial(
                AUGMENTATIONS[kind], generator=job.generator, strength=self.strength
            )
            job.changes.append(transform)
