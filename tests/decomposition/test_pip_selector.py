import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA

from skdigest.decomposition import PIPDimensionSelector, PIPLossDisplay, pip_loss
from skdigest.decomposition._pip.loss import compute_squared_losses


def make_low_rank_matrix(n_rows, n_columns, singular_values, seed=0):
    """Return a centred signal with these singular values, and a noisy copy."""
    rng = np.random.default_rng(seed)
    left = rng.normal(size=(n_rows, len(singular_values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.normal(size=(n_columns, len(singular_values))))[0]
    signal = left * singular_values @ right.T
    return signal, signal + rng.normal(size=signal.shape)


# The seed is fixed: a square matrix gets spurious components for about 6% of seeds.
@pytest.mark.parametrize("rank", range(1, 9))
@pytest.mark.parametrize("shape", [(300, 40), (60, 200), (100, 100)])
def test_planted_rank_is_recovered_in_any_column_units(shape, rank):
    X = make_low_rank_matrix(*shape, np.linspace(80, 200, rank))[1]
    units = np.random.default_rng(0).lognormal(0, 3, shape[1])
    assert PIPDimensionSelector().fit(X * units).n_components_ == rank


@given(
    st.sampled_from([(300, 40), (60, 200), (100, 100)]),
    st.integers(1, 8),
    st.integers(0, 99),
)
def test_selected_rank_is_invariant_to_column_units(shape, rank, seed):
    X = make_low_rank_matrix(*shape, np.linspace(80, 200, rank), seed)[1]
    units = np.random.default_rng(seed).lognormal(0, 3, shape[1])
    n_components = PIPDimensionSelector().fit(X * units).n_components_
    assert n_components == PIPDimensionSelector().fit(X).n_components_ >= rank


def test_heteroscedastic_noise_adds_no_components():
    signal, X = make_low_rank_matrix(1000, 60, np.full(5, 400))
    noise = (X - signal) * np.random.default_rng(1).lognormal(0, 0.7, 60)
    assert PIPDimensionSelector().fit(signal + noise).n_components_ == 5


@pytest.mark.parametrize(("alpha", "excess"), [(0.25, 1.06), (0.5, 1.02), (1, 1.02)])
@pytest.mark.parametrize("shape", [(300, 100), (120, 300)])
def test_selected_dimension_nearly_minimizes_true_pip_loss(shape, alpha, excess):
    signal, X = make_low_rank_matrix(*shape, np.geomspace(150, 10, 20))
    model = PIPDimensionSelector(alpha=alpha, scale=False).fit(X)

    def compute_inner_products(matrix, k):
        U, s, _ = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
        return U[:, :k] * s[:k] ** (2 * alpha) @ U[:, :k].T

    expected = compute_inner_products(signal, 20)
    losses = [
        np.linalg.norm(expected - compute_inner_products(X, k)) for k in range(1, 30)
    ]
    assert losses[model.n_components_ - 1] < excess * min(losses)
    assert model.pip_loss_[model.n_components_ - 1] < 1.01 * model.pip_loss_.min()
    assert model.pip_loss_[0] == pytest.approx(losses[0], rel=0.1)


@pytest.mark.parametrize("shape", [(400, 50), (200, 200), (50, 400)])
def test_pure_noise_gives_noise_level_and_one_component(shape):
    X = 3 * np.random.default_rng(0).normal(size=shape)
    with pytest.warns(UserWarning, match="no factor that stands out"):
        model = PIPDimensionSelector(scale=False).fit(X)
    assert model.n_factors_ == 0
    assert model.noise_level_ == pytest.approx(3, rel=0.03)
    assert model.n_components_ == 1


def test_duplicate_columns_do_not_change_transform():
    X = make_low_rank_matrix(300, 30, [200, 150, 100])[1]
    with_duplicates = PIPDimensionSelector().fit_transform(
        np.hstack([X, 5 - 2 * X[:, :10]])
    )
    assert_allclose(with_duplicates, PIPDimensionSelector().fit_transform(X), atol=1e-8)


def test_noise_free_matrix_gives_exact_rank():
    assert (
        PIPDimensionSelector()
        .fit(make_low_rank_matrix(100, 20, [1, 5, 9])[0])
        .n_components_
        == 3
    )


@pytest.mark.parametrize("shape", [(200, 20), (30, 80)])
def test_unscaled_fit_equals_pca(shape):
    X = make_low_rank_matrix(*shape, [200, 150, 100])[1] + 5
    model = PIPDimensionSelector(scale=False).fit(X)
    pca = PCA(model.n_components_, svd_solver="full").fit(X)
    assert_allclose(model.transform(X), pca.transform(X), atol=1e-8)
    assert_allclose(model.explained_variance_, pca.explained_variance_)
    if shape[0] > shape[1]:  # else PCA averages the noise over too few directions
        assert model.score(X) == pytest.approx(pca.score(X))


def test_score_is_log_density_in_input_units():
    X = make_low_rank_matrix(200, 20, [200, 150])[1]
    in_metres, in_cm = (PIPDimensionSelector().fit(Z).score(Z) for Z in (X, 100 * X))
    assert in_metres - in_cm == pytest.approx(20 * np.log(100))


def test_constant_table_raises_value_error():
    with pytest.raises(ValueError, match="Every column of X is constant"):
        PIPDimensionSelector().fit(np.full((9, 2), 0.1))


def test_extreme_column_range_raises_value_error():
    with pytest.raises(ValueError, match=r"1e-140 and 1e140; got 2e\+150"):
        PIPDimensionSelector(scale=False).fit([[0, 1], [1e150, 3], [2e150, 2]])


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 5), st.integers(1, 5))
def test_pip_loss_equals_its_definition(seed, n_rows, first_width, second_width):
    rng = np.random.default_rng(seed)
    E1, E2 = (rng.normal(size=(n_rows, width)) for width in (first_width, second_width))
    assert pip_loss(E1, E2) == pytest.approx(np.linalg.norm(E1 @ E1.T - E2 @ E2.T))


