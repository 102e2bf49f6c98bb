import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skdigest import GA2MClassifier, GA2MRegressor, RollingFeatures, TableEncoder
from skdigest.distributed import predict_partitions
from tests.distributed.frames import make_frame, make_table, split_table
from tests.estimators import make_small_data, make_tiny_estimator

X, SCORES = make_table(120, n_shops=4)
X.index = pd.Index(np.arange(120)[::-1] // 2, name="customer")
LABELS = np.where(SCORES > 0.5, "yes", "no")
# It has empty partitions, another order of columns, and a column that is not in X.
TABLE = X.assign(y=SCORES).iloc[:, ::-1]
FRAME = make_frame([TABLE[:0], TABLE[:50], TABLE[:0], TABLE[50:]])


@pytest.fixture(scope="module")
def classifier():
    return GA2MClassifier(interactions=0, random_state=0).fit(X, LABELS)


def test_labels_keep_the_index(classifier):
    predictions = predict_partitions(classifier, FRAME)
    expected = pd.Series(classifier.predict(X), X.index, name="predict")
    pd.testing.assert_series_equal(predictions.compute(), expected, check_dtype=False)
    assert predictions.npartitions == FRAME.npartitions


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        ("predict_proba", ["no", "yes"]),
        ("contributions", ["a", "b", "shop"]),
        ("feature_contributions", ["a", "b", "shop"]),
    ],
)
def test_matrix_has_named_columns(classifier, method, columns):
    output = predict_partitions(classifier, FRAME, method)
    assert output.columns.tolist() == columns
    expected = pd.DataFrame(getattr(classifier, method)(X), X.index, columns)
    pd.testing.assert_frame_equal(output.compute(), expected)


def test_method_receives_its_parameters():
    model = GA2MRegressor(interactions=0, random_state=0).fit(X, SCORES)
    bounds = predict_partitions(model, FRAME, "predict_interval", coverage=0.5)
    assert_array_equal(
        bounds[["lower", "upper"]].compute(), model.predict_interval(X, 0.5)
    )


def test_later_refit_does_not_change_a_lazy_result():
    model = Ridge().fit(X[["a", "b"]], SCORES)
    expected = model.predict(X[["a", "b"]])
    predictions = predict_partitions(model, FRAME)
    model.fit(X[["a", "b"]], SCORES + 100)
    assert_allclose(predictions.compute(), expected)


def test_pipeline_skips_empty_partitions():
    pipeline = make_pipeline(TableEncoder(), Ridge()).fit(X, SCORES)
    assert_allclose(predict_partitions(pipeline, FRAME).compute(), pipeline.predict(X))
    features = predict_partitions(pipeline[:1], FRAME, "transform").compute()
    assert features.columns.tolist() == pipeline[0].get_feature_names_out().tolist()


def test_result_aligns_with_its_frame_and_writes_parquet(classifier, tmp_path):
    frame = dd.from_pandas(X.reset_index(drop=True), npartitions=3)
    frame.assign(label=predict_partitions(classifier, frame)).to_parquet(tmp_path)
    assert_array_equal(pd.read_parquet(tmp_path)["label"], classifier.predict(X))


def test_frame_without_rows_gives_no_rows(classifier):
    output = predict_partitions(classifier, dd.from_pandas(X[:0]), "predict_proba")
    assert output.compute().shape == (0, 2)


def test_nested_rolling_features_need_one_partition():
    rolling = make_column_transformer((RollingFeatures(), ["a"]))
    pipeline = make_pipeline(rolling, TableEncoder(), Ridge()).fit(X, SCORES)
    with pytest.raises(ValueError, match="RollingFeatures for a row depends"):
        predict_partitions(pipeline, FRAME)
    predictions = predict_partitions(pipeline, make_frame([X])).compute()
    assert_allclose(predictions, pipeline.predict(X))


@pytest.mark.slow
def test_imputer_is_refused_only_for_series():
    table = X[["a", "b"]].reset_index(drop=True).mask(lambda rows: rows > 1.5)
    frame = split_table(table)
    imputer = make_tiny_estimator("GRUIImputer").set_params(ordered=True).fit(table)
    with pytest.raises(ValueError, match="GRUIImputer for a row depends"):
        predict_partitions(imputer, frame, "transform")
    imputer.set_params(ordered=False).fit(table)
    actual = predict_partitions(imputer, frame, "transform").compute()
    assert_allclose(actual, imputer.transform(table), atol=1e-6)


@pytest.mark.slow
def test_knowledge_tracer_is_refused():
    tracer = make_tiny_estimator("KnowledgeTracer")
    tracer.fit(*make_small_data(tracer))
    with pytest.raises(ValueError, match="KnowledgeTracer for a row depends"):
        predict_partitions(tracer, FRAME)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("forecast", "must name a method"),
        ("fit", "would fit on each partition"),
        ("reasons", "a value or a vector for each row"),
    ],
)
def test_unsuitable_method_is_named(classifier, method, message):
    with pytest.raises(ValueError, match=message):
        predict_partitions(classifier, FRAME, method)


def test_unfitted_estimator_and_absent_column_fail_at_once(classifier):
    with pytest.raises(NotFittedError):
        predict_partitions(GA2MClassifier(), FRAME)
    with pytest.raises(ValueError, match="shop"):
        predict_partitions(classifier, split_table(X[["a", "b"]]))
