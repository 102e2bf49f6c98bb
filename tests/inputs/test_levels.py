"""Which variants of a category's name are merged."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skdigest import TableEncoder


def fit_encoder(counts, **parameters):
    X = pd.DataFrame({"c": np.repeat(list(counts), list(counts.values()))})
    return TableEncoder(**parameters).fit(X), X


@pytest.mark.parametrize("variant", ["paris", "Paris ", "PARIS", "Ｐaris"])  # noqa: RUF001
@pytest.mark.parametrize("count", [1, 10])
def test_rare_variant_joins_its_common_form(variant, count):
    encoder, _ = fit_encoder(
        {"Paris": 300, variant: count, "Rome": 200}, encoding="ordinal"
    )
    assert encoder.categories_ == [["Paris", "Rome"]]
    assert encoder.category_counts_[0].tolist() == [300 + count, 200]
    assert not encoder.transform(pd.DataFrame({"c": [variant, " pARIS"]})).any()


@pytest.mark.parametrize(
    "counts",
    [{"a": 300, "A": 40, "b": 9}, {"1.1": 300, "1.10": 1, "b": 9}, {"a": 3, "A": 3}],
)
def test_common_variants_and_different_numerals_are_not_merged(counts):
    assert set(fit_encoder(counts, encoding="ordinal")[0].categories_[0]) == set(counts)


@given(
    st.dictionaries(
        st.text("aA b", min_size=1, max_size=3).filter(str.strip),
        st.integers(1, 120),
        min_size=1,
    )
)
def test_stored_counts_equal_the_counts_of_the_training_codes(counts):
    encoder, X = fit_encoder(counts, encoding="ordinal", categorical_features=["c"])
    codes = encoder.transform(X).ravel().astype(int)
    assert_array_equal(np.bincount(codes), encoder.category_counts_[0])


def test_one_hot_encoder_stores_only_levels_with_an_indicator():
    encoder, X = fit_encoder({"a": 5, "b": 4, "c": 3, "d": 1}, max_categories=2)
    assert encoder.categories_ == [["a", "b"]]
    assert encoder.transform(X).sum(axis=0).tolist() == [5, 4, 4]
