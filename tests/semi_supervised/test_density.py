"""The density, the latent space and new rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris, make_moons

from skdigest.semi_supervised import FlowGMMClassifier, LatentDisplay
from skdigest.semi_supervised._gaussians import LatentGaussians

MOONS, Y = make_moons(400, noise=0.1, random_state=0)
FAST_PARAMS = {"max_iter": 60, "hidden_size": 16, "random_state": 0}


def make_mixed_frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": np.where(rng.random(400) < 0.2, np.nan, 50 * MOONS[:, 0] + 1000),
            "count": rng.poisson(2 + 20 * Y),
            "colour": pd.Categorical(
                np.where(rng.random(400) < 0.1 + 0.8 * Y, "red", "blue")
            ),
            "town": rng.choice(["Ayr", "Ely", None], 400),
            "member": rng.random(400) < 0.3,
            "since": pd.Timestamp("2020-01-01", tz="UTC")
            + pd.to_timedelta(rng.integers(0, 900, 400), "D"),
            "band": pd.cut(rng.random(400), [0, 0.5, 1]),
            "fee": np.float32(7),
        }
    )


def make_quadrature_grid(center, scale):
    """Return quadrature nodes that extend far into the tails, and their weights."""
    steps = np.linspace(-7, 7, 281)
    return center + scale * np.sinh(steps), scale * np.cosh(steps) * 0.05


@pytest.mark.slow
@pytest.mark.parametrize("means", ["learned", "fixed"])
def test_density_integrates_to_one_over_numbers_categories_and_missing_values(means):
    frame = make_mixed_frame()[["size", "colour"]].assign(depth=MOONS[:, 1] / 1000)
    is_exact = means == "fixed"  # no missing values, whose integral is an estimate
    if is_exact:
        frame["size"] = frame["size"].fillna(1020)
    model = FlowGMMClassifier(means=means, **FAST_PARAMS).fit(frame, Y)
    (sizes, size_widths) = make_quadrature_grid(1025, 20)
    (depths, depth_widths) = make_quadrature_grid(2e-4, 2e-4)
    grid = pd.MultiIndex.from_product(
        [[*sizes, np.nan], ["red", "blue"], depths], names=frame.columns
    ).to_frame(index=False)
    volumes = np.einsum(
        "i,j,k", np.append(size_widths, not is_exact), [1, 1], depth_widths
    ).ravel()
    masses = np.exp(model.score_samples(grid)) * volumes
    assert masses.sum() == pytest.approx(1, abs=0.005 if is_exact else 0.02)
    if not is_exact:
        assert masses[grid["size"].isna()].sum() == pytest.approx(0.2, abs=0.06)
        drawn = model.sample(20_000)[0]
        for event in ("colour == 'red' and depth > 0", "size > 1040 and depth < 0"):
            assert drawn.eval(event).mean() == pytest.approx(
                masses[grid.eval(event)].sum(), abs=0.02
            )


@given(st.integers(0, 999), st.integers(1, 5))
def test_latent_gaussians_match_scipy_and_autograd(seed, width):
    generator = torch.Generator().manual_seed(seed)
    gaussians = (
        LatentGaussians(3, width, True, generator.device).double().requires_grad_(False)
    )
    for parameter in gaussians.parameters():
        parameter.normal_(0, 0.5, generator=generator)
    z = torch.randn(4, width, generator=generator, dtype=torch.float64)
    pairs = zip(gaussians.means, gaussians.compute_covariances(), strict=True)
    expected = [multivariate_normal(*pair).logpdf(z) for pair in pairs]
    assert_allclose(gaussians(z).T, expected, rtol=1e-7)
    jacobian = torch.func.jacrev(lambda z: gaussians(z).sum(dim=0))(z)
    assert_allclose(gaussians.compute_gradients(z), jacobian, atol=1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_inverse_transform_inverts_transform(library):
    frame = make_mixed_frame()
    if library == "polars":
        frame = frame.drop(columns="band")
    else:
        frame["owner"] = pd.Series([True, False, None, True] * 100, dtype=object)
    table = pl.from_pandas(frame) if library == "polars" else frame
    model = FlowGMMClassifier(**FAST_PARAMS).fit(table, Y)
    restored = model.inverse_transform(model.transform(table))
    assert list(restored.dtypes) == list(table.dtypes)
    if library == "polars":
        restored = restored.to_pandas()
        frame = table.to_pandas()
    assert (restored.pop("since") - frame.pop("since")).abs().max() < pd.Timedelta(
        "1ms"
    )
    pd.testing.assert_frame_equal(restored, frame, check_categorical=False)


def test_sample_follows_class_conditional_distribution():
    frame = make_mixed_frame()
    names = np.array(["low", "high"])[Y]
    model = FlowGMMClassifier(random_state=0).fit(frame, names)
    rows, labels = model.sample(2000, "high")
    assert list(rows.dtypes) == list(frame.dtypes)
    assert set(labels) == {"high"}
    assert rows["count"].between(0, frame["count"].max()).all()
    assert rows["count"].mean() == pytest.approx(22, abs=2)
    assert (rows["colour"] == "red").mean() == pytest.approx(0.9, abs=0.07)
    assert rows["member"].mean() == pytest.approx(0.3, abs=0.1)
    assert rows["town"].isna().mean() == pytest.approx(1 / 3, abs=0.08)
    assert_array_equal(model.sample(2, ["low", "high"])[1], ["low", "high"])
    with pytest.raises(ValueError, match="the classes are"):
        model.sample(1, "middle")


def test_boundary_distance_reaches_decision_boundary():
    model = FlowGMMClassifier(means="fixed", **FAST_PARAMS).fit(MOONS, Y)
    normal = np.subtract(*model.means_) / np.linalg.norm(np.subtract(*model.means_))
    signed = model.boundary_distance(MOONS) * (2 * model.predict(MOONS) - 1)
    moved = model.inverse_transform(model.transform(MOONS) + signed[:, None] * normal)
    assert_allclose(model.predict_proba(moved), 0.5, atol=1e-6)


def test_latent_display_preserves_distances_between_means():
    X, y = load_iris(return_X_y=True)
    names = np.where(np.arange(150) % 10 == 0, np.array(["$a$", "_b", "c"])[y], None)
    model = FlowGMMClassifier(**FAST_PARAMS).fit(X, names)
    display = LatentDisplay.from_estimator(model, X, names)
    distances = [
        np.linalg.norm(m - m[0], axis=1) for m in (display.means_, model.means_)
    ]
    assert_allclose(*distances, rtol=1e-4)
    assert [len(c.get_offsets()) for c in display.ax_.collections[:2]] == [135, 15]
    assert [t.get_text() for t in display.ax_.get_legend().texts] == [
        r"\$a\$",
        "_b",
        "c",
    ]
    with pytest.raises(ValueError, match="2 numeric columns"):
        LatentDisplay.from_estimator(model.fit(X[:, :1], y), X[:, :1])


def test_density_sums_to_one_with_rare_categories():
    towns = np.r_[["Ayr"] * 380, [f"hamlet {i}" for i in range(20)]]
    frame = pd.DataFrame({"town": towns, "member": Y == 1})
    model = FlowGMMClassifier(**FAST_PARAMS).fit(frame, Y)
    grid = pd.MultiIndex.from_product([set(towns), [False, True]], names=frame.columns)
    assert np.exp(model.score_samples(grid.to_frame())).sum() == pytest.approx(1)
    assert model.inverse_transform(model.transform(frame))["town"].isna().sum() == 20


def test_score_samples_marginalizes_missing_number():
    model = FlowGMMClassifier(**FAST_PARAMS).fit(MOONS, Y)
    points, widths = make_quadrature_grid(0.2, 0.3)
    line = np.column_stack([np.full_like(points, 0.7), points])
    integral = np.exp(model.score_samples(line)) @ widths
    assert np.exp(model.score_samples([[0.7, np.nan]])) == pytest.approx(integral, 0.2)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_sample_respects_resolution_and_dtype(library):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "pixel": rng.integers(0, 256, 400).astype(np.uint8),
            "price": rng.choice([4.99, 9.99, 24.5], 400),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 99, 400), "D"),
        }
    )
    table = pl.from_pandas(frame) if library == "polars" else frame
    model = FlowGMMClassifier(**FAST_PARAMS).fit(table, Y)
    drawn = model.sample(300)[0]
    assert set(drawn["price"]) == {4.99, 9.99, 24.5}
    assert {day.hour for day in drawn["day"]} == {0}
    assert set(
        model.inverse_transform(np.pad([[9], [-9]], [(0, 0), (0, 9)]))["pixel"]
    ) == {0, 255}
