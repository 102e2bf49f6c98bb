"""Calibrate a trained network's corrections and intervals on held-out cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._training.tensors import as_tensor
from skdigest.impute._core.channels import ChannelEncoding, wrap_differences
from skdigest.impute._core.correction_weights import (
    MAX_ERROR,
    N_FOLDS,
    WEIGHT_GRID,
    HoldoutLosses,
    select_shared_weights,
    select_variable_weights,
)
from skdigest.impute._core.quantiles import N_PACKED_COLUMNS, PredictedQuantiles
from skdigest.impute._core.training import CellHoldout

# The standard normal's 95th percentile, which bounds a central 90% interval.
NORMAL_95TH_PERCENTILE = 1.645
# n times the variance of the log of that bound, as estimated from n normal scores.
LOG_BOUND_VARIANCE = 0.78
# More factors capture more of the errors' correlation, and more noise.
MAX_ERROR_FACTORS = 16
# A network is trained on few series, so it underestimates the error of an absent
# variable in a new series by about this factor.
ABSENT_OPTIMISM = 1.15
# The pseudo-count with which the correlations of errors are shrunk.
PRIOR_COUNT = 5
# The errors of a series' cells are correlated over about this many rows.
BLOCK_ROWS = 12
# A variable gets its own interval scale only beyond two standard errors.
VARIABLE_SCALE_INFLATION = 4


@dataclass(frozen=True)
class ErrorCalibration:
    """Estimates from held-out cells.

    A variable is *absent* from a series in which it is never observed.

    Attributes
    ----------
    correction_weight, level_correction_weight, absent_correction_weight : float
        The shrinkage factor on the network's correction: for numbers, for categorical
        variables, and for absent numbers. The first is the largest of any variable.
    interval_scale, absent_interval_scale : float
        The scale factor on the normal scores of draws.
    relative_weights, relative_scales : ndarray of shape (n_variables,)
        Each variable's factor on ``correction_weight`` and on ``interval_scale``.
    outage_scale : float
        A further factor on ``interval_scale`` in an outage of a series.
    holdout_errors, baseline_errors : ndarray of shape (n_variables,)
        The mean absolute error in codes, or the fraction of wrong levels, of the
        calibrated network and of its baseline; NaN without held-out cells.
    error_factors : ndarray of shape (n_variables, n_factors)
        The factor loadings of the errors within a row.
    absent_correlations : ndarray of shape (n_variables,)
        The intraclass correlation of an absent variable's errors within a series.
    """

    correction_weight: float
    interval_scale: float
    relative_weights: np.ndarray
    relative_scales: np.ndarray
    outage_scale: float
    holdout_errors: np.ndarray
    baseline_errors: np.ndarray
    level_correction_weight: float
    error_factors: np.ndarray
    absent_correction_weight: float
    absent_interval_scale: float
    absent_correlations: np.ndarray

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, two of them under their public names."""
        state = to_fitted_attributes(self)
        state["trust_"] = state.pop("correction_weight_")
        state["widening_"] = state.pop("interval_scale_")
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        renamed = {
            "correction_weight_": state["trust_"],
            "interval_scale_": state["widening_"],
        }
        return from_fitted_attributes(cls, {**state, **renamed})


class HoldoutPredictions(NamedTuple):
    """One row per held-out cell. ``groups`` identify the cells' rows or windows."""

    packed: Tensor
    true_values: Tensor
    channels: np.ndarray
    groups: np.ndarray


class _Estimates(NamedTuple):
    """Correction weights by variable, and what they give on the held-out cells.

    ``scores`` are normal scores by cell. ``errors``, of shape (n_cells, 2), has the
    cross-fitted error and the baseline's. Both are NaN for a cell of another kind.
    """

    weights: np.ndarray
    scores: np.ndarray
    errors: np.ndarray


