import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer

from skdigest import Vocabulary

TEXTS = st.lists(st.text("abAB1 ,.-\n", max_size=30), max_size=8)


@given(TEXTS, TEXTS)
def test_counts_equal_count_vectorizers(training, new):
    training = [*training, "a"]
    new = [*new, "b"]
    ours = Vocabulary().fit(training)
    peer = CountVectorizer(token_pattern=r"\w+").fit(training)
    assert set(ours.vocabulary_) == set(peer.vocabulary_)
    order = [peer.vocabulary_[word] for word in ours.vocabulary_]
    assert_array_equal(
        ours.transform(new).toarray(), peer.transform(new)[:, order].toarray()
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Caf\u00e9 cafe\u0301!", {"café"}),
        ("Привет, мир", {"привет", "мир"}),
        ("हिन्दी भाषा।", {"हिन्दी", "भाषा"}),
        ("我爱GPU。", {"我", "爱", "gpu"}),
    ],
)
def test_words_of_any_script(text, words):
    assert set(Vocabulary().fit([text]).vocabulary_) == words


def test_rare_words_and_stop_words_are_left_out():
    documents = ["The cat, the dog, the cat", "a dog and a cat"]
    vocabulary = Vocabulary(min_count=2, max_words=2, stop_words=["THE"]).fit(documents)
    assert vocabulary.get_feature_names_out().tolist() == ["cat", "a"]
    assert vocabulary.counts_.tolist() == [3, 2]


@pytest.mark.parametrize(
    "container", [list, pd.Series, pl.Series, lambda d: np.array(d, object)]
)
def test_a_missing_document_is_empty(container):
    counts = Vocabulary().fit_transform(container(["a b", None, "b"]))
    assert counts.toarray().tolist() == [[1, 1], [0, 0], [1, 0]]


def test_token_lists_are_not_split_again():
    assert list(Vocabulary().fit([["New York", "c++"]]).vocabulary_) == [
        "c++",
        "new york",
    ]
    by_bars = Vocabulary(tokenizer=lambda text: text.split("|"))
    assert list(by_bars.fit(["New York|c++"]).vocabulary_) == ["c++", "new york"]


def test_stop_words_are_tokenized_like_documents():
    vocabulary = Vocabulary(stop_words=["don't", "我们"]).fit(
        ["don't co\u00adoperate 我们"]
    )
    assert list(vocabulary.vocabulary_) == ["cooperate"]


def test_documents_wrapped_in_lists_raise():
    with pytest.raises(ValueError, match="not lists of one string"):
        Vocabulary().fit([["hello world"], ["bye world"]])
