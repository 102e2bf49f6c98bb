"""The SVD of a centred dense or sparse matrix, with scaled rows and columns."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skdigest._base.arrays import normalize_rows, to_dense
from skdigest.decomposition._lanczos import (
    MAX_EXACT_SIZE,
    RankSelector,
    compute_exact_eigenpairs,
    estimate_eigenpairs,
)
from skdigest.decomposition._pip.ordinal_items import OrdinalItems


class CenteredMatrix:
    """The linear operator ``weights[:, None] * (matrix - mean)``.

    ``mean`` is weighted by the squared ``weights``. A dense matrix is centred in
    ``values``. A sparse one stays sparse, and each product subtracts ``offset``.
    ``shape`` counts degrees of freedom, so it has one row less than the matrix.
    With ``items``, the SVD is that of their linearised Gram matrix.
    """

    def __init__(
        self,
        matrix: Any,
        weights: np.ndarray | None = None,
        items: OrdinalItems | None = None,
    ) -> None:
        n_rows, n_columns = matrix.shape
        self.items = items
        self.weights = np.ones(n_rows) if weights is None else weights
        self._total_weight = self.weights @ self.weights
        self.mean = self.weights**2 @ matrix / self._total_weight
        if sparse.issparse(matrix):
            self.values = sparse.diags_array(self.weights) @ matrix
            self.offset = self.mean
            raw_squares = self.values.power(2).sum(axis=0)
            squares = raw_squares - self._total_weight * self.offset**2
        else:
            self.values = matrix - self.mean
            self.offset = np.zeros(n_columns)
            if weights is not None:
                self.values *= weights[:, None]
            squares = np.einsum("ij,ij->j", self.values, self.values)
        self.shape = (n_rows - 1, n_columns)
        self._uses_column_gram = self.shape[0] >= n_columns or items is not None
        self.is_small = min(self.shape) <= MAX_EXACT_SIZE
        self.std = np.sqrt(squares.clip(0) / self.shape[0])

    def compute_svd(
        self, scale: np.ndarray, select_rank: RankSelector
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return all singular values of ``self / scale``, and its principal axes.

        The axes have shape (select_rank(singular_values), n_columns).
        """
        divisor = scale[:, None]
        n_values = min(self.shape)

        def multiply_gram(vectors: np.ndarray) -> np.ndarray:
            if self._uses_column_gram:
                product = self.rmatvec(self.matvec(vectors / divisor))
                return np.asarray(product / divisor)
            return self.matvec(self.rmatvec(vectors) / divisor**2)

        def select_gram_rank(eigenvalues: np.ndarray) -> int:
            return select_rank(np.sqrt(eigenvalues[:n_values]))

        if self.is_small:
            eigenvalues, eigenvectors = compute_exact_eigenpairs(
                self.compute_gram(scale), select_gram_rank
            )
        else:
            eigenvalues, eigenvectors = estimate_eigenpairs(
                multiply_gram, min(self.values.shape), select_gram_rank
            )
        singular_values = np.sqrt(eigenvalues[:n_values])
        if self._uses_column_gram:
            return singular_values, eigenvectors.T
        directions = self.rmatvec(eigenvectors) / divisor
        return singular_values, normalize_rows(directions.T)

    def compute_leading_axes(self, scale: np.ndarray, rank: int) -> np.ndarray:
        """Return the principal axes of ``self / scale``, shape (rank, n_columns)."""
        return self.compute_svd(scale, select_rank=lambda _: rank)[1]

    def matvec(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``self @ vectors``."""
        centering = np.outer(self.weights, self.offset @ vectors)
        return np.asarray(self.values @ vectors - centering)

    def rmatvec(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``self.T @ vectors``."""
        centering = np.outer(self.offset, self.weights @ vectors)
        return np.asarray(self.values.T @ vectors - centering)

    def compute_squared_row_norms(self, scale: np.ndarray) -> np.ndarray:
        """Return the squared norm of each row of ``self / scale``."""
        precisions = scale**-2.0
        if not sparse.issparse(self.values):
            return np.asarray(self.values**2 @ precisions)
        return np.asarray(
            self.values.power(2) @ precisions
            - 2 * self.weights * (self.values @ (self.offset * precisions))
            + self.weights**2 * (self.offset**2 @ precisions)
        )

    def compute_gram(self, scale: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of the columns of ``self / scale``, or of its rows."""
        if self._uses_column_gram:
            return np.asarray(self._column_gram / np.outer(scale, scale))
        scaled = self.values / scale
        gram = to_dense(scaled @ scaled.T)
        # Centring projects this direction out of both sides.
        unit_weights = self.weights / np.sqrt(self._total_weight)
        gram -= np.outer(gram @ unit_weights, unit_weights)
        return np.asarray(gram - np.outer(unit_weights, unit_weights @ gram))

    @property
    def is_mostly_items(self) -> bool:
        """Whether most columns are binary or ordinal items."""
        return self.items is not None and 2 * len(self.items.columns) > self.shape[1]

    @cached_property
    def _column_gram(self) -> np.ndarray:
        centering = self._total_weight * np.outer(self.offset, self.offset)
        gram = np.asarray(to_dense(self.values.T @ self.values) - centering)
        return gram if self.items is None else self.items.linearize_gram(gram)


def standardize_columns(rows: np.ndarray) -> np.ndarray:
    """Scale each column's observed cells to mean 0 and variance 1; set NaN to 0."""
    observed = ~np.isnan(rows)
    n_observed = observed.sum(axis=0).clip(1)
    zero_filled = np.where(observed, rows, 0)
    centered = (zero_filled - zero_filled.sum(axis=0) / n_observed) * observed
    std = np.sqrt(np.einsum("ij,ij->j", centered, centered) / n_observed)
    return np.asarray(centered / np.where(std > 0, std, 1))


def normalize_signs(axes: np.ndarray) -> np.ndarray:
    """Flip each row of ``axes`` so that its entry of largest magnitude is positive."""
    largest = axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]
    return np.asarray(axes * np.sign(largest)[:, None])
