"""The geometric detector's model of a table, calibrated by cross-fitting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch

from skdigest._base.parameters import resolve_auto
from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._inputs import Table
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import evaluate_module
from skdigest.outlier._calibration import Calibrator, Fold
from skdigest.outlier._error_limits import ErrorLimits
from skdigest.outlier._feature_scaling import FeatureScaling
from skdigest.outlier._geometric_training import (
    MAX_TRAINING_ROWS,
    GeometricTrainer,
    TrainingResult,
)
from skdigest.outlier._imputation import ImputingEncoder
from skdigest.outlier._labeled_outliers import LabeledOutlierModel, compute_similarities
from skdigest.outlier._local_attribution import LocalAttribution
from skdigest.outlier._model import BaseDetectorModel, ScoreComponents
from skdigest.outlier._neighbors import MAX_REFERENCE_ROWS, NeighborIndex
from skdigest.outlier._normal_rows import NormalRows
from skdigest.outlier._projections import ProjectionNet
from skdigest.outlier._screening import screen_table

# These were chosen on the design sets of the "Detectors" benchmark.
TABLE_STEPS = 25
TABLE_HIDDEN_SIZE = 16
# The network's weight in the local score.
NETWORK_WEIGHT = 0.1
# Of the soft maximum, in which two high scores outrank one.
TEMPERATURE = 0.1
# The network's features of this many rows fit in a processor's cache.
NETWORK_CHUNK_ROWS = 512
# These keep the score finite if most rows have identical copies.
MIN_DISTANCE = 0.01
MIN_LOG_DISTANCE_RANGE = 0.05


@dataclass(frozen=True, kw_only=True)
class GeometricTableModel(BaseDetectorModel):
    """Scores a row by the soft maximum of a local and a global anomaly score.

    The local one finds rows off the surface on which their neighbours lie. The global
    one finds anomalies that are each other's neighbours.
    """

    DTYPE: ClassVar = torch.float64

    encoder: ImputingEncoder
    limits: ErrorLimits = field()
    feature_scaling: FeatureScaling
    index: NeighborIndex
    training_result: TrainingResult
    network: ProjectionNet
    distance_scaling: np.ndarray  # (2, 3): the centre and scale of each log distance
    labeled_outliers: LabeledOutlierModel | None

    @classmethod
    def fit(
        cls,
        table: Table,
        normal: NormalRows,
        trainer: GeometricTrainer,
        calibrator: Calibrator,
        rng: np.random.Generator,
        categorical_features: Any,
    ) -> tuple[Self, ScoreComponents]:
        """Return a model of all normal rows, and the scores of one model per fold."""
        screening, columns = screen_table(
            table, normal, categorical_features, calibrator
        )
        normal = screening.normal.drop_duplicates()  # a copy would be a neighbour
        training_mask = normal.mask & ~screening.extreme_mask
        encoder, codes = ImputingEncoder.fit(
            table, training_mask, columns, categorical_features
        )
        encoding = encoder.encoding
        calibrator = calibrator.adapt_to_order(codes, encoding.schema, normal)
        folds = [
            Fold(*map(normal.expand_mask, fold))
            for fold in calibrator.make_folds(normal, rng)
        ]
        if normal.groups is not None:
            calibrator.check_group_count(normal.groups)

        sample = rng.permutation(np.flatnonzero(training_mask))[:MAX_TRAINING_ROWS]
        unscaled = encoding.expand_codes(codes[sample], scaled=False)
        feature_scaling = FeatureScaling.fit(unscaled, encoding.sources)
        features = feature_scaling.transform(unscaled)
        references = features[:MAX_REFERENCE_ROWS]
        is_validation = folds[0].held_out_mask[sample[:MAX_REFERENCE_ROWS]]
        result = _train_network(trainer, references, is_validation, rng)
        fold_network = result.restore_network(ProjectionNet, cls.DTYPE)

        held_out_rows = _sample_held_out_rows(folds, calibrator.max_scores, rng)
        fold_distances = []
        unseen_counts = []
        similarities = []
        for fold, rows in zip(folds, held_out_rows, strict=True):
            # A fold without training rows can only occur in a table of a few rows.
            is_used = fold.training_mask[sample] | ~fold.training_mask[sample].any()
            held_out = encoding.expand_codes(codes[rows], scaled=False)
            scaled = feature_scaling.transform(held_out)
            fold_distances.append(_score_fold(fold_network, features[is_used], scaled))
            is_new = _find_new_values(unscaled[is_used], held_out)
            counts_by_column = encoding.sum_by_column(is_new)
            unseen_counts.append(np.count_nonzero(counts_by_column, axis=1))
            outliers = LabeledOutlierModel.fit(
                encoding, codes, sample[is_used], normal.outlier_mask, rng
            )
            similarities.append(compute_similarities(outliers, codes[rows]))
        log_distances = np.concatenate(fold_distances)
        low, high = np.quantile(log_distances, [0.1, 0.9], axis=0)
        ranges = (high - low).clip(MIN_LOG_DISTANCE_RANGE)

        model = cls(
            encoder=encoder,
            limits=ErrorLimits.fit(
                normal.take_rows(codes), encoding.schema, calibrator.limit_budget
            ),
            feature_scaling=feature_scaling,
            index=NeighborIndex(references),
            training_result=result,
            network=result.restore_network(ProjectionNet, cls.DTYPE),
            distance_scaling=np.array([(low + high) / 2, ranges]),
            labeled_outliers=LabeledOutlierModel.fit(
                encoding, codes, sample, normal.outlier_mask, rng
            ),
        )
        return model, ScoreComponents(
            raw_scores=-model._combine_distances(log_distances),
            unseen_counts=np.concatenate(unseen_counts, dtype=float),
            outlier_similarities=np.concatenate(similarities),
        )

    @classmethod
    def from_state(cls, state: Mapping[str, Any], network: ProjectionNet) -> Self:
        """Invert ``to_state``, given the restored network."""
        encoder = ImputingEncoder.from_state(state)
        return cls(
            encoder=encoder,
            limits=ErrorLimits(**state["limits_"]),
            feature_scaling=FeatureScaling(*state["feature_scaling_"]),
            index=NeighborIndex(state["references_"]),
            training_result=from_fitted_attributes(TrainingResult, state),
            network=network,
            distance_scaling=state["distance_scaling_"],
            labeled_outliers=LabeledOutlierModel.from_state(
                encoder.encoding, state["labeled_outliers_"]
            ),
        )

    def to_state(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes, as plain data."""
        outliers = self.labeled_outliers
        return {
            **self.encoder.to_state(),
            **to_fitted_attributes(self.training_result),
            "limits_": self.limits.to_state(),
            "feature_scaling_": np.array(self.feature_scaling),
            "references_": self.index.references,
            "distance_scaling_": self.distance_scaling,
            "labeled_outliers_": None if outliers is None else outliers.to_state(),
        }

    def compute_raw_scores(self, rows: np.ndarray) -> np.ndarray:
        features = self._compute_features(rows)
        log_distances = _compute_log_distances(self.network, self.index, features)
        return -self._combine_distances(log_distances)

    def count_unseen(self, rows: np.ndarray) -> np.ndarray:
        return self.encoder.encoding.mask_unseen(rows)

    def find_unexpected_missing(self, rows: np.ndarray) -> np.ndarray:
        return self.encoder.find_unexpected_missing(rows)

    def compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        fractions = self._attribution.compute_fractions(self._compute_features(rows))
        anomaly_scores = -self.compute_raw_scores(rows)
        return self.encoder.encoding.sum_by_column(anomaly_scores[:, None] * fractions)

    @cached_property
    def _attribution(self) -> LocalAttribution:
        return LocalAttribution(self.index)

    def _compute_features(self, codes: np.ndarray) -> np.ndarray:
        unscaled = self.encoder.encoding.expand_codes(codes, scaled=False)
        return self.feature_scaling.transform(unscaled)

    def _combine_distances(self, log_distances: np.ndarray) -> np.ndarray:
        """Return positive anomaly scores."""
        center, scale = self.distance_scaling
        to_hull, in_network, global_score = ((log_distances - center) / scale).T
        local_score = (1 - NETWORK_WEIGHT) * to_hull + NETWORK_WEIGHT * in_network
        soft_maximum = TEMPERATURE * np.logaddexp(
            local_score / TEMPERATURE, global_score / TEMPERATURE
        )
        # The power spreads outliers out, so that they outweigh moderate penalties.
        return np.asarray(np.logaddexp(0, soft_maximum) ** 4)


