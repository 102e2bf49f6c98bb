"""Extend the Mahalanobis model of a sample to all rows of a partitioned table.

The sample determines the encoder, the limits and which rows are inliers. One pass then
sums the inliers' moments by fold, and each validation row is scored by the other folds.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from skdigest._base.parameters import make_rng
from skdigest._base.partition_folds import FoldAssigner
from skdigest._base.partitions import PartitionedTable, Rows, Sample
from skdigest._inputs import (
    Table,
    find_class_indices,
    read_vector,
)
from skdigest._stats.extremes import compute_limits
from skdigest.outlier._calibration import (
    MAX_GAP_FRACTION,
    N_FOLDS,
    SIMILARITY_WEIGHT,
    UNSEEN_PENALTY,
)
from skdigest.outlier._gaussian import ClassMoments
from skdigest.outlier._imputation import ImputingEncoder
from skdigest.outlier._labeled_outliers import compute_median_and_iqr
from skdigest.outlier._mahalanobis_model import MahalanobisConfig
from skdigest.outlier._mahalanobis_table import MahalanobisTableModel, ScoreReservoir
from skdigest.outlier._model import ScoreComponents
from skdigest.outlier._normal_rows import NormalRows
from skdigest.outlier._row_order import find_quantity_columns
from skdigest.outlier._screening import screen_codes
from skdigest.outlier._table_gaussians import TableGaussians, compute_moments
from skdigest.outlier._trimming import MAX_TRIMMED_FRACTION, RobustGaussian

# The number of labels that reproduce the table's class frequencies.
N_REPRESENTATIVE_LABELS = 10_000


class EncodedRows(NamedTuple):
    """The rows that y does not mark as outliers, their codes and their classes."""

    rows: Rows
    codes: np.ndarray
    class_indices: np.ndarray

    def resample_uniformly(self, rng: np.random.Generator) -> "EncodedRows":
        """Return a uniform sample of each class, given inverse-probability weights."""
        weights = pd.Series(self.rows.weights)
        max_weights = weights.groupby(self.class_indices).transform("max")
        mask = rng.random(len(weights)) < (weights / max_weights).to_numpy()
        rows = self.rows.select_rows(mask)
        return EncodedRows(rows, self.codes[mask], self.class_indices[mask])


@dataclass(frozen=True)
class RowEncoder:
    """Encodes the rows of any partition as those of the sample were encoded."""

    encoder: ImputingEncoder
    classes: np.ndarray | None
    outlier_label: Any

    def encode_rows(self, rows: Rows) -> EncodedRows:
        """Validate and encode the rows that are not labeled as outliers."""
        n_rows = len(rows.X)
        codes = self.encoder.encoding.schema.encode_table(Table(rows.X))
        is_normal = NormalRows.from_labels(n_rows, rows.y, self.outlier_label).mask
        class_indices = np.zeros(is_normal.sum(), np.intp)
        if self.classes is not None:
            labels = read_vector(rows.y, n_rows)[is_normal]
            class_indices = find_class_indices(labels, self.classes)
        return EncodedRows(rows.select_rows(is_normal), codes[is_normal], class_indices)


@dataclass(frozen=True)
class InlierRule:
    """``find_gaussian_inliers`` as a function of one row, fitted on a sample.

    ``sparse_limits`` has shape (2, n_columns), and is infinite for a dense column.
    """

    columns: np.ndarray
    gaussian: RobustGaussian
    sparse_limits: np.ndarray
    is_retained_class: np.ndarray

    @classmethod
    def fit(cls, sample: EncodedRows, columns: np.ndarray, n_rows: int) -> Self:
        """Return the rule for a table of ``n_rows``, given its quantity ``columns``."""
        values = sample.codes[:, columns]
        gaussian, _ = RobustGaussian.fit(values, sample.class_indices, n_rows)
        unlimited = np.tile([[-np.inf], [np.inf]], len(columns))
        limits = unlimited.copy()
        for index in np.flatnonzero(~gaussian.is_dense):
            column = values[:, index]
            limits[:, index] = compute_limits(np.sort(column[~np.isnan(column)]))
        if _mask_violations(values, limits).mean() > MAX_TRIMMED_FRACTION:
            limits = unlimited
        class_sizes = np.bincount(sample.class_indices)
        rule = cls(columns, gaussian, limits, np.zeros(len(class_sizes), bool))
        inlier_counts = np.bincount(sample.class_indices, rule.mask_inliers(sample))
        return replace(rule, is_retained_class=inlier_counts < class_sizes / 2)

    def mask_inliers(self, rows: EncodedRows) -> np.ndarray:
        """Mask the rows that enter the moments."""
        values = rows.codes[:, self.columns]
        distances = self.gaussian.compute_squared_distances(values, rows.class_indices)
        is_inlier = distances <= self.gaussian.limit
        is_inlier &= ~_mask_violations(values, self.sparse_limits)
        return np.asarray(is_inlier | self.is_retained_class[rows.class_indices])


class FoldMoments(NamedTuple):
    """The moments of each fold that has inliers, and which columns miss a value."""

    by_fold: dict[int, ClassMoments]
    has_missing: np.ndarray

    def merge_with(self, other: "FoldMoments") -> "FoldMoments":
        """Return the moments of the rows of both."""
        by_fold = self.by_fold | other.by_fold
        for fold in self.by_fold.keys() & other.by_fold.keys():
            by_fold[fold] = self.by_fold[fold].merge_with(other.by_fold[fold])
        return FoldMoments(by_fold, self.has_missing | other.has_missing)

    def merge_folds(self, excluded: Iterable[int] = ()) -> ClassMoments:
        """Return the moments of the other folds, or of all if there is no other."""
        folds = sorted(self.by_fold.keys() - set(excluded) or self.by_fold)
        return reduce(ClassMoments.merge_with, (self.by_fold[fold] for fold in folds))


@dataclass(frozen=True)
class MomentCounter:
    """Computes the ``FoldMoments`` of the rows of any partition."""

    row_encoder: RowEncoder
    inlier_rule: InlierRule
    fold_assigner: FoldAssigner

    def compute_fold_moments(self, rows: Rows) -> FoldMoments:
        """Return the moments of the inliers among ``rows``."""
        encoded = self.row_encoder.encode_rows(rows)
        has_missing = np.isnan(encoded.codes).any(axis=0)
        if not len(encoded.codes):
            return FoldMoments({}, has_missing)
        encoder = self.row_encoder.encoder
        folds = self.fold_assigner.assign_rows(*encoded)
        is_inlier = self.inlier_rule.mask_inliers(encoded)
        imputed_codes = encoder.impute_quantities(encoded.codes)
        by_fold = {}
        for fold in np.unique(folds[is_inlier]).tolist():
            indices = np.flatnonzero(is_inlier & (folds == fold))
            by_fold[fold] = compute_moments(
                encoder.encoding,
                imputed_codes,
                row_indices=indices,
                class_indices=encoded.class_indices[indices],
                n_classes=len(self.inlier_rule.is_retained_class),
            )
        return FoldMoments(by_fold, has_missing)


def check_unambiguous_labels(sample: Sample, outlier_label: Any) -> None:
    """Apply ``check_unambiguous`` to the class frequencies of the complete table."""
    if sample.rows.y is None:
        return
    label_indices, labels = pd.factorize(sample.rows.y, use_na_sentinel=False)
    fractions = np.bincount(label_indices, sample.counts) / sample.counts.sum()
    y = labels.repeat(np.ceil(N_REPRESENTATIVE_LABELS * fractions).astype(np.intp))
    NormalRows.from_labels(len(y), y, outlier_label).check_unambiguous(outlier_label)


def extend_sample_model(
    model: MahalanobisTableModel,
    table: PartitionedTable,
    outlier_label: Any,
    config: MahalanobisConfig,
) -> tuple[MahalanobisTableModel, ScoreComponents]:
    """Return a model with the moments of all rows, and held-out scores."""
    rng = make_rng(config.random_state)
    encoding = model.encoder.encoding
    row_encoder = RowEncoder(model.encoder, model.classes, outlier_label)
    sample = row_encoder.encode_rows(table.sample.weighted_rows)
    normal = NormalRows.from_labels(len(sample.codes), None, None, sample.rows.groups)
    calibrator = config.calibrator.adapt_to_order(sample.codes, encoding.schema, normal)
    fold_assigner = FoldAssigner.fit(
        sample.rows,
        sample.codes,
        N_FOLDS,
        calibrator.shuffle,
        rng,
        sample.class_indices,
    )
    columns = find_quantity_columns(encoding.schema)
    # The sample's extra rows of rare values may be too many anomalies to trim.
    inlier_rule = InlierRule.fit(sample.resample_uniformly(rng), columns, table.n_rows)
    counter = MomentCounter(row_encoder, inlier_rule, fold_assigner)
    fold_moments = table.reduce_rows(counter.compute_fold_moments)

    def fit_gaussians(excluded_folds: Iterable[int] = ()) -> MahalanobisTableModel:
        moments = fold_moments.merge_folds(excluded_folds)
        gaussians = TableGaussians.fit(
            encoding, moments, config.shrinkage, model.relative
        )
        return replace(model, moments=moments, gaussians=gaussians)

    validation = row_encoder.encode_rows(table.validation_sample.weighted_rows)
    normal = NormalRows.from_labels(len(validation.codes), None, None)
    normal = replace(normal, class_indices=validation.class_indices)
    screening = screen_codes(validation.codes, encoding.schema, normal, calibrator)
    folds = fold_assigner.assign_rows(*validation)
    # The blocks within this distance of a held-out one are correlated with it.
    gap = round(N_FOLDS * min(calibrator.gap / len(sample.codes), MAX_GAP_FRACTION))
    fold_scores = []
    fold_weights = []
    for fold in np.unique(folds[screening.normal.mask]).tolist():
        is_held_out = screening.normal.mask & (folds == fold)
        fold_model = fit_gaussians(range(fold - gap, fold + gap + 1))
        codes = validation.codes[is_held_out]
        fold_scores.append(fold_model.compute_score_components(codes))
        fold_weights.append(validation.rows.weights[is_held_out])
    scores = _select_quantiles(
        ScoreComponents.concatenate(fold_scores),
        np.concatenate(fold_weights),
        calibrator.max_scores,
    )

    final_model = fit_gaussians()
    n_inliers = final_model.moments.counts.sum()
    reservoir = ScoreReservoir.make_empty().add_scores(
        scores, table.n_rows, n_inliers, calibrator.max_scores, rng
    )
    never_missing = np.asarray(model.encoder.never_missing) & ~fold_moments.has_missing
    encoder = replace(model.encoder, never_missing=never_missing)
    return replace(final_model, encoder=encoder, reservoir=reservoir), scores


def _mask_violations(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.asarray(((values < limits[0]) | (values > limits[1])).any(axis=1))


def _select_quantiles(
    components: ScoreComponents, weights: np.ndarray, max_scores: int
) -> ScoreComponents:
    """Return the rows at evenly spaced weighted quantiles of the score.

    They give the threshold of all rows, which a random subset would only estimate.
    """
    _, score_iqr = compute_median_and_iqr(components.raw_scores)
    scores = components.apply_penalties(UNSEEN_PENALTY, SIMILARITY_WEIGHT * score_iqr)
    order = np.argsort(scores, kind="stable")
    n_scores = min(round(weights.sum() / weights.max()), max_scores)
    levels = np.arange(1, n_scores + 1) / (n_scores + 1)
    ranks = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), levels)
    return components.select_rows(order[ranks])
