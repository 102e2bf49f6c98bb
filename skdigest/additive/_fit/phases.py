"""The phases of boosting: a trial with many terms, term selection, and a final run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skdigest.additive._binning import Axis, get_max_cells
from skdigest.additive._fit.boosting import BestRound, Booster, Snapshot
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.linear import FIRST_STEP_MARGIN, LinearDesign, LinearPart
from skdigest.additive._fit.pair_ranking import Pair, PairRanking, rank_pairs
from skdigest.additive._fit.purification import (
    BaggedTable,
    extract_tables,
    purify_tables,
)
from skdigest.additive._fit.screening import screen_features
from skdigest.additive._fit.selection import (
    MIN_BAGS_PER_TERM,
    BagMasks,
    TermConstraints,
    has_clear_signal,
    select_common_terms,
    select_terms_by_bag,
)
from skdigest.additive._fit.terms import Features, Term, make_term
from skdigest.additive._losses import CoxLoss


class GreedySchedule(NamedTuple):
    """The threshold's decay per round, and the fraction of ``n_iter_no_change``."""

    decay: float
    no_change_fraction: float


# The constants of this module were chosen on the additive benchmarks.
# A run that only ranks or selects terms converges less precisely than the final one.
QUICK_SCHEDULE = GreedySchedule(decay=0.7, no_change_fraction=0.5)
TRIAL_SCHEDULE = GreedySchedule(decay=0.8, no_change_fraction=0.6)
FINAL_SCHEDULE = GreedySchedule(decay=0.9, no_change_fraction=1.0)
# The bags' average has less variance than one bag, so it goes on to this fraction of
# the best threshold.
FINAL_THRESHOLD_FRACTION = 0.75
# Without early stopping, greedy rounds end at a threshold of this many dispersions.
FIXED_THRESHOLD = 8.0
MAX_CANDIDATE_PAIRS = 200
TRIAL_PAIR_BINS = 24
MIN_PAIR_CELLS = 25
# Boosting from a linear model is tried unless its loss exceeds the curves' by this
# fraction.
MAX_LINEAR_EXCESS_LOSS = 0.3
# It is used if it gains this fraction, as a smaller gain is not worth its time.
MIN_LINEAR_GAIN = 0.001

ALL_BAGS = np.ones(N_LANES, bool)
NO_BAGS = ~ALL_BAGS


class Selection(NamedTuple):
    """The terms of each bag, those of the model, and how to boost them.

    Without ``has_clear_signal``, the held-out rows choose nothing: whatever they chose
    would mostly fit their own noise, and flatter the metrics. A survival model then
    starts its ``ridge_bags`` from a ridge model, which pools the weak effects.
    """

    bag_masks: BagMasks
    common_terms: list[Features]
    has_linear_part: bool
    has_clear_signal: bool
    ridge_bags: np.ndarray = NO_BAGS


