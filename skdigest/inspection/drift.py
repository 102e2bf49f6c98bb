"""Find the columns in which a new batch differs from reference rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from skdigest._base.parameters import RealRange, check_parameters
from skdigest._base.results import Result
from skdigest._inputs import (
    EXCLUDED_KINDS,
    Table,
    compute_calendar_part,
    is_missing_marker,
)
from skdigest._stats.scaling import compute_robust_center_and_scale
from skdigest.inspection._columns import MAX_LEVELS
from skdigest.preprocessing.table_encoder import fit_encoder, get_schema, read_new_rows

# Dates are compared by their hour only if both batches span this many seconds.
MIN_DATE_SPAN = 23 * 3600
# The chi-squared test needs this expected count in each bin.
MIN_EXPECTED_COUNT = 5
N_QUANTILE_BINS = 5


@dataclass(frozen=True)
class DriftResult(Result):
    """How each column of a batch differs from the reference.

    Attributes
    ----------
    feature : ndarray
        The name of each column.
    drifted : ndarray of bool
        Whether the p-value is at most ``alpha`` and the index at least ``min_index``.
    p_value : ndarray
        Corrected for the number of columns by Holm's method.
    stability_index : ndarray
        The population stability index, minus its expectation without drift.
    shift : ndarray
        The median's change, in standard deviations of the reference; NaN for
        categories.
    missing_before, missing_now : ndarray
        The fractions of missing values.
    new_categories : ndarray
        The fraction of the batch with a category that is not in the reference.
    """

    feature: np.ndarray
    drifted: np.ndarray
    p_value: np.ndarray
    stability_index: np.ndarray
    shift: np.ndarray
    missing_before: np.ndarray
    missing_now: np.ndarray
    new_categories: np.ndarray


def feature_drift(
    reference: Any,
    new: Any,
    *,
    alpha: float = 0.05,
    min_index: float = 0.02,
    categorical_features: Any = None,
) -> DriftResult:
    """Test each column for a change in its values, missing values or categories.

    No model is needed. The tests take rows to be independent, and look at one column at
    a time. Dates are compared by their hour of the day, as new dates are always later.
    Identifiers, free text and dates that span less than a day are compared by their
    missing values alone.

    Parameters
    ----------
    reference, new : tables with the same columns
        The earlier rows, and the batch to compare with them.
    alpha : float, default=0.05
        The probability that any column is flagged when none has changed.
    min_index : float, default=0.02
        Smaller changes are not flagged, even if significant. An index of 0.02 is a
        shift of about 0.15 standard deviations, and 0.2 is customarily large.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, by name, position or mask.

    Returns
    -------
    DriftResult
        For each column, whether it has drifted, how far, and in what way.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import feature_drift
    >>> old, new = np.random.default_rng(0).lognormal(size=(2, 500, 3))
    >>> feature_drift(old, new / [1, 12, 1]).drifted.tolist()
    [False, True, False]
    """
    arguments = {"alpha": alpha, "min_index": min_index}
    constraints = {"alpha": RealRange(0, 1), "min_index": RealRange(0, brackets="[)")}
    check_parameters("feature_drift", arguments, constraints)
    reference_table = Table(reference)
    encoder, reference_codes = fit_encoder(
        reference_table, encoding="ordinal", categorical_features=categorical_features
    )
    new_table = read_new_rows(encoder, new)
    if not new_table.n_rows:
        raise ValueError("new is empty: it has 0 rows.")
    schema = get_schema(encoder)
    new_codes = schema.encode_table(new_table)

    comparisons = []
    for j, kind in enumerate(schema.kinds):
        reference_values = reference_codes[:, j]
        new_values = new_codes[:, j]
        levels = schema.categories[j]
        if kind in EXCLUDED_KINDS:
            reference_values = _encode_missingness(reference_table, j)
            new_values = _encode_missingness(new_table, j)
            levels = None
        elif kind == "date":
            zone = schema.formats[j]["zone"]
            reference_values, new_values = _to_hours(reference_values, new_values, zone)
        comparisons.append(_compare_column(reference_values, new_values, levels))

    # Each field becomes an array of shape (n_columns,).
    columns = ColumnDrift(*np.array(comparisons, float).T)
    p_values = _apply_holm_correction(columns.p_value)
    return DriftResult(
        feature=np.array([*map(str, reference_table.labels)], object),
        drifted=(p_values <= alpha) & (columns.stability_index >= min_index),
        p_value=p_values,
        stability_index=columns.stability_index,
        shift=columns.shift,
        missing_before=columns.missing_before,
        missing_now=columns.missing_now,
        new_categories=columns.new_categories,
    )


class ColumnDrift(NamedTuple):
    """The statistics of ``DriftResult``, before Holm's correction."""

    p_value: Any
    stability_index: Any
    shift: Any
    missing_before: Any
    missing_now: Any
    new_categories: Any


