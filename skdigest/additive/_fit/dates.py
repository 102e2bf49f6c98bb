"""Keep mistyped dates and redundant features from distorting a trend in boosting."""

from collections.abc import Collection

import numpy as np

from skdigest._forecasting.time_indices import find_time_indices
from skdigest.additive._model.features import FeatureSchema

# An isolated date in fewer rows counts as mistyped.
MIN_SENTINEL_ROWS = 4


def mask_mistyped_calendar_parts(
    features: FeatureSchema, codes: np.ndarray, date: int, isolated_dates: np.ndarray
) -> np.ndarray:
    """Return ``codes`` with NaN for the calendar parts of the rare isolated dates.

    Held-out rows cannot fit the bin of such a date, so its parts would absorb its
    error. A frequent one is a sentinel, whose parts also apply in prediction.
    """
    seconds = codes[:, date]
    values, counts = np.unique(
        seconds[np.isin(seconds, isolated_dates)], return_counts=True
    )
    is_mistyped = np.isin(seconds, values[counts < MIN_SENTINEL_ROWS])
    masked_codes = codes.copy(order="F")
    for feature in range(features.n_columns, codes.shape[1]):
        if date in features.get_source_columns(feature):
            masked_codes[is_mistyped, feature] = np.nan
    return masked_codes


def find_redundant_features(
    features: FeatureSchema,
    codes: np.ndarray,
    candidates: Collection[int],
    dates: Collection[int],
) -> set[int]:
    """Return the candidates that would absorb part of the trend of one of ``dates``.

    They are time indices, such as a year; only a date's own terms are extrapolated.
    """

    def count_values(column: int) -> int:
        values = codes[:, column]
        return len(np.unique(values[~np.isnan(values)]))

    redundant = set()
    for date in dates:
        n_dates = count_values(date)
        # Another date has its own trend, unless it is much coarser.
        columns = [
            j
            for j in candidates
            if j < features.n_columns
            and (features.get_kind(j) != "date" or count_values(j) < n_dates / 2)
        ]
        redundant.update(find_time_indices(features.schema, codes, columns, date))
    return redundant