@dataclass
class BoostingPhases:
    """Selects and boosts the booster's terms.

    ``n_rounds`` is the number of rounds in the model, and ``pair_ranking`` holds the
    pairs that the trial measured.
    """

    booster: Booster
    axes: Mapping[int, Axis]
    constraints: TermConstraints
    learning_rate: float
    max_pair_bins: int

    def __post_init__(self) -> None:
        self.pair_ranking = PairRanking(pairs=[], gains=np.zeros((0, N_LANES)))
        self.n_rounds = 0
        self._initial_model: Snapshot | None = None
        self._stops_early = True

    def run_trial(self, search_pairs: bool) -> None:
        """Boost all main effects and, coarsely, each bag's highest-ranked pairs."""
        self._initial_model = self._fit_initial_model()
        pairs = self._find_candidate_pairs() if search_pairs else {}
        pairs |= dict.fromkeys(_get_pairs(self.constraints.required), ALL_BAGS)
        self.booster.restore_snapshot(self._initial_model)
        self._add_pairs(pairs, min(self.max_pair_bins, TRIAL_PAIR_BINS))
        self._run_greedy_rounds(TRIAL_SCHEDULE)
        self.booster.recompute_scores()

    def select_terms(self) -> Selection:
        """Select among the terms of the trial."""
        bags = self.booster.bags
        is_significant = screen_features(
            bags, self.axes, self.booster.l2_regularization
        )
        self.booster.recompute_scores()
        bags.compute_mean_curvature()  # this also restores the trial's dispersion
        tables = self._extract_trial_tables()
        bag_masks = select_terms_by_bag(bags, tables, is_significant, self.constraints)
        common_terms = select_common_terms(bags, tables, bag_masks, self.constraints)
        is_clear = has_clear_signal(bags)
        has_linear_part = is_clear and self.booster.linear_part is not None
        selection = Selection(bag_masks, common_terms, has_linear_part, is_clear)
        is_limited = self.constraints.max_terms is not None
        if is_clear or is_limited or not isinstance(bags.loss, CoxLoss):
            return selection
        return self._add_ridge_bags(selection)

    def _add_ridge_bags(self, selection: Selection) -> Selection:
        """Give a slope of every feature to the bags whose training rows support it."""
        bags = self.booster.bags
        design = self._make_linear_design()
        if not design.is_usable:
            return selection
        bags.reset_scores()
        bags.compute_mean_curvature()  # this also refreshes the derivatives
        ridge_bags = design.mask_bags_with_evidence(bags)
        if not ridge_bags.any():
            return selection
        # A term that no bag boosts only holds its slope.
        terms = [(feature,) for feature in design.column_slices]
        common_terms = selection.common_terms
        if ridge_bags.sum() >= MIN_BAGS_PER_TERM:
            common_terms = list(dict.fromkeys([*common_terms, *terms]))
        return selection._replace(
            bag_masks=dict.fromkeys(terms, NO_BAGS) | selection.bag_masks,
            common_terms=common_terms,
            ridge_bags=ridge_bags,
        )

    def boost_selection(self, selection: Selection) -> np.ndarray:
        """Boost the selected terms; return held-out scores, shape (n_outputs, n_rows).

        Those are taken while each bag has the terms that it selected by itself. The
        booster may be left with weak main effects that are not among the common terms.
        """
        booster = self.booster
        if not selection.has_clear_signal:
            self._stops_early = False
            self._initial_model = None
        self._start_run(selection.bag_masks, selection)
        best = self._run_greedy_rounds(FINAL_SCHEDULE)
        booster.recompute_scores()
        held_out_scores = booster.bags.get_held_out_scores(slice(None))

        # All rows took part in selecting the common terms, which biases the held-out
        # loss. So the best threshold of the run above says when to stop.
        unselected = set(selection.bag_masks) - set(selection.common_terms)
        is_limited = self.constraints.max_terms is not None
        if is_limited and any(len(term) == 1 for term in unselected):
            self._start_run(dict.fromkeys(selection.common_terms, ALL_BAGS), selection)
            first_threshold = np.inf
        else:
            self._switch_terms(selection.common_terms)
            # Without a clear signal, the common terms are mostly those that fit noise.
            first_threshold = best.threshold if selection.has_clear_signal else 0
        self.n_rounds += best.n_rounds
        if first_threshold and np.isfinite(best.threshold):
            rounds = booster.iter_greedy_rounds(FINAL_SCHEDULE.decay, first_threshold)
            booster.run_to_threshold(rounds, FINAL_THRESHOLD_FRACTION * best.threshold)
        else:
            booster.recompute_scores()
        return held_out_scores

    def _start_run(self, bag_masks: BagMasks, selection: Selection) -> None:
        """Start a model of ``bag_masks``: smooth main effects, and zero pairs."""
        feature_masks = {
            term[0]: mask for term, mask in sorted(bag_masks.items()) if len(term) == 1
        }
        initial_model = self._initial_model
        n_common_features = sum(mask.all() for mask in feature_masks.values())
        if initial_model is None or n_common_features < len(self.axes):
            self._initialize_main_effects(feature_masks)
            if selection.has_linear_part:
                self._fit_linear_part()
            elif selection.ridge_bags.any():
                self._fit_ridge_part(selection.ridge_bags)
            initial_model = self._run_smooth_rounds()
        self.booster.restore_snapshot(initial_model)
        self.n_rounds = initial_model.n_rounds
        pair_masks = {pair: bag_masks[pair] for pair in _get_pairs(bag_masks)}
        self._add_pairs(pair_masks, self.max_pair_bins)

    def _switch_terms(self, terms: list[Features]) -> None:
        """Add any missing ``terms``, and give all bags their pairs and no others."""
        booster = self.booster
        existing = {term.features: term for term in booster.terms}
        booster.terms = [term for term in booster.terms if len(term.axes) == 1]
        for term in terms:
            if len(term) == 1 and term not in existing:
                booster.terms.append(self._make_term([self.axes[term[0]]], ALL_BAGS))
        for pair in _get_pairs(terms):
            if pair in existing:
                existing[pair].learning_rates[:] = self.learning_rate
                booster.terms.append(existing[pair])
            else:
                self._add_pairs({pair: ALL_BAGS}, self.max_pair_bins)

    def _fit_initial_model(self) -> Snapshot:
        """Return smooth main effects, on top of a linear model if that is better.

        Pairs are boosted from this snapshot, as converged main effects would have
        fitted noise. The booster is left with roughly converged ones, for ranking the
        pairs.
        """
        booster = self.booster
        self._initialize_main_effects(dict.fromkeys(self.axes, ALL_BAGS))
        before_smoothing = booster.take_snapshot()
        smooth_model = self._run_smooth_rounds()
        loss = self._run_greedy_rounds(QUICK_SCHEDULE).loss
        converged_model = booster.take_snapshot()

        booster.restore_snapshot(before_smoothing)
        linear_loss = self._fit_linear_part()
        if linear_loss < loss + MAX_LINEAR_EXCESS_LOSS * abs(loss):
            model_with_linear_part = self._run_smooth_rounds()
            combined_loss = self._run_greedy_rounds(QUICK_SCHEDULE).loss
            if combined_loss < loss - MIN_LINEAR_GAIN * abs(loss):
                return model_with_linear_part
        booster.restore_snapshot(converged_model)
        return smooth_model

    def _initialize_main_effects(self, bag_masks: Mapping[int, np.ndarray]) -> None:
        """Replace the model by new main effects, and boost the preferred ones alone."""
        booster = self.booster
        terms = [self._make_term([self.axes[j]], mask) for j, mask in bag_masks.items()]
        preferred = self.constraints.preferred
        booster.linear_part = None
        booster.terms = [term for term in terms if term.features in preferred]
        if 0 < len(booster.terms) < len(terms):
            self._run_smooth_rounds()
            self._run_greedy_rounds(QUICK_SCHEDULE)
        booster.terms = terms

    def _make_linear_design(self) -> LinearDesign:
        """Return the design matrix of the current main effects."""
        main_effects = [term for term in self.booster.terms if len(term.axes) == 1]
        # A joint fit could move a preferred term's effect to a correlated feature.
        preferred = self.constraints.preferred
        terms = [term for term in main_effects if term.features not in preferred]
        axes = [term.axes[0] for term in terms or main_effects]
        return LinearDesign(axes, self.booster.bags.n_rows)

    def _fit_linear_part(self) -> float:
        """Add a linear model of the current features, and return its held-out loss."""
        booster = self.booster
        design = self._make_linear_design()
        if not design.is_usable:
            return np.inf
        booster.recompute_scores()
        bag_masks = {
            term.features[0]: term.learning_rates > 0 for term in booster.terms
        }
        coefficients, loss = design.fit(booster.bags, bag_masks)
        booster.linear_part = LinearPart(design, coefficients)
        return loss

    def _fit_ridge_part(self, bag_mask: np.ndarray) -> None:
        """Add a linear model with a fixed penalty to the bags of ``bag_mask``."""
        design = self._make_linear_design()
        self.booster.recompute_scores()
        coefficients = design.fit_under_prior(self.booster.bags, bag_mask)
        self.booster.linear_part = LinearPart(design, coefficients)

    def _run_smooth_rounds(self) -> Snapshot:
        rounds = self.booster.iter_smooth_rounds()
        if not self._stops_early:
            return self.booster.take_snapshot(self.booster.run_to_threshold(rounds, 0))
        margin = FIRST_STEP_MARGIN if self.booster.linear_part is None else 0
        best = self.booster.run_rounds(
            rounds, QUICK_SCHEDULE.no_change_fraction, margin
        )
        return self.booster.take_snapshot(best.n_rounds)

    def _run_greedy_rounds(self, schedule: GreedySchedule) -> BestRound:
        booster = self.booster
        if self._stops_early:
            rounds = booster.iter_greedy_rounds(schedule.decay)
            return booster.run_rounds(rounds, schedule.no_change_fraction)
        booster.recompute_scores()
        booster.bags.compute_mean_curvature()  # this also refreshes the dispersion
        threshold = FIXED_THRESHOLD * booster.bags.dispersion
        rounds = booster.iter_greedy_rounds(schedule.decay, min_threshold=threshold)
        n_rounds = booster.run_to_threshold(rounds, threshold)
        return BestRound(n_rounds, booster.bags.compute_held_out_loss(), threshold)

    def _find_candidate_pairs(self) -> dict[Pair, np.ndarray]:
        """Return the trial's pairs, each with a mask of the bags that chose it."""
        booster = self.booster
        main_effects = [term for term in booster.terms if self._can_pair(term.axes[0])]
        if len(main_effects) < 2:
            return {}
        booster.recompute_scores()
        self.pair_ranking = rank_pairs(
            booster.bags, main_effects, booster.l2_regularization
        )
        memory_limit = get_max_cells(booster.bags.n_outputs) // MIN_PAIR_CELLS
        n_candidates = min(
            3 * len(main_effects) + 20, MAX_CANDIDATE_PAIRS, memory_limit
        )
        n_candidates = max(n_candidates, self.constraints.n_pairs or 0)
        return self.pair_ranking.select_top_pairs(n_candidates)

    def _can_pair(self, axis: Axis) -> bool:
        """Return whether a feature takes part in the search for pairs."""
        is_constant = np.ptp(axis.bins) == 0
        is_special_value_indicator = axis.feature < 0
        if is_constant or is_special_value_indicator:
            return False
        # A pair adds steps to a spline, so only an explicit n_pairs allows it.
        return axis.spline is None or bool(self.constraints.n_pairs)

    def _add_pairs(self, pairs: Mapping[Pair, np.ndarray], n_bins: int) -> None:
        """Add a zero term for each pair, to be boosted in the bags of its mask."""
        features = set().union(*pairs)
        max_cells = get_max_cells(self.booster.bags.n_outputs)
        while True:
            axes = {j: self.axes[j].coarsen_bins(n_bins) for j in features}
            n_cells = sum(axes[i].n_bins * axes[j].n_bins for i, j in pairs)
            if n_cells <= max_cells or n_bins <= 2:
                break
            n_bins = max(int(0.95 * n_bins * np.sqrt(max_cells / n_cells)), 2)
        for (i, j), bag_mask in pairs.items():
            self.booster.terms.append(self._make_term([axes[i], axes[j]], bag_mask))

    def _make_term(self, axes: Sequence[Axis], bag_mask: np.ndarray) -> Term:
        learning_rates = self.learning_rate * bag_mask
        return make_term(axes, self.booster.bags.n_outputs, learning_rates)

    def _extract_trial_tables(self) -> dict[Features, BaggedTable]:
        """Return the purified tables of the terms that can be selected."""
        booster = self.booster
        candidates = [
            term
            for term in booster.terms
            if len(term.axes) == 1
            or term.has_updates
            or self.constraints.n_pairs
            or term.features in self.constraints.required
        ]
        tables = extract_tables(candidates, booster.bags.weights)
        purify_tables(tables, booster.linear_part)
        return tables


def _get_pairs(terms: Iterable[Features]) -> list[Pair]:
    return [(term[0], term[1]) for term in terms if len(term) == 2]
