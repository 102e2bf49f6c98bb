"""Ridge models of sparse features under any loss, one for each of the eight bags.

Bag b holds out fold b. Arrays of scores have shape (n_rows, n_outputs, N_LANES), and
coefficients (n_features, n_outputs, N_LANES).
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._losses import CoxLoss
from skdigest.additive._survival.likelihood import RiskSets
from skdigest.additive._target import Target

# Penalties are in rows: multiples of the mean hessian.
PENALTY_PATH = 27.0 / 3.0 ** np.arange(9)
# The path ends at a penalty that gains less than this fraction of the held-out loss.
MIN_RELATIVE_GAIN = 1e-3
STEPS_PER_PENALTY = 4
MAX_COX_RESTARTS = 20
COX_TOLERANCE = 1e-5
# Under a non-linear link, the quadratic approximation fails for a longer step.
MAX_SCORE_STEP = 4.0


@dataclass(frozen=True)
class RidgeFit:
    """A model of ``membership @ features``, and each row's held-out loss.

    ``membership`` marks each row's distinct values, and ``features`` describes those,
    so that a repeated text is processed once.
    """

    membership: sparse.csr_array
    features: sparse.csr_array
    penalties: np.ndarray
    coefficients: np.ndarray
    losses: np.ndarray

    def add_block(
        self, membership: sparse.csr_array, features: sparse.csr_array
    ) -> Self:
        """Return the same model with further features, whose coefficients are 0."""
        zeros = np.zeros((features.shape[1], *self.coefficients.shape[1:]), np.float32)
        blocks = [self.features, features]
        return replace(
            self,
            membership=sparse.hstack([self.membership, membership], "csr", np.float32),
            features=sparse.block_diag(blocks, "csr", np.float32),
            coefficients=np.concatenate([self.coefficients, zeros]),
        )

    def compute_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the scores that ``coefficients`` give the rows."""
        flat = coefficients.reshape(len(coefficients), -1)
        scores = self.membership @ (self.features @ flat)
        return np.asarray(scores.reshape(-1, *coefficients.shape[1:]))

    def multiply_transposed(self, values: np.ndarray) -> np.ndarray:
        """Return each feature's inner product with the rows' ``values``."""
        sums = self.features.T @ (self.membership.T @ values.reshape(len(values), -1))
        return np.asarray(sums.reshape(-1, *values.shape[1:]))


