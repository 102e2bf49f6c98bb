"""Calibrate the trained mixture's probabilities against its targets."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax

from skdigest._stats.subsampling import subsample_rows
from skdigest.semi_supervised._dataset import SemiSupervisedDataset, SoftTargets

# Time bounds on fitting the intercepts.
MAX_ROWS = 3000
N_ITERATIONS = 25


def calibrate_probabilities(
    compute_log_joint: Callable[[np.ndarray], np.ndarray],
    dataset: SemiSupervisedDataset,
    soft_targets: SoftTargets,
    validation_mask: np.ndarray,
    prior: np.ndarray | None,
    training_temperature: float,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the temperature, the class prior and the intercepts.

    The class prior is estimated if ``prior`` is None.
    """
    targets = soft_targets.smoothed
    logits = compute_log_joint(dataset.data[validation_mask]) / training_temperature
    correction = fit_temperature(logits, targets[validation_mask])
    temperature = training_temperature * correction

    # The labels may be a stratified sample, so the class proportions are taken from
    # the unlabelled rows alone if those are the majority.
    unlabeled_mask = dataset.labels < 0
    is_mostly_unlabeled = unlabeled_mask.mean() > 0.5
    if is_mostly_unlabeled:
        rows = np.flatnonzero(unlabeled_mask)
    else:
        rows = np.arange(len(targets))
    sample = subsample_rows(rows, MAX_ROWS)
    sample_weights = dataset.weights[sample]
    logits = compute_log_joint(dataset.data[sample]) / temperature
    has_targets = targets[rows].any(axis=1).all()
    if has_targets:
        known_weights = dataset.weights * (1 - soft_targets.novelty)
        class_totals = known_weights[rows] @ soft_targets.probabilities[rows]
        mean_targets = np.average(targets[sample], axis=0, weights=sample_weights)
        intercepts = fit_intercepts(logits, sample_weights, mean_targets)
    else:
        class_totals = sample_weights @ softmax(logits, axis=1)
        intercepts = np.zeros(logits.shape[1])
    class_totals = class_totals + 1e-3
    proportions = class_totals / class_totals.sum()

    if prior is None:
        return temperature, proportions, intercepts
    if has_targets and is_mostly_unlabeled:
        # The teacher's targets already include the prior.
        return temperature, prior, intercepts
    return temperature, prior, intercepts + np.log(prior / proportions)


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """Minimise the cross-entropy, with a log-normal prior centred on 1."""

    def compute_loss(log_temperature: float) -> float:
        log_posterior = log_softmax(logits / np.exp(log_temperature), axis=1)
        return log_temperature**2 - float(np.sum(targets * log_posterior))

    result = minimize_scalar(compute_loss, bounds=(-1, 7), options={"xatol": 1e-6})
    return float(np.exp(result.x))


def fit_intercepts(
    logits: np.ndarray, weights: np.ndarray, proportions: np.ndarray
) -> np.ndarray:
    """Return the intercepts with which the mean probabilities equal ``proportions``.

    A pseudo-count of one row keeps them finite where the classes are separable.
    """
    intercepts = np.zeros(len(proportions))
    smoothing = 1 / len(weights)
    weights = weights / weights.sum()
    for _ in range(N_ITERATIONS):
        predicted = weights @ softmax(logits + intercepts, axis=1)
        intercepts += np.log((proportions + smoothing) / (predicted + smoothing))
    return np.asarray(intercepts - logsumexp(intercepts, b=proportions))
