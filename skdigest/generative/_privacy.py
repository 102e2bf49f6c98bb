"""Remove the values that identify a single row from a sampler's state."""

from collections.abc import Sequence

import numpy as np

from skdigest._inputs import OutputSchema, Schema, as_level, round_to_resolution

# A value or a mean is stored only if it represents this many rows.
MIN_COUNT = 5
# Up to this many levels, one that occurs twice is a category and not an identifier.
MAX_LOW_CARDINALITY = 20
# As in scikit-learn's QuantileTransformer.
N_QUANTILES = 1000
# If rare levels fill a larger fraction of a column, they become missing values.
MAX_REPLACED_FRACTION = 0.2
_MIN_SERIAL_ROWS = 30


def count_frequent_levels(schema: Schema) -> dict[int, int]:
    """Return, by column, how many of the most frequent levels may be stored."""
    n_levels = {}
    for j, counts in enumerate(schema.category_counts):
        if counts is not None:
            min_count = 2 if len(counts) <= MAX_LOW_CARDINALITY else MIN_COUNT
            n_levels[j] = int(np.sum(counts >= min_count))
    return n_levels


def replace_rare_levels(
    codes: np.ndarray, n_levels: dict[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Return a copy in which codes >= ``n_levels`` are resampled, or set to NaN."""
    codes = codes.copy()
    for j, level_count in n_levels.items():
        column = codes[:, j]
        is_rare = column >= level_count
        if is_rare.mean() > MAX_REPLACED_FRACTION:
            column[is_rare] = np.nan
        elif is_rare.any():
            column[is_rare] = rng.choice(column[~is_rare], is_rare.sum())
    return codes


def compute_private_quantiles(values: np.ndarray) -> np.ndarray:
    """Return quantiles that interpolate frequent values, and bin means of the rest."""
    values = np.sort(values[~np.isnan(values)])
    n_values = len(values)
    if n_values == 0:
        return np.zeros(N_QUANTILES)
    bin_size = int(np.clip(n_values // 10, min(n_values, 2), MIN_COUNT))

    # A frequent value is a knot at its first and at its last rank.
    _, first_ranks, counts = np.unique(values, return_index=True, return_counts=True)
    is_frequent = np.repeat(counts >= bin_size, counts)
    boundary_ranks = np.append(first_ranks, first_ranks + counts - 1)
    frequent_ranks = boundary_ranks[is_frequent[boundary_ranks]]

    # A bin's mean is a knot at its centre, unless a frequent value lies there.
    edges = np.linspace(0, n_values, n_values // bin_size + 1).astype(int)
    sizes = np.diff(edges)
    means = np.add.reduceat(values / sizes.repeat(sizes), edges[:-1])
    centers = (edges[:-1] + edges[1:] - 1) / 2
    is_knot = ~is_frequent[centers.astype(int)]
    is_knot &= ~is_frequent[np.ceil(centers).astype(int)]

    knot_ranks = np.sort(np.append(frequent_ranks, centers[is_knot]))
    knot_values = np.sort(np.append(values[frequent_ranks], means[is_knot]))
    ranks = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES * n_values - 0.5
    return np.asarray(np.interp(ranks, knot_ranks, knot_values))


def coarsen_bounds(bounds: np.ndarray) -> np.ndarray:
    """Round each column's bounds outwards, to multiples of a power of 10."""
    low, high = bounds
    half_range = np.where(high > low, high / 2 - low / 2, 1)
    unit = 10.0 ** np.floor(np.log10(half_range))
    widened = np.array([np.ceil(low / unit) - 1, np.floor(high / unit) + 1]) * unit
    return np.where(high > low, widened, bounds)


def find_serial_columns(codes: np.ndarray, schema: Schema) -> dict[int, float]:
    """Return, for each column of serial numbers, the first unused number.

    Such a column is so dense that a number drawn in its range would be a real one.
    """
    starts = {}
    for j, kind in enumerate(schema.kinds):
        values = codes[~np.isnan(codes[:, j]), j]
        if kind not in ("number", "numeric text") or len(values) < _MIN_SERIAL_ROWS:
            continue
        is_dense = np.ptp(values) < 5 * len(values) and not (values % 1).any()
        is_year = values.min() >= 1800 and values.max() <= 2100
        if is_dense and not is_year and len(np.unique(values)) > 0.95 * len(values):
            starts[j] = float(schema.infinities[1, j] + 1)
    return starts


def redact_output_schema(
    output_schema: OutputSchema,
    codes: np.ndarray,
    quantiles: dict[int, np.ndarray],
    training_levels: Sequence[Sequence[str] | None],
) -> OutputSchema:
    """Return a copy of ``output_schema`` without extremes and rare values.

    ``training_levels`` has each column's levels, including the rare ones.
    """
    bounds = np.array([output_schema["low"], output_schema["high"]])
    for j, column_quantiles in quantiles.items():
        bounds[:, j] = column_quantiles[[0, -1]]
    low, high = round_to_resolution(bounds, output_schema)
    discrete_values = {
        j: values[(codes[:, j, None] == values).sum(axis=0) > 1]
        for j, values in output_schema["discrete_values"].items()
    }
    dtypes = [dict(dtype) for dtype in output_schema["dtypes"]]
    for j, levels in output_schema["levels"].items():
        dtype = dtypes[j]
        declared_levels = dtype.get("categories", ())
        # The levels of an ordered dtype define a scale, and identify no row.
        if not declared_levels or dtype.get("ordered") or "intervals" in dtype:
            continue
        frequent_levels = set(levels)
        # Nor do a few declared levels that no row has.
        keeps_unused = len(declared_levels) <= MAX_LOW_CARDINALITY
        used_levels = training_levels[j] or ()
        dtype["categories"] = [
            level
            for level in declared_levels
            if level in frequent_levels
            or (keeps_unused and as_level(level) not in used_levels)
        ]
    return output_schema | {
        "low": low,
        "high": high,
        "discrete_values": discrete_values,
        "dtypes": dtypes,
    }
