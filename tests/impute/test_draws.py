import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdigest.impute import GRUIImputer, ImputationDisplay
from skdigest.impute._core.channels import ChannelTensors, fit_channel_encoding
from skdigest.impute._core.masks import MaskedBatchSampler, MaskSampler
from skdigest.impute._core.objective import AdversarialObjective
from skdigest.impute._core.quantiles import (
    N_PACKED_COLUMNS,
    PredictedQuantiles,
    compute_autoregressive_noise,
)
from skdigest.impute._core.windows import WindowedSeries
from skdigest.impute._series.network import SeriesNetwork
from skdigest.impute._series.representation import SeriesRepresentation

FAST_PARAMS = {"max_iter": 10, "hidden_size": 8, "window": 8, "random_state": 0}


def make_random_walks(n_series, seed=0):
    """Return pairs of random walks whose unit steps have a correlation of 0.8."""
    steps = np.random.default_rng(seed).multivariate_normal(
        [0, 0], [[1, 0.8], [0.8, 1]], size=(n_series, 24)
    )
    return steps.cumsum(axis=1)


@pytest.fixture(scope="module")
def imputer():
    return GRUIImputer(max_iter=300, hidden_size=8, random_state=0).fit(
        make_random_walks(300)
    )


@pytest.mark.slow
def test_draws_in_outage_match_brownian_bridge(imputer):
    truth = make_random_walks(100, seed=1)
    incomplete = truth.copy()
    incomplete[:, 10:15] = np.nan
    draws = imputer.sample(incomplete, 200)
    assert_array_equal(
        draws[:, :, :10], np.broadcast_to(truth[:, :10], (200, 100, 10, 2))
    )
    steps = np.arange(1, 6)
    deviations = draws[:, :, 10:15].std(axis=0).mean(axis=(0, 2))
    assert_allclose(deviations, np.sqrt(steps * (6 - steps) / 6), rtol=0.2)
    increments = np.diff(draws[:, :, 9:16], axis=2).reshape(-1, 2)
    assert increments.std() == pytest.approx(1, abs=0.2)
    assert np.corrcoef(increments.T)[0, 1] > 0.4


@pytest.mark.parametrize("max_iter", [1, 100])
def test_interval_coverage_is_calibrated_for_any_max_iter(max_iter):
    truth = make_random_walks(100, seed=1)
    mask = np.random.default_rng(0).random(truth.shape) < 0.2
    imputer = GRUIImputer(**FAST_PARAMS | {"max_iter": max_iter}).fit(
        make_random_walks(150)
    )
    draws = imputer.sample(np.where(mask, np.nan, truth), 200)
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    assert 0.85 < np.mean(((lower <= truth) & (truth <= upper))[mask]) < 0.97


@pytest.mark.slow
def test_intervals_cover_trend_beyond_training_range():
    trend = (np.arange(1600) / 20 + np.random.default_rng(0).normal(size=1600))[:, None]
    later = trend[900:].copy()
    covered = []
    later[5::5] = np.nan
    for seed in range(4):  # each fit sets its width from few held-out cells
        options = FAST_PARAMS | {"max_iter": 150, "random_state": seed}
        imputer = GRUIImputer(ordered=True, **options).fit(trend[:800])
        lower, upper = np.quantile(imputer.sample(later, 200), [0.05, 0.95], axis=0)
        covered.append(((lower <= trend[900:]) & (trend[900:] <= upper))[5::5])
    assert np.mean(covered) > 0.8


def test_sample_is_reproducible_by_random_state(imputer):
    incomplete = make_random_walks(2)
    assert_array_equal(imputer.sample(incomplete, 2), [incomplete, incomplete])
    incomplete[:, 3] = np.nan
    assert_array_equal(imputer.sample(incomplete, 2), imputer.sample(incomplete, 2))
    assert (
        imputer.sample(incomplete, 2) != imputer.sample(incomplete, 2, random_state=1)
    ).any()
    with pytest.raises(ValueError, match="n_draws"):
        imputer.sample(incomplete, 0)