def _encode_missingness(table: Table, column: int) -> np.ndarray:
    """Return NaN for each missing value of a column, and 0 for any other."""
    distinct_values, value_indices = table.factorize_column(column)
    is_missing = [is_missing_marker(value) for value in distinct_values]
    return np.where(is_missing, np.nan, 0)[value_indices]


def _to_hours(
    reference: np.ndarray, new: np.ndarray, zone: str | None
) -> list[np.ndarray]:
    """Return both batches' hours of the day, or zeros if either spans under a day."""
    batches = (reference, new)
    spans = [np.fmax.reduce(dates) - np.fmin.reduce(dates) for dates in batches]
    hours = [compute_calendar_part(dates, zone, "hour") for dates in batches]
    if all(span >= MIN_DATE_SPAN for span in spans):
        return hours
    return [0 * values for values in hours]  # NaN stays NaN


def _compare_column(
    reference: np.ndarray, new: np.ndarray, levels: list[str] | None
) -> ColumnDrift:
    """Compare two batches of codes; ``levels`` is None for a numeric column."""
    if levels is None and (_is_float32_data(reference) or _is_float32_data(new)):
        # Rounding to float32 is no drift.
        reference = _round_to_float32(reference)
        new = _round_to_float32(new)
    reference_observed = reference[~np.isnan(reference)]
    new_observed = new[~np.isnan(new)]
    n_reference_missing = len(reference) - len(reference_observed)
    n_new_missing = len(new) - len(new_observed)
    p_values = [
        _run_fisher_test(n_reference_missing, len(reference), n_new_missing, len(new))
    ]

    shift = np.nan
    unseen_fraction = np.nan
    if levels is not None:
        bins = _assign_category_bins(reference, new, len(levels))
        is_unseen = new == len(levels)
        unseen_fraction = np.mean(is_unseen)
        # Levels with one reference row estimate the rate of new levels without drift.
        level_counts = np.bincount(reference_observed.astype(int), minlength=1)
        n_singletons = np.sum(level_counts == 1)
        p_values.append(
            _run_fisher_test(
                n_singletons, len(reference), is_unseen.sum(), len(new), "less"
            )
        )
    else:
        bins = _assign_quantile_bins(reference, new)
        if len(reference_observed) and len(new_observed):
            center, scale = compute_robust_center_and_scale(reference_observed)
            if scale:
                shift = (np.median(new_observed) - center) / scale
            test = stats.ks_2samp(reference_observed, new_observed, method="asymp")
            p_values.append(test.pvalue)

    n_bins = max(indices.max() for indices in bins) + 1
    counts = np.array([np.bincount(indices, minlength=n_bins) for indices in bins])
    counts = counts[:, counts.any(axis=0)]  # (2, n_non_empty_bins)
    p_values.append(_run_chi_squared_test(counts))
    return ColumnDrift(
        p_value=min(len(p_values) * np.nanmin(p_values), 1),  # Bonferroni
        stability_index=_compute_stability_index(counts),
        shift=shift,
        missing_before=n_reference_missing / len(reference),
        missing_now=n_new_missing / len(new),
        new_categories=unseen_fraction,
    )


def _round_to_float32(values: np.ndarray) -> np.ndarray:
    return values.clip(-1e38, 1e38).astype(np.float32).astype(float)


