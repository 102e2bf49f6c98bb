"""The recipes of docs/deployment.md for shap and MLflow."""

from importlib import import_module

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose

from tests.estimators import compute_output, make_tiny_estimator
from tests.onnx.tables import make_table

# The libraries take seconds to import, so only a test that runs imports them.
pytestmark = pytest.mark.slow

LEAD_ESTIMATORS = [
    "GA2MClassifier",
    "MahalanobisOODDetector",
    "GeometricAnomalyDetector",
    "GRUIImputer",
    "FlowGMMClassifier",
    "PIPDimensionSelector",
]
TABLE, Y = make_table(120, 0)


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    """Return the library, with a store and an artifact location of its own."""
    mlflow = import_module("mlflow")
    directory = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        mlflow.set_tracking_uri(f"sqlite:///{directory.as_posix()}/mlflow.db")
        yield mlflow
        mlflow.set_tracking_uri(None)


@pytest.mark.parametrize("name", LEAD_ESTIMATORS)
def test_mlflow_logs_and_loads_lead_estimator(mlflow, name):
    X = TABLE[["size", "exposure", "code"] + ["city"] * (name != "GRUIImputer")]
    model = make_tiny_estimator(name).fit(X, (Y > 4).astype(int))
    logged = mlflow.sklearn.log_model(
        model,
        name="model",
        serialization_format="skops",
        skops_trusted_types=skops.io.get_untrusted_types(data=skops.io.dumps(model)),
        pip_requirements=[],
    )
    loaded = mlflow.sklearn.load_model(logged.model_uri)
    assert_allclose(compute_output(loaded, X), compute_output(model, X), atol=0)
    if hasattr(model, "predict"):
        served = mlflow.pyfunc.load_model(logged.model_uri)
        assert_allclose(served.predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["GRUIImputer", "PIPDimensionSelector"])
@pytest.mark.filterwarnings("ignore:.*Add type hints to the `predict` method")
def test_mlflow_serves_a_transformer(mlflow, name):
    X = TABLE[["size", "exposure", "code"]]
    model = make_tiny_estimator(name).fit(X)
    logged = mlflow.pyfunc.log_model(
        name="model",
        python_model=lambda model_input: model.transform(model_input),
        pip_requirements=[],
    )
    served = mlflow.pyfunc.load_model(logged.model_uri)
    assert_allclose(served.predict(X), model.transform(X))


def make_explainer(method, X):
    return import_module("shap").KernelExplainer(method, X[::6], keep_index=True)


@pytest.mark.parametrize("name", ["GA2MClassifier", "NeuralClassifier"])
def test_shap_values_of_mixed_columns_sum_to_the_probabilities(name):
    X = TABLE[["size", "city", "date", "grade", "flag"]].set_axis(TABLE["id"])
    model = make_tiny_estimator(name).fit(X, Y > 4)
    rows = X[X.isna().any(axis=1)][:3]
    explanation = make_explainer(model.predict_proba, X)(
        rows, l1_reg=False, silent=True
    )
    assert explanation.feature_names == list(X)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(totals, model.predict_proba(rows), atol=1e-9)


def test_shap_values_of_an_additive_model_are_its_contributions():
    X = TABLE[["size", "city", "exposure"]]
    model = make_tiny_estimator("GA2MRegressor", interactions=0, required_terms=list(X))
    model.fit(X, Y)
    explanation = make_explainer(model.predict, X)(X[:4], l1_reg=False, silent=True)
    expected = model.contributions(X[:4]) - model.contributions(X[::6]).mean(axis=0)
    assert np.abs(expected[:, 1]).max() > 0.01
    assert_allclose(explanation.values, expected, atol=1e-9)
