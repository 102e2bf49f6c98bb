"""Later rows that behave unlike the training rows, against interpolation by pandas."""

import copy

import numpy as np
import pandas as pd
import pytest

from skdigest import GRUIImputer

N_ROWS = 600
MASK = (np.arange(N_ROWS) % 11 >= 8)[:, None] & [True, False]


def make_pair(seed, slope=1.0, noise=0.1):
    """Return a variable, and a covariate of which it is ``slope`` times a copy."""
    rng = np.random.default_rng(seed)
    covariate = rng.normal(size=N_ROWS)
    variable = slope * covariate + noise * rng.normal(size=N_ROWS)
    return pd.DataFrame({"variable": variable, "covariate": covariate})


@pytest.fixture(scope="module", params=[False, True])
def imputer(request):
    model = GRUIImputer(ordered=True, causal=request.param, random_state=0)
    return model.set_params(max_iter=40, hidden_size=8, window=16).fit(make_pair(0))


def remove_probes(imputer):
    unprobed = copy.copy(imputer)
    unprobed.probe_interval_ = 0
    return unprobed


def compute_error_ratio(imputer, complete):
    incomplete = complete.mask(MASK)
    baseline = incomplete.ffill() if imputer.causal else incomplete.interpolate()
    error = np.abs(imputer.transform(incomplete) - complete).to_numpy().sum()
    return error / np.abs(baseline - complete).to_numpy().sum()


def compute_coverage(imputer, complete):
    draws = imputer.sample(complete.mask(MASK), 100)
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    return ((lower <= complete) & (complete <= upper)).to_numpy()[MASK].mean()


def test_unchanged_relation_retains_the_correction(imputer):
    later = make_pair(1)
    ratio = compute_error_ratio(imputer, later)
    assert ratio < 0.5
    assert ratio < compute_error_ratio(remove_probes(imputer), later) + 0.02


def test_reversed_relation_falls_back_to_the_baseline(imputer):
    later = make_pair(1, slope=-1)
    assert compute_error_ratio(remove_probes(imputer), later) > 1.2
    assert compute_error_ratio(imputer, later) < 1.05


def test_intervals_widen_with_the_noise(imputer):
    later = make_pair(1, slope=0, noise=1.4)
    assert compute_coverage(remove_probes(imputer), later) < 0.75
    assert 0.8 < compute_coverage(imputer, later) < 0.98


def test_probes_of_one_series_do_not_affect_another(imputer):
    unchanged = make_pair(1).mask(MASK)
    changed = make_pair(2, slope=-1).mask(MASK)
    filled = imputer.transform([changed, unchanged, changed, unchanged[:3]])
    assert filled[1].tolist() == imputer.transform(unchanged).tolist()
    assert filled[3].tolist() == imputer.transform(unchanged[:3]).tolist()
