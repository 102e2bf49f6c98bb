"""Rank pairs of features by FAST (Lou et al., 2013), separately in each bag.

A bag chooses its pairs from its training rows alone, so its held-out loss is an
unbiased test of those pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import ceil

import numpy as np

from skdigest.additive._binning import Axis
from skdigest.additive._fit.bags import Bags
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.pair_updates import add_fast_gain, allocate_workspace
from skdigest.additive._fit.terms import Term, make_cell_indexer

# A coarse grid is enough to rank pairs. The other limits bound time and memory.
FAST_BINS = 16
# With more features than this, FAST measures only screened pairs:
MAX_UNSCREENED_FEATURES = 64
# all pairs of the strongest main effects, and the products that best fit the gradients.
N_STRONGEST_FEATURES = 24
N_BEST_PRODUCTS = 100
MAX_PRODUCT_FEATURES = 2000
MAX_PRODUCT_ROWS = 10_000
MAX_PRODUCT_OUTPUTS = 4

Pair = tuple[int, int]


@dataclass(frozen=True)
class PairRanking:
    """Pairs of features, best first, with ``gains`` of shape (n_pairs, N_LANES)."""

    pairs: list[Pair]
    gains: np.ndarray

    def select_top_pairs(self, n_pairs: int) -> dict[Pair, np.ndarray]:
        """Map each pair among any bag's best ``n_pairs`` to a mask of those bags."""
        order = np.argsort(-self.gains, axis=0, kind="stable")
        ranks = np.argsort(order, axis=0)
        bag_masks = (ranks < n_pairs) & (self.gains > 0)
        selected_indices = np.flatnonzero(bag_masks.any(axis=1))
        return {self.pairs[index]: bag_masks[index] for index in selected_indices}


def rank_pairs(
    bags: Bags, main_effects: Sequence[Term], l2_regularization: float
) -> PairRanking:
    """Measure what each pair of the main effects' features could add to the model."""
    # Candidates are pairs of indices into main_effects, each with a mask of bags.
    if len(main_effects) > MAX_UNSCREENED_FEATURES:
        candidates = _screen_pairs(bags, main_effects)
    else:
        all_pairs = combinations(range(len(main_effects)), 2)
        candidates = dict.fromkeys(all_pairs, np.ones(N_LANES, bool))
    axes = {
        index: main_effects[index].axes[0].coarsen_bins(FAST_BINS)
        for index in set().union(*candidates)
    }

    gains = np.zeros((len(candidates), N_LANES), np.float32)
    workspace = allocate_workspace(max(axis.n_bins for axis in axes.values()))
    for _ in bags.iter_outputs():
        l2 = l2_regularization * bags.curvature
        for (i, j), pair_gains in zip(candidates, gains, strict=True):
            row_axis = axes[i]
            column_axis = axes[j]
            indexer = make_cell_indexer([row_axis, column_axis])
            add_fast_gain(
                bags.build_histogram(indexer, row_axis.n_bins * column_axis.n_bins),
                column_axis.n_bins,
                row_axis.is_ordered,
                column_axis.is_ordered,
                l2,
                pair_gains,
                workspace,
            )
    gains *= np.reshape(list(candidates.values()), gains.shape)

    pairs = [(axes[i].feature, axes[j].feature) for i, j in candidates]
    order = np.argsort(-gains.mean(axis=1), kind="stable")
    return PairRanking([pairs[index] for index in order], gains[order])


def _screen_pairs(bags: Bags, main_effects: Sequence[Term]) -> dict[Pair, np.ndarray]:
    """Map promising pairs of indices to masks of the bags that propose them."""
    variances = np.array([_compute_term_variance(term) for term in main_effects])
    order_by_bag = np.argsort(-variances, axis=0, kind="stable")
    mean_order = np.argsort(-variances.mean(axis=1))
    product_indices = np.sort(mean_order[:MAX_PRODUCT_FEATURES])
    product_axes = [main_effects[index].axes[0] for index in product_indices]
    product_scores = _score_products(bags, product_axes)

    bag_masks: dict[Pair, np.ndarray] = {}
    for bag in range(N_LANES):
        scores = np.triu(product_scores[bag], 1)
        best = np.argpartition(scores, -N_BEST_PRODUCTS, axis=None)[-N_BEST_PRODUCTS:]
        best_cells = np.column_stack(np.unravel_index(best, scores.shape))
        product_pairs = product_indices[best_cells].tolist()
        strongest = sorted(order_by_bag[:N_STRONGEST_FEATURES, bag].tolist())
        for i, j in [*product_pairs, *combinations(strongest, 2)]:
            if i < j:
                bag_mask = bag_masks.setdefault((i, j), np.zeros(N_LANES, bool))
                bag_mask[bag] = True
    return dict(sorted(bag_masks.items()))


def _compute_term_variance(term: Term) -> np.ndarray:
    """Return a main effect's variance in each bag, summed over the outputs."""
    fractions = term.compute_cell_weights() / len(term.axes[0].bins)
    variances = fractions @ term.tables**2 - (fractions @ term.tables) ** 2
    return np.asarray(variances.sum(axis=0))


def _score_products(bags: Bags, axes: Sequence[Axis]) -> np.ndarray:
    """Return (Σ gradient·zᵢ·zⱼ)² over each bag's rows: (N_LANES, n_axes, n_axes).

    z is a feature's standardised bin index.
    """
    rows = slice(None, None, ceil(bags.n_rows / MAX_PRODUCT_ROWS))
    z = np.array([axis.bins[rows] for axis in axes], np.float32)
    z -= z.mean(axis=1, keepdims=True)
    z /= z.std(axis=1, keepdims=True) + 1e-6

    held_out_scores = bags.get_held_out_scores(rows)
    derivatives = bags.loss.iter_derivatives(bags.y[rows], held_out_scores)
    gradients = np.array([gradient for gradient, _ in derivatives]) * bags.weights[rows]
    if len(gradients) > MAX_PRODUCT_OUTPUTS:
        shape = (MAX_PRODUCT_OUTPUTS, len(gradients))
        random_projection = np.random.default_rng(0).normal(size=shape)
        gradients = random_projection.astype(np.float32) @ gradients

    scores = np.zeros((N_LANES, len(axes), len(axes)), np.float32)
    fold_sums = np.zeros_like(scores)
    for gradient in gradients:
        for fold in range(N_LANES):
            in_fold = bags.folds[rows] == fold
            fold_z = z[:, in_fold]
            np.matmul(fold_z * gradient[in_fold], fold_z.T, out=fold_sums[fold])
        # Up to its sign, this is the sum over the other folds, which form the bag.
        fold_sums -= fold_sums.sum(axis=0)
        scores += np.square(fold_sums, out=fold_sums)
    return scores
