"""Gaussian imputation against the textbook conditional mean."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdigest._stats.imputation import ImputationGaussian, impute_conditional_means


@given(st.integers(0, 1000))
def test_imputed_values_equal_conditional_means(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(8, 5))
    mean = rng.normal(size=5)
    covariance = factor.T @ factor
    is_observed = rng.random((20, 5)) >= 0.4
    rows = np.where(is_observed, rng.normal(size=is_observed.shape), np.nan)

    gaussian = ImputationGaussian(mean, precision=np.linalg.inv(covariance))
    imputed = impute_conditional_means(rows, gaussian)

    for row, observed, actual in zip(rows, is_observed, imputed, strict=True):
        observed_covariance = covariance[np.ix_(observed, observed)]
        weights = np.linalg.solve(observed_covariance, (row - mean)[observed])
        assert_allclose(actual, mean + covariance[:, observed] @ weights, atol=1e-7)