@torch.no_grad()
def calibrate_network(
    network: nn.Module,
    holdout: CellHoldout,
    partial: HoldoutPredictions,
    encoding: ChannelEncoding,
    *,
    is_series: bool,
) -> ErrorCalibration:
    """Estimate the calibration; ``partial`` predicts ``holdout.cells``, by row.

    The variables of a series are calibrated separately, and those of a table together.
    """
    n_variables = encoding.n_variables
    variables = encoding.channel_variables[partial.channels]
    blocks = partial.groups // (BLOCK_ROWS if is_series else 1)
    numbers = _calibrate_numbers(encoding, partial, blocks, by_variable=is_series)
    interval_scale = _estimate_interval_scale(numbers.scores, len(variables), 1.0)
    relative_scales = np.ones(n_variables)
    for variable in np.unique(variables) if is_series else ():
        cells = variables == variable
        relative_scales[variable] = _estimate_interval_scale(
            numbers.scores[cells] / interval_scale,
            len(np.unique(blocks[cells])) / VARIABLE_SCALE_INFLATION,
            1.0,
        )
    levels = _calibrate_levels(encoding, partial, blocks)
    scores = numbers.scores / (interval_scale * relative_scales[variables])
    rows = np.unique(partial.groups, return_inverse=True)[1]
    score_matrix = np.zeros((rows.max(initial=0) + 1, n_variables))
    np.add.at(score_matrix, (rows, variables), _merge_scores(scores, levels))
    errors = np.fmax(numbers.errors, levels.errors)
    holdout_errors, baseline_errors = _average_errors(errors, variables, n_variables)

    absent = _predict_absent_cells(network, holdout)
    pair_keys = (
        absent.groups * n_variables + encoding.channel_variables[absent.channels]
    )
    pairs, pair_indices = np.unique(pair_keys, return_inverse=True)
    absent_numbers = _calibrate_numbers(encoding, absent, pair_indices)
    # The cells of one variable in one window count as about two independent ones.
    absent_interval_scale = _estimate_interval_scale(
        absent_numbers.scores, 2 * len(pairs), ABSENT_OPTIMISM * interval_scale
    )
    scores = absent_numbers.scores / absent_interval_scale
    scores = _merge_scores(scores, _calibrate_levels(encoding, absent, pair_indices))
    max_weight = float(numbers.weights.max())
    return ErrorCalibration(
        correction_weight=max_weight,
        interval_scale=interval_scale,
        relative_weights=numbers.weights / max_weight
        if max_weight
        else np.ones(n_variables),
        relative_scales=relative_scales,
        outage_scale=1.0,
        holdout_errors=holdout_errors,
        baseline_errors=baseline_errors,
        level_correction_weight=float(levels.weights[0]),
        error_factors=_fit_error_factors(score_matrix),
        absent_correction_weight=float(absent_numbers.weights[0])
        if len(pairs)
        else max_weight,
        absent_interval_scale=absent_interval_scale,
        absent_correlations=_estimate_intraclass_correlations(
            scores, pair_indices, pairs % n_variables, n_variables
        ),
    )


def calibrate_outages(
    calibration: ErrorCalibration,
    predictions: HoldoutPredictions,
    encoding: ChannelEncoding,
) -> ErrorCalibration:
    """Add ``outage_scale``, from predictions of held-out cells within outages."""
    variables = encoding.channel_variables[predictions.channels]
    quantiles = PredictedQuantiles.from_packed(predictions.packed)
    weights = calibration.correction_weight * calibration.relative_weights[variables]
    errors = predictions.true_values - quantiles.baseline
    errors -= as_tensor(weights) * quantiles.correction
    full_turns = as_tensor((encoding.full_turn / encoding.scale)[variables])
    scores = quantiles.errors_to_scores(wrap_differences(errors, full_turns)).numpy()
    scores /= calibration.interval_scale * calibration.relative_scales[variables]
    scores = scores[encoding.is_varying_number[variables]]
    outage_scale = _estimate_interval_scale(scores, len(scores), 1.0)
    return replace(calibration, outage_scale=outage_scale)


def _predict_absent_cells(
    network: nn.Module, holdout: CellHoldout
) -> HoldoutPredictions:
    """Predict the cells of ``holdout.absent_mask``, grouped by window."""
    data = holdout.training_data
    has_absent = holdout.absent_mask.any(dim=2)[:, 0]
    absent_mask = holdout.absent_mask[has_absent]
    windows, rows = data.extract_windows(holdout.starts[has_absent])
    windows.values.masked_fill_(absent_mask, torch.nan)
    is_target = absent_mask & ~holdout.complete_data.values[rows].isnan()
    window_indices, steps, channels = is_target.nonzero(as_tuple=True)
    packed = data.values.new_zeros(0, N_PACKED_COLUMNS)
    if len(window_indices):
        packed = network((windows, is_target.flatten().nonzero()[:, 0]))
    cells = rows[window_indices, steps] * data.n_channels + channels
    return collect_predictions(holdout, packed, cells, groups=rows[window_indices, 0])


