"""Predict pseudo-labels with Gaussian processes, averaged by their evidence.

Every pair of a metric space and a bandwidth is a regression on the one-hot labels. Its
marginal likelihood determines its noise variance and its weight.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import inv
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax

from skdigest._base.arrays import apply_in_chunks
from skdigest.semi_supervised._distances import MetricSpace, fit_metric_spaces

# Kernel decay rates relative to the mean distance, from nearly linear to local.
# The values are their log prior weights.
DECAY_RATES = {0.03: 1.0, 0.5: 0.5, 2.0: 0.0, 5.0: 0.0}
# Relative to the variance of the signal.
NOISE_VARIANCES = np.array([0.01, 0.03, 0.1, 0.3, 1, 3, 10])
# Every process is misspecified, so the evidence is tempered to this many labels.
EFFECTIVE_LABEL_COUNT = 7
# Time bounds: the labels for the evidence, the labels for the regressions, and the
# weight, relative to the largest, below which a process is dropped.
MAX_EVIDENCE_LABELS = 200
MAX_REGRESSION_LABELS = 2000
MIN_RELATIVE_WEIGHT = 0.05
# A regressed probability is on a log scale above this value, and linear below it.
ASINH_SCALE = 0.1
# The penalty on the squared logarithm of the logits' scale factor, in nats.
LOGIT_SCALE_PENALTY = 6.0


@dataclass(frozen=True)
class GaussianProcess:
    """A Gaussian process with the kernel exp(−decay_rate · distance)."""

    space: MetricSpace
    decay_rate: float
    noise_variance: float
    log_evidence: float
    log_prior: float = 0.0

    def compute_kernel(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the kernel matrix between two sets of row indices."""
        distances = self.space.compute_distances(rows, columns)
        return np.asarray(np.exp(-self.decay_rate * distances))


class PseudoLabels(NamedTuple):
    """The averaged processes' predictions."""

    # Shape (n_unlabeled, n_classes), up to a constant per row.
    log_likelihoods: np.ndarray
    # The cross-validated log-probability of the labels.
    validation_score: float
    # Out of fold, for the first MAX_EVIDENCE_LABELS labelled rows.
    validation_log_likelihoods: np.ndarray


