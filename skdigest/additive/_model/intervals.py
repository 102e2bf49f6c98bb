"""Conformal prediction intervals from held-out residuals, scaled to the local error.

The local scale is a product of a few tables, each over one feature or over the
prediction. Two quantiles of the ratios of residual to scale set the two bounds.
"""

from typing import NamedTuple, TypedDict

import numpy as np

from skdigest._stats.subsampling import subsample_rows
from skdigest.additive._binning import bin_values
from skdigest.additive._losses import apply_inverse_link
from skdigest.additive._model.metrics import ScoredRows

MAX_TABLES = 8
MAX_BINS = 12
MIN_ROWS_PER_BIN = 40
# A table must explain this many standard deviations more than noise would.
MIN_Z_SCORE = 5
# These bound the time, and the size of a saved model.
MAX_ROWS = 20_000
MAX_EDGE_SAMPLE_SIZE = 2000
MAX_RATIOS = 2000
# The feature index of a table over the prediction.
PREDICTION = -1


class ScaleTable(TypedDict):
    """A factor of the local scale for each bin of one feature."""

    feature: int
    edges: np.ndarray
    factors: np.ndarray


class ConformalIntervals(TypedDict):
    """The tables of the local scale, and the ratios of residual to scale.

    ``ratios`` is the upper half of those, and ``lower_ratios`` the negated lower half;
    both ascend. If ``is_logarithmic``, a residual is log(y / prediction).
    """

    tables: list[ScaleTable]
    ratios: np.ndarray
    lower_ratios: np.ndarray
    is_logarithmic: bool


class _TableFit(NamedTuple):
    z_score: float
    factors: np.ndarray


def fit_intervals(
    rows: ScoredRows, link: str, features: list[int]
) -> ConformalIntervals:
    """Fit the local scale on ``features``, and keep quantiles of the ratios."""
    is_logarithmic = bool(link == "log" and rows.y.min() > 0)
    rows = ScoredRows(*(subsample_rows(array, MAX_ROWS) for array in rows))
    residuals = compute_residuals(rows, link, is_logarithmic)
    columns = {feature: rows.codes[:, feature] for feature in sorted(features)}
    columns[PREDICTION] = apply_inverse_link(link, rows.raw_scores)
    tables, ratios = _fit_scale_tables(columns, np.abs(residuals))
    quantiles = compute_weighted_quantiles(np.sign(residuals) * ratios, rows.weights)
    n_ratios = len(quantiles) // 2
    return {
        "tables": tables,
        "ratios": quantiles[len(quantiles) - n_ratios :],
        "lower_ratios": -quantiles[:n_ratios][::-1],
        "is_logarithmic": is_logarithmic,
    }


def compute_residuals(rows: ScoredRows, link: str, is_logarithmic: bool) -> np.ndarray:
    """Return y minus its prediction, or the logarithm of their ratio."""
    if is_logarithmic:
        return np.asarray(np.log(rows.y) - rows.raw_scores)
    return np.asarray(rows.y - apply_inverse_link(link, rows.raw_scores))


