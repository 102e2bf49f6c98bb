"""Meters, trends, angles and sentinels, against interpolation by pandas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skdigest import GRUIImputer
from skdigest.impute._core.correction_weights import (
    WEIGHT_GRID,
    HoldoutLosses,
    select_variable_weights,
)

FAST_PARAMS = {"max_iter": 10, "hidden_size": 8, "window": 12, "random_state": 0}
N_TRAINING_ROWS = 600


def make_plant(n_rows=900, seed=0):
    """Return a complete table of drifting columns, and a copy with missing runs."""
    rng = np.random.default_rng(seed)
    steps = np.arange(n_rows)
    power = 4 + np.sin(steps / 4) + 0.1 * rng.normal(size=n_rows)
    columns = {
        "meter": power.cumsum(),
        "power": power,
        "stock": (5000 - rng.poisson(2, n_rows).cumsum()).astype(float),
        "trend": steps / 5 + rng.normal(size=n_rows),
        "direction": (30 * np.sin(steps / 15) + rng.normal(0, 8, n_rows)) % 360,
    }
    complete = pd.DataFrame(columns, pd.date_range("2024", periods=n_rows, freq="h"))
    mask = np.repeat(rng.random((n_rows // 5, 5)) < 0.15, 5, axis=0)
    mask[[0, N_TRAINING_ROWS - 1, N_TRAINING_ROWS, -1]] = False
    return complete, complete.mask(mask)


@pytest.fixture(scope="module")
def imputer():
    model = GRUIImputer(hidden_size=16, window=24, random_state=0)
    return model.set_output(transform="pandas").fit(make_plant()[1][:N_TRAINING_ROWS])


def test_column_table_shows_representations_and_errors(imputer):
    table = pd.DataFrame(imputer.column_table()).set_index("column")
    expected = ["difference", "level", "difference", "difference", "angle"]
    assert table["representation"].tolist() == expected
    assert table["monotonic"].tolist() == [1, 0, -1, 0, 0]
    assert table["trust"].max() == imputer.trust_
    assert (table["error"] < table["baseline_error"])[["meter", "power"]].all()
    # The error of interpolating unit noise is between 0.98 and 1.13.
    assert table.loc["trend", "baseline_error"] == pytest.approx(1.05, abs=0.35)


@pytest.mark.slow
def test_column_table_shows_meter_error_well_below_baseline(imputer):
    # A fit holds out about 45 of the meter's cells, so one ratio is noisy.
    rows = make_plant()[1][:N_TRAINING_ROWS]
    refits = [clone(imputer).set_params(random_state=seed).fit(rows) for seed in (1, 2)]
    tables = [model.column_table() for model in (imputer, *refits)]
    ratios = [table["error"][0] / table["baseline_error"][0] for table in tables]
    assert np.mean(ratios) < 0.7


@pytest.mark.parametrize("rows", [slice(N_TRAINING_ROWS), slice(N_TRAINING_ROWS, None)])
def test_no_column_loses_to_interpolation(imputer, rows):
    complete, incomplete = (table[rows] for table in make_plant())
    errors = (imputer.transform(incomplete) - complete).abs()
    ratios = errors.sum() / (incomplete.interpolate() - complete).abs().sum()
    assert ratios[["stock", "trend"]].max() < 1.15
    assert ratios[["meter", "power"]].max() < 0.7
    assert np.minimum(errors["direction"], 360 - errors["direction"]).max() < 45


def test_fills_of_differenced_columns_are_invariant_to_level(imputer):
    incomplete = make_plant()[1]
    offsets = [1e7, 0, 1e5, -1e4, 0]
    shifted = imputer.transform(incomplete + offsets) - offsets
    expected = imputer.transform(incomplete)
    # A fill that lies halfway between two integers may be rounded to either.
    stock_differences = (shifted.pop("stock") - expected.pop("stock")).abs()
    assert stock_differences.max() <= 1
    assert (stock_differences > 0).mean() < 0.01
    assert_allclose(shifted, expected, atol=1e-3)


def test_level_beyond_training_range_is_filled_better_than_by_interpolation():
    noise = np.random.default_rng(0).normal(size=(1200, 1))
    model = GRUIImputer(ordered=True, **FAST_PARAMS | {"max_iter": 60, "window": 24})
    later = pd.DataFrame(noise[600:] + 50)
    incomplete = later.mask(later.index.to_numpy()[:, None] % 5 == 2)
    error = np.abs(model.fit(noise[:600]).transform(incomplete.to_numpy()) - later)
    assert error.sum().item() < (incomplete.interpolate() - later).abs().sum().item()


@given(st.integers(0, 999), st.floats(0.1, 0.95))
def test_monotonic_columns_keep_direction_in_fills_and_draws(imputer, seed, fraction):
    complete, _ = make_plant(700, seed)
    mask = np.random.default_rng(seed).random((100, 5)) < fraction
    incomplete = complete[600:].mask(mask)
    for values in (imputer.transform(incomplete), *imputer.sample(incomplete, 3)):
        changes = np.diff(values, axis=0)
        assert changes[:, 0].min() >= 0 >= changes[:, 2].max()
        assert not (changes[:, 2] % 1).any()
        directions = np.asarray(values)[:, 4]
        assert 0 <= directions.min() <= directions.max() < 360


def test_gap_across_a_meter_reset_is_not_clipped_to_one_reading(imputer):
    complete, _ = make_plant()
    incomplete = complete[:40].assign(meter=np.r_[100:120, [np.nan] * 3, 0:17])
    assert imputer.transform(incomplete)["meter"][20:23].nunique() == 3


@pytest.mark.parametrize(
    ("origin", "full_turn"),
    [(0, 360), (-180, 360), (0, 2 * np.pi), (-np.pi, 2 * np.pi)],
)
def test_angle_is_interpolated_along_shorter_arc(origin, full_turn):
    turns = 0.013 * np.arange(900)[:, None] % 1
    model = GRUIImputer(ordered=True, **FAST_PARAMS).fit(origin + full_turn * turns)
    filled = model.transform(origin + full_turn * np.array([[0.99], [np.nan], [0.016]]))
    assert (filled[1, 0] - origin) / full_turn == pytest.approx(0.003, abs=0.002)


def test_quantity_within_range_of_degrees_is_not_an_angle():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(0, 360, 500), rng.gamma(1, 50, 500).clip(0, 360)])
    model = GRUIImputer(ordered=True, **FAST_PARAMS).fit(X)
    assert model.column_table()["representation"].tolist() == ["level", "level"]


@pytest.mark.parametrize("sentinel", [-999, 9999, -32768])
def test_sentinel_is_returned_and_is_ignored_in_fills(imputer, sentinel):
    incomplete = make_plant()[1]
    is_sentinel = incomplete.notna() & incomplete.shift(-1).isna()
    expected = imputer.transform(incomplete.mask(is_sentinel))
    filled = imputer.transform(incomplete.mask(is_sentinel, sentinel))
    assert_array_equal(filled, expected.mask(is_sentinel, sentinel))


@pytest.mark.parametrize("ordered", [False, True])
def test_extreme_training_value_is_a_sentinel(ordered):
    X = make_plant()[1][["power", "direction"]].to_numpy(copy=True)
    X[7::40, 0] = -200
    model = GRUIImputer(ordered=ordered, **FAST_PARAMS)
    filled = model.fit_transform(X)
    expected = model.fit_transform(np.where(X == -200, np.nan, X))
    assert_array_equal(filled, np.where(X == -200, X, expected))


def test_counter_may_pass_a_conventional_code():
    model = GRUIImputer(ordered=True, **FAST_PARAMS).fit(np.arange(200.0)[:, None])
    filled = model.transform([[998], [999], [np.nan], [999], [1005]])
    assert filled[2, 0] == 999


def test_weights_are_selected_per_variable():
    rng = np.random.default_rng(0)
    variables = np.arange(3000) % 3
    corrections = rng.normal(size=3000)
    truth = corrections * np.array([1, 0.5, 0])[variables] + rng.normal(0, 0.1, 3000)
    losses = np.abs(truth[:, None] - WEIGHT_GRID * corrections[:, None])
    holdout = HoldoutLosses(losses, variables, np.arange(3000))
    assert WEIGHT_GRID[select_variable_weights(holdout, 3)].tolist() == [1, 0.5, 0]


def test_variable_with_few_cells_gets_shared_weight_unless_baseline_is_exact():
    rng = np.random.default_rng(0)
    variables = np.repeat([0, 1, 2], [1000, 3, 30])
    corrections = rng.normal(size=len(variables))
    truth = (corrections + rng.normal(size=len(variables))) * (variables < 2)
    losses = np.abs(truth[:, None] - WEIGHT_GRID * corrections[:, None])
    holdout = HoldoutLosses(losses, variables, np.arange(len(variables)))
    weights = WEIGHT_GRID[select_variable_weights(holdout, 4)]
    assert weights[[0, 1, 3]].min() >= 0.8
    assert weights[2] == 0


def test_piecewise_constant_variable_is_a_level_and_an_angle_has_a_range():
    rng = np.random.default_rng(0)
    counter = (np.arange(600) // 40).astype(float)
    directions = rng.normal(0, 10, 600) % 360
    model = GRUIImputer(ordered=True, **FAST_PARAMS | {"max_iter": 1})
    table = model.fit(np.column_stack([counter, directions])).column_table()
    assert table["representation"].tolist() == ["level", "angle"]
    assert table["monotonic"].tolist() == [1, 0]
    assert 0 < model.max_window_mean_[1] * model.scale_[1] < 15


def test_causal_meter_fills_increase_and_may_exceed_next_reading():
    meter = np.arange(200.0)[:, None]
    model = GRUIImputer(ordered=True, causal=True, **FAST_PARAMS).fit(meter)
    stalled = np.r_[0:30, [np.nan] * 3, 29][:, None]
    assert model.transform(stalled)[29:, 0].tolist() == [29, 30, 31, 32, 29]


def test_monthly_series_has_period_of_twelve_steps():
    months = pd.date_range("1960", periods=480, freq="MS")
    noise = np.random.default_rng(0).normal(0, 0.1, len(months))
    table = pd.DataFrame({"sales": (months.month == 12) + noise}, months)
    assert GRUIImputer(**FAST_PARAMS | {"max_iter": 1}).fit(table).period_ == 12
