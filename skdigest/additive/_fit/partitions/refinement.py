"""Continue boosting a sample's model on all rows, in a few passes over them.

Boosting needs a new histogram after each update, and a pass can give only one for each
term. So a pass is followed by many rounds on a surrogate loss: the sample's, plus a
linear term that makes its gradient equal that of all rows. The sample thereby supplies
the curvature between terms, and all rows supply the evidence.
"""

from dataclasses import dataclass, field, fields
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from skdigest._base.partitions import PartitionedTable
from skdigest.additive._fit.boosting import Booster
from skdigest.additive._fit.partitions.reading import RowReader
from skdigest.additive._fit.partitions.statistics import BagScorer, PassStatistics
from skdigest.additive._fit.terms import Features, Term
from skdigest.additive._fit.training import BinnedFeatures

# The constants of this module were chosen on the distributed benchmark.
# The gain, in dispersions of all rows, that a step needs after each pass.
THRESHOLDS = (48.0, 16.0, 8.0, 4.0, 2.0)
THRESHOLD_DECAY = 0.7
DECAY_EXPONENT = 2
N_ROUNDS_AT_THRESHOLD = 8
# This fraction of each cell's hessian is added to the surrogate's, to bound its steps.
MIN_DAMPING = 0.05
# If the first steps raise the held-out loss, they overshot, or duplicates made the
# dispersion too small. The second attempt has this damping, and higher thresholds.
RETRY_DAMPING = 1.0
RETRY_THRESHOLD_FACTOR = 16


class Correction(NamedTuple):
    """What the surrogate adds to a term's histogram, around the tables ``origin``.

    All three are shaped like ``Term.tables``.
    """

    gradients: np.ndarray
    hessians: np.ndarray
    origin: np.ndarray


@dataclass
class SurrogateBooster(Booster):
    """Boosts on the sample's histograms plus each term's correction."""

    corrections: dict[Features, Correction] = field(default_factory=dict)

    @classmethod
    def from_booster(cls, booster: Booster, sample_fraction: float) -> Self:
        """Continue ``booster``, with a penalty in rows of the complete table."""
        arguments = {item.name: getattr(booster, item.name) for item in fields(booster)}
        surrogate = cls(**arguments)
        surrogate.l2_regularization *= sample_fraction
        surrogate.decay_exponent = DECAY_EXPONENT
        surrogate._cumulative_gains = booster._cumulative_gains
        return surrogate

    def match_histograms(self, statistics: PassStatistics, damping: float) -> None:
        """Make the gradients at the current tables equal those of ``statistics``.

        A cell's hessian becomes at least theirs, as the sample may lack its rows.
        """
        self.recompute_scores()
        differences = [histogram.copy() for histogram in statistics.histograms]
        for output in self.bags.iter_outputs():
            for term, difference in zip(self.terms, differences, strict=True):
                difference[output] -= super().build_histogram(term)
        for term, histogram, difference in zip(
            self.terms, statistics.histograms, differences, strict=True
        ):
            self.corrections[term.features] = Correction(
                gradients=difference[:, :, 0],
                hessians=difference[:, :, 1].clip(0) + damping * histogram[:, :, 1],
                origin=term.tables.copy(),
            )

    def build_histogram(self, term: Term) -> np.ndarray:
        histogram = super().build_histogram(term)
        output = self.bags.output
        gradients, hessians, origin = self.corrections[term.features]
        displacement = term.tables[output] - origin[output]
        histogram[:, 0] += gradients[output] - hessians[output] * displacement
        histogram[:, 1] += hessians[output]
        return histogram

    def boost_to_threshold(self, n_dispersions: float) -> int:
        """Take the steps that gain more than ``n_dispersions``; count the rounds."""
        threshold = n_dispersions * self.bags.dispersion
        rounds = self.iter_greedy_rounds(THRESHOLD_DECAY, min_threshold=threshold)
        n_rounds = self.run_to_threshold(rounds, threshold)
        rounds = self.iter_greedy_rounds(1, threshold, threshold)
        return n_rounds + self.run_to_threshold(
            islice(rounds, N_ROUNDS_AT_THRESHOLD), 0
        )


@dataclass
class Refiner:
    """Refines the terms of a booster of the sample. ``scorer`` then holds the result.

    ``counts`` is the number of the table's rows that each of the booster's represents.
    """

    table: PartitionedTable
    reader: RowReader
    binned: BinnedFeatures
    counts: np.ndarray
    scorer: BagScorer = field(init=False)

    def refine_terms(self, sample_booster: Booster) -> int:
        """Boost until the held-out loss of all rows stalls; count the rounds kept."""
        # With these counts, the bags' dispersion is that of all rows.
        sample_booster.bags.counts = self.counts.astype(np.float32)
        sample_fraction = 1 / float(self.counts.mean())
        for axis in self.binned.axes.values():
            if axis.spline is not None:
                axis.spline.penalty *= sample_fraction
        booster = SurrogateBooster.from_booster(sample_booster, sample_fraction)

        self.scorer, statistics = self._run_pass(booster)
        n_rounds = self._run_schedule(booster, statistics, MIN_DAMPING, 1)
        if not n_rounds:
            n_rounds = self._run_schedule(
                booster, statistics, RETRY_DAMPING, RETRY_THRESHOLD_FACTOR
            )
        booster.recompute_scores()
        booster.bags.compute_mean_curvature()  # this also refreshes the dispersion
        return n_rounds

    def _run_schedule(
        self,
        booster: SurrogateBooster,
        statistics: PassStatistics,
        damping: float,
        threshold_factor: float,
    ) -> int:
        """Alternate boosting and passes, and keep the tables with the lowest loss."""
        n_rounds = 0
        for threshold in THRESHOLDS:
            snapshot = booster.take_snapshot()
            previous_loss = statistics.held_out_loss
            booster.match_histograms(statistics, damping)
            n_new_rounds = booster.boost_to_threshold(threshold_factor * threshold)
            scorer, statistics = self._run_pass(booster)
            gain = previous_loss - statistics.held_out_loss
            if not gain >= 0:  # also for NaN
                booster.restore_snapshot(snapshot)
                break
            self.scorer = scorer
            n_rounds += n_new_rounds
            is_first_step = threshold == THRESHOLDS[0]
            if gain < booster.tol * abs(previous_loss) and not is_first_step:
                break
        return n_rounds

    def _run_pass(self, booster: Booster) -> tuple[BagScorer, PassStatistics]:
        booster.recompute_scores()
        booster.bags.compute_mean_curvature()  # this adapts the loss to the residuals
        scorer = BagScorer.from_booster(booster, self.binned, self.reader)
        return scorer, self.table.reduce_rows(scorer.compute_statistics)
