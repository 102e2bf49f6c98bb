"""Predict an image from an image."""

from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from skdigest._base.estimator import atomic_fit
from skdigest._inputs import (
    check_length,
    compute_pixel_statistics,
    is_image_stack,
    read_images,
    read_weights,
    require_target,
    restore_image_layout,
)
from skdigest.image._base import BasePixelEstimator
from skdigest.nn import EncoderDecoder


class ResidualDecoder(nn.Module):
    """Enlarge bicubically, mix the channels, and add a decoder's correction."""

    def __init__(
        self, size: tuple[int, int], generator: Generator, **options: Any
    ) -> None:
        super().__init__()
        self.size = size
        self.decoder = EncoderDecoder(**options, generator=generator)
        output_weight = self.decoder.get_parameter("output.1.weight")
        output_weight.data *= 0.1
        self.mix = nn.Parameter(
            output_weight.new_zeros(options["n_channels"], len(output_weight))
        )

    def initialize_mix(self, images: Tensor, targets: Tensor) -> None:
        """Fit the linear map of the channels by least squares, on the first images."""
        inputs, outputs = (
            stack.movedim(1, 3).flatten(0, 2).cpu().numpy()
            for stack in (self.upsample_images(images[:100]), targets[:100])
        )
        coefficients = np.linalg.lstsq(inputs, outputs, rcond=1e-3)[0]
        self.mix.data.copy_(torch.tensor(coefficients))

    def upsample_images(self, images: Tensor) -> Tensor:
        """Return the images in the size of the output."""
        return nn.functional.interpolate(images, tuple(self.size), mode="bicubic")

    def forward(self, images: Tensor) -> Tensor:
        images = self.upsample_images(images)
        return self.decoder(images) + (images.movedim(1, 3) @ self.mix).movedim(3, 1)


class ImageRegressor(BasePixelEstimator):
    """Predict an image from an image, as in super-resolution and colourisation.

    The target may be larger than the input, and have other channels. The network
    corrects the best linear mix of the bicubically enlarged channels.

    Parameters
    ----------
    upsampling : str, default="bilinear_additive"
        "transposed", "separable", "depth_to_space", "bilinear" or "bilinear_additive".
    skip : bool, default=True
        Add the encoder's maps to the decoder's, which keeps fine detail.
    residual : bool, default=False
        Add a plain enlargement to each learned one.
    width : int, default=8
        The channels at full size, an even number. They double as the image halves.
    depth : int, default=3
        How often the image is halved. More lets a pixel see further.
    max_iter : "auto" or int, default="auto"
        The training steps; by default 100 to 1,000, by the number of pixels.
    learning_rate : float, default=0.01
        The optimiser's largest step size.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the job is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The training steps taken.

    References
    ----------
    Wojna et al., "The Devil is in the Decoder", BMVC 2017.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdigest import ImageRegressor
    >>> images = load_digits().images[:40]
    >>> small = images[:, ::2, ::2]
    >>> ImageRegressor(max_iter=5).fit(small, images).predict(small[:3]).shape
    (3, 8, 8)
    """

    _network_class = ResidualDecoder

    @atomic_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Learn to predict each image of y from that of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, height, width), or with channels
            The inputs.
        y : array-like of shape (n_samples, new_height, new_width), or with channels
            The targets.

        Returns
        -------
        self
            The fitted estimator.
        """
        images = self._validate_fit_images(X)
        targets = self._read_targets(y, len(images))
        if np.less(targets.shape[2:], images.shape[2:]).any():
            raise ValueError(
                f"The images of y, {targets.shape[2:]}, must be at least as large as "
                f"those of X, {images.shape[2:]}."
            )
        self.target_shape_ = np.shape(y)[1:]
        self.target_range_ = np.array([targets.min(), targets.max()])
        self.target_mean_, self.target_scale_ = compute_pixel_statistics(targets)
        targets = (targets - self.target_mean_) / self.target_scale_
        self._train_network(
            images,
            targets,
            nn.functional.mse_loss,
            ResidualDecoder.initialize_mix,
            n_outputs=targets.shape[1],
            size=targets.shape[2:],
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted images.

        Parameters
        ----------
        X : images
            Of the size and layout that ``fit`` had.

        Returns
        -------
        ndarray
            In the layout, the units and the range of y in ``fit``.
        """
        pixels = self._evaluate_network(X, lambda outputs: outputs)
        pixels = self.target_mean_ + self.target_scale_ * pixels
        pixels = pixels.clip(*self.target_range_)
        return restore_image_layout(pixels, self.target_shape_, None)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the peak signal-to-noise ratio of the predictions.

        Parameters
        ----------
        X : images
            Of the size and layout that ``fit`` had.
        y : images
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            In dB, relative to y's range in ``fit``. Higher is better.
        """
        predicted = self.predict(X)
        actual = self._read_targets(predicted, len(predicted))
        expected = self._read_targets(y, len(predicted))
        if actual.shape != expected.shape:
            raise ValueError(
                f"y must have the shape {predicted.shape}; got {np.shape(y)}."
            )
        errors = np.square(actual - expected, dtype=float).mean(axis=(1, 2, 3))
        error = np.average(errors, weights=read_weights(sample_weight, len(errors)))
        squared_peak = np.ptp(self.target_range_) ** 2
        return float(10 * np.log10((squared_peak + 1e-30) / (error + 1e-30)))

    def _read_targets(self, y: Any, n_images: int) -> np.ndarray:
        require_target(y)
        if not is_image_stack(y):
            raise ValueError(
                "y must be a stack of images, of shape (n, height, width)."
            )
        check_length(y, n_images, "y")
        return read_images(y)
