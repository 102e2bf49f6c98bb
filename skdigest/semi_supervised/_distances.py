"""The teacher's candidate distances, which are fitted on all rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from skdigest._stats.gaussian import (
    compute_class_means,
    compute_pooled_covariance,
    compute_whitening_matrix,
)
from skdigest.nn.neighbors import find_nearest_neighbors

# A time bound on the principal components and on the columns of the L1 distance.
MAX_COMPONENTS = 128
# A time bound on the rows from which components and neighbours are taken.
MAX_REFERENCE_ROWS = 4000
N_NEIGHBORS = 10
# A short random walk contracts each cluster towards its centre.
N_SMOOTHING_STEPS = 2
# Random projections approximate the distribution after a long random walk.
N_PROJECTIONS = 16
N_WALK_STEPS = 150
# The prior weight of a metric that excels on a few tables and is noisy on most.
# Selected on the design tables of the "Few labels" benchmark.
SPECIALIZED_PRIOR = 0.25


class MetricSpace(NamedTuple):
    """Coordinates of all rows, compared by squared Euclidean or by L1 distance.

    If labels weight the columns, ``refit(targets, rows)`` returns the space of ``rows``
    alone, weighted by other ``targets``.
    """

    points: np.ndarray
    uses_l1: bool = False
    prior_weight: float = 1.0
    refit: Callable[[np.ndarray, np.ndarray], "MetricSpace"] | None = None

    def compute_distances(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the distance matrix between two sets of row indices."""
        first = self.points[rows]
        second = self.points[columns]
        if self.uses_l1:
            return np.asarray(cdist(first, second, "cityblock"))
        return np.asarray(euclidean_distances(first, second, squared=True))


def fit_metric_spaces(
    features: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> list[MetricSpace]:
    """Return a metric space for each common kind of class structure.

    ``targets`` are one-hot, and 0 for unlabelled rows.
    """
    centered = features - features.mean(axis=0)
    references = rng.permutation(len(centered))[:MAX_REFERENCE_ROWS]
    components, variances = compute_principal_components(centered, references)

    ranks = rankdata(centered, axis=0)
    ranks = (ranks - ranks.mean(axis=0)) / (ranks.std(axis=0) + 1e-12)
    # A rare indicator keeps its small scale.
    ranks *= np.minimum(1.5 * centered.std(axis=0), 1)
    rank_components, rank_variances = compute_principal_components(ranks, references)

    ranges = np.ptp(centered, axis=0)
    range_scaled = centered / np.where(ranges > 0, ranges, 1)
    range_components, _ = compute_principal_components(range_scaled, references)
    whitened = _whiten_within_classes(range_components, targets)

    graph = _build_neighbor_graph(whitened, references)
    smoothed = _diffuse_signals(
        graph, references, whitened[references], N_SMOOTHING_STEPS
    )
    projections = rng.standard_normal((len(references), N_PROJECTIONS))
    diffused = _diffuse_signals(graph, references, projections, N_WALK_STEPS)
    diffused = normalize(diffused - diffused.mean(axis=0))
    fully_whitened = components * (variances + 0.003) ** -0.5
    return [
        MetricSpace(centered),
        # The classes differ in the residuals of strongly correlated columns.
        MetricSpace(components * (variances + 0.03) ** -0.25),
        MetricSpace(fully_whitened, prior_weight=SPECIALIZED_PRIOR),
        # They differ in the common factors of many columns.
        MetricSpace(rank_components * rank_variances**0.25),
        # A few of many columns are relevant.
        _weight_columns(centered, targets, uses_l1=False),
        # Those columns are skewed and have axis-aligned effects, as trees assume.
        _weight_columns(ranks, targets, uses_l1=True),
        # The classes have a common covariance.
        MetricSpace(whitened, prior_weight=SPECIALIZED_PRIOR),
        # The classes are clusters.
        MetricSpace(smoothed),
        # They are elongated manifolds, which only a long random walk covers.
        MetricSpace(diffused),
    ]


def compute_principal_components(
    centered: np.ndarray,
    references: np.ndarray | slice,
    n_components: int = MAX_COMPONENTS,
) -> tuple[np.ndarray, np.ndarray]:
    """Project on the principal axes of the ``references`` rows.

    Return the projections, and the axes' variances divided by their mean.
    """
    _, singular_values, axes = randomized_svd(
        centered[references], n_components, n_iter=2, random_state=0
    )
    variances = singular_values**2
    return centered @ axes.T, variances / (np.mean(variances) + 1e-12)


def _weight_columns(
    features: np.ndarray, targets: np.ndarray, uses_l1: bool
) -> MetricSpace:
    """Return the space in which each column counts by its relevance to ``targets``."""
    variances = features.var(axis=0)

    def fit_space(targets: np.ndarray, rows: np.ndarray | slice) -> MetricSpace:
        points = features[rows]
        relevance = _compute_explained_variance(points, targets, variances)
        if not uses_l1:
            return MetricSpace(points * np.sqrt(relevance))
        columns = np.argsort(-relevance)[:MAX_COMPONENTS]
        return MetricSpace(points[:, columns] * relevance[columns], uses_l1=True)

    return fit_space(targets, slice(None))._replace(refit=fit_space)


def _compute_explained_variance(
    features: np.ndarray, targets: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return the fraction of each column's variance that lies between the classes."""
    labeled_mask = targets.any(axis=1)
    centered = features[labeled_mask] - features[labeled_mask].mean(axis=0)
    labels = targets[labeled_mask]
    class_sizes = labels.sum(axis=0).clip(1)
    between = (np.square(labels.T @ centered) / class_sizes[:, None]).sum(axis=0)
    total = np.square(centered).sum(axis=0) + variances / 2 + 1e-12
    return np.asarray(between / total)


def _whiten_within_classes(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Whiten by the pooled covariance, with each row in its nearest label's class."""
    labeled = np.flatnonzero(targets.any(axis=1))
    tensor = torch.tensor(points, dtype=torch.float32)
    _, neighbors = find_nearest_neighbors(tensor, tensor[labeled], 1)
    nearest = labeled[neighbors[:, 0].numpy()]
    _, classes = np.unique(targets[nearest].argmax(axis=1), return_inverse=True)
    means = compute_class_means(points, classes, classes.max() + 1)
    covariance = compute_pooled_covariance(points, classes, means)
    ridge = 0.1 * points.var(axis=0).mean() + 1e-12
    whitening = compute_whitening_matrix(covariance + ridge * np.eye(len(covariance)))
    return np.asarray(points @ whitening)


def _build_neighbor_graph(
    points: np.ndarray, references: np.ndarray
) -> sparse.csr_array:
    """Return the (n_rows, n_references) matrix that averages nearest references."""
    tensor = torch.tensor(points, dtype=torch.float32)
    n_neighbors = min(N_NEIGHBORS, len(references))
    _, neighbors = find_nearest_neighbors(tensor, tensor[references], n_neighbors)
    indices = neighbors.numpy().ravel()
    values = np.full(len(indices), 1 / n_neighbors)
    indptr = n_neighbors * np.arange(len(points) + 1)
    return sparse.csr_array((values, indices, indptr), (len(points), len(references)))


def _diffuse_signals(
    graph: sparse.csr_array, references: np.ndarray, signals: np.ndarray, n_steps: int
) -> np.ndarray:
    """Diffuse the references' ``signals`` on the graph, and extend them to all rows."""
    adjacency = graph[references] + graph[references].T
    transition = sparse.diags_array(1 / adjacency.sum(axis=1)) @ adjacency
    for _ in range(n_steps):
        signals = transition @ signals
    return np.asarray(graph @ signals)
