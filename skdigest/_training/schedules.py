"""Learning-rate factors as functions of ``progress``, the fraction of steps done."""

import math

# A longer warm-up is more stable, and leaves fewer steps at a high learning rate.
WARM_UP_FRACTION = 0.15


def compute_cosine_factor(progress: float) -> float:
    """Decrease from 1 to 0 along half a cosine period."""
    return (1 + math.cos(math.pi * progress)) / 2


def compute_one_cycle_factor(progress: float) -> float:
    """Increase linearly to 1 during the warm-up, then decrease to 0 as a cosine."""
    if progress < WARM_UP_FRACTION:
        return 0.04 + 0.96 * progress / WARM_UP_FRACTION
    decay_progress = (progress - WARM_UP_FRACTION) / (1 - WARM_UP_FRACTION)
    return compute_cosine_factor(decay_progress)


def compute_trapezoid_factor(progress: float) -> float:
    """Increase to 1 over the first 5%, and decrease to 0 over the last 60%."""
    return min(0.04 + 20 * progress, 1, (1 - progress) / 0.6)
