"""Call every method of a fitted estimator, and compare two sets of outputs."""

import copy
import html
import re
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from tests.estimators import compute_output
from tests.saved.branches import to_input

# These replace the fitted state instead of reading it.
FITTING_METHODS = {"fit", "fit_predict", "fit_resample", "fit_transform", "from_json"}
# These are slow, and only restate the model.
EXPORT_METHODS = {
    "onnx_parser",
    "to_html",
    "to_interpret",
    "to_json",
    "to_onnx",
    "to_sql",
}
NUMERAL = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")


def list_public_members(model):
    """Return the names of the methods and properties that read the fitted state."""
    names = set(dir(type(model))) - set(dir(BaseEstimator)) - FITTING_METHODS
    names = {name for name in names if getattr(type(model), name) is not None}
    return sorted(
        name
        for name in names
        if not name.startswith(("_", "set_")) and hasattr(model, name)
    )


def select_update_batch(X):
    """Return X without values in the column that was empty in ``fit``."""
    return X.assign(empty=None) if "empty" in getattr(X, "columns", ()) else X


def _call_partial_fit(model, X, y):
    updated_model = copy.deepcopy(model).partial_fit(select_update_batch(X), y)
    return compute_output(updated_model, X)


def _call_predict(model, X, y):
    if hasattr(model, "dropout_rates_"):
        return model.predict(X, return_std=True)
    return model.predict(X)


def _call_reasons(model, X, y):
    is_multiclass = len(getattr(model, "classes_", ())) > 2
    return model.reasons(X, adverse=model.classes_[-1] if is_multiclass else None)


def _call_replace_term(model, X, y):
    return model.replace_term(0, model.term_scores_[0] + 1).raw_score(X)


def _call_sample(model, X, y):
    if type(model).__name__ == "GRUIImputer":
        return model.sample(X, 3, random_state=1)
    return model.sample(20, random_state=1)


def _call_save_word2vec(model, X, y):
    with tempfile.TemporaryDirectory() as output_directory:
        path = Path(output_directory, "vectors")
        model.save_word2vec(path)
        return np.loadtxt(path, skiprows=1, usecols=1)


def _call_to_html(model, X, y):
    """Return the sorted numbers in the tables of each term's section of the report."""
    report = model.to_html()
    assert report.startswith("<!DOCTYPE html>")
    sections = re.findall(r"<section><h3>(.*?)</h3>(.*?)</section>", report, re.S)
    numbers_by_term = {}
    for term_name, section in sections:
        cells = re.findall(r'<td class="number">(.*?)</td>', section)
        numbers = [float(cell.replace(",", "")) for cell in cells]
        numbers_by_term[html.unescape(term_name)] = np.sort(numbers)
    return numbers_by_term


def _call_to_sql(model, X, y):
    rows = pd.DataFrame(X)
    rows = rows if hasattr(X, "columns") else rows.infer_objects().add_prefix("x")
    label = model.classes_[-1] if hasattr(model, "classes_") else None
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET TimeZone = 'UTC'").register("rows", rows)
        query = f"SELECT {model.to_sql('raw_score', label)} FROM rows"
        return np.ravel(database.sql(query).fetchall())


# How to call the members that do not take X alone.
CALLS = {
    "adapt": lambda m, X, y: _call_predict(m.adapt(X, y), X, y),
    "column_table": lambda m, X, y: m.column_table(),
    "compute_metrics": lambda m, X, y: m.compute_metrics(X, y),
    "create_stream": lambda m, X, y: m.create_stream().transform(X),
    "drop_feature": lambda m, X, y: m.drop_feature(0).raw_score(X),
    "drop_term": lambda m, X, y: m.drop_term(0).raw_score(X),
    "get_feature_names_out": lambda m, X, y: m.get_feature_names_out(),
    "inverse_transform": lambda m, X, y: m.inverse_transform(m.transform(X)),
    "loading_table": lambda m, X, y: m.loading_table(),
    "match": lambda m, X, y: m.match(X, y),
    "module_": lambda m, X, y: [p.detach().numpy() for p in m.module_.parameters()],
    "most_similar": lambda m, X, y: m.most_similar("a1", 3),
    "move_channel": lambda m, X, y: m.move_channel(X, -1, 0),
    "partial_fit": _call_partial_fit,
    "predict": _call_predict,
    "predict_survival": lambda m, X, y: m.predict_survival(X, [0.1, 1, 99]),
    "predict_survival_function": lambda m, X, y: [
        curve(1) for curve in m.predict_survival_function(X)
    ],
    "reasons": _call_reasons,
    "recalibrate": lambda m, X, y: m.recalibrate(X, y).raw_score(X),
    "replace_term": _call_replace_term,
    "resample_series": lambda m, X, y: m.resample_series(X),
    "sample": _call_sample,
    "save_word2vec": _call_save_word2vec,
    "scale_term": lambda m, X, y: m.scale_term(0, 2).raw_score(X),
    "score": lambda m, X, y: m.score(X, y),
    "scorecard": lambda m, X, y: m.scorecard(),
    "skill_influence": lambda m, X, y: m.skill_influence(),
    "suggest_labels": lambda m, X, y: m.suggest_labels(X, y, 3),
    "term_table": lambda m, X, y: [m.term_table(name) for name in m.term_names_],
    "to_html": _call_to_html,
    "to_interpret": lambda m, X, y: m.to_interpret().term_scores_,
    "to_json": lambda m, X, y: m.from_json(m.to_json()).raw_score(X),
    "to_sql": _call_to_sql,
    "to_table": lambda m, X, y: m.to_table(),
}


