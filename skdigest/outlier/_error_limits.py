"""Limits on a table's columns and on their linear relations, which catch plain errors.

A distance can miss such an error, as other columns dilute it or set the threshold.
"""

from dataclasses import asdict, dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np

from skdigest._base.process_settings import use_one_blas_thread
from skdigest._inputs import Schema
from skdigest._stats.extremes import (
    MAX_EXTREME_FRACTION,
    MAX_ISOLATED_FRACTION,
    MIN_TAIL_FACTOR,
    MIN_VALUES,
    compute_column_bounds,
    compute_limits,
    compute_resolution,
    compute_tail_factors,
    find_extreme_rows,
)
from skdigest._stats.subsampling import subsample_rows
from skdigest.outlier._row_order import find_quantity_columns

# Time bounds.
MAX_ROWS = 20_000
MAX_RELATION_COLUMNS = 200
MAX_RELATIONS = 16
MAX_DATE_COLUMNS = 12
# A relation leaves at most this fraction of a column's variance unexplained.
MAX_RESIDUAL_VARIANCE = 0.1
MIN_ROWS_PER_COLUMN = 10
# Two columns whose residuals correlate more than this have the same relation.
MAX_RESIDUAL_CORRELATION = 0.99
# As a fraction of the range.
TIGHT_MARGIN = 0.1
# A column with more missing values than the first fraction enters relations only if
# enough complete rows remain, and one with more than the second never does.
LOW_MISSING_FRACTION = 0.1
MAX_MISSING_FRACTION = 0.5
# Reweighted least squares approximates a fit of least absolute deviations.
N_REWEIGHTING_STEPS = 8
# Regularises the correlations of columns that have an exact relation.
MIN_RESIDUAL_VARIANCE = 1e-10
# A residual that this fraction of the exceptions share, such as a fee, is normal.
MIN_MODE_FRACTION = 0.25
# The relative difference between the coefficients of a total and of its parts.
MAX_PART_WEIGHT_ERROR = 0.1
# With this many zeros and no negative value, zero is a column's lower bound.
MIN_ZEROS = 3
# The fraction of the alarm budget for the lower limits of positive, skewed columns.
FLOOR_BUDGET_FRACTION = 0.25
MIN_TAIL_VALUES = 10
# A column is skewed if its maximum is this many times as far from the median as its
# minimum is.
MIN_SKEW_RATIO = 2
# The relative error of values that were stored as float32.
ROUNDING_ERROR = 1e-6


