"""The imputer uses a text column only if it is named."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skdigest import GRUIImputer
from tests.text_data import make_job_titles


@pytest.mark.slow
def test_named_text_improves_fills_and_passes_through():
    X, job = make_job_titles()
    X["title"] += [f" at office number {i}" for i in range(len(X))]
    salary = 10.0 * job + np.random.default_rng(0).normal(size=len(X))
    is_missing = np.arange(len(X)) % 5 == 0
    X["salary"] = np.where(is_missing, np.nan, salary)
    errors = []
    for text_features in (None, ["title"]):
        imputer = GRUIImputer(
            text_features=text_features, ordered=False, random_state=0
        )
        filled = imputer.set_output(transform="pandas").fit_transform(X)
        pd.testing.assert_series_equal(filled["title"], X["title"], check_dtype=False)
        assert (b"engineer" in pickle.dumps(imputer)) == bool(text_features)
        errors.append(np.abs(filled["salary"] - salary)[is_missing].mean())
    assert errors[1] < errors[0] / 2
    loaded = pickle.loads(pickle.dumps(imputer))
    assert_allclose(loaded.transform(X[:1])["salary"], filled["salary"][:1])
