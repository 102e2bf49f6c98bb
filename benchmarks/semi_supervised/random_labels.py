"""The same learners, from 50 labels that are drawn at random."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.semi_supervised import accuracy


def mask_first_fifty(y: np.ndarray) -> np.ndarray:
    """Mark 50 of the shuffled rows; more only until there are two classes."""
    return np.arange(len(y)) < max(50, np.argmax(y != y[0]) + 1)


SUITE = replace(
    accuracy.SUITE,
    name="semi_supervised_random",
    methods=(accuracy.OURS, "Teacher", *accuracy.SUPERVISED),
    trial=partial(accuracy.run_trial, mask_first_fifty),
)
