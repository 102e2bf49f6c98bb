"""Models that a release saved load completely, and reproduce their saved outputs."""

import json
import pickle

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose
from packaging.version import Version
from sklearn.base import BaseEstimator

from skdigest import GA2M, __version__
from skdigest._base.serialization import FORMAT_VERSION
from tests.estimators import TINY_WARNINGS, compute_output
from tests.saved.branches import BRANCHES, to_input
from tests.saved.outputs import (
    EXPORT_METHODS,
    assert_outputs_close,
    call_member,
    compute_outputs,
    list_public_members,
    select_update_batch,
)
from tests.saved.write import FIXTURE_DIRECTORY, read_fixture

# A user's scikit-learn steps warn when another version of scikit-learn loads them.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", *TINY_WARNINGS
)

LOADERS = {
    "pickle": pickle.loads,
    "skops": lambda data: skops.io.loads(data, skops.io.get_untrusted_types(data=data)),
    "json": GA2M.from_json,
}
FIXTURE_PATHS = sorted(FIXTURE_DIRECTORY.glob("format_*/*.xz"))
OLD_FORMAT_PATHS = [
    path for path in FIXTURE_PATHS if path.parent.name != f"format_{FORMAT_VERSION}"
]
# 0.1.0, which wrote format 1, had no to_html.
REPORT_PATHS = [
    path
    for path in FIXTURE_PATHS
    if path.stem.startswith("GA2M") and path.parent.name != "format_1"
]

# float32 networks differ in their last digits from one processor to another.
DEFAULT_TOLERANCE = 1e-4
# The HTML report prints four significant digits.
REPORT_TOLERANCE = 1e-3
# Other tolerances, by method and pattern of fixtures. The first match applies.
TOLERANCES = [
    # Rounding can swap two ranks of an AUC.
    ("score", "*", 5e-3),
    # A row ties with one of the 19 calibration scores.
    ("p_values", "format_2/GeometricAnomalyDetector-shifts.xz", 0.06),
    # The gradient of a bias before BatchNorm is rounding error, which Adam normalizes
    # to a full step.
    ("partial_fit", "NeuralClassifier-coord_conv.xz", 0.05),
    ("partial_fit", "NeuralClassifier-focal.xz", 0.05),
]

# In 0.1.0, partial_fit added every row of a batch. It has since excluded outliers,
# which in the test rows of these fixtures of format 1 have these indices.
OUTLIER_INDICES = {
    "MahalanobisOODDetector-frame": [1, 12],
    "MahalanobisOODDetector-relative": [12],
    "MahalanobisOODDetector-spelled": [1],
}
# partial_fit excludes only extreme outliers from a batch of this size.
SMALL_BATCH_SIZE = 15


def get_fixture_id(path):
    return f"{path.parent.name}/{path.stem}"


def get_tolerance(path, method):
    for name, pattern, tolerance in TOLERANCES:
        if name == method and path.match(pattern):
            return tolerance
    return DEFAULT_TOLERANCE


def get_unsupported_methods(path, model):
    """Return the methods that raise a ValueError for the model saved at ``path``."""
    methods = BRANCHES[path.stem].unsupported_methods
    if path.parent.name == "format_1":
        # This format stores no validation residuals, and no moments of a network.
        methods |= {"predict_interval"}
        if path.stem.startswith("Mahalanobis") and model.estimator is not None:
            methods |= {"partial_fit"}
    return methods


def score_after_small_batches(fixture, excluded_indices):
    """Score the test rows after ``partial_fit`` on small batches of them."""
    model = pickle.loads(fixture["files"]["pickle"])
    X = to_input(fixture["X"])
    y = fixture["y"]
    indices = np.delete(np.arange(len(X)), excluded_indices)
    for batch_indices in np.split(indices, [SMALL_BATCH_SIZE]):
        X_batch = select_update_batch(X).take(batch_indices, axis=0)
        model.partial_fit(X_batch, None if y is None else y[batch_indices])
    return model.score_samples(X)


