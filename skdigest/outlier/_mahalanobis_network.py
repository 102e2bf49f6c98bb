"""The Mahalanobis detector's model of a network's layers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from skdigest._base.arrays import CHUNK_ROWS
from skdigest._base.parameters import make_rng
from skdigest._base.progress import track_progress
from skdigest._base.splits import make_validation_mask
from skdigest._inputs import Table
from skdigest.neural.backbone import fit_network_copy, is_pretrained
from skdigest.outlier._layer_gaussians import LayerFeatureExtractor, LayerGaussians
from skdigest.outlier._layer_weights import LayerWeighting
from skdigest.outlier._mahalanobis_model import BaseMahalanobisModel, MahalanobisConfig
from skdigest.outlier._model import ScoreComponents
from skdigest.outlier._normal_rows import NormalRows

# The training rows that are set aside to weight the layers. The count is a time bound:
# without labeled outliers, each of them needs an FGSM example.
WEIGHTING_FRACTION = 0.15
MAX_WEIGHTING_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class MahalanobisNetworkModel(BaseMahalanobisModel):
    """Class Gaussians in each layer of a network, and the weights of the layers."""

    classes: np.ndarray | None
    relative: bool
    row_shape: tuple[int, ...]
    gaussians: LayerGaussians
    weighting: LayerWeighting

    @classmethod
    def fit(
        cls,
        X: Any,
        normal: NormalRows,
        config: MahalanobisConfig,
        *,
        estimator: Any,
        layers: list[str] | None,
        pooling: str,
        perturbation: float,
    ) -> tuple[Self, ScoreComponents]:
        """Fit Gaussians on one part of the rows, weights on a second; score a third."""
        rng = make_rng(config.random_state)
        normal, classes = normal.encode_classes()
        relative = config.resolve_relative(normal, default=True)
        if normal.class_indices.max() == 0 and not is_pretrained(estimator):
            raise ValueError(
                "Fitting estimator needs y with two or more classes. Wrap a network "
                "that is already fitted in FrozenEstimator."
            )
        normal = normal.find_duplicates(_factorize_input(X))
        is_held_out = config.calibrator.make_calibration_mask(
            normal, rng, classes=normal.class_indices
        )
        training = normal.select_subset(~is_held_out)

        X_train = _safe_indexing(X, np.flatnonzero(training.mask))
        network = fit_network_copy(
            estimator, X_train, training.labels, training.groups, rng
        )
        extractor = LayerFeatureExtractor(network, layers, pooling)
        rows = extractor.backbone.read_rows(X)

        is_weighting_row = make_validation_mask(
            training.size,
            min(WEIGHTING_FRACTION, MAX_WEIGHTING_ROWS / training.size),
            rng,
            classes=training.class_indices,
            groups=training.groups,
            duplicates=training.duplicates,
            shuffle=config.calibrator.shuffle,
        )
        fitting = training.select_subset(~is_weighting_row)
        n_chunks = math.ceil(fitting.size / CHUNK_ROWS)
        with track_progress(
            config.verbose, config.progress_title, n_chunks, "block"
        ) as update_progress:
            gaussians = LayerGaussians.fit(
                extractor,
                rows[fitting.mask],
                fitting.class_indices,
                shrinkage=config.shrinkage,
                relative=relative,
                perturbation=perturbation,
                update_progress=update_progress,
            )

        weighting_mask = training.expand_mask(is_weighting_row)
        if not weighting_mask.any():
            weighting_mask = fitting.mask
        model = cls(
            classes=classes,
            relative=relative,
            row_shape=rows.shape[1:],
            gaussians=gaussians,
            weighting=_fit_weighting(
                gaussians, rows[weighting_mask], rows[normal.outlier_mask]
            ),
        )
        held_out_rows = rows[normal.expand_mask(is_held_out)]
        return model, model.compute_score_components(held_out_rows)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        layer_state = state["gaussians_"]
        weighting = {name: layer_state[name] for name in LayerWeighting._fields}
        return cls(
            classes=state["classes_"],
            relative=state["relative_"],
            row_shape=state["row_shape_"],
            gaussians=LayerGaussians.from_state(state["estimator_"], layer_state),
            weighting=LayerWeighting(**weighting),
        )

    def to_state(self) -> dict[str, Any]:
        extractor = self.gaussians.extractor
        return {
            "classes_": self.classes,
            "relative_": self.relative,
            "row_shape_": self.row_shape,
            "estimator_": extractor.estimator,
            "gaussians_": self.gaussians.to_state() | self.weighting._asdict(),
            "layers_": extractor.layers,
            "layer_weights_": self.weighting.weights,
        }

    def get_layer_names(self) -> list[str]:
        return self.gaussians.extractor.layers

    def encode_input(
        self, X: Any, validate_table: Callable[[Any], Table]
    ) -> np.ndarray:
        if hasattr(X, "columns"):
            validate_table(X)
        backbone = self.gaussians.extractor.backbone
        rows = backbone.read_rows(X)
        if rows.shape[1:] != self.row_shape and not backbone.is_token_input(rows):
            raise ValueError(
                f"X has rows of shape {rows.shape[1:]}, but fit had rows of shape "
                f"{self.row_shape}."
            )
        return rows

    def compute_raw_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return minus the sum of the contributions, in the network's precision."""
        parameter = next(self.gaussians.extractor.tap.parameters(), torch.zeros(0))
        dtype = np.float64 if parameter.dtype == torch.float64 else np.float32
        return np.asarray(-self.compute_contributions(rows).sum(axis=1), dtype)

    def count_unseen(self, rows: np.ndarray) -> np.ndarray:
        """Attribute to the first layer the values that a table's encoder never saw."""
        extractor = self.gaussians.extractor
        counts = np.zeros((len(rows), len(extractor.layers)))
        encoding = extractor.backbone.encoding
        if encoding is not None:
            counts[:, 0] = encoding.mask_unseen(rows).sum(axis=1)
        return counts

    def compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        squared_distances = self.gaussians.compute_squared_distances(rows)
        return self.weighting.compute_contributions(squared_distances)

    def find_nearest_classes(self, rows: np.ndarray) -> np.ndarray:
        return self.gaussians.find_nearest_classes(rows)

    def add_batch(
        self,
        rows: np.ndarray,
        normal: NormalRows,
        config: MahalanobisConfig,
        calibration_scores: np.ndarray,
    ) -> tuple[Self, ScoreComponents]:
        """Update the class means and the covariance (Algorithm 2 of the paper).

        The layers' weights are retained, so that ``calibration_scores`` remain valid.
        """
        if self.gaussians.moments is None:
            raise ValueError(
                "partial_fit cannot update a detector with an estimator that was "
                "saved by skdigest 0.1.0. Call fit first."
            )
        normal = normal.find_duplicates(rows)
        normal, classes, fitted_class_indices = normal.merge_classes(self.classes)
        discounted_moments = [
            moments.discount_rows(config.forgetting_factor)
            for moments in self.gaussians.moments
        ]
        n_rows_seen = discounted_moments[0].counts.sum()
        rng = config.make_batch_rng(n_rows_seen)
        is_held_out = config.calibrator.make_calibration_mask(
            normal, rng, classes=normal.class_indices
        )
        training = normal.select_subset(~is_held_out)
        training_rows = rows[training.mask]

        min_classes = training.class_indices.max() + 1
        previous_moments = [
            moments.reindex_classes(fitted_class_indices, min_classes)
            for moments in discounted_moments
        ]
        gaussians = self.gaussians.add_rows(
            previous_moments, training_rows, training.class_indices, config.shrinkage
        )
        weighting = self.weighting.extend_range(
            gaussians.compute_squared_distances(training_rows[:CHUNK_ROWS])
        )
        model = replace(self, classes=classes, gaussians=gaussians, weighting=weighting)

        no_penalties = np.zeros_like(calibration_scores)
        previous_scores = ScoreComponents(
            calibration_scores, no_penalties, no_penalties
        )
        held_out_rows = rows[normal.expand_mask(is_held_out)]
        scores = _sample_proportionally(
            [previous_scores, model.compute_score_components(held_out_rows)],
            row_counts=np.array([n_rows_seen, training.size]),
            rng=rng,
        )
        return model, scores


