"""skl2onnx converts a pipeline with skdigest's steps, without a call to register."""

import numpy as np
import pandas as pd
import pytest
import skl2onnx
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    StringTensorType,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor, VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skdigest import GA2MClassifier, GA2MRegressor, NeuralClassifier, TableEncoder
from tests.onnx.tables import make_table
from tests.onnx_runtime import convert_column, create_session

QUICK = {"max_iter": 4, "interactions": 0, "random_state": 0}
TABLE, Y = make_table(300, 0)
TABLE = TABLE[["size", "city", "exposure", "date", "code"]]
LABELS = np.array(["high", "low", "mid"])[np.digitize(Y, [3, 5])]


def make_input_types(X):
    return [
        (name, (StringTensorType if name == "city" else DoubleTensorType)([None, 1]))
        for name in X
    ]


def run_pipeline(pipeline, X, **options):
    proto = skl2onnx.convert_sklearn(
        pipeline, initial_types=make_input_types(X), options=options
    )
    session = create_session(proto)
    feeds = {
        tensor.name: convert_column(X[tensor.name], tensor.type)[:, None]
        for tensor in session.get_inputs()
    }
    return session.run(None, feeds)


@pytest.mark.parametrize("y", [LABELS, Y > 4], ids=["words", "booleans"])
def test_scikit_learn_steps_before_a_classifier(y):
    X = TABLE[["size", "exposure"]].to_numpy()
    pipeline = make_pipeline(StandardScaler(), GA2MClassifier(**QUICK))
    pipeline.fit(X, y)
    session = create_session(skl2onnx.to_onnx(pipeline, X[:1]))
    labels, rows = session.run(["output_label", "output_probability"], {"X": X})
    assert_array_equal(labels, pipeline.predict(X))
    probabilities = [[row[label] for label in pipeline.classes_] for row in rows]
    assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-6)


def test_table_encoder_before_a_scikit_learn_classifier():
    pipeline = make_pipeline(TableEncoder(), LogisticRegression()).fit(TABLE, LABELS)
    labels, probabilities = run_pipeline(pipeline, TABLE, zipmap=False)
    assert_array_equal(labels, pipeline.predict(TABLE))
    assert_allclose(probabilities, pipeline.predict_proba(TABLE), atol=1e-7)


def test_table_encoder_opset_is_compatible_with_a_forest():
    X = TABLE[["size", "code"]].to_numpy(np.float32)
    forest = RandomForestRegressor(3, max_depth=2, random_state=0)
    pipeline = make_pipeline(TableEncoder(categorical_features=[1]), forest).fit(X, Y)
    session = create_session(skl2onnx.to_onnx(pipeline, X[:1]))
    assert_allclose(session.run(None, {"X": X})[0][:, 0], pipeline.predict(X), 1e-5)


def test_table_encoder_of_mixed_columns_in_a_column_transformer():
    transformer = make_column_transformer(
        (StandardScaler(), ["exposure"]), (TableEncoder(), ["date", "city", "size"])
    )
    pipeline = make_pipeline(transformer, Ridge()).fit(TABLE, Y)
    (predictions,) = run_pipeline(pipeline, TABLE)
    assert_allclose(predictions[:, 0], pipeline.predict(TABLE), atol=1e-7)


@pytest.mark.parametrize("encoder", ["passthrough", OneHotEncoder(sparse_output=False)])
def test_column_transformer_before_a_classifier(encoder):
    X = TABLE.fillna({"city": "Oslo"})
    transformer = make_column_transformer(
        (StandardScaler(), ["exposure"]), (encoder, ["city"]), ("passthrough", ["size"])
    )
    model = GA2MClassifier(**QUICK)
    pipeline = make_pipeline(transformer.set_output(transform="pandas"), model)
    pipeline.fit(X, LABELS)
    labels, probabilities = run_pipeline(pipeline, X, zipmap=False)
    assert_array_equal(labels, pipeline.predict(X))
    assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-7)


def test_named_inputs_may_come_in_any_order():
    model = GA2MRegressor(**QUICK, required_terms=["city"]).fit(TABLE, Y)
    model = model.drop_feature("code")
    (predictions,) = run_pipeline(model, TABLE[["date", "exposure", "city", "size"]])
    assert_allclose(predictions[:, 0], model.predict(TABLE))
    with pytest.raises(ValueError, match=r"'city'.* no input"):
        run_pipeline(model, TABLE[["date", "exposure", "size"]])


def test_misplaced_named_input_is_refused():
    X = TABLE[["size", "exposure", "code"]]
    model = GA2MRegressor(**QUICK).fit(X, Y)
    with pytest.raises(ValueError, match="neither by name nor by position"):
        run_pipeline(model, X.set_axis(["exposure", "size", "Code"], axis=1))


def test_estimator_of_an_array_reads_inputs_by_position():
    X = TABLE[["size", "exposure"]].set_axis(["x0", "x1"], axis=1)
    transformer = make_column_transformer(("passthrough", ["x1", "x0"]))
    pipeline = make_pipeline(transformer, GA2MRegressor(**QUICK)).fit(X, Y)
    (predictions,) = run_pipeline(pipeline, X)
    assert_allclose(predictions[:, 0], pipeline.predict(X))


def test_grid_search_converts_before_and_after_registration():
    class UnregisteredClassifier(GA2MClassifier):
        pass

    search = GridSearchCV(UnregisteredClassifier(**QUICK), {"max_iter": [3]}, cv=2)
    search.fit(TABLE, LABELS)
    for _ in range(2):
        labels, rows = run_pipeline(search, TABLE)
        assert_array_equal(labels, search.predict(TABLE))
        assert_allclose(pd.DataFrame(rows), search.predict_proba(TABLE), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GA2MClassifier(**QUICK), Y > 4),
        (GA2MClassifier(**QUICK), LABELS),
        (NeuralClassifier(max_iter=1, hidden_layer_sizes=[4], random_state=0), Y > 4),
    ],
    ids=["binary", "multiclass", "neural"],
)
def test_calibrator_gets_the_scores_that_it_was_fitted_on(model, y):
    X = TABLE[["size", "code"]].to_numpy(np.float32)
    calibrated = CalibratedClassifierCV(model, cv=2).fit(X, y)
    model.onnx_parser()
    proto = skl2onnx.to_onnx(calibrated, X[:1], options={"zipmap": False})
    _, probabilities = create_session(proto).run(None, {"X": X})
    assert_allclose(probabilities, calibrated.predict_proba(X), atol=1e-5)


def test_onnx_parser_registers_a_member_of_an_ensemble():
    class UnregisteredRegressor(GA2MRegressor):
        pass

    X = TABLE[["exposure"]].to_numpy(np.float32)
    model = UnregisteredRegressor(**QUICK)
    ensemble = VotingRegressor([("ga2m", model), ("ridge", Ridge())]).fit(X, Y)
    model.onnx_parser()
    session = create_session(skl2onnx.to_onnx(ensemble, X[:1]))
    assert_allclose(session.run(None, {"X": X})[0][:, 0], ensemble.predict(X), 1e-5)


@pytest.mark.parametrize(
    ("name", "input_type"),
    [("date", FloatTensorType), ("size", StringTensorType), ("city", DoubleTensorType)],
)
def test_unsuitable_input_type_is_refused(name, input_type):
    types = dict(make_input_types(TABLE)) | {name: input_type([None, 1])}
    with pytest.raises(ValueError, match=f"column '{name}'"):
        skl2onnx.convert_sklearn(TableEncoder().fit(TABLE), "", list(types.items()))
