"""Let each bag select the terms whose gain exceeds noise.

A bag ranks the terms by their size in that bag, without its held-out rows. The pooled
held-out loss decides only how many terms to keep, so it still tests the selection.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from skdigest.additive._fit.bags import Bags
from skdigest.additive._fit.elimination import TermEliminator
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.purification import BaggedTable
from skdigest.additive._fit.terms import Features


class LossTolerance(NamedTuple):
    """How much held-out loss dropping terms may add: the larger of two allowances.

    One is ``loss_fraction`` of the loss. The other drops the terms that gain less than
    ``dispersions_per_term`` each. ``variance_credit`` is the fraction of the variance
    between bags that is not counted against a term.
    """

    loss_fraction: float
    dispersions_per_term: float
    variance_credit: float


# The constants of this module were chosen on the design tables of additive_boosting.
SIGNIFICANT_TOLERANCE = LossTolerance(
    loss_fraction=0.001, dispersions_per_term=0.05, variance_credit=1
)
INSIGNIFICANT_TOLERANCE = LossTolerance(
    loss_fraction=0.001, dispersions_per_term=1, variance_credit=1
)
PAIR_TOLERANCE = LossTolerance(
    loss_fraction=0.005, dispersions_per_term=2, variance_credit=0.5
)
# If the trial explains fewer dispersions, the held-out loss selects nothing: the bags
# keep their significant features, and no pairs.
MIN_EXPLAINED_DISPERSIONS = 50
# The allowance from loss_fraction is at most this fraction of the explained loss.
MAX_EXPLAINED_FRACTION = 0.02
# A main effect is kept if its mean square is this many times that of pure noise.
MIN_SIGNAL_TO_NOISE = 10
# The number of useful pairs is imprecise, so further pairs are dropped while they gain
# less than this many dispersions together.
PAIR_SLACK = 10
# The model has the terms that at least this many bags select.
MIN_BAGS_PER_TERM = 4
N_THRESHOLDS = 32
_SCORES_PER_CHUNK = 2**17

# For each term, a mask of the bags that have it.
BagMasks = dict[Features, np.ndarray]


@dataclass(frozen=True)
class TermConstraints:
    """The user's constraints. ``preferred`` main effects are fitted first."""

    required: Sequence[Features]
    preferred: Sequence[Features]
    n_pairs: int | None
    max_terms: int | None


def has_clear_signal(bags: Bags) -> bool:
    """Return whether the bags explain more held-out loss than noise columns could."""
    explained_loss = bags.baseline_loss - bags.compute_held_out_loss()
    return (
        2 * bags.n_rows * explained_loss > MIN_EXPLAINED_DISPERSIONS * bags.dispersion
    )


def select_terms_by_bag(
    bags: Bags,
    tables: Mapping[Features, BaggedTable],
    is_significant: Mapping[int, np.ndarray],
    constraints: TermConstraints,
) -> BagMasks:
    """Return the selected terms: main effects and then pairs, each largest first.

    ``is_significant`` is the result of ``screen_features``.
    """
    is_clear = has_clear_signal(bags)
    if not is_clear and constraints.n_pairs is None:
        constraints = replace(constraints, n_pairs=0)
    terms = _rank_terms(tables)
    selected = _select_pairs(bags, tables, terms, constraints)

    # A term's size depends on the trial's round count, which held-out rows chose.
    min_mean_square = _compute_min_mean_square(bags) if is_clear else np.inf
    is_weak = _mask_weak_main_effects(
        tables, selected, constraints.required, min_mean_square
    )
    significant = {
        term: mask & is_significant[term[0]] for term, mask in is_weak.items()
    }
    insignificant = {term: mask & ~significant[term] for term, mask in is_weak.items()}
    drops = [insignificant]
    if is_clear:
        drops = [
            _mask_useless_main_effects(
                bags, tables, insignificant, INSIGNIFICANT_TOLERANCE
            ),
            _mask_useless_main_effects(
                bags, tables, significant, SIGNIFICANT_TOLERANCE
            ),
        ]
    for drop_masks in drops:
        for bag, bag_terms in enumerate(selected):
            bag_terms -= {term for term, mask in drop_masks.items() if mask[bag]}

    max_terms = constraints.max_terms
    if max_terms is not None and max(map(len, selected)) > max_terms:
        candidates = [
            term for term in terms if any(term in bag_terms for bag_terms in selected)
        ]
        eliminator = TermEliminator(
            bags, tables, candidates, constraints.required, max_terms
        )
        selected = [
            set(eliminator.eliminate_terms(bag_terms, max_terms, bag=bag))
            for bag, bag_terms in enumerate(selected)
        ]
    masks = {
        term: np.array([term in bag_terms for bag_terms in selected]) for term in terms
    }
    return {term: mask for term, mask in masks.items() if mask.any()}


