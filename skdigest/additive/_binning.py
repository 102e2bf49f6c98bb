"""Discretise each feature into bins. Bin 0 always holds the missing values."""

from dataclasses import dataclass, replace

import numpy as np

from skdigest._base.kernels import compile_lean_kernel
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.splines import PenalizedSpline

# Rarer categories are in the last bin, with the unseen ones.
MIN_CATEGORY_ROWS = 2
MAX_CATEGORIES = 2**15
# A rarer category has too few rows to be split by a second feature.
MIN_PAIR_CATEGORY_ROWS = 10
# A pair's cell indices have 16 bits.
MAX_PAIR_BINS = 253
# The edges of a numeric feature are chosen from at most this many values.
MAX_EDGE_ROWS = 200_000


@dataclass(frozen=True)
class Axis:
    """A binned feature, as one axis of a lookup table.

    ``values`` and ``bins`` have an entry for each training row. ``is_continuous`` says
    that new rows will have values between those of training. ``sign`` is the monotonic
    constraint, or 0. With ``has_fixed_edges``, bins are never merged or divided.
    """

    feature: int
    is_ordered: bool
    edges: np.ndarray
    bins: np.ndarray
    values: np.ndarray
    is_continuous: bool = False
    sign: int = 0
    spline: PenalizedSpline | None = None
    has_fixed_edges: bool = False
    is_categorical: bool = False

    @property
    def n_bins(self) -> int:
        """The number of bins, including the one for missing values."""
        return len(self.edges) + 2

    @property
    def is_unconstrained(self) -> bool:
        """Whether the feature has neither a monotonic constraint nor a spline."""
        return not self.sign and self.spline is None

    def select_rows(self, rows: np.ndarray | slice) -> "Axis":
        """Return a copy with the same edges, for a subset of the training rows."""
        return replace(self, bins=self.bins[rows], values=self.values[rows])

    def coarsen_bins(self, max_bins: int) -> "Axis":
        """Return a copy with merged bins: neighbours if ordered, or else the rarest."""
        if self.has_fixed_edges:
            return self
        counts = np.bincount(self.bins, minlength=self.n_bins)[1:]
        if self.is_ordered:
            edge_indices = _find_balanced_cuts(counts, max_bins)
        else:
            n_frequent = _count_frequent_levels(counts[:-1], MIN_PAIR_CATEGORY_ROWS)
            edge_indices = np.arange(min(n_frequent, 4 * max_bins, MAX_PAIR_BINS))
        edges = self.edges[edge_indices]
        coarse_bins = map_to_coarse_bins(self.edges, edges)
        return replace(self, edges=edges, bins=coarse_bins[self.bins])


def get_max_cells(n_outputs: int) -> int:
    """Return the limit on the cells of all main effects, and on those of all pairs.

    A cell takes about 150 bytes for each output, and with many classes the rows need
    memory too.
    """
    return int(2**23 / n_outputs**1.5)


def make_numeric_axis(
    feature: int,
    values: np.ndarray,
    max_bins: int,
    sign: int = 0,
    smoothness: float = 0,
) -> Axis:
    """Bin by quantile, with edges midway between neighbouring values."""
    values = (
        values.copy()
    )  # contiguous and writable, so that one compiled kernel serves
    sample = values[~np.isnan(values)]
    if len(sample) > MAX_EDGE_ROWS:
        # A stride could resonate with the period of a sorted table.
        sample = np.random.default_rng(0).choice(sample, MAX_EDGE_ROWS)
    distinct, counts = np.unique(sample, return_counts=True)
    cuts = _find_balanced_cuts(counts, max_bins)
    below = distinct[cuts]
    above = distinct[cuts + 1]
    midpoints = below / 2 + above / 2
    edges = np.where(midpoints < above, midpoints, below)  # a midpoint can round up

    spline = None
    if smoothness and len(edges):
        starts = np.append(0, cuts + 1)
        bin_sums = np.add.reduceat((distinct - distinct[0]) * counts, starts)
        bin_means = bin_sums / np.add.reduceat(counts, starts)
        # A bag trains on all folds but one, so its penalty is scaled to match.
        bag_smoothness = smoothness * (N_LANES - 1) / N_LANES
        spline = PenalizedSpline(bin_means / np.ptp(distinct), bag_smoothness)

    n_singletons = np.sum(counts == 1)
    return Axis(
        feature=feature,
        is_ordered=True,
        edges=edges,
        bins=bin_values(values, edges),
        values=values,
        is_continuous=bool(
            len(distinct) > max_bins
            or n_singletons > min(len(values), MAX_EDGE_ROWS) / 50
        ),
        sign=sign,
        spline=spline,
    )


