"""Input containers and validation of the estimators that accept documents."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer

from skdigest._base.arrays import to_dense
from tests.estimators import (
    TEXT_ONLY,
    compute_output,
    make_documents,
    make_tiny_estimator,
)

pytestmark = pytest.mark.parametrize(
    "name", [*sorted(TEXT_ONLY), "PIPDimensionSelector"]
)
TEXTS = make_documents()[0]
CONVERTERS = {
    "tuple": tuple,
    "generator": lambda texts: (text for text in texts),
    "array": np.array,
    "words": lambda texts: [text.split() for text in texts],
    "uppercase": lambda texts: [text.upper().replace(" ", ",\n") for text in texts],
    "pandas": lambda texts: pd.Series(texts, index=np.arange(len(texts))[::-1]),
    "categorical": lambda texts: pd.Series(texts, dtype="category"),
    "one column": lambda texts: pd.DataFrame({"text": texts}),
    "polars": pl.Series,
    "polars words": lambda texts: pl.Series(texts).str.split(" "),
    "polars frame": lambda texts: pl.DataFrame({"text": texts}),
}


@pytest.mark.parametrize("container", CONVERTERS)
def test_output_is_independent_of_document_container(name, container):
    actual = to_dense(
        make_tiny_estimator(name).fit_transform(CONVERTERS[container](TEXTS))
    )
    assert_array_equal(
        actual, compute_output(make_tiny_estimator(name).fit(TEXTS), TEXTS)
    )


def test_documents_are_independent_and_may_be_empty(name):
    model = make_tiny_estimator(name).fit(TEXTS)
    assert_allclose(
        compute_output(model, TEXTS[3:4]), compute_output(model, TEXTS)[3:4]
    )
    assert not compute_output(model, ["", None]).any()


def test_text_column_works_in_column_transformer(name):
    frame = pd.DataFrame({"text": TEXTS, "size": 1.0})
    transformer = make_column_transformer(
        (make_tiny_estimator(name), "text"), remainder="passthrough"
    )
    assert transformer.fit_transform(frame).shape == (
        len(TEXTS),
        len(transformer.get_feature_names_out()),
    )


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("one string", "Put a single document in a list"),
        (["text", b"bytes"], "Decode bytes"),
        (["text", ["words"]], "mixes strings"),
        (["", " ?"], "vocabulary is empty"),
    ],
)
def test_invalid_documents_raise_value_error(name, X, message):
    with pytest.raises(ValueError, match=message):
        make_tiny_estimator(name).fit(X)
