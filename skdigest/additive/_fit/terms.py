"""The kinds of term, and how each updates its table from a histogram."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from skdigest.additive._binning import Axis
from skdigest.additive._fit.histograms import CellIndexer
from skdigest.additive._fit.lanes import N_LANES, allocate_lanes
from skdigest.additive._fit.pair_updates import (
    allocate_workspace,
    fit_rank_one,
    grow_trees,
)
from skdigest.additive._fit.updates import grow_stumps, shrink_cells, smooth_curve
from skdigest.additive._monotone import project_to_monotonic

# The constants of this module were chosen on the additive benchmark.
MAX_STUMPS = 10
MAX_STUMPS_PER_LEVEL = 3
MAX_TREES = 10
N_FIRST_CUTS = 6
SMOOTH_LEARNING_RATE = 0.5
# A curve's single bins are updated once the threshold falls to this many dispersions,
BIN_EFFECT_THRESHOLD = 5.0
# and if they vary this many times as much as noise would.
BIN_EFFECT_NOISE_FACTOR = 1.5

# The sorted indices of a term's one or two features.
Features = tuple[int, ...]


@dataclass(slots=True)
class UpdateContext:
    """The settings for one update of one output's table.

    Smooth rounds set ``smoothing_penalty``, and greedy rounds set ``threshold``.
    """

    output: int
    l2: float
    dispersion: float
    seed: int = 0
    threshold: float = np.inf
    smoothing_penalty: float | None = None


class Term(ABC):
    """A term under training: ``tables`` of shape (n_outputs, n_cells, N_LANES).

    ``learning_rates`` has one entry for each bag; a bag with 0 leaves the term out.
    """

    def __init__(
        self, axes: Sequence[Axis], n_outputs: int, learning_rates: np.ndarray
    ) -> None:
        self.axes = axes
        self.learning_rates = learning_rates.astype(np.float32)
        self.features = tuple(sorted(axis.feature for axis in axes))
        self.indexer = make_cell_indexer(axes)
        self.shape = tuple(axis.n_bins for axis in axes)
        self.n_cells = prod(self.shape)
        self.signs = tuple(axis.sign for axis in axes)
        self.is_constrained = any(self.signs)
        self.tables = allocate_lanes(n_outputs, self.n_cells)
        self.has_updates = False
        self._is_partial_main_effect = len(axes) == 1 and not learning_rates.all()
        # By output, the committed table of each that has changed since the commit.
        self._committed_tables: dict[int, np.ndarray] = {}

    def compute_cell_weights(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the weight, or else the number, of the training rows in each cell."""
        cells = compute_cell_indices(self.indexer, slice(None))
        return np.bincount(cells, weights, self.n_cells).reshape(self.shape)

    def commit_updates(self) -> None:
        """Make the current tables the ones that ``roll_back_updates`` restores."""
        self.has_updates |= bool(self._committed_tables)
        self._committed_tables.clear()

    def roll_back_updates(self) -> None:
        """Discard the updates since the last commit."""
        while self._committed_tables:
            output, table = self._committed_tables.popitem()
            self.tables[output] = table

    def restore_tables(self, tables: np.ndarray) -> None:
        """Overwrite the tables with an earlier copy."""
        self.tables[:] = tables
        self.has_updates = bool(tables.any())

    def update_table(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        """Take a boosting step and write it to ``update``.

        Returns the available gain, and whether the table has changed.
        """
        if self.is_constrained:  # read first, as the kernels overwrite the histogram
            weights = histogram[:, 1] + np.float32(1e-3 * context.l2)
        gain, has_changed = self._propose_update(histogram, update, context)
        if not has_changed:
            return gain, False

        if self._is_partial_main_effect:  # only the greedy kernels mask the bags
            update *= self.learning_rates > 0
        table = self.tables[context.output]
        if context.output not in self._committed_tables:
            self._committed_tables[context.output] = table.copy()
        if self.is_constrained:
            shape = (*self.shape, N_LANES)
            proposed = (table + update).reshape(shape)
            projected = project_to_monotonic(
                proposed, weights.reshape(shape), self.signs
            )
            projected = projected.reshape(table.shape)
            update[:] = projected - table
            table[:] = projected
        else:
            table += update
        return gain, True

    @abstractmethod
    def _propose_update(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        """Write an unconstrained step; return its gain and whether to apply it."""


class NumericTerm(Term):
    """A numeric feature: smooth steps first, then stumps, and finally single bins.

    Stumps would reach the effect of one particular value, such as a round sum, only
    after fitting noise everywhere else. Such bin effects are shrunk like categories.
    """

    def __init__(
        self, axes: Sequence[Axis], n_outputs: int, learning_rates: np.ndarray
    ) -> None:
        super().__init__(axes, n_outputs, learning_rates)
        self._bin_effects: dict[int, np.ndarray] = {}

    def restore_tables(self, tables: np.ndarray) -> None:
        super().restore_tables(tables)
        self._bin_effects.clear()

    def _propose_update(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        if context.smoothing_penalty is not None:
            penalty = context.smoothing_penalty * self.n_cells
            smooth_curve(histogram, update, penalty, context.l2, SMOOTH_LEARNING_RATE)
            return 0.0, True

        n_single_cells = 1  # the bin of missing values
        is_ordered = True
        gain, has_changed = grow_stumps(
            histogram,
            update,
            n_single_cells,
            self.n_cells - n_single_cells,
            is_ordered,
            MAX_STUMPS,
            context.threshold,
            context.l2,
            self.learning_rates,
        )
        is_early = context.threshold > BIN_EFFECT_THRESHOLD * context.dispersion
        if not is_early and not self.is_constrained:
            has_changed |= self._add_bin_effects(histogram, update, context)
        return gain, has_changed

    def _add_bin_effects(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> bool:
        """Add a random-effect step to ``update``; return False if it is negligible."""
        if context.output not in self._bin_effects:
            self._bin_effects[context.output] = allocate_lanes(self.n_cells)
        bin_effects = self._bin_effects[context.output]
        step = np.empty_like(update)
        dispersion = BIN_EFFECT_NOISE_FACTOR * context.dispersion
        learning_rate = float(self.learning_rates.max())
        gain = shrink_cells(
            histogram, step, bin_effects, dispersion, context.l2, learning_rate
        )
        if gain < dispersion / 100:
            return False
        bin_effects += step
        update += step
        return True


class SplineTerm(Term):
    """A numeric feature whose curve is a penalised spline."""

    def _propose_update(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        spline = self.axes[0].spline
        assert spline is not None
        table = self.tables[context.output]
        G = histogram[:, 0]
        H = histogram[:, 1]
        weighted_targets = G + H * table
        update[0] = G[0] / (H[0] + context.l2)
        update[1:] = spline.fit(weighted_targets[1:], H[1:]) - table[1:]
        gain = float(np.sum(H * update**2)) / N_LANES
        return gain, True


class CategoricalTerm(Term):
    """A categorical feature, whose levels are shrunk as random effects."""

    def _propose_update(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        if context.smoothing_penalty is None:
            l2 = context.l2
            learning_rate = float(self.learning_rates.max())
        else:
            l2 = context.smoothing_penalty / self.n_cells
            learning_rate = SMOOTH_LEARNING_RATE
        table = self.tables[context.output]
        gain = shrink_cells(
            histogram, update, table, context.dispersion, l2, learning_rate
        )
        return gain, True


class NumericPairTerm(Term):
    """Two numeric features, boosted with four-leaf trees."""

    def __init__(
        self, axes: Sequence[Axis], n_outputs: int, learning_rates: np.ndarray
    ) -> None:
        super().__init__(axes, n_outputs, learning_rates)
        self._workspace = allocate_workspace(max(self.shape))

    def _propose_update(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        return grow_trees(
            histogram,
            update,
            self.shape[1],
            context.seed,
            N_FIRST_CUTS,
            MAX_TREES,
            context.threshold,
            context.l2,
            self.learning_rates,
            self._workspace,
        )


class PerLevelTerm(Term):
    """A categorical and another feature, with separate stumps for each level."""

    def _propose_update(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        n_single_cells = 0
        return grow_stumps(
            histogram,
            update,
            n_single_cells,
            self.shape[1],
            self.axes[1].is_ordered,
            MAX_STUMPS_PER_LEVEL,
            context.threshold,
            context.l2,
            self.learning_rates,
        )


class CategoricalPairTerm(PerLevelTerm):
    """Two categorical features: stumps for each level, and then a rank-one step."""

    def __init__(
        self, axes: Sequence[Axis], n_outputs: int, learning_rates: np.ndarray
    ) -> None:
        super().__init__(axes, n_outputs, learning_rates)
        n_rows, n_columns = self.shape
        self._row_factors = allocate_lanes(n_rows)
        self._column_factors = allocate_lanes(n_outputs, n_columns)
        # Any initial value works that is not orthogonal to the solution.
        self._column_factors[:] = np.cos(np.arange(n_columns) * 2.0)[:, None]

    def _propose_update(
        self, histogram: np.ndarray, update: np.ndarray, context: UpdateContext
    ) -> tuple[float, bool]:
        stump_gain, has_stumps = super()._propose_update(histogram, update, context)
        rank_one_gain, has_rank_one = fit_rank_one(
            histogram,
            update,
            self._column_factors[context.output],
            context.dispersion,
            context.threshold,
            context.l2,
            self.learning_rates,
            self._row_factors,
        )
        return max(stump_gain, rank_one_gain), has_stumps or has_rank_one


def make_term(axes: Sequence[Axis], n_outputs: int, learning_rates: np.ndarray) -> Term:
    """Return a zero term of the class that suits ``axes``."""
    # A pair's stumps run along its last axis: the ordered or else the shorter one.
    axes = sorted(axes, key=lambda axis: 0 if axis.is_ordered else -axis.n_bins)
    term_classes: dict[tuple[bool, ...], type[Term]] = {
        (True,): NumericTerm if axes[0].spline is None else SplineTerm,
        (False,): CategoricalTerm,
        (True, True): NumericPairTerm,
        (False, True): PerLevelTerm,
        (False, False): CategoricalPairTerm,
    }
    term_class = term_classes[tuple(axis.is_ordered for axis in axes)]
    return term_class(axes, n_outputs, learning_rates)


def make_cell_indexer(axes: Sequence[Axis]) -> CellIndexer:
    """Return the indexer of the training rows into a table over one or two axes."""
    stride = axes[1].n_bins if len(axes) == 2 else 0
    return axes[0].bins, stride, axes[-1].bins


def compute_cell_indices(indexer: CellIndexer, rows: slice) -> np.ndarray:
    """Return the flat cell index of each of ``rows``, as uint16."""
    first_bins, stride, second_bins = indexer
    return np.asarray(first_bins[rows] * np.uint16(stride) + second_bins[rows])
