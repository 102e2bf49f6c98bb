"""The closed-form components of the series model, against simulated ground truth."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdigest.impute._series.constants import find_donor_rows
from skdigest.impute._series.covariate_regression import CovariateRegressions
from skdigest.impute._series.seasonality import fit_seasonal_profile


@pytest.mark.parametrize("period", [1, 7, 24])
def test_seasonal_profile_is_recovered_under_random_walk(period):
    rng = np.random.default_rng(0)
    times = np.arange(3000.0)
    wave = np.sin(2 * np.pi * times / period)
    values = (wave + 0.2 * rng.normal(size=3000).cumsum())[:, None]
    values[rng.random(3000) < 0.2] = np.nan
    profile = fit_seasonal_profile(values, np.zeros(3000), times)
    assert_allclose(profile[:, 0], wave[:period], atol=0.15)


def test_covariate_regression_recovers_majority_relation():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(1000, 4, generator=generator)
    rows[:700, 0] = rows[:700, 1] - 2 * rows[:700, 3]
    regressions = CovariateRegressions(4, torch.device("cpu"))
    regressions.fit(rows, rows, torch.arange(4))
    cells = 4 * torch.arange(700)[:, None]
    is_observed = torch.ones(1000, 4, dtype=torch.bool)
    assert_allclose(regressions(rows, is_observed, cells)[0], rows[:700, :1], atol=0.03)
    is_observed[:, 3] = False
    _, error_ratios = regressions(rows, is_observed, cells)
    assert error_ratios.min() > 0.8


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1), st.booleans())
def test_donor_is_latest_observed_row_of_series(rows, causal):
    missing, starts_series = np.array(rows).T
    series = starts_series.cumsum()
    for row, donor in enumerate(find_donor_rows(missing, series, causal)):
        series_rows = np.flatnonzero(series == series[row])
        observed = series_rows[~missing[series_rows]]
        earlier = observed[observed <= row]
        if len(earlier):
            assert donor == earlier[-1]
        elif len(observed) and not causal:
            assert donor == observed[0]
        else:
            assert donor == series_rows[0]
