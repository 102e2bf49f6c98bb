"""Spread labels over a graph of nearest neighbours (Zhou et al., 2004).

Every row is linked to its nearest rows in a sample of bounded size, so time and memory
are linear in the number of rows.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from skdigest._base.arrays import apply_in_chunks, normalize_rows
from skdigest._stats.subsampling import subsample_rows
from skdigest.nn.neighbors import find_nearest_neighbors
from skdigest.semi_supervised._calibration import MAX_ROWS, fit_temperature
from skdigest.semi_supervised._distances import (
    MAX_REFERENCE_ROWS,
    compute_principal_components,
)

N_NEIGHBORS = 20
# A label's mass decays by this factor at each of the steps.
DECAY_FACTOR = 0.9
N_STEPS = 20
# Rows with a much smaller norm are compared by distance, and others by angle.
ANGULAR_NORM = 4.0
# Relative to the mean mass, so that a row that no label reaches gets the prior.
MIN_RELATIVE_MASS = 0.01
# A log-normal prior on the power to which the masses are raised.
MEAN_LOG_POWER = 0.5
LOG_POWER_PENALTY = 2.0
# Added to the pooled covariance of standardised features.
SMOOTHING_RIDGE = 0.05
# A memory bound on the similarities of sparse rows.
CHUNK_ROWS = 256


class LabelMasses(NamedTuple):
    """The mean mass that a row receives from a label of each class."""

    # Shape (n_unlabeled, n_classes).
    unlabeled: np.ndarray
    # Shape (n_validation, n_classes), from the labels of the other folds.
    validation: np.ndarray


def compute_unit_vectors(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Project standardised rows on a unit sphere, with one additional coordinate."""
    centered = features - features.mean(axis=0)
    references = rng.permutation(len(centered))[:MAX_REFERENCE_ROWS]
    components, _ = compute_principal_components(centered, references)
    offsets = np.full(len(components), ANGULAR_NORM)
    return normalize_rows(np.column_stack([components, offsets]))


def build_graph(
    vectors: np.ndarray | sparse.csr_array, rng: np.random.Generator
) -> sparse.csr_array:
    """Return the symmetric adjacency matrix of rows whose norm is 1 or 0."""
    n_rows = vectors.shape[0]
    references = rng.permutation(n_rows)[:MAX_REFERENCE_ROWS]
    n_neighbors = min(N_NEIGHBORS + 1, len(references))
    similarities, neighbors = _find_similar_rows(vectors, references, n_neighbors)
    rows = np.broadcast_to(np.arange(n_rows)[:, None], neighbors.shape)
    is_edge = (neighbors != rows) & (similarities > 0)
    weights = 1 / (1 + is_edge.cumsum(axis=1, dtype=np.float32))
    directed = sparse.csr_array(
        (weights[is_edge], (rows[is_edge], neighbors[is_edge])), (n_rows, n_rows)
    )
    return directed + directed.T


def _find_similar_rows(
    vectors: np.ndarray | sparse.csr_array, references: np.ndarray, n_neighbors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's largest inner products with ``references``, and their rows."""
    vectors = vectors.astype(np.float32)
    reference_vectors = vectors[references]
    if isinstance(vectors, np.ndarray):
        distances, indices = find_nearest_neighbors(
            torch.from_numpy(vectors), torch.from_numpy(reference_vectors), n_neighbors
        )
        return (1 - distances.numpy()) / 2, references[indices.numpy()]

    def search_chunk(rows: np.ndarray) -> np.ndarray:
        products = reference_vectors @ vectors[rows].T.toarray(order="C")
        values, indices = torch.from_numpy(products.T).topk(n_neighbors)
        return np.stack([values.numpy(), indices.numpy()], axis=1)

    results = apply_in_chunks(search_chunk, np.arange(vectors.shape[0]), CHUNK_ROWS)
    return results[:, 0], references[results[:, 1].astype(int)]


def spread_labels(
    adjacency: sparse.csr_array,
    targets: np.ndarray,
    folds: np.ndarray,
    validation_rows: np.ndarray,
) -> LabelMasses:
    """Spread ``targets``, which are weighted one-hot rows, or 0 if unlabelled."""
    n_rows, n_classes = targets.shape
    labeled_mask = targets.any(axis=1)
    # The operator is symmetric, so the mass that a validation row sends to the labels
    # equals the mass that it receives from them.
    sources = np.zeros((n_rows, n_classes + len(validation_rows)), np.float32)
    sources[:, :n_classes] = targets
    sources[validation_rows, n_classes + np.arange(len(validation_rows))] = 1
    class_masses, row_masses = np.hsplit(_diffuse_mass(adjacency, sources), [n_classes])

    labels = targets[labeled_mask]
    is_other_fold = folds[validation_rows, None] != folds[labeled_mask]
    validation_masses = (row_masses[labeled_mask].T * is_other_fold) @ labels
    return LabelMasses(
        unlabeled=class_masses[~labeled_mask] / labels.sum(axis=0),
        validation=validation_masses / (is_other_fold @ labels).clip(1e-12),
    )


def _diffuse_mass(adjacency: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """Return Σₜ (DECAY_FACTOR · D⁻¹A)ᵗ D⁻¹ · sources, where D holds the degrees."""
    degrees = adjacency.sum(axis=1).clip(1e-3)
    transition = sparse.diags_array(DECAY_FACTOR / degrees) @ adjacency
    initial_masses = sources / degrees[:, None]
    masses = initial_masses
    for _ in range(N_STEPS):
        masses = transition @ masses
        masses += initial_masses
    return np.asarray(masses, np.float64)


def predict_with_masses(
    masses: LabelMasses, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return log-likelihoods of the classes for the unlabelled and the validation rows.

    The one-hot ``labels`` of the validation rows determine their scale.
    """
    mean_masses = masses.unlabeled.mean(axis=0) + 1e-12
    logits = np.log(masses.unlabeled / mean_masses + MIN_RELATIVE_MASS)
    validation_logits = np.log(masses.validation / mean_masses + MIN_RELATIVE_MASS)
    log_counts = np.log(labels.sum(axis=0) + 1e-3)

    def compute_loss(log_power: float) -> float:
        log_joint = np.exp(log_power) * validation_logits + log_counts
        log_likelihood = float(np.sum(labels * log_softmax(log_joint, axis=1)))
        return LOG_POWER_PENALTY * (log_power - MEAN_LOG_POWER) ** 2 - log_likelihood

    power = np.exp(minimize_scalar(compute_loss, bounds=(-2, 3)).x)
    return power * logits, power * validation_logits


def smooth_probabilities(
    features: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the logits of a discriminant analysis that is fitted to ``probabilities``.

    A graph errs in small neighbourhoods, which a linear model averages out.
    """
    memberships = probabilities * weights[:, None]
    class_sizes = memberships.sum(axis=0) + 1e-12
    means = memberships.T @ features / class_sizes[:, None]
    scatter = features.T * weights @ features - means.T * class_sizes @ means
    covariance = scatter / weights.sum() + SMOOTHING_RIDGE * np.eye(len(scatter))
    coefficients = np.linalg.solve(covariance, means.T)
    intercepts = np.log(class_sizes) - (means * coefficients.T).sum(axis=1) / 2
    logits = features @ coefficients + intercepts
    temperature = fit_temperature(
        subsample_rows(logits, MAX_ROWS), subsample_rows(probabilities, MAX_ROWS)
    )
    return np.asarray(logits / temperature)