def _fit_weighting(
    gaussians: LayerGaussians, normal_rows: np.ndarray, outlier_rows: np.ndarray
) -> LayerWeighting:
    """Weight the layers to separate normal rows from outliers, or else from FGSM's."""
    extractor = gaussians.extractor
    normal_distances = gaussians.compute_squared_distances(normal_rows)
    if len(extractor.layers) == 1:
        outlier_distances = None
    elif len(outlier_rows):
        outlier_distances = gaussians.compute_squared_distances(outlier_rows)
    elif extractor.backbone.to_tensor(normal_rows[:1]).is_floating_point():
        outlier_distances = gaussians.compute_adversarial_distances(normal_rows)
    else:  # token ids have no gradient
        outlier_distances = None
    return LayerWeighting.fit(normal_distances, outlier_distances)


def _sample_proportionally(
    parts: list[ScoreComponents], row_counts: np.ndarray, rng: np.random.Generator
) -> ScoreComponents:
    """Return the largest sample whose parts' sizes are proportional to row_counts."""
    score_counts = np.array([part.n_rows for part in parts])
    sample_sizes = np.ceil(row_counts * np.min(score_counts / row_counts)).astype(int)
    samples = [
        part.select_rows(rng.permutation(part.n_rows)[:size])
        for part, size in zip(parts, sample_sizes, strict=True)
    ]
    return ScoreComponents.concatenate(samples)


def _factorize_input(X: Any) -> Any:
    """Return a numeric version of a network's input, in which equal rows stay equal."""
    if issparse(X):
        return X
    values = np.asarray(X)
    if values.dtype.kind in "biuf":
        return values
    columns = values.reshape(len(values), -1).T
    return np.column_stack([pd.factorize(column)[0] for column in columns])
