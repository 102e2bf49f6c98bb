"""Each estimator in the scikit-learn meta-estimators and tools that apply to it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from tests.estimators import (
    GROUPED,
    NAMES,
    SUPERVISED,
    TABLE_NAMES,
    TEXT_ONLY,
    compute_output,
    make_parameter_grid,
    make_tiny_estimator,
    make_typical_data,
)

pytestmark = pytest.mark.filterwarnings("ignore::skdigest.outlier.CalibrationWarning")

NAMES_WITH_SCORE = [
    name for name in NAMES if hasattr(make_tiny_estimator(name), "score")
]
CLASSIFIERS = [name for name in SUPERVISED if is_classifier(make_tiny_estimator(name))]
TRANSFORMERS = [
    name for name in TABLE_NAMES if hasattr(make_tiny_estimator(name), "transform")
]
FOLDS = KFold(2)


@pytest.fixture(autouse=True, params=[False, True], ids=["unrouted", "routed"])
def is_routing_enabled(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def make_frame_data(name):
    X, y = make_typical_data(name)
    if X.ndim > 2:
        return X, y
    return pd.DataFrame(X).add_prefix("x").infer_objects(), y


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES_WITH_SCORE)
def test_cross_validate_equals_manual_loop(name):
    X, y = make_frame_data(name)
    expected = [
        make_tiny_estimator(name)
        .fit(_safe_indexing(X, train), y if y is None else y[train])
        .score(_safe_indexing(X, test), y if y is None else y[test])
        for train, test in FOLDS.split(X)
    ]
    assert_allclose(
        cross_validate(make_tiny_estimator(name), X, y, cv=FOLDS)["test_score"],
        expected,
    )


@pytest.mark.parametrize("name", NAMES_WITH_SCORE)
@pytest.mark.slow
def test_parallel_grid_search_equals_serial_search(name):
    X, y = make_frame_data(name)
    pipeline = make_pipeline(FunctionTransformer(), make_tiny_estimator(name))
    param_grid = {
        f"{name.lower()}__{key}": values
        for key, values in make_parameter_grid(name).items()
    }
    serial, parallel = (
        GridSearchCV(
            pipeline, param_grid, cv=FOLDS, n_jobs=n_jobs, error_score="raise"
        ).fit(X, y)
        for n_jobs in (1, 2)
    )
    scores = [search.cv_results_["mean_test_score"] for search in (serial, parallel)]
    assert_allclose(*scores, rtol=1e-5, equal_nan=False)
    assert len(compute_output(parallel, X)) == len(X)


@pytest.mark.parametrize("name", NAMES_WITH_SCORE)
@pytest.mark.slow
def test_halving_search_refits_on_all_rows(name):
    X, y = make_frame_data(name)
    search = HalvingGridSearchCV(
        make_tiny_estimator(name),
        make_parameter_grid(name),
        factor=2,
        min_resources=60,
        cv=FOLDS,
        error_score="raise",
        random_state=0,
    ).fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert_array_equal(
        compute_output(search, X),
        compute_output(make_tiny_estimator(name, **search.best_params_).fit(X, y), X),
    )


@pytest.mark.parametrize("name", GROUPED)
def test_pipeline_passes_groups_to_estimator(name, is_routing_enabled):
    X, y = make_frame_data(name)
    groups = np.arange(len(X)) % 30
    model = make_tiny_estimator(name)
    expected = compute_output(clone(model).fit(X, y, groups=groups), X)
    if is_routing_enabled:
        pipeline = make_pipeline(model.set_fit_request(groups=True))
        meta_estimator = GridSearchCV(pipeline, {}, cv=GroupKFold(2)).fit(
            X, y, groups=groups
        )
    else:
        meta_estimator = make_pipeline(model).fit(
            X, y, **{f"{name.lower()}__groups": groups}
        )
    assert_array_equal(compute_output(meta_estimator, X), expected)


@pytest.mark.parametrize("library", ["default", "pandas", "polars"])
@pytest.mark.parametrize("name", [*TRANSFORMERS, *sorted(TEXT_ONLY - {"Vocabulary"})])
def test_column_transformer_returns_named_columns(name, library):
    X, y = make_frame_data(name)
    expected = make_tiny_estimator(name).fit(X, y).transform(X)
    table = X.assign(other=1.0)
    table = pl.from_pandas(table) if library == "polars" else table
    transformer = make_column_transformer(
        (make_tiny_estimator(name), list(X.columns)), remainder="passthrough"
    )
    result = transformer.set_output(transform=library).fit_transform(table, y)
    assert_allclose(np.asarray(result)[:, :-1], expected, atol=1e-9)
    if library != "default":
        assert type(result) is type(table)
        assert list(result.columns) == list(transformer.get_feature_names_out())


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("name", [name for name in NAMES if name != "Vocabulary"])
def test_global_transform_output_does_not_change_values(name, library):
    X, y = make_frame_data(name)
    expected = compute_output(make_tiny_estimator(name).fit(X, y), X)
    with sklearn.config_context(transform_output=library):
        assert_array_equal(
            compute_output(make_tiny_estimator(name).fit(X, y), X), expected
        )


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.slow
def test_calibration_and_threshold_tuning_preserve_ranking(name):
    X, y = make_frame_data(name)
    y = np.array(["no", "yes"])[y]
    model = make_tiny_estimator(name).fit(X, y)
    order = model.predict_proba(X)[:, 1].argsort()
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), method="isotonic").fit(
        X, y
    )
    assert np.diff(calibrated.predict_proba(X)[order, 1]).min() > -1e-9
    refitted = CalibratedClassifierCV(make_tiny_estimator(name), cv=2).fit(X, y)
    assert_allclose(refitted.predict_proba(X).sum(axis=1), 1)
    tuned = (
        TunedThresholdClassifierCV(make_tiny_estimator(name), cv=2)
        .fit(X, y)
        .predict(X)[order]
    )
    assert list(tuned) == sorted(tuned)


@pytest.mark.parametrize("name", SUPERVISED)
def test_stacking_fits_on_cross_validated_predictions(name):
    X, y = make_frame_data(name)
    stacking_class = StackingClassifier if name in CLASSIFIERS else StackingRegressor
    stack = stacking_class([("model", make_tiny_estimator(name))], cv=FOLDS).fit(X, y)
    held_out = cross_val_predict(
        make_tiny_estimator(name), X, y, cv=FOLDS, method=stack.stack_method_[0]
    )
    expected = clone(stack.final_estimator_).fit(
        held_out.reshape(len(X), -1)[:, -1:], y
    )
    assert_allclose(stack.final_estimator_.coef_, expected.coef_)
    assert stack.predict(X).shape == y.shape


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in NAMES_WITH_SCORE if name in TABLE_NAMES]
)
def test_constant_column_has_zero_permutation_importance(name):
    X, y = make_frame_data(name)
    X = X.assign(constant=1.0)
    model = make_tiny_estimator(name).fit(X, y)
    result = permutation_importance(model, X, y, n_repeats=1, random_state=0)
    assert result.importances_mean[-1] == pytest.approx(0, abs=1e-12)
    assert np.isfinite(result.importances_mean).all()


@pytest.mark.parametrize("name", [name for name in SUPERVISED if name in TABLE_NAMES])
def test_partial_dependence_is_the_mean_prediction(name):
    X, y = make_frame_data(name)
    model = make_tiny_estimator(name).fit(X, y)
    result = partial_dependence(model, X, ["x0"], grid_resolution=3)
    for value, mean in zip(result.grid_values[0], result.average[0], strict=True):
        changed = X.assign(x0=value)
        predictions = (
            compute_output(model, changed)[:, 1]
            if name in CLASSIFIERS
            else model.predict(changed)
        )
        assert predictions.mean() == pytest.approx(mean)
