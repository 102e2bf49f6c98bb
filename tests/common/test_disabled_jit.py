"""With NUMBA_DISABLE_JIT, kernels run as Python, or the error names the variable."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdigest import GA2M, PIPDimensionSelector
from tests.estimators import (
    TINY_WARNINGS,
    make_documents,
    make_small_data,
    make_tiny_estimator,
)

pytestmark = pytest.mark.filterwarnings(*TINY_WARNINGS)

PROGRAM = """
import pickle, sys

results = []
for method, arguments in pickle.load(sys.stdin.buffer):
    try:
        results.append(method(*arguments))
    except RuntimeError as error:
        results.append(error)
pickle.dump(results, sys.stdout.buffer)
"""


def call_without_jit(calls):
    """Return each call's result or RuntimeError, from a process without the JIT."""
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        input=pickle.dumps(calls),
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        cwd=Path(__file__).parents[2],
        timeout=300,
    )
    return pickle.loads(output)


def test_ga2m_predicts_and_its_fit_names_the_variable():
    X, y = make_small_data(make_tiny_estimator("GA2MRegressor"))
    y = y + X[:, 1] * X[:, 2]
    X[::9, 1] = np.nan
    model = make_tiny_estimator("GA2MRegressor").fit(X, y)
    predictions, *errors = call_without_jit(
        [
            (model.predict, [X]),
            (model.fit, [X, y]),
            (GA2M().fit, [X, y > 0]),
            (GA2M().fit, [X, np.array(["a", "b", "c"] * 40)]),
        ]
    )
    assert_allclose(predictions, model.predict(X))
    for error in errors:
        assert "NUMBA_DISABLE_JIT" in str(error)


@pytest.mark.slow
def test_text_models_match_their_compiled_results():
    documents, _ = make_documents(60)
    topics = make_tiny_estimator("MomentLDA")
    counts, _ = make_small_data(topics, 60)
    calls = [
        (topics.fit_transform, [counts]),
        (make_tiny_estimator("FrageEmbedding").fit_transform, [documents]),
        (PIPDimensionSelector().fit_transform, [documents]),
    ]
    for (method, arguments), result in zip(calls, call_without_jit(calls), strict=True):
        assert_allclose(result, method(*arguments), atol=1e-3)
