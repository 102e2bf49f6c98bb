"""Convert the rows of any partition as those of the sample were converted."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from skdigest._base.partition_folds import FoldAssigner
from skdigest._base.partitions import Rows
from skdigest._inputs import Table, find_exposed_rows, read_numeric_target, read_vector
from skdigest.additive._fit.outliers import compute_unexplained_errors, mask_holidays
from skdigest.additive._model.metrics import ScoredRows
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._target import weight_by_exposure


@dataclass(frozen=True)
class OutlierFilter:
    """Extends to all rows what ``model`` decided about the sample's extreme targets."""

    model: AdditiveModel
    median: float
    min_distance: float

    @classmethod
    def from_model(cls, model: AdditiveModel, rows: Rows) -> Self | None:
        """Return a filter for a model of the sample; None if it dropped no row."""
        if not len(model.dropped_rows):
            return None
        y = read_vector(rows.y, len(rows.X))
        median = float(np.median(y[rows.weights > 0].astype(float)))
        distances = np.abs(y[model.dropped_rows].astype(float) - median)
        return cls(model, median, float(distances.min()))

    def mask_outliers(self, rows: Rows) -> np.ndarray:
        """Mask the unexplained targets that are as extreme as a dropped one."""
        is_outlier = rows.weights > 0
        if not is_outlier.any():
            return is_outlier
        y = np.zeros(len(is_outlier))
        y[is_outlier] = read_numeric_target(rows.y[is_outlier], is_outlier.sum())
        is_outlier &= np.abs(y - self.median) >= self.min_distance
        if is_outlier.any():
            codes = self.model.encode_table(Table(rows.X[is_outlier]))
            errors = compute_unexplained_errors(
                self.model, codes, y[is_outlier], self.median
            )
            is_holiday = mask_holidays(self.model.features, codes)
            is_outlier[is_outlier] = (errors > 0) & ~is_holiday
        return is_outlier


class BoostingRows(NamedTuple):
    """The rows that have weight, with the ``y`` and ``weights`` of a scaled ``Target``.

    The raw scores of ``original`` are what boosting does not fit: any offset, log
    exposure and text.
    """

    original: ScoredRows
    y: np.ndarray
    weights: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True)
class RowReader:
    """Has what the sample decided about the columns, the target and the folds.

    ``text_model`` has only the text terms, and an intercept of 0. ``shift`` and
    ``scale`` are those of the sample's ``Target``.
    """

    text_model: AdditiveModel
    shift: float
    scale: float
    class_weights: np.ndarray | None
    fold_assigner: FoldAssigner
    outlier_filter: OutlierFilter | None

    def mask_outliers(self, rows: Rows) -> np.ndarray:
        """Mask the rows that are left out for an extreme target."""
        if self.outlier_filter is None:
            return np.zeros(len(rows.X), bool)
        return self.outlier_filter.mask_outliers(rows)

    def read_rows(self, rows: Rows) -> BoostingRows | None:
        """Validate and convert the rows that have weight; None if there are none."""
        model = self.text_model
        rows = rows.select_rows((rows.weights > 0) & ~self.mask_outliers(rows))
        if not len(rows.X):
            return None
        codes = model.encode_table(Table(rows.X))
        exposure = model.fixed_columns.get_exposure(codes)
        y = read_vector(rows.y, len(codes))
        if not find_exposed_rows(y, exposure, np.ones(len(y), bool)).any():
            return None
        original = model.score_rows(codes, rows.y, rows.weights)
        column_codes = codes[:, : model.features.n_columns]
        folds = self.fold_assigner.assign_rows(rows, column_codes)[exposure > 0]

        if self.class_weights is not None:
            weights = original.weights * self.class_weights[original.y]
            return BoostingRows(
                original._replace(weights=weights), original.y, weights, folds
            )
        if model.link == "log":
            factors = np.exp(original.raw_scores)
            weights = weight_by_exposure(
                model.loss, original.weights, exposure[exposure > 0]
            )
            weights = weights * factors**model.loss.degree
            rates = original.y / factors / np.exp(self.shift)
            return BoostingRows(original, rates, weights, folds)
        y = (original.y - original.raw_scores - self.shift) / self.scale
        return BoostingRows(original, y, original.weights, folds)
