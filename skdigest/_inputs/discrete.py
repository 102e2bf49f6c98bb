"""The discrete part of a table's rows, as the generative models represent it."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class DiscreteEncoding:
    """Encodes each column's category, its flag, or whether its number is present.

    A column's discrete value is its code, clipped at ``max_codes[column]``. Rare
    categories thus share one value, and a maximum of 0 leaves only presence.
    ``observed_values`` has the sorted values of training, with NaN for missing. The
    *index* of a value is its position there counted from 1, or 0 if it is unseen.
    """

    max_codes: dict[int, int]
    observed_values: dict[int, np.ndarray]

    @classmethod
    def from_codes(
        cls, codes: np.ndarray, max_codes: dict[int, int], min_values: int = 1
    ) -> Self:
        """Fit on the columns in ``max_codes`` with ``min_values`` values or more."""
        observed_values = {}
        for j, max_code in max_codes.items():
            values = np.unique(_discretize_codes(codes[:, j], max_code))
            if len(values) >= min_values:
                observed_values[j] = values
        return cls({j: max_codes[j] for j in observed_values}, observed_values)

    @property
    def sizes(self) -> list[int]:
        """Each column's number of observed values."""
        return [len(values) for values in self.observed_values.values()]

    def to_indices(self, codes: np.ndarray) -> np.ndarray:
        """Return indices of shape (n_samples, n_discrete_columns)."""
        indices = np.zeros((len(codes), len(self.observed_values)), int)
        for i, (j, observed) in enumerate(self.observed_values.items()):
            values = _discretize_codes(codes[:, j], self.max_codes[j])
            positions = observed.searchsorted(values).clip(max=len(observed) - 1)
            nearest = observed[positions]
            is_match = (nearest == values) | (np.isnan(nearest) & np.isnan(values))
            indices[:, i] = np.where(is_match, positions + 1, 0)
        return indices

    def to_indicators(self, codes: np.ndarray) -> np.ndarray:
        """Return one-hot booleans of shape (n_samples, sum(sizes))."""
        columns = zip(self.to_indices(codes).T, self.sizes, strict=True)
        blocks = [indices[:, None] - 1 == np.arange(size) for indices, size in columns]
        return np.hstack([np.empty((len(codes), 0), bool), *blocks])

    def decode_indicators(self, indicators: np.ndarray) -> np.ndarray:
        """Return the index of each column's largest indicator; 0 if none exceeds 0."""
        blocks = np.hsplit(indicators, np.cumsum(self.sizes, dtype=int))
        indices = np.zeros((len(indicators), len(self.observed_values)), int)
        for output, block in zip(indices.T, blocks, strict=False):
            output[:] = np.where(block.max(axis=1) > 0, block.argmax(axis=1) + 1, 0)
        return indices

    def to_codes(self, numbers: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Merge ``indices`` into the numeric codes ``numbers``; index 0 gives NaN."""
        codes = numbers.copy()
        for i, (j, observed) in enumerate(self.observed_values.items()):
            values = np.append(np.nan, observed)[indices[:, i]]
            # For presence alone the values are 0 and NaN, so the sum masks the number.
            codes[:, j] = values if self.max_codes[j] else codes[:, j] + values
        return codes


def _discretize_codes(codes: np.ndarray, max_code: int) -> np.ndarray:
    return np.asarray(codes.clip(0, max_code).round())
