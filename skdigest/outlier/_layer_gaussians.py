"""Class Gaussians of the features in a network's layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from skdigest._base.arrays import CHUNK_ROWS, apply_in_chunks
from skdigest._training.inference import prepare_inference
from skdigest._training.weights import get_rows_per_pass
from skdigest.neural.backbone import Backbone
from skdigest.nn import ConvNet, LayerTap
from skdigest.outlier._gaussian import ClassMoments, MahalanobisMetric

# A memory bound: a layer's covariance takes up to 800 MB.
MAX_FEATURES = 10_000
# FGSM moves each input by this fraction of the inputs' standard deviation.
FGSM_STEP = 0.1
# That standard deviation is estimated from this many rows.
INPUT_SCALE_ROWS = 256


class LayerFeatureExtractor:
    """Computes the pooled features of selected layers of a fitted network."""

    def __init__(self, estimator: Any, layers: list[str] | None, pooling: str) -> None:
        self.estimator = estimator
        self.pooling = pooling
        self.backbone = Backbone(estimator)
        module = self.backbone.module
        if layers is None:
            layers = _list_top_level_blocks(module)
            # ConvNet normalises an image's brightness and contrast away.
            if isinstance(module, ConvNet):
                layers = ["input", *layers]
        self.tap = LayerTap(module, layers, pooling)
        self.layers: list[str] = self.tap.layers

    @property
    def last_hidden_layer(self) -> int:
        """The index in ``layers`` of the last one that is not the network's output."""
        output_layer = _list_top_level_blocks(self.backbone.module)[-1]
        if len(self.layers) > 1 and self.layers[-1] == output_layer:
            return -2
        return -1

    def apply_to_rows(
        self, function: Callable[[Tensor], np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """Apply a row-wise function to the network's inputs, in chunks."""
        chunk_rows = get_rows_per_pass(rows.shape[1:])
        with prepare_inference(self.backbone.module, rows.size):
            return apply_in_chunks(
                lambda chunk: function(self.backbone.to_tensor(chunk)), rows, chunk_rows
            )

    def compute_layer_outputs(self, x: Tensor) -> Sequence[Tensor]:
        """Return a tensor of shape (n_samples, n_features) for each layer."""
        _, outputs = self.tap(x)
        return list(outputs)

    def extract_features(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return a float64 array of shape (n_samples, n_features) for each layer."""
        with prepare_inference(self.backbone.module, rows[:1].size):
            first_input = self.backbone.to_tensor(rows[:1])
            first_outputs = self.compute_layer_outputs(first_input)
        widths = [output.shape[1] for output in first_outputs]
        if max(widths) > MAX_FEATURES:
            raise ValueError(
                f"A layer has {max(widths):,} features, and the limit is "
                f"{MAX_FEATURES:,}. Change layers or pooling={self.pooling!r}."
            )

        def concatenate_outputs(x: Tensor) -> np.ndarray:
            return _to_array(torch.cat(list(self.compute_layer_outputs(x)), dim=1))

        features = self.apply_to_rows(concatenate_outputs, rows)
        return np.split(features, np.cumsum(widths)[:-1], axis=1)

    def compute_moments(
        self,
        rows: np.ndarray,
        class_indices: np.ndarray,
        n_classes: int,
        update_progress: Callable[[], object] = lambda: None,
    ) -> list[ClassMoments]:
        """Return each layer's moments; progress is updated every ``CHUNK_ROWS``."""
        totals: list[ClassMoments] = []
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            moments = [
                ClassMoments.from_rows(features, class_indices[chunk], n_classes)
                for features in self.extract_features(rows[chunk])
            ]
            if totals:
                moments = list(map(ClassMoments.merge_with, totals, moments))
            totals = moments
            update_progress()
        return totals


@dataclass(frozen=True)
class LayerGaussians:
    """Computes the squared Mahalanobis distances of rows in each layer."""

    extractor: LayerFeatureExtractor
    moments: list[ClassMoments] | None  # by layer; None in format 1
    # By layer: the classes' metric and, for the relative distance, that of all rows.
    metrics: list[list[MahalanobisMetric]]
    input_scale: float
    perturbation: float

    @classmethod
    def fit(
        cls,
        extractor: LayerFeatureExtractor,
        rows: np.ndarray,
        class_indices: np.ndarray,
        *,
        shrinkage: float | str,
        relative: bool,
        perturbation: float,
        update_progress: Callable[[], object],
    ) -> Self:
        """Fit each layer's Gaussians."""
        n_classes = class_indices.max() + 1
        moments = extractor.compute_moments(
            rows, class_indices, n_classes, update_progress
        )
        metrics = []
        for layer_moments in moments:
            layer_metrics = [MahalanobisMetric.fit_isotropic(layer_moments, shrinkage)]
            if relative:
                pooled = layer_moments.pool_classes()
                layer_metrics.append(MahalanobisMetric.fit_isotropic(pooled, shrinkage))
            metrics.append(layer_metrics)
        inputs = extractor.backbone.to_tensor(rows[:INPUT_SCALE_ROWS])
        input_scale = float(inputs.float().std())
        return cls(extractor, moments, metrics, input_scale, perturbation)

    @classmethod
    def from_state(cls, estimator: Any, state: dict[str, Any]) -> Self:
        """Invert ``to_state``, given the fitted network."""
        extractor = LayerFeatureExtractor(estimator, state["layers"], state["pooling"])
        moments = None
        if state["moments"] is not None:
            moments = [ClassMoments(**layer) for layer in state["moments"]]
        metrics = [
            [MahalanobisMetric(**metric) for metric in layer]
            for layer in state["metrics"]
        ]
        return cls(
            extractor, moments, metrics, state["input_scale"], state["perturbation"]
        )

    def to_state(self) -> dict[str, Any]:
        """Return all but the network as plain data."""
        moments = None
        if self.moments is not None:
            moments = [layer._asdict() for layer in self.moments]
        metrics = [[metric._asdict() for metric in layer] for layer in self.metrics]
        return {
            "layers": self.extractor.layers,
            "pooling": self.extractor.pooling,
            "perturbation": self.perturbation,
            "moments": moments,
            "metrics": metrics,
            "input_scale": self.input_scale,
        }

    def add_rows(
        self,
        previous_moments: list[ClassMoments],
        rows: np.ndarray,
        class_indices: np.ndarray,
        shrinkage: float | str,
    ) -> Self:
        """Return a copy whose class Gaussians merge ``previous_moments`` and ``rows``.

        The Gaussian of all rows is retained, so that earlier scores remain valid.
        """
        n_classes = len(previous_moments[0].counts)
        new_moments = self.extractor.compute_moments(rows, class_indices, n_classes)
        moments = list(map(ClassMoments.merge_with, previous_moments, new_moments))
        metrics = [
            [MahalanobisMetric.fit_isotropic(layer_moments, shrinkage), *previous[1:]]
            for layer_moments, previous in zip(moments, self.metrics, strict=True)
        ]
        return replace(self, moments=moments, metrics=metrics)

    def compute_squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return d² of shape (n_samples, n_layers, n_metrics)."""
        return self.extractor.apply_to_rows(self._compute_input_distances, rows)

    def compute_adversarial_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return ``compute_squared_distances`` for an FGSM example of each row."""
        return self.extractor.apply_to_rows(
            lambda x: self._compute_input_distances(self._make_fgsm_examples(x)), rows
        )

    def find_nearest_classes(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of each row's nearest class in the last hidden layer."""
        layer = self.extractor.last_hidden_layer
        features = self.extractor.extract_features(rows)[layer]
        _, nearest = self.metrics[layer][0].compute_residuals(features)
        return nearest

    def _compute_input_distances(self, x: Tensor) -> np.ndarray:
        distances = []
        outputs = self._compute_perturbed_outputs(x)
        for output, metrics in zip(outputs, self.metrics, strict=True):
            features = _to_array(output)
            distances.append(
                [metric.compute_squared_distances(features) for metric in metrics]
            )
        return np.transpose(distances, (2, 0, 1))

    def _compute_perturbed_outputs(self, x: Tensor) -> Sequence[Tensor]:
        """Return each layer's output after a step of x towards its nearest class."""
        step = self.perturbation * self.input_scale
        if not step:
            return self.extractor.compute_layer_outputs(x)
        if not x.is_floating_point():
            raise ValueError(
                f"perturbation={self.perturbation} needs floating-point inputs; got "
                "token ids."
            )
        with torch.enable_grad():
            inputs = x.detach().requires_grad_()
            outputs = self.extractor.compute_layer_outputs(inputs)

        perturbed_outputs = []
        for layer, output in enumerate(outputs):
            metric = self.metrics[layer][0]
            residuals, _ = metric.compute_residuals(_to_array(output))
            output_gradient = torch.tensor(residuals @ metric.whitening.T).to(output)
            (gradient,) = torch.autograd.grad(
                output, inputs, output_gradient, retain_graph=True
            )
            perturbed = x - step * gradient.sign()
            perturbed_outputs.append(
                self.extractor.compute_layer_outputs(perturbed)[layer]
            )
        return perturbed_outputs

    @torch.enable_grad()
    def _make_fgsm_examples(self, x: Tensor) -> Tensor:
        """Step away from the class that the network predicts."""
        inputs = x.detach().requires_grad_()
        logits = self.extractor.tap(inputs)[0].reshape(len(x), -1)
        # The margin's gradient has the direction of the loss's, and does not vanish.
        top_logits = logits.topk(min(2, logits.shape[1]), dim=1).values
        margins = 2 * top_logits[:, 0] - top_logits.sum(dim=1)
        (gradient,) = torch.autograd.grad(margins.abs().sum(), inputs)
        return x - FGSM_STEP * float(self.input_scale) * gradient.sign()


def _list_top_level_blocks(module: torch.nn.Module) -> list[str]:
    """Return the names of the children, with those of containers in their place."""
    names = []
    for name, child in module.named_children():
        if isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict):
            names += [f"{name}.{inner}" for inner, _ in child.named_children()]
        elif not isinstance(child, torch.nn.Flatten | torch.nn.Dropout):
            names.append(name)
    return names or [""]


def _to_array(features: Tensor) -> np.ndarray:
    array = features.detach().cpu().double().numpy()
    if not np.isfinite(array).all():
        raise ValueError("The network's features are not finite; check the units of X.")
    return array
