"""The likelihood of proportional hazards, for exact and for tied event times.

An outcome code is ``2·k + event``, where the row was at risk at the first k event
times. Let x be a row's hazard at the time of its event. If that time is exact, the
event has the likelihood x·exp(-x), which gives Cox's partial likelihood and Breslow's
estimator. If it is the end of an interval such as a month, the likelihood is
1 - exp(-x). Each of d tied events counts as exact for the fraction 1 / d, and as an
interval for the rest, which keeps the hazard finite if no row survives.
"""

import math

import numpy as np

from skdigest._base.kernels import compile_lean_kernel, compile_subroutine

MIN_EXACT_FRACTION = 1e-3
MAX_NEWTON_STEPS = 30
# Newton's method converges quadratically, so the error is about the square of this.
NEWTON_TOLERANCE = 1e-2
# Below this hazard, a Taylor series is accurate to float32.
_MAX_SERIES_HAZARD = 0.1


class RiskSets:
    """The weighted rows that are at risk at each event time, from their outcome codes.

    The arrays have an entry for each time, after one for the start, which has no event.
    Ties are counted in units of the smallest weight.
    """

    def __init__(self, codes: np.ndarray, weights: np.ndarray) -> None:
        self._codes = codes.astype(np.int64)
        self._weights = weights.astype(np.float64)
        n_codes = 2 * (int(self._codes.max()) // 2 + 1)
        event_weights = np.bincount(self._codes, self._weights, n_codes)[1::2]
        exact_fractions = self._weights.min() / event_weights.clip(1e-300)
        self.exact_fractions = exact_fractions.clip(MIN_EXACT_FRACTION, 1)

        event_rows = np.flatnonzero(self._codes & 1)
        self._event_rows = event_rows[
            np.argsort(self._codes[event_rows], kind="stable")
        ]
        self._event_weights = self._weights[self._event_rows]
        self._event_starts = self._codes[self._event_rows].searchsorted(
            np.arange(0, n_codes + 1, 2)
        )
        self.null_hazards = self.estimate_hazards(np.ones(len(codes)))

    def estimate_hazards(self, hazard_ratios: np.ndarray) -> np.ndarray:
        """Return the most likely baseline hazard at each time."""
        n_times = len(self.exact_fractions)
        risks = np.bincount(self._codes, self._weights * hazard_ratios, 2 * n_times)
        hazards = np.zeros(n_times)
        _solve_hazards(
            risks,
            hazard_ratios[self._event_rows].astype(np.float64),
            self._event_weights,
            self._event_starts,
            self.exact_fractions,
            hazards,
        )
        return hazards


@compile_subroutine
def _compute_event_exposure(
    hazard: float, exact_fraction: float
) -> tuple[float, float]:
    """Return the expected hazard up to an event within its time, and its derivative."""
    if hazard < _MAX_SERIES_HAZARD:
        exposure = hazard * (0.5 - hazard * (1 / 12))
        derivative = 0.5 - hazard * (1 / 6)
    else:
        odds = 1 / (math.exp(min(hazard, 700.0)) - 1)
        exposure = 1 - hazard * odds
        derivative = odds * (hazard - exposure)
    return (
        exposure + exact_fraction * (hazard - exposure),
        derivative + exact_fraction * (1 - derivative),
    )


@compile_lean_kernel
def _solve_hazards(
    risks: np.ndarray,
    event_ratios: np.ndarray,
    event_weights: np.ndarray,
    event_starts: np.ndarray,
    exact_fractions: np.ndarray,
    hazards: np.ndarray,
) -> None:
    """Raise ``hazards`` from 0 until each time's expected events equal the observed.

    ``risks`` sums the weighted hazard ratios by outcome code. The equation is convex,
    so Newton's method never overshoots.
    """
    survivor_risk = 0.0
    for time in range(len(hazards) - 1, 0, -1):
        survivor_risk += risks[2 * time]
        for _ in range(MAX_NEWTON_STEPS):
            residual = -survivor_risk * hazards[time]
            slope = survivor_risk + 1e-300
            for event in range(event_starts[time], event_starts[time + 1]):
                exposure, derivative = _compute_event_exposure(
                    event_ratios[event] * hazards[time], exact_fractions[time]
                )
                residual += event_weights[event] * (1 - exposure)
                slope += event_weights[event] * event_ratios[event] * derivative
            step = residual / slope
            hazards[time] += step
            if step <= NEWTON_TOLERANCE * hazards[time]:
                break
        survivor_risk += risks[2 * time + 1]


@compile_lean_kernel
def compute_derivatives(
    codes: np.ndarray,
    hazard_ratios: np.ndarray,
    hazards: np.ndarray,
    cumulative_hazards: np.ndarray,
    exact_fractions: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Write the negative gradients and the hessians, of shape (n_rows, n_bags)."""
    for row in range(len(codes)):
        time = codes[row] >> 1
        event = codes[row] & 1
        survived_hazard = cumulative_hazards[time - event]
        event_hazard = event * hazards[time]
        exact_fraction = exact_fractions[time]
        for bag in range(hazard_ratios.shape[1]):
            ratio = hazard_ratios[row, bag]
            hazard = ratio * event_hazard
            exposure, derivative = _compute_event_exposure(hazard, exact_fraction)
            gradients[row, bag] = event - ratio * survived_hazard - exposure
            hessians[row, bag] = ratio * survived_hazard + hazard * derivative


@compile_lean_kernel
def compute_exposure_losses(
    codes: np.ndarray,
    hazard_ratios: np.ndarray,
    hazards: np.ndarray,
    cumulative_hazards: np.ndarray,
    exact_fractions: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Write each row's negative log likelihood, without an event's term -log(x)."""
    for row in range(len(codes)):
        time = codes[row] >> 1
        event = codes[row] & 1
        hazard = event * hazard_ratios[row] * hazards[time]
        if hazard < _MAX_SERIES_HAZARD:
            interval_loss = hazard * (0.5 - hazard * (1 / 24))
        else:
            interval_loss = math.log(hazard / (1 - math.exp(-hazard)))
        losses[row] = hazard_ratios[row] * cumulative_hazards[time - event]
        losses[row] += interval_loss + exact_fractions[time] * (hazard - interval_loss)