def _compute_log_distances(
    network: ProjectionNet, index: NeighborIndex, features: np.ndarray
) -> np.ndarray:
    """Return shape (n_samples, 3): the local, the network's and the global distance."""
    _, local_distances, global_distances = index.search_rows(features)
    network_distances = evaluate_module(
        network, features, np.asarray, network.compute_distances, NETWORK_CHUNK_ROWS
    )
    distances = np.column_stack([local_distances, network_distances, global_distances])
    return np.asarray(np.log(distances + MIN_DISTANCE))


def _train_network(
    trainer: GeometricTrainer,
    features: np.ndarray,
    is_validation: np.ndarray,
    rng: np.random.Generator,
) -> TrainingResult:
    """Train on all rows but those on which callbacks are given a validation loss."""
    if is_validation.all():
        is_validation = np.zeros_like(is_validation)
    architecture = {
        "n_transformations": trainer.n_transformations,
        "hidden_size": resolve_auto(trainer.hidden_size, TABLE_HIDDEN_SIZE),
        "n_inputs": features.shape[1],
    }
    return trainer.train_network(
        ProjectionNet,
        architecture,
        features[~is_validation],
        features[is_validation],
        rng,
        default_steps=TABLE_STEPS,
    )


def _sample_held_out_rows(
    folds: list[Fold], max_rows: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the same fraction of each fold's held-out rows; about max_rows in all."""
    indices = [np.flatnonzero(fold.held_out_mask) for fold in folds]
    fraction = max_rows / sum(map(len, indices))
    return [
        rng.permutation(rows)[: math.ceil(fraction * len(rows))] for rows in indices
    ]


def _score_fold(
    network: ProjectionNet, training: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """Refit the Gaussians of ``network`` on ``training``; return log distances."""
    references = training[:MAX_REFERENCE_ROWS]
    network.fit_score_statistics(as_tensor(references).to(network.projections))
    return _compute_log_distances(network, NeighborIndex(references), held_out)


def _find_new_values(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Mask the held-out values that differ from a feature's constant in training."""
    is_constant = (training == training[0]).all(axis=0)
    return np.asarray(is_constant & ~np.isclose(held_out, training[0], atol=0))