def collect_predictions(
    holdout: CellHoldout, packed: Tensor, cells: Tensor, groups: Tensor
) -> HoldoutPredictions:
    """Return the predictions of ``cells`` with their true values, on the CPU."""
    data = holdout.complete_data
    return HoldoutPredictions(
        packed=packed.cpu().double(),
        true_values=data.values.take(cells).cpu().double(),
        channels=(cells % data.n_channels).cpu().numpy(),
        groups=groups.cpu().numpy(),
    )


def _calibrate_numbers(
    encoding: ChannelEncoding,
    predictions: HoldoutPredictions,
    blocks: np.ndarray,
    by_variable: bool = False,
) -> _Estimates:
    """Choose the correction weights with the lowest absolute error."""
    all_variables = encoding.channel_variables[predictions.channels]
    cells = np.flatnonzero(encoding.is_varying_number[all_variables])
    variables = all_variables[cells]
    quantiles = PredictedQuantiles.from_packed(predictions.packed[cells])
    offsets = (predictions.true_values[cells] - quantiles.baseline).numpy()[:, None]
    errors = offsets - WEIGHT_GRID * quantiles.correction.numpy()[:, None]
    full_turns = (encoding.full_turn / encoding.scale)[variables, None]
    errors = wrap_differences(errors, full_turns)
    losses = (np.abs(errors) / quantiles.unit.numpy()[:, None]).clip(max=MAX_ERROR)
    best, cross_fitted = _select_weights(
        HoldoutLosses(losses, variables, blocks[cells]),
        encoding.n_variables,
        by_variable,
    )
    result = _make_estimates(best, len(all_variables))
    indices = np.arange(len(cells))
    best_errors = as_tensor(errors[indices, best[variables]])
    result.scores[cells] = quantiles.errors_to_scores(best_errors).numpy()
    reported = np.column_stack([errors[indices, cross_fitted], errors[:, 0]])
    result.errors[cells] = np.abs(reported) * encoding.scale[variables, None]
    return result


def _calibrate_levels(
    encoding: ChannelEncoding, predictions: HoldoutPredictions, blocks: np.ndarray
) -> _Estimates:
    """Choose the one correction weight with the lowest cross-entropy.

    A categorical value's score and errors are at its first cell.
    """
    smoothing = encoding.to_tensors().smoothing[predictions.channels]
    quantiles = PredictedQuantiles.from_packed(predictions.packed)
    logits = quantiles.compute_logits(smoothing, as_tensor(WEIGHT_GRID[:, None]))
    variables = encoding.channel_variables[predictions.channels]
    losses, true_cdf, is_wrong = np.zeros((3, len(variables), len(WEIGHT_GRID)))
    is_first = np.zeros(len(variables), bool)
    for variable in encoding.categories:
        n_levels = encoding.channel_counts[variable]
        cells = np.flatnonzero(variables == variable).reshape(-1, n_levels)
        # Shape (n_weights, n_values, n_levels).
        probabilities = logits[:, as_tensor(cells)].softmax(dim=2).numpy()
        indicators = predictions.true_values.numpy()[cells]
        mid_cdf = probabilities.cumsum(axis=2) - probabilities / 2
        first_cells = cells[:, 0]
        losses[first_cells] = -(indicators * np.log(probabilities)).sum(axis=2).T
        true_cdf[first_cells] = (indicators * mid_cdf).sum(axis=2).T
        is_wrong[first_cells] = (probabilities.argmax(2) != indicators.argmax(1)).T
        is_first[first_cells] = True
    scored = np.flatnonzero(is_first)
    holdout = HoldoutLosses(losses, variables, blocks).select_cells(is_first)
    best, cross_fitted = _select_weights(holdout, encoding.n_variables, False)
    result = _make_estimates(best, len(variables))
    result.scores[scored] = ndtri(true_cdf[scored, best[0]].clip(1e-3, 1 - 1e-3))
    reported = [is_wrong[scored, cross_fitted], is_wrong[scored, 0]]
    result.errors[scored] = np.column_stack(reported)
    return result


def _merge_scores(number_scores: np.ndarray, levels: _Estimates) -> np.ndarray:
    """Return the clipped scores of all cells, with 0 for a cell that has none."""
    return np.nan_to_num(np.fmax(number_scores, levels.scores)).clip(-3, 3)


