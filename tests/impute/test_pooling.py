import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.imputation.bayes_mi import MI

from skdigest.impute import pool_estimates


def test_pooled_estimates_equal_statsmodels_and_match_labels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"])
    fits = [sm.OLS(X["a"] + rng.normal(size=50), X).fit() for _ in range(6)]
    mean, covariance, missing_fraction = MI._combine(
        None,
        [f.params.to_numpy() for f in fits],
        [f.cov_params().to_numpy() for f in fits],
    )
    pooled = pool_estimates([f.params for f in fits], [f.bse[::-1] ** 2 for f in fits])
    table = pd.DataFrame(pooled.to_table()).set_index("name")
    assert table.index.tolist() == ["a", "b"]
    assert_allclose(table["estimate"], mean)
    assert_allclose(table["standard_error"] ** 2, np.diag(covariance))
    assert_allclose(table["missing_share"], missing_fraction)
    assert_allclose(table["degrees_of_freedom"], 5 / missing_fraction**2)


def test_identical_draws_give_complete_data_interval():
    pooled = pool_estimates([2.0] * 5, [1.0] * 5)
    assert pooled.upper == pytest.approx(2 + stats.norm.ppf(0.975))
    assert pooled.p_value == pytest.approx(2 * stats.norm.sf(2))
    small_sample = pool_estimates([2.0] * 5, [1.0] * 5, degrees_of_freedom=10)
    assert small_sample.degrees_of_freedom == pytest.approx(10 * 11 / 13)


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        (
            [pd.Series({"a": 1, "b": 2}), pd.Series({"b": 2, "a": 1})],
            np.ones((2, 2)),
            "order",
        ),
        (
            [pd.Series({"a": 1, "b": 2}), pd.Series({"a": 1})],
            np.ones((2, 2)),
            "every draw",
        ),
        ([1], [1], "at least two draws"),
        ([1, 2], [1, 1, 1], "same shape"),
        ([1, 2], [1, -1], "negative"),
        ([1, np.nan], [1, 1], "finite"),
        (np.ones((3, 2)), np.ones((3, 2, 2)), "diagonal"),
        (pd.DataFrame({"a": [1, 2]}), pd.DataFrame({"b": [1, 2]}), "labels"),
    ],
)
def test_invalid_results_raise(estimates, variances, message):
    with pytest.raises(ValueError, match=message):
        pool_estimates(estimates, variances)
