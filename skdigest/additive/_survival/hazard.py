"""The baseline hazard of a proportional hazards model."""

from typing import TypedDict

import numpy as np

from skdigest.additive._survival.likelihood import RiskSets
from skdigest.additive._survival.outcomes import check_has_events

# More event times are merged into this many quantiles, which bounds the model's size.
MAX_EVENT_TIMES = 2048
# exp() of a larger score could overflow once summed.
_MAX_SCORE = 300.0


class BaselineHazard(TypedDict):
    """``GA2MSurvival.baseline_hazard_``; its keys are part of the JSON format.

    ``cumulative_hazard`` is that of a raw score of 0, from each of ``times`` on.
    ``max_duration`` is the end of the follow-up, and ``unit`` is "days" or None.
    """

    times: np.ndarray
    cumulative_hazard: np.ndarray
    max_duration: float
    unit: str | None


def encode_outcomes(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's outcome code, and the event times that the codes count."""
    events = outcomes["event"]
    durations = outcomes["duration"]
    times = np.unique(durations[events])
    if len(times) > MAX_EVENT_TIMES:
        last_indices = np.linspace(0, len(times) - 1, MAX_EVENT_TIMES).round()
        times = times[last_indices.astype(np.intp)]
    n_times_at_risk = times.searchsorted(durations, "right")
    # An event between two merged times belongs to the later one.
    n_times_at_risk[events] = times.searchsorted(durations[events]) + 1
    return 2 * n_times_at_risk + events, times


def fit_baseline_hazard(
    outcomes: np.ndarray, raw_scores: np.ndarray, weights: np.ndarray, unit: str | None
) -> BaselineHazard:
    """Return the baseline hazard that is most likely for rows with ``raw_scores``."""
    check_has_events(outcomes)
    codes, times = encode_outcomes(outcomes)
    hazard_ratios = _compute_hazard_ratios(raw_scores)
    hazards = RiskSets(codes, weights).estimate_hazards(hazard_ratios)
    return {
        "times": times,
        "cumulative_hazard": hazards.cumsum()[1:],
        "max_duration": float(outcomes["duration"].max()),
        "unit": unit,
    }


def evaluate_cumulative_hazard(
    baseline: BaselineHazard, times: np.ndarray
) -> np.ndarray:
    """Return the baseline's cumulative hazard at ``times``.

    After the follow-up, the hazard is constant at its mean over the second half.
    """
    steps = np.append(0, baseline["cumulative_hazard"])
    end = baseline["max_duration"]
    late_hazard = steps[-1] - steps[baseline["times"].searchsorted(end / 2, "right")]
    late_rate = 2 * late_hazard / end if end else 0
    observed = steps[baseline["times"].searchsorted(times, "right")]
    return np.asarray(observed + late_rate * (times - end).clip(0))


def compute_survival(
    baseline: BaselineHazard, raw_scores: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the probabilities of no event up to ``times``: (n_rows, n_times)."""
    cumulative_hazard = evaluate_cumulative_hazard(baseline, times)
    return np.exp(-np.outer(_compute_hazard_ratios(raw_scores), cumulative_hazard))


def _compute_hazard_ratios(raw_scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(raw_scores.clip(-_MAX_SCORE, _MAX_SCORE)))
