"""Replace the indicators of one variable by uncorrelated contrasts of its levels.

Indicators are mutually exclusive, so their noise is correlated and resembles signal.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skdigest.decomposition._pip.centered_matrix import standardize_columns

# A contrast is retained if its correlation with the other columns is at least this
# fraction of the largest. The levels of a binned variable also have a weaker quadratic
# contrast, which would add the square of that variable as a factor.
MIN_RELATIVE_CORRELATION = 0.5
# The strongest contrast is significant at this multiple of the largest from noise.
MIN_EDGE_RATIO = 1.2
# Two columns that never co-occur are exclusive if independence predicts more than this.
MIN_EXPECTED_COOCCURRENCES = 2
# Among many pairs of rare items, some never co-occur by chance. So a whole set must
# have more expected co-occurrences than this plus the logarithm of the pair count.
MIN_LOG_EVIDENCE = 5
_SCREENING_ROWS = 500


class ContrastCoding(NamedTuple):
    """Sparse linear maps, which are the identity on the columns of no indicator set."""

    to_contrasts: Any  # (n_columns, n_contrasts)
    to_columns: Any  # (n_contrasts, n_columns)


def fit_contrast_coding(rows: np.ndarray, sources: np.ndarray) -> ContrastCoding | None:
    """Return the coding of ``rows``, or None if it has no set of indicators.

    ``sources`` has the index of the table's column from which each column was made.
    """
    indices = np.arange(len(sources))
    groups = np.split(indices, np.flatnonzero(np.diff(sources)) + 1)
    indicator_sets = [group.tolist() for group in groups if len(group) > 1]
    # The user may have one-hot encoded other variables.
    single_columns = indices[np.bincount(sources)[sources] == 1]
    indicator_sets += _find_indicator_sets(rows, single_columns)
    if not indicator_sets:
        return None
    standardized = standardize_columns(rows)
    std = np.nanstd(rows, axis=0)
    indicators = np.concatenate(indicator_sets)
    other_columns = np.setdiff1d(np.arange(rows.shape[1]), indicators)
    forward_blocks = [sparse.eye_array(len(other_columns))]
    inverse_blocks = [sparse.eye_array(len(other_columns))]
    for members in indicator_sets:
        correlations = standardized[:, members].T @ standardized / len(rows)
        within_set = correlations[:, members]
        correlations[:, members] = 0
        contrasts = _select_contrasts(within_set, correlations, len(rows))
        forward_blocks.append(contrasts / std[members, None])
        inverse_blocks.append(within_set @ contrasts * std[members, None])
    order = np.argsort(np.append(other_columns, indicators))
    forward = sparse.csr_array(sparse.block_diag(forward_blocks))
    inverse = sparse.csr_array(sparse.block_diag(inverse_blocks))
    return ContrastCoding(to_contrasts=forward[order], to_columns=inverse[order].T)


def _select_contrasts(
    within_set: np.ndarray, with_others: np.ndarray, n_rows: int
) -> np.ndarray:
    """Return whitened contrasts, shape (n_members, n_contrasts), from correlations."""
    variances, axes = np.linalg.eigh(within_set)
    is_nonzero = variances > 1e-9
    whitening = axes[:, is_nonzero] / np.sqrt(variances[is_nonzero])
    rotation, norms, _ = np.linalg.svd(whitening.T @ with_others, full_matrices=False)
    squares = norms**2
    # Sampling noise adds to every square, which hides the difference between them.
    noise_edge = np.sqrt(with_others.shape).sum() ** 2 / n_rows
    if squares[0] > MIN_EDGE_RATIO * noise_edge:
        squares -= with_others.shape[1] / n_rows
    is_retained = squares >= MIN_RELATIVE_CORRELATION**2 * squares[0]
    return np.asarray(whitening @ rotation[:, is_retained])


def _find_indicator_sets(rows: np.ndarray, columns: np.ndarray) -> list[list[int]]:
    """Group greedily the binary ``columns`` that are pairwise mutually exclusive."""
    low = np.fmin.reduce(rows)
    high = np.fmax.reduce(rows)
    binary_columns = columns
    for subset in (rows[:_SCREENING_ROWS], rows):
        values = subset[:, binary_columns]
        is_interior = (low[binary_columns] < values) & (values < high[binary_columns])
        binary_columns = binary_columns[~is_interior.any(axis=0)]

    is_high = (rows[:, binary_columns] > low[binary_columns]).astype(np.float32)
    is_observed = (~np.isnan(rows[:, binary_columns])).astype(np.float32)
    frequencies = is_high.sum(axis=0) / is_observed.sum(axis=0)
    expected = is_observed.T @ is_observed * np.outer(frequencies, frequencies)
    is_exclusive = (is_high.T @ is_high == 0) & (expected > MIN_EXPECTED_COOCCURRENCES)

    indicator_sets = []
    is_unassigned = is_exclusive.any(axis=0)
    for j in range(len(binary_columns)):
        members = [j]
        candidates = is_exclusive[j] & is_unassigned & is_unassigned[j]
        while candidates.any():
            members.append(int(candidates.argmax()))
            candidates &= is_exclusive[members[-1]]
        evidence = np.triu(expected[np.ix_(members, members)], 1).sum()
        if evidence > MIN_LOG_EVIDENCE + np.log(expected.size):
            is_unassigned[members] = False
            indicator_sets.append(binary_columns[members].tolist())
    return indicator_sets
