"""Outages: runs of rows in which no variable of a series is observed.

A network's intervals are least reliable there, and few held-out cells lie in one.
"""

from collections.abc import Iterator

import numpy as np

# Simulated outages last this fraction of a window, the mean of those in training.
OUTAGE_WINDOW_FRACTION = 1 / 8
# One in this many runs of rows is an outage in each simulation.
N_SIMULATIONS = 4


def find_outage_rows(
    is_empty: np.ndarray, series: np.ndarray, causal: bool
) -> np.ndarray:
    """Return the empty rows that follow another or, unless ``causal``, precede one."""
    is_pair = is_empty[1:] & is_empty[:-1] & (np.diff(series) == 0)
    is_outage = np.zeros(len(is_empty), bool)
    is_outage[1:] = is_pair
    is_outage[:-1] |= is_pair & (not causal)
    return is_outage


def simulate_outages(n_rows: int, window: int) -> Iterator[np.ndarray]:
    """Yield row masks of shape (n_rows, 1); each row is in exactly one of them."""
    runs = np.arange(n_rows)[:, None] // max(int(OUTAGE_WINDOW_FRACTION * window), 2)
    for index in range(N_SIMULATIONS):
        yield runs % N_SIMULATIONS == index
