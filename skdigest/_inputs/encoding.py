"""Expand a table's codes into standardised numbers and indicators."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdigest._base.arrays import CHUNK_ROWS
from skdigest._inputs.date_features import (
    expand_part_values,
    get_expanded_names,
    get_part_name,
)
from skdigest._inputs.schema import Schema
from skdigest._stats.scaling import AsinhScaling, compute_robust_center_and_scale

# A standard deviation this small, relative to the values, is rounding error.
_RELATIVE_ROUNDING_ERROR = 1e-14
# A value differs from a constant if it does by this fraction of the constant.
CONSTANT_TOLERANCE = 100 * _RELATIVE_ROUNDING_ERROR
# asinh is nearly linear within this many standard deviations of the median, where
# 87% of a normal column lies.
_LINEAR_RANGE = 1.5


@dataclass(frozen=True)
class OneHotEncoding:
    """Outputs numbers, missing indicators, category indicators and calendar parts.

    ``indicator_fractions`` has, for each categorical column, the training fraction of
    each common category and of all others. ``asinh_center`` and ``asinh_scale`` are
    None unless the scaling is robust.
    """

    schema: Schema
    mean: np.ndarray
    scale: np.ndarray
    asinh_center: np.ndarray | None
    asinh_scale: np.ndarray | None
    indicator_fractions: dict[int, np.ndarray]

    @cached_property
    def n_common(self) -> dict[int, int]:
        """Each categorical column's number of categories with their own indicator."""
        return {
            j: len(fractions) - 1 for j, fractions in self.indicator_fractions.items()
        }

    @cached_property
    def constant_outputs(self) -> np.ndarray:
        """A mask of the encoded columns that were constant in training."""
        schema = self.schema
        is_all_missing = np.array(
            [schema.is_empty(j) for j in range(len(schema.formats))]
        )
        masks = [
            self.scale[schema.numeric_columns] == 0,
            is_all_missing[schema.has_missing],
        ]
        for j, fractions in self.indicator_fractions.items():
            is_always_set = (fractions == 1) & ~schema.has_missing[j]
            masks.append((fractions == 0) | is_always_set)
        masks.append(np.zeros(len(self._calendar_sources), bool))
        return np.concatenate(masks)

    @cached_property
    def sources(self) -> list[int]:
        """The column of the codes for each encoded column."""
        sources = [
            *self.schema.numeric_columns,
            *np.flatnonzero(self.schema.has_missing),
        ]
        for j, fractions in self.indicator_fractions.items():
            sources += [j] * len(fractions)
        return sources + self._calendar_sources

    @cached_property
    def _calendar_sources(self) -> list[int]:
        return [
            j
            for j, part in self.schema.calendar
            for _ in get_expanded_names(self.schema.formats[j], part, part)
        ]

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        return len(self.constant_outputs)

    def check_width(self, limit: int) -> None:
        """Reject more encoded columns than a method's square matrices allow."""
        if self.width > limit:
            raise ValueError(
                f"X has {self.width:,} columns once encoded, and the limit is "
                f"{limit:,}, as memory grows with its square. Reduce them, for example "
                "with PCA."
            )

    def get_feature_names(self, column_names: np.ndarray) -> list[str]:
        """Return the names of the encoded columns."""
        schema = self.schema
        column_names = schema.get_code_names(column_names)
        names = [*column_names[schema.numeric_columns]]
        names += [f"{name} is missing" for name in column_names[schema.has_missing]]
        for j, n_common in self.n_common.items():
            common_levels = (schema.categories[j] or [])[:n_common]
            names += [f"{column_names[j]}={level}" for level in common_levels]
            names += [f"{column_names[j]} is other"]
        for j, part in schema.calendar:
            part_name = get_part_name(schema.formats[j], part, list(column_names))
            names += [
                f"{column_names[j]} ({name})"
                for name in get_expanded_names(schema.formats[j], part, part_name)
            ]
        return names

    def get_asinh_scaling(self, columns: np.ndarray) -> AsinhScaling:
        """Return the robust scaling of some columns."""
        assert self.asinh_center is not None
        assert self.asinh_scale is not None
        return AsinhScaling(self.asinh_center[columns], self.asinh_scale[columns])

    def expand_codes(
        self, codes: np.ndarray, dtype: type = np.float64, scaled: bool = True
    ) -> np.ndarray:
        """Return shape (n_samples, width); ``scaled=False`` only centres numbers."""
        schema = self.schema
        numbers = self._standardize_numbers(schema.remove_trends(codes), scaled)
        blocks = [np.isnan(codes[:, schema.has_missing])]
        blocks += [self._encode_categories(codes, j) for j in self.n_common]
        part_values = schema.compute_calendar_parts(codes)
        for (j, part), values in zip(schema.calendar, part_values, strict=True):
            blocks.append(expand_part_values(values, schema.formats[j], part))
        if not any(block.shape[1] for block in blocks):
            return numbers.astype(dtype, copy=False)
        return np.concatenate([numbers, *blocks], axis=1, dtype=dtype)

    def to_model_inputs(
        self, codes: np.ndarray, dtype: type = np.float64
    ) -> np.ndarray:
        """Expand codes, with 0 in the constant outputs, whose weights are untrained."""
        inputs = self.expand_codes(codes, dtype)
        inputs[:, self.constant_outputs] = 0
        return inputs

    def mask_unseen(self, codes: np.ndarray) -> np.ndarray:
        """Mask new values in the columns that had a constant or no rare categories."""
        codes = self.schema.remove_trends(codes)
        is_unseen = np.zeros(codes.shape, bool)
        for j, n_common in self.n_common.items():
            if self.indicator_fractions[j][-1] == 0:
                is_unseen[:, j] = codes[:, j] == n_common
        numeric = self.schema.numeric_columns
        constant = numeric[self.scale[numeric] == 0]
        is_unseen[:, constant] = _is_different(codes[:, constant], self.mean[constant])
        return is_unseen

    def sum_by_column(self, values: np.ndarray) -> np.ndarray:
        """Sum values of shape (n_samples, width) into (n_samples, n_input_columns)."""
        sums = np.zeros((len(self.schema.kinds), len(values)))
        np.add.at(sums, self.sources, values.T)
        return sums.T

    def _encode_categories(self, codes: np.ndarray, column: int) -> np.ndarray:
        """Return the indicators of a column's common categories, and of all others."""
        n_common = self.n_common[column]
        clipped_codes = np.minimum(codes[:, column, None], n_common)
        indicators = clipped_codes == np.arange(n_common + 1)
        is_missing = np.isnan(clipped_codes)
        if not self.schema.has_missing[column] and is_missing.any():
            # As for numbers, a missing value that training never had gets the mean.
            return np.where(is_missing, self.indicator_fractions[column], indicators)
        return np.asarray(indicators)

    def _standardize_numbers(self, codes: np.ndarray, scaled: bool) -> np.ndarray:
        numeric = self.schema.numeric_columns
        mean = self.mean[numeric]
        scale = self.scale[numeric]
        values = codes if len(numeric) == codes.shape[1] else codes[:, numeric]
        if self.asinh_center is not None:
            values = self.get_asinh_scaling(numeric).transform(values)
        values = values - mean
        if scaled:
            is_constant = scale == 0
            if is_constant.any():
                constant_codes = codes[:, numeric[is_constant]]
                values[:, is_constant] = _is_different(
                    constant_codes, mean[is_constant]
                )
            values /= np.where(is_constant, 1, scale)
        values[np.isnan(values)] = 0
        return np.asarray(values)


