"""Give each pixel of an image a class."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import jaccard_score
from torch import Tensor

from skdigest._base.estimator import atomic_fit
from skdigest._inputs import (
    read_classes,
    read_weights,
    require_target,
)
from skdigest._training.tensors import as_tensor
from skdigest.image._base import BasePixelEstimator
from skdigest.image._migrations import migrate_segmenter
from skdigest.nn import EncoderDecoder

# Labels are stored as uint8.
MAX_CLASSES = 256
# Classes are counted in chunks of this many pixels.
CHUNK_PIXELS = 2**16


class ImageSegmenter(BasePixelEstimator):
    """Classify every pixel, with an encoder and a choice of decoders.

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
    classes_ : ndarray
        The class labels, sorted.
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
    >>> from skdigest import ImageSegmenter
    >>> images = load_digits().images[:40]
    >>> model = ImageSegmenter(random_state=0).fit(images, images > 8)
    >>> model.score(images, images > 8) > 0.9
    True
    """

    _network_class = EncoderDecoder

    @atomic_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Learn the class of each pixel.

        Parameters
        ----------
        X : array-like of shape (n_samples, height, width), or with channels
            The images.
        y : array-like of shape (n_samples, height, width)
            The pixels' labels. Every value is a class, -1 too.

        Returns
        -------
        self
            The fitted estimator.
        """
        _check_class_count(y)
        images = self._validate_fit_images(X)
        masks = self._read_masks(y, len(images))
        self.classes_, labels = read_classes(masks.ravel())

        def initialize_bias(
            network: EncoderDecoder, inputs: Tensor, targets: Tensor
        ) -> None:
            # Without this, small objects are predicted as background for many steps.
            priors = as_tensor(np.bincount(labels) / len(labels), inputs.device)
            network.get_parameter("output.1.bias").data.copy_(priors.log())

        def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
            return torch.nn.functional.cross_entropy(logits, targets.long())

        targets = labels.astype(np.uint8).reshape(masks.shape)
        self._train_network(
            images, targets, compute_loss, initialize_bias, n_outputs=len(self.classes_)
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each pixel's probability of each class.

        Parameters
        ----------
        X : images
            Of the size and layout that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, height, width, n_classes)
            The last axis follows ``classes_``.
        """
        return self._evaluate_network(
            X, lambda logits: logits.softmax(dim=1).movedim(1, 3)
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return each pixel's most probable class.

        Parameters
        ----------
        X : images
            Of the size and layout that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, height, width)
            Labels from ``classes_``.
        """
        class_indices = self._evaluate_network(X, lambda logits: logits.argmax(dim=1))
        return np.asarray(self.classes_[class_indices])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the intersection over union, averaged over the classes.

        Parameters
        ----------
        X : images
            Of the size and layout that ``fit`` had.
        y : array-like of shape (n_samples, height, width)
            The pixels' true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            From 0 to 1. Higher is better.
        """
        predicted = self.predict(X)
        weights = read_weights(sample_weight, len(predicted)).repeat(predicted[0].size)
        expected = self._read_masks(y, len(predicted)).ravel()
        return float(
            jaccard_score(
                expected, predicted.ravel(), average="macro", sample_weight=weights
            )
        )

    def _read_masks(self, y: Any, n_images: int) -> np.ndarray:
        require_target(y)
        masks = np.asarray(y)
        shape = (n_images, *self.input_shape_[1:])
        if masks.shape not in (shape, (*shape, 1), (n_images, math.prod(shape[1:]))):
            raise ValueError(
                f"y needs a label for each pixel, so the shape {shape}; got "
                f"{masks.shape}."
            )
        return masks.reshape(shape)

    def _migrate(self, version: int) -> None:
        migrate_segmenter(self.__dict__, version)


def _check_class_count(y: Any) -> None:
    """Count the classes in chunks, as encoding y takes over 30 bytes a pixel."""
    pixels = np.asarray(y).flat
    classes = pixels[:0]
    for start in range(0, len(pixels), CHUNK_PIXELS):
        classes = pd.unique(np.append(classes, pixels[start : start + CHUNK_PIXELS]))
        if len(classes) > MAX_CLASSES:
            read_classes(classes)  # continuous or missing labels have their own error
            raise ValueError(
                f"y has {len(classes)} classes or more, and the limit is {MAX_CLASSES}."
            )
