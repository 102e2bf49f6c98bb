"""Find duplicated rows, as made by joins and resampling, but not natural repeats."""

from typing import Any

import numpy as np
from scipy import sparse

# A table with fewer distinct rows enumerates cases, which new rows will repeat.
MIN_DISTINCT_ROWS = 50
# Repeats are natural if equal rows differ in y this often, relative to any two rows.
MAX_DISAGREEMENT = 0.2
# A repeat is a duplicate if independent columns would give it fewer expected matches.
MAX_EXPECTED_MATCHES = 0.05
# Without y, a row is a recurring state (an idle machine) if it is this many times as
# frequent as the median row, and exceeds this fraction of the table.
STATE_FACTOR = 10
STATE_FRACTION = 0.01
_SAMPLE_ROWS = 2000
_CELLS_PER_CHUNK = 2**16
_SKETCH_COLUMNS = 16


def find_duplicates(
    rows: Any, y: np.ndarray | None = None, exempt_natural_repeats: bool = True
) -> np.ndarray | None:
    """Return the index of each row's first occurrence; None if there is no duplicate.

    Equal rows are duplicates if they are unlikely to be equal at random, and equal rows
    nearly always have equal targets. ``y`` is numeric, with NaN for unlabelled rows.
    ``exempt_natural_repeats`` exempts small enumerations and recurring states.
    """
    rows = _sketch_rows(rows) if sparse.issparse(rows) else rows.reshape(len(rows), -1)
    hashes = hash_rows(rows)
    if np.diff(np.sort(hashes)).all():
        return None
    _, first_indices, distinct_ids, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    if exempt_natural_repeats and len(first_indices) < MIN_DISTINCT_ROWS:
        return None

    is_candidate = counts > 1
    if exempt_natural_repeats and y is None:
        max_count = max(STATE_FACTOR * np.median(counts), STATE_FRACTION * len(rows))
        is_candidate &= counts <= max_count
    is_candidate[is_candidate] = _is_improbable_repeat(
        rows, first_indices[is_candidate], first_indices
    )
    candidates = np.flatnonzero(is_candidate[distinct_ids])
    if not len(candidates):
        return None

    keys = hashes[candidates]
    if y is not None:
        y = y.reshape(len(y), -1)
        target_hashes = hash_rows(y)
        is_labeled = ~np.isnan(y).any(axis=1)
        labeled = candidates[is_labeled[candidates]]
        among_equal_rows = _measure_disagreement(
            hashes[labeled], target_hashes[labeled]
        )
        among_all_rows = _measure_disagreement(
            np.zeros(is_labeled.sum(), np.uint64), target_hashes[is_labeled]
        )
        if among_equal_rows > MAX_DISAGREEMENT * among_all_rows:
            return None
        if is_labeled.all():  # otherwise a duplicate may lack the label
            keys = keys + target_hashes[candidates]
    _, first_by_key, key_ids = np.unique(keys, return_index=True, return_inverse=True)
    first_occurrences = np.arange(len(rows))
    first_occurrences[candidates] = candidates[first_by_key][key_ids]
    return first_occurrences


def mask_first_occurrences(duplicates: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Return a mask of the rows that do not duplicate an earlier row."""
    if duplicates is None:
        return np.ones(n_rows, bool)
    return np.asarray(duplicates == np.arange(n_rows))


def _sketch_rows(matrix: Any) -> np.ndarray:
    """Return dense random projections of sparse rows, over disjoint sets of columns."""
    columns = np.arange(matrix.shape[1])
    factors = np.random.default_rng(0).random(len(columns))
    projection = sparse.csr_array((factors, (columns, columns % _SKETCH_COLUMNS)))
    return np.asarray((matrix @ projection).toarray())


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return a 64-bit multiplicative hash of each row."""
    n_rows, n_columns = rows.shape
    factors = np.random.default_rng(0).integers(2**64, size=n_columns, dtype=np.uint64)
    factors |= np.uint64(1)
    hashes = np.empty(n_rows, np.uint64)
    chunk_rows = _CELLS_PER_CHUNK // n_columns + 1
    for start in range(0, n_rows, chunk_rows):
        chunk = slice(start, start + chunk_rows)
        # Adding zero turns -0.0 into 0.0.
        bits = np.add(rows[chunk], 0, dtype=np.float64).view(np.uint64)
        # A round number has only high bits, which the product would overflow away.
        bits ^= bits >> np.uint64(32)
        hashes[chunk] = np.einsum("ij,j->i", bits, factors)
    return hashes


def _is_improbable_repeat(
    rows: np.ndarray, candidates: np.ndarray, distinct_indices: np.ndarray
) -> np.ndarray:
    """Mask the candidate rows that independent columns would rarely generate twice."""
    # distinct_indices is sorted by hash, so its head is a random sample.
    sample = rows[distinct_indices[:_SAMPLE_ROWS]]
    n_distinct = len(distinct_indices)
    expected_matches = np.full(len(candidates), float(n_distinct))
    undecided = np.arange(len(candidates))
    for column in range(rows.shape[1]):
        reference = np.sort(sample[:, column])
        values = rows[candidates[undecided], column]
        counts = reference.searchsorted(values, "right") - reference.searchsorted(
            values
        )
        expected_matches[undecided] *= np.maximum(
            counts / len(reference), 1 / n_distinct
        )
        undecided = undecided[expected_matches[undecided] >= MAX_EXPECTED_MATCHES]
        if not len(undecided):
            break
    return expected_matches < MAX_EXPECTED_MATCHES


def _measure_disagreement(keys: np.ndarray, targets: np.ndarray) -> float:
    """Return the probability that two rows with equal keys have different targets."""
    n_same_key = _count_other_occurrences(keys)
    n_same_key_and_target = _count_other_occurrences(keys + targets)
    is_repeated = n_same_key > 0
    if not is_repeated.any():
        return 0.0
    agreement = n_same_key_and_target[is_repeated] / n_same_key[is_repeated]
    return float(1 - np.mean(agreement))


def _count_other_occurrences(values: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] - 1)
