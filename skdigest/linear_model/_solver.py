"""Minimise a penalised linear model's loss, with Hessians from a sample of rows."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

# As ``maxcor`` in SciPy's L-BFGS-B.
LBFGS_MEMORY = 10
# The Hessian is reused after a step whose mean absolute change of score is below this.
HESSIAN_REFRESH_CHANGE = 0.05
MAX_LINE_SEARCH_STEPS = 60


class Family(NamedTuple):
    """A GLM family, which maps scores to means, and means to the loss's curvature."""

    compute_mean: Callable[[np.ndarray], np.ndarray]
    compute_curvature: Callable[[np.ndarray], np.ndarray]


def _compute_poisson_mean(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(scores.clip(max=300)))


def _compute_bernoulli_variance(mean: np.ndarray) -> np.ndarray:
    return np.asarray(mean * (1 - mean))


GAUSSIAN = Family(np.asarray, np.ones_like)
POISSON = Family(_compute_poisson_mean, np.asarray)
BINOMIAL = Family(expit, _compute_bernoulli_variance)
MULTINOMIAL = Family(partial(softmax, axis=0), _compute_bernoulli_variance)


class Solution(NamedTuple):
    """The solver's last iterate, and whether its last step was below ``tol``."""

    coefficients: np.ndarray
    n_iter: int
    has_converged: bool


class _CurvaturePair(NamedTuple):
    """A past step, and the change of gradient that it caused."""

    step: np.ndarray
    gradient_change: np.ndarray


