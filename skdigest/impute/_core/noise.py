"""Sample the normal scores of missing values, correlated as real errors are."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skdigest._stats.subsampling import subsample_rows
from skdigest._training.tensors import as_tensor
from skdigest.impute._core.distributions import PredictiveDistributions
from skdigest.impute._core.quantiles import compute_autoregressive_noise

# Time bounds on the whitening of the cases.
MAX_COMPONENTS = 32
MAX_WHITENING_CASES = 2000
# The maximum fraction of a score's variance that is due to parameter uncertainty.
MAX_LEVERAGE = 0.75


@dataclass(frozen=True)
class ParameterUncertainty:
    """The uncertainty of the fitted model, approximated by a linear regression's.

    A *case* is a row of a table, or the summary of a series.

    Attributes
    ----------
    inverse_case_counts : ndarray of shape (n_variables,)
        One over the number of training cases in which each variable is observed.
    case_whitening : ndarray of shape (n_channels + 1, n_components)
        The whitening matrix of the cases; the last row is their whitened mean.
    """

    inverse_case_counts: np.ndarray
    case_whitening: np.ndarray

    def make_design_matrix(self, cases: np.ndarray) -> np.ndarray:
        """Return an intercept column, followed by the whitened ``cases``."""
        matrix = self.case_whitening[:-1]
        whitened = _clip_cases(cases) @ matrix - self.case_whitening[-1]
        return np.column_stack([np.ones(len(cases)), whitened])


def fit_parameter_uncertainty(
    cases: np.ndarray, first_channels: np.ndarray
) -> ParameterUncertainty:
    """Count and whiten ``cases`` of shape (n_cases, n_channels), NaN where missing."""
    counts = np.count_nonzero(~np.isnan(cases[:, first_channels]), axis=0)
    sample = _clip_cases(subsample_rows(cases, MAX_WHITENING_CASES)).astype(float)
    mean = sample.mean(axis=0)
    _, singular_values, components = np.linalg.svd(sample - mean, full_matrices=False)
    deviations = singular_values[:MAX_COMPONENTS] / np.sqrt(len(sample))
    matrix = components[:MAX_COMPONENTS].T / np.hypot(deviations, 0.1)
    return ParameterUncertainty(
        inverse_case_counts=1 / counts.clip(1),
        case_whitening=np.vstack([matrix, mean @ matrix]),
    )


def _clip_cases(cases: np.ndarray) -> np.ndarray:
    return np.nan_to_num(cases).clip(-4, 4)


def generate_scores(
    distributions: PredictiveDistributions,
    uncertainty: ParameterUncertainty,
    *,
    series: np.ndarray,
    cases: np.ndarray,
    persistence: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield, indefinitely, standard normal scores of shape (n_values,).

    Scores are correlated within a row and, by ``persistence``, over time. A value that
    is predicted from its case alone also has a random effect of that case and the error
    of a random regression on the cases. Without that parameter uncertainty, Rubin's
    rules underestimate the variance. ``series`` has the case index of each row.
    """
    correlations = distributions.calibration.absent_correlations
    n_variables = len(correlations)
    # A separate stream, so that a row's noise does not depend on the number of series.
    case_rng = np.random.default_rng(copy.deepcopy(rng).integers(2**63))
    is_case_level = distributions.is_absent | (not distributions.is_series)
    case_indices = series[distributions.rows[is_case_level]]
    variables = distributions.variables[is_case_level]

    # The random effect accounts for a part of the correlation over time.
    effect_fraction = distributions.is_absent * correlations[distributions.variables]
    remaining = ((persistence - effect_fraction) / (1 - effect_fraction)).clip(0)
    persistence = np.where(effect_fraction, remaining, persistence)

    design = uncertainty.make_design_matrix(cases)
    norms = np.linalg.norm(design, axis=1)
    directions = design / norms[:, None]
    leverage = uncertainty.inverse_case_counts[variables] * norms[case_indices] ** 2
    leverage = leverage.clip(max=MAX_LEVERAGE)
    for scores in _generate_row_scores(distributions, series, persistence, rng):
        coefficients = case_rng.standard_normal((directions.shape[1], n_variables))
        effects = case_rng.standard_normal((len(cases), n_variables))
        case_scores = _mix_scores(
            scores[is_case_level],
            effects[case_indices, variables],
            effect_fraction[is_case_level],
        )
        model_errors = (directions @ coefficients)[case_indices, variables]
        scores[is_case_level] = _mix_scores(case_scores, model_errors, leverage)
        yield scores


def _mix_scores(
    first: np.ndarray, second: np.ndarray, fraction: np.ndarray
) -> np.ndarray:
    """Return normal scores with ``fraction`` of their variance from ``second``."""
    return np.asarray(np.sqrt(1 - fraction) * first + np.sqrt(fraction) * second)


def _generate_row_scores(
    distributions: PredictiveDistributions,
    series: np.ndarray,
    persistence: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield scores from a factor model within rows and an AR(1) process over time."""
    loadings = distributions.calibration.error_factors
    n_variables, n_factors = loadings.shape
    unique_deviations = np.sqrt(1 - np.square(loadings).sum(axis=1))
    by_variable = np.argsort(distributions.variables, kind="stable")
    rows = distributions.rows[by_variable]
    variables = distributions.variables[by_variable]
    continues_run = np.diff(rows, prepend=-2) == 1
    continues_run &= np.diff(variables, prepend=-1) == 0
    continues_run &= series[rows] == series[rows - 1]
    coefficients = as_tensor(persistence[by_variable] * continues_run)[:, None]
    while True:
        white_noise = rng.standard_normal((len(series), n_factors + n_variables))
        innovations = white_noise[:, :n_factors] @ loadings.T
        innovations += white_noise[:, n_factors:] * unique_deviations
        value_innovations = as_tensor(innovations[rows, variables, None])
        noise = compute_autoregressive_noise(coefficients, value_innovations)
        scores = np.empty(len(rows))
        scores[by_variable] = noise[:, 0].numpy()
        yield scores
