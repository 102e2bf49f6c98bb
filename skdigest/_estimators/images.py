"""Validation of image inputs, as stacks or as flat rows."""

from typing import Any

import numpy as np

from skdigest._base.estimator import Estimator
from skdigest._inputs import Table, is_image_stack, read_flat_images, read_images


class ImageInputMixin(Estimator):
    """Reads X as float32 images of shape (n_samples, channels, height, width)."""

    image_shape: Any
    input_shape_: tuple[int, ...]

    def _validate_fit_images(self, X: Any) -> np.ndarray:
        """Return the training images, and store their shape."""
        if self._has_flat_rows(X):
            table = Table(X)
            self._record_columns(table, table.infer_number_formats())
            images = read_flat_images(table, self.image_shape, self.column_formats_)
        else:
            images = read_images(X)
        self.input_shape_ = images.shape[1:]
        self.n_features_in_ = images[0].size
        return images

    def _validate_images(self, X: Any) -> np.ndarray:
        """Return new images, which must have the shape of the training images."""
        if self._has_flat_rows(X):
            table = self._check_columns(Table(X))
            formats = getattr(
                self, "column_formats_", None
            )  # none after a fit on a stack
            images = read_flat_images(table, self.image_shape, formats)
        else:
            images = read_images(X)
        if images.shape[1:] != self.input_shape_:
            raise ValueError(
                f"The images have (channels, height, width) = {images.shape[1:]}, but "
                f"{type(self).__name__} was fitted on {self.input_shape_}."
            )
        return images

    def _has_flat_rows(self, X: Any) -> bool:
        return self.image_shape is not None and not is_image_stack(X)