def call_member(model, name, X, y):
    """Return the output of the method or property ``name``, as built-in types."""
    X = to_input(X)
    if name in CALLS:
        return to_builtin(CALLS[name](model, X, y))
    member = getattr(model, name)
    return to_builtin(member(X) if callable(member) else member)


def compute_outputs(model, X, y, exclude):
    """Return the output of each public member whose name is not in ``exclude``."""
    names = [name for name in list_public_members(model) if name not in exclude]
    return {name: call_member(model, name, X, y) for name in names}


def compute_branch_outputs(branch, model):
    """Return the outputs on the branch's test rows, except those of exports."""
    X, y = branch.make_test_rows()
    return compute_outputs(model, X, y, branch.unsupported_methods | EXPORT_METHODS)


def to_builtin(value):
    """Convert an output to built-in types and numeric arrays."""
    if isinstance(value, pd.DataFrame):
        return {name: to_builtin(column.tolist()) for name, column in value.items()}
    if isinstance(value, dict):
        return {key: to_builtin(item) for key, item in value.items()}
    value = value.toarray() if issparse(value) else value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return [to_builtin(item) for item in value]
    if pd.isna(value):
        return None
    if isinstance(value, str) and re.fullmatch(r"-?\d+\.\d+", value):
        return float(value)
    if isinstance(value, pd.Timestamp):
        return value.timestamp()
    if isinstance(value, pd.Timedelta):
        return value.total_seconds()
    return value.item() if isinstance(value, np.generic) else value


def assert_outputs_close(actual, expected, tolerance=0.0, path=""):
    """Compare nested outputs; ``path`` names the output in the failure message."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key, item in expected.items():
            assert_outputs_close(actual[key], item, tolerance, f"{path}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_outputs_close(actual_item, expected_item, tolerance, path)
    elif isinstance(actual, str) or isinstance(expected, str):
        # to_builtin converts "0.001" to a float but not "0", so only one may be text.
        assert isinstance(actual, str | float), path
        assert isinstance(expected, str | float), path
        _assert_texts_close(str(actual), str(expected), tolerance, path)
    elif isinstance(expected, float | np.ndarray):
        _assert_numbers_close(actual, expected, tolerance, path)
    else:
        assert actual == expected, path


def _assert_numbers_close(actual, expected, tolerance, path):
    """Allow ``tolerance`` relative to each value, and to the median magnitude."""
    magnitudes = np.abs(np.asarray(expected, float))
    finite_magnitudes = magnitudes[np.isfinite(magnitudes)]
    scale = np.median(finite_magnitudes) if finite_magnitudes.size else 0
    atol = tolerance * max(scale, 0.1)
    assert_allclose(actual, expected, rtol=tolerance, atol=atol, err_msg=path)


def _assert_texts_close(actual, expected, tolerance, path):
    """Compare decimals as numbers, and all else, such as codes and dates, exactly."""
    message = f"{path}: {actual!r} != {expected!r}"
    actual_parts = NUMERAL.split(actual)
    expected_parts = NUMERAL.split(expected)
    # The numerals are at the odd indices.
    assert actual_parts[::2] == expected_parts[::2], message
    for numerals in zip(actual_parts[1::2], expected_parts[1::2], strict=True):
        if all(numeral.lstrip("-").isdigit() for numeral in numerals):
            assert numerals[0] == numerals[1], message
        else:
            _assert_numbers_close(*map(float, numerals), tolerance, message)
