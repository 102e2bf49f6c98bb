"""Bring images into one layout: (n, channels, height, width)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array

from skdigest._inputs.formats import Format
from skdigest._inputs.table import Table

MAX_CHANNELS = 4
_SAMPLE_IMAGES = 5000


def is_image_stack(X: Any) -> bool:
    """Return whether an input has more than two dimensions."""
    return len((X if hasattr(X, "shape") else np.asarray(X)).shape) > 2


def compute_pixel_statistics(
    images: np.ndarray, mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's mean and scale, from a subsample of the masked images."""
    rows = np.arange(len(images)) if mask is None else np.flatnonzero(mask)
    stride = math.ceil(len(rows) / _SAMPLE_IMAGES)
    sample = images[rows[::stride]]
    options: dict[str, Any] = {"axis": (0, 2, 3), "keepdims": True, "dtype": float}
    scale = sample.std(**options).astype(np.float32)
    mean = sample.mean(**options).astype(np.float32)
    return mean, np.where(scale > 0, scale, np.float32(1))


def restore_image_layout(
    images: np.ndarray, row_shape: Sequence[int], image_shape: Sequence[int] | None
) -> np.ndarray:
    """Invert ``read_images``, given the shape of one of the user's rows."""
    layout = row_shape if len(row_shape) > 1 or image_shape is None else image_shape
    if len(layout) == 3 and layout[2] <= MAX_CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    return images.reshape(-1, *row_shape)


def read_flat_images(
    table: Table, image_shape: Sequence[int], formats: dict[int, Format] | None
) -> np.ndarray:
    """Like ``read_images``, for a table with one image in each row."""
    n_pixels = np.prod(image_shape)
    if len(table.labels) != n_pixels:
        raise ValueError(
            f"image_shape={tuple(image_shape)} has {n_pixels} pixels, "
            f"but X has {len(table.labels)} columns."
        )
    pixels = table.read_numbers(range(n_pixels), "Pixels must be numbers.", formats)
    return _move_channels_first(pixels.reshape(-1, *image_shape))


def read_images(X: Any) -> np.ndarray:
    """Return a stack as float32 images of shape (n, channels, height, width)."""
    if not is_image_stack(X):
        raise ValueError(
            "X must be a stack of images, with 3 or 4 dimensions; got shape "
            f"{np.shape(X)}. For flat rows, set image_shape."
        )
    return _move_channels_first(X)


def _move_channels_first(X: Any) -> np.ndarray:
    images: np.ndarray = check_array(X, allow_nd=True, dtype=np.float32, input_name="X")
    if images.ndim == 3 and images.size:
        return images[:, None]
    if images.ndim == 4 and images.size:
        if images.shape[3] <= MAX_CHANNELS:
            return images.transpose(0, 3, 1, 2)
        if images.shape[1] <= MAX_CHANNELS:
            return images
    raise ValueError(
        "Images must have shape (n, height, width), or up to "
        f"{MAX_CHANNELS} channels first or last; got {images.shape}."
    )