def predict_pseudo_labels(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    labeled: np.ndarray,
    rng: np.random.Generator,
) -> PseudoLabels:
    """Predict the rows whose ``targets`` are 0, from the one-hot rows ``labeled``."""
    unlabeled = np.flatnonzero(~targets.any(axis=1))
    evidence_rows = labeled[:MAX_EVIDENCE_LABELS]
    processes = []
    for space in fit_metric_spaces(features, targets, rng):
        processes += _fit_processes(space, evidence_rows, targets[evidence_rows])
    process_weights = _compute_process_weights(
        processes,
        n_labels=len(evidence_rows),
        max_processes=max(MAX_REGRESSION_LABELS // len(labeled), 3),
    )

    labels = targets[labeled]
    weights = weights[labeled] / weights[labeled].mean()
    proportions = (weights @ labels + 1e-3) / (weights.sum() + 1e-3 * labels.shape[1])
    predictions = proportions
    cv_predictions = proportions
    for process, process_weight in zip(processes, process_weights, strict=True):
        if process_weight:
            deviations, cv_deviations = _predict_with_process(
                process,
                labeled,
                labels - proportions,
                weights,
                folds[labeled],
                unlabeled,
            )
            if process.space.refit and len(labeled) <= MAX_EVIDENCE_LABELS:
                cv_deviations = _cross_validate_metric(
                    process, labeled, labels, proportions, weights, folds[labeled]
                )
            predictions = predictions + process_weight * deviations
            cv_predictions = cv_predictions + process_weight * cv_deviations

    cv_log_ratios = _compute_log_ratios(cv_predictions, proportions)
    logit_scale, score = _fit_logit_scale(
        cv_log_ratios, proportions, labels * weights[:, None]
    )
    logits = logit_scale * _compute_log_ratios(predictions, proportions)
    log_posteriors = log_softmax(logits + np.log(proportions), axis=1)
    return PseudoLabels(
        log_likelihoods=log_posteriors - np.log(proportions),
        validation_score=score * targets.sum() / len(labeled),
        validation_log_likelihoods=logit_scale * cv_log_ratios[: len(evidence_rows)],
    )


def temper_evidence(log_evidences: np.ndarray, n_labels: int) -> np.ndarray:
    """Scale log-likelihoods of ``n_labels`` down to ``EFFECTIVE_LABEL_COUNT``."""
    return log_evidences * min(EFFECTIVE_LABEL_COUNT / n_labels, 1)


def sample_labeled_rows(targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return shuffled indices of labelled rows, with one of each class first."""
    rows = rng.permutation(np.flatnonzero(targets.any(axis=1)))
    _, first_of_class = np.unique(targets[rows].argmax(axis=1), return_index=True)
    rows = np.concatenate([rows[first_of_class], np.delete(rows, first_of_class)])
    return rows[:MAX_REGRESSION_LABELS]


def _fit_processes(
    space: MetricSpace, rows: np.ndarray, labels: np.ndarray
) -> list[GaussianProcess]:
    """Return a process for each decay rate, with its mean evidence over the classes."""
    distances = space.compute_distances(rows, rows)
    mean_distance = max(distances.mean(), 1e-12)
    centered_labels = labels - labels.mean(axis=0)
    processes = []
    for relative_rate, rate_log_prior in DECAY_RATES.items():
        decay_rate = relative_rate / mean_distance
        kernel, _ = _center_kernel(np.exp(-decay_rate * distances))
        eigenvalues, eigenvectors = np.linalg.eigh(kernel)
        # Shape (n_noise_variances, n_rows).
        variances = eigenvalues.clip(0) + NOISE_VARIANCES[:, None]
        squared_projections = np.square(eigenvectors.T @ centered_labels).sum(axis=1)
        quadratic_forms = (squared_projections / variances).sum(axis=1)
        # The mean and the scale are integrated out; the mean's axis holds only noise.
        data_fit = (len(rows) - 1) * np.log(quadratic_forms + 1e-12)
        log_determinants = np.log(variances).sum(axis=1)
        log_evidences = (np.log(NOISE_VARIANCES) - log_determinants - data_fit) / 2
        noise_variance = np.exp(softmax(log_evidences) @ np.log(NOISE_VARIANCES))
        processes.append(
            GaussianProcess(
                space,
                decay_rate,
                noise_variance,
                log_evidence=logsumexp(log_evidences),
                log_prior=rate_log_prior + np.log(space.prior_weight),
            )
        )
    return processes


def _center_kernel(kernel: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the centred kernel matrix divided by its mean diagonal, and that mean."""
    means = kernel.mean(axis=0)
    centered = kernel - means - means[:, None] + means.mean()
    scale = max(centered.diagonal().mean(), 1e-9)
    return centered / scale, scale


def _compute_process_weights(
    processes: list[GaussianProcess], n_labels: int, max_processes: int
) -> np.ndarray:
    """Return the tempered posterior over the processes, truncated to the best."""
    log_evidences = np.array([process.log_evidence for process in processes])
    log_priors = np.array([process.log_prior for process in processes])
    weights = softmax(log_priors + temper_evidence(log_evidences, n_labels))
    weights[np.argsort(-weights)[max_processes:]] = 0
    weights[weights < MIN_RELATIVE_WEIGHT * weights.max()] = 0
    return np.asarray(weights / weights.sum())


def _predict_with_process(
    process: GaussianProcess,
    labeled: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    unlabeled: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return predictions for ``unlabeled``, and out-of-fold ones for ``labeled``."""
    kernel = process.compute_kernel(labeled, labeled)
    centered, scale = _center_kernel(kernel)
    precision = inv(centered + np.diag(process.noise_variance / weights))
    solution = precision @ labels
    cv_predictions = np.empty_like(labels)
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        residuals = np.linalg.solve(precision[np.ix_(rows, rows)], solution[rows])
        cv_predictions[rows] = labels[rows] - residuals
    coefficients = (solution - solution.mean(axis=0)) / scale
    predictions = apply_in_chunks(
        lambda chunk: process.compute_kernel(chunk, labeled) @ coefficients,
        unlabeled,
        1000,
    )
    return predictions - kernel.mean(axis=0) @ coefficients, cv_predictions


def _cross_validate_metric(
    process: GaussianProcess,
    labeled: np.ndarray,
    labels: np.ndarray,
    proportions: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Return out-of-fold predictions, with the column weights refitted for each fold.

    Weights that are fitted on a few labels overstate how well those are predicted.
    """
    assert process.space.refit is not None
    rows = np.arange(len(labeled))
    predictions = np.zeros_like(labels)
    for fold in np.unique(folds):
        in_fold = folds == fold
        if in_fold.all():
            break
        space = process.space.refit(labels * ~in_fold[:, None], labeled)
        kernel = replace(process, space=space).compute_kernel(rows, rows)
        centered, _ = _center_kernel(kernel)
        covariance = centered + np.diag(process.noise_variance / weights)
        solution = np.linalg.solve(
            covariance[np.ix_(~in_fold, ~in_fold)], labels[~in_fold] - proportions
        )
        predictions[in_fold] = covariance[np.ix_(in_fold, ~in_fold)] @ solution
    return predictions


def _compute_log_ratios(predictions: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """Approximate log(predictions / proportions), where predictions may be negative."""
    baseline = np.arcsinh(proportions / ASINH_SCALE)
    differences = np.arcsinh(predictions / ASINH_SCALE) - baseline
    return np.asarray(
        differences * np.hypot(proportions, ASINH_SCALE) / proportions.clip(0.02)
    )


def _fit_logit_scale(
    log_ratios: np.ndarray, proportions: np.ndarray, labels: np.ndarray
) -> tuple[float, float]:
    """Return the best factor for ``log_ratios``, and the penalised log-likelihood."""

    def compute_loss(log_scale: float) -> float:
        logits = np.exp(log_scale) * log_ratios + np.log(proportions)
        log_likelihood = float(np.sum(labels * log_softmax(logits, axis=1)))
        return LOGIT_SCALE_PENALTY * log_scale**2 - log_likelihood

    result = minimize_scalar(compute_loss, bounds=(-2, 2))
    return float(np.exp(result.x)), -float(result.fun)
