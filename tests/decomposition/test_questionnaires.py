"""The selector on binary and ordinal items: factor counts, loadings and rotations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.polynomial import polyval
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import ndtri
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA, FactorAnalysis

from skdigest.decomposition import PIPDimensionSelector, ScreeDisplay
from skdigest.decomposition._pip.ordinal_items import OrdinalItems
from skdigest.decomposition._pip.rotation import rotate_promax
from skdigest.decomposition._pip.sentinels import fit_limits

AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
SKEWED_THRESHOLDS = [0.3, 0.9, 1.4, 2.0]


def make_latent_items(
    n_rows, n_factors=3, n_items=6, loading=0.7, correlation=0, seed=0
):
    """Return standard normal items; every second one is reversed."""
    rng = np.random.default_rng(seed)
    covariance = np.full((n_factors, n_factors), correlation, float)
    np.fill_diagonal(covariance, 1)
    factors = rng.multivariate_normal(np.zeros(n_factors), covariance, n_rows)
    signal = loading * factors.repeat(n_items, axis=1)
    items = signal + np.sqrt(1 - loading**2) * rng.normal(size=signal.shape)
    return items * (-1) ** np.arange(items.shape[1])


def make_binary_answers(items):
    return (items > np.resize(np.linspace(-1.5, 1.5, 5), items.shape[1])).astype(float)


def make_skewed_answers(items):
    return np.digitize(items, SKEWED_THRESHOLDS).astype(float)


def make_text_answers(answers):
    return pd.DataFrame(np.take(AGREEMENT, answers.astype(int))).add_prefix("q")


def add_minor_factors(items, seed=0):
    rng = np.random.default_rng(seed)
    loadings = 0.07 * rng.normal(size=(18, items.shape[1]))
    return items + rng.normal(size=(len(items), 18)) @ loadings


@pytest.mark.parametrize("n_rows", [500, 3000, 20_000])
@pytest.mark.parametrize("make_answers", [make_binary_answers, make_skewed_answers])
def test_factor_count_does_not_depend_on_row_count(make_answers, n_rows):
    items = make_latent_items(n_rows, n_factors=4, loading=0.8, correlation=0.3)
    answers = make_answers(add_minor_factors(items))
    assert PIPDimensionSelector().fit(answers).n_factors_ == 4


def test_correlated_binary_factors_are_found_in_few_rows():
    samples = [
        make_binary_answers(make_latent_items(300, correlation=0.4, seed=seed))
        for seed in range(10)
    ]
    counts = [PIPDimensionSelector().fit(answers).n_factors_ for answers in samples]
    assert counts.count(3) >= 7


@pytest.mark.parametrize("seed", range(3))
def test_minor_factors_do_not_hide_weak_continuous_factors(seed):
    items = make_latent_items(20_000, loading=0.55, correlation=0.4, seed=seed)
    assert PIPDimensionSelector().fit(add_minor_factors(items, seed)).n_factors_ == 3


VARIANTS = {
    "missing answers": lambda X, rng: np.where(rng.random(X.shape) < 0.2, np.nan, X),
    "a total": lambda X, rng: np.c_[X, X.sum(axis=1)],
    "an age": lambda X, rng: np.c_[X, rng.integers(18, 90, len(X))],
    "resampled rows": lambda X, rng: X[rng.integers(400, size=2000)],
    "standardised": lambda X, rng: (X - X.mean(axis=0)) / X.std(axis=0),
    "rare answers, sparse": lambda X, rng: sparse.csr_array(X[:, ::2] > 2),
    "yes and no": lambda X, rng: pd.DataFrame(np.where(X > 0, "yes", "no")),
    "own answers for each item": lambda X, rng: make_text_answers(X).apply(
        lambda column: column + " " + "abcdefghijklmnopqrstuvwx"[int(column.name[1:])]
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_skewed_items_give_planted_count_in_any_form(name):
    answers = make_skewed_answers(make_latent_items(2000, n_items=8, loading=0.8))
    X = VARIANTS[name](answers, np.random.default_rng(0))
    assert PIPDimensionSelector().fit(X).n_factors_ == 3


def test_negative_end_of_asymmetric_scale_is_not_missing():
    answers = np.round(1.2 * make_latent_items(500)).clip(-2, 3)
    lower_limits, _ = PIPDimensionSelector().fit(answers).limits_
    assert lower_limits.max() < -2


def test_low_counts_are_not_read_as_items():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, size=(300, 4)) @ rng.gamma(0.5, size=(4, 100))
    counts = rng.poisson(0.2 * rates * rng.lognormal(1, 0.7, (300, 1)))
    assert PIPDimensionSelector().fit(counts).n_factors_ == 4


@given(st.floats(-0.8, 0.8), st.integers(5, 95), st.integers(5, 95))
def test_hermite_series_equals_bivariate_normal_correlation(r, first, second):
    zero_counts = np.array([first, second])
    items = OrdinalItems.from_rows(1.0 * (np.arange(100)[:, None] >= zero_counts))
    fractions = zero_counts / 100
    both_zero = multivariate_normal(cov=[[1, r], [r, 1]]).cdf(ndtri(fractions))
    stds = np.sqrt(fractions * (1 - fractions))
    expected = (both_zero - fractions.prod()) / stds.prod()
    assert r * polyval(r, items.series[:, 0, 1]) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("make_answers", [make_binary_answers, make_skewed_answers])
def test_promax_recovers_latent_loadings_and_factor_correlations(make_answers):
    answers = make_answers(make_latent_items(20_000, correlation=0.4))
    model = PIPDimensionSelector().fit(answers)
    table = pd.DataFrame(model.loading_table(rotate="promax")).set_index("column")
    loadings = table.filter(like="factor").abs()
    pattern = np.sort(loadings[:18], axis=1)
    assert_allclose(pattern, np.tile([0, 0, 0.7], (18, 1)), atol=0.07)
    correlations = loadings.loc[["factor0", "factor1", "factor2"]]
    assert_allclose(correlations, 0.4 + 0.6 * np.eye(3), atol=0.06)
    assert_allclose(table["communality"][:18], 0.49, atol=0.07)
    assert table["used"].tolist() == [True] * 18 + [False] * 3


@given(st.integers(0, 99), st.integers(1, 5), st.integers(0, 2))
def test_promax_preserves_common_covariance(seed, n_factors, n_empty_factors):
    loadings = np.random.default_rng(seed).normal(size=(n_factors, 12))
    loadings = np.vstack([loadings, np.zeros((n_empty_factors, 12))])
    pattern, correlations = rotate_promax(loadings, np.ones(12, bool))
    assert_allclose(
        pattern.T @ correlations @ pattern, loadings.T @ loadings, atol=1e-8
    )
    assert_allclose(np.diag(correlations), 1)


def test_invalid_rotation_raises_value_error():
    model = PIPDimensionSelector().fit(make_latent_items(200))
    with pytest.raises(ValueError, match="rotate"):
        model.loading_table(rotate="oblimin")


def test_communalities_match_factor_analysis():
    X = make_latent_items(3000, correlation=0.3)
    X += np.linspace(0, 1, 18) * np.random.default_rng(1).normal(size=X.shape)
    noise = FactorAnalysis(3, tol=1e-6).fit(X).noise_variance_
    actual = PIPDimensionSelector().fit(X).communalities_
    assert_allclose(actual, 1 - noise / X.var(axis=0), atol=0.02)


@pytest.mark.parametrize("n_rows", [200, 2000])
def test_text_answers_equal_their_ranks(n_rows):
    answers = make_skewed_answers(make_latent_items(n_rows, loading=0.8) + 0.5)
    text = make_text_answers(answers)
    model = PIPDimensionSelector().fit(text)
    assert model.answer_scales_ == dict.fromkeys(range(18), AGREEMENT)
    assert model.loading_table()["column"].tolist() == list(text)
    expected = PIPDimensionSelector().fit_transform(answers)
    assert_allclose(model.transform(text), expected, atol=1e-8)
    unseen = model.transform(text.assign(q0="No idea"))
    assert_allclose(unseen, model.transform(text.assign(q0=None)))


@pytest.mark.parametrize("index", [np.s_[:200], np.s_[:, :2], np.s_[:30, 2:3]])
def test_case_spacing_and_unicode_form_of_answers_are_ignored(index):
    text = make_text_answers(make_skewed_answers(make_latent_items(600) + 0.5))
    expected = PIPDimensionSelector().fit_transform(text)
    text.iloc[index] = text.iloc[index].map(
        lambda answer: answer.upper().replace("E", "\uff25") + " "
    )
    model = PIPDimensionSelector().fit(text)
    assert model.answer_scales_ == dict.fromkeys(range(18), AGREEMENT)
    assert_allclose(model.transform(text), expected, atol=1e-8)


@pytest.mark.parametrize("answer", ["Don't know", "Prefer not to say", "Agre"])
def test_non_responses_and_typos_equal_missing_values(answer):
    text = make_text_answers(make_skewed_answers(make_latent_items(600) + 0.5))
    rng = np.random.default_rng(0)
    mask = rng.random(text.shape) < rng.beta(0.3, 3, (600, 1))
    if answer == "Agre":
        mask = np.pad(np.ones((2, 1), bool), [(0, 598), (0, 17)])
    model = PIPDimensionSelector().fit(text.mask(mask, answer))
    assert model.answer_scales_ == dict.fromkeys(range(18), AGREEMENT)
    expected = PIPDimensionSelector().fit_transform(text.mask(mask))
    assert_allclose(model.transform(text.mask(mask, answer)), expected, atol=1e-8)


def test_yes_and_no_give_the_loadings_of_booleans():
    answers = make_binary_answers(make_latent_items(600))
    model = PIPDimensionSelector().fit(pd.DataFrame(np.where(answers, "Yes", "No")))
    expected = PIPDimensionSelector().fit(answers).factor_loadings_
    assert_allclose(model.factor_loadings_, expected, atol=1e-8)


@pytest.mark.parametrize("codes", [[9], [-1], [-9, -8], [98, 99], [-999, 7, 8]])
@pytest.mark.parametrize("make_answers", [make_binary_answers, make_skewed_answers])
def test_frequent_missing_value_codes_equal_missing_values(make_answers, codes):
    answers = make_answers(make_latent_items(600) + 0.5) + 1
    rng = np.random.default_rng(0)
    mask = rng.random(answers.shape) < 0.15
    mask[:, 0] = False
    coded = np.where(mask, rng.choice(codes, answers.shape), answers)
    with_nan = np.where(mask, np.nan, answers)
    model = PIPDimensionSelector().fit(coded)
    expected = PIPDimensionSelector().fit(with_nan)
    coded[0, 0] = codes[0]
    with_nan[0, 0] = np.nan
    assert_allclose(model.transform(coded), expected.transform(with_nan), atol=1e-8)


@pytest.mark.parametrize(
    "scale",
    [[-2, -1, 1, 2], [-1, 0, 1, 2], [0, 1, 3, 9], [0, 1, 2, 4], [6, 7, 8, 9], [1, 9]],
)
def test_scale_values_are_not_read_as_missing_value_codes(scale):
    thresholds = np.linspace(-1, 1, len(scale) + 1)[1:-1]
    answers = np.take(scale, np.digitize(make_latent_items(300), thresholds))
    assert_allclose(PIPDimensionSelector().fit(answers).mean_, answers.mean(axis=0))


def test_tails_of_counts_are_not_read_as_missing_value_codes():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, size=(300, 4)) @ rng.gamma(0.5, size=(4, 500))
    counts = rng.poisson(rates * rng.lognormal(0, 0.5, (300, 1))).astype(float)
    expected = [fit_limits(column[:, None])[:, 0] for column in counts.T]
    assert_allclose(fit_limits(counts).T, expected)


def test_unordered_answers_form_no_scale():
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=(1000, 1))
    codes = np.where(
        rng.random((1000, 6)) < 0.7, classes, rng.integers(4, size=(1000, 6))
    )
    model = PIPDimensionSelector().fit(make_text_answers(codes))
    assert model.answer_scales_ == {}
    assert model.n_factors_ == 3


@pytest.mark.parametrize("make_answers", [np.asarray, make_skewed_answers])
@pytest.mark.parametrize("is_in_training", [False, True])
def test_sentinel_in_transform_equals_missing_value(make_answers, is_in_training):
    X = make_answers(make_latent_items(500))
    is_sentinel = np.random.default_rng(0).random(X.shape) < 0.01
    with_sentinels = np.where(is_sentinel, -999, X)
    model = PIPDimensionSelector().fit(with_sentinels if is_in_training else X)
    with_nan = np.where(is_sentinel, np.nan, X)
    for actual in (with_sentinels, sparse.csr_array(with_sentinels)):
        assert_allclose(model.transform(actual), model.transform(with_nan))
    assert model.score(with_sentinels) == pytest.approx(model.score(with_nan))


@pytest.mark.parametrize("n_components", [1, 3, 7])
def test_n_components_changes_only_the_number_of_components(n_components):
    answers = make_skewed_answers(make_latent_items(1000))
    automatic = PIPDimensionSelector().fit(answers)
    model = PIPDimensionSelector(n_components).fit(answers)
    assert model.transform(answers).shape == (1000, n_components)
    assert model.n_factors_ == automatic.n_factors_ == 3
    assert_array_equal(model.scale_, automatic.scale_)
    overlap = model.components_ @ automatic.components_.T
    assert np.square(overlap).sum() == pytest.approx(min(n_components, 3))
    assert np.isfinite(model.loading_table(rotate="promax")["factor0"]).all()


def test_n_components_sets_the_size_of_word_vectors():
    rng = np.random.default_rng(0)
    topics = [["goal", "team", "match", "coach"], ["price", "bank", "market", "profit"]]
    documents = [" ".join(rng.choice(topic, 8)) for topic in topics * 50]
    assert PIPDimensionSelector(5).fit_transform(documents).shape == (100, 5)


def test_n_components_above_rank_raises_value_error():
    with pytest.raises(ValueError, match=r"at most 18.*got 19"):
        PIPDimensionSelector(19).fit(make_latent_items(200))


def test_explained_variance_ratio_equals_that_of_pca():
    X = make_latent_items(300) * np.geomspace(1, 5, 18)
    for scale in (False, True):
        model = PIPDimensionSelector(4, scale=scale).fit(X)
        expected = PCA(4).fit(X / model.scale_).explained_variance_ratio_
        assert_allclose(model.explained_variance_ratio_, expected)


@pytest.mark.parametrize("n_rows", [200, 5000])
@pytest.mark.parametrize(
    "make_answers",
    [
        np.asarray,
        make_binary_answers,
        lambda items: make_text_answers(make_skewed_answers(items)),
    ],
)
def test_pure_noise_has_no_factors(make_answers, n_rows):
    X = make_answers(make_latent_items(n_rows, loading=0))
    with pytest.warns(UserWarning, match="n_factors_=0"):
        model = PIPDimensionSelector().fit(X)
    assert (model.n_factors_, model.n_components_) == (0, 1)


def test_scree_display_shows_eigenvalues_of_scaled_covariance():
    X = make_latent_items(1000)
    model = PIPDimensionSelector().fit(X)
    display = ScreeDisplay.from_estimator(model)
    expected = np.linalg.eigvalsh(np.cov((X / model.scale_).T))[::-1]
    assert_allclose(display.eigenvalues_, expected)
    assert np.sum(display.eigenvalues_ > display.noise_bounds_) == 3
    assert_allclose(display.ax_.lines[0].get_ydata(), expected[:15])
