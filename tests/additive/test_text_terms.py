"""GA2M's term of word scores."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from skdigest import GA2M, GA2MClassifier, GA2MRegressor
from skdigest.additive import ContributionDisplay, ShapeDisplay
from tests.text_data import (
    NEGATIVE_WORDS,
    NEUTRAL_WORDS,
    POSITIVE_WORDS,
    list_tokens,
    make_chinese_reviews,
    make_job_titles,
    make_reviews,
)


@pytest.fixture(scope="module")
def reviews():
    X, y = make_reviews(600)
    X.loc[::20, "review"] = None
    return X, y, GA2MClassifier(random_state=0).fit(X[:400], y[:400])


def test_contribution_is_the_normalized_sum_of_the_table(reviews):
    X, y, model = reviews
    assert model.score(X[400:], y[400:]) > 0.9
    table = model.term_table("review")
    scores = dict(zip(table["bin"], table["score"], strict=True))
    expected = []
    for text in X["review"]:
        tokens = list_tokens(text) if isinstance(text, str) else ["(missing)"]
        tokens = set(tokens) & set(scores)
        total = sum(scores[token] for token in tokens)
        expected.append(scores["(every row)"] + total / np.sqrt(len(tokens)))
    contributions = model.contributions(X)
    assert_allclose(contributions[:, 0], expected)
    assert_allclose(contributions.sum(axis=1) + model.intercept_, model.raw_score(X))
    assert_allclose(contributions[:400, 0].mean(), 0, atol=1e-6)
    assert_allclose(model.term_importances_[0], np.abs(contributions[:400, 0]).mean())
    assert set(table["bin"][1:9]) == {*POSITIVE_WORDS, *NEGATIVE_WORDS}
    assert table["weight"].min() >= 5


def test_rows_are_independent_of_their_batch(reviews):
    X, _, model = reviews
    scores = model.raw_score(X)
    for row in (0, 1):
        assert_array_equal(model.raw_score(X[row : row + 1]), scores[[row]])
    assert model.raw_score(X[:0]).shape == (0,)


@pytest.mark.parametrize("adverse", [0, 1])
def test_reasons_list_the_adverse_words(reviews, adverse):
    X, _, model = reviews
    reasons = pd.DataFrame(model.reasons(X[1:20], adverse=adverse))
    listings = reasons[reasons.feature == "review"]["words"]
    first_words = {listing.split(", ")[0] for listing in listings}
    assert first_words
    assert first_words <= set(POSITIVE_WORDS if adverse else NEGATIVE_WORDS)


def test_json_and_pickle_keep_the_term(reviews):
    X, _, model = reviews
    for loaded in (GA2M.from_json(model.to_json()), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.raw_score(X), model.raw_score(X))
        assert_array_equal(loaded.term_importances_, model.term_importances_)
    document = json.loads(model.to_json())
    document["features"][0]["categories"].append("further")
    with pytest.raises(ValueError, match="damaged"):
        GA2M.from_json(json.dumps(document))


@pytest.mark.parametrize("method", ["to_sql", "to_interpret", "scorecard", "points"])
def test_table_exports_name_the_text_column(reviews, method):
    X, _, model = reviews
    arguments = [X] if method == "points" else []
    with pytest.raises(ValueError, match=f"{method} cannot.*'review'"):
        getattr(model, method)(*arguments)
    assert getattr(model.drop_feature("review"), method)(*arguments) is not None


def test_edits_apply_to_the_term(reviews):
    X, y, model = reviews
    contributions = model.contributions(X)[:, 0]
    assert_allclose(
        model.scale_term("review", 2).contributions(X)[:, 0], 2 * contributions
    )
    negated = model.replace_term("review", -model.term_table("review")["score"])
    assert_allclose(negated.contributions(X)[:, 0], -contributions)
    dropped = model.drop_feature("review")
    assert_allclose(dropped.raw_score(X), model.raw_score(X) - contributions, atol=1e-9)
    assert b"refund" not in pickle.dumps(dropped)
    noisy_y = np.where(np.arange(len(y)) % 4, y, 1)[400:]
    probabilities = model.recalibrate(X[400:], noisy_y).predict_proba(X[400:])
    assert_allclose(probabilities[:, 1].mean(), noisy_y.mean(), atol=1e-5)


def test_plots_and_report_show_the_words(reviews):
    X, _, model = reviews
    (ax,) = ShapeDisplay.from_estimator(model, "review").axes_
    words = [label.get_text().split()[0] for label in ax.get_yticklabels()]
    assert set(words[:4]) == set(NEGATIVE_WORDS)
    assert set(words[-4:]) == set(POSITIVE_WORDS)
    row = X[:1].assign(review="awful bal refund")
    label = ContributionDisplay.from_estimator(model, row).labels_[0]
    assert {"awful", "refund"} <= set(label.removeprefix("review: ").split(", "))
    assert "<td>refund</td>" in model.to_html()


def test_markup_in_tokens_stays_text():
    X, y = make_job_titles()
    X["title"] = np.where(y == 0, "<b>$^$", "") + X["title"]
    model = GA2MClassifier(text_features=["title"], random_state=0).fit(X, y == 0)
    html = model.to_html()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_text_without_signal_is_not_stored():
    X, _ = make_reviews()
    model = GA2MRegressor(random_state=0).fit(X, X["amount"].abs())
    assert model.feature_importances_[0] == 0
    assert b"refund" not in pickle.dumps(model)
    assert "review" not in model.to_sql()
    assert_array_equal(GA2M.from_json(model.to_json()).predict(X), model.predict(X))


@pytest.mark.parametrize("make_table", [make_job_titles, make_chinese_reviews])
def test_table_of_text_alone_is_one_term(make_table):
    X, y = make_table()
    model = GA2MClassifier(random_state=0).fit(X[:300], y[:300])
    assert model.term_names_ == list(X)
    assert model.score(X[300:], y[300:]) > 0.93


def test_category_stays_one_if_its_spellings_mean_nothing():
    X, _ = make_job_titles()
    rng = np.random.default_rng(1)
    y = rng.normal(size=len(X))[pd.factorize(X["title"])[0]]
    model = GA2MRegressor(random_state=0).fit(X, y)
    assert model.column_table()["kind"][0] == "category"
    assert "title" in model.to_sql()


@pytest.mark.parametrize(
    "parameters",
    [
        {"loss": "squared_error"},
        {"loss": "squared_error", "link": "log"},
        {"loss": "huber", "link": "auto"},
        {"loss": "quantile"},
        {"loss": "poisson"},
        {"loss": "gamma"},
    ],
)
def test_each_loss_uses_text_with_unbiased_errors(parameters):
    X, sentiment = make_reviews(1600)
    noise = np.random.default_rng(1).normal(size=len(X))
    y = 10 + 4 * sentiment + X["amount"].to_numpy() + noise
    model = GA2MRegressor(random_state=0, **parameters).fit(X[:600], y[:600])
    assert r2_score(y[600:], model.predict(X[600:])) > 0.7
    assert_allclose(
        model.validation_["figures"]["RMSE"],
        model.compute_metrics(X[600:], y[600:])["figures"]["RMSE"],
        rtol=0.12,
    )
    lower, upper = model.predict_interval(X[600:]).T
    assert 0.85 < np.mean((lower <= y[600:]) & (y[600:] <= upper)) < 0.95


@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.parametrize("seed", [0, 1])
def test_link_is_selected_with_the_effect_of_the_text(link, seed):
    X, sentiment = make_reviews(500, seed)
    rng = np.random.default_rng(seed)
    X["amount"] = rng.uniform(0, 1, len(X))
    text_effect = 1 + 5 * sentiment
    amount_effect = np.exp(1.5 * X["amount"])
    y = text_effect * amount_effect if link == "log" else text_effect + amount_effect
    y += rng.normal(0, 0.1, len(X))
    assert GA2MRegressor(link="auto", random_state=0).fit(X, y).link_ == link


def test_log_link_predicts_the_mean_of_new_rows():
    rng = np.random.default_rng(1)
    words = [first + second for first in NEUTRAL_WORDS for second in "xyz"]
    is_urgent = rng.random(2000) < 0.4
    keywords = np.where(is_urgent, "urgent", "routine")
    rows = np.column_stack([rng.choice(words, (2000, 9)), keywords])
    notes = list(map(" ".join, rng.permuted(rows, axis=1)))
    X = pd.DataFrame({"note": notes, "amount": rng.normal(size=2000)})
    y = np.exp(2 * is_urgent + 0.7 * X["amount"]) * rng.gamma(20, 0.05, len(X))
    model = GA2MRegressor(link="log", random_state=0).fit(X[:700], y[:700])
    assert_allclose(model.predict(X[700:]).mean(), y[700:].mean(), rtol=0.08)


def test_free_text_is_not_a_key_of_a_summary():
    X, sentiment = make_reviews(600)
    rng = np.random.default_rng(1)
    X["views"] = rng.integers(20, 200, len(X))
    y = rng.poisson(0.2 * X["views"] * np.exp(sentiment))
    model = GA2MRegressor(
        loss="poisson", exposure_column="views", summarized=True, random_state=0
    ).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.85
    assert X["review"][0].encode() not in pickle.dumps(model)


def test_category_does_not_store_its_rare_sentences():
    X, _ = make_reviews(600)
    y = np.arange(600) % 2
    X.loc[100:, "review"] = np.where(y[100:], "too expensive", "moved away")
    X.loc[:3, "review"] = "please call zzqx at home"
    model = GA2MClassifier(random_state=0).fit(X, y)
    assert model.column_table()["kind"][0] == "category"
    assert model.score(X[100:], y[100:]) == 1
    assert b"zzqx" not in pickle.dumps(model)


def test_proxy_of_the_text_does_not_take_its_effect():
    X, sentiment = make_reviews(800)
    rng = np.random.default_rng(1)
    X["stars"] = sentiment + rng.normal(0, 0.5, len(X))
    y = 4 * sentiment + X["amount"] + rng.normal(0, 0.3, len(X))
    importances = GA2MRegressor(random_state=0).fit(X, y).feature_importances_
    assert importances[2] < 0.15 * importances[0]


@pytest.mark.parametrize("has_groups", [False, True])
def test_repeated_texts_do_not_leak_the_target(has_groups):
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    texts = [" ".join(rng.choice(NEUTRAL_WORDS, 12)) for _ in range(100)]
    X = pd.DataFrame({"note": np.array(texts)[groups], "amount": rng.normal(size=600)})
    if has_groups:
        X["note"] += " " + rng.choice(NEUTRAL_WORDS, 600)
    y = rng.normal(size=100)[groups]
    model = GA2MRegressor(text_features=["note"], random_state=0)
    model.fit(X, y, groups=groups if has_groups else None)
    assert model.feature_importances_[0] == 0


def test_zero_weights_equal_removed_rows_and_x_val_has_no_effect():
    X, y = make_reviews()
    weights = np.arange(len(y)) < 300
    expected = GA2MClassifier(random_state=0).fit(X[:300], y[:300]).raw_score(X)
    model = GA2MClassifier(random_state=0)
    model.fit(X, y, weights, X_val=X[300:], y_val=y[300:])
    assert_allclose(model.raw_score(X), expected)
    metrics = model.compute_metrics(X[300:], y[300:])
    assert model.validation_["figures"] == metrics["figures"]


def test_parameters_that_select_terms_apply_to_text():
    X, y = make_reviews()
    model = GA2MClassifier(text_features=None, random_state=0).fit(X, y)
    assert model.term_names_ == ["amount"]
    model = GA2MClassifier(max_terms=1, random_state=0).fit(X, y)
    assert model.term_names_ == ["review"]
    model = GA2MRegressor(required_terms=["review"], random_state=0)
    assert model.fit(X, X["amount"]).feature_importances_[0] > 0
    with pytest.raises(ValueError, match="'review' is text"):
        GA2MClassifier(interactions=[("review", "amount")]).fit(X, y)


def test_text_column_without_a_term_is_not_used(reviews):
    X, _, model = reviews
    assert model.column_table()["used"][0]
    noise = np.random.default_rng(0).random(len(X)) < 0.5
    noise_model = GA2MClassifier(random_state=0).fit(X, noise)
    for other_model in (noise_model, model.drop_feature("review")):
        table = other_model.column_table()
        assert not table["used"][0]
        assert table["read_as"][0] == "left out"
