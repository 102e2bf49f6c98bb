"""The training rows, with a score, gradient and hessian in each of eight bags.

Bag b holds out fold b. Large tables are split into blocks, which threads process in
parallel. The blocks depend only on the number of rows, so ``n_jobs`` never changes the
model.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Self, TypeVar

import numpy as np
from joblib import cpu_count, effective_n_jobs
from numba import config

from skdigest.additive._fit.histograms import (
    CellIndexer,
    sweep_rows,
    weight_derivatives,
)
from skdigest.additive._fit.lanes import N_LANES, allocate_lanes
from skdigest.additive._losses import CoxLoss, Derivatives
from skdigest.additive._model.calibration import compute_intercept_shift
from skdigest.additive._survival.likelihood import RiskSets
from skdigest.additive._target import Target

# Cell indices have 16 bits.
MAX_CELLS = 2**16
# For a smaller block, dispatching to a thread would cost more than it saves.
BLOCK_ROWS = 50_000
MAX_BLOCKS = 8
# Under a non-linear link, the quadratic approximation fails for a longer Newton step.
MAX_STEP = 4.0
# The loss adapts to the held-out residuals of at most this many rows.
MAX_RESIDUAL_ROWS = 2000

_NO_UPDATE = allocate_lanes(0)
_Result = TypeVar("_Result")


def count_threads(n_jobs: int | None, n_rows: int) -> int:
    """Return the number of threads. joblib's workers lower numba's default count."""
    if n_jobs is None:
        # Unlike numba's count, joblib's respects a container's CPU quota.
        n_jobs = min(config.NUMBA_NUM_THREADS, cpu_count())
    return int(min(effective_n_jobs(n_jobs), _count_blocks(n_rows)))


def _count_blocks(n_rows: int) -> int:
    """Return the largest power of 2 that leaves ``BLOCK_ROWS`` rows to each block."""
    exponent = int(np.log2(max(n_rows / BLOCK_ROWS, 1)))
    return int(min(2**exponent, MAX_BLOCKS))


class Bags:
    """Builds histograms from the training rows, and applies updates to their scores.

    ``scores`` has shape (n_outputs, n_rows, N_LANES). ``gradients`` and ``hessians``
    have shape (n_rows, N_LANES) and belong to the current ``output``, as do
    ``curvature``, the mean hessian, and ``dispersion``, a leaf's expected gain from
    pure noise. ``weights`` are divided by ``mean_weight``.
    """

    def __init__(self, target: Target, folds: np.ndarray, n_threads: int) -> None:
        self.loss = target.loss
        self.offset = target.offset
        if self.offset is None:
            self.baseline = self.loss.compute_baseline(target.y, target.weights)
        else:
            shift = compute_intercept_shift(
                self.loss, self.offset, target.y, target.weights
            )
            self.baseline = np.atleast_1d(shift)
        self.n_rows = len(target.y)
        self.n_outputs = len(self.baseline)
        self.max_step = np.inf if self.loss.link == "identity" else MAX_STEP

        self.y = target.y.astype(np.float32)
        self.mean_weight = float(target.weights.mean())
        self.weights = (target.weights / self.mean_weight).astype(np.float32)
        counts = np.ones(self.n_rows) if target.counts is None else target.counts
        self.counts = counts.astype(np.float32)
        self.folds = folds.astype(np.uint8)
        self._y_by_bag = np.repeat(self.y[:, None], N_LANES, axis=1)
        self._held_out_indices = np.arange(self.n_rows) * N_LANES + folds
        if isinstance(self.loss, CoxLoss):
            self._risk_sets = RiskSets(target.y, self.weights)

        n_blocks = _count_blocks(self.n_rows)
        bounds = [self.n_rows * block // n_blocks for block in range(n_blocks + 1)]
        self._blocks = [slice(start, stop) for start, stop in pairwise(bounds)]
        self._blocks_by_thread = np.array_split(np.arange(n_blocks), n_threads)
        self._pool = ThreadPoolExecutor(n_threads)
        self._pending_update: tuple[CellIndexer, np.ndarray] | None = None

        self.output = 0
        self.scores = allocate_lanes(self.n_outputs, self.n_rows)
        self.gradients = allocate_lanes(self.n_rows)
        self.hessians = allocate_lanes(self.n_rows)
        self._block_views = [
            (
                self.gradients[rows],
                self.hessians[rows],
                list(self.scores[:, rows]),
                rows.start,
                allocate_lanes(MAX_CELLS, 2),
            )
            for rows in self._blocks
        ]
        self.reset_scores()
        self.baseline_loss = self.compute_held_out_loss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def reset_scores(self) -> None:
        """Set every score to the baseline plus the row's offset."""
        self.scores[:] = self.baseline[:, None, None]
        if self.offset is not None:
            self.scores += self.offset.T[..., None]

    def get_held_out_scores(self, rows: slice) -> np.ndarray:
        """Return each row's scores in the bag that holds it out: (n_outputs, n)."""
        flat_scores = self.scores.reshape(self.n_outputs, -1)
        return flat_scores.take(self._held_out_indices[rows], axis=1)

    def compute_held_out_loss(self) -> float:
        """Return the mean loss of the held-out scores."""
        if isinstance(self.loss, CoxLoss):
            (scores,) = self.get_held_out_scores(slice(None))
            self.loss.fit_baseline_hazard(self._risk_sets, scores)

        def compute_block_loss(block: int) -> float:
            rows = self._blocks[block]
            return self.compute_partial_loss(self.get_held_out_scores(rows), rows)

        return sum(self._map_blocks(compute_block_loss))

    def compute_partial_loss(self, scores: np.ndarray, rows: slice) -> float:
        """Return the contribution of ``rows``, with ``scores``, to the mean loss."""
        losses = self.loss.compute_losses(self.y[rows], scores) * self.weights[rows]
        return float(np.sum(losses, dtype=np.float64)) / self.n_rows

    def compute_mean_curvature(self) -> float:
        """Refresh the derivatives; return ``curvature`` averaged over the outputs."""
        return float(np.mean([self.curvature for _ in self.iter_outputs()]))

    def iter_outputs(self) -> Iterator[int]:
        """Make each output the current one in turn, with exact derivatives."""
        sample = slice(None, None, ceil(self.n_rows / MAX_RESIDUAL_ROWS))
        self.loss.adapt_to_residuals(self.y[sample], self.get_held_out_scores(sample))
        if isinstance(self.loss, CoxLoss):
            # With the held-out scores' baseline, the bags' intercepts would drift.
            mean_scores = self.scores[0] @ np.full(N_LANES, 1 / N_LANES, np.float32)
            self.loss.fit_baseline_hazard(self._risk_sets, mean_scores)
        block_derivatives = [
            self.loss.iter_derivatives(self._y_by_bag[rows], self.scores[:, rows])
            for rows in self._blocks
        ]
        refresh_block = partial(self._refresh_derivatives, block_derivatives)
        for output in range(self.n_outputs):
            self.output = output
            block_sums = self._map_blocks(refresh_block)
            squared_gradient_sums, hessian_sums = zip(*block_sums, strict=True)
            gradient_variance = sum(squared_gradient_sums) / self.n_rows
            self.curvature = max(sum(hessian_sums) / self.n_rows, 1e-7)
            self.dispersion = max(gradient_variance / self.curvature, 1e-14)
            yield output
            self.flush_update()

    def build_histogram(self, indexer: CellIndexer, n_cells: int) -> np.ndarray:
        """Sum the current output's derivatives by cell, into a reused buffer.

        The same pass over the rows applies the pending update.
        """
        update_indexer, update = self._pending_update or (indexer, _NO_UPDATE)
        self._pending_update = None

        def sweep_block(block: int) -> np.ndarray:
            gradients, hessians, scores, first_row, buffer = self._block_views[block]
            histogram = buffer[:n_cells]
            sweep_rows(
                gradients,
                hessians,
                scores[self.output],
                update_indexer,
                update,
                indexer,
                first_row,
                histogram,
            )
            return histogram

        if len(self._blocks) == 1:
            return sweep_block(0)
        total, *others = self._map_blocks(sweep_block)
        for histogram in others:
            total += histogram
        return total

    def schedule_update(self, indexer: CellIndexer, update: np.ndarray) -> None:
        """Add ``update`` to the current output's scores during the next pass."""
        self._pending_update = indexer, update

    def flush_update(self) -> None:
        """Apply the pending update, if any."""
        if self._pending_update is not None:
            self.build_histogram(self._pending_update[0], n_cells=0)

    def _refresh_derivatives(
        self, block_derivatives: list[Derivatives], block: int
    ) -> tuple[float, float]:
        """Store a block's derivatives for the next output, and return their sums."""
        rows = self._blocks[block]
        raw_gradients, raw_hessians = next(block_derivatives[block])
        return weight_derivatives(
            raw_gradients,
            raw_hessians,
            self.weights[rows],
            self.counts[rows],
            self.folds[rows],
            self.max_step,
            self.gradients[rows],
            self.hessians[rows],
        )

    def _map_blocks(self, function: Callable[[int], _Result]) -> list[_Result]:
        """Return ``function(block)`` for every block, computed in parallel."""

        def process_blocks(blocks: np.ndarray) -> list[_Result]:
            return [function(block) for block in blocks.tolist()]

        local_blocks, *worker_blocks = self._blocks_by_thread
        futures = [
            self._pool.submit(process_blocks, blocks) for blocks in worker_blocks
        ]
        results = process_blocks(local_blocks)
        for future in futures:
            results += future.result()
        return results
