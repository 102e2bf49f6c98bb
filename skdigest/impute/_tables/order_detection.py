"""Distinguish a series without keys from an ordinary table, which may be sorted."""

from typing import Any

import numpy as np

from skdigest._inputs import Column

# A time bound on the tests for serial order.
MAX_TESTED_ROWS = 100_000
# Long enough for a series to drift, short enough to stay within a sorted class.
FAR_LAGS = range(3, 9)

# Time bounds on the change-point model.
MAX_FILTER_ROWS = 300
MAX_FILTER_COLUMNS = 8
# Its candidate settings: the noise and the drift as fractions of the variance of a
# first difference. They need not sum to 1, because jumps contribute the remainder.
NOISE_FRACTIONS = np.array([1, 0.7, 0.45, 0.2, 0.97, 0.9, 0.7, 0.4, 0.05])
DRIFT_FRACTIONS = np.array([0, 0, 0, 0, 0.03, 0.1, 0.3, 0.6, 0.95])
MEAN_RUN_LENGTHS = np.array([6, 20, 60, 1000])
# The log-likelihood ratio from which a setting with drift is accepted.
MIN_LOG_LIKELIHOOD_RATIO = 2
# The median absolute value of a standard normal variable.
NORMAL_MAD = 0.6745


def find_class_blocks(y: Any, n_rows: int) -> np.ndarray:
    """Return each row's class index if the rows are sorted by class, else zeros."""
    labels = np.asarray(y)
    if labels.shape == (n_rows,):
        classes, class_indices = Column("y", "object", labels).distinct
        n_blocks = np.count_nonzero(np.diff(class_indices)) + 1
        if n_blocks == len(classes) and 3 * n_blocks <= n_rows:
            return class_indices
    return np.zeros(n_rows, int)


def detect_serial_order(values: np.ndarray, class_blocks: np.ndarray) -> bool:
    """Return whether adjacent rows are closer than rows a few steps apart.

    Within a class of a sorted table both are equally close. A monotonic column may be
    a sort key, so it counts only if all columns are monotonic.
    """
    serial_columns = []
    n_tested = 0
    has_trend = False
    for column in values[:MAX_TESTED_ROWS].T:
        rows = np.flatnonzero(~np.isnan(column))
        observed = column[rows]
        if len(observed) < 2 * FAR_LAGS[0] or observed.min() == observed.max():
            continue
        steps = np.diff(observed)
        if steps.min() >= 0 or steps.max() <= 0:
            has_trend |= len(np.unique(observed)) > len(observed) / 2
            continue
        n_tested += 1
        if _is_autocorrelated(observed, class_blocks[rows]):
            serial_columns.append(column)
    if not n_tested:
        return has_trend
    if len(serial_columns) / n_tested < 1 / 3:
        return False
    if not class_blocks.any() and _is_piecewise_constant(serial_columns):
        raise ValueError(
            "The rows of X form runs of similar values. They may be a table that is "
            "sorted by class, or a piecewise constant series. Set ordered=False for a "
            "table, or ordered=True for a series."
        )
    return True


def _is_autocorrelated(values: np.ndarray, blocks: np.ndarray) -> bool:
    """Compare the absolute differences within blocks at lag 1 and at ``FAR_LAGS``."""

    def compute_distances(lag: int) -> np.ndarray:
        is_same_block = blocks[lag:] == blocks[:-lag]
        return np.asarray(np.abs(values[lag:] - values[:-lag])[is_same_block])

    near = compute_distances(1)
    far = np.concatenate(
        [compute_distances(lag) for lag in FAR_LAGS if lag <= len(values) / 2]
    )
    if not far.any():
        return False
    # Without clipping, a few jumps between unknown classes would count as drift.
    limit = np.quantile(far, 0.7) or far.max()
    ratio = near.clip(max=limit).mean() / far.clip(max=limit).mean()
    return bool(ratio < 1 - max(0.15, 2 / np.sqrt(len(values))))


def _is_piecewise_constant(columns: list[np.ndarray]) -> bool:
    """Return whether noise around a level that only jumps fits as well as drift.

    Columns with many exact repeats, such as rainfall, fit neither and are skipped.
    """
    standardized = []
    step_variances = []
    for full_column in columns:
        column = full_column[:MAX_FILTER_ROWS]
        observed = column[~np.isnan(column)]
        steps = np.diff(observed)
        if len(observed) > 2 and np.mean(steps == 0) < 0.4:
            standardized.append((column - observed.mean()) / observed.std())
            step_deviation = np.median(np.abs(steps)) / observed.std() / NORMAL_MAD
            step_variances.append(step_deviation**2)
    if not standardized:
        return False
    rows = np.array(standardized[:MAX_FILTER_COLUMNS]).T
    step_variance = np.array(step_variances[:MAX_FILTER_COLUMNS])
    observed_fraction = np.mean(~np.isnan(rows), axis=0)
    noise = NOISE_FRACTIONS[:, None, None] * step_variance / 2 + 1e-12
    drift = DRIFT_FRACTIONS[:, None, None] * step_variance * observed_fraction
    log_likelihoods = _compute_log_likelihoods(rows, noise, drift)
    best_without_drift = log_likelihoods[DRIFT_FRACTIONS == 0].max()
    return bool(best_without_drift + MIN_LOG_LIKELIHOOD_RATIO > log_likelihoods.max())


def _compute_log_likelihoods(
    rows: np.ndarray, noise: np.ndarray, drift: np.ndarray
) -> np.ndarray:
    """Return each setting's log-likelihood under a local level with change points.

    The variances ``noise`` and ``drift`` have shape (n_settings, 1, n_columns). One
    Kalman filter runs for each row at which the current run may have started.
    """
    shape = (len(noise), len(rows) + 1, rows.shape[1])
    means = np.zeros(shape)
    variances = np.ones(shape)
    # Shape (n_run_lengths, n_settings, n_run_starts).
    log_joints = np.zeros((len(MEAN_RUN_LENGTHS), *shape[:2]))
    hazard = 1 / MEAN_RUN_LENGTHS[:, None]
    for n_starts, row in enumerate(rows, 1):
        # These three are views, which are updated in place.
        mean = means[:, :n_starts]
        variance = variances[:, :n_starts]
        log_joint = log_joints[..., :n_starts]
        is_observed = ~np.isnan(row)
        total_variance = variance + noise
        errors = np.nan_to_num(row) - mean
        deviance = errors**2 / total_variance + np.log(total_variance)
        log_joint -= deviance @ is_observed / 2
        gain = is_observed * variance / total_variance
        mean += gain * errors
        variance += drift - gain * variance
        maximum = log_joint.max(axis=2)
        relative_joint = np.exp(log_joint - maximum[..., None])
        log_marginal = maximum + np.log(relative_joint.sum(axis=2))
        log_joints[..., n_starts] = log_marginal + np.log(hazard)
        log_joint += np.log1p(-hazard[..., None])
    return np.asarray(log_marginal.max(axis=0))