@dataclass(frozen=True)
class ErrorLimits:
    """Limits on quantities: first each column, then each linear relation of columns."""

    coefficients: np.ndarray  # (n_relations, n_columns)
    candidates: np.ndarray  # a mask of that shape: the columns that may be in error
    bounds: np.ndarray  # (2, n_quantities): the range in training, without errors
    limits: np.ndarray  # (2, n_quantities)

    @classmethod
    def make_unlimited(cls, n_columns: int) -> Self:
        """Return limits that no row violates."""
        coefficients = np.zeros((0, n_columns))
        limits = np.tile([[-np.inf], [np.inf]], n_columns)
        return cls(coefficients, coefficients > 0, np.zeros_like(limits), limits)

    @classmethod
    def fit(cls, codes: np.ndarray, schema: Schema, alarm_budget: float = 0) -> Self:
        """Fit on training rows, a few of which may have errors.

        ``alarm_budget`` is the false-alarm rate that limits may cost, if rows are
        independent. If it suffices, a relation's limits lie just outside its range.
        """
        codes = subsample_rows(codes, MAX_ROWS)
        dates = [j for j, kind in enumerate(schema.kinds) if kind == "date"]
        numbers = find_quantity_columns(schema)
        result = cls.make_unlimited(codes.shape[1])
        floor_budget = FLOOR_BUDGET_FRACTION * alarm_budget / max(len(numbers), 1)
        for j in numbers:
            column = codes[:, j]
            result.bounds[:, j], result.limits[:, j] = _fit_column(column, floor_budget)

        codes = codes[~result.find_violations(codes).any(axis=1)]
        relations = _find_relations(codes, numbers)
        # A new row lies outside the range of n others with a probability of 2 / n.
        has_tight_limits = 2 * len(relations) <= alarm_budget * len(codes)
        magnitudes = np.abs(result.bounds).max(axis=0)
        for coefficients in relations:
            tolerance = ROUNDING_ERROR * magnitudes @ np.abs(coefficients)
            fitted = _fit_relation(codes, coefficients, tolerance)
            if fitted is None:
                continue
            bounds, limits = fitted
            if has_tight_limits:
                limits = bounds + TIGHT_MARGIN * (bounds - bounds[::-1])
            candidates = coefficients != 0
            result = result._add_relation(coefficients, candidates, bounds, limits)
        for start, end in permutations(dates[:MAX_DATE_COLUMNS], 2):
            result = result._add_date_order(codes, start, end)
        return result

    def to_state(self) -> dict[str, np.ndarray]:
        """Return the arrays by name."""
        return asdict(self)

    def find_violations(self, codes: np.ndarray) -> np.ndarray:
        """Mask the quantities outside their limits; shape (n_samples, n_quantities)."""
        values = self._compute_quantities(codes)
        return np.asarray((values < self.limits[0]) | (values > self.limits[1]))

    def attribute_errors(
        self, codes: np.ndarray, contributions: np.ndarray
    ) -> np.ndarray:
        """Return each column's fraction of a row's error; zeros if it has none.

        A value outside its own limits explains the relations that it violates. Failing
        that, the error lies in the candidate with the largest of ``contributions``. The
        parts of a sum are candidates only if one of them exceeds the total.
        """
        is_error, is_violated = np.hsplit(self.find_violations(codes), [codes.shape[1]])
        is_candidate = np.zeros_like(is_error)
        for index in np.flatnonzero(is_violated.any(axis=0)):
            candidates = self._find_candidates(codes, int(index))
            is_candidate |= is_violated[:, [index]] & candidates
        rows = np.flatnonzero(is_candidate.any(axis=1) & ~is_error.any(axis=1))
        columns = np.where(is_candidate, contributions, -np.inf)[rows].argmax(axis=1)
        is_error[rows, columns] = True
        return np.asarray(is_error / is_error.sum(axis=1, keepdims=True).clip(1))

    def include_rows(self, codes: np.ndarray) -> Self:
        """Return limits that have grown with the range, to include normal rows."""
        if not len(codes):
            return self
        new_bounds, _ = compute_column_bounds(self._compute_quantities(codes))
        low = np.fmin(self.bounds[0], new_bounds[0])
        high = np.fmax(self.bounds[1], new_bounds[1])
        bounds = np.array([low, high])
        with np.errstate(all="ignore"):
            growth = np.fmax((high - low) / np.diff(self.bounds, axis=0), 1)
            limits = bounds + (self.limits - self.bounds) * growth
            floors = np.nan_to_num(self.limits[0] * low / self.bounds[0])
        # A limit that rejects negative values remains, until one of them is normal.
        tolerances = ROUNDING_ERROR * np.abs(self.bounds[1])
        has_floor = (self.limits[0] >= -tolerances) & (low >= 0)
        floors = np.minimum(floors, self.limits[0])
        limits[0, has_floor] = np.maximum(limits[0], floors)[has_floor]
        return replace(self, bounds=bounds, limits=limits)

    def _find_candidates(self, codes: np.ndarray, index: int) -> np.ndarray:
        """Mask the candidates of relation ``index``; it broadcasts to ``codes``."""
        terms = np.flatnonzero(self.coefficients[index])
        weights = self.coefficients[index, terms]
        ratios = weights / weights[:, None]
        is_part = np.abs(ratios + 1) <= MAX_PART_WEIGHT_ERROR
        is_similar = np.abs(ratios - 1) <= MAX_PART_WEIGHT_ERROR
        is_total = (is_part.sum(axis=1) >= 2) & (is_similar.sum(axis=1) == 1)
        candidates = np.asarray(self.candidates[index])
        if is_total.sum() != 1:
            return candidates
        total = terms[is_total]
        parts = terms[is_part[is_total][0]]
        has_large_part = (codes[:, parts] > codes[:, total]).any(axis=1, keepdims=True)
        return np.where(has_large_part, candidates, np.arange(len(candidates)) == total)

    def _compute_quantities(self, codes: np.ndarray) -> np.ndarray:
        if not len(self.coefficients):
            return codes
        return np.hstack([codes, _apply_relations(codes, self.coefficients)])

    def _add_date_order(self, codes: np.ndarray, start: int, end: int) -> Self:
        """Limit the duration between two dates, if they have one order in training."""
        dates = codes[:, [start, end]]
        dates = dates[~np.isnan(dates).any(axis=1)]
        if len(dates) < MIN_VALUES:
            return self
        durations = dates[:, 1] - dates[:, 0]
        min_date_range = np.ptp(dates, axis=0).min()
        is_ordered = np.mean(durations < 0) <= MAX_ISOLATED_FRACTION
        if not (is_ordered and min_date_range > 0 and durations.max() > 0):
            return self

        bounds, limits = _fit_quantity(durations[durations >= 0])
        limits[0] = max(limits[0], 0)
        if bounds[1] - bounds[0] > min_date_range / 2:
            limits[1] = np.inf  # such as an account's age, which grows over time
        coefficients = np.zeros(codes.shape[1])
        coefficients[[start, end]] = [-1, 1]
        return self._add_relation(coefficients, coefficients > 0, bounds, limits)

    def _add_relation(
        self,
        coefficients: np.ndarray,
        candidates: np.ndarray,
        bounds: np.ndarray,
        limits: np.ndarray,
    ) -> Self:
        return replace(
            self,
            coefficients=np.vstack([self.coefficients, coefficients]),
            candidates=np.vstack([self.candidates, candidates]),
            bounds=np.column_stack([self.bounds, bounds]),
            limits=np.column_stack([self.limits, limits]),
        )


