"""Select the unlabelled rows whose labels would be the most informative."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

# Time bounds: the rows to select from, and the labelled rows to condition on.
MAX_CANDIDATES = 1500
MAX_LABELED_ROWS = 500
# The RBF kernel's decay rate, relative to the mean squared distance.
KERNEL_DECAY = 1.5
# The variance of a label's noise, relative to the kernel's.
NOISE_VARIANCE = 0.5


def suggest_rows(
    compute_features: Callable[[np.ndarray], np.ndarray],
    data: np.ndarray,
    labeled_mask: np.ndarray,
    n_selected: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the indices of up to ``n_selected`` unlabelled rows, from a sample."""
    permutation = rng.permutation(len(data))
    labeled = permutation[labeled_mask[permutation]][:MAX_LABELED_ROWS]
    candidates = permutation[~labeled_mask[permutation]][:MAX_CANDIDATES]
    if len(candidates) <= 1:
        return candidates
    rows = np.concatenate([labeled, candidates])
    selected = _select_informative_rows(
        compute_features(data[rows]),
        n_labeled=len(labeled),
        n_selected=min(n_selected, len(candidates)),
    )
    return rows[selected]


def _select_informative_rows(
    features: np.ndarray, n_labeled: int, n_selected: int
) -> np.ndarray:
    """Return the indices of ``n_selected`` rows; the first ``n_labeled`` have labels.

    Each step greedily selects the row that most reduces the total posterior variance of
    a Gaussian process, which avoids both redundant rows and outliers. The classifier's
    uncertainty is not used: labels from its boundary are a biased sample, and improve
    it less than random ones.
    """
    distances = euclidean_distances(features, squared=True)
    kernel = np.exp(-KERNEL_DECAY * distances / max(distances.mean(), 1e-12))
    labeled_kernel = kernel[:n_labeled, :n_labeled] + NOISE_VARIANCE * np.eye(n_labeled)
    cross_kernel = kernel[:n_labeled, n_labeled:]
    explained = cross_kernel.T @ np.linalg.solve(labeled_kernel, cross_kernel)
    covariance = kernel[n_labeled:, n_labeled:] - explained

    # A duplicate of a labelled or selected row ranks below every other row.
    is_duplicate = distances[n_labeled:] <= 1e-10 * distances.mean()
    is_redundant = is_duplicate[:, :n_labeled].any(axis=1)
    selected: list[int] = []
    for _ in range(n_selected):
        variances = covariance.diagonal() + NOISE_VARIANCE
        gains = np.einsum("ij,ij->i", covariance, covariance) / variances
        gains[is_redundant] = -1
        gains[selected] = -2
        best = int(gains.argmax())
        selected.append(best)
        is_redundant |= is_duplicate[:, n_labeled + best]
        covariance -= np.outer(covariance[best], covariance[best] / variances[best])
    return n_labeled + np.array(selected)
