"""Random image transformations, drawn independently for each image of a batch.

Each takes standardised images of shape (n, channels, height, width), a generator and
a strength, and returns a transformed copy. Rotations and crops need kornia.
"""

import math
from collections.abc import Callable
from importlib import import_module

import torch
from torch import Generator, Tensor


def flip_images(images: Tensor, generator: Generator, strength: float = 1) -> Tensor:
    """Mirror half of the images horizontally."""
    is_flipped = _draw_uniform(images, 0, 2, generator) < min(strength, 1)
    return torch.where(is_flipped, images.flip(3), images)


def rotate_images(images: Tensor, generator: Generator, strength: float = 1) -> Tensor:
    """Rotate each image by up to 30 degrees."""
    angles = strength * _draw_uniform(images, -30, 30, generator).flatten()
    kornia = import_module("kornia")
    return kornia.geometry.rotate(images, angles, padding_mode="border")


def crop_images(images: Tensor, generator: Generator, strength: float = 1) -> Tensor:
    """Crop a window of the same size, offset by up to an eighth of each side."""
    shifts = []
    for side in (images.shape[3], images.shape[2]):
        offsets = _draw_uniform(images, -side, side, generator).flatten()
        shifts.append((offsets * strength / 8).round())
    translation = torch.stack(shifts, 1)
    kornia = import_module("kornia")
    return kornia.geometry.translate(images, translation, padding_mode="border")


def jitter_colours(images: Tensor, generator: Generator, strength: float = 1) -> Tensor:
    """Change brightness, contrast and saturation by up to 30%."""
    brightness = strength * _draw_uniform(images, -0.3, 0.3, generator)
    contrast = strength * _draw_uniform(images, -0.3, 0.3, generator)
    saturation = strength * _draw_uniform(images, -0.3, 0.3, generator)
    grey = images.mean(dim=1, keepdim=True)
    images = images + saturation * (images - grey)
    mean_intensity = images.mean(dim=(1, 2, 3), keepdim=True)
    return images + contrast * (images - mean_intensity) + brightness


def enhance_edges(images: Tensor, generator: Generator, strength: float = 1) -> Tensor:
    """Add the magnitude of the Sobel gradient to half of the images."""
    is_selected = _draw_uniform(images, 0, 1, generator) < 0.5
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1), mode="replicate")
    horizontal = _apply_sobel_filter(padded)
    vertical = _apply_sobel_filter(padded.mT).mT
    magnitudes = (horizontal.square() + vertical.square() + 1e-6).sqrt()
    return images + strength * (is_selected * magnitudes)


def _apply_sobel_filter(padded: Tensor) -> Tensor:
    """Return the horizontal gradient of images that are padded by one pixel."""
    # Slices, because a convolution kernel would be copied to the GPU in each step.
    slopes = padded[..., 2:] - padded[..., :-2]
    return (slopes[:, :, :-2] + 2 * slopes[:, :, 1:-1] + slopes[:, :, 2:]) / 8


def add_colour_noise(
    images: Tensor, generator: Generator, strength: float = 1
) -> Tensor:
    """Add Σ aᵢλᵢeᵢ over the batch's colour axes to each image; a ~ N(0, 0.1²)."""
    pixels = images.transpose(0, 1).flatten(1)  # (channels, n_pixels)
    pixels = pixels - pixels.mean(dim=1, keepdim=True)
    # Isotropic noise times the covariance has that distribution, without eigenvectors.
    noise = images.new_empty(images.shape[:2]).normal_(0, 0.1, generator=generator)
    shifts = noise @ (pixels @ pixels.T) / pixels.shape[1]
    return images + strength * shifts[..., None, None]


def erase_rectangles(
    images: Tensor, generator: Generator, strength: float = 1
) -> Tensor:
    """Fill a rectangle with noise in half of the images (Zhong et al., 2017).

    It covers 2% to 40% of the area, with an aspect ratio of up to 10 to 3, and is
    clipped if it does not fit.
    """
    n_pixels = math.prod(images.shape[2:])
    area = strength * n_pixels * _draw_uniform(images, 0.02, 0.4, generator)
    aspect_ratio = _draw_uniform(images, 0.3, 1 / 0.3, generator)
    mask = _draw_uniform(images, 0, 1, generator) < 0.5
    for axis, squared_length in ((2, area * aspect_ratio), (3, area / aspect_ratio)):
        side = images.shape[axis]
        length = squared_length.sqrt().round().clamp(max=max(side - 1, 1))
        start = (_draw_uniform(images, 0, 1, generator) * (side + 1 - length)).floor()
        indices = torch.arange(side, device=images.device).view(-1, *[1] * (3 - axis))
        mask = mask & (start <= indices) & (indices < start + length)
    noise = torch.empty_like(images).normal_(generator=generator)
    return torch.where(mask, noise, images)


def _draw_uniform(
    images: Tensor, low: float, high: float, generator: Generator
) -> Tensor:
    """Return one uniform number per image, with shape (n, 1, 1, 1)."""
    values = images.new_empty(len(images), 1, 1, 1)
    return values.uniform_(low, high, generator=generator)


AUGMENTATIONS: dict[str, Callable[..., Tensor]] = {
    "flip": flip_images,
    "rotate": rotate_images,
    "crop": crop_images,
    "jitter": jitter_colours,
    "edges": enhance_edges,
    "colour_noise": add_colour_noise,
    "erase": erase_rectangles,
}