class RidgeSolver:
    """Minimises the penalised loss by preconditioned non-linear conjugate gradients."""

    def __init__(
        self, target: Target, folds: np.ndarray, update_progress: Callable[[], object]
    ) -> None:
        self.loss = copy.deepcopy(target.loss)  # it adapts to the residuals
        self.y = target.y.astype(np.float32)
        self.folds = folds
        self.update_progress = update_progress
        self.weights = (target.weights / target.weights.mean()).astype(np.float32)
        is_training = folds[:, None] != np.arange(N_LANES)
        self.bag_weights = (self.weights[:, None] * is_training)[:, None]
        if isinstance(self.loss, CoxLoss):
            self._risk_sets = RiskSets(target.y, self.weights)

        baseline = self.loss.compute_baseline(target.y, target.weights)
        base_scores = np.tile(baseline, (len(folds), 1))
        if target.offset is not None:
            base_scores += (target.offset - target.offset.mean())[:, None]
        self.base_scores = base_scores[..., None].astype(np.float32)
        _, hessians = self._compute_derivatives(self.base_scores.repeat(N_LANES, 2))
        self.mean_hessian = max(float(hessians.mean()), 1e-7)

    def fit_indicators(
        self, indicators: sparse.csr_array, penalties: np.ndarray
    ) -> RidgeFit:
        """Fit a model that has a coefficient for each column of ``indicators``."""
        n_features = indicators.shape[1]
        shape = (n_features, self.base_scores.shape[1], N_LANES)
        fit = RidgeFit(
            membership=indicators.astype(np.float32),
            features=sparse.eye_array(n_features, dtype=np.float32, format="csr"),
            penalties=penalties,
            coefficients=np.zeros(shape, np.float32),
            losses=np.zeros(0),
        )
        n_steps = 1 if n_features == 1 else 3 * STEPS_PER_PENALTY
        fit = self._minimize_loss(fit, n_steps)
        # Alternating with a baseline hazard converges slowly under strong effects, and
        # the remaining gain would be credited to the first text column.
        for _ in range(MAX_COX_RESTARTS if isinstance(self.loss, CoxLoss) else 0):
            previous_loss = fit.losses.sum()
            fit = self._minimize_loss(fit, n_steps)
            if previous_loss - fit.losses.sum() < COX_TOLERANCE * abs(previous_loss):
                break
        return fit

    def fit_block(
        self, fit: RidgeFit, membership: sparse.csr_array, features: sparse.csr_array
    ) -> RidgeFit:
        """Add a block of features, with the penalty of the least held-out loss."""
        earlier_penalties = fit.penalties
        fit = fit.add_block(membership, features)
        best = None
        for penalty in PENALTY_PATH:
            penalties = np.append(earlier_penalties, [penalty] * features.shape[1])
            fit = replace(fit, penalties=penalties)
            fit = self._minimize_loss(fit, STEPS_PER_PENALTY)
            gain = np.inf if best is None else best.losses.sum() - fit.losses.sum()
            if gain > 0:
                best = fit
            if not gain > MIN_RELATIVE_GAIN * abs(fit.losses.sum()):
                break
        assert best is not None
        return best

    def select_held_out(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's scores in the bag that holds it out."""
        return np.asarray(scores[np.arange(len(scores)), :, self.folds])

    def _minimize_loss(self, fit: RidgeFit, n_steps: int) -> RidgeFit:
        penalties = (self.mean_hessian * fit.penalties).astype(np.float32)[
            :, None, None
        ]
        coefficients = fit.coefficients.copy()
        scores = self.base_scores + fit.compute_scores(coefficients)
        squares = replace(fit, features=fit.features.power(2))
        direction = np.zeros_like(coefficients)
        previous_norm = np.full(N_LANES, np.inf, np.float32)
        diagonal = None
        for _ in range(n_steps):
            gradients, hessians = self._compute_derivatives(scores)
            if diagonal is None:
                diagonal = squares.multiply_transposed(hessians) + penalties
            descent = fit.multiply_transposed(gradients) - penalties * coefficients
            preconditioned = descent / diagonal
            norm = _sum_products(descent, preconditioned).clip(1e-30)
            direction *= norm / previous_norm
            direction += preconditioned
            previous_norm = norm

            change = fit.compute_scores(direction)
            curvature = self._compute_curvature(change, gradients, hessians)
            curvature += _sum_products(penalties * direction, direction)
            step = _sum_products(descent, direction) / curvature.clip(1e-30)
            if self.loss.link != "identity":
                largest_change = max(change.max(), -change.min(), 1e-30)
                limit = MAX_SCORE_STEP / largest_change
                step = step.clip(-limit, limit)
            coefficients += step * direction
            scores += step * change
        self.update_progress()
        held_out_scores = self.select_held_out(scores).T.astype(np.float64)
        if isinstance(self.loss, CoxLoss):
            self.loss.fit_baseline_hazard(self._risk_sets, held_out_scores[0])
        losses = self.weights * self.loss.compute_losses(self.y, held_out_scores)
        return replace(fit, coefficients=coefficients, losses=losses)

    def _compute_derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return weighted negative gradients and hessians, 0 for held-out rows."""
        if self.loss.link == "softmax":
            probabilities = np.exp(scores - scores.max(axis=1, keepdims=True))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            gradients = -probabilities
            gradients[np.arange(len(scores)), self.y.astype(np.intp)] += 1
            hessians = probabilities * (1 - probabilities)
        else:
            self.loss.adapt_to_residuals(self.y, self.select_held_out(scores).T)
            if isinstance(self.loss, CoxLoss):
                mean_scores = scores[:, 0].mean(axis=1)
                self.loss.fit_baseline_hazard(self._risk_sets, mean_scores)
            derivatives = self.loss.iter_derivatives(
                self.y[:, None], scores[None, :, 0]
            )
            gradients, hessians = (
                values[:, None].astype(np.float32) for values in next(derivatives)
            )
        return gradients * self.bag_weights, hessians * self.bag_weights

    def _compute_curvature(
        self, change: np.ndarray, gradients: np.ndarray, hessians: np.ndarray
    ) -> np.ndarray:
        """Return each bag's second derivative of the loss along ``change``."""
        if self.loss.link != "softmax":
            return _sum_products(hessians * change, change)
        # This is the variance over the classes. Relative to the true class, the
        # negative gradients weigh the changes as minus the probabilities do.
        true_change = change[np.arange(len(change)), self.y.astype(np.intp)]
        relative = change - true_change[:, None]
        weighted = gradients * relative
        means = weighted.sum(axis=1, keepdims=True)
        squared_means = _sum_products(means / self.bag_weights.clip(1e-30), means)
        return (-_sum_products(weighted, relative) - squared_means).clip(0)


def _sum_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the inner product in each bag."""
    return np.asarray(np.einsum("ijb,ijb->b", first, second))
