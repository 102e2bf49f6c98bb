"""Condition a Gaussian factor model on the observed cells of each row.

The model is ``rows = factors @ loadings + noise``, where the factors and the noise are
standard normal. ``rows`` has shape (n_rows, n_columns), with NaN for missing values,
and ``loadings`` has shape (n_factors, n_columns).
"""

import numpy as np

from skdigest._base.arrays import apply_in_chunks

_CELLS_PER_CHUNK = 2**20


def impute_conditional_means(rows: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Return a copy of ``rows`` with each NaN replaced by its conditional mean."""
    imputed = rows.copy()
    missing = np.isnan(rows)
    is_incomplete = missing.any(axis=1)
    means = _infer_factors(imputed[is_incomplete], loadings) @ loadings
    imputed[missing] = means[missing[is_incomplete]]
    return imputed


def sample_posterior_predictive(
    rows: np.ndarray,
    loadings: np.ndarray,
    intercept_column: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample each row's factors, then every cell from a regression on those factors.

    A column's regression uses only its observed cells, so it is independent of earlier
    imputations. ``intercept_column``, shape (n_rows,), is the intercept's predictor.
    """
    # The posterior mean under perturbed data and prior is a posterior sample.
    perturbed = rows + rng.standard_normal(rows.shape)
    factors = _infer_factors(perturbed, loadings, rng)
    predictors = np.c_[factors, intercept_column]
    coefficients = _infer_factors(rows.T, predictors.T)  # (n_columns, n_factors + 1)
    fitted = predictors @ coefficients.T
    n_observed = np.sum(~np.isnan(rows), axis=0)
    degrees_of_freedom = (n_observed - coefficients.shape[1]).clip(0)
    residual_squares = np.nansum((rows - fitted) ** 2, axis=0)
    # The prior variance of 1 has the weight of two observations.
    variances = (residual_squares + 2) / (degrees_of_freedom + 2)
    return np.asarray(fitted + np.sqrt(variances) * rng.standard_normal(rows.shape))


def compute_conditional_log_determinants(
    missing: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """Return log det Cov(missing cells | observed cells) for each row of a mask."""

    def compute_log_determinants(masks: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.slogdet(_compute_precisions(masks, loadings))[1])

    complete_row = np.zeros((1, loadings.shape[1]), bool)
    if_complete = compute_log_determinants(complete_row)
    as_observed = apply_in_chunks(
        compute_log_determinants, missing, _compute_chunk_size(loadings)
    )
    return np.asarray(if_complete - as_observed)


def _infer_factors(
    rows: np.ndarray, loadings: np.ndarray, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Return posterior means, shape (n_rows, n_factors); ``rng`` perturbs the prior."""

    def solve_chunk(chunk: np.ndarray) -> np.ndarray:
        missing = np.isnan(chunk)
        information = np.where(missing, 0, chunk) @ loadings.T
        if rng is not None:
            information += rng.standard_normal(information.shape)
        precisions = _compute_precisions(missing, loadings)
        return np.asarray(np.linalg.solve(precisions, information[..., None])[..., 0])

    return apply_in_chunks(solve_chunk, rows, _compute_chunk_size(loadings))


def _compute_precisions(missing: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Return the factors' posterior precision, shape (n_rows, n_factors, n_factors)."""
    n_rows, n_columns = missing.shape
    n_factors = len(loadings)
    observed_loadings = loadings * ~missing[:, None]
    products = observed_loadings.reshape(n_rows * n_factors, n_columns) @ loadings.T
    products = products.reshape(n_rows, n_factors, n_factors)
    return np.asarray(products + np.eye(n_factors))


def _compute_chunk_size(loadings: np.ndarray) -> int:
    return _CELLS_PER_CHUNK // max(loadings.size, loadings.shape[1]) + 1
