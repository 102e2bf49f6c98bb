import pytest
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.estimators import (
    CAUSAL,
    TABLE_NAMES,
    NumericTargetSurvival,
    make_tiny_estimator,
)

# The checks fit on a few rows, which cannot calibrate a threshold.
pytestmark = pytest.mark.filterwarnings("ignore::skdigest.outlier.CalibrationWarning")

SAMPLE_WEIGHT_CHECKS = [
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
]
ROW_INDEPENDENCE_CHECKS = [
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
]
# Repeating a row changes the random splits or minibatches of these; weighting does not.
STOCHASTIC_ESTIMATORS = {
    "FlowGMMClassifier",
    "GA2MClassifier",
    "GA2MRegressor",
    "NeuralClassifier",
    "NeuralRegressor",
    "NumericTargetSurvival",
    "SupervisedLDAClassifier",
    "SupervisedLDARegressor",
}
TRANSFORMER_CHECKS = [
    "check_get_feature_names_out_error",
    "check_transformer_get_feature_names_out",
    "check_transformer_get_feature_names_out_pandas",
    "check_set_output_transform",
    "check_set_output_transform_pandas",
    "check_global_output_transform_pandas",
    "check_set_output_transform_polars",
    "check_global_set_output_transform_polars",
]


def make_checked_estimator(name):
    estimator = make_tiny_estimator(name)
    if name == "GA2MSurvival":
        return NumericTargetSurvival(**estimator.get_params())
    return estimator


def get_expected_failures(estimator):
    """Return the checks that must fail; pyproject.toml sets ``xfail_strict``."""
    if type(estimator).__name__ in CAUSAL:
        return dict.fromkeys(ROW_INDEPENDENCE_CHECKS, "The rows are a series.")
    if type(estimator).__name__ not in STOCHASTIC_ESTIMATORS:
        return {}
    return dict.fromkeys(SAMPLE_WEIGHT_CHECKS, "Rows are split or batched at random.")


@parametrize_with_checks(
    [make_checked_estimator(name) for name in TABLE_NAMES],
    expected_failed_checks=get_expected_failures,
)
def test_standard_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_column_names_are_consistent(name):
    estimator_checks.check_dataframe_column_names_consistency(
        name, make_checked_estimator(name)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("check", TRANSFORMER_CHECKS)
@pytest.mark.parametrize(
    "name", [n for n in TABLE_NAMES if hasattr(make_tiny_estimator(n), "transform")]
)
def test_transformer_output_checks(name, check):
    getattr(estimator_checks, check)(name, make_tiny_estimator(name))
