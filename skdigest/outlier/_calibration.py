"""Conformal calibration: the rows that are held out, and the threshold they give."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from skdigest._base.arrays import group_indices
from skdigest._base.splits import assign_folds, make_validation_mask
from skdigest._inputs import Schema
from skdigest.outlier._labeled_outliers import compute_median_and_iqr
from skdigest.outlier._model import ScoreComponents
from skdigest.outlier._normal_rows import NormalRows, select_rows
from skdigest.outlier._row_order import (
    estimate_decorrelation_lag,
    find_quantity_columns,
)

# Trades the precision of the threshold against the number of training rows.
CALIBRATION_FRACTION = 0.2
# With this many calibration scores below the threshold, the false-alarm rate has a
# relative error of 1/√200, or 7%; more would hardly reduce it.
MAX_CALIBRATION_ALARMS = 200
# More folds make each fold's model more like the final one, and cost a fit each.
N_FOLDS = 10
# The rows omitted on each side of a held-out block are at most this fraction.
MAX_GAP_FRACTION = 0.2
# Far above any ordinary score, so that every row with an unseen value is flagged.
UNSEEN_PENALTY = 1e8
# A row that violates a limit ranks below those too.
ERROR_PENALTY = 1e12
# Limits raise the false-alarm rate by at most this fraction, and usually by far less.
LIMIT_BUDGET_FRACTION = 0.25
# The penalty for a missing value, in distances from the highest score to the threshold.
# It flags any row, yet a gross error ranks lower.
MISSING_WEIGHT = 4
# The penalty for each unit of similarity to the labeled outliers, in interquartile
# ranges of the raw scores. Chosen on the design sets of outlier_known.
SIMILARITY_WEIGHT = 2.5


class CalibrationWarning(UserWarning):
    """There are too few rows to set a threshold for ``false_alarm_rate``."""


@dataclass(frozen=True)
class Calibration:
    """The threshold and the penalties. Each field becomes a fitted attribute."""

    offset: float
    calibration_scores: np.ndarray  # in ascending order
    departure_penalty: float  # for each unseen value
    missing_penalty: float  # for each missing value in a column that had none
    similarity_penalty: float


class Fold(NamedTuple):
    """Two disjoint masks over the normal rows."""

    training_mask: np.ndarray
    held_out_mask: np.ndarray


@dataclass(frozen=True)
class Calibrator:
    """Holds out normal rows, and sets the threshold from their scores."""

    false_alarm_rate: float
    shuffle_option: bool | str
    # The rows on each side of a held-out block that are correlated with it.
    gap: int = 0

    @property
    def shuffle(self) -> bool:
        """Whether rows are held out at random, and not in contiguous blocks."""
        return bool(self.shuffle_option) and not self.gap

    def adapt_to_order(
        self, codes: np.ndarray, schema: Schema, normal: NormalRows
    ) -> Self:
        """Return a calibrator that allows for serial correlation in a table's codes."""
        is_shuffled = self.shuffle_option and self.shuffle_option != "auto"
        if is_shuffled or normal.groups is not None:
            return self
        columns = find_quantity_columns(schema)
        gap = estimate_decorrelation_lag(normal.take_rows(codes), columns)
        return replace(self, gap=gap)

    @property
    def min_scores(self) -> int:
        """The smallest number of scores that can guarantee ``false_alarm_rate``."""
        return max(math.ceil(1 / self.false_alarm_rate - 1e-9) - 1, 1)

    @property
    def max_scores(self) -> int:
        """The number of scores at which ``MAX_CALIBRATION_ALARMS`` is reached."""
        return math.ceil(MAX_CALIBRATION_ALARMS / self.false_alarm_rate)

    @property
    def limit_budget(self) -> float:
        """The false-alarm rate that ``ErrorLimits`` may add, given the rows' order."""
        return LIMIT_BUDGET_FRACTION * self.false_alarm_rate / (1 + self.gap)

    def compute_threshold_rank(self, n_scores: int) -> int:
        """Return the threshold's rank among the scores, where the lowest has rank 1."""
        # A new normal row falls below the k-th lowest of n calibration scores with
        # probability k / (n + 1).
        return math.floor(self.false_alarm_rate * (n_scores + 1) + 1e-9)

    def make_calibration_mask(
        self,
        normal: NormalRows,
        rng: np.random.Generator,
        classes: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return a mask over the normal rows of those that will set the threshold."""
        # One row less than a multiple of 1 / rate makes the rate exact, not a bound.
        period = self.min_scores + 1
        n_periods = round(CALIBRATION_FRACTION * normal.size / period)
        if normal.groups is None:
            n_periods = min(n_periods, MAX_CALIBRATION_ALARMS)
        else:  # the rate applies to groups, so enough of them must be held out
            mean_group_size = normal.size / len(np.unique(normal.groups))
            n_periods = max(n_periods, math.ceil(mean_group_size))
        n_rows = np.clip(max(n_periods, 1) * period - 1, 1, normal.size // 2)

        mask = make_validation_mask(
            normal.size,
            n_rows / normal.size,
            rng,
            classes=classes,
            groups=normal.groups,
            duplicates=normal.duplicates,
            shuffle=self.shuffle,
        )
        if not mask.any():
            raise ValueError(
                f"None of the n_samples={normal.size} normal rows can be held out for "
                "calibration, as every class in y is too small. Pass more rows of "
                "each class, or y=None."
            )
        if normal.groups is not None:
            self.check_group_count(normal.groups[mask])
        return mask

    def make_folds(
        self, normal: NormalRows, rng: np.random.Generator, n_folds: int = N_FOLDS
    ) -> list[Fold]:
        """Return the folds that are to be scored, each by a model of its own."""
        classes = normal.class_indices
        folds = assign_folds(
            normal.size,
            n_folds,
            rng,
            classes=classes,
            groups=normal.groups,
            duplicates=normal.duplicates,
            shuffle=self.shuffle,
        )
        if normal.groups is None and not self.shuffle and classes.any():
            # If rows are sorted by class, a block would contain complete classes.
            for rows in group_indices(np.arange(len(classes)), classes):
                duplicates = select_rows(normal.duplicates, rows)
                folds[rows] = assign_folds(
                    len(rows), n_folds, rng, duplicates=duplicates, shuffle=False
                )

        scored_folds, fold_sizes = np.unique(folds, return_counts=True)
        if normal.groups is None and self.shuffle:
            # The folds are exchangeable, so those after enough alarms are skipped.
            preceding_rows = np.cumsum(fold_sizes) - fold_sizes
            preceding_alarms = preceding_rows * self.false_alarm_rate
            scored_folds = scored_folds[preceding_alarms < MAX_CALIBRATION_ALARMS]
        return [self._make_fold(folds == fold, classes) for fold in scored_folds]

    def _make_fold(self, held_out_mask: np.ndarray, classes: np.ndarray) -> Fold:
        """Train on the rows that lie more than ``gap`` from the held-out ones."""
        is_excluded = held_out_mask.copy()
        if self.gap:
            for rows in group_indices(np.arange(len(classes)), classes):
                gap = min(self.gap, int(MAX_GAP_FRACTION * len(rows)))
                is_excluded[rows] = maximum_filter1d(held_out_mask[rows], 2 * gap + 1)
        return Fold(
            ~held_out_mask if is_excluded.all() else ~is_excluded, held_out_mask
        )

    def calibrate_threshold(self, components: ScoreComponents) -> Calibration:
        """Return the penalties and the threshold for scores of held-out rows."""
        n_scores = components.n_rows
        rank = self.compute_threshold_rank(n_scores)
        _, score_iqr = compute_median_and_iqr(components.raw_scores)
        similarity_penalty = SIMILARITY_WEIGHT * score_iqr

        unseen_penalty = UNSEEN_PENALTY
        if np.count_nonzero(components.unseen_counts) >= max(rank, 1):
            # Normal rows have unseen values too, as in sparse data. Flagging them all
            # would exhaust the false alarms, so that no other outlier is flagged.
            probabilities = [self.false_alarm_rate, 0.5]
            low, median = np.quantile(components.raw_scores, probabilities)
            unseen_penalty = float(abs(median - low) or 1)

        if rank == 0:
            expected_rate = 1 / (n_scores + 1)
            self._emit_warning(
                f"held-out rows, but there are {n_scores}: expect a rate near "
                f"{expected_rate:.2g}"
            )
        scores = np.sort(components.apply_penalties(unseen_penalty, similarity_penalty))
        threshold_index = np.clip(rank - 1, 0, n_scores - 1)
        offset = float(_subtract_tolerance(scores)[threshold_index])
        highest_score = max(float(scores[-1]), 0)
        return Calibration(
            offset=offset,
            calibration_scores=scores,
            departure_penalty=unseen_penalty,
            missing_penalty=MISSING_WEIGHT * (highest_score - offset),
            similarity_penalty=similarity_penalty,
        )

    def check_group_count(self, calibration_groups: np.ndarray) -> None:
        """Warn if there are enough calibration rows, but in too few groups."""
        n_groups = len(np.unique(calibration_groups))
        if n_groups < self.min_scores <= len(calibration_groups):
            self._emit_warning(
                f"held-out groups to apply to new groups, but there are {n_groups}"
            )

    def _emit_warning(self, details: str) -> None:
        warnings.warn(
            f"false_alarm_rate={self.false_alarm_rate} needs {self.min_scores} "
            f"{details}. Pass more data or raise false_alarm_rate.",
            CalibrationWarning,
            stacklevel=5,
        )


def compute_p_values(scores: np.ndarray, calibration_scores: np.ndarray) -> np.ndarray:
    """Return conformal p-values, given calibration scores in ascending order."""
    thresholds = _subtract_tolerance(calibration_scores)
    n_lower = np.searchsorted(thresholds, scores, side="right")
    return (1 + n_lower) / (1 + len(thresholds))


def _subtract_tolerance(scores: np.ndarray) -> np.ndarray:
    """Lower scores by a rounding tolerance, so that a tie counts as normal."""
    tolerance = np.finfo(scores.dtype).eps ** 0.6
    return np.asarray(scores - tolerance * (np.abs(scores) + 1))
