"""Boxes on a globe, in degrees.

A *box* is west, south, east and north. An *extent* is its centre's longitude and
latitude, then its width and height.
"""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from skdigest._base.kernels import compile_subroutine
from skdigest._inputs import Table, check_length, require_target

SIDES = ("west", "south", "east", "north")
# The degrees by which a georeferenced file's bounds may exceed the globe's.
TOLERANCE = 1e-4


def read_extents(boxes: Any, n_rows: int) -> np.ndarray:
    """Validate boxes, and return their extents; a row of NaN stays NaN."""
    require_target(boxes)
    table = Table(boxes)
    names = [str(label).lower() for label in table.labels]
    boxes = table.read_numbers(range(len(names)), "A box has degrees as numbers.")
    if sorted(names) == sorted(SIDES):
        boxes = boxes[:, [names.index(side) for side in SIDES]]
    if boxes.shape[1] != 4:
        raise ValueError(
            f"y needs four columns: west, south, east and north; got {boxes.shape[1]}."
        )
    check_length(boxes, n_rows, "y")

    west, south, east, north = boxes.T
    width = np.where(east < west, east - west + 360, east - west)
    is_valid = (south < north) & (np.maximum(-south, north) <= 90 + TOLERANCE)
    is_valid &= (width > 0) & (width <= 360 + TOLERANCE)
    is_valid |= np.isnan(boxes).all(axis=1)
    if not is_valid.all():
        raise ValueError(
            "A box must be west, south, east and north in degrees, or four NaN; got "
            f"{boxes[is_valid.argmin()].tolist()}."
        )
    width = np.where(width > 360 - TOLERANCE, 360, width)
    return np.c_[west + width / 2, (south + north) / 2, width, north - south]


def to_boxes(extents: np.ndarray) -> np.ndarray:
    """Invert ``read_extents``; across the 180th meridian, west is greater than east."""
    longitude, latitude, width, height = extents.T
    longitude = np.where(width == 360, 0, longitude)
    west = wrap_longitudes(longitude - width / 2)
    east = -wrap_longitudes(-longitude - width / 2)  # so that 180 stays 180
    south = (latitude - height / 2).clip(-90)
    north = (latitude + height / 2).clip(max=90)
    return np.c_[west, south, east, north]


def wrap_longitudes(longitudes: Any) -> Any:
    """Return longitudes in [−180, 180)."""
    return (longitudes + 180) % 360 - 180


def compute_iou(first: Any, second: Any) -> Any:
    """Return the intersection over union of extents, as arrays or as tensors."""
    distances = abs(wrap_longitudes(first[..., :2] - second[..., :2]))
    return compute_iou_at_distance(
        distances[..., 0],
        distances[..., 1],
        (first[..., 2], first[..., 3]),
        (second[..., 2], second[..., 3]),
    )


@compile_subroutine
def compute_iou_at_distance(
    longitude_distance: Any, latitude_distance: Any, first_size: Any, second_size: Any
) -> Any:
    """Return the IoU of two (width, height) whose centres are up to 360 degrees apart.

    The values may be arrays, tensors, or the scalars of a kernel.
    """
    first_width, first_height = first_size
    second_width, second_height = second_size
    near_width = _compute_overlap(first_width, second_width, longitude_distance)
    # Wide boxes can also overlap on the far side of the globe.
    far_width = _compute_overlap(first_width, second_width, 360 - longitude_distance)
    height = _compute_overlap(first_height, second_height, latitude_distance)
    intersection = (near_width + far_width) * height
    total_area = first_width * first_height + second_width * second_height
    return intersection / (total_area - intersection)


@compile_subroutine
def _compute_overlap(first_size: Any, second_size: Any, distance: Any) -> Any:
    """Return the common length of two intervals whose centres are at ``distance``."""
    min_size = first_size - _clip_negative(first_size - second_size)
    excess = _clip_negative(min_size - (first_size + second_size) / 2 + distance)
    return _clip_negative(min_size - excess)


@compile_subroutine
def _clip_negative(value: Any) -> Any:
    """Return max(value, 0), with the operators that numpy, torch and numba share."""
    return (value + abs(value)) / 2


def mask_containing_extents(extents: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Mask the extents that contain ``point``, a longitude and a latitude."""
    distances = np.abs(wrap_longitudes(extents[:, :2] - point))
    return np.asarray((distances <= extents[:, 2:] / 2).all(axis=1))


def find_overlapping_views(
    extents: np.ndarray, count: int, min_iou: float
) -> np.ndarray:
    """Return the indices of each extent's ``count`` nearest, shape (n_views, count).

    A neighbour whose IoU is below ``min_iou`` is replaced by the extent's own index.
    """
    longitude, latitude, width, height = extents.T
    size = np.sqrt(width * height)
    angle = np.radians(longitude)
    # Longitudes lie on a circle, so that the search crosses the 180th meridian.
    on_circle = np.degrees([np.cos(angle), np.sin(angle)]).T
    points = np.c_[np.c_[on_circle, latitude] / np.median(size), np.log(size)]
    ranks = range(1, min(count, len(points)) + 1)
    neighbors = KDTree(points).query(points, ranks)[1]
    is_overlapping = compute_iou(extents[:, None], extents[neighbors]) >= min_iou
    return np.where(is_overlapping, neighbors, np.arange(len(neighbors))[:, None])