def _make_estimates(weight_indices: np.ndarray, n_cells: int) -> _Estimates:
    errors = np.full((n_cells, 2), np.nan)
    return _Estimates(WEIGHT_GRID[weight_indices], np.full(n_cells, np.nan), errors)


def _select_weights(
    holdout: HoldoutLosses, n_variables: int, by_variable: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return indices into ``WEIGHT_GRID``: by variable, and cross-fitted by cell."""
    select = select_variable_weights if by_variable else select_shared_weights
    folds = np.unique(holdout.blocks, return_inverse=True)[1] % N_FOLDS
    cross_fitted = np.zeros(len(folds), int)
    for fold in np.unique(folds):
        indices = select(holdout.select_cells(folds != fold), n_variables)
        cross_fitted[folds == fold] = indices[holdout.variables[folds == fold]]
    return select(holdout, n_variables), cross_fitted


def _average_errors(
    errors: np.ndarray, variables: np.ndarray, n_variables: int
) -> np.ndarray:
    """Return the means of shape (2, n_variables) of the ``errors`` that are not NaN."""
    is_scored = ~np.isnan(errors[:, 0])
    counts = np.bincount(variables[is_scored], minlength=n_variables)
    sums = np.zeros((n_variables, 2))
    np.add.at(sums, variables[is_scored], errors[is_scored])
    return np.asarray(sums.T / np.where(counts, counts, np.nan))


def _estimate_interval_scale(
    scores: np.ndarray, n_independent: float, prior_scale: float
) -> float:
    """Return the scale at which 90% intervals cover 90% of the ``scores``."""
    magnitudes = np.abs(scores[~np.isnan(scores)])
    if not len(magnitudes):
        return prior_scale
    raw_scale = np.quantile(magnitudes, 0.9) / NORMAL_95TH_PERCENTILE
    log_ratio = np.log(max(raw_scale, 0.1) / prior_scale)
    # James-Stein shrinkage towards prior_scale.
    variance = LOG_BOUND_VARIANCE / min(n_independent, len(magnitudes))
    shrinkage = 1 - variance / max(log_ratio**2, variance)
    return float(prior_scale * np.exp(log_ratio * shrinkage))


def _estimate_intraclass_correlations(
    scores: np.ndarray,
    pair_indices: np.ndarray,
    pair_variables: np.ndarray,
    n_variables: int,
) -> np.ndarray:
    """Return, by variable, the correlation of two scores within one window.

    A score of 0 is missing. Each estimate is shrunk towards that of all variables.
    """
    n_pairs = len(pair_variables)
    sums = np.bincount(pair_indices, scores, n_pairs)
    squares = np.bincount(pair_indices, scores**2, n_pairs)
    counts = np.bincount(pair_indices, scores != 0, n_pairs)
    covariances = (sums**2 - squares) / (counts * (counts - 1)).clip(1)
    variances = squares / counts.clip(1) * (counts > 1)
    pooled = (covariances.sum() + 0.5) / (variances.sum() + 1)
    covariance_sums = np.bincount(pair_variables, covariances, n_variables)
    variance_sums = np.bincount(pair_variables, variances, n_variables)
    shrunk = (covariance_sums + PRIOR_COUNT * pooled) / (variance_sums + PRIOR_COUNT)
    return np.asarray(shrunk.clip(0, 0.99))


def _fit_error_factors(scores: np.ndarray) -> np.ndarray:
    """Return loadings F such that FFᵀ approximates the columns' correlations.

    A score of 0 is missing. Columns with few rows in common are shrunk towards 0.
    """
    squares = np.square(scores).T @ (scores != 0) + PRIOR_COUNT
    correlations = scores.T @ scores / np.sqrt(squares * squares.T)
    np.fill_diagonal(correlations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    n_discarded = max(len(eigenvalues) - MAX_ERROR_FACTORS, 1)
    residual_variance = eigenvalues[:-MAX_ERROR_FACTORS].sum() / n_discarded
    loadings = eigenvectors * np.sqrt((eigenvalues - residual_variance).clip(0))
    loadings = loadings[:, -MAX_ERROR_FACTORS:]
    # Row norms below 1 leave each variable a positive unique variance.
    norms = np.linalg.norm(loadings, axis=1, keepdims=True)
    return np.asarray(loadings / (1.01 * norms).clip(1))
