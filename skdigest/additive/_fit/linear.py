"""A ridge-penalised linear model in each bag, from which boosting may start.

Cyclic steps converge slowly on correlated columns, and spend many degrees of freedom on
an effect that one slope describes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skdigest._stats.extremes import compute_trimmed_range
from skdigest._stats.subsampling import subsample_rows
from skdigest.additive._binning import Axis
from skdigest.additive._fit.bags import Bags
from skdigest.additive._fit.lanes import N_LANES

# These bound the time. Categories with too many indicators are left to boosting.
MAX_COLUMNS = 1000
MAX_COMPONENTS = 300
MAX_LEVELS = 32
MAX_INDICATOR_CELLS = 2**21
MAX_COVARIANCE_ROWS = 5000
# With more rows than this for each column, the bags share their mean Hessian.
SHARED_HESSIAN_ROWS_PER_COLUMN = 30
# The penalty starts at a standardised column's curvature, and falls by this factor.
PENALTY_DECAY = 10**-0.5
MAX_PATH_STEPS = 20
# About the variance that 1,024 bins add to a standardised column. A lower penalty would
# give slopes that magnify it.
MIN_PENALTY = 5e-6
# This penalty holds at 0 the slopes of the features that a bag excludes.
EXCLUSION_PENALTY = 1e4
# A model's first step is kept unless it raises the held-out loss by this fraction. If
# those rows could veto any weak model, the metrics of the others would be optimistic.
FIRST_STEP_MARGIN = 0.02
# The regularisation path ends once the held-out loss is this fraction above its best.
MAX_LOSS_INCREASE = 0.03
# A slope is extrapolated by this fraction of the training range beyond each bound.
EXTRAPOLATION_MARGIN = 1.0
# Where held-out rows are too few to choose the penalty, a log hazard ratio per standard
# deviation has a normal prior of this precision. It was chosen on six clinical tables.
PRIOR_PRECISION = 100.0
N_PRIOR_STEPS = 3


class FeatureScaling(NamedTuple):
    """The bounds to which a numeric feature is clipped, and its mean and scale."""

    low: float
    high: float
    mean: float
    scale: float


class LinearDesign:
    """The design matrix of the linear model, and its map to the features.

    The basis has a standardised column for each numeric feature, and indicators for
    levels and missing values; ``column_slices`` locates each feature's columns.
    ``matrix``, of shape (n_rows, 1 + n_components), has a column of ones and the
    basis's whitened principal components. It exists only if ``is_usable``.
    """

    def __init__(self, axes: Sequence[Axis], n_rows: int) -> None:
        axes = _select_linear_axes(axes, n_rows)
        self.scalings: dict[int, FeatureScaling] = {}
        self.column_slices: dict[int, slice] = {}
        self._indicator_bins: dict[int, np.ndarray] = {}
        n_columns = 0
        for axis in axes:
            start = n_columns
            self._indicator_bins[axis.feature] = _find_indicator_bins(axis)
            n_columns += len(self._indicator_bins[axis.feature])
            if axis.is_ordered:
                sample = subsample_rows(axis.values, MAX_COVARIANCE_ROWS)
                self.scalings[axis.feature] = _fit_scaling(sample)
                n_columns += 1
            self.column_slices[axis.feature] = slice(start, n_columns)

        self.is_usable = 0 < n_columns <= MAX_COLUMNS
        if self.is_usable:
            self._build_matrix(axes, n_rows)
            self.is_usable = len(self._variances) > 0

    def _build_matrix(self, axes: Sequence[Axis], n_rows: int) -> None:
        basis = np.vstack(
            [self.evaluate_basis(axis.feature, axis.bins, axis.values) for axis in axes]
        )
        self.column_means = basis.mean(axis=1)
        basis -= self.column_means[:, None]

        sample = subsample_rows(basis.T, MAX_COVARIANCE_ROWS).T
        variances, directions = np.linalg.eigh(sample @ sample.T / sample.shape[1])
        components = np.flatnonzero(variances > MIN_PENALTY / 100)[-MAX_COMPONENTS:]
        self._variances = variances[components]
        # At unit variance, every component has the same precision in float32.
        self._whitening = directions[:, components] / np.sqrt(self._variances)
        self.matrix = np.ones((n_rows, len(components) + 1), np.float32)
        self.matrix[:, 1:] = basis.T @ self._whitening

    def evaluate_basis(
        self, feature: int, bins: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Return a feature's basis at ``values`` in ``bins``: (n_columns, n_values)."""
        indicators = bins == self._indicator_bins[feature][:, None]
        if feature not in self.scalings:
            return np.asarray(indicators, np.float64)
        low, high, mean, scale = self.scalings[feature]
        imputed = np.where(bins > 0, values, mean)
        standardized = (imputed.clip(low, high) - mean) / scale
        return np.vstack([standardized, indicators])

    def map_to_basis(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert coefficients of ``matrix`` to intercepts and slopes of the basis.

        The shapes are (n_outputs, N_LANES) and (n_outputs, n_columns, N_LANES).
        """
        slopes = self._whitening @ coefficients[:, 1:].astype(np.float64)
        intercepts = coefficients[:, 0] - self.column_means @ slopes
        return intercepts, slopes

    def fit(
        self, bags: Bags, bag_masks: Mapping[int, np.ndarray]
    ) -> tuple[np.ndarray, float]:
        """Return the best coefficients on top of the bags' scores, and their loss.

        ``bag_masks`` has, by feature, a mask of the bags that may use it.
        """
        exclusions = self._build_exclusion_penalties(bag_masks)
        shape = (bags.n_outputs, self.matrix.shape[1], N_LANES)
        coefficients = np.zeros(shape, np.float32)
        best_coefficients = coefficients.copy()
        best_loss = bags.compute_held_out_loss()
        best_loss += FIRST_STEP_MARGIN * abs(best_loss)
        # A component takes effect only once the penalty is near its variance.
        final_penalty = max(self._variances[0], MIN_PENALTY)
        n_steps_no_change = 0
        for penalty in self._iter_regularization_path(bags, coefficients, exclusions):
            loss = bags.compute_held_out_loss()
            if loss < best_loss - 1e-3 * abs(best_loss):
                n_steps_no_change = 0
            else:
                n_steps_no_change += 1
            if loss < best_loss:
                best_coefficients = coefficients.copy()
                best_loss = loss
            has_converged = n_steps_no_change >= 2 and penalty <= final_penalty
            max_loss = best_loss + MAX_LOSS_INCREASE * abs(best_loss)
            is_overfitting = not loss < max_loss  # also for NaN
            if has_converged or is_overfitting:
                break
        return best_coefficients, best_loss

    def mask_bags_with_evidence(self, bags: Bags) -> np.ndarray:
        """Mask the bags whose gradients are likelier under the prior than as noise."""
        components = self.matrix[:, 1:]
        information = (components**2).T @ bags.hessians + 1e-12
        chi_squares = (components.T @ bags.gradients) ** 2 / information
        chi_squares /= bags.dispersion
        inflations = 1 + information * self._variances[:, None] / PRIOR_PRECISION
        log_ratios = chi_squares * (1 - 1 / inflations) - np.log(inflations)
        return np.asarray(log_ratios.sum(axis=0) > 0)

    def fit_under_prior(self, bags: Bags, bag_mask: np.ndarray) -> np.ndarray:
        """Return the posterior mode of a single output; 0 outside ``bag_mask``."""
        coefficients = np.zeros((1, self.matrix.shape[1], N_LANES), np.float32)
        ridge = np.diag(np.append(0, PRIOR_PRECISION / self._variances))[None]
        for _ in range(N_PRIOR_STEPS):
            for output in bags.iter_outputs():
                step = self._compute_newton_step(bags, coefficients[output], ridge)
                self._apply_step(bags, coefficients, bag_mask * step)
        return coefficients

    def _apply_step(
        self, bags: Bags, coefficients: np.ndarray, step: np.ndarray
    ) -> None:
        coefficients[bags.output] += step
        bags.scores[bags.output] += self.matrix @ step.astype(np.float32)

    def _build_exclusion_penalties(
        self, bag_masks: Mapping[int, np.ndarray]
    ) -> np.ndarray:
        """Return each bag's quadratic form that sums its excluded slopes' squares.

        If no bag excludes a feature, a single form serves all.
        """
        is_excluded = np.zeros((len(self._whitening), N_LANES), bool)
        for feature, columns in self.column_slices.items():
            is_excluded[columns] = ~bag_masks[feature]
        if not is_excluded.any():
            is_excluded = is_excluded[:, :1]
        slopes = np.pad(self._whitening, [(0, 0), (1, 0)])  # the intercept has none
        return np.array([slopes[mask].T @ slopes[mask] for mask in is_excluded.T])

    def _iter_regularization_path(
        self, bags: Bags, coefficients: np.ndarray, exclusions: np.ndarray
    ) -> Iterator[float]:
        """Yield falling penalties, each after one Newton step under it.

        The steps update ``coefficients`` and the bags' scores in place.
        """
        penalty = 1.0
        initial_curvatures: dict[int, float] = {}
        # The penalty applies before whitening, and not to the intercept.
        column_penalties = np.append(0, 1 / self._variances)
        for _ in range(MAX_PATH_STEPS):
            for output in bags.iter_outputs():
                initial_curvature = initial_curvatures.setdefault(
                    output, bags.curvature
                )
                min_strength = MIN_PENALTY * max(bags.curvature, initial_curvature / 5)
                strength = max(penalty * initial_curvature, min_strength)
                ridge = (
                    np.diag(strength * column_penalties)
                    + EXCLUSION_PENALTY * initial_curvature * exclusions
                )
                ridge *= bags.n_rows
                step = self._compute_newton_step(bags, coefficients[output], ridge)
                self._apply_step(bags, coefficients, step)
            yield penalty
            penalty *= PENALTY_DECAY

    def _compute_newton_step(
        self, bags: Bags, coefficients: np.ndarray, ridge: np.ndarray
    ) -> np.ndarray:
        """Return the current output's step, shape (1 + n_components, N_LANES)."""
        penalty_gradient = (ridge @ coefficients.T[..., None])[..., 0].T
        gradient = self.matrix.T @ bags.gradients - penalty_gradient
        hessians = self._compute_hessians(bags) + ridge + 1e-6 * np.eye(len(gradient))
        if len(hessians) == 1:
            return np.linalg.solve(hessians[0], gradient)
        return np.linalg.solve(hessians, gradient.T[..., None])[..., 0].T

    def _compute_hessians(self, bags: Bags) -> np.ndarray:
        """Return a stack of Hessians: one for each bag, or a single shared one."""
        n_rows, n_columns = self.matrix.shape
        row_hessians = bags.hessians
        if n_rows > SHARED_HESSIAN_ROWS_PER_COLUMN * n_columns:
            row_hessians = row_hessians @ np.full((N_LANES, 1), 1 / N_LANES, np.float32)
        hessians = []
        for row_scales in np.sqrt(row_hessians.T):
            scaled = self.matrix * row_scales[:, None]
            hessians.append(scaled.T @ scaled)
        return np.array(hessians)


class LinearPart(NamedTuple):
    """A design and its coefficients, shape (n_outputs, 1 + n_components, N_LANES)."""

    design: LinearDesign
    coefficients: np.ndarray


def _select_linear_axes(axes: Sequence[Axis], n_rows: int) -> list[Axis]:
    """Return the axes that enter the linear model."""
    n_levels = sum(min(axis.n_bins, MAX_LEVELS) for axis in axes if not axis.is_ordered)
    has_indicators = n_rows * n_levels <= MAX_INDICATOR_CELLS
    return [
        axis
        for axis in axes
        if axis.is_unconstrained
        and not axis.has_fixed_edges
        and (axis.is_ordered or has_indicators)
    ]


def _fit_scaling(values: np.ndarray) -> FeatureScaling:
    observed = values[~np.isnan(values)]
    if not len(observed):
        return FeatureScaling(low=0, high=0, mean=0, scale=1)
    low, high = compute_trimmed_range(observed[:, None]).ravel()
    clipped = observed.clip(low, high)
    margin = EXTRAPOLATION_MARGIN * (high - low)
    scale = clipped.std() if high > low else 1
    return FeatureScaling(low - margin, high + margin, clipped.mean(), scale)


def _find_indicator_bins(axis: Axis) -> np.ndarray:
    """Return the bins that get an indicator: missing values and frequent levels."""
    if axis.is_ordered:
        has_missing_values = axis.bins.min() == 0
        return np.array([0] if has_missing_values else [], np.uint16)
    counts = np.bincount(axis.bins)[: MAX_LEVELS + 1]
    return np.flatnonzero(counts).astype(np.uint16)
