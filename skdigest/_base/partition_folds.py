"""Folds of a partitioned table, which each partition computes for its own rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from skdigest._base.duplicates import find_duplicates, hash_rows
from skdigest._base.partitions import Rows, draw_uniforms
from skdigest._base.splits import assign_folds


@dataclass(frozen=True)
class FoldAssigner:
    """``assign_folds`` as a function of one row, fitted on a sample.

    With ``shuffle``, the fold is a hash of the row's codes, so that duplicates share
    it. The ``natural_repeats`` are spread over the folds by a hash of their index.
    ``block_starts`` has shape (n_classes, n_folds - 1).
    """

    n_folds: int
    shuffle: bool
    seed: np.uint64
    natural_repeats: np.ndarray
    block_starts: np.ndarray
    fold_by_group: pd.Series | None

    @classmethod
    def fit(
        cls,
        rows: Rows,
        codes: np.ndarray,
        n_folds: int,
        shuffle: bool,
        rng: np.random.Generator,
        class_indices: np.ndarray | None = None,
    ) -> Self:
        """Fit on a sample. With ``class_indices``, each class has its own blocks."""
        fold_by_group = None
        if rows.groups is not None:
            folds = assign_folds(
                len(codes), n_folds, rng, groups=rows.groups, shuffle=shuffle
            )
            fold_by_group = pd.Series(folds).groupby(rows.groups).first()
        if class_indices is None:
            class_indices = np.zeros(len(codes), np.intp)
        probabilities = np.arange(1, n_folds) / n_folds
        block_starts = [
            np.quantile(rows.indices[class_indices == index], probabilities)
            for index in range(class_indices.max() + 1)
        ]
        return cls(
            n_folds=n_folds,
            shuffle=shuffle,
            seed=rng.integers(2**64, dtype=np.uint64),
            natural_repeats=_find_natural_repeats(codes),
            block_starts=np.array(block_starts),
            fold_by_group=fold_by_group,
        )

    def assign_rows(
        self, rows: Rows, codes: np.ndarray, class_indices: np.ndarray | int = 0
    ) -> np.ndarray:
        """Return the fold of each row."""
        if not self.shuffle:
            is_earlier = rows.indices[:, None] < self.block_starts[class_indices]
            folds = is_earlier.sum(axis=1)
        else:
            keys = (
                self._compute_keys(rows, codes) if rows.groups is None else rows.groups
            )
            folds = self.n_folds * draw_uniforms(keys, self.seed)
        folds = folds.astype(np.intp)
        if self.fold_by_group is not None:
            positions = self.fold_by_group.index.get_indexer(rows.groups)
            is_sampled = positions >= 0
            folds[is_sampled] = self.fold_by_group.to_numpy()[positions[is_sampled]]
        return np.asarray(folds)

    def _compute_keys(self, rows: Rows, codes: np.ndarray) -> np.ndarray:
        hashes = _hash_codes(codes)
        is_natural = pd.Index(hashes).isin(self.natural_repeats)
        return np.where(is_natural, rows.indices.astype(np.uint64), hashes)


def _hash_codes(codes: np.ndarray) -> np.ndarray:
    """Hash each row; NaN has several bit patterns, so it is replaced first."""
    return hash_rows(np.fmin(codes, np.inf))


def _find_natural_repeats(codes: np.ndarray) -> np.ndarray:
    """Return the hashes of the rows that occur repeatedly and are not duplicates."""
    hashes = _hash_codes(codes)
    duplicates = find_duplicates(codes)
    if duplicates is not None:
        hashes = hashes[np.unique(duplicates)]
    distinct, counts = np.unique(hashes, return_counts=True)
    return np.asarray(distinct[counts > 1])
