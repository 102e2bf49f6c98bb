"""Saved models load exactly or raise. tests/saved covers those of past releases."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_array_equal

from skdigest import GA2MRegressor
from skdigest._base.serialization import FORMAT_VERSION
from tests.estimators import (
    NAMES,
    compute_output,
    make_tiny_estimator,
    make_typical_data,
)
from tests.saved.branches import BRANCHES
from tests.saved.outputs import assert_outputs_close, compute_branch_outputs

LOADER_SCRIPT = """
import pickle, sys, joblib, skops.io
from pathlib import Path
from tests.saved.branches import BRANCHES
from tests.saved.outputs import compute_branch_outputs

def load_model(path):
    if path.suffix == ".skops":
        return skops.io.load(path, skops.io.get_untrusted_types(file=path))
    if path.suffix == ".joblib":
        return joblib.load(path, mmap_mode="r")
    return pickle.loads(path.read_bytes())

results = {
    path: compute_branch_outputs(BRANCHES[path.stem], load_model(path))
    for path in Path(sys.argv[1]).iterdir()
}
pickle.dump(results, sys.stdout.buffer)
"""


@pytest.mark.slow
def test_every_serializer_round_trips_exactly_across_processes(tmp_path):
    expected = {}
    for name, branch in BRANCHES.items():
        model = branch.fit()
        expected[name] = compute_branch_outputs(branch, model)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(model))
        joblib.dump(model, tmp_path / f"{name}.joblib")
        if not branch.has_user_objects:
            skops.io.dump(model, tmp_path / f"{name}.skops")
    actual = pickle.loads(
        subprocess.check_output([sys.executable, "-c", LOADER_SCRIPT, tmp_path])
    )
    assert set(actual) == set(tmp_path.iterdir())
    for path, results in actual.items():
        assert_outputs_close(results, expected[path.stem], path=path.name)


@pytest.mark.parametrize("name", NAMES)
def test_newer_format_or_incomplete_state_raises_on_load(name):
    state = make_tiny_estimator(name).fit(*make_typical_data(name)).__getstate__()
    newer_version = {"format_version_": FORMAT_VERSION + 1, "skdigest_version_": "7.0"}
    invalid_states = {
        r"saved by skdigest 7\.0 .* Upgrade skdigest": state | newer_version,
        "damaged: its format is 'one'": state | {"format_version_": "one"},
    }
    for attribute in state["contents"]:
        invalid_states[f"it lacks {attribute}"] = {
            k: v for k, v in state.items() if k != attribute
        }
    for message, invalid_state in invalid_states.items():
        with pytest.raises(ValueError, match=message):
            make_tiny_estimator(name).__setstate__(invalid_state)


def iter_arrays(value):
    if isinstance(value, np.ndarray) and value.dtype.kind in "if" and value.size:
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_arrays(item)


@pytest.mark.parametrize("name", NAMES)
def test_checksum_detects_flipped_bit(name):
    model = make_tiny_estimator(name).fit(*make_typical_data(name))
    data = bytearray(pickle.dumps(model))
    array_bytes = max(
        iter_arrays(vars(model)), key=lambda a: len(np.unique(a))
    ).tobytes("A")
    data[data.index(array_bytes)] ^= 1
    with pytest.raises(ValueError, match=r"damaged: \w+ has changed"):
        pickle.loads(data)


@pytest.mark.parametrize("name", NAMES)
def test_inconsistent_state_raises_on_load(name):
    model = make_tiny_estimator(name).fit(*make_typical_data(name))
    if isinstance(getattr(model, "weights_", None), dict):
        model.weights_.popitem()
    elif hasattr(model, "term_scores_"):
        model.term_scores_[0] = model.term_scores_[0][1:]
    elif hasattr(encoder := getattr(model, "encoder_", model), "formats_"):
        encoder.formats_.pop()
    else:
        del vars(model)[
            max(vars(model), key=lambda k: isinstance(vars(model)[k], np.ndarray))
        ]
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickle.dumps(model))


def test_parameter_missing_from_saved_state_takes_default():
    X, y = make_typical_data("GA2MRegressor")
    model = make_tiny_estimator("GA2MRegressor").fit(X, y)
    state = model.__getstate__()
    del state["max_bins"]
    loaded = object.__new__(GA2MRegressor)
    loaded.__setstate__(state)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(compute_output(loaded.fit(X, y), X), compute_output(model, X))