def make_fixed_axis(
    feature: int, values: np.ndarray, edges: np.ndarray, sign: int
) -> Axis:
    """Bin by ``edges`` that the user or an ordered dtype has fixed."""
    return Axis(
        feature=feature,
        is_ordered=True,
        edges=edges,
        bins=bin_values(values.copy(), edges),
        values=values,
        sign=sign,
        has_fixed_edges=True,
    )


def make_categorical_axis(feature: int, codes: np.ndarray) -> Axis:
    """Give each frequent category a bin. Code 0 is the most frequent category."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    n_frequent = _count_frequent_levels(counts[:MAX_CATEGORIES], MIN_CATEGORY_ROWS)
    edges = np.arange(n_frequent) + 0.5
    return Axis(
        feature=feature,
        is_ordered=False,
        edges=edges,
        bins=bin_values(codes.copy(), edges),
        values=codes,
        is_categorical=True,
    )


def map_to_coarse_bins(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Map each bin of the edges ``fine`` to its bin under their subset ``coarse``."""
    upper_bounds = np.concatenate([[np.nan], fine, [np.inf]])
    return bin_values(upper_bounds, coarse)


def _count_frequent_levels(counts: np.ndarray, min_rows: int) -> int:
    """Return the number of levels up to the last with at least ``min_rows`` rows."""
    return int(np.flatnonzero(counts >= min_rows).max(initial=-1)) + 1


def _find_balanced_cuts(counts: np.ndarray, max_bins: int) -> np.ndarray:
    """Return the indices of the values after which to cut, for at most ``max_bins``."""
    if len(counts) <= max_bins:
        return np.arange(max(len(counts) - 1, 0))
    n_quantiles = max_bins
    cuts = _find_quantile_cuts(counts, n_quantiles)
    while len(cuts) >= max_bins:
        reduction = max((len(cuts) - max_bins) // 2, 1)
        n_quantiles = max(n_quantiles - reduction, 1)
        cuts = _find_quantile_cuts(counts, n_quantiles)
    return cuts


def _find_quantile_cuts(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """Return cuts at the quantiles, and around each value that fills a bin."""
    # Counts are clipped to the size of a bin, which is found by fixed-point iteration.
    bin_size = counts.sum() / n_bins
    if counts.max() > bin_size:
        for _ in range(8):
            bin_size = np.minimum(counts, bin_size).sum() / n_bins
    clipped_counts = np.minimum(counts, bin_size)
    midranks = np.cumsum(clipped_counts) - clipped_counts / 2
    quantile_bins = (midranks * (n_bins / clipped_counts.sum())).astype(int)
    fills_bin = counts > bin_size
    return np.flatnonzero((np.diff(quantile_bins) > 0) | fills_bin[1:] | fills_bin[:-1])


def bin_values(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return 1 + the number of edges below each value, or 0 for NaN."""
    bins = np.empty(len(values), np.uint16)
    write_bins(values, edges, bins)
    return bins


@compile_lean_kernel
def write_bins(values: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """Write the result of ``bin_values`` to ``bins``."""
    n_bits = 0
    while (len(edges) + 1) >> (n_bits + 1):
        n_bits += 1
    # The first comparison leaves 2 ** n_bits candidate bins (Shar's algorithm).
    n_skipped = len(edges) + 1 - (1 << n_bits)
    first_pivot = edges[n_skipped - 1] if n_skipped else np.inf
    for row in range(len(values)):
        bins[row] = n_skipped * (first_pivot < values[row])
    # All binary searches advance one bit at a time, which compiles without branches.
    for bit in range(n_bits - 1, -1, -1):
        pivots = edges[(1 << bit) - 1 :]
        for row in range(len(values)):
            bins[row] += (pivots[bins[row]] < values[row]) << bit
    for row in range(len(values)):
        bins[row] += values[row] == values[row]  # false only for NaN
