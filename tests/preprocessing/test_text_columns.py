"""Text columns: which are detected, their components, and the models that use them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skdigest import (
    FlowGMMClassifier,
    NeuralClassifier,
    NewSampClassifier,
    TableEncoder,
)
from tests.text_data import (
    NEUTRAL_WORDS,
    list_tokens,
    make_chinese_reviews,
    make_job_titles,
    make_reviews,
)


def test_components_match_exact_decomposition_of_tfidf():
    X, _ = make_reviews()
    encoder = TableEncoder(encoding="ordinal", text_features=["review"]).fit(X)
    vectorizer = TfidfVectorizer(analyzer=list_tokens, min_df=5, binary=True)
    tfidf = vectorizer.fit_transform(X["review"]).toarray()
    projection = encoder.text_projections_[0]
    assert projection["vocabulary"] == vectorizer.get_feature_names_out().tolist()
    components = encoder.transform(X)[:, 2:]
    assert_allclose(components, tfidf @ projection["loadings"], atol=1e-6)
    singular_values = np.linalg.svd(tfidf, compute_uv=False)
    assert_allclose(np.linalg.norm(components, axis=0), singular_values[:64], rtol=0.03)


@pytest.mark.parametrize(
    "make_table", [make_reviews, make_job_titles, make_chinese_reviews]
)
def test_components_predict_held_out_labels(make_table):
    X, y = make_table()
    model = make_pipeline(TableEncoder(), LogisticRegression())
    assert model.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9


@pytest.mark.parametrize(
    "estimator_class", [FlowGMMClassifier, NeuralClassifier, NewSampClassifier]
)
def test_estimators_use_text_by_default(estimator_class):
    X, y = make_reviews()
    X = X[["review"]]
    model = estimator_class(random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.85
    assert model.column_table()["used"].tolist() == [True]


def test_flow_returns_text_as_missing_and_names_its_components():
    X, y = make_reviews(150)
    model = FlowGMMClassifier(random_state=0).fit(X, y)
    names = model.get_feature_names_out()
    assert len(names) == model.transform(X).shape[1]
    assert names[1] == "latent review (text 1)"
    restored = model.inverse_transform(model.transform(X))
    assert list(restored) == list(X)
    assert restored["review"].isna().all()
    assert_allclose(restored["amount"], X["amount"], atol=1e-5)
    assert model.sample(3)[0].shape == (3, 2)


@pytest.mark.parametrize("text_features", [None, []])
def test_text_can_be_turned_off(text_features):
    X, _ = make_reviews()
    encoder = TableEncoder(text_features=text_features).fit(X)
    assert encoder.get_feature_names_out().tolist() == ["amount"]
    assert encoder.column_table()["read_as"][0] == "left out"


def test_ordinal_encoding_has_one_output_per_column_by_default():
    X, _ = make_reviews()
    assert TableEncoder(encoding="ordinal").fit_transform(X).shape == X.shape


def test_identifiers_and_codes_are_not_text():
    rng = np.random.default_rng(0)
    names = [f"{a}{b}{c}ton" for a in "BDKMT" for b in "aeiou" for c in "lnrs"]
    X = pd.DataFrame(
        {
            "amount": rng.normal(size=600),
            "mail": [f"{a}.{b}@example.org" for a, b in rng.choice(names, (600, 2))],
            "person": [f"{a} {b}" for a, b in rng.choice(names, (600, 2))],
            "product": [f"SKU-{i}" for i in rng.integers(0, 300, 600)],
            "template": [f"order number {i} was sent" for i in range(600)],
        }
    )
    encoder = TableEncoder().fit(X)
    assert encoder.text_projections_ == {}
    assert encoder.column_table()["used"].tolist() == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("template", "is_text"),
    [
        ("{0} {1} {2}", False),
        ("{0}, Dr. {1} {2}", False),
        ("{0} {1} {2} <{0}@example.org>", False),
        ("{3} {0} Street, {1}, NY {4}", False),
        ("+44 20 {3} {4}", False),
        ("DE44 5001 {3} {4} 31", False),
        ("{0} met {1} in {2}", True),
        ("{0} {1} {2} Is The Title Of This Article", True),
    ],
)
def test_names_addresses_and_grouped_digits_are_not_text(template, is_text):
    rng = np.random.default_rng(0)
    names = rng.choice([word.title() + "ton" for word in NEUTRAL_WORDS], (400, 3))
    numbers = rng.integers(1000, 9999, (400, 2))
    cells = [template.format(*a, *b) for a, b in zip(names, numbers, strict=True)]
    X = pd.DataFrame({"cell": cells, "amount": rng.normal(size=400)})
    encoder = TableEncoder().fit(X)
    assert encoder.column_table()["used"].tolist() == [is_text, True]
    assert (b"balton" in pickle.dumps(encoder).lower()) == is_text


def test_upper_case_sentences_are_text():
    X, _ = make_reviews()
    X["review"] = [" ".join(text.upper().split()[:5]) for text in X["review"]]
    assert TableEncoder().fit(X).text_projections_


@pytest.mark.parametrize("make_table", [make_reviews, make_job_titles])
def test_word_is_stored_only_if_five_rows_have_it(make_table):
    X, _ = make_table()
    X.iloc[:4, 0] = "zzqx zzqx zzqx"
    X.iloc[4:9, 0] = "wwvy"
    stored = pickle.dumps(TableEncoder().fit(X))
    assert b"zzq" not in stored
    assert b"wwvy" in stored


def test_rows_without_weight_do_not_enter_the_vocabulary():
    X, y = make_reviews()
    X.loc[:9, "review"] += " zzqx"
    model = NewSampClassifier().fit(X, y, sample_weight=np.arange(len(y)) >= 6)
    assert b"zzqx" not in pickle.dumps(model)


def test_rows_are_independent_of_batch_and_library():
    X, _ = make_reviews()
    X.loc[::10, "review"] = None
    encoder = TableEncoder().fit(X)
    expected = encoder.transform(X)
    assert np.isfinite(expected).all()
    for row in (0, 1):
        assert_array_equal(encoder.transform(X[row : row + 1]), expected[row : row + 1])
    assert encoder.transform(X[:0]).shape == (0, expected.shape[1])
    assert_array_equal(TableEncoder().fit_transform(pl.from_pandas(X)), expected)
    for marker in ("", " ", "N/A"):
        assert_array_equal(encoder.transform(X.fillna(marker)), expected)
    assert_array_equal(
        encoder.transform(X.assign(review=X.review.str.upper())), expected
    )


def test_repeating_a_text_does_not_move_it_far():
    X, _ = make_reviews()
    encoder = TableEncoder().fit(X)
    repeated = X[:1].assign(review=(X.review[0] + " ") * 20_000)
    assert_allclose(encoder.transform(repeated), encoder.transform(X[:1]), atol=1)


def test_encoder_with_text_loads_with_skops():
    X, _ = make_reviews()
    encoder = TableEncoder().fit(X)
    saved = skops.io.dumps(encoder)
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert untrusted == ["skdigest.preprocessing.table_encoder.TableEncoder"]
    loaded = skops.io.loads(saved, trusted=untrusted)
    assert_array_equal(loaded.transform(X), encoder.transform(X))


def test_invalid_text_columns_are_named():
    X, _ = make_reviews()
    with pytest.raises(ValueError, match="'review' is in both"):
        TableEncoder(text_features=["review"], categorical_features=[0]).fit(X)
    with pytest.raises(ValueError, match="text_features names 'body'"):
        TableEncoder(text_features=["body"]).fit(X)
    with pytest.raises(ValueError, match="'amount' is read as text"):
        TableEncoder(text_features=["amount"]).fit(X)
    with pytest.raises(ValueError, match="'review' is read as text"):
        TableEncoder().fit(X).transform(X.assign(review=X.amount))


def test_error_shows_a_number_without_its_numpy_type():
    with pytest.raises(ValueError, match=r"values such as 0\.5\. Convert"):
        TableEncoder(text_features=[0]).fit(np.array([[0.5], [1.5], [2.5]]))
