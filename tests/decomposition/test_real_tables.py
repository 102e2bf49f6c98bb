"""The selector's rank and coordinates, on mixed, collinear and incomplete tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import multivariate_normal
from sklearn.decomposition import FactorAnalysis

from skdigest import PIPDimensionSelector
from skdigest.decomposition._pip.centered_matrix import CenteredMatrix


def make_rank_four_matrix(rng, n_rows=500, n_columns=30, noise=0.5):
    signal = rng.normal(size=(n_rows, 4)) @ rng.normal(size=(4, n_columns))
    return signal + noise * rng.normal(size=signal.shape)


def mask_cells(X, fraction, rng):
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def add_totals(X):
    return np.c_[X.sum(axis=1), X, X[:, :5] + X[:, 10:15]]


def bin_columns(X, replace):
    frame = pd.DataFrame(X).add_prefix("x")
    bins = frame.iloc[:, :5].apply(pd.qcut, q=3, labels=["low", "mid", "high"])
    return frame.assign(**bins.astype(str).add_suffix("" if replace else " bin"))


CORRUPTIONS = {
    "rounded copies": lambda X, rng: np.c_[X, (2.54 * X[:, :10]).round()],
    "totals": lambda X, rng: add_totals(X),
    "rounded totals": lambda X, rng: add_totals(X).round(1),
    "totals with missing values": lambda X, rng: mask_cells(
        add_totals(X)[:, 1:], 0.1, rng
    ),
    "totals in a wide table": lambda X, rng: add_totals(
        make_rank_four_matrix(rng, 100, 150)
    ),
    "logarithms and flags": lambda X, rng: np.c_[X, np.log(X[:, :3] + 20), X[:, 5] > 0],
    "binned copies": lambda X, rng: bin_columns(X, False),
    "binned columns": lambda X, rng: bin_columns(X, True),
    "one-hot sets": lambda X, rng: pd.get_dummies(
        bin_columns(X, True), drop_first=True
    ),
    "repeated rows": lambda X, rng: np.repeat(X[:100], 5, axis=0),
    "missing values": lambda X, rng: mask_cells(X, 0.4, rng),
    "sentinels": lambda X, rng: np.where(rng.random(X.shape) < 0.01, -999, X),
    "frequent duplicate rows": lambda X, rng: np.r_[X, np.repeat(X[:10], 50, axis=0)],
    "skipped questions": lambda X, rng: np.c_[
        X, np.where(np.eye(2).repeat(250, 0), rng.integers(2, size=(500, 2)), np.nan)
    ],
    "a missing block": lambda X, rng: np.where(
        (X[:, :1] > 0) & (np.arange(30) > 15), np.nan, X
    ),
    "many unrelated levels": lambda X, rng: pd.DataFrame(
        make_rank_four_matrix(rng, 2000, 14)
    ).join(
        pd.DataFrame(rng.integers(90, size=(2000, 2)), columns=[14, 15]).map(
            "c{}".format
        )
    ),
    "few columns without noise": lambda X, rng: make_rank_four_matrix(
        rng, 500, 10, 0.001
    ),
    "little noise": lambda X, rng: make_rank_four_matrix(rng, noise=0.01),
    "rounding as the only noise": lambda X, rng: make_rank_four_matrix(
        rng, noise=0
    ).round(1),
    "unequal rows": lambda X, rng: make_rank_four_matrix(
        rng, 200, 100, rng.lognormal(-0.5, 0.7, (200, 1))
    ),
    "counts": lambda X, rng: rng.poisson(
        rng.gamma(0.5, size=(300, 4))
        @ rng.gamma(0.5, size=(4, 100))
        * rng.lognormal(1, 0.7, (300, 1))
    ),
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_rank_is_recovered_from_corrupted_table(name):
    for rng in map(np.random.default_rng, range(3)):
        X = CORRUPTIONS[name](make_rank_four_matrix(rng), rng)
        assert PIPDimensionSelector().fit(X).n_components_ == 4


@given(st.integers(0, 20))
def test_totals_are_unused_in_any_column_order(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(36)
    is_part = np.isin(np.arange(36), range(1, 31))
    model = PIPDimensionSelector().fit(add_totals(make_rank_four_matrix(rng))[:, order])
    assert_array_equal(model.loading_table()["used"], is_part[order])


def make_questionnaire(seed):
    rng = np.random.default_rng(seed)
    loadings = np.kron(np.eye(3), np.ones(3)) * rng.uniform(0.5, 0.8, 9)
    noise = rng.normal(size=(500, 9)) * np.sqrt(1 - (loadings**2).sum(axis=0))
    return np.round(1.2 * (rng.normal(size=(500, 3)) @ loadings + noise)).clip(-2, 3)


def test_factors_with_three_items_are_detected():
    models = [
        PIPDimensionSelector().fit(make_questionnaire(seed)) for seed in range(20)
    ]
    assert sum(model.n_components_ == 3 for model in models) >= 19


def test_scale_matches_factor_analysis_noise():
    X = make_rank_four_matrix(np.random.default_rng(0), noise=np.geomspace(0.3, 2, 30))
    expected = FactorAnalysis(4, tol=1e-6, svd_method="lapack").fit(X).noise_variance_
    assert_allclose(PIPDimensionSelector().fit(X).scale_, expected**0.5, rtol=0.1)


def test_missing_values_do_not_shrink_the_coordinates():
    rng = np.random.default_rng(0)
    X = make_rank_four_matrix(rng)
    incomplete = mask_cells(X, 0.3, rng)
    model = PIPDimensionSelector().fit(incomplete)
    expected = model.transform(X)
    actual = model.transform(incomplete)
    slopes = (expected * actual).sum(axis=0) / (expected**2).sum(axis=0)
    assert_allclose(slopes, 1, atol=0.03)
    assert_allclose(model.explained_variance_, expected.var(axis=0), rtol=0.05)


def test_mostly_missing_column_is_reconstructed_without_shrinkage():
    X = make_rank_four_matrix(np.random.default_rng(0), 2000, 12)
    incomplete = X.copy()
    incomplete[:1800, 9] = np.nan
    model = PIPDimensionSelector().fit(incomplete)
    restored = model.inverse_transform(model.transform(incomplete))[:, 9]
    assert np.polyfit(restored, X[:, 9], 1)[0] == pytest.approx(1, abs=0.1)


def test_ordered_categories_are_encoded_as_ranks_in_column_order():
    frame = pd.DataFrame(make_rank_four_matrix(np.random.default_rng(0))).add_prefix(
        "x"
    )
    ranked = frame.assign(x0=pd.qcut(frame["x0"], 3, labels=list("cab")), x1=np.nan)
    model = PIPDimensionSelector().fit(ranked)
    assert model.loading_table()["column"].tolist() == list(frame)
    as_numbers = ranked.assign(x0=ranked["x0"].cat.codes)
    assert_allclose(model.transform(ranked), model.fit_transform(as_numbers))


def test_sparse_matrix_with_nan_equals_dense():
    rng = np.random.default_rng(0)
    X = mask_cells(make_rank_four_matrix(rng).clip(0), 0.1, rng)
    actual = PIPDimensionSelector().fit_transform(sparse.csr_array(X))
    assert_allclose(actual, PIPDimensionSelector().fit_transform(X))


def test_incomplete_rows_follow_the_fitted_gaussian():
    rng = np.random.default_rng(0)
    X = make_rank_four_matrix(rng, n_columns=12) * 3 + 1
    model = PIPDimensionSelector().fit(X)
    axes = model.components_
    covariance = axes.T * (model.explained_variance_ - model.residual_variance_) @ axes
    covariance += model.residual_variance_ * np.eye(12)
    covariance *= np.outer(model.scale_, model.scale_)
    for row in mask_cells(X[:5], 0.4, rng):
        observed = ~np.isnan(row)
        block = covariance[np.ix_(observed, observed)]
        centered = (row - model.mean_)[observed]
        expected = model.mean_ + covariance[:, observed] @ np.linalg.solve(
            block, centered
        )
        assert_allclose(model.transform([row]), model.transform([expected]))
        density = multivariate_normal(cov=block).logpdf(centered)
        assert model.score([row]) == pytest.approx(density)


def test_latent_classes_are_recovered_from_categorical_columns():
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=600)
    answers = np.where(
        rng.random((12, 600)) < 0.7,
        [rng.permutation(list("abcd"))[classes] for _ in range(12)],
        rng.choice(list("abcd"), (12, 600)),
    )
    Z = PIPDimensionSelector().fit_transform(pd.DataFrame(answers.T))
    centers = np.array([Z[classes == c].mean(axis=0) for c in range(4)])
    nearest = np.square(Z[:, None] - centers).sum(axis=2).argmin(axis=1)
    assert Z.shape[1] == 3
    assert np.mean(nearest == classes) > 0.98


def test_unseen_category_is_treated_as_missing():
    frame = bin_columns(make_rank_four_matrix(np.random.default_rng(0)), True)
    model = PIPDimensionSelector().fit(frame)
    unseen, missing = (model.transform(frame.assign(x0=v)) for v in ("new", None))
    assert_allclose(unseen, missing)


def test_document_length_adds_no_components():
    rng = np.random.default_rng(0)
    rates = rng.dirichlet([0.3] * 5, 700) @ rng.dirichlet([0.05] * 900, 5)
    counts = sparse.csr_array(rng.poisson(rates * rng.lognormal(3, 1, (700, 1))))
    assert PIPDimensionSelector().fit(counts).n_components_ == 5


def test_loading_table_has_correlations_by_column_name():
    frame = bin_columns(
        add_totals(make_rank_four_matrix(np.random.default_rng(0))), True
    )
    frame = frame.drop(columns=["x2", "x3", "x4"])  # three would form a scale
    model = PIPDimensionSelector().fit(frame)
    table = pd.DataFrame(model.loading_table()).set_index("column")
    columns = pd.get_dummies(frame, prefix_sep="=", dtype=float)
    for name, Z in zip(
        model.get_feature_names_out(), model.transform(frame).T, strict=True
    ):
        expected = columns.corrwith(pd.Series(Z))[table.index]
        assert_allclose(table[name], expected, atol=1e-8)


def test_varimax_recovers_questionnaire_scales():
    model = PIPDimensionSelector().fit(make_questionnaire(0))
    unrotated = model.loading_table()
    rotated = pd.DataFrame(model.loading_table(rotate=True))
    scales = rotated.filter(like="factor").to_numpy().argmax(axis=1).reshape(3, 3)
    assert sorted(scales.tolist()) == [[0] * 3, [1] * 3, [2] * 3]
    assert_allclose(rotated["explained"], unrotated["explained"])


@given(st.sampled_from([(30, 8), (8, 30)]), st.booleans(), st.integers(0, 99))
def test_centered_matrix_svd_equals_numpy_svd(shape, as_sparse, seed):
    rng = np.random.default_rng(seed)
    X = rng.random(shape)
    weights = rng.uniform(1, 3, shape[0])
    scale = rng.uniform(1, 3, shape[1])
    expected = weights[:, None] * (X - np.average(X, 0, weights**2)) / scale
    centered = CenteredMatrix(sparse.csr_array(X) if as_sparse else X, weights)
    values, axes = centered.compute_svd(scale, lambda _: 2)
    assert_allclose(values, np.linalg.svd(expected)[1][: len(values)], atol=1e-6)
    assert_allclose(np.linalg.norm(expected @ axes.T, axis=0), values[:2])
    assert_allclose(
        centered.compute_squared_row_norms(scale), np.square(expected).sum(axis=1)
    )
