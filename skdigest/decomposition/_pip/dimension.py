"""Select the dimension that minimises the PIP loss."""

from dataclasses import dataclass

import numpy as np

# A time and memory bound on the eigenvectors to compute.
MAX_COMPONENTS = 1000


@dataclass(frozen=True)
class DimensionSelection:
    """The selected dimension, and the quantities that determine the PIP loss.

    ``PIPDimensionSelector`` documents the fields; ``shape`` is that of the matrix.
    """

    n_components: int
    n_factors: int
    singular_values: np.ndarray
    spectrum: np.ndarray
    noise_level: float
    shape: tuple[int, int]
    alpha: float


@dataclass(frozen=True)
class DimensionRule:
    """The user's parameters for the selection; None means an automatic dimension."""

    alpha: float
    n_components: int | None = None

    def select_dimension(
        self,
        singular_values: np.ndarray,
        spectrum: np.ndarray,
        noise_level: float,
        shape: tuple[int, int],
        min_factors: int = 0,
    ) -> DimensionSelection:
        """Minimise the loss, but retain at least ``min_factors`` components."""
        n_useful = self.count_useful_components(spectrum / noise_level, shape)
        n_factors = min(max(n_useful, min_factors), MAX_COMPONENTS)
        n_components = self.n_components or max(n_factors, 1)
        if n_components > len(singular_values):
            raise ValueError(
                f"n_components must be at most {len(singular_values)}, the rank of X "
                f"without its redundant rows and columns; got {n_components}."
            )
        return DimensionSelection(
            n_components,
            n_factors,
            singular_values,
            spectrum,
            noise_level,
            shape,
            self.alpha,
        )

    def count_useful_components(
        self, spectrum: np.ndarray, shape: tuple[int, int]
    ) -> int:
        """Count the singular values of a signal in unit noise that lower the loss.

        In the limit of large matrices, a noisy singular value and the cosine between
        the noisy and the true singular vector have closed forms.
        """
        n_rows, n_columns = shape
        snr = spectrum**2
        snr = snr[snr > np.sqrt(n_rows * n_columns)]  # the detection threshold
        inflation = (1 + n_rows / snr) * (1 + n_columns / snr)
        squared_cosine = (1 - n_rows * n_columns / snr**2) / (1 + n_rows / snr)
        return int(np.sum(2 * squared_cosine > inflation**self.alpha))