def compute_scales(
    intervals: ConformalIntervals, codes: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    """Return each row's local scale."""
    scales = np.ones(len(codes))
    for table in intervals["tables"]:
        feature = table["feature"]
        values = predictions if feature == PREDICTION else codes[:, feature]
        scales *= table["factors"][bin_values(values.copy(), table["edges"])]
    return scales


def compute_bounds(
    intervals: ConformalIntervals,
    codes: np.ndarray,
    predictions: np.ndarray,
    coverage: float,
    factors: np.ndarray | float = 1,
) -> np.ndarray:
    """Return each row's lower and upper bound, shape (n_samples, 2).

    ``factors`` multiply the local scale.
    """
    n_ratios = len(intervals["ratios"])
    rank = int(np.ceil(coverage * (n_ratios + 1) - 1e-9))
    if rank > n_ratios:
        raise ValueError(
            f"coverage={coverage} needs more than the {n_ratios:,} held-out errors "
            f"that the model has on each side. The maximum is "
            f"{n_ratios / (n_ratios + 1):.4f}; lower coverage, or recalibrate on more "
            "rows."
        )
    scales = factors * compute_scales(intervals, codes, predictions)
    index = max(rank, 1) - 1
    ratios = [-intervals["lower_ratios"][index], intervals["ratios"][index]]
    residuals = np.outer(scales, ratios)
    if intervals["is_logarithmic"]:
        return np.asarray(predictions[:, None] * np.exp(residuals))
    return np.asarray(predictions[:, None] + residuals)


def _fit_scale_tables(
    columns: dict[int, np.ndarray], residuals: np.ndarray
) -> tuple[list[ScaleTable], np.ndarray]:
    """Add tables greedily; return them, and the residuals divided by their product."""
    n_bins = min(MAX_BINS, len(residuals) // MIN_ROWS_PER_BIN)
    if n_bins <= 1 or not residuals.any():
        return [], residuals
    edges = {}
    bins = {}
    for feature, values in columns.items():
        edges[feature] = _compute_quantile_edges(values, n_bins)
        bins[feature] = bin_values(values.copy(), edges[feature]).astype(np.intp)

    tables: list[ScaleTable] = []
    ratios = residuals
    for _ in range(MAX_TABLES):
        # Squares follow the tail that sets the width; clipping bounds the influence of
        # outliers.
        squares = ratios.clip(max=np.quantile(ratios, 0.98) or np.inf) ** 2
        squares /= squares.mean()
        fits = {
            feature: _fit_table(feature_bins, len(edges[feature]) + 2, squares)
            for feature, feature_bins in bins.items()
        }
        if not tables and fits[PREDICTION].z_score > 1:
            # Coverage should hold at every level of the prediction, so it goes first.
            best = PREDICTION
        else:
            best = max(fits, key=lambda feature: fits[feature].z_score)
            if fits[best].z_score < MIN_Z_SCORE:
                break
        factors = fits[best].factors
        tables.append({"feature": best, "edges": edges[best], "factors": factors})
        ratios = ratios / factors[bins[best]]
        if len(tables) == 1:  # a feature that explained nothing is not tested again
            bins = {
                feature: feature_bins
                for feature, feature_bins in bins.items()
                if fits[feature].z_score > 0 or feature == PREDICTION
            }
    return tables, ratios


def _compute_quantile_edges(values: np.ndarray, n_bins: int) -> np.ndarray:
    sample = np.sort(subsample_rows(values, MAX_EDGE_SAMPLE_SIZE))
    observed = sample[~np.isnan(sample)]
    if len(observed) == 0:
        return observed
    return np.unique(observed[len(observed) * np.arange(1, n_bins) // n_bins])


def _fit_table(bins: np.ndarray, n_bins: int, squares: np.ndarray) -> _TableFit:
    """Test whether the bins' mean squares differ, and estimate shrunken factors."""
    counts = np.bincount(bins, minlength=n_bins)
    mean_square = squares.mean()
    noise_variance = squares.var() + 1e-12
    excess = np.bincount(bins, weights=squares, minlength=n_bins) - counts * mean_square
    degrees_of_freedom = max(int(np.count_nonzero(counts)) - 1, 1)
    chi_squared = np.sum(excess**2 / counts.clip(1)) / noise_variance
    explained = max(chi_squared - degrees_of_freedom, 1e-9)
    prior_count = len(squares) / explained
    variance_factors = 1 + excess / (counts + prior_count) / mean_square
    return _TableFit(
        z_score=explained / np.sqrt(2 * degrees_of_freedom),
        factors=variance_factors.clip(0.002) ** 0.5,
    )


def compute_weighted_quantiles(ratios: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return evenly spaced quantiles, as many as the effective sample size."""
    order = np.argsort(ratios)
    cumulative_weights = np.cumsum(weights[order]) / weights.sum()
    effective_size = int(weights.sum() ** 2 / np.sum(weights**2) + 1e-6)
    n_quantiles = min(effective_size, 2 * MAX_RATIOS)
    levels = (np.arange(n_quantiles) + 0.5) / n_quantiles
    ranks = cumulative_weights.searchsorted(levels).clip(max=len(order) - 1)
    return np.asarray(ratios[order][ranks])