@dataclass(frozen=True)
class Objective:
    """Σ weight·loss + ½·Σ penalty·coefficient², where the weights sum to 1.

    ``targets`` and scores have shape (n_outputs, n_rows). Coefficients have shape
    (n_outputs, n_columns + 1), with the intercept last. ``mean_squares`` has an entry
    for each column of ``X``.
    """

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    penalty: np.ndarray
    mean_squares: np.ndarray
    family: Family

    def compute_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the linear predictor of each output and row."""
        return np.asarray(coefficients[:, :-1] @ self.X.T + coefficients[:, -1:])

    def compute_squared_errors(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each row's squared distance between its predicted mean and target."""
        means = self.family.compute_mean(self.compute_scores(coefficients))
        return np.asarray(np.square(means - self.targets).sum(axis=0))

    def compute_residuals(self, scores: np.ndarray) -> np.ndarray:
        """Return the weighted loss's derivative with respect to the scores."""
        means = self.family.compute_mean(scores)
        return np.asarray((means - self.targets) * self.weights)

    def compute_gradient(
        self, coefficients: np.ndarray, residuals: np.ndarray
    ) -> np.ndarray:
        """Return the gradient with respect to the coefficients, from all rows."""
        loss_gradient = np.column_stack([residuals @ self.X, residuals.sum(axis=1)])
        return np.asarray(loss_gradient + self.penalty * coefficients)

    def estimate_inverse_hessians(
        self,
        scores: np.ndarray,
        sample_size: int,
        rank: int | None,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return each output's inverse Hessian, from about ``sample_size`` rows."""
        means = self.family.compute_mean(scores)
        curvatures = self.family.compute_curvature(means) * self.weights + 1e-300
        inverses = []
        for output_curvatures in curvatures:
            hessian = self._sample_hessian(output_curvatures, sample_size, rng)
            inverses.append(_invert_hessian(hessian, rank))
        return np.array(inverses)

    def _sample_hessian(
        self, curvatures: np.ndarray, sample_size: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return an importance-sampled Hessian, from each row's weighted curvature."""
        n_rows = len(self.X)
        if sample_size < n_rows:
            # Sampling in proportion to curvature includes the rows of a rare class.
            probabilities = (sample_size * curvatures / curvatures.sum()).clip(max=1)
        else:
            probabilities = np.ones(n_rows)
        rows = np.flatnonzero(rng.random(n_rows) < probabilities)
        sample = np.column_stack([self.X[rows], np.ones(len(rows))])

        # The sample can miss a sparse column's non-zero rows. Such a column gets the
        # curvature that its mean square implies.
        is_missed = sample.var(axis=0) < np.append(self.mean_squares, 0) / 100
        missed_squares = np.append(self.mean_squares, 1) * is_missed
        diagonal = self.penalty + missed_squares * curvatures.sum()

        sample *= np.sqrt(curvatures[rows] / probabilities[rows])[:, None]
        return np.asarray(sample.T @ sample + np.diag(diagonal))


def minimize_objective(
    objective: Objective,
    *,
    sample_size: int,
    rank: int | None,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    on_step: Callable[[], object],
) -> Solution:
    """Take Newton steps, with the sampled Hessian corrected as in L-BFGS."""
    coefficients = np.zeros((len(objective.targets), len(objective.penalty)))
    scores = np.zeros(objective.targets.shape)
    residuals = objective.compute_residuals(scores)
    gradient = objective.compute_gradient(coefficients, residuals)
    history: deque[_CurvaturePair] = deque(maxlen=LBFGS_MEMORY)
    has_constant_hessian = objective.family is GAUSSIAN
    is_softmax = objective.family is MULTINOMIAL
    is_hessian_stale = True

    for n_iter in range(1, max_iter + 1):
        if is_hessian_stale:
            inverses = objective.estimate_inverse_hessians(
                scores, sample_size, rank, rng
            )
            history.clear()
        direction = -_apply_inverse_hessian(gradient, history, inverses, is_softmax)
        slope = np.sum(gradient * direction)
        if slope > -1e-30:
            return Solution(coefficients, n_iter, has_converged=True)

        score_direction = objective.compute_scores(direction)
        step_size, residuals = _search_step_size(
            objective, coefficients, direction, scores, score_direction, slope
        )
        step = step_size * direction
        coefficients = coefficients + step
        scores = scores + step_size * score_direction
        on_step()
        if max(step_size, 1) * np.abs(direction).max() <= tol:
            return Solution(coefficients, n_iter, has_converged=True)

        previous_gradient = gradient
        gradient = objective.compute_gradient(coefficients, residuals)
        gradient_change = gradient - previous_gradient
        if np.sum(step * gradient_change) > 0:
            history.append(_CurvaturePair(step, gradient_change))
        score_change = step_size * np.abs(score_direction).mean()
        is_hessian_stale = (
            not has_constant_hessian and score_change > HESSIAN_REFRESH_CHANGE
        )
    return Solution(coefficients, max_iter, has_converged=False)


def _invert_hessian(hessian: np.ndarray, rank: int | None) -> np.ndarray:
    """Invert a Hessian, with all eigenvalues after the first ``rank`` set to the next.

    The eigenvalues are those of the Hessian scaled to a unit diagonal.
    """
    diagonal = hessian.diagonal()
    scales = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / np.outer(scales, scales))
    eigenvectors = eigenvectors / scales[:, None]
    min_eigenvalue = 0
    if rank is not None and rank < len(eigenvalues):
        min_eigenvalue = eigenvalues[-rank - 1]
    # In the null space of collinear columns, the gradient is only rounding error.
    eigenvalues = np.where(eigenvalues > 1e-13, eigenvalues, 1).clip(min_eigenvalue)
    return np.asarray(eigenvectors / eigenvalues @ eigenvectors.T)


def _apply_inverse_hessian(
    gradient: np.ndarray,
    history: deque[_CurvaturePair],
    inverses: np.ndarray,
    is_softmax: bool,
) -> np.ndarray:
    """Apply ``inverses``, corrected by the two-loop recursion, to ``gradient``."""
    alphas = []
    for step, gradient_change in reversed(history):
        alpha = np.sum(step * gradient) / np.sum(step * gradient_change)
        gradient = gradient - alpha * gradient_change
        alphas.append(alpha)
    result = (inverses @ gradient[..., None])[..., 0]
    if is_softmax:  # a shift of all classes changes no probability
        result -= result.mean(axis=0)
    for (step, gradient_change), alpha in zip(history, reversed(alphas), strict=True):
        beta = np.sum(gradient_change * result) / np.sum(step * gradient_change)
        result += step * (alpha - beta)
    return np.asarray(result)


def _search_step_size(
    objective: Objective,
    coefficients: np.ndarray,
    direction: np.ndarray,
    scores: np.ndarray,
    score_direction: np.ndarray,
    initial_slope: float,
) -> tuple[float, np.ndarray]:
    """Return a step size at which the slope is near 0, and the residuals there.

    The search bisects on the slope, as differences of the objective's values lose their
    precision near the optimum.
    """
    low = 0.0
    high = np.inf
    next_step_size = 1.0
    for _ in range(MAX_LINE_SEARCH_STEPS):
        step_size = next_step_size
        residuals = objective.compute_residuals(scores + step_size * score_direction)
        penalty_gradient = objective.penalty * (coefficients + step_size * direction)
        slope = np.vdot(residuals, score_direction) + np.sum(
            penalty_gradient * direction
        )
        if 0.2 * initial_slope <= slope <= -0.1 * initial_slope:
            break
        if slope < 0:
            low = step_size
        else:
            high = step_size
        next_step_size = min(2 * step_size, (low + high) / 2)
    return step_size, residuals