def select_common_terms(
    bags: Bags,
    tables: Mapping[Features, BaggedTable],
    bag_masks: BagMasks,
    constraints: TermConstraints,
) -> list[Features]:
    """Return one set of terms for all bags that meets ``n_pairs`` and ``max_terms``."""
    required = constraints.required
    ranked = _rank_terms(tables)
    selected = {
        term for term, mask in bag_masks.items() if mask.sum() >= MIN_BAGS_PER_TERM
    }
    if constraints.n_pairs is not None:
        # Pairs that no bag has boosted can be needed to reach the number.
        pairs = [term for term in ranked if len(term) == 2]
        pairs = [
            term
            for index, term in enumerate(pairs)
            if term in bag_masks or index < constraints.n_pairs
        ]
        main_effects = _find_main_effects(pairs)
        fixed = main_effects | {term for term in required if len(term) == 2}
        n_terms = len(main_effects) + constraints.n_pairs
        if len(pairs) > constraints.n_pairs:
            candidates = [*sorted(main_effects), *pairs]
            eliminator = TermEliminator(bags, tables, candidates, fixed)
            pairs = [
                term
                for term in eliminator.eliminate_terms(candidates, n_terms)
                if len(term) == 2
            ]
        selected = {term for term in selected if len(term) == 1}
        selected |= {*pairs, *_find_main_effects(pairs)}
    if constraints.max_terms is not None:  # the bags may differ on correlated features
        selected |= {term for term in bag_masks if len(term) == 1}
    terms = [term for term in ranked if term in selected]
    max_terms = constraints.max_terms
    if max_terms is None or len(terms) <= max_terms:
        return terms
    eliminator = TermEliminator(bags, tables, terms, required, max_terms)
    return eliminator.eliminate_terms(selected, max_terms)


def _rank_terms(tables: Mapping[Features, BaggedTable]) -> list[Features]:
    return sorted(tables, key=lambda term: (len(term), -tables[term].mean_squares[-1]))


def _find_main_effects(terms: Collection[Features]) -> set[Features]:
    """Return the main effects of the pairs among ``terms``."""
    return {(feature,) for term in terms if len(term) == 2 for feature in term}


def _select_pairs(
    bags: Bags,
    tables: Mapping[Features, BaggedTable],
    terms: list[Features],
    constraints: TermConstraints,
) -> list[set[Features]]:
    """Return, for each bag, all main effects, the required pairs and its best pairs."""
    fixed = {term for term in terms if len(term) == 1 or term in constraints.required}
    pairs = [term for term in terms if term not in fixed]
    required_pairs = [term for term in fixed if len(term) == 2]
    by_bag = np.reshape(
        [tables[pair].mean_squares[:-1] for pair in pairs], (-1, N_LANES)
    )
    if constraints.n_pairs is None:
        is_useful = _mask_useful_terms(
            bags, [tables[pair] for pair in pairs], by_bag > 0, PAIR_TOLERANCE
        )
        n_pairs = round(is_useful.sum() / N_LANES)
        slack = PAIR_SLACK
    else:
        n_pairs = max(constraints.n_pairs - len(required_pairs), 0)
        slack = 0
    if not n_pairs or not by_bag.any():
        return [set(fixed) for _ in range(N_LANES)]

    ranks = np.argsort(np.argsort(-by_bag, axis=0), axis=0)
    is_candidate = (ranks < 2 * n_pairs + 5) & (by_bag > 0)
    candidates = [*compress(pairs, is_candidate.any(axis=1)), *sorted(required_pairs)]
    base_terms = [*_find_main_effects(candidates), *required_pairs]
    eliminator = TermEliminator(bags, tables, sorted({*base_terms, *candidates}), fixed)
    selected = []
    for bag in range(N_LANES):
        bag_terms = {*base_terms, *compress(pairs, is_candidate[:, bag])}
        best = eliminator.eliminate_terms(
            bag_terms, len(base_terms) + n_pairs, slack, bag
        )
        selected.append(fixed.union(best))
    return selected


def _compute_min_mean_square(bags: Bags) -> float:
    """Return the size above which a main effect is clearly more than noise."""
    dispersion = bags.dispersion  # the next line recomputes it
    total_curvature = bags.n_rows * bags.compute_mean_curvature()
    return MIN_SIGNAL_TO_NOISE * dispersion / total_curvature


