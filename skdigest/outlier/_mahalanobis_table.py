"""The Mahalanobis detector's model of a table, calibrated by cross-fitting."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from skdigest._base.limits import check_input_width
from skdigest._base.parameters import make_rng
from skdigest._base.progress import track_progress
from skdigest._inputs import Table
from skdigest.outlier._calibration import N_FOLDS, Fold
from skdigest.outlier._error_limits import ErrorLimits
from skdigest.outlier._gaussian import ClassMoments
from skdigest.outlier._imputation import ImputingEncoder
from skdigest.outlier._labeled_outliers import LabeledOutlierModel
from skdigest.outlier._mahalanobis_model import BaseMahalanobisModel, MahalanobisConfig
from skdigest.outlier._model import ScoreComponents
from skdigest.outlier._normal_rows import NormalRows
from skdigest.outlier._screening import screen_codes, screen_table
from skdigest.outlier._table_gaussians import TableGaussians, compute_moments
from skdigest.outlier._trimming import MIN_ROWS

# A memory bound: the covariance takes up to 800 MB.
MAX_FEATURES = 10_000


@dataclass(frozen=True)
class ScoreReservoir:
    """A bounded, weighted random sample of the held-out scores of a stream.

    The scores with the lowest ``priorities / n_rows_seen`` are retained, where
    ``n_rows_seen`` is the model's row count when the score was added.
    """

    priorities: np.ndarray
    n_rows_seen: np.ndarray
    components: ScoreComponents

    @classmethod
    def make_empty(cls) -> Self:
        """Return a reservoir without scores."""
        empty = np.empty(0)
        return cls(empty, empty, ScoreComponents(empty, empty, empty))

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Self:
        """Invert ``to_state``."""
        components = ScoreComponents(*(state[name] for name in ScoreComponents._fields))
        return cls(state["priorities"], state["n_rows_seen"], components)

    def to_state(self) -> dict[str, np.ndarray]:
        """Return five arrays of equal length, by name."""
        return {
            "priorities": self.priorities,
            "n_rows_seen": self.n_rows_seen,
            **self.components._asdict(),
        }

    def discount_scores(self, factor: float) -> Self:
        """Return the reservoir of a model whose row count is multiplied by factor."""
        return replace(self, n_rows_seen=self.n_rows_seen * factor)

    def add_scores(
        self,
        new: ScoreComponents,
        batch_size: int,
        n_rows_seen: float,
        max_size: int,
        rng: np.random.Generator,
    ) -> "ScoreReservoir":
        """Return the reservoir with scores that represent ``batch_size`` rows."""
        new_priorities = rng.exponential(new.n_rows / batch_size, new.n_rows)
        new_counts = np.full(new.n_rows, n_rows_seen)
        # A model of less than half of the rows is too unlike the current one.
        is_recent = self.n_rows_seen >= n_rows_seen / 2
        priorities = np.append(self.priorities[is_recent], new_priorities)
        counts = np.append(self.n_rows_seen[is_recent], new_counts)
        recent = self.components.select_rows(is_recent)
        components = ScoreComponents.concatenate([recent, new])

        retained = np.argsort(priorities / counts)[:max_size]
        return ScoreReservoir(
            priorities[retained], counts[retained], components.select_rows(retained)
        )


@dataclass(frozen=True, kw_only=True)
class MahalanobisTableModel(BaseMahalanobisModel):
    """An encoder and class Gaussians of its features."""

    encoder: ImputingEncoder
    classes: np.ndarray | None
    relative: bool
    moments: ClassMoments
    gaussians: TableGaussians
    limits: ErrorLimits = field()
    labeled_outliers: LabeledOutlierModel | None
    reservoir: ScoreReservoir = field(default_factory=ScoreReservoir.make_empty)

    @classmethod
    def fit(
        cls,
        table: Table,
        normal: NormalRows,
        config: MahalanobisConfig,
        categorical_features: Any,
    ) -> tuple["MahalanobisTableModel", ScoreComponents]:
        """Return a model of all inliers, and the scores of one model per fold."""
        check_input_width(table.source, MAX_FEATURES)
        rng = make_rng(config.random_state)
        normal, classes = normal.encode_classes()
        relative = config.resolve_relative(normal, default=False)
        screening, columns = screen_table(
            table, normal, categorical_features, config.calibrator, config.is_sample
        )
        normal = screening.normal
        is_inlier = screening.inlier_mask[normal.mask]
        encoder, codes = ImputingEncoder.fit(
            table,
            normal.expand_mask(is_inlier),
            columns,
            categorical_features,
            MAX_FEATURES,
        )
        encoding = encoder.encoding
        calibrator = config.calibrator.adapt_to_order(codes, encoding.schema, normal)
        limits = ErrorLimits.fit(
            normal.take_rows(codes), encoding.schema, calibrator.limit_budget
        )
        if normal.class_indices.any():  # a small, distant class is not an error
            limits = limits.include_rows(codes[screening.inlier_mask])
        imputed_codes = encoder.impute_quantities(codes)

        def fit_subset(subset_mask: np.ndarray) -> "MahalanobisTableModel":
            if (subset_mask & is_inlier).any():
                subset_mask = subset_mask & is_inlier
            training_mask = normal.expand_mask(subset_mask)
            moments = compute_moments(
                encoding,
                imputed_codes,
                row_indices=np.flatnonzero(training_mask),
                class_indices=normal.class_indices[subset_mask],
                n_classes=normal.class_indices.max() + 1,
            )
            return cls(
                encoder=encoder,
                limits=limits,
                classes=classes,
                relative=relative,
                moments=moments,
                gaussians=TableGaussians.fit(
                    encoding, moments, config.shrinkage, relative
                ),
                labeled_outliers=LabeledOutlierModel.fit(
                    encoding, codes, training_mask, normal.outlier_mask, rng
                ),
            )

        def score_fold(fold: Fold) -> ScoreComponents:
            held_out = np.flatnonzero(normal.expand_mask(fold.held_out_mask))
            held_out = rng.permutation(held_out)[: calibrator.max_scores]
            fold_model = fit_subset(fold.training_mask)
            return fold_model.compute_score_components(codes[held_out])

        folds = calibrator.make_folds(normal, rng)
        fold_scores = []
        with track_progress(
            config.verbose, config.progress_title, len(folds) + 1, "fit"
        ) as update_progress:
            for fold in folds:
                fold_scores.append(score_fold(fold))
                update_progress()
            model = fit_subset(np.ones(normal.size, bool))
            update_progress()

        if normal.groups is not None:
            calibrator.check_group_count(normal.groups)
        model = model._add_scores(fold_scores, normal.size, calibrator.max_scores, rng)
        return model, model.reservoir.components

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        encoder = ImputingEncoder.from_state(state)
        return cls(
            encoder=encoder,
            classes=state["classes_"],
            relative=state["relative_"],
            moments=ClassMoments.from_state(state["moments_"]),
            limits=ErrorLimits(**state["limits_"]),
            gaussians=TableGaussians.from_state(encoder.encoding, state["gaussians_"]),
            labeled_outliers=LabeledOutlierModel.from_state(
                encoder.encoding, state["labeled_outliers_"]
            ),
            reservoir=ScoreReservoir.from_state(state["score_sample_"]),
        )

    def to_state(self) -> dict[str, Any]:
        # The public means are in the units of X, so the centring is undone.
        encoding = self.encoder.encoding
        numeric_columns = encoding.schema.numeric_columns
        means = self.moments.means.copy()
        means[:, : len(numeric_columns)] += encoding.mean[numeric_columns]
        outliers = self.labeled_outliers
        return self.encoder.to_state() | {
            "classes_": self.classes,
            "relative_": self.relative,
            "moments_": self.moments.to_state(),
            "limits_": self.limits.to_state(),
            "gaussians_": self.gaussians.to_state(),
            "labeled_outliers_": None if outliers is None else outliers.to_state(),
            "score_sample_": self.reservoir.to_state(),
            "means_": means,
            "shrinkage_": self.gaussians.metrics[0].shrinkage,
        }

    def encode_input(
        self, X: Any, validate_table: Callable[[Any], Table]
    ) -> np.ndarray:
        return self.encoder.encoding.schema.encode_table(validate_table(X))

    def compute_raw_scores(self, rows: np.ndarray) -> np.ndarray:
        return self.gaussians.compute_scores(rows)

    def count_unseen(self, rows: np.ndarray) -> np.ndarray:
        return self.gaussians.count_unseen(rows)

    def find_unexpected_missing(self, rows: np.ndarray) -> np.ndarray:
        return self.encoder.find_unexpected_missing(rows)

    def compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        return self.gaussians.compute_contributions(rows)

    def find_nearest_classes(self, rows: np.ndarray) -> np.ndarray:
        return self.gaussians.find_nearest_classes(rows)

    def add_batch(
        self,
        rows: np.ndarray,
        normal: NormalRows,
        config: MahalanobisConfig,
        calibration_scores: np.ndarray,
    ) -> tuple["MahalanobisTableModel", ScoreComponents]:
        """Merge the batch's moments; the reservoir supplies the earlier scores."""
        encoding = self.encoder.encoding
        normal, classes, fitted_class_indices = normal.merge_classes(self.classes)
        previous = self.moments.reindex_classes(
            fitted_class_indices, min_classes=normal.class_indices.max() + 1
        )
        previous = previous.discount_rows(config.forgetting_factor)
        n_rows_seen = previous.counts.sum()
        has_new_class = not previous.counts.all()

        normal, inlier_mask, _ = screen_codes(
            rows, encoding.schema, normal, config.calibrator
        )
        calibrator = config.calibrator.adapt_to_order(rows, encoding.schema, normal)
        codes = rows[normal.mask]
        is_inlier = inlier_mask[normal.mask]
        if len(codes) < MIN_ROWS:  # too few to screen, so the current model is used
            has_large_class = previous.counts[normal.class_indices] >= MIN_ROWS
            is_influential = self.gaussians.find_influential_rows(codes, n_rows_seen)
            is_inlier &= ~(has_large_class & is_influential)

        model = replace(
            self,
            classes=classes,
            encoder=self._update_encoder(codes),
            limits=self.limits.include_rows(codes[is_inlier]),
            reservoir=self.reservoir.discount_scores(config.forgetting_factor),
        )
        if self.relative and has_new_class:  # a new class shifts every relative score
            model = replace(model, reservoir=ScoreReservoir.make_empty())

        def add_subset(subset_mask: np.ndarray) -> "MahalanobisTableModel":
            indices = np.flatnonzero(subset_mask & is_inlier)
            batch_moments = compute_moments(
                encoding,
                codes,
                row_indices=indices,
                class_indices=normal.class_indices[indices],
                n_classes=len(previous.counts),
            )
            moments = previous.merge_with(batch_moments)
            gaussians = TableGaussians.fit(
                encoding, moments, config.shrinkage, self.relative
            )
            return replace(model, moments=moments, gaussians=gaussians)

        # Each row is scored by a model that lacks it and at most a tenth of all rows.
        rng = config.make_batch_rng(n_rows_seen)
        batch_fraction = len(codes) / (len(codes) + n_rows_seen)
        n_folds = N_FOLDS if has_new_class else math.ceil(N_FOLDS * batch_fraction)
        n_groups = len(codes if normal.groups is None else np.unique(normal.groups))
        if n_folds == 1 or n_groups == 1:
            scores = [model.compute_score_components(codes)]
        else:
            scores = [
                add_subset(training_mask).compute_score_components(codes[held_out_mask])
                for training_mask, held_out_mask in calibrator.make_folds(
                    normal, rng, n_folds
                )
            ]
        updated = add_subset(np.ones(len(codes), bool))
        updated = updated._add_scores(scores, len(codes), calibrator.max_scores, rng)
        return updated, updated.reservoir.components

    def _update_encoder(self, codes: np.ndarray) -> ImputingEncoder:
        """Check a batch's columns; return an encoder with new ``never_missing``."""
        is_missing = np.isnan(codes)
        for j in np.flatnonzero(~is_missing.all(axis=0)):
            if self.encoder.table_encoder.categories_[j] == []:
                raise ValueError(
                    f"The column at position {j} was empty in the first batch, which "
                    "determines its kind. The first batch must have values in it."
                )
        if self.encoder.never_missing is None:
            return self.encoder
        never_missing = self.encoder.never_missing & ~is_missing.any(axis=0)
        return replace(self.encoder, never_missing=never_missing)

    def _add_scores(
        self,
        scores: list[ScoreComponents],
        batch_size: int,
        max_size: int,
        rng: np.random.Generator,
    ) -> Self:
        """Return a copy whose reservoir includes the held-out scores of a batch."""
        reservoir = self.reservoir.add_scores(
            ScoreComponents.concatenate(scores),
            batch_size=batch_size,
            n_rows_seen=self.moments.counts.sum(),
            max_size=max_size,
            rng=rng,
        )
        return replace(self, reservoir=reservoir)
