"""Label the bins of a feature, and locate the bins of its special values.

A feature with ``n`` edges has ``n + 2`` bins. Bin 0 holds missing values, and any other
value is in bin 1 plus the number of edges below it.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from skdigest._inputs import WEEKDAYS
from skdigest.additive._binning import bin_values

MISSING_LABEL = "(missing)"
OTHER_LABEL = "(other)"
UNSEEN_LABEL = "(unseen)"

# The sorted special values, by feature index.
SpecialValues = Mapping[int, np.ndarray]


def compute_special_edges(values: np.ndarray) -> np.ndarray:
    """Return two edges around each value, which also enclose its float32 rounding."""
    margin = 1e-12 * np.maximum(np.abs(values), 1) + np.abs(np.float32(values) - values)
    return np.column_stack([values - margin, values + margin]).ravel()


def include_float32_rounding(edges: np.ndarray) -> np.ndarray:
    """Raise each edge such as 0.8 to its float32 rounding, if that is larger."""
    rounded = edges.clip(-1e38, 1e38).astype(np.float32).astype(np.float64)
    is_decimal = np.array([*map(_undo_float32_rounding, rounded)]) == edges
    return np.where(is_decimal, np.maximum(edges, rounded), edges)


def _undo_float32_rounding(value: float) -> float:
    """Return the six-digit fraction that float32 rounds to ``value``, if any."""
    decimal = float(f"{value:.6g}")
    return decimal if value % 1 and float(np.float32(decimal)) == value else value


def find_special_bins(
    special_values: SpecialValues, feature: int, edges: np.ndarray
) -> dict[int, float]:
    """Return, by bin index, the special values that have a bin among ``edges``."""
    values = np.array(special_values.get(feature, ()), float)
    lower_edges = compute_special_edges(values)[::2]
    values = values[np.isin(lower_edges, edges)]
    return dict(zip(bin_values(values, edges).tolist(), values.tolist(), strict=True))


def convert_to_dates(seconds: np.ndarray) -> np.ndarray:
    """Return seconds since 1970 as dates, rounded down to the microsecond."""
    return np.floor(np.asarray(seconds) * 1e6).astype("M8[us]")


def label_weekday_bins(edges: np.ndarray) -> list[str]:
    """Return a label such as "Mon to Fri" for each bin."""
    labels = [MISSING_LABEL]
    for days in np.split(WEEKDAYS, np.floor(edges).astype(int) + 1):
        first_and_last = dict.fromkeys(days[[0, -1]])
        labels.append(" to ".join(first_and_last))
    return labels


def format_special_value(value: float, is_date: bool) -> str:
    """Return the text of a number, or of a date in seconds since 1970."""
    if is_date:
        return str(np.datetime_as_string(convert_to_dates(np.array(value)), "auto"))
    return f"{value:.12g}"


def label_numeric_bins(
    edges: np.ndarray, special_bins: Mapping[int, float], is_date: bool
) -> list[str]:
    """Return a label such as "(1.5, 2.5]" for each bin."""
    if is_date:
        edge_texts = np.datetime_as_string(convert_to_dates(edges), "auto").tolist()
    else:
        edge_texts = [f"{_undo_float32_rounding(edge):.12g}" for edge in edges]
    labels = [MISSING_LABEL]
    for lower, upper in pairwise(["-inf", *edge_texts, "inf"]):
        labels.append(f"({lower}, {upper}]")
    for index, value in special_bins.items():
        # The adjacent intervals are open at the special value.
        text = format_special_value(value, is_date)
        labels[index] = f"{text} (special)"
        labels[index - 1] = labels[index - 1].rpartition(" ")[0] + f" {text})"
        labels[index + 1] = f"({text}," + labels[index + 1].partition(",")[2]
    return labels