@given(st.integers(0, 999))
def test_errors_to_scores_inverts_scores_to_errors(seed):
    generator = torch.Generator().manual_seed(seed)
    quantiles = PredictedQuantiles.from_packed(
        torch.rand(50, N_PACKED_COLUMNS, generator=generator).double() + 0.01
    )
    scores = 3 * torch.randn(50, generator=generator).double()
    assert_allclose(
        quantiles.errors_to_scores(quantiles.scores_to_errors(scores)), scores
    )


@given(st.integers(0, 999), st.integers(1, 40))
def test_autoregressive_noise_equals_recursion(seed, n_steps):
    persistence, innovations = np.random.default_rng(seed).uniform(
        -1, 1, (2, n_steps, 3)
    )
    expected = [np.zeros(3)]
    for p, innovation in zip(persistence, innovations, strict=True):
        expected.append(p * expected[-1] + np.sqrt(1 - p**2) * innovation)
    actual = compute_autoregressive_noise(
        torch.tensor(persistence), torch.tensor(innovations)
    )
    assert_allclose(actual, expected[1:], atol=1e-12)


def test_critic_separates_draws_and_penalizes_widths():
    generator = torch.Generator().manual_seed(0)
    values = np.sin(np.arange(400) / 20)[:, None].astype("float32")
    data = WindowedSeries(
        values,
        np.zeros(400),
        np.arange(400.0),
        n_steps=12,
        period=1,
        device=torch.device("cpu"),
    )
    encoding = fit_channel_encoding(values, np.array([False]), ["number"])
    representation = SeriesRepresentation.from_levels(1).to_channels(encoding)
    network = SeriesNetwork(
        representation, hidden_size=4, period=1, causal=False, generator=generator
    )
    channels = ChannelTensors(torch.tensor([0]), torch.zeros(1), n_variables=1)
    objective = AdversarialObjective(
        network, channels, 1.0, n_pretraining_steps=0, generator=generator
    )
    mask_sampler = MaskSampler(channels, torch.tensor([True]), generator)
    sample_batch = MaskedBatchSampler(data, 32, mask_sampler)
    critic_scores = []
    objective.critic.register_forward_hook(
        lambda module, inputs, output: critic_scores.append(output.detach())
    )
    optimizer = torch.optim.Adam(objective.critic.parameters(), 0.01)
    for _ in range(30):
        inputs, targets = sample_batch()
        optimizer.zero_grad()
        objective.compute_loss(objective(inputs), targets).backward()
        optimizer.step()
    fake, real = critic_scores[-1].chunk(2)
    assert (real > fake).float().mean() > 0.8

    def compute_width_gradient(adversarial_weight):
        objective.adversarial_weight = adversarial_weight
        packed = objective(inputs)
        (gradient,) = torch.autograd.grad(
            objective.compute_loss(packed, targets), packed
        )
        return PredictedQuantiles.from_packed(gradient).widths.sum()

    assert compute_width_gradient(10) > compute_width_gradient(0)


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"ordered": False}])
def test_adversarial_training_preserves_score(options):
    truth = make_random_walks(40)
    incomplete = np.where(
        np.random.default_rng(0).random(truth.shape) < 0.2, np.nan, truth
    )
    default, adversarial = (
        GRUIImputer(adversarial_weight=weight, **FAST_PARAMS | options).fit(incomplete)
        for weight in (0, 1)
    )
    assert default.weights_.keys() == adversarial.weights_.keys()
    assert adversarial.score(incomplete) == pytest.approx(
        default.score(incomplete), rel=0.1
    )


def test_display_sorts_times_and_escapes_names():
    table = pd.DataFrame(make_random_walks(1)[0], columns=["$a_{$", "b"])
    table.iloc[5:9, 0] = np.nan
    table["time"] = pd.date_range("2024", periods=24, freq="h")
    imputer = GRUIImputer(time_column="time", **FAST_PARAMS).fit(table)
    display = ImputationDisplay.from_estimator(imputer, table[::-1])
    display.figure_.canvas.draw()
    assert_array_equal(display.times_, table["time"])
    assert_allclose(display.filled_, imputer.transform(table)[:, :1])
    assert_array_equal((display.upper_ > display.lower_)[:, 0], table["$a_{$"].isna())
    assert (
        len(ImputationDisplay.from_estimator(imputer, table, variables=[1, 0]).axes_)
        == 2
    )
    with pytest.raises(ValueError, match="other than the keys"):
        ImputationDisplay.from_estimator(imputer, table, variables=["time"])


