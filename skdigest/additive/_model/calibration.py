"""Fit a model's intercept, and one factor for all of its terms, to a target."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from skdigest.additive._losses import (
    CoxLoss,
    LogLinkLoss,
    Loss,
    SmoothedPinball,
    apply_inverse_link,
)
from skdigest.additive._survival.likelihood import RiskSets

# A positive factor preserves the monotonic constraints. One outside these bounds would
# be a different model, not a recalibration.
MIN_FACTOR = 0.01
MAX_FACTOR = 10.0
MAX_SCALING_ITERATIONS = 200


def compute_intercept_shift(
    loss: Loss, raw_scores: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the intercept change that makes the mean prediction equal the mean of y.

    For a pinball loss, it makes the predictions cover their quantile of y instead.
    ``raw_scores`` include any offset and log exposure. A survival model's baseline
    hazard absorbs any shift, so it needs none.
    """
    if isinstance(loss, CoxLoss):
        return np.zeros(())
    if isinstance(loss, SmoothedPinball):
        return np.asarray(loss.compute_baseline(y - raw_scores, weights)[0])
    if isinstance(loss, LogLinkLoss) and isinstance(loss.base_loss, SmoothedPinball):
        return np.asarray(loss.compute_baseline(y / np.exp(raw_scores), weights)[0])
    proportions = weights / weights.sum()
    if loss.link == "identity":
        return np.asarray(proportions @ (y - raw_scores))
    if loss.link == "log":
        if not proportions @ y > 0:
            raise ValueError(
                f"A log link needs y to have a positive mean; got {proportions @ y:g}."
            )
        log_mean_prediction = logsumexp(raw_scores, b=proportions)
        return np.asarray(np.log(proportions @ y) - log_mean_prediction)
    probabilities = apply_inverse_link(loss.link, raw_scores)
    shifts = _match_class_frequencies(probabilities, y, proportions)
    if loss.link == "logit":
        return np.asarray(shifts[1] - shifts[0])
    return np.asarray(shifts - shifts.mean())


def fit_term_factor(
    loss: Loss,
    term_sums: np.ndarray,
    base_scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
) -> float:
    """Return the factor that minimises the loss of factor·term_sums + base_scores.

    The intercept or the baseline hazard is refitted for each candidate.
    """

    def compute_total_loss(log_factor: float) -> float:
        raw_scores = np.exp(log_factor) * term_sums + base_scores
        raw_scores = raw_scores + compute_intercept_shift(loss, raw_scores, y, weights)
        if isinstance(loss, CoxLoss):
            loss.fit_baseline_hazard(RiskSets(y, weights), raw_scores)
        scores_by_output = raw_scores.reshape(len(y), -1).T
        return float(weights @ loss.compute_losses(y, scores_by_output))

    if not np.ptp(term_sums, axis=0).any():
        return 1.0
    log_bounds = np.log([MIN_FACTOR, MAX_FACTOR])
    return float(np.exp(minimize_scalar(compute_total_loss, bounds=log_bounds).x))


def _match_class_frequencies(
    probabilities: np.ndarray, y: np.ndarray, proportions: np.ndarray
) -> np.ndarray:
    """Return the score shift per class that reproduces y's class frequencies.

    This is iterative proportional fitting. ``proportions`` are the normalised weights.
    """
    n_classes = probabilities.shape[1]
    observed = np.bincount(y, weights=proportions, minlength=n_classes)
    shifts = np.zeros(len(observed))
    for _ in range(MAX_SCALING_ITERATIONS):
        factors = np.exp(shifts)
        row_weights = proportions / (probabilities @ factors)
        expected = factors * (row_weights @ probabilities)
        step = np.log((observed + 1e-12) / (expected + 1e-12))
        if np.abs(step).max() < 1e-6:
            break
        shifts += step
    return shifts
