"""Cyclic boosting of lookup tables, with early stopping on the held-out loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

import numpy as np

from skdigest.additive._fit.bags import MAX_CELLS, Bags
from skdigest.additive._fit.lanes import allocate_lanes
from skdigest.additive._fit.linear import LinearPart
from skdigest.additive._fit.terms import Features, Term, UpdateContext

# The constants of this module were chosen on the additive benchmark.
N_SMOOTH_ROUNDS = 10
SMOOTHING_DECAY = 0.7
# By period in rounds: update the terms whose last gain was at least this fraction of
# the threshold. A negative fraction selects every term.
MIN_GAIN_FRACTIONS = {1: 0.8, 4: 0.3, 12: -1.0}
# Above this many dispersions, noise is negligible and the threshold decays faster.
EARLY_THRESHOLD = 200.0
EARLY_DECAY = 0.8
# A term that has gained much is likely to gain more. Its threshold is divided by the
# priority (1 + cumulative gain / (PRIORITY_SCALE · dispersion)) ** PRIORITY_POWER.
PRIORITY_SCALE = 500.0
PRIORITY_POWER = 0.5


class Snapshot(NamedTuple):
    """A model's terms, copies of their tables, its linear part and its round count."""

    terms: list[Term]
    tables: list[np.ndarray]
    linear_part: LinearPart | None
    n_rounds: int


class BestRound(NamedTuple):
    """The round of a run with the lowest held-out loss, and its gain threshold."""

    n_rounds: int
    loss: float
    threshold: float = np.inf


