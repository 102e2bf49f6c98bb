"""Harrell's concordance, Kaplan and Meier's estimator and the Brier score."""

import numpy as np

from skdigest._base.kernels import compile_lean_kernel


def compute_concordance(
    outcomes: np.ndarray, raw_scores: np.ndarray, weights: np.ndarray
) -> float | None:
    """Return the weighted fraction of comparable pairs that the scores order correctly.

    A pair is comparable if one row has an event while the other is still at risk, and
    tied scores count half. Without such a pair the result is None.
    """
    events = outcomes["event"]
    time_ranks = np.unique(outcomes["duration"], return_inverse=True)[1]
    # A row that is censored at the time of an event outlives it.
    exit_ranks = 2 * time_ranks + ~events
    score_ranks = np.unique(raw_scores, return_inverse=True)[1]
    order = np.argsort(-exit_ranks)
    concordant, comparable = _sum_pair_weights(
        exit_ranks[order],
        score_ranks[order],
        events[order],
        weights[order] / weights.max(),
        np.zeros(len(order) + 1),
        np.zeros(len(order)),
    )
    return min(concordant / comparable, 1.0) if comparable else None


@compile_lean_kernel
def _sum_pair_weights(
    exit_ranks: np.ndarray,
    score_ranks: np.ndarray,
    events: np.ndarray,
    weights: np.ndarray,
    fenwick_tree: np.ndarray,
    rank_weights: np.ndarray,
) -> tuple[float, float]:
    """Return the weight of the concordant pairs, and that of the comparable ones.

    The rows are sorted by falling ``exit_ranks``. The last two arguments are zeros, and
    accumulate the weights of the rows with a later exit by score rank.
    """
    concordant = 0.0
    comparable = 0.0
    later_weight = 0.0
    n_later = 0
    for row in range(len(events)):
        while exit_ranks[n_later] > exit_ranks[row]:
            later_weight += weights[n_later]
            rank_weights[score_ranks[n_later]] += weights[n_later]
            node = score_ranks[n_later] + 1
            while node < len(fenwick_tree):
                fenwick_tree[node] += weights[n_later]
                node += node & -node
            n_later += 1
        if events[row]:
            lower_weight = rank_weights[score_ranks[row]] / 2
            node = score_ranks[row]
            while node > 0:
                lower_weight += fenwick_tree[node]
                node -= node & -node
            concordant += weights[row] * lower_weight
            comparable += weights[row] * later_weight
    return concordant, comparable


def estimate_kaplan_meier(
    outcomes: np.ndarray, weights: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the probability of no event up to and including each of ``times``."""
    durations, indices = np.unique(outcomes["duration"], return_inverse=True)
    at_risk = np.bincount(indices, weights)[::-1].cumsum()[::-1]
    event_weights = np.bincount(indices, weights * outcomes["event"])
    survival = np.append(1, np.cumprod(1 - event_weights / at_risk))
    return np.asarray(survival[durations.searchsorted(times, "right")])


def compute_brier_score(
    outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray, horizon: float
) -> float:
    """Return the mean squared error of the ``risks`` of an event by ``horizon``.

    Each row whose outcome is known is weighted by the inverse probability of that,
    which equals its share of the Kaplan-Meier estimator's mass.
    """
    durations, indices = np.unique(outcomes["duration"], return_inverse=True)
    survival = estimate_kaplan_meier(outcomes, weights, durations)
    at_risk = np.bincount(indices, weights)[::-1].cumsum()[::-1]
    masses = weights * (np.append(1, survival[:-1]) / at_risk)[indices]
    has_event = outcomes["event"] & (outcomes["duration"] <= horizon)
    score = masses[has_event] @ (1 - risks[has_event]) ** 2
    is_survivor = ~has_event & (outcomes["duration"] >= horizon)
    if is_survivor.any():
        mean_error = np.average(risks[is_survivor] ** 2, weights=weights[is_survivor])
        score += (1 - masses[has_event].sum()) * mean_error
    return float(score)
