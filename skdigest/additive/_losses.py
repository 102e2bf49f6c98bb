"""Loss functions of raw scores, which have shape (n_outputs, n_rows)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, softmax, xlogy

from skdigest.additive._survival.likelihood import (
    RiskSets,
    compute_derivatives,
    compute_exposure_losses,
)

# exp() of larger scores would overflow float32 once summed.
_MAX_SCORE = 40.0
# Targets are standardised, so an absolute value above this is an extreme outlier.
_MAX_TARGET = 20.0
# A quantile of a target with a mean of 1 can be 0, which has no logarithm.
_MIN_BASELINE = 1e-3
# The link of a survival model: a raw score is the logarithm of a hazard ratio.
LOG_HAZARD_LINK = "log_hazard"


Derivatives = Iterator[tuple[np.ndarray, np.ndarray]]


class Loss(ABC):
    """The interface between a loss function and boosting.

    Multiplying y and a regression's prediction by c multiplies the loss by c^degree.
    """

    link: str
    degree: float = 0

    @abstractmethod
    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the best constant raw score of each output."""

    @abstractmethod
    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return each row's unweighted loss."""

    @abstractmethod
    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        """Yield each output's negative gradient and hessian.

        The caller may change an output's scores before it asks for the next.
        """

    def adapt_to_residuals(self, y: np.ndarray, scores: np.ndarray) -> None:  # noqa: B027
        """Update any scale parameter from held-out ``scores``, before each round."""


class SquaredError(Loss):
    """Half the squared error."""

    link = "identity"
    degree = 2

    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([np.average(y, weights=weights)])

    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.asarray((y - scores[0]) ** 2 / 2)

    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        yield y - scores[0], np.ones_like(y)


class SmoothedPinball(Loss):
    """The pinball loss, made quadratic within ``smoothing`` residual scales of 0.

    With little smoothing it estimates a quantile. At the median it is Huber's loss.
    """

    link = "identity"
    degree = 1

    def __init__(self, quantile: float, smoothing: float) -> None:
        self.quantile = quantile
        self.smoothing = smoothing
        self._half_width = smoothing

    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        order = np.argsort(y)
        cumulative_weights = np.cumsum(weights[order])
        rank = np.searchsorted(cumulative_weights, self.quantile * weights.sum())
        quantile_row = order[min(rank, len(y) - 1)]
        return y[[quantile_row]]

    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # Subtract a constant for each outlier, which would otherwise dominate the loss
        # and make every relative improvement negligible.
        y = y.astype(np.float64)
        clipped = y.clip(-_MAX_TARGET, _MAX_TARGET)
        outlier_losses = self._compute_pinball(y) - self._compute_pinball(clipped)
        return np.asarray(self._compute_pinball(y - scores[0]) - outlier_losses)

    def _compute_pinball(self, residuals: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(residuals) / 2 + (self.quantile - 0.5) * residuals)

    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        # This hessian bounds the loss from above, so that no step overshoots.
        residuals = y - scores[0]
        hessian = 0.5 / np.maximum(np.abs(residuals), self._half_width)
        yield self.quantile - 0.5 + residuals * hessian, hessian

    def adapt_to_residuals(self, y: np.ndarray, scores: np.ndarray) -> None:
        residual_scale = max(estimate_robust_scale(y - scores[0]), 1e-5)
        self._half_width = self.smoothing * residual_scale


class TweedieDeviance(Loss):
    """Half the deviance for variance μ^power: Poisson at 1, gamma at 2."""

    link = "log"

    def __init__(self, power: float) -> None:
        self.power = power
        self.degree = 2 - power

    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log([np.average(y, weights=weights)])

    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        mean = _compute_safe_exp(scores[0].astype(float))
        ratio = y / mean
        p = self.power
        if p == 1:
            return np.asarray(xlogy(y, ratio) - y + mean)
        if p == 2:
            return np.asarray(ratio - np.log(ratio) - 1)
        relative = ratio ** (2 - p) / (1 - p) / (2 - p) - ratio / (1 - p) + 1 / (2 - p)
        return np.asarray(mean ** (2 - p) * relative)

    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        mean = _compute_safe_exp(scores[0])
        fisher_information = _compute_safe_exp((2 - self.power) * scores[0])
        yield fisher_information * (y / mean - 1), fisher_information


class LogLinkLoss(Loss):
    """An identity-link loss of the prediction exp(score), with Gauss-Newton steps."""

    link = "log"

    def __init__(self, base_loss: Loss) -> None:
        self.base_loss = base_loss
        self.degree = base_loss.degree

    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        baseline = self.base_loss.compute_baseline(y, weights)
        return np.log(baseline.clip(_MIN_BASELINE))

    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.base_loss.compute_losses(y, _compute_safe_exp(scores.astype(float)))

    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        predictions = _compute_safe_exp(scores)
        for gradient, hessian in self.base_loss.iter_derivatives(y, predictions):
            yield gradient * predictions[0], hessian * predictions[0] ** 2

    def adapt_to_residuals(self, y: np.ndarray, scores: np.ndarray) -> None:
        self.base_loss.adapt_to_residuals(y, _compute_safe_exp(scores))