def collect_report_numbers(outputs):
    """Return the sorted numbers of each nonzero term that ``to_html`` must show."""
    numbers_by_term = {}
    for name, table in zip(outputs["term_names_"], outputs["term_table"], strict=True):
        if table["score"].any():
            keys = ["score"] if "bin_2" in table else ["score", "error", "weight"]
            numbers_by_term[name] = np.sort([table[key] for key in keys], axis=None)
    return numbers_by_term


def restrict_to_json_categories(outputs, document):
    """Return ``column_table`` and ``feature_table`` for the categories in the JSON.

    The JSON omits the categories that the model scores like unseen ones.
    """
    descriptions = list(outputs["column_table"]["read_as"])
    feature_table = dict(outputs["feature_table"])
    for index, feature in enumerate(document["features"]):
        categories = feature["categories"]
        if categories is not None and descriptions[index] != "left out":
            count = len(categories)
            descriptions[index] = f"{count} categories" if count else "no values"
            feature_table[feature["name"]] = [
                value if value is None or value in categories else "(unseen)"
                for value in feature_table[feature["name"]]
            ]
    return {
        "column_table": outputs["column_table"] | {"read_as": descriptions},
        "feature_table": feature_table,
    }


def derive_expected_outputs(path, fixture, file_type):
    """Return the saved outputs, with the differences that are intended."""
    expected = dict(fixture["outputs"])
    if path.parent.name == "format_1":
        if "to_interpret" in expected:
            # In 0.1.0, the export included the terms whose scores are all zero.
            term_scores = expected["to_interpret"]
            expected["to_interpret"] = [
                scores for scores in term_scores if scores.any()
            ]
        if path.stem in OUTLIER_INDICES:
            outlier_indices = OUTLIER_INDICES[path.stem]
            expected["partial_fit"] = score_after_small_batches(
                fixture, outlier_indices
            )
    if path.parent.name == "format_2" and "to_html" in expected:
        # These fixtures store only the report's doctype, but all of its source tables.
        expected["to_html"] = collect_report_numbers(expected)
    if file_type == "json" and "feature_table" in expected:
        document = json.loads(fixture["files"]["json"])
        expected |= restrict_to_json_categories(expected, document)
    return expected


@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=get_fixture_id)
def test_every_method_reproduces_saved_output(path):
    fixture = read_fixture(path)
    for file_type, data in fixture["files"].items():
        model = LOADERS[file_type](data)
        for name, expected in derive_expected_outputs(path, fixture, file_type).items():
            if name == "to_html":
                continue  # It is slow, and has its own test below.
            actual = call_member(model, name, fixture["X"], fixture["y"])
            tolerance = get_tolerance(path, name)
            assert_outputs_close(actual, expected, tolerance, f"{file_type}/{name}")