def _is_float32_data(values: np.ndarray) -> bool:
    """Return whether all values are exact in float32, and some are not integers."""
    is_exact = np.array_equal(_round_to_float32(values), values, equal_nan=True)
    return is_exact and bool((values % 1 > 0).any())


def _assign_category_bins(
    reference: np.ndarray, new: np.ndarray, n_levels: int
) -> list[np.ndarray]:
    """Return both batches' bins: one per frequent level, then others, then NaN."""
    # The code n_levels is an unseen level, and n_levels + 1 a missing value.
    codes = [
        np.nan_to_num(values, nan=n_levels + 1).astype(int)
        for values in (reference, new)
    ]
    # Levels are ranked in both batches together, as ranking them in the reference
    # alone would bias the comparison.
    level_counts = np.bincount(np.concatenate(codes), minlength=n_levels)[:n_levels]
    ranks = np.argsort(np.argsort(-level_counts, kind="stable"))
    bin_of_code = np.append(ranks.clip(max=MAX_LEVELS), [MAX_LEVELS, MAX_LEVELS + 1])
    return [bin_of_code[batch_codes] for batch_codes in codes]


def _assign_quantile_bins(reference: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """Return both batches' bins, by the reference's quantiles; the last is for NaN."""
    observed = reference[~np.isnan(reference)]
    samples = []
    if len(observed):
        # The quantiles without the mode resolve the other values of a sparse column.
        distinct_values, counts = np.unique(observed, return_counts=True)
        mode = distinct_values[counts.argmax()]
        samples = [observed, observed[observed != mode]]
    probabilities = np.linspace(0, 1, N_QUANTILE_BINS + 1)
    quantiles = [
        np.quantile(sample, probabilities, method="lower")
        for sample in samples
        if len(sample)
    ]
    # Each quantile is a bin of its own, as it may be a frequent value.
    edges = np.union1d(quantiles, np.nextafter(quantiles, np.inf))
    return [
        np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values, "right"))
        for values in (reference, new)
    ]


def _compute_stability_index(counts: np.ndarray) -> float:
    """Return the index for counts of shape (2, n_bins), minus its null expectation."""
    n_reference, n_new = counts.sum(axis=1)
    smoothing = 0.5 / min(n_reference, n_new)
    reference, new = counts / counts.sum(axis=1, keepdims=True) + smoothing
    index = np.sum((reference - new) * np.log(reference / new))
    null_expectation = (counts.shape[1] - 1) * (1 / n_reference + 1 / n_new)
    return float(max(index - null_expectation, 0))


def _run_fisher_test(
    reference_count: Any,
    n_reference: int,
    new_count: Any,
    n_new: int,
    alternative: str = "two-sided",
) -> float:
    """Return the p-value of Fisher's exact test for two proportions."""
    if reference_count == 0 and new_count == 0:
        return 1.0
    table = [
        [reference_count, n_reference - reference_count],
        [new_count, n_new - new_count],
    ]
    return float(stats.fisher_exact(table, alternative).pvalue)


def _run_chi_squared_test(counts: np.ndarray) -> float:
    """Return the p-value for counts of shape (2, n_bins), with small bins pooled."""
    smaller_batch_size = counts.sum(axis=1).min()

    def find_large_bins(table: np.ndarray) -> np.ndarray:
        expected_counts = table.sum(axis=0) * smaller_batch_size / counts.sum()
        return np.asarray(expected_counts >= MIN_EXPECTED_COUNT)

    is_large = find_large_bins(counts)
    pooled = np.column_stack([counts[:, is_large], counts[:, ~is_large].sum(axis=1)])
    pooled = pooled[:, find_large_bins(pooled)]
    if pooled.shape[1] < 2 or not pooled.sum(axis=1).all():
        return 1.0
    return float(stats.chi2_contingency(pooled).pvalue)


def _apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    multipliers = np.arange(len(order), 0, -1)
    corrected = np.maximum.accumulate(p_values[order] * multipliers).clip(max=1)
    return np.asarray(corrected[np.argsort(order)])
