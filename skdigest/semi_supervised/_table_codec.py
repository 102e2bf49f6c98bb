"""Convert a table's ordinal codes to the mixture's numbers and indices, and back."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdigest._inputs import DiscreteEncoding, OneHotEncoding, Schema
from skdigest._stats.extremes import compute_trimmed_range
from skdigest.semi_supervised._scaling import NumberScaling

_CALENDAR_LEVEL_COUNTS = {"hour": 24, "weekday": 7, "season": 12}


@dataclass(frozen=True)
class FlowTableCodec:
    """Splits a table into a continuous and a discrete part.

    The *numbers* are the ``continuous_columns``, standardised by ``scaling``, times
    ``scale_factors``. Categories, binary columns, missingness and calendar parts are
    *indices* of ``discrete_encoding``. A constant column is in neither part, and
    ``default_codes`` holds its value.
    """

    encoding: OneHotEncoding
    discrete_encoding: DiscreteEncoding
    scaling: NumberScaling
    continuous_columns: np.ndarray
    scale_factors: np.ndarray
    default_codes: np.ndarray
    clips_by_quantiles: bool = False  # in models of formats 1 and 2

    @classmethod
    def from_codes(cls, encoding: OneHotEncoding, codes: np.ndarray) -> Self:
        """Fit a codec whose numbers have equal ranges and a mean variance of 1."""
        columns = encoding.schema.numeric_columns
        columns = columns[encoding.scale[columns] > 0]
        is_binary = ((codes == 0) | (codes == 1) | np.isnan(codes)).all(axis=0)[columns]
        discrete_encoding = DiscreteEncoding.from_codes(
            _append_calendar_parts(encoding.schema, codes),
            get_max_codes(encoding, columns[is_binary].tolist()),
            min_values=2,
        )
        continuous_columns = columns[~is_binary]
        values = codes[:, continuous_columns]
        scaling = NumberScaling.from_encoding(encoding, continuous_columns)
        scaling = scaling.compress_tails(values)
        numbers = scaling.standardize_values(values)
        ranges = np.ptp(compute_trimmed_range(numbers), axis=0)
        mean_variance = np.sum(ranges**-2.0) / max(len(ranges), 1)
        return cls(
            encoding,
            discrete_encoding,
            scaling,
            continuous_columns,
            scale_factors=1 / ranges / np.sqrt(mean_variance),
            default_codes=np.fmin.reduce(codes),
        )

    @property
    def n_numbers(self) -> int:
        """The number of continuous columns."""
        return len(self.continuous_columns)

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """Return the numbers, followed by the indices."""
        return np.column_stack([self.to_numbers(codes), self.to_indices(codes)])

    def decode(self, numbers: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Invert ``encode``. Index 0 becomes a missing value."""
        columns = self.continuous_columns
        codes = np.tile(self.default_codes, (len(numbers), 1))
        codes[:, columns] = self.scaling.asinh.inverse(self._to_asinh_values(numbers))
        features = _append_calendar_parts(self.encoding.schema, codes)
        return self.discrete_encoding.to_codes(features, indices)[:, : codes.shape[1]]

    def to_numbers(self, codes: np.ndarray) -> np.ndarray:
        """Return the continuous part, with NaN for missing values."""
        numbers = self.scaling.standardize_values(codes[:, self.continuous_columns])
        return np.asarray(numbers * self.scale_factors)

    def to_indices(self, codes: np.ndarray) -> np.ndarray:
        """Return the discrete part as indices; 0 is a value unseen in training."""
        features = _append_calendar_parts(self.encoding.schema, codes)
        return self.discrete_encoding.to_indices(features)

    def to_indicators(self, codes: np.ndarray) -> np.ndarray:
        """Return the discrete part, one-hot encoded."""
        features = _append_calendar_parts(self.encoding.schema, codes)
        return self.discrete_encoding.to_indicators(features)

    def to_distance_features(
        self, codes: np.ndarray, imputed_numbers: np.ndarray, compress_tails: bool
    ) -> np.ndarray:
        """Return the one-hot encoded table, with standardised ``imputed_numbers``."""
        schema = self.encoding.schema
        numbers = imputed_numbers
        if not compress_tails:
            numbers = np.sinh(self._to_asinh_values(numbers).clip(-50, 50))
        if self.clips_by_quantiles:
            numbers = numbers.clip(*_compute_quantile_range(numbers))
        else:
            numbers = numbers.clip(*compute_trimmed_range(numbers))
        numbers = (numbers - numbers.mean(axis=0)) / (numbers.std(axis=0) + 1e-12)
        features = self.encoding.expand_codes(codes)
        numeric_columns = schema.numeric_columns
        features[:, numeric_columns.searchsorted(self.continuous_columns)] = numbers
        # Missingness is rarely informative, and a few labels would overfit it.
        missing_indicators = len(numeric_columns) + np.arange(schema.has_missing.sum())
        features[:, missing_indicators] /= 2
        return features

    def compute_log_jacobian(self, codes: np.ndarray) -> np.ndarray:
        """Return log |det ∂numbers/∂codes| over each row's observed numbers."""
        columns = self.continuous_columns
        asinh_terms = self.scaling.asinh.log_jacobian(codes[:, columns])
        linear_terms = np.log(self.scale_factors / self.scaling.deviations)
        return np.nansum(asinh_terms + linear_terms, axis=1)

    def compute_log_density_correction(self, codes: np.ndarray) -> np.ndarray:
        """Return the terms of each row's log-density that the indices omit.

        Rare levels divide the probability of their common index by frequency. A
        calendar part restricts its date's density to a fraction of the time axis.
        """
        schema = self.encoding.schema
        correction = np.zeros(len(codes))
        for column, n_common in self.encoding.n_common.items():
            rare_counts = np.asarray(schema.category_counts[column])[n_common:]
            n_unstored_rows = schema.formats[column].get("other_rows", 0)
            n_rare_rows = rare_counts.sum() + n_unstored_rows
            if n_rare_rows:
                # An unseen level counts as half of a row, unless it may be one of the
                # levels that are not stored, which have one row each.
                unseen_count = 1 if n_unstored_rows else 0.5
                probabilities = np.append(rare_counts, unseen_count) / n_rare_rows
                is_rare = codes[:, column] >= n_common
                rare_levels = codes[is_rare, column].astype(int) - n_common
                correction[is_rare] += np.log(probabilities[rare_levels])
        for column, part in schema.calendar:
            is_observed = ~np.isnan(codes[:, column])
            correction += np.log(_CALENDAR_LEVEL_COUNTS[part]) * is_observed
        return correction

    def get_indicator_names(self, column_names: np.ndarray) -> list[str]:
        """Return the names of the columns of ``to_indicators``."""
        schema = self.encoding.schema
        names = []
        for feature, values in self.discrete_encoding.observed_values.items():
            column, part = schema.locate_feature(feature)
            max_code = self.discrete_encoding.max_codes[feature]
            levels = schema.categories[column]
            stem = f"{column_names[column]}"
            if part is not None:
                stem += f" ({part})"
                suffixes = [f"={level}" for level in range(max_code + 1)]
            elif levels is not None:
                suffixes = [f"={level}" for level in levels[:max_code]] + [" is other"]
            elif max_code:
                suffixes = ["=0", "=1"]
            else:
                suffixes = [" is there"]
            for value in values:
                suffix = " is missing" if np.isnan(value) else suffixes[int(value)]
                names.append(stem + suffix)
        return names

    def _to_asinh_values(self, numbers: np.ndarray) -> np.ndarray:
        """Invert the linear steps of ``to_numbers``."""
        standardized = numbers / self.scale_factors
        return np.asarray(standardized * self.scaling.deviations + self.scaling.means)


