"""YellowFin as a technique."""

from dataclasses import replace
from functools import partial

from skdigest._base.parameters import RealRange
from skdigest.neural.techniques.base import Technique, TrainingSetup
from skdigest.nn import YellowFin


class YellowFinTuning(Technique):
    """Train by self-tuning momentum SGD (Zhang and Mitliagkas, 2017).

    The estimator's ``learning_rate`` and ``weight_decay`` then have no effect.

    Parameters
    ----------
    beta : float, default=0.999
        The decay factor of its moving averages.
    """

    name = "yellowfin"
    role = "optimiser"
    _constraints = {"beta": RealRange(0, 1)}

    def __init__(self, beta: float = 0.999) -> None:
        self.beta = beta

    def prepare(self, job: TrainingSetup) -> None:
        job.plan = replace(
            job.plan, learning_rate=1.0, optimizer=partial(YellowFin, beta=self.beta)
        )