@given(st.integers(0, 99), st.sampled_from([(9, 5), (5, 5), (5, 9)]), st.floats(0.1, 1))
def test_squared_losses_equal_brute_force(seed, shape, alpha):
    signal = np.array([9.0, 5, 2, 0, 0])
    clean = np.eye(shape[0], 5) * signal
    noisy = clean @ np.eye(5, shape[1]) + np.random.default_rng(seed).normal(size=shape)
    U, s, _ = np.linalg.svd(noisy, full_matrices=False)
    expected = [pip_loss(clean**alpha, (U * s**alpha)[:, :k]) for k in range(1, 6)]
    assert_allclose(
        np.sqrt(compute_squared_losses(signal, noisy, alpha)), expected, rtol=1e-6
    )


@pytest.mark.parametrize("shape", [(300, 60), (60, 200)])
def test_loss_curve_equals_mean_of_brute_force(shape):
    model = PIPDimensionSelector(noise_level=1).fit(
        make_low_rank_matrix(*shape, np.geomspace(150, 20, 10))[1]
    )
    rng = np.random.default_rng(1)
    clean = np.zeros(model.shape_)
    np.fill_diagonal(clean, model.spectrum_)
    draws = []
    for _ in range(10):
        U, s, _ = np.linalg.svd(
            clean + rng.normal(size=clean.shape), full_matrices=False
        )
        draws.append([pip_loss(clean**0.5, (U * s**0.5)[:, :k]) for k in range(1, 30)])
    assert_allclose(model.pip_loss_[:29], np.mean(draws, axis=0), rtol=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_rank_above_half_of_columns_is_recovered(seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(2000, 30)) @ rng.normal(size=(30, 50))
    X = signal + rng.normal(size=signal.shape)
    assert PIPDimensionSelector(scale=False).fit(X).n_components_ == 30
    units = rng.lognormal(0, 3, 50)
    model = PIPDimensionSelector().fit(X * units)
    assert model.n_components_ == pytest.approx(30, abs=1)


def test_inverse_transform_denoises_in_input_units():
    signal, X = make_low_rank_matrix(500, 40, [300, 200])
    units = np.geomspace(1e-3, 1e3, 40)
    model = PIPDimensionSelector().fit(X * units + 7)
    restored = (model.inverse_transform(model.transform(X * units + 7)) - 7) / units
    assert np.std(restored - signal) < 0.3


@pytest.mark.parametrize("shape", [(600, 300), (1300, 1200)])
def test_sparse_block_counts_give_block_rank_and_pca_variances(shape):
    rng = np.random.default_rng(0)
    rows, columns = (np.arange(size) % 5 for size in shape)
    X = sparse.csr_array(rng.poisson(np.where(rows[:, None] == columns, 0.2, 0.01)))
    assert PIPDimensionSelector().fit(X).n_components_ == 4
    model = PIPDimensionSelector(scale=False).fit(X)
    pca = PCA(4, svd_solver="arpack").fit(X.astype(float))
    assert_allclose(model.explained_variance_, pca.explained_variance_, rtol=1e-4)
    assert_allclose(model.transform(X), model.transform(X.toarray()), atol=1e-9)


def test_display_range_contains_losses_within_tolerance():
    model = PIPDimensionSelector().fit(
        make_low_rank_matrix(300, 100, np.geomspace(150, 10, 40))[1]
    )
    display = PIPLossDisplay.from_estimator(model)
    low, high = display.range_
    relative = model.pip_loss_ / model.pip_loss_.min()
    assert relative[low - 1 : high].max() <= 1.05
    assert min(relative[low - 2], relative[high]) > 1.05
    assert_allclose(display.ax_.lines[0].get_ydata()[:high], model.pip_loss_[:high])


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_duplicate_rows_and_rounded_columns_add_no_components(seed, scale):
    model = PIPDimensionSelector(scale=scale)
    rng = np.random.default_rng(seed)
    wide = make_low_rank_matrix(200, 300, [400, 300, 200, 150], seed)[1]
    assert model.fit(wide[rng.integers(200, size=200)]).n_components_ == 4
    tall = make_low_rank_matrix(500, 30, [400, 300, 200, 150], seed)[1]
    assert model.fit(np.c_[tall, (2.54 * tall[:, :5]).round(2)]).n_components_ == 4
