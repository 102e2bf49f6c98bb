"""Validate the targets and exposures of the losses that have a log link."""

import numpy as np

LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")


def get_variance_power(loss_name: str, tweedie_power: float) -> float:
    """Return p, where the variance under a loss of ``LOG_LINK_LOSSES`` is mean^p."""
    return {"poisson": 1, "gamma": 2, "tweedie": tweedie_power}[loss_name]


def check_tweedie_support(y: np.ndarray, variance_power: float) -> np.ndarray:
    """Return ``y`` if it is non-negative, or for the gamma loss positive."""
    is_gamma = variance_power == 2
    if y.min() < 0 or (is_gamma and y.min() == 0):
        support = "positive" if is_gamma else "non-negative"
        raise ValueError(
            f"This loss needs y to be {support}; got values from {y.min():g} to "
            f"{y.max():g}."
        )
    return y


def check_exposure(exposure: np.ndarray) -> np.ndarray:
    """Return ``exposure`` if it has no missing or negative values."""
    if not (exposure >= 0).all():
        raise ValueError("exposure_column must hold a number >= 0 in every row.")
    return exposure


def find_exposed_rows(
    y: np.ndarray, exposure: np.ndarray, row_mask: np.ndarray
) -> np.ndarray:
    """Return ``row_mask`` without the rows of zero exposure, whose y must be 0."""
    check_exposure(exposure[row_mask])
    if np.any(y[row_mask & (exposure == 0)] != 0):
        raise ValueError("exposure_column is 0 in a row whose y is not 0.")
    return np.asarray(row_mask & (exposure > 0))


def compute_mean_rate(rates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean over the rows; raise unless it is positive."""
    mean_rate = np.asarray(np.average(rates, axis=0, weights=weights))
    if not (mean_rate > 0).all():
        raise ValueError(
            f"A log link needs y to have a positive mean; got {mean_rate.min():g}."
        )
    return mean_rate
