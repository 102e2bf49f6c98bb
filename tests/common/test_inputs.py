"""Input containers, dtypes and validation of the estimators that accept tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier

from tests.estimators import (
    CAUSAL,
    NAMES,
    NUMBERS_ONLY,
    SUPERVISED,
    TABLE_NAMES,
    compute_output,
    make_small_data,
    make_tiny_estimator,
)

MIXED_TABLE_NAMES = [name for name in TABLE_NAMES if name not in NUMBERS_ONLY]


def fit_and_compute_output(name, X, y, **parameters):
    return compute_output(make_tiny_estimator(name, **parameters).fit(X, y), X)


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


NUMERIC_CONVERTERS = {
    "list": np.ndarray.tolist,
    "read-only": make_read_only,
    "fortran": np.asfortranarray,
    "object": lambda X: X.astype(object),
    "masked": np.ma.masked_invalid,
    "sparse": sparse.csr_array,
    "pandas": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "arrow": lambda X: pd.DataFrame(X).astype("double[pyarrow]"),
    "polars": lambda X: pl.DataFrame(X, nan_to_null=True),
}


@pytest.mark.parametrize("container", NUMERIC_CONVERTERS)
@pytest.mark.parametrize("name", TABLE_NAMES)
def test_output_is_independent_of_numeric_container(name, container):
    X, y = make_small_data(make_tiny_estimator(name))
    actual = fit_and_compute_output(name, NUMERIC_CONVERTERS[container](X), y)
    assert_allclose(actual, fit_and_compute_output(name, X, y), rtol=1e-5, atol=1e-6)


def make_mixed_table(name):
    X, y = make_small_data(make_tiny_estimator(name))
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    frame.loc[::9, "b"] = np.nan
    frame["colour"] = pd.Series(["red", "green", "blue", None] * 30, dtype=object)
    frame["flag"] = X[:, 2] > 0
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(120), "D")
    frame["constant"] = 7.0
    frame["copy"] = frame["a"]
    frame["empty"] = np.nan
    return frame, y


def format_numbers_as_text(frame):
    text = frame["b"].map(lambda value: " " if pd.isna(value) else repr(value))
    return frame.assign(b=text)


MIXED_CONVERTERS = {
    "categorical": lambda frame: frame.astype(
        {"colour": pd.CategoricalDtype(["unused", "green", "red", "blue"])}
    ),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda frame: frame.astype(object),
    "array": lambda frame: frame.to_numpy(),
    "list": lambda frame: frame.to_numpy().tolist(),
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast(
        {"colour": pl.Categorical, "day": pl.Date}
    ),
    "numbers as text": format_numbers_as_text,
}


@pytest.mark.parametrize("container", MIXED_CONVERTERS)
@pytest.mark.parametrize("name", MIXED_TABLE_NAMES)
def test_output_is_independent_of_mixed_container(name, container):
    frame, y = make_mixed_table(name)
    actual = fit_and_compute_output(name, MIXED_CONVERTERS[container](frame), y)
    assert_allclose(
        actual, fit_and_compute_output(name, frame, y), rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize("name", MIXED_TABLE_NAMES)
def test_values_unseen_in_training_give_finite_results(name):
    frame, y = make_mixed_table(name)
    X_test = frame[:3].assign(a=np.nan, colour="mauve", constant=8.0, empty="text")
    result = compute_output(make_tiny_estimator(name).fit(frame, y), X_test)
    assert np.isfinite(result).all()


@pytest.mark.parametrize(
    "name", [name for name in SUPERVISED if name in MIXED_TABLE_NAMES]
)
def test_constant_training_column_has_no_effect(name):
    frame, y = make_mixed_table(name)
    model = make_tiny_estimator(name).fit(frame, y)
    changed = frame.assign(constant=-1e6, empty=3.0)
    assert_allclose(compute_output(model, changed), compute_output(model, frame))


@pytest.mark.parametrize("name", MIXED_TABLE_NAMES)
def test_categorical_features_treats_integers_like_strings(name):
    X, y = make_small_data(make_tiny_estimator(name))
    frame = pd.DataFrame(X).add_prefix("x").assign(code=np.arange(120) % 4)
    string_frame = frame.assign(code="level " + frame["code"].astype(str))
    actual = fit_and_compute_output(name, frame, y, categorical_features=["code"])
    assert_allclose(actual, fit_and_compute_output(name, string_frame, y))


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_constant_and_duplicate_columns_give_finite_output(name):
    X, y = make_small_data(make_tiny_estimator(name))
    X = np.column_stack([X, X[:, 0], np.full(len(X), 0.1)])
    assert np.isfinite(fit_and_compute_output(name, X, y)).all()


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_input_is_not_modified(name):
    X, y = make_small_data(make_tiny_estimator(name))
    X_before = X.copy()
    y_before = np.copy(y)
    result = fit_and_compute_output(name, X, y)
    assert_array_equal(X, X_before)
    assert_array_equal(y, y_before)
    assert not np.shares_memory(result, X)


@pytest.mark.parametrize(
    "name", [n for n in TABLE_NAMES if n not in {"DRAGANSampler", *CAUSAL}]
)
def test_rows_are_independent(name):
    X, y = make_small_data(make_tiny_estimator(name))
    model = make_tiny_estimator(name).fit(X, y)
    row_outputs = np.concatenate([compute_output(model, X[[i]]) for i in range(15)])
    assert_allclose(row_outputs, compute_output(model, X)[:15], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_invalid_tables_raise_value_error(name):
    X, y = make_small_data(make_tiny_estimator(name))
    frame = pd.DataFrame(X, columns=list("abcde"))
    infinite = frame.assign(c=np.where(frame.index == 5, np.inf, frame["c"]))
    with pytest.raises(ValueError, match="Expected 2D array"):
        make_tiny_estimator(name).fit(X[:, 0], y)
    with pytest.raises(ValueError, match="X is empty"):
        make_tiny_estimator(name).fit(frame[:0], y)
    model = make_tiny_estimator(name).fit(frame, y)
    if name in NUMBERS_ONLY:  # these have no encoder to clip infinity
        with pytest.raises(ValueError, match="Column 'c' contains infinity"):
            make_tiny_estimator(name).fit(infinite, y)
        with pytest.raises(ValueError, match="Column 'c' contains infinity"):
            compute_output(model, infinite)
    else:
        assert np.isfinite(compute_output(model, infinite)).all()
        assert np.isfinite(
            compute_output(make_tiny_estimator(name).fit(infinite, y), infinite)
        ).all()
    with pytest.raises(ValueError, match="Column 'd' holds text such as 'many'"):
        compute_output(model, frame.assign(d="many"))
    with pytest.raises(ValueError, match=r"unseen at fit time:\s+- z"):
        compute_output(model, frame.rename(columns={"a": "z"}))
    with pytest.raises(ValueError, match="same order"):
        compute_output(model, frame[list("bacde")])


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_reordered_integer_column_labels_raise_value_error(name):
    X, y = make_small_data(make_tiny_estimator(name))
    frame = pd.DataFrame(X)
    model = make_tiny_estimator(name).fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        compute_output(model, frame[[1, 0, 2, 3, 4]])


@pytest.mark.parametrize("name", SUPERVISED)
def test_invalid_targets_raise_value_error(name):
    X, y = make_small_data(make_tiny_estimator(name))
    with pytest.raises(ValueError, match="X has 120 rows and y has 119"):
        make_tiny_estimator(name).fit(X, y[1:])
    if is_classifier(make_tiny_estimator(name)):
        with pytest.raises(ValueError, match="only one class, 'yes'"):
            make_tiny_estimator(name).fit(X, ["yes"] * len(X))
    else:
        with pytest.raises(ValueError, match="y contains NaN"):
            make_tiny_estimator(name).fit(X, np.where(y > 1, np.nan, y))


@pytest.mark.parametrize("name", NAMES)
def test_invalid_parameter_error_names_parameter(name):
    X, y = make_small_data(make_tiny_estimator(name))
    for parameter in make_tiny_estimator(name).get_params(deep=False):
        # Any text may be a label.
        for invalid_value in (
            [] if parameter == "outlier_label" else "nonsense",
            np.nan,
        ):
            with pytest.raises(ValueError, match=parameter):
                make_tiny_estimator(name, **{parameter: invalid_value}).fit(X, y)
