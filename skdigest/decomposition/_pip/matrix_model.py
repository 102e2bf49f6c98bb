"""The selector's model of a table or a sparse matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._inputs import Table, read_matrix, read_weights
from skdigest.decomposition._pip.dimension import DimensionSelection
from skdigest.decomposition._pip.indicators import IndicatorEncoding
from skdigest.decomposition._pip.probabilistic_pca import ProbabilisticPCA
from skdigest.decomposition._pip.sentinels import mask_extreme_values
from skdigest.preprocessing.table_encoder import TableEncoder, get_schema


@dataclass(frozen=True)
class MatrixModel:
    """The encoding of a table as a matrix, and the PCA of that matrix.

    ``PIPDimensionSelector`` documents ``factor_loadings`` and ``limits``.
    """

    encoding: IndicatorEncoding
    pca: ProbabilisticPCA
    selection: DimensionSelection
    factor_loadings: np.ndarray
    limits: np.ndarray | None

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild the model from the estimator's fitted attributes."""
        return cls(
            make_indicator_encoding(state["encoder_"], state["answer_scales_"]),
            from_fitted_attributes(ProbabilisticPCA, state),
            from_fitted_attributes(DimensionSelection, state),
            state["factor_loadings_"],
            state["limits_"],
        )

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, other than ``encoder_``."""
        return {
            **to_fitted_attributes(self.pca),
            **to_fitted_attributes(self.selection),
            "answer_scales_": self.encoding.answer_scales,
            "factor_loadings_": self.factor_loadings,
            "limits_": self.limits,
        }

    @property
    def communalities(self) -> np.ndarray:
        """Each column's sum of squared factor loadings."""
        return np.asarray(np.square(self.factor_loadings).sum(axis=0))

    def transform(self, table: Table) -> np.ndarray:
        """Return the component scores, shape (n_rows, n_components)."""
        return self.pca.transform(self._encode_table(table))

    def score(self, table: Table, sample_weight: Any) -> float:
        """Return the weighted mean log-likelihood of the rows."""
        log_likelihoods = self.pca.compute_log_likelihood(self._encode_table(table))
        weights = read_weights(sample_weight, len(log_likelihoods))
        return float(np.average(log_likelihoods, weights=weights))

    def _encode_table(self, table: Table) -> Any:
        is_numeric = self.encoding.is_all_numeric
        if self.limits is None and is_numeric and is_sparse_without_nan(table.source):
            return read_matrix(table)
        matrix = self.encoding.expand_codes(self.encoding.schema.encode_table(table))
        return (
            matrix if self.limits is None else mask_extreme_values(matrix, self.limits)
        )


def make_indicator_encoding(
    encoder: TableEncoder, answer_scales: dict[int, list[str]]
) -> IndicatorEncoding:
    """Return the encoding with the schema and the category limit of ``encoder``."""
    return IndicatorEncoding(get_schema(encoder), encoder.max_categories, answer_scales)


def is_sparse_without_nan(X: Any) -> bool:
    """Return whether X can be used as a matrix without conversion to dense."""
    return sparse.issparse(X) and not np.isnan(X.sum())
