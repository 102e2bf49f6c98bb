"""Find the rows whose extreme target would dominate a fit under squared error."""

import warnings

import numpy as np

from skdigest._stats.extremes import find_extreme_rows
from skdigest.additive._model.features import FeatureSchema
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._target import Target

# The shape of a tail is estimated from this many values.
TAIL_SIZE = 20
# In a Pareto tail, the log spacing of the top two values exceeds this many times its
# mean with a probability of 0.001.
MIN_SPACING_RATIO = 7
# Errors within this factor of the worst one are left out together.
MAX_ERROR_RATIO = 10
# A totals row equals the sum of the others within this relative rounding error.
TOTAL_TOLERANCE = 1e-5
MIN_SUMMED_ROWS = 10


def find_outlying_rows(
    model: AdditiveModel, codes: np.ndarray, target: Target
) -> np.ndarray:
    """Return the indices of a totals row, or of the worst unexplained extreme targets.

    A rare group whose features explain its extreme targets is no error. One gross error
    can keep ``model`` from explaining it, so call this again after each refit. A row
    on a declared holiday is never returned.
    """
    if model.loss_config.name != "squared_error":
        return np.zeros(0, np.intp)
    y = target.original_y
    is_holiday = mask_holidays(model.features, codes)
    totals = np.flatnonzero(np.isclose(2 * y, y.sum(), rtol=TOTAL_TOLERANCE, atol=0))
    if (
        len(totals) == 1
        and np.count_nonzero(y) > MIN_SUMMED_ROWS
        and abs(y).argmax() == totals[0]
        and not is_holiday[totals[0]]
    ):
        return totals

    candidates = np.flatnonzero(mask_extreme_values(target.y) & ~is_holiday)
    if not len(candidates):
        return candidates
    errors = compute_unexplained_errors(
        model, codes[candidates], y[candidates], float(np.median(y))
    )
    return np.asarray(candidates[errors > errors.max() / MAX_ERROR_RATIO])


def compute_unexplained_errors(
    model: AdditiveModel, codes: np.ndarray, y: np.ndarray, median: float
) -> np.ndarray:
    """Return the absolute errors; 0 where they are at most half those of ``median``."""
    errors = np.abs(y - model.predict_response(codes))
    return np.asarray(errors * (errors > np.abs(y - median) / 2))


def warn_about_dropped_rows(indices: np.ndarray) -> None:
    """Warn the caller of the estimator's ``fit``, if ``indices`` is not empty."""
    if len(indices):
        warnings.warn(
            f"{len(indices)} of the rows were left out, the first at index {indices[0]}"
            ", as y there is a total or an extreme value that X does not explain. "
            "dropped_rows_ lists them. Only loss='squared_error' leaves rows out.",
            stacklevel=5,
        )


def mask_holidays(features: FeatureSchema, codes: np.ndarray) -> np.ndarray:
    """Mask the rows in which a date is one of ``holidays``."""
    parts = map(features.get_calendar_part, range(len(features.names)))
    holiday_features = np.flatnonzero([part == "holiday" for part in parts])
    return np.asarray((codes[:, holiday_features] > 0).any(axis=1))


def mask_extreme_values(values: np.ndarray) -> np.ndarray:
    """Mask the extreme values that a heavy tail of the others does not explain."""
    is_extreme = find_extreme_rows(values[:, None], np.zeros(1, int))
    if not is_extreme.any():
        return is_extreme
    distances = np.abs(values - np.median(values))
    inlier_distances = np.sort(distances[~is_extreme & (distances > 0)])
    tail_size = min(TAIL_SIZE, len(inlier_distances) // 4)
    if not tail_size:
        return is_extreme
    log_tail = np.log(inlier_distances[-tail_size - 1 :])
    mean_spacing = np.mean(log_tail[1:] - log_tail[0])  # Hill's estimator
    min_log_distance = log_tail[-1] + MIN_SPACING_RATIO * mean_spacing
    is_extreme[is_extreme] = np.log(distances[is_extreme]) > min_log_distance
    return is_extreme
