"""Fits are reproducible, change no global state, and store only built-in types."""

import copy
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest
import skops.io
import torch
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from threadpoolctl import threadpool_info

import skdigest
from skdigest import neural
from skdigest._base.serialization import FORMAT_VERSION
from tests.estimators import (
    COUNTS_ONLY,
    IMAGES_ONLY,
    NAMES,
    NO_TABLES,
    SEQUENCES,
    compute_output,
    list_estimators_with,
    make_small_data,
    make_tiny_estimator,
)
from tests.saved.branches import BRANCHES
from tests.saved.outputs import assert_outputs_close, compute_branch_outputs

NETWORKS = [
    n
    for n in list_estimators_with("device")
    if n not in {*COUNTS_ONLY, "EmbeddingAligner", *IMAGES_ONLY}
]


def fit_on_small_data(name, **parameters):
    X, y = make_small_data(make_tiny_estimator(name))
    return make_tiny_estimator(name, **parameters).fit(X, y), X


parametrize_branches = pytest.mark.parametrize(
    "branch", BRANCHES.values(), ids=list(BRANCHES)
)


@parametrize_branches
@pytest.mark.slow
def test_seeded_fit_is_reproducible_in_threads(branch):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            lambda _: compute_branch_outputs(branch, branch.fit()), range(2)
        )
    expected = compute_branch_outputs(branch, branch.fit())
    assert_outputs_close(first, expected)
    assert_outputs_close(second, expected)


def get_global_state():
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        np.random.get_state()[2],  # noqa: NPY002
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
    )


@parametrize_branches
@pytest.mark.slow
def test_fit_leaves_global_state_unchanged(branch):
    compute_branch_outputs(branch, branch.fit())  # triggers the lazy imports
    model = branch.make_estimator()
    if "random_state" in model.get_params():
        model.set_params(random_state=None)
    before = get_global_state()
    compute_branch_outputs(branch, branch.fit(model))
    assert get_global_state() == before


def assert_builtin_state(value):
    if isinstance(value, BaseEstimator):
        package = neural if isinstance(value, neural.Technique) else skdigest
        assert getattr(package, type(value).__name__) is type(value)
        assert_builtin_state(vars(value))
    elif isinstance(value, dict):
        assert_builtin_state(list(value.items()))
    elif isinstance(value, list | tuple):
        assert type(value) in (list, tuple)
        for item in value:
            assert_builtin_state(item)
    else:
        assert value is None or isinstance(
            value, str | int | float | np.generic | np.ndarray
        )


@pytest.mark.parametrize(
    "name", [k for k, b in BRANCHES.items() if not b.has_user_objects]
)
def test_fitted_state_has_only_builtin_and_public_types(name):
    model = BRANCHES[name].fit()
    compute_branch_outputs(BRANCHES[name], model)  # must not add private state
    assert model.format_version_ == FORMAT_VERSION
    assert model.skdigest_version_ == skdigest.__version__
    assert_builtin_state(model)

    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    assert not [
        type_name for type_name in types if "._" in type_name or "torch" in type_name
    ]


@pytest.mark.parametrize("name", NETWORKS)
def test_pickle_size_is_close_to_weight_size(name):
    size_parameter = next(
        p for p in make_tiny_estimator(name).get_params() if p.startswith("hidden")
    )
    model, X = fit_on_small_data(
        name, **{size_parameter: [300, 300] if size_parameter.endswith("s") else 300}
    )
    compute_output(model, X)
    weight_bytes = sum(array.nbytes for array in model.weights_.values())
    assert len(pickle.dumps(model)) < 1.2 * weight_bytes


@pytest.mark.parametrize("name", NAMES)
def test_failed_fit_restores_previous_state(name):
    model, X = fit_on_small_data(name)
    expected = compute_output(model, X)
    y = make_small_data(model)[1]
    X_invalid = np.full((len(X), 2), 1j)
    if name in SEQUENCES - {"AttentiveReader"}:
        X_invalid = [np.ones((2, 2 + i % 2)) for i in range(len(X))]
    message = (
        r"Complex data|one column of text|must be a stack|\b1j\b|variables|a table"
    )
    with pytest.raises(ValueError, match=message):
        model.fit(X_invalid, y)
    assert_array_equal(compute_output(model, X), expected)

    unfitted_model = make_tiny_estimator(name)
    with pytest.raises(ValueError, match=message):
        unfitted_model.fit(X_invalid, y)
    with pytest.raises(NotFittedError):
        compute_output(unfitted_model, X)


@pytest.mark.parametrize("name", NETWORKS)
def test_set_params_after_fit_does_not_change_output(name):
    model, X = fit_on_small_data(name)
    expected = compute_output(model, X)
    size_parameter = next(p for p in model.get_params() if p.startswith("hidden"))
    assert_array_equal(
        compute_output(model.set_params(**{size_parameter: 3}), X), expected
    )


@pytest.mark.parametrize("name", NAMES)
def test_refit_equals_fresh_fit(name):
    model, X = fit_on_small_data(name)
    compute_output(model, X)
    X, y = make_small_data(model, 40 if name in NO_TABLES else 120)
    X = X if name in NO_TABLES else X[::-1, :3] + 1
    assert_array_equal(
        compute_output(model.fit(X, y), X),
        compute_output(make_tiny_estimator(name).fit(X, y), X),
    )


@pytest.mark.parametrize("name", [k for k in BRANCHES if k != BRANCHES[k].name])
@pytest.mark.slow
def test_refit_removes_attributes_of_previous_branch(name):
    branch = BRANCHES[name]
    for first, second in permutations([branch, BRANCHES[branch.name]]):
        model = first.fit().set_params(**second.make_estimator().get_params(deep=False))
        assert vars(second.fit(model)).keys() == vars(second.fit()).keys()


@pytest.mark.parametrize("name", NAMES)
def test_fit_preserves_subclass_attributes(name):
    class CountingSubclass(getattr(skdigest, name)):
        def fit(self, X, y=None):
            self.n_fits_ = getattr(self, "n_fits_", 0) + 1
            super().fit(X, y)
            self.after_ = [*getattr(self, "after_", []), len(X)]
            return self

    X, y = make_small_data(make_tiny_estimator(name))
    model = CountingSubclass(**make_tiny_estimator(name).get_params(deep=False)).fit(
        X, y
    )
    model = copy.deepcopy(model).fit(X, y)
    assert (model.n_fits_, model.after_) == (2, [len(X)] * 2)


@pytest.mark.slow
def test_estimators_without_a_network_do_not_load_torch():
    program = """
import sys
import numpy as np
from skdigest import GA2M, MahalanobisOODDetector, PIPDimensionSelector
X = np.random.default_rng(0).normal(size=(50, 3))
GA2M().fit(X, X[:, 0]).predict(X)
MahalanobisOODDetector().fit(X).predict(X)
PIPDimensionSelector().fit_transform(X)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"False"
