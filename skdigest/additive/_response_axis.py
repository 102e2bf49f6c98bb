"""Draw a second axis that shows a term's scores as probabilities or factors."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from skdigest.additive._model.model import AdditiveModel


def draw_response_axis(model: AdditiveModel, ax: Any, side: str) -> None:
    """Add an axis at "right" or "top" that shows scores as probabilities or factors."""
    low, high = ax.get_ylim() if side == "right" else ax.get_xlim()
    scores = np.linspace(low, high, 9)[1::2]
    if model.link == "log" or model.is_survival:
        title = "hazard ratio" if model.is_survival else "relative to the average"
        ticks, labels = _choose_factor_ticks(scores, score_range=abs(high - low))
    elif model.link == "logit":
        title = "probability, all else average"
        ticks, labels = _choose_probability_ticks(scores, model.intercept)
    else:
        return
    if side == "right":
        response_axis = ax.secondary_yaxis(side)
        response_axis.set_ylabel(title, fontsize="small")
    else:
        response_axis = ax.secondary_xaxis(side)
        response_axis.set_xlabel(title, fontsize="small")
    response_axis.set_ticks(ticks, labels, fontsize="small")


def _choose_factor_ticks(
    scores: np.ndarray, score_range: float
) -> tuple[np.ndarray, list[str]]:
    """Return the positions and labels of round factors near ``scores``, and of 1."""
    scores = scores[np.abs(scores) > score_range / 10]
    n_digits = 2 if score_range > 1 else 3
    rounded = [round_significant(factor, n_digits) for factor in np.exp(scores)]
    factors = np.unique([1, *rounded])
    return np.log(factors), [f"\u00d7{factor:g}" for factor in factors]


def _choose_probability_ticks(
    scores: np.ndarray, intercept: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Return the positions and labels of round probabilities near ``scores``."""
    probabilities = expit(intercept + scores).clip(1e-12, 1 - 1e-12)
    tails = np.minimum(probabilities, 1 - probabilities)
    tails = np.array([round_significant(tail, 2) for tail in tails])
    probabilities = np.unique(np.where(probabilities < 0.5, tails, 1 - tails))
    labels = [f"{100 * probability:.10g}%" for probability in probabilities]
    return logit(probabilities) - intercept, labels


def round_significant(value: float, n_digits: int) -> float:
    """Round ``value`` to ``n_digits`` significant digits."""
    return float(f"{value:.{n_digits}g}")