def fit_encoding(
    schema: Schema, codes: np.ndarray, robust: bool, max_categories: int
) -> OneHotEncoding:
    """Measure the scale of each numeric column, and choose the category indicators."""
    codes = schema.remove_trends(codes)
    mean, scale = _compute_moments(codes)
    asinh_center = asinh_scale = None
    if robust:
        asinh_center = np.zeros_like(mean)
        asinh_scale = np.ones_like(mean)
        for j in schema.numeric_columns[scale[schema.numeric_columns] > 0]:
            observed = codes[:, j][~np.isnan(codes[:, j])]
            asinh_center[j], deviation = compute_robust_center_and_scale(observed)
            asinh_scale[j] = _LINEAR_RANGE * deviation
            transformed = AsinhScaling(asinh_center[j], asinh_scale[j]).transform(
                observed
            )
            mean[j] = transformed.mean()
            scale[j] = transformed.std()
    fractions = {
        j: compute_indicator_fractions(
            counts, max_categories, schema.formats[j].get("other_rows", 0)
        )
        for j, counts in enumerate(schema.category_counts)
        if counts is not None
    }
    return OneHotEncoding(schema, mean, scale, asinh_center, asinh_scale, fractions)


def compute_indicator_fractions(
    counts: np.ndarray, max_categories: int, n_other_rows: int = 0
) -> np.ndarray:
    """Return the fraction of each category that gets an indicator, and of the rest."""
    n_common = np.count_nonzero(counts[:max_categories] > 1)
    indicator_counts = np.append(
        counts[:n_common], counts[n_common:].sum() + n_other_rows
    )
    return np.asarray(indicator_counts / max(indicator_counts.sum(), 1))


def _compute_moments(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation, which is 0 if constant."""
    is_missing = np.isnan(codes)
    n_observed = (len(codes) - is_missing.sum(axis=0)).clip(1)
    # Summing deviations from an observed value keeps a constant column exact.
    first_rows = np.zeros(codes.shape[1], int)
    first_rows[is_missing[0]] = is_missing[:, is_missing[0]].argmin(axis=0)
    origin = np.nan_to_num(codes[first_rows, np.arange(codes.shape[1])])

    def iter_deviations(center: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(codes), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            deviations = codes[chunk] - center
            deviations[is_missing[chunk]] = 0
            yield deviations

    mean = (
        origin
        + sum(chunk.sum(axis=0) for chunk in iter_deviations(origin)) / n_observed
    )
    squares = sum(
        np.einsum("ij,ij->j", chunk, chunk) for chunk in iter_deviations(mean)
    )
    scale = np.sqrt(squares / n_observed)
    return mean, np.where(scale > _RELATIVE_ROUNDING_ERROR * np.abs(mean), scale, 0)


def _is_different(values: np.ndarray, constants: np.ndarray) -> np.ndarray:
    tolerance = CONSTANT_TOLERANCE * np.abs(constants)
    return np.asarray(np.abs(values - constants) > tolerance)
