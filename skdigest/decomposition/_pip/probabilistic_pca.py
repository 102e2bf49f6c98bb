"""Probabilistic PCA of scaled columns, for rows that may have missing values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from skdigest._base.arrays import apply_in_chunks
from skdigest._stats.factor_model import (
    compute_conditional_log_determinants,
    impute_conditional_means,
)
from skdigest.decomposition._pip.centered_matrix import CenteredMatrix, normalize_signs
from skdigest.decomposition._pip.spectrum import RELATIVE_PRECISION


@dataclass(frozen=True)
class ProbabilisticPCA:
    """A model of the ``used`` columns of ``(X - mean) / scale``.

    ``projection`` maps centred rows to component scores, and ``loadings`` maps back.
    """

    mean: np.ndarray
    variance: np.ndarray
    scale: np.ndarray
    used: np.ndarray
    components: np.ndarray  # (n_components, n_columns)
    explained_variance: np.ndarray
    residual_variance: float
    projection: np.ndarray  # (n_columns, n_components)
    loadings: np.ndarray  # (n_components, n_columns)

    def transform(self, matrix: Any) -> np.ndarray:
        """Return the component scores, shape (n_rows, n_components)."""
        if sparse.issparse(matrix):
            return np.asarray(matrix @ self.projection - self.mean @ self.projection)
        return apply_in_chunks(
            lambda rows: self._center_and_impute(rows) @ self.projection, matrix
        )

    def inverse_transform(self, scores: Any) -> np.ndarray:
        """Return the rows that component scores reconstruct."""
        return np.asarray(scores @ self.loadings + self.mean)

    def compute_log_likelihood(self, matrix: Any) -> np.ndarray:
        """Return the log-density of each row's observed values, in the input units."""
        inverse_scale = self.used / self.scale
        log_determinants = np.zeros(1)
        if sparse.issparse(matrix):
            scaled = sparse.csr_array(matrix * inverse_scale)
            scaled_mean = self.mean * inverse_scale
            scores = self.transform(matrix)
            squared_norms = row_norms(scaled, squared=True)
            squared_norms += scaled_mean @ scaled_mean - 2 * scaled @ scaled_mean
        else:
            centered = self._center_and_impute(matrix)
            scores = centered @ self.projection
            squared_norms = row_norms(centered * inverse_scale, squared=True)
            missing = np.isnan(matrix) & self.used
            if missing.any():
                # p(observed) = p(imputed row) / p(conditional mean | observed).
                log_determinants = compute_conditional_log_determinants(
                    missing, self._factor_loadings
                )
                log_determinants += missing @ np.log(2 * np.pi * self._noise_std**2)
        residual_squares = (squared_norms - row_norms(scores, squared=True)).clip(0)
        n_residual_dimensions = self.used.sum() - len(self.components)
        deviance = (
            np.sum(scores**2 / self.explained_variance, axis=1)
            + residual_squares / self.residual_variance
            + np.log(2 * np.pi * self.explained_variance).sum()
            + n_residual_dimensions * np.log(2 * np.pi * self.residual_variance)
        )
        return np.asarray((log_determinants - deviance) / 2 - np.log(self.scale).sum())

    def compute_correlations(self) -> np.ndarray:
        """Return each component's correlation with each column; 0 if it is constant."""
        std = np.sqrt(np.where(self.variance > 0, self.variance, np.inf))
        correlations = self.loadings * np.sqrt(self.explained_variance)[:, None] / std
        return np.asarray(correlations.clip(-1, 1))

    def compute_factor_loadings(self) -> np.ndarray:
        """Return ``compute_correlations`` without each component's noise variance."""
        reliabilities = (1 - self.residual_variance / self.explained_variance).clip(0)
        return np.asarray(self.compute_correlations() * np.sqrt(reliabilities)[:, None])

    def _center_and_impute(self, rows: np.ndarray) -> np.ndarray:
        centered = rows - self.mean
        if not np.isnan(centered).any():
            return np.asarray(centered)
        scaled = centered / self._noise_std
        imputed = impute_conditional_means(scaled, self._factor_loadings)
        return np.asarray(imputed * self._noise_std)

    @cached_property
    def _noise_std(self) -> np.ndarray:
        return np.asarray(self.scale * np.sqrt(self.residual_variance))

    @cached_property
    def _factor_loadings(self) -> np.ndarray:
        """The loadings of the equivalent factor model with unit noise."""
        variances = (self.explained_variance / self.residual_variance - 1).clip(0)
        return np.asarray(self.components * np.sqrt(variances)[:, None])


def build_pca(
    matrix: Any, used: np.ndarray, imputed: Any, scale: np.ndarray, axes: np.ndarray
) -> ProbabilisticPCA:
    """Return the model of ``matrix`` whose components span ``axes``.

    ``imputed`` (without NaN), ``scale`` and ``axes`` have only the ``used`` columns.
    """
    centered = CenteredMatrix(imputed)
    n_rows = centered.shape[0]
    n_components = len(axes)
    n_columns = len(used)

    # The axes were fitted on weighted rows. Rotate them within their span, so that
    # the scores of the unweighted rows are uncorrelated.
    scores = centered.matvec((axes / scale).T)
    eigenvalues, rotation = np.linalg.eigh(scores.T @ scores / n_rows)
    min_variance = RELATIVE_PRECISION**2 * eigenvalues[-1]
    explained_variance = eigenvalues[::-1].clip(min_variance)
    rotated_axes = normalize_signs(rotation.T[::-1] @ axes)
    scores = scores @ (axes @ rotated_axes.T)
    unexplained = np.sum((centered.std / scale) ** 2) - explained_variance.sum()
    residual_variance = unexplained / max(used.sum() - n_components, 1)

    components = np.zeros((n_components, n_columns))
    components[:, used] = rotated_axes
    column_scale = np.ones(n_columns)
    column_scale[used] = scale
    mean = np.zeros(n_columns)
    mean[used] = centered.mean
    variance = np.zeros(n_columns)
    variance[used] = centered.std**2
    covariances = np.zeros((n_components, n_columns))
    covariances[:, used] = centered.rmatvec(scores).T / n_rows
    # Regression on the scores also reconstructs the unused columns.
    if not used.all():
        moments = _compute_moments(matrix[:, ~used], scores)
        mean[~used], variance[~used], covariances[:, ~used] = moments
    return ProbabilisticPCA(
        mean=mean,
        variance=variance,
        scale=column_scale,
        used=used,
        components=components,
        explained_variance=explained_variance,
        residual_variance=float(max(residual_variance, min_variance)),
        projection=np.ascontiguousarray((components / column_scale).T),
        loadings=covariances / explained_variance[:, None],
    )


def _compute_moments(
    columns: Any, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns' means, variances and covariances with ``scores``."""
    n_observed = np.full(columns.shape[1], len(scores))
    if not sparse.issparse(columns):
        missing = np.isnan(columns)
        n_observed -= missing.sum(axis=0)
        means = np.nansum(columns, axis=0) / n_observed.clip(1)
        columns = np.where(missing, means, columns)
    centered = CenteredMatrix(columns)
    degrees_of_freedom = (n_observed - 1).clip(1)
    is_constant = centered.std <= 1e-12 * np.abs(centered.mean)
    variances = centered.std**2 * centered.shape[0] / degrees_of_freedom
    covariances = centered.rmatvec(scores).T / degrees_of_freedom
    return centered.mean, np.where(is_constant, 0, variances), covariances