def _mask_weak_main_effects(
    tables: Mapping[Features, BaggedTable],
    selected: list[set[Features]],
    required: Collection[Features],
    min_mean_square: float,
) -> BagMasks:
    """Mask the bags in which an optional main effect is small, and in no pair."""
    paired = list(map(_find_main_effects, selected))
    return {
        term: (table.mean_squares[:-1] < min_mean_square)
        & [term not in main_effects for main_effects in paired]
        for term, table in tables.items()
        if len(term) == 1 and term not in required
    }


def _mask_useless_main_effects(
    bags: Bags,
    tables: Mapping[Features, BaggedTable],
    is_optional: BagMasks,
    tolerance: LossTolerance,
) -> BagMasks:
    """Mask those of the optional main effects that ``tolerance`` lets each bag drop."""
    terms = [term for term, mask in is_optional.items() if mask.any()]
    masks = np.array([is_optional[term] for term in terms], bool).reshape(-1, N_LANES)
    is_useful = _mask_useful_terms(
        bags, [tables[term] for term in terms], masks, tolerance
    )
    return dict(zip(terms, masks & ~is_useful, strict=True))


def _mask_useful_terms(
    bags: Bags,
    tables: list[BaggedTable],
    is_optional: np.ndarray,
    tolerance: LossTolerance,
) -> np.ndarray:
    """Mask the fewest optional terms whose loss is within ``tolerance``.

    ``is_optional`` and the result have shape (n_tables, N_LANES).
    """
    mean_squares = np.reshape(
        [table.mean_squares for table in tables], (-1, N_LANES + 1)
    )
    by_bag = mean_squares[:, :-1]
    of_average = mean_squares[:, -1]
    sizes = by_bag[is_optional & (by_bag > 0)]
    if not len(sizes):
        return np.zeros_like(is_optional)

    # Each bag drops a term at the first step whose threshold reaches its mean square.
    quantile_levels = 1 - np.linspace(1, 0, N_THRESHOLDS + 1)[1:] ** 2
    thresholds = np.append(0, np.quantile(sizes, quantile_levels))
    drop_steps = thresholds.searchsorted(by_bag).clip(max=N_THRESHOLDS)
    drop_steps[~is_optional] = N_THRESHOLDS + 1  # after the last step
    losses = _compute_losses_by_step(bags, tables, drop_steps)
    n_steps = len(losses)

    # A row is scored by one bag, whose variance the final average will not have.
    variance_fractions = 1 - of_average / by_bag.mean(axis=1).clip(1e-300)
    variances = by_bag * variance_fractions[:, None]
    step_variances = np.bincount(drop_steps.ravel(), variances.ravel(), n_steps)[
        :n_steps
    ]
    dropped_variances = np.cumsum(step_variances / by_bag.shape[1])
    curvature = bags.compute_mean_curvature()
    losses += tolerance.variance_credit * curvature / 2 * dropped_variances

    is_retained = drop_steps[..., None] > np.arange(n_steps)  # (term, bag, step)
    term_counts = is_retained.sum(axis=0).mean(axis=0)
    min_loss = losses.min()
    explained_loss = abs(bags.baseline_loss - min_loss)
    relative_allowance = min(
        tolerance.loss_fraction * abs(min_loss), MAX_EXPLAINED_FRACTION * explained_loss
    )
    term_cost = tolerance.dispersions_per_term * bags.dispersion / (2 * bags.n_rows)
    last_step = max(
        np.argmin(losses + term_cost * term_counts),
        np.flatnonzero(losses <= min_loss + relative_allowance)[-1],
    )
    return np.asarray(is_optional & (drop_steps > last_step))


def _compute_losses_by_step(
    bags: Bags, tables: list[BaggedTable], drop_steps: np.ndarray
) -> np.ndarray:
    """Return the held-out loss after each step; ``drop_steps`` is by table and bag."""
    n_steps = N_THRESHOLDS + 1
    losses = np.zeros(n_steps)
    chunk_size = _SCORES_PER_CHUNK // bags.n_outputs + 1
    for start in range(0, bags.n_rows, chunk_size):
        rows = slice(start, start + chunk_size)
        folds = bags.folds[rows].astype(np.intp)
        n_rows = len(folds)
        row_indices = np.arange(n_rows)

        # The scores that each step removes from each row.
        dropped_scores = np.zeros((n_steps + 1, n_rows, bags.n_outputs), np.float32)
        flat_scores = dropped_scores.reshape(-1, bags.n_outputs)
        for table, step_offsets in zip(tables, drop_steps * n_rows, strict=True):
            table_scores = table.compute_held_out_scores(rows, folds)
            flat_scores[step_offsets[folds] + row_indices] += table_scores.T

        scores = bags.get_held_out_scores(rows)
        for step in range(n_steps):
            scores = scores - dropped_scores[step].T
            losses[step] += bags.compute_partial_loss(scores, rows)
    return losses
