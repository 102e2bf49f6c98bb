"""Pair the unit rows of two spaces by CSLS, and refine a rotation from those pairs."""

from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Generator, Tensor
from torch.nn.functional import normalize

from skdigest.nn.neighbors import find_nearest_neighbors

# The size of CSLS's neighbourhood, as in Conneau et al. (2018).
N_NEIGHBORS = 10
# The fraction of rows that are candidates in each iteration of self-learning. Dropping
# most of them at first escapes local optima; a longer schedule costs time.
CANDIDATE_SCHEDULE = (0.1,) * 15 + (0.2,) * 5 + (0.4,) * 5
N_FINAL_ITERATIONS = 6
# More clusters would encode individual rows, which only a true alignment matches.
ROWS_PER_CLUSTER = 40
MAX_CLUSTERS = 12


class Alignment(NamedTuple):
    """The result of self-learning."""

    rotation: Tensor
    pairs: Tensor  # mutual nearest neighbours, of shape (n_pairs, 2)
    criterion: float  # the mean cosine of each source row with its best match


def solve_procrustes(source: Tensor, target: Tensor) -> Tensor:
    """Return the W with orthonormal rows or columns minimising |source·W − target|."""
    left, _, right = torch.linalg.svd(source.T @ target, full_matrices=False)
    return left @ right


def compute_hubness(rows: Tensor, references: Tensor) -> Tensor:
    """Return each row's mean cosine with its nearest ``references``."""
    n_neighbors = min(N_NEIGHBORS, len(references))
    # With zero in place of the squared norms, a score is −2·cosine.
    offsets = references.new_zeros(len(references))
    scores, _ = find_nearest_neighbors(rows, references, n_neighbors, offsets)
    return (scores / -2).mean(dim=1)


def match_similarity_profiles(
    source: Tensor, target: Tensor, generator: Generator
) -> Tensor:
    """Return a rotation from rows with similar sorted similarities (Artetxe, 2018)."""
    n_rows = min(len(source), len(target))
    source = source[:n_rows]
    target = target[:n_rows]
    cosines = _compute_profiles(source) @ _compute_profiles(target).T
    forward = _find_best_rows(cosines.T, 1, generator)
    backward = _find_best_rows(cosines, 1, generator)
    return _fit_rotation(source, target, forward, backward)


def _compute_profiles(rows: Tensor) -> Tensor:
    """Return the sorted rows of the Gram matrix's square root, centred, normalised."""
    left, singular_values, _ = torch.linalg.svd(rows, full_matrices=False)
    profiles = normalize((left * singular_values @ left.T).sort().values)
    return normalize(profiles - profiles.mean(dim=0))


def refine_rotation(
    source: Tensor, target: Tensor, rotation: Tensor, generator: Generator
) -> Alignment:
    """Return the better result of deterministic and of stochastic self-learning."""
    alignments = [
        _run_self_learning(source, target, rotation, schedule, generator)
        for schedule in ((), CANDIDATE_SCHEDULE)
    ]
    return max(alignments, key=lambda alignment: alignment.criterion)


def _run_self_learning(
    source: Tensor,
    target: Tensor,
    rotation: Tensor,
    schedule: tuple[float, ...],
    generator: Generator,
) -> Alignment:
    """Alternate CSLS matching and Procrustes analysis."""
    for candidate_fraction in schedule + (1.0,) * N_FINAL_ITERATIONS:
        cosines = normalize(source @ rotation) @ target.T
        forward = _find_best_rows(cosines.T, candidate_fraction, generator)
        backward = _find_best_rows(cosines, candidate_fraction, generator)
        rotation = _fit_rotation(source, target, forward, backward)
    rows = torch.arange(len(source), device=source.device)
    is_mutual = backward[forward] == rows
    return Alignment(
        rotation=rotation,
        pairs=torch.column_stack([rows, forward])[is_mutual],
        criterion=cosines[rows, forward].mean().item(),
    )


def _find_best_rows(
    cosines: Tensor, candidate_fraction: float, generator: Generator
) -> Tensor:
    """Return each column's best row by CSLS, among a random fraction of the rows."""
    n_rows, n_columns = cosines.shape
    permutation = torch.randperm(n_rows, generator=generator, device=cosines.device)
    candidates = permutation[: int(np.ceil(candidate_fraction * n_rows))]
    cosines = cosines[candidates]
    nearest = cosines.topk(min(N_NEIGHBORS, n_columns), sorted=False).values
    hubness = nearest.mean(dim=1, keepdim=True)
    return candidates[(cosines - hubness / 2).max(dim=0).indices]


def _fit_rotation(
    source: Tensor, target: Tensor, forward: Tensor, backward: Tensor
) -> Tensor:
    """Fit on the matches of the source rows (``forward``) and of the target rows."""
    return solve_procrustes(
        torch.cat([source, source[backward]]), torch.cat([target[forward], target])
    )


def compute_quality(criterion: float, null_criterion: float) -> float:
    """Rescale ``criterion`` so that ``null_criterion`` is 0 and a perfect fit is 1."""
    return (criterion - null_criterion) / max(1 - null_criterion, 1e-3)


def compute_null_criterion(
    source: Tensor, target: Tensor, generator: Generator
) -> float:
    """Return the criterion that refinement reaches when no true pairs exist."""
    random_matrix = source.new_empty(source.shape[1], target.shape[1])
    random_matrix.normal_(generator=generator)
    from_random = refine_rotation(source, target, random_matrix, generator).criterion
    # In few dimensions even a random start finds the pairs. Without them, a match is no
    # nearer than the target's own rows are, unless the rotation overfits a few rows.
    target_cosines = (target @ target.T).fill_diagonal_(-1)
    within_target = target_cosines.amax(dim=1).mean().item()
    if from_random <= within_target:
        return from_random
    shuffled = normalize(_shuffle_components(target, generator))
    on_shuffled = refine_rotation(source, shuffled, random_matrix, generator).criterion
    return min(from_random, max(within_target, on_shuffled))


def compute_cluster_criterion(
    source: Tensor, target: Tensor, rotation: Tensor, generator: Generator
) -> float:
    """Return the criterion that matching the target's clusters alone would reach.

    A rotation can roughly align the clusters of any two clustered spaces. So each row
    keeps its cluster's centre, and gets a shuffled residual.
    """
    n_clusters = int(np.clip(len(target) // ROWS_PER_CLUSTER, 1, MAX_CLUSTERS))
    kmeans = KMeans(n_clusters, n_init=1, random_state=0).fit(target.cpu().numpy())
    centers = target.new_tensor(kmeans.cluster_centers_[kmeans.labels_])
    shuffled = normalize(centers + _shuffle_components(target - centers, generator))
    return refine_rotation(source, shuffled, rotation, generator).criterion


def _shuffle_components(rows: Tensor, generator: Generator) -> Tensor:
    """Shuffle the coordinates on each principal axis, which keeps the covariance."""
    order = torch.empty_like(rows).uniform_(generator=generator).argsort(dim=0)
    axes = torch.linalg.eigh(rows.T @ rows).eigenvectors
    return torch.as_tensor((rows @ axes).gather(0, order) @ axes.T)
