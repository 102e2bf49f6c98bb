"""Combine the analyses of multiple imputations by Rubin's rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from skdigest._base.parameters import NONE, RealRange, check_parameters
from skdigest._base.results import Result


@dataclass(frozen=True)
class PooledEstimates(Result):
    """What ``pool_estimates`` returns. Each array has shape (n_quantities,).

    Attributes
    ----------
    name : ndarray
        The quantities' labels, if they came as pandas objects; else their indices.
    estimate : ndarray
        The mean over the draws.
    standard_error : ndarray
        It includes the variance within the analyses and that between them.
    lower, upper : ndarray
        The bounds of the confidence interval.
    p_value : ndarray
        Two-sided, against a true value of 0.
    degrees_of_freedom : ndarray
        Those of Student's t, from which the interval and the p-value come.
    missing_share : ndarray
        The fraction of the variance that is due to the missing values. Take at least
        as many draws as its percentage.
    """

    name: np.ndarray
    estimate: np.ndarray
    standard_error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray
    degrees_of_freedom: np.ndarray
    missing_share: np.ndarray


def pool_estimates(
    estimates: Any,
    variances: Any,
    *,
    confidence: float = 0.95,
    degrees_of_freedom: float | None = None,
) -> PooledEstimates:
    """Pool the results of one analysis that was run on each draw of an imputer.

    Parameters
    ----------
    estimates : array-like of shape (n_draws,) or (n_draws, n_quantities)
        Such as regression coefficients. A list of pandas Series is matched by label.
    variances : array-like of the same shape
        The squares of the estimates' standard errors.
    confidence : float, default=0.95
        The level of the intervals.
    degrees_of_freedom : float, default=None
        Those that the analysis would have on complete data, for the small-sample
        correction of Barnard and Rubin (1999). None assumes a large sample.

    Returns
    -------
    PooledEstimates
        Each quantity's estimate, standard error, interval and p-value.

    Examples
    --------
    >>> from skdigest.impute import pool_estimates
    >>> pooled = pool_estimates([1.0, 2.0, 3.0], [1.0, 1.0, 1.0])
    >>> pooled.estimate, pooled.standard_error.round(2)
    (array([2.]), array([1.53]))
    """
    check_parameters(
        "pool_estimates",
        {"confidence": confidence, "degrees_of_freedom": degrees_of_freedom},
        {"confidence": RealRange(0, 1), "degrees_of_freedom": RealRange(0) | NONE},
    )
    estimate_table, variance_table = _read_results(estimates, variances)
    n_draws = len(estimate_table)
    estimate = estimate_table.mean().to_numpy()
    between_variance = (1 + 1 / n_draws) * estimate_table.var().to_numpy()
    total_variance = variance_table.mean().to_numpy() + between_variance
    missing_fraction = between_variance / np.where(
        total_variance > 0, total_variance, 1
    )
    standard_error = np.sqrt(total_variance)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled_df = _pool_degrees_of_freedom(
            missing_fraction, n_draws, degrees_of_freedom
        )
        t_statistic = np.nan_to_num(np.abs(estimate) / standard_error)
        p_value = 2 * stats.t.sf(t_statistic, pooled_df)
    margin = standard_error * stats.t.ppf((1 + confidence) / 2, pooled_df)
    return PooledEstimates(
        name=estimate_table.columns.to_numpy(),
        estimate=estimate,
        standard_error=standard_error,
        lower=estimate - margin,
        upper=estimate + margin,
        p_value=p_value,
        degrees_of_freedom=pooled_df,
        missing_share=missing_fraction,
    )


def _pool_degrees_of_freedom(
    missing_fraction: np.ndarray, n_draws: int, complete_df: float | None
) -> np.ndarray:
    """Return Rubin's degrees of freedom, corrected for a finite ``complete_df``."""
    inverse_df = missing_fraction**2 / (n_draws - 1)
    if complete_df is not None:
        observed_fraction = 1 - missing_fraction + 1e-12
        denominator = (complete_df + 1) * complete_df * observed_fraction
        inverse_df += (complete_df + 3) / denominator
    return np.asarray(1 / inverse_df)


def _read_results(estimates: Any, variances: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both as frames of shape (n_draws, n_quantities), with aligned columns."""
    estimate_table = _read_result_table(estimates, "estimates")
    variance_table = _read_result_table(variances, "variances")
    estimate_labels = estimate_table.columns
    variance_labels = variance_table.columns
    if set(estimate_labels) == set(variance_labels):
        variance_table = variance_table[estimate_labels]
    elif any(
        isinstance(labels, pd.RangeIndex)
        for labels in (estimate_labels, variance_labels)
    ):
        _check_label_order([*estimates, *variances])
    else:
        raise ValueError(
            "estimates and variances must have the same labels; got "
            f"{list(estimate_labels)} and {list(variance_labels)}."
        )
    if estimate_table.shape != variance_table.shape or len(estimate_table) < 2:
        raise ValueError(
            "estimates and variances must have the same shape, with a row for each of "
            f"at least two draws; got {estimate_table.shape} and "
            f"{variance_table.shape}."
        )
    if (variance_table < 0).any(axis=None):
        raise ValueError(
            "variances are squared standard errors, and cannot be negative; got "
            f"{variance_table.min(axis=None)}."
        )
    return estimate_table, variance_table


def _read_result_table(results: Any, parameter: str) -> pd.DataFrame:
    if any(np.ndim(draw) > 1 for draw in np.asarray(results, object)[:1]):
        raise ValueError(
            f"{parameter} must have shape (n_draws, n_quantities). Of a covariance "
            "matrix, pass the diagonal."
        )
    table = pd.DataFrame(results, dtype=float)
    if not np.isfinite(table.to_numpy()).all():
        raise ValueError(f"{parameter} must be finite, and present in every draw.")
    return table


def _check_label_order(draws: list[Any]) -> None:
    """Raise unless all labelled draws list their quantities in one order."""
    orders = {tuple(draw.index) for draw in draws if isinstance(draw, pd.Series)}
    if len(orders) > 1:
        raise ValueError(
            "The draws list their quantities in different orders. Pass both estimates "
            "and variances as pandas Series, so that they are matched by label."
        )
