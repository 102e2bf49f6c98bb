"""The compiled forward pass, against the torch network that training uses."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from skdigest.impute._core.inference import concatenate_blocks
from skdigest.impute._core.windows import WindowedSeries
from skdigest.impute._series.compiled_network import CompiledNetwork, SortedSeries
from skdigest.impute._series.dense_kernels import apply_layer, apply_silu
from skdigest.impute._series.network import SeriesNetwork
from skdigest.impute._series.predictor import cover_rows, predict_series_blocks
from skdigest.impute._series.representation import ChannelRepresentation

# A level, an angle and two differenced channels.
REPRESENTATION = ChannelRepresentation(
    full_turn=np.array([0, 5.0, 0, 0]),
    rate_magnitude=np.array([0, 0, 0.5, 2.0]),
    rate_mean=np.array([0, 0, 0.25, -0.5]),
    rate_deviation=np.array([1, 1, 0.5, 3.0]),
    drift_weight=np.array([0, 0, 0.5, 0.25]),
    min_window_mean=np.full(4, -np.inf),
    max_window_mean=np.full(4, np.inf),
)
PERIOD = 5


def make_random_network(causal, seed):
    generator = torch.Generator().manual_seed(seed)
    network = SeriesNetwork(REPRESENTATION, 6, PERIOD, causal, generator)
    rows = torch.randn(40, 4, generator=generator).cumsum(1)
    network.fit_regressions(rows, torch.arange(40), torch.arange(4))
    for tensor in (*network.parameters(), network.profile):
        tensor.data.normal_(0, 0.2, generator=generator)
    return network.double().requires_grad_(False)


@pytest.mark.parametrize("causal", [False, True])
@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 9))
def test_compiled_network_equals_torch_network(causal, seed, n_rows, n_steps):
    rng = np.random.default_rng(seed)
    network = make_random_network(causal, seed)
    series = np.sort(rng.integers(2, size=n_rows))
    times = rng.uniform(0, 3, n_rows).cumsum()
    values = rng.normal(0, 3, (n_rows, 4))
    values[rng.random(values.shape) < rng.random(4)] = np.nan
    values[-1, -1] = np.nan
    is_requested = np.isnan(values)
    stride = max(n_steps // 2 if causal else 3 * n_steps // 4, 1)
    compiled = CompiledNetwork(network, REPRESENTATION, n_steps, stride)
    blocks = predict_series_blocks(
        compiled, SortedSeries(values, series, times), is_requested
    )
    cells, packed = concatenate_blocks(blocks)

    data = WindowedSeries(
        values, series, times, n_steps=n_steps, period=PERIOD, device="cpu"
    )
    assert cells.tolist() == np.flatnonzero(is_requested).tolist()
    coverage = cover_rows(cells // 4, series, n_steps, stride, causal)
    expected = 0
    for starts, weights in (
        (coverage.earlier, 1 - coverage.weights),
        (coverage.later, coverage.weights),
    ):
        windows, _ = data.extract_windows(torch.tensor(starts))
        window_cells = cells + 4 * (np.arange(len(cells)) * n_steps - starts)
        output = network((windows, torch.tensor(window_cells)))
        expected = expected + weights[:, None] * output.numpy()
    assert_allclose(packed, expected, rtol=1e-4, atol=1e-4)


@given(st.integers(0, 999), st.integers(1, 7), st.integers(1, 11), st.integers(1, 40))
def test_layer_equals_matrix_product(seed, n_rows, n_inputs, n_outputs):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_inputs)).astype(np.float32)
    layer = rng.normal(size=(n_inputs + 1, n_outputs)).astype(np.float32)
    output = apply_layer(x, layer)
    assert_allclose(output, x @ layer[:-1] + layer[-1], atol=1e-5)
    assert apply_layer(x[-1:], layer).tolist() == output[-1:].tolist()


def test_silu_has_float32_precision():
    x = np.linspace(-40, 40, 1001, dtype=np.float32)[None]
    assert_allclose(apply_silu(x.copy()), x * expit(x), rtol=1e-6, atol=1e-6)
