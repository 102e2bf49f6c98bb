"""Embed images of maps by their location, invariant to their style."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from skdigest.image._boxes import compute_iou
from skdigest.nn import ConvNet

IMAGE_SIZE = 32
EMBEDDING_SIZE = 64
# The softmax temperature of cosine similarities, in training and in the search.
TEMPERATURE = 0.07
# Two views with a smaller IoU are a negative pair.
MIN_POSITIVE_IOU = 0.3


class MapEncoder(nn.Module):
    """Maps RGB images, with values from 0 to 1, to unit vectors."""

    def __init__(self, width: int, generator: Generator) -> None:
        super().__init__()
        input_shape = (4, IMAGE_SIZE, IMAGE_SIZE)  # three colours and the edges
        channels = (width, 2 * width, 3 * width)
        self.body = ConvNet(input_shape, [256], EMBEDDING_SIZE, 0, generator, channels)

    def forward(self, images: Tensor) -> Tensor:
        colors = _standardize_images(images)
        edges = _standardize_images(_detect_edges(colors))
        inputs = torch.cat([colors / 2, edges], dim=1)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return functional.normalize(self.body(inputs))


def randomize_style(images: Tensor, generator: Generator) -> Tensor:
    """Give each image a random palette, so that only its shapes identify it."""

    def draw_normal(*shape: int) -> Tensor:
        return images.new_empty(len(images), *shape).normal_(generator=generator)

    # A steep random function of the colour merges some shades and separates others.
    colors = _standardize_images(images).flatten(2)
    mixed = draw_normal(3, 3) @ colors
    gain = (0.7 * draw_normal(1, 1) + 0.3).exp()
    hidden = (mixed * gain + draw_normal(3, 1) / 2).tanh()
    recolored = _standardize_images((draw_normal(3, 3) @ hidden).view_as(images))

    # Smooth noise imitates shaded relief and sea depths.
    shading = functional.interpolate(draw_normal(3, 8, 8), IMAGE_SIZE, mode="bilinear")
    outlines = (
        _detect_edges(recolored)
        * draw_normal(3, 1, 1)
        * draw_normal(1, 1, 1).clamp(min=0)
    )
    styled = recolored + 0.35 * draw_normal(1, 1, 1) * shading + outlines
    return 0.5 + _standardize_images(styled) / 5


def compute_contrastive_loss(vectors: Tensor, extents: Tensor) -> Tensor:
    """Return the symmetric cross-entropy between the two halves of a batch.

    The target distribution of a view follows its overlap with the other half's views.
    """
    first_vectors, second_vectors = vectors.chunk(2)
    first_extents, second_extents = extents.chunk(2)
    overlaps = compute_iou(first_extents[:, None], second_extents)
    targets = (overlaps - MIN_POSITIVE_IOU).clamp(min=0).square()
    logits = first_vectors @ second_vectors.T / TEMPERATURE
    row_loss = functional.cross_entropy(logits, functional.normalize(targets, p=1))
    column_loss = functional.cross_entropy(
        logits.T, functional.normalize(targets.T, p=1)
    )
    return (row_loss + column_loss) / 2


def _standardize_images(images: Tensor) -> Tensor:
    centered = images - images.mean(dim=(2, 3), keepdim=True)
    variance = centered.square().mean(dim=(1, 2, 3), keepdim=True)
    return centered * (variance + 1e-6).rsqrt()


def _detect_edges(images: Tensor) -> Tensor:
    """Return the norm of the colour gradient at each pixel, as one channel."""
    horizontal = images.diff(dim=3).square().sum(dim=1, keepdim=True)
    vertical = images.diff(dim=2).square().sum(dim=1, keepdim=True)
    squares = functional.pad(horizontal, (0, 1)) + functional.pad(
        vertical, (0, 0, 0, 1)
    )
    return (squares + 1e-6).sqrt()