def get_max_codes(
    encoding: OneHotEncoding, binary_columns: list[int]
) -> dict[int, int]:
    """Return ``DiscreteEncoding.max_codes`` for all columns and calendar parts."""
    n_columns = len(encoding.schema.kinds)
    max_codes = dict.fromkeys(range(n_columns), 0)
    max_codes |= dict.fromkeys(binary_columns, 1)
    max_codes |= encoding.n_common
    for j, (_, part) in enumerate(encoding.schema.calendar, start=n_columns):
        max_codes[j] = _CALENDAR_LEVEL_COUNTS[part] - 1
    return max_codes


def _append_calendar_parts(schema: Schema, codes: np.ndarray) -> np.ndarray:
    """Append the calendar parts, with the day of the year binned into 12 seasons."""
    features = schema.append_calendar_parts(codes)
    for j, (_, part) in enumerate(schema.calendar, start=codes.shape[1]):
        if part == "season":
            features[:, j] = np.floor((features[:, j] - 1) / 30.5)
    return features


def _compute_quantile_range(rows: np.ndarray) -> np.ndarray:
    """Return minima and maxima within two ranges of the 1% and 99% quantiles."""
    tail = min(max(0.01, 2 / len(rows)), 0.25)
    quantiles = np.nanquantile(rows, [tail, 1 - tail], axis=0, method="nearest")
    low, high = quantiles.reshape(2, -1)
    margin = np.where(high > low, 2 * (high - low), np.inf)
    inliers = np.where((low - margin <= rows) & (rows <= high + margin), rows, low)
    return np.vstack([inliers.min(axis=0), inliers.max(axis=0)])