class BinaryLogLoss(Loss):
    """Log-loss of two classes, on the log-odds of the second."""

    link = "logit"

    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.diff(_compute_log_priors(y, weights, 2))

    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # softplus of the other class's log-odds, in a form that cannot overflow;
        # unlike log, numpy's log1p is not vectorised
        log_odds = scores[0] * (1 - 2 * y)
        return np.asarray(
            np.maximum(log_odds, 0) + np.log(1 + np.exp(-np.abs(log_odds)))
        )

    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        yield _compute_logistic_derivatives(y, _compute_safe_exp(scores[0]), 1.0)


class MulticlassLogLoss(Loss):
    """Log-loss of a softmax over one score per class."""

    link = "softmax"

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes

    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _compute_log_priors(y, weights, self.n_classes)

    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        true_class_scores = scores[y.astype(np.intp), np.arange(len(y))]
        return np.asarray(
            np.log(_compute_safe_exp(scores - true_class_scores).sum(axis=0))
        )

    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        # One class at a time, as simultaneous steps would overshoot. The other classes'
        # odds are a prefix sum plus a suffix sum, as subtracting would lose precision.
        suffix_sums = np.zeros_like(scores)
        for label in range(len(scores) - 1, 0, -1):
            np.add(
                suffix_sums[label],
                _compute_safe_exp(scores[label]),
                out=suffix_sums[label - 1],
            )
        prefix_sum = np.zeros_like(scores[0])
        for label, class_scores in enumerate(scores):
            other_odds = prefix_sum + suffix_sums[label]
            yield _compute_logistic_derivatives(
                y == label, _compute_safe_exp(class_scores), other_odds
            )
            prefix_sum += _compute_safe_exp(
                class_scores
            )  # the caller may have updated them


class CoxLoss(Loss):
    """Cox's negative log partial likelihood; y holds outcome codes.

    Given the baseline hazard, it is a sum over the rows. ``fit_baseline_hazard`` must
    therefore be called whenever the scores have changed. A constant score has a loss of
    about 2 for each event, like the log-loss of a rare class.
    """

    link = LOG_HAZARD_LINK

    def fit_baseline_hazard(self, risk_sets: RiskSets, scores: np.ndarray) -> None:
        """Fit the baseline hazard to all rows' ``scores``, of shape (n_rows,)."""
        hazards = risk_sets.estimate_hazards(_compute_safe_exp(scores))
        self._baseline = hazards, hazards.cumsum(), risk_sets.exact_fractions
        # A time without events has a hazard of 0.
        relative_hazards = (hazards + 1e-300) / (risk_sets.null_hazards + 1e-300)
        self._event_losses = 1 - np.log(relative_hazards)

    def compute_baseline(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.zeros(1)  # the baseline hazard absorbs any constant

    def compute_losses(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        codes = y.astype(np.int64)
        hazard_ratios = _compute_safe_exp(scores[0])
        losses = np.empty(len(codes))
        compute_exposure_losses(codes, hazard_ratios, *self._baseline, losses)
        losses += (codes & 1) * (self._event_losses[codes >> 1] - scores[0])
        return losses

    def iter_derivatives(self, y: np.ndarray, scores: np.ndarray) -> Derivatives:
        # y may repeat each row's code for every bag.
        codes = y.reshape(len(y), -1)[:, 0].astype(np.int64)
        hazard_ratios = _compute_safe_exp(scores[0]).reshape(len(y), -1)
        gradients = np.empty_like(hazard_ratios)
        hessians = hazard_ratios  # a new array would cost page faults
        compute_derivatives(codes, hazard_ratios, *self._baseline, gradients, hessians)
        yield gradients.reshape(scores[0].shape), hessians.reshape(scores[0].shape)


def estimate_robust_scale(values: np.ndarray) -> float:
    """Estimate the standard deviation from absolute deviations from the median.

    They are winsorised at their 80th percentile; 1.4 calibrates this for normal data.
    """
    deviations = np.abs(values - np.median(values))
    scale = 1.4 * deviations.clip(max=np.quantile(deviations, 0.8)).mean()
    # If most values are tied, perhaps up to rounding, the others set the scale.
    mean_deviation = deviations.mean()
    return float(scale if scale > 1e-7 * mean_deviation else mean_deviation)


def apply_inverse_link(link: str, scores: np.ndarray) -> np.ndarray:
    """Turn raw scores into predictions, or into one probability per class."""
    if link == "logit":
        return np.asarray(expit(np.column_stack([-scores, scores])))
    if link == "softmax":
        return np.asarray(softmax(scores, axis=1))
    return np.exp(scores) if link == "log" else scores


def _compute_log_priors(
    y: np.ndarray, weights: np.ndarray, n_classes: int
) -> np.ndarray:
    priors = np.bincount(y.astype(np.intp), weights, n_classes) / weights.sum()
    return np.asarray(np.log(priors.clip(1e-12)))  # a class may have no weight


def _compute_safe_exp(scores: np.ndarray) -> np.ndarray:
    clipped: np.ndarray = scores.clip(-_MAX_SCORE, _MAX_SCORE)
    return np.exp(clipped, out=clipped)


def _compute_logistic_derivatives(
    is_class: np.ndarray, odds: np.ndarray, other_odds: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``is_class - p`` and ``p·(1 - p)``, for p = odds / (odds + other_odds).

    This overwrites ``odds``, as each large temporary array costs page faults.
    """
    hessian = odds + other_odds
    probability = np.divide(odds, hessian, out=odds)
    np.subtract(1, probability, out=hessian)
    hessian *= probability
    return np.subtract(is_class, probability, out=probability), hessian
