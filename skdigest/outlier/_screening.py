"""Screen a training table for unlabeled anomalies, before any model is fitted."""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from skdigest._inputs import (
    EXCLUDED_KINDS,
    NUMBER_KINDS,
    LevelOptions,
    Schema,
    Table,
    fit_schema,
)
from skdigest.outlier._calibration import CALIBRATION_FRACTION, Calibrator
from skdigest.outlier._normal_rows import NormalRows
from skdigest.outlier._row_order import find_counters, find_quantity_columns
from skdigest.outlier._trimming import find_gaussian_inliers

# Extreme outliers are excluded from calibration if the probability that one of them
# sets ``offset_`` exceeds this.
MAX_EXTREME_THRESHOLD_PROBABILITY = 0.02


class Screening(NamedTuple):
    """The remaining normal rows with their duplicates, and two masks over all rows."""

    normal: NormalRows
    inlier_mask: np.ndarray  # consistent with a robust Gaussian of their class
    extreme_mask: np.ndarray


class ColumnScreening(NamedTuple):
    """The columns that count rows, and a mask of those that are never missing."""

    counters: np.ndarray
    never_missing: np.ndarray


def screen_table(
    table: Table,
    normal: NormalRows,
    categorical_features: Any,
    calibrator: Calibrator,
    is_sample: bool = False,
) -> tuple[Screening, ColumnScreening]:
    """Return the screening of the rows, and that of the columns."""
    schema, codes = fit_schema(table, categorical_features, slice(None), LevelOptions())
    is_used = ~np.isin(schema.kinds, EXCLUDED_KINDS)
    numbers = np.flatnonzero(np.isin(schema.kinds, NUMBER_KINDS))
    counters = find_counters(normal.take_rows(codes), numbers, is_sample)
    if len(counters) == is_used.sum():  # nothing else is left to judge rows by
        counters = counters[:0]
    if len(counters):
        is_used[counters] = False
        codes = codes.copy()
        codes[:, counters] = 0

    missing_counts = np.isnan(codes).sum(axis=0, where=normal.mask[:, None])
    never_missing = (missing_counts == 0) & is_used
    # If several columns miss exactly one value, the others are expected to miss some.
    if np.count_nonzero((missing_counts == 1) & is_used) > 1:
        never_missing[:] = False
    screening = screen_codes(codes, schema, normal, calibrator)
    return screening, ColumnScreening(counters, never_missing)


def screen_codes(
    codes: np.ndarray, schema: Schema, normal: NormalRows, calibrator: Calibrator
) -> Screening:
    """Find inliers and extreme outliers in the numeric columns, except for dates."""
    columns = find_quantity_columns(schema)
    numeric = codes if len(columns) == codes.shape[1] else codes[:, columns]
    is_inlier, is_extreme = find_gaussian_inliers(
        normal.take_rows(numeric), normal.class_indices
    )
    inlier_mask = normal.expand_mask(is_inlier)
    extreme_mask = normal.expand_mask(is_extreme)

    n_scores = max(round(CALIBRATION_FRACTION * normal.size), calibrator.min_scores)
    rank = calibrator.compute_threshold_rank(n_scores)
    probability = binom.sf(rank - 1, n_scores, is_extreme.mean())
    if probability > MAX_EXTREME_THRESHOLD_PROBABILITY:
        normal = normal.select_subset(~is_extreme)
    return Screening(normal.find_duplicates(codes), inlier_mask, extreme_mask)
