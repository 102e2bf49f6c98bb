"""Augmentation, per-pixel output, and maps."""

from skdigest.image.comparison import compare_augmentations
from skdigest.image.locator import ViewportLocator
from skdigest.image.regressor import ImageRegressor
from skdigest.image.segmenter import ImageSegmenter
from skdigest.image.views import cut_views

__all__ = [
    "ImageRegressor",
    "ImageSegmenter",
    "ViewportLocator",
    "compare_augmentations",
    "cut_views",
]