def test_display_requires_single_series(imputer):
    with pytest.raises(ValueError, match="several series"):
        ImputationDisplay.from_estimator(imputer, make_random_walks(2))
    single_series = pd.DataFrame({"id": "a", "level": np.arange(300.0)})
    imputer = GRUIImputer(id_column="id", **FAST_PARAMS).fit(single_series)
    assert (
        len(
            ImputationDisplay.from_estimator(
                imputer, single_series, variables="level"
            ).axes_
        )
        == 1
    )


def make_patient_visits(constant, n_patients=300, n_visits=6):
    """Return visits whose lab value depends on age, and the mask of missing ages."""
    rng = np.random.default_rng(0)
    age = rng.normal(50, 10, n_patients)
    is_missing = np.repeat(rng.random(n_patients) < 0.4, n_visits)
    level = 0.08 * (age - 50) + rng.normal(0, 0.6, n_patients)
    table = pd.DataFrame(
        {
            "id": np.repeat(np.arange(n_patients), n_visits),
            "age": np.repeat(age, n_visits)
            + (not constant) * rng.normal(size=n_patients * n_visits),
            "lab": np.repeat(level, n_visits)
            + rng.normal(0, 0.3, n_patients * n_visits),
        }
    )
    return table, is_missing


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.slow
def test_absent_variable_is_sampled_from_other_variables(constant):
    table, is_missing = make_patient_visits(constant)
    incomplete = table.assign(age=table["age"].mask(is_missing))
    truth = table["age"][is_missing]
    imputer = GRUIImputer(id_column="id", hidden_size=8, random_state=0).fit(incomplete)
    draws = imputer.sample(incomplete, 200)[:, is_missing, 0]
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    assert 0.75 < np.mean((lower <= truth) & (truth <= upper)) < 0.98
    # The marginal mean has error 8, and the true model 4.9.
    assert np.abs(imputer.transform(incomplete)[is_missing, 0] - truth).mean() < 6.5
    within_deviation = draws.reshape(200, -1, 6).std(axis=2).mean()
    assert within_deviation < (1e-9 if constant else 3.5)


def test_draws_include_parameter_uncertainty():
    """The mean of the draws has the standard error of the few observed values."""
    column = np.random.default_rng(0).normal(size=(1000, 1))
    column[50:] = np.nan
    means = (
        GRUIImputer(ordered=False, **FAST_PARAMS)
        .fit(column)
        .sample(column, 200)
        .mean(axis=(1, 2))
    )
    assert 0.6 < means.std() / 50**-0.5 < 1.8


def test_display_notes_omitted_variables_and_labels_levels():
    table = pd.DataFrame(np.tile(make_random_walks(1)[0], 4)).add_prefix("x")
    table.insert(0, "wind", ["$calm$", "NW"] * 12)
    table.iloc[5:9] = np.nan
    imputer = GRUIImputer(ordered=True, **FAST_PARAMS).fit(table)
    first_axes = ImputationDisplay.from_estimator(imputer, table).axes_[0]
    assert first_axes.get_title("right").startswith("3 more")
    assert "NW" in [label.get_text() for label in first_axes.get_yticklabels()]


@pytest.mark.parametrize("causal", [False, True])
def test_outage_scale_applies_only_in_runs_of_empty_rows(causal):
    walks = make_random_walks(20)
    imputer = GRUIImputer(causal=causal, **FAST_PARAMS).fit(walks)
    incomplete = walks[:1].copy()
    incomplete[0, [3, 10, 11, 12]] = np.nan
    incomplete[0, 17:20, 0] = np.nan
    draws = imputer.sample(incomplete, 5)
    imputer = copy.copy(imputer)
    imputer.outage_scale_ *= 2
    changed = imputer.sample(incomplete, 5) != draws
    changed_rows = np.flatnonzero(changed.any(axis=(0, 1, 3)))
    assert changed_rows.tolist() == [10, 11, 12][causal:]
