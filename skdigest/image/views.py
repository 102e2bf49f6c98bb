"""Cut views from a raster, and bring images to one size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.nn.functional import adaptive_avg_pool2d

from skdigest._base.parameters import (
    IntegerRange,
    ListOf,
    RealRange,
    check_parameters,
    make_rng,
)
from skdigest._inputs import read_images
from skdigest._training.tensors import as_tensor
from skdigest._training.threads import use_threads
from skdigest.image._boxes import read_extents, to_boxes
from skdigest.image._map_network import IMAGE_SIZE

# A memory bound on the images that are resized, embedded and searched at once.
CHUNK_IMAGES = 256


def cut_views(
    raster: Any,
    bounds: Any = (-180, -90, 180, 90),
    n_views: int = 10_000,
    *,
    widths: Any = (15, 35),
    size: int = IMAGE_SIZE,
    random_state: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Cut random square views from a map, to train a ``ViewportLocator``.

    Parameters
    ----------
    raster : array-like of shape (height, width), or with channels
        A map whose rows run evenly from north to south, and its columns from west to
        east. One that spans 360 degrees is joined at its ends.
    bounds : four numbers, default=(-180, -90, 180, 90)
        Its west, south, east and north, in degrees.
    n_views : int, default=10000
        The number of views.
    widths : two numbers, default=(15, 35)
        The minimum and the maximum side of a view, in degrees.
    size : int, default=32
        The side of a view in pixels.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.

    Returns
    -------
    images : ndarray of shape (n_views, size, size, channels)
        The views, in the raster's units.
    boxes : ndarray of shape (n_views, 4)
        Their west, south, east and north, in degrees.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest.image import cut_views
    >>> images, boxes = cut_views(np.ones((180, 360)), n_views=5)
    >>> images.shape, boxes.shape
    ((5, 32, 32, 1), (5, 4))
    """
    check_parameters(
        "cut_views",
        {
            "n_views": n_views,
            "widths": widths,
            "size": size,
            "random_state": random_state,
        },
        {
            "n_views": IntegerRange(1),
            "widths": ListOf(RealRange(0)),
            "size": IntegerRange(1),
        },
    )
    longitude, latitude, width, height = read_extents([bounds], 1)[0]
    if len(widths) != 2 or not widths[0] <= widths[1] <= min(width, height):
        raise ValueError(
            f"widths must be a minimum and a maximum side within bounds; got {widths}."
        )
    pixels = read_images(_to_pixel_array(raster)[None])[0]
    n_rows, n_columns = pixels.shape[1:]
    degrees_per_pixel = np.array([width / n_columns, height / n_rows])

    rng = make_rng(random_state)
    sides = np.exp(rng.uniform(np.log(widths[0]), np.log(widths[1]), (n_views, 1)))
    # Each view's size and upper left corner in pixels, as (horizontal, vertical).
    spans = (sides / degrees_per_pixel).round().astype(int).clip(1, [n_columns, n_rows])
    is_bounded = np.array([width < 360, True])
    corners = rng.integers([n_columns, n_rows] - (spans - 1) * is_bounded)

    images = np.empty((n_views, size, size, len(pixels)), np.float32)
    for image, (left, top), (view_width, view_height) in zip(
        images, corners, spans, strict=True
    ):
        band = pixels[:, top : top + view_height]
        view = band[:, :, left : left + view_width]
        n_wrapped = left + view_width - n_columns
        if n_wrapped > 0:
            view = np.concatenate([view, band[:, :, :n_wrapped]], axis=2)
        image[:] = _resize_images(view, size).transpose(1, 2, 0)

    north_west = [longitude - width / 2, latitude + height / 2]
    centers = north_west + (corners + spans / 2) * degrees_per_pixel * [1, -1]
    return images, to_boxes(np.c_[centers, spans * degrees_per_pixel].round(9))


def read_map_images(X: Any) -> np.ndarray:
    """Return images of any sizes as (n, 3, 32, 32), each rescaled to [0, 1]."""
    images = np.empty((count_images(X), 3, IMAGE_SIZE, IMAGE_SIZE), np.float32)
    for rows, chunk in iterate_map_images(X):
        images[rows] = chunk
    return images


def count_images(X: Any) -> int:
    """Return the number of images in a stack or a list."""
    return len(_validate_images(X))


def iterate_map_images(X: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the result of ``read_map_images`` in chunks, each with its rows."""
    X = _validate_images(X)
    # One empty chunk lets read_images reject an empty stack.
    for start in range(0, max(len(X), 1), CHUNK_IMAGES):
        rows = slice(start, start + CHUNK_IMAGES)
        stacks = [X[rows]]
        if isinstance(X, list):
            stacks = [_to_pixel_array(image)[None] for image in X[rows]]
        yield rows, np.concatenate([*map(_resize_and_rescale, stacks)])


def _resize_and_rescale(stack: np.ndarray) -> np.ndarray:
    images = read_images(stack)
    images = images[:, :3] if images.shape[1] > 2 else images[:, :1]  # no alpha
    images = _resize_images(images, IMAGE_SIZE)
    images = images - images.min(axis=(1, 2, 3), keepdims=True)
    maxima = images.max(axis=(1, 2, 3), keepdims=True)
    images /= np.where(maxima > 0, maxima, 1)
    return np.broadcast_to(images, (len(images), 3, IMAGE_SIZE, IMAGE_SIZE))


def _resize_images(images: np.ndarray, size: int) -> np.ndarray:
    """Average the last two axes to ``size`` values each."""
    with use_threads(1):  # torch would use all threads, even for one small image
        return adaptive_avg_pool2d(as_tensor(images), size).numpy()


def _validate_images(X: Any) -> list[Any] | np.ndarray:
    """Return X as a list of images of any sizes, or as one stack."""
    is_sequence = isinstance(X, list | tuple) or (np.ndim(X) == 1 and X.dtype == object)
    if is_sequence and len(X) > 0 and np.ndim(next(iter(X))) > 1:
        return list(X)
    shape = np.shape(X)
    is_one_color_image = len(shape) == 3 and shape[2] in (3, 4) and shape[1] > 4
    if len(shape) < 3 or is_one_color_image:
        raise ValueError(
            "X must be a stack or a list of images, each of shape (height, width) or "
            f"with channels; got shape {shape}. Put a single image in a list."
        )
    return np.asarray(X)


def _to_pixel_array(image: Any) -> np.ndarray:
    """Return an image's colours, also those of a PIL image with a palette."""
    needs_conversion = getattr(image, "mode", None) in (
        "P",
        "PA",
        "CMYK",
        "YCbCr",
        "HSV",
    )
    return np.asarray(image.convert("RGB") if needs_conversion else image)
