"""Table encoding with imputation, so that missing values do not look anomalous."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from skdigest._base.arrays import apply_in_chunks
from skdigest._inputs import EXCLUDED_KINDS, OneHotEncoding, Table
from skdigest._stats.imputation import (
    ImputationGaussian,
    fit_imputation_gaussian,
    impute_conditional_means,
)
from skdigest._stats.subsampling import subsample_rows
from skdigest.outlier._row_order import find_quantity_columns
from skdigest.outlier._screening import ColumnScreening
from skdigest.preprocessing.table_encoder import TableEncoder, fit_encoder, get_encoding

# A time bound on the rows that the Gaussian is fitted on.
MAX_ROWS = 4000


class ImputationParameters(NamedTuple):
    """The Gaussian of the standardised features, and the features with two values."""

    mean: np.ndarray
    precision: np.ndarray | None
    binary_features: np.ndarray
    binary_values: np.ndarray  # (2, n_binary_features): the lower and the higher


@dataclass(frozen=True)
class ImputingEncoding(OneHotEncoding):
    """Imputes the features of a missing cell; any missing indicator is left at 0."""

    imputation: ImputationParameters

    def expand_codes(
        self, codes: np.ndarray, dtype: type = np.float64, scaled: bool = True
    ) -> np.ndarray:
        if not np.isnan(codes).any():
            return super().expand_codes(codes, dtype, scaled)
        features = super().expand_codes(codes, scaled=scaled)
        features = _restore_missing(self, codes, features)
        scales = 1 if scaled else self._feature_scales
        gaussian = ImputationGaussian(self.imputation.mean, self.imputation.precision)
        imputed = impute_conditional_means(features / scales, gaussian)

        # Round binary features: a value between the two would be far from every row.
        binary = self.imputation.binary_features
        low, high = self.imputation.binary_values
        imputed[:, binary] = np.where(2 * imputed[:, binary] < low + high, low, high)
        return np.where(np.isnan(features), imputed * scales, features).astype(dtype)

    @cached_property
    def _feature_scales(self) -> np.ndarray:
        """The factor by which each unscaled feature exceeds the standardised one."""
        numeric_scales = self.scale[self.schema.numeric_columns]
        scales = np.ones(self.width)
        scales[: len(numeric_scales)] = np.where(numeric_scales > 0, numeric_scales, 1)
        return scales


@dataclass(frozen=True)
class ImputingEncoder:
    """A fitted ``TableEncoder``, with the detectors' treatment of missing values.

    ``imputation`` is None if the training table was complete. ``never_missing`` masks
    the columns in which a missing value is flagged; it is None in format 1.
    """

    table_encoder: TableEncoder
    imputation: ImputationParameters | None
    never_missing: np.ndarray | None

    @classmethod
    def fit(
        cls,
        table: Table,
        training_mask: np.ndarray,
        columns: ColumnScreening,
        categorical_features: Any,
        max_features: int | None = None,
    ) -> tuple[Self, np.ndarray]:
        """Fit on the masked rows; return the encoder and the codes of all rows."""
        # With a trend, every later date would be an outlier.
        table_encoder, codes = fit_encoder(
            table,
            training_mask,
            identifiers=columns.counters.tolist(),
            date_trend=False,
            categorical_features=categorical_features,
        )
        encoding = _remove_missing_indicators(get_encoding(table_encoder))
        if max_features is not None:
            encoding.check_width(max_features)
        is_used = ~np.isin(encoding.schema.kinds, EXCLUDED_KINDS)
        imputation = None
        if (np.isnan(codes).any(axis=0) & is_used).any():
            imputation = _fit_imputation(encoding, codes[training_mask])
        return cls(table_encoder, imputation, columns.never_missing), codes

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        imputation = state["imputation_"]
        if imputation is not None:
            imputation = ImputationParameters(**imputation)
        return cls(state["encoder_"], imputation, state["never_missing_"])

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        imputation = None if self.imputation is None else self.imputation._asdict()
        return {
            "encoder_": self.table_encoder,
            "imputation_": imputation,
            "never_missing_": self.never_missing,
        }

    @cached_property
    def encoding(self) -> OneHotEncoding:
        """The expansion of codes to features."""
        encoding = get_encoding(self.table_encoder)
        if self.imputation is None:
            return encoding
        if len(self.imputation.mean) < encoding.width:  # format 2 has the indicators
            encoding = _remove_missing_indicators(encoding)
        values = {
            field.name: getattr(encoding, field.name) for field in fields(encoding)
        }
        return ImputingEncoding(**values, imputation=self.imputation)

    def impute_quantities(self, codes: np.ndarray) -> np.ndarray:
        """Return codes whose missing numbers are imputed, for repeated expansion."""
        if self.imputation is None:
            return codes
        encoding = self.encoding
        columns = find_quantity_columns(encoding.schema)
        features = encoding.schema.numeric_columns.searchsorted(columns)

        def impute_chunk(chunk: np.ndarray) -> np.ndarray:
            centered = encoding.expand_codes(chunk, scaled=False)[:, features]
            values = chunk[:, columns]
            imputed = chunk.copy()
            imputed[:, columns] = np.where(
                np.isnan(values), centered + encoding.mean[columns], values
            )
            return imputed

        return apply_in_chunks(impute_chunk, codes)

    def find_unexpected_missing(self, codes: np.ndarray) -> np.ndarray:
        """Mask each NaN in a column that was never missing in training."""
        if self.never_missing is None:
            return np.zeros(codes.shape, bool)
        return np.asarray(np.isnan(codes) & self.never_missing)


def _remove_missing_indicators(encoding: OneHotEncoding) -> OneHotEncoding:
    has_missing = np.zeros_like(encoding.schema.has_missing)
    return replace(encoding, schema=replace(encoding.schema, has_missing=has_missing))


def _fit_imputation(
    encoding: OneHotEncoding, codes: np.ndarray
) -> ImputationParameters:
    sample = subsample_rows(codes, MAX_ROWS)
    features = _restore_missing(encoding, sample, encoding.expand_codes(sample))
    numeric = features[:, : len(encoding.schema.numeric_columns)]
    bounds = np.array([np.fmin.reduce(numeric), np.fmax.reduce(numeric)])
    is_at_bound = (numeric == bounds[:, None]).any(axis=0) | np.isnan(numeric)
    binary_features = np.flatnonzero(is_at_bound.all(axis=0) & (bounds[0] < bounds[1]))
    mean, precision = fit_imputation_gaussian(features)
    return ImputationParameters(
        mean, precision, binary_features, bounds[:, binary_features]
    )


def _restore_missing(
    encoding: OneHotEncoding, codes: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Set missing cells' features to NaN and their indicators to 0, in place."""
    features[np.isnan(codes)[:, encoding.sources]] = np.nan
    start = len(encoding.schema.numeric_columns)
    features[:, start : start + encoding.schema.has_missing.sum()] = 0
    return features
