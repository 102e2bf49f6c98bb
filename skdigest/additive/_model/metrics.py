"""Metrics and a calibration curve of held-out predictions."""

from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from skdigest.additive._losses import Loss, TweedieDeviance, apply_inverse_link
from skdigest.additive._target import LossConfig, weight_by_exposure

N_CALIBRATION_GROUPS = 10


class ScoredRows(NamedTuple):
    """Rows with their raw scores, which include any offset and log exposure.

    ``y`` holds numbers, class indices, or events with their durations.
    """

    codes: np.ndarray
    raw_scores: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class RiskGroupCurve(TypedDict):
    """A group's Kaplan-Meier estimate and mean predicted survival, at ``times``."""

    times: np.ndarray
    observed: np.ndarray
    predicted: np.ndarray


class ValidationResult(TypedDict):
    """``GA2M.validation_``; its keys are part of the JSON format.

    ``figures`` holds the metrics by name. The arrays have one entry per calibration
    group: its fraction of the total weight, its mean prediction and its mean outcome.
    ``source`` names the rows: "bags", "X_val", "recalibrate", "X" for those of
    ``compute_metrics``, or "selection" for bags whose rows also selected the terms.
    For a survival model the outcome is an event by ``horizon``, and ``risk_groups`` are
    ordered from the lowest risk.
    """

    source: str
    n_rows: int
    figures: dict[str, float]
    share: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray
    horizon: NotRequired[float]
    risk_groups: NotRequired[list[RiskGroupCurve]]


def compute_validation_result(
    loss: Loss,
    loss_config: LossConfig,
    rows: ScoredRows,
    exposure: np.ndarray,
    source: str,
) -> ValidationResult:
    """Compute the metrics of ``rows``, and their means by decile of the prediction."""
    _, raw_scores, y, weights = rows
    proportions = weights / weights.sum()
    predictions = apply_inverse_link(loss.link, raw_scores)

    if predictions.ndim == 2:
        metrics = _compute_classification_metrics(predictions, y, proportions)
    else:
        metrics = _compute_regression_metrics(predictions, y, proportions)
    outcomes = y
    if loss.link == "logit":
        predictions = predictions[:, 1]
        if np.ptp(y):
            metrics |= _compute_ranking_metrics(raw_scores, y, weights)
    elif loss.link == "softmax":
        # The curve compares the predicted class's probability with the accuracy.
        outcomes = predictions.argmax(axis=1) == y
        predictions = predictions.max(axis=1)
    elif isinstance(loss, TweedieDeviance):
        deviances = loss.compute_losses(y, raw_scores[None])
        metrics["mean deviance"] = (
            2 * weight_by_exposure(loss, proportions, exposure) @ deviances
        )
    elif loss_config.name == "quantile":
        errors = y - predictions
        outcomes = errors <= 0
        pinball_losses = errors * (loss_config.quantile - (errors < 0))
        metrics["pinball loss"] = proportions @ pinball_losses
        metrics["share at or below the prediction"] = proportions @ outcomes

    groups = group_by_prediction(predictions, proportions)
    group_weights = np.bincount(groups, proportions)
    return {
        "source": source,
        "n_rows": len(y),
        "figures": {name: float(value) for name, value in metrics.items()},
        "share": group_weights,
        "predicted": np.bincount(groups, proportions * predictions) / group_weights,
        "observed": np.bincount(groups, proportions * outcomes) / group_weights,
    }


def _compute_classification_metrics(
    probabilities: np.ndarray, y: np.ndarray, proportions: np.ndarray
) -> dict[str, float | np.ndarray]:
    is_correct = probabilities.argmax(axis=1) == y
    likelihoods = probabilities[np.arange(len(y)), y].clip(1e-300)
    return {
        "log-loss": -proportions @ np.log(likelihoods),
        "accuracy": proportions @ is_correct,
    }


def _compute_ranking_metrics(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> dict[str, float | np.ndarray]:
    """Return the AUC, average precision and Kolmogorov-Smirnov statistic."""
    # Each distinct score is a threshold, highest first.
    thresholds = np.unique(-scores, return_inverse=True)[1]
    positives = np.bincount(thresholds, weights * y)
    negatives = np.bincount(thresholds, weights * (1 - y))
    recall_steps = positives / positives.sum()
    false_positive_steps = negatives / negatives.sum()
    recall = recall_steps.cumsum()
    precision = positives.cumsum() / (positives + negatives).cumsum()
    return {
        "AUC": false_positive_steps @ (recall - recall_steps / 2),
        "average precision": recall_steps @ precision,
        "KS": np.abs(recall - false_positive_steps.cumsum()).max(),
    }


def _compute_regression_metrics(
    predictions: np.ndarray, y: np.ndarray, proportions: np.ndarray
) -> dict[str, float | np.ndarray]:
    errors = y - predictions
    mean_squared_error = proportions @ errors**2
    variance = proportions @ (y - proportions @ y) ** 2
    return {
        "RMSE": np.sqrt(mean_squared_error),
        "MAE": proportions @ np.abs(errors),
        "R²": 1 - mean_squared_error / variance if variance else 0,
    }


def group_by_prediction(
    predictions: np.ndarray,
    proportions: np.ndarray,
    n_groups: int = N_CALIBRATION_GROUPS,
) -> np.ndarray:
    """Return each row's weighted quantile group, numbered consecutively from 0."""
    # Tied predictions share a group, which the mean weight of their rows locates.
    _, ranks, counts = np.unique(predictions, return_inverse=True, return_counts=True)
    rank_proportions = np.bincount(ranks, proportions)
    quantiles = rank_proportions.cumsum() - rank_proportions * (1 - 0.5 / counts)
    groups = (n_groups * quantiles).astype(int).clip(max=n_groups - 1)
    return np.unique(groups, return_inverse=True)[1][ranks]
