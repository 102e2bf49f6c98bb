"""Find the columns that measure time, and would absorb part of a date's trend."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from skdigest._forecasting.grid import MIN_STEPS
from skdigest._inputs import Schema

# In a function of the date, ranks may differ from the date's by this fraction of the
# rows, and by more in this fraction of the rows.
RANK_TOLERANCE = 0.01
# A column with at most this many values is a time index only if it counts in ones.
MAX_STATE_VALUES = 12


def find_time_indices(
    schema: Schema, codes: np.ndarray, columns: Iterable[int], date: int
) -> list[int]:
    """Return those of ``columns`` that only rise or fall with ``date``, as a year does.

    Rows in which the date is NaN are ignored.
    """
    has_date = ~np.isnan(codes[:, date])
    seconds = codes[has_date, date]
    if len(np.unique(seconds)) < MIN_STEPS:
        return []
    ranks = rankdata(seconds).astype(np.intp) - 1
    years = seconds.astype("M8[s]").astype("M8[Y]").astype(np.intp)

    def is_time_index(column: int) -> bool:
        values = _read_numbers(schema, column, codes[has_date, column])
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) < 2:
            return False
        if schema.kinds[column] != "date" and _is_state(distinct):
            return _is_calendar_year(values, years)
        return _is_monotonic_function(values, ranks)

    return list(filter(is_time_index, columns))


def _read_numbers(schema: Schema, feature: int, codes: np.ndarray) -> np.ndarray:
    """Return a feature's values; a level that is not a number gives NaN."""
    levels = schema.get_levels(feature)
    if levels is None:
        return codes
    numbers = pd.to_numeric(pd.Series(levels, dtype=object), errors="coerce")
    return np.asarray(numbers.reindex(codes), np.float64)


def _is_state(distinct: np.ndarray) -> bool:
    """Return whether sorted distinct values are those of a flag or a list price.

    Unlike a time index, such a column may return to an earlier value.
    """
    is_counter = np.median(np.diff(distinct)) == 1 and distinct[-1] > 1
    return len(distinct) <= MAX_STATE_VALUES and not is_counter


def _is_calendar_year(values: np.ndarray, years: np.ndarray) -> bool:
    """Return whether ``values`` are ``years`` plus a constant, within the tolerance."""
    offsets = values - years
    return bool(np.mean(offsets != np.nanmedian(offsets)) <= RANK_TOLERANCE)


def _is_monotonic_function(values: np.ndarray, date_ranks: np.ndarray) -> bool:
    """Return whether ``values`` rise or fall with the date, within the tolerance."""
    tolerance = int(RANK_TOLERANCE * len(values))
    ordered = np.sort(np.nan_to_num(values, nan=np.inf))
    for ranks in (date_ranks, len(values) - 1 - date_ranks):
        lower = ordered.take(ranks - tolerance, mode="clip")
        upper = ordered.take(ranks + tolerance, mode="clip")
        is_ordered = (lower <= values) & (values <= upper)
        if np.count_nonzero(~is_ordered) <= tolerance:
            return True
    return False
