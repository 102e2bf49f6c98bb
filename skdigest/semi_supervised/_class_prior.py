"""Estimate the class proportions of all rows, however the labels were sampled."""

import numpy as np
from scipy.special import expit, log_softmax, softmax

from skdigest._stats.subsampling import subsample_rows
from skdigest.semi_supervised._distances import compute_principal_components
from skdigest.semi_supervised._gaussian_processes import PseudoLabels

# Pseudo-counts per class but one, for labels that are not a random sample.
WEAK_PRIOR_COUNT = 3.0
# The log-likelihood ratio at which the labels are rejected as a random sample.
MIN_LOG_LIKELIHOOD_RATIO = 3.0
# Label counts within this relative difference are taken for a balanced design.
BALANCE_TOLERANCE = 0.2
# The weight of a randomly sampled label, relative to a pseudo-label.
RANDOM_LABEL_WEIGHT = 5.0
# The prior log-odds of the Gaussian mixture's estimate against the teacher's.
MIXTURE_LOG_ODDS = 2.0
# Time bounds.
N_EM_ITERATIONS = 100
MAX_ROWS = 3000
MAX_COMPONENTS = 10


def estimate_class_prior(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    pseudo_labels: PseudoLabels,
    graph_probabilities: np.ndarray,
) -> np.ndarray:
    """Return the class proportions of the unlabelled rows, whose ``targets`` are 0.

    This is the EM of Saerens et al. (2002). The pseudo-labels were predicted from the
    labels, so their total weight is at most the number of labels. The label counts are
    a strong prior if they may be a random sample: if they are unequal, and the
    unlabelled rows do not contradict them. Otherwise the graphs vote too: a row of
    ``graph_probabilities`` sums to their weight among the teachers.
    """
    labeled_mask = targets.any(axis=1)
    label_weights = weights[labeled_mask] / weights[labeled_mask].mean()
    labels = targets[labeled_mask] * label_weights[:, None]
    counts = labels.sum(axis=0)
    unlabeled = subsample_rows(np.flatnonzero(~labeled_mask), MAX_ROWS)
    log_likelihoods = subsample_rows(pseudo_labels.log_likelihoods, MAX_ROWS)
    likelihoods = softmax(log_likelihoods, axis=1) + 1e-12
    unlabeled_weights = weights[unlabeled] / weights[unlabeled].mean()
    tempered_weights = unlabeled_weights * min(len(labels) / len(unlabeled), 1)

    def run_em(prior_counts: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the MAP proportions, and the log-likelihood under them."""
        proportions = counts / counts.sum()
        for _ in range(N_EM_ITERATIONS):
            ratios = tempered_weights / (likelihoods @ proportions) @ likelihoods
            expected_counts = proportions * ratios + prior_counts
            proportions = expected_counts / expected_counts.sum()
        return proportions, float(tempered_weights @ np.log(likelihoods @ proportions))

    weak_counts = WEAK_PRIOR_COUNT * (len(counts) - 1) * counts / counts.sum()
    teacher_estimate, max_log_likelihood = run_em(weak_counts)
    if np.ptp(counts) > max(1, BALANCE_TOLERANCE * counts.max()):
        _, log_likelihood = run_em(counts)
        if max_log_likelihood - log_likelihood < MIN_LOG_LIKELIHOOD_RATIO:
            return run_em(RANDOM_LABEL_WEIGHT * counts)[0]

    # Average with the estimate of a Gaussian mixture, by how well each of the two
    # models predicts the labels.
    rows = np.concatenate([np.flatnonzero(labeled_mask), unlabeled])
    centered = features[rows] - features[rows].mean(axis=0)
    points, _ = compute_principal_components(centered, slice(None), MAX_COMPONENTS)
    responsibilities = softmax(np.log(likelihoods * teacher_estimate), axis=1)
    mixture_estimate, label_log_likelihoods = _fit_gaussian_mixture(
        points, labels, responsibilities, unlabeled_weights, weak_counts
    )
    log_posteriors = log_softmax(label_log_likelihoods + np.log(counts), axis=1)
    mixture_score = np.sum(labels * log_posteriors)
    mixture_weight = expit(
        mixture_score + MIXTURE_LOG_ODDS - pseudo_labels.validation_score
    )
    estimate = teacher_estimate + mixture_weight * (mixture_estimate - teacher_estimate)

    votes = graph_probabilities.argmax(axis=1)
    vote_counts = np.bincount(votes, weights[~labeled_mask], len(counts)) + weak_counts
    graph_weight = graph_probabilities.sum(axis=1).mean()
    graph_estimate = vote_counts / vote_counts.sum()
    return np.asarray(estimate + graph_weight * (graph_estimate - estimate))


def _fit_gaussian_mixture(
    points: np.ndarray,
    labels: np.ndarray,
    responsibilities: np.ndarray,
    unlabeled_weights: np.ndarray,
    prior_counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit Gaussians with a tied covariance by EM; the labelled ``points`` come first.

    Return the class proportions of the unlabelled points, and the labelled points'
    log-likelihoods up to a constant, of shape (n_labeled, n_classes).
    """
    n_labeled = len(labels)
    weights = np.append(labels.sum(axis=1), unlabeled_weights)
    ridge = (0.01 * weights.sum()) * np.eye(points.shape[1])
    total_scatter = points.T * weights @ points + ridge
    for _ in range(N_EM_ITERATIONS):
        memberships = np.vstack([labels, responsibilities * unlabeled_weights[:, None]])
        sums = memberships.T @ points
        means = sums / memberships.sum(axis=0)[:, None]
        covariance = (total_scatter - means.T @ sums) / weights.sum()
        coefficients = np.linalg.solve(covariance, means.T)
        scores = points @ coefficients - (means * coefficients.T).sum(axis=1) / 2
        class_sizes = unlabeled_weights @ responsibilities + prior_counts
        responsibilities = softmax(scores[n_labeled:] + np.log(class_sizes), axis=1)
    return class_sizes / class_sizes.sum(), scores[:n_labeled]