def _fit_quantity(
    values: np.ndarray, tolerance: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the values that are not extreme, and their limits."""
    ordered = np.sort(values[~np.isnan(values)])
    margins = np.array([-tolerance, tolerance])
    if not len(ordered):
        return margins, np.array([-np.inf, np.inf])
    limits = compute_limits(ordered)
    inliers = ordered[(limits[0] <= ordered) & (ordered <= limits[1])]
    if tolerance and len(ordered) >= MIN_VALUES:
        # The residuals of an exact identity may be constant, and so have no tails.
        is_constant = inliers[0] == inliers[-1]
        limits = np.where(np.isinf(limits) & is_constant, inliers[0], limits)
    return inliers[[0, -1]] + margins, limits + margins


def _fit_relation(
    codes: np.ndarray, coefficients: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a relation's bounds and limits; None if too many rows violate them."""
    values = _apply_relations(codes, coefficients[None])[:, 0]
    bounds, limits = _fit_quantity(values, tolerance)
    exceptions = np.sort(values[(values < limits[0]) | (values > limits[1])])
    if len(exceptions) <= max(MAX_ISOLATED_FRACTION * len(values), 1):
        return bounds, limits

    # Sparse columns satisfy any relation in most rows, which are therefore no evidence.
    terms = codes[np.ix_(~np.isnan(values), coefficients != 0)]
    n_varying_terms = np.count_nonzero(terms != np.median(terms, axis=0), axis=1)
    if len(exceptions) > MAX_EXTREME_FRACTION * np.sum(n_varying_terms >= 2):
        return None

    width = bounds[1] - bounds[0]
    starts = exceptions.searchsorted(exceptions - width)
    counts = exceptions.searchsorted(exceptions + width, "right") - starts
    modes = exceptions[counts >= max(MIN_MODE_FRACTION * len(exceptions), 2)]
    if len(modes):
        bounds = np.array([min(bounds[0], modes[0]), max(bounds[1], modes[-1])])
        limits = bounds + (MIN_TAIL_FACTOR - 1) * (bounds - bounds[::-1])
    return bounds, limits


def _fit_column(
    values: np.ndarray, floor_budget: float
) -> tuple[np.ndarray, np.ndarray]:
    """Like ``_fit_quantity``; a column that zero bounds gets a higher lower limit.

    That limit may add ``floor_budget`` to the false-alarm rate.
    """
    bounds, limits = _fit_quantity(values)
    low, high = bounds
    if low < 0 or not np.isfinite(limits[1]):
        return bounds, limits
    inliers = np.sort(values[(low <= values) & (values <= high)])
    median = inliers[len(inliers) // 2]
    is_skewed = high - median > MIN_SKEW_RATIO * (median - low)
    if is_skewed or np.count_nonzero(inliers == 0) >= MIN_ZEROS:
        smallest = low - compute_resolution(inliers)
        floor = -ROUNDING_ERROR * high
        if smallest > 0:
            floor = smallest / compute_tail_factors(median / smallest, len(inliers))
        if smallest > 0 and floor_budget > 0:
            quantile = _extrapolate_lower_tail(inliers, floor_budget)
            floor = max(floor, min(quantile, smallest / MIN_TAIL_FACTOR))
        limits[0] = max(limits[0], floor)
    return bounds, limits


def _extrapolate_lower_tail(ordered: np.ndarray, probability: float) -> float:
    """Return the quantile at ``probability`` of sorted, positive values.

    The tail is a power law with Hill's exponent, allowing for that estimate's error.
    """
    tail_size = max(int(MAX_EXTREME_FRACTION * len(ordered)), MIN_TAIL_VALUES)
    logs = np.log(ordered[: tail_size + 1])
    total_excess = np.sum(logs[-1] - logs)
    probability_ratio = tail_size / len(ordered) / probability
    distance = total_excess * (probability_ratio ** (1 / tail_size) - 1)
    return float(np.exp(logs[-1] - distance))


def _apply_relations(codes: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return shape (n_samples, n_relations), with NaN if a term is missing."""
    is_missing = np.isnan(codes)
    with np.errstate(over="ignore", invalid="ignore"):
        if not is_missing.any():
            return np.asarray(codes @ coefficients.T)
        values = np.where(is_missing, 0, codes) @ coefficients.T
    return np.where(is_missing @ np.abs(coefficients.T) > 0, np.nan, values)


def _find_usable_columns(is_missing: np.ndarray) -> np.ndarray:
    """Mask the columns that together leave enough complete rows for relations."""
    fractions = is_missing.mean(axis=0)
    is_usable = fractions <= LOW_MISSING_FRACTION
    is_complete = ~is_missing[:, is_usable].any(axis=1)
    candidates = np.flatnonzero(~is_usable & (fractions <= MAX_MISSING_FRACTION))
    for j in candidates[fractions[candidates].argsort(kind="stable")]:
        is_remaining = is_complete & ~is_missing[:, j]
        max_columns = min(
            is_remaining.sum() / MIN_ROWS_PER_COLUMN, MAX_RELATION_COLUMNS
        )
        if is_usable.sum() + 1 <= max_columns:
            is_usable[j] = True
            is_complete = is_remaining
    return np.asarray(is_usable)


@use_one_blas_thread()
def _find_relations(codes: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """Return the coefficients of each nearly constant weighted sum of ``columns``."""
    if not len(codes):
        return []
    columns = columns[_find_usable_columns(np.isnan(codes[:, columns]))]
    rows = codes[:, columns]
    rows = rows[~np.isnan(rows).any(axis=1)]
    max_columns = min(len(rows) / MIN_ROWS_PER_COLUMN, MAX_RELATION_COLUMNS)
    if not 2 <= len(columns) <= max_columns:
        return []

    ranges = np.ptp(rows, axis=0)
    columns = columns[ranges > 0]
    rows = (rows - rows[0])[:, ranges > 0] / ranges[ranges > 0]
    scales = rows.std(axis=0)
    rows = (rows - rows.mean(axis=0)) / scales
    scales *= ranges[ranges > 0]
    ridge = MIN_RESIDUAL_VARIANCE * np.eye(len(columns))
    correlation = rows.T @ rows / len(rows) + ridge

    precision = np.linalg.inv(correlation)
    residual_variances = 1 / precision.diagonal()
    residual_scales = np.sqrt(residual_variances)
    residual_correlations = precision * np.outer(residual_scales, residual_scales)

    # Indicators of categories add up, except for a rare category, which is no error.
    is_binary = ((rows == rows.min(axis=0)) | (rows == rows.max(axis=0))).all(axis=0)
    is_candidate = (residual_variances <= MAX_RESIDUAL_VARIANCE) & ~is_binary
    relations: list[np.ndarray] = []
    while is_candidate.any() and len(relations) < MAX_RELATIONS:
        target = int(np.where(is_candidate, residual_variances, np.inf).argmin())
        is_candidate &= np.abs(residual_correlations[target]) < MAX_RESIDUAL_CORRELATION
        # Without negligible terms, a missing value disables few relations.
        weights = precision[target] * residual_variances[target]
        is_term = weights**2 > residual_variances[target] / len(columns)
        is_term[target] = False
        coefficients, is_extreme, _ = _fit_regression(rows, target, is_term)
        if is_extreme.mean() > MAX_ISOLATED_FRACTION:
            # Wrong rows inflate the residual variance, which may hide a small term.
            is_other = np.arange(len(columns)) != target
            weights, _, variance = _fit_regression(rows, target, is_other)
            is_term = is_other & (weights**2 > variance / len(columns))
            coefficients, _, _ = _fit_regression(rows, target, is_term)
        relation = np.zeros(codes.shape[1])
        relation[columns] = coefficients / scales
        relations.append(relation)
    return relations


def _fit_regression(
    rows: np.ndarray, target: int, is_term: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Regress a column on others, by least squares without the extreme residuals.

    Return the relation's coefficients, a mask of those rows, and the residual variance.
    """
    design = np.column_stack([rows[:, is_term], np.ones(len(rows))])
    values = rows[:, target]

    def solve_weighted(weights: np.ndarray) -> np.ndarray:
        weighted = design.T * weights
        return np.asarray(np.linalg.lstsq(weighted @ design, weighted @ values)[0])

    # Wrong rows bias least squares, whose residuals may then hide them.
    residuals = np.ones(len(rows))
    for _ in range(N_REWEIGHTING_STEPS):
        weights = 1 / np.maximum(np.abs(residuals), ROUNDING_ERROR)
        residuals = values - design @ solve_weighted(weights)
    # A ramp stands in for rounding errors, which have ties and irregular tails.
    residuals += ROUNDING_ERROR * np.linspace(-1, 1, len(rows))
    is_extreme = find_extreme_rows(residuals[:, None], np.zeros(1, int))
    solution = solve_weighted(~is_extreme)

    coefficients = np.zeros(rows.shape[1])
    coefficients[target] = 1
    coefficients[is_term] = -solution[:-1]
    variance = np.var((values - design @ solution)[~is_extreme])
    return coefficients, is_extreme, float(variance + MIN_RESIDUAL_VARIANCE)
