"""A covariance matrix of few rows and many columns, in memory linear in the columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skdigest._stats.gaussian import is_wide


@dataclass(frozen=True)
class GramMatrix:
    """The matrix ``factor.T @ factor``. A sum is dense unless it stays wide."""

    factor: np.ndarray  # (rank, n_features)

    # Makes numpy defer to the reflected operators.
    __array_ufunc__ = None

    def __mul__(self, weight: float) -> "GramMatrix":
        return GramMatrix(self.factor * np.sqrt(weight))

    def __add__(self, other: "Covariance") -> "Covariance":
        if isinstance(other, np.ndarray):
            return np.asarray(np.asarray(self) + other)
        factor = np.vstack([self.factor, other.factor])
        result = GramMatrix(factor[factor.any(axis=1)])
        return result if is_wide(*result.factor.shape) else np.asarray(result)

    __radd__ = __add__

    def diagonal(self) -> np.ndarray:
        """Return the diagonal."""
        return np.asarray(np.einsum("ij,ij->j", self.factor, self.factor))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.factor.T @ self.factor, dtype)


Covariance = np.ndarray | GramMatrix
