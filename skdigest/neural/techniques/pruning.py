"""Iterative magnitude pruning as a technique."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from skdigest._base.parameters import IntegerRange, RealRange
from skdigest._training.engine import OptimizerConfig
from skdigest.neural.techniques.base import Technique, TrainingSetup
from skdigest.nn import pruned, remove_dead_units


class Pruning(Technique):
    """Remove the smallest weights in rounds, and retrain the rest (Han et al., 2015).

    The saved model keeps only the remaining weights. A built-in network predicts
    without the dense units that have lost all their inputs or outputs, except under
    ``VariationalDropout``.

    Parameters
    ----------
    kept_share : float, default=0.1
        The fraction of the linear and convolutional weights that remains.
    n_rounds : int, default=5
        The number of rounds of pruning and retraining to reach that fraction.
    """

    name = "pruning"
    _constraints = {
        "kept_share": RealRange(0, 1, brackets="(]"),
        "n_rounds": IntegerRange(1),
    }

    def __init__(self, kept_share: float = 0.1, n_rounds: int = 5) -> None:
        self.kept_share = kept_share
        self.n_rounds = n_rounds

    def finish(
        self, job: TrainingSetup, train: Callable[[OptimizerConfig], None]
    ) -> dict[str, Any]:
        config = replace(job.plan, learning_rate=job.plan.learning_rate / 2)
        for round_number in range(1, self.n_rounds + 1):
            kept_fraction = self.kept_share ** (round_number / self.n_rounds)
            with pruned(job.network, kept_fraction) as apply_masks:
                train(replace(config, after_step=apply_masks))
        return {}

    def streamline(self, network: nn.Module) -> None:
        remove_dead_units(network)