@dataclass
class Booster:
    """Runs boosting rounds, each of which updates every promising term once.

    ``l2_regularization`` is in rows, and ``on_round`` is called after each round. One
    round decays the penalty and the threshold as ``decay_exponent`` rounds would.
    """

    bags: Bags
    l2_regularization: float
    max_iter: int
    n_iter_no_change: int
    tol: float
    rng: np.random.Generator
    on_round: Callable[[], object]
    decay_exponent: float = 1
    terms: list[Term] = field(default_factory=list)
    linear_part: LinearPart | None = None

    def __post_init__(self) -> None:
        self._update_buffer = allocate_lanes(MAX_CELLS)
        # By a term's features and the output.
        self._cumulative_gains: dict[tuple[Features, int], float] = {}

    def iter_smooth_rounds(self) -> Iterator[float]:
        """Take smoothed steps under a decaying penalty; yield infinite thresholds."""
        bags = self.bags
        all_terms = np.arange(len(self.terms))
        for round_index in range(
            min(ceil(N_SMOOTH_ROUNDS / self.decay_exponent), self.max_iter)
        ):
            for _ in bags.iter_outputs():
                penalty = (
                    bags.n_rows
                    * bags.curvature
                    * SMOOTHING_DECAY ** (self.decay_exponent * round_index)
                )
                self._update_terms(all_terms, np.inf, smoothing_penalty=penalty)
            yield np.inf

    def iter_greedy_rounds(
        self, decay: float, threshold: float = np.inf, min_threshold: float = 0
    ) -> Iterator[float]:
        """Take only steps that gain more than ``threshold``, which falls by ``decay``.

        Each round yields its threshold. It never falls below ``min_threshold``.
        """
        gains = np.zeros((self.bags.n_outputs, len(self.terms)))
        for round_index in range(self.max_iter):
            min_fraction = min(
                fraction
                for period, fraction in MIN_GAIN_FRACTIONS.items()
                if round_index % period == 0
            )
            for output in self.bags.iter_outputs():
                indices = np.flatnonzero(gains[output] >= min_fraction * threshold)
                gains[output, indices] = self._update_terms(indices, threshold)
            yield threshold
            threshold = min(threshold, float(gains.max(initial=0)))
            is_early = threshold > EARLY_THRESHOLD * self.bags.dispersion
            threshold *= (EARLY_DECAY if is_early else decay) ** self.decay_exponent
            threshold = max(threshold, min_threshold)

    def run_rounds(
        self,
        rounds: Iterator[float],
        no_change_fraction: float,
        first_round_margin: float = 0,
    ) -> BestRound:
        """Boost until the held-out loss stalls, and keep the best round's tables.

        The run stops after ``no_change_fraction * n_iter_no_change`` rounds without a
        relative improvement of ``tol``. It keeps a round even if that raises the loss
        by the fraction ``first_round_margin``.
        """
        self.recompute_scores()
        loss = self.bags.compute_held_out_loss()
        best = BestRound(n_rounds=0, loss=loss + first_round_margin * abs(loss))
        max_rounds_no_change = (
            no_change_fraction * self.n_iter_no_change / np.sqrt(self.decay_exponent)
        )
        n_rounds_no_change = 0
        for n_rounds, threshold in enumerate(rounds, start=1):
            self.on_round()
            loss = self.bags.compute_held_out_loss()
            if not np.isfinite(loss):
                raise FloatingPointError(
                    f"Boosting diverged: the held-out loss is {loss} after round "
                    f"{n_rounds}. Lower learning_rate."
                )
            if loss < best.loss - self.tol * abs(best.loss):
                n_rounds_no_change = 0
            else:
                n_rounds_no_change += 1
            if loss < best.loss:
                best = BestRound(n_rounds, loss, threshold)
                for term in self.terms:
                    term.commit_updates()
            if n_rounds_no_change >= max_rounds_no_change:
                break
        for term in self.terms:
            term.roll_back_updates()
        return best

    def run_to_threshold(self, rounds: Iterator[float], last_threshold: float) -> int:
        """Boost until a threshold is at most ``last_threshold``; count the rounds.

        The held-out loss has no effect.
        """
        self.recompute_scores()
        n_rounds = 0
        for threshold in rounds:
            self.on_round()
            n_rounds += 1
            if threshold <= last_threshold:
                break
        for term in self.terms:
            term.commit_updates()
        return n_rounds

    def take_snapshot(self, n_rounds: int = 0) -> Snapshot:
        """Return a copy of the model, which took ``n_rounds`` rounds."""
        tables = [term.tables.copy() for term in self.terms]
        return Snapshot(list(self.terms), tables, self.linear_part, n_rounds)

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        """Reset the model to ``snapshot``, without recomputing the rows' scores."""
        self.terms = list(snapshot.terms)
        self.linear_part = snapshot.linear_part
        for term, tables in zip(snapshot.terms, snapshot.tables, strict=True):
            term.restore_tables(tables)

    def recompute_scores(self) -> None:
        """Recompute the rows' scores from the linear part and the tables."""
        bags = self.bags
        bags.reset_scores()
        if self.linear_part is not None:
            design, coefficients = self.linear_part
            for output in range(bags.n_outputs):
                bags.scores[output] += design.matrix @ coefficients[output]
        for term in self.terms:
            if not term.has_updates:
                continue
            for output in range(bags.n_outputs):
                bags.output = output
                bags.schedule_update(term.indexer, term.tables[output])
                bags.flush_update()

    def build_histogram(self, term: Term) -> np.ndarray:
        """Return the histogram from which ``term`` takes its next step."""
        return self.bags.build_histogram(term.indexer, term.n_cells)

    def _update_terms(
        self,
        indices: np.ndarray,
        threshold: float,
        smoothing_penalty: float | None = None,
    ) -> np.ndarray:
        """Update the terms at ``indices`` in random order; return gain · priority."""
        bags = self.bags
        context = UpdateContext(
            output=bags.output,
            l2=self.l2_regularization * bags.curvature,
            dispersion=bags.dispersion,
            smoothing_penalty=smoothing_penalty,
        )
        priority_scale = PRIORITY_SCALE * bags.dispersion
        gains = np.empty(len(indices))
        seeds = self.rng.integers(2**30, size=len(indices))
        for position in np.argsort(seeds).tolist():
            term = self.terms[indices[position]]
            key = (term.features, bags.output)
            cumulative_gain = self._cumulative_gains.get(key, 0.0)
            priority = (1 + cumulative_gain / priority_scale) ** PRIORITY_POWER
            context.threshold = threshold / priority
            context.seed = int(seeds[position])

            histogram = self.build_histogram(term)
            update = self._update_buffer[: term.n_cells]
            gain, has_changed = term.update_table(histogram, update, context)
            gains[position] = gain * priority
            if has_changed:
                bags.schedule_update(term.indexer, update)
                self._cumulative_gains[key] = cumulative_gain + gain
        return gains