@pytest.mark.parametrize(
    "file_type",
    [
        "pickle",
        pytest.param("skops", marks=pytest.mark.slow),
        pytest.param("json", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("path", REPORT_PATHS, ids=get_fixture_id)
@pytest.mark.slow
def test_html_report_reproduces_saved_term_tables(path, file_type):
    fixture = read_fixture(path)
    model = LOADERS[file_type](fixture["files"][file_type])
    actual = call_member(model, "to_html", fixture["X"], fixture["y"])
    expected = derive_expected_outputs(path, fixture, file_type)["to_html"]
    assert_outputs_close(actual, expected, REPORT_TOLERANCE)


# The variant "frame" has an extreme outlier, which no batch size lets through.
@pytest.mark.parametrize("variant", ["relative", "spelled"])
def test_partial_fit_on_small_batches_reproduces_format_1_output(variant):
    path = FIXTURE_DIRECTORY / f"format_1/MahalanobisOODDetector-{variant}.xz"
    fixture = read_fixture(path)
    actual = score_after_small_batches(fixture, excluded_indices=[])
    assert_outputs_close(actual, fixture["outputs"]["partial_fit"], DEFAULT_TOLERANCE)


@pytest.mark.parametrize(
    "path", sorted(FIXTURE_DIRECTORY.glob("format_*/*.pkl")), ids=get_fixture_id
)
def test_standalone_pickle_reproduces_saved_output(path):
    model, X, expected = pickle.loads(path.read_bytes())
    assert_allclose(compute_output(model, X), expected, rtol=1e-5, atol=1e-7)


def test_partial_fit_resumes_a_network_saved_after_one_step():
    path = FIXTURE_DIRECTORY / "format_2/NeuralRegressor-one_step.pickle"
    model, X, y, expected = pickle.loads(path.read_bytes())
    model.partial_fit(X, y).partial_fit(X, y)
    assert_allclose(model.predict(X), expected, atol=1e-4)


@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=get_fixture_id)
def test_unsupported_methods_raise_value_error(path):
    fixture = read_fixture(path)
    model = pickle.loads(fixture["files"]["pickle"])
    unsupported = get_unsupported_methods(path, model)
    assert unsupported.isdisjoint(fixture["outputs"])
    for name in unsupported.intersection(list_public_members(model)):
        with pytest.raises(ValueError):  # noqa: PT011  (each family tests its messages)
            call_member(model, name, fixture["X"], fixture["y"])


# Loading validates the weights. Format 1 has no validation results or imputation model,
# and format 2 no backtest or trend.
INCOMPARABLE_ATTRIBUTES = (
    "weights_",
    "validation_",
    "intervals_",
    "backtest_",
    "trend_",
    "imputation_",
)


def get_state_layout(value):
    """Return the nested attribute names and dict keys of a state, without values."""
    if isinstance(value, BaseEstimator):
        state = vars(value).items()
        value = {key: item for key, item in state if key not in INCOMPARABLE_ATTRIBUTES}
    if isinstance(value, dict) and value and all(isinstance(key, str) for key in value):
        return {key: get_state_layout(item) for key, item in value.items()}
    return None


@pytest.mark.parametrize("name", sorted({path.stem for path in OLD_FORMAT_PATHS}))
def test_migrated_model_has_state_layout_of_new_fit(name):
    new_model = BRANCHES[name].fit()
    for path in (path for path in OLD_FORMAT_PATHS if path.stem == name):
        for file_type, data in read_fixture(path)["files"].items():
            old_model = LOADERS[file_type](data)
            source = f"{path.parent.name}/{file_type}"
            assert get_state_layout(old_model) == get_state_layout(new_model), source
            assert old_model.format_version_ == FORMAT_VERSION
            old_names = old_model._fitted_attribute_names
            assert old_names == new_model._fitted_attribute_names, source


@pytest.mark.parametrize("path", OLD_FORMAT_PATHS, ids=get_fixture_id)
@pytest.mark.slow
def test_migrated_model_survives_pickle_round_trip(path):
    fixture = read_fixture(path)
    model = pickle.loads(fixture["files"]["pickle"])
    reloaded = pickle.loads(pickle.dumps(model))
    assert reloaded.skdigest_version_ == model.skdigest_version_ != __version__
    # This also calls the methods that were added after the fixture was saved.
    exclude = get_unsupported_methods(path, model) | EXPORT_METHODS
    actual = compute_outputs(reloaded, fixture["X"], fixture["y"], exclude)
    expected = compute_outputs(model, fixture["X"], fixture["y"], exclude)
    assert_outputs_close(actual, expected)


def test_released_format_has_fixture_for_every_branch():
    released_format = FORMAT_VERSION - Version(__version__).is_devrelease
    paths = FIXTURE_DIRECTORY.glob(f"format_{released_format}/*.xz")
    saved_branches = {path.stem for path in paths}
    assert saved_branches
    if released_format == FORMAT_VERSION:
        assert saved_branches == set(BRANCHES), "Run python -m tests.saved.write"
