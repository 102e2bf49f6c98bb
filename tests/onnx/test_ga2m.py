"""A GA2M in ONNX Runtime gives the results of ``predict``."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from skdigest import GA2M, GA2MClassifier, GA2MRegressor, GA2MSurvival
from tests.onnx.tables import make_generated_case, make_table
from tests.onnx_runtime import (
    assert_export_matches,
    assert_outputs_match,
    create_session,
    make_feeds,
    run_export,
    run_session,
)
from tests.saved.branches import to_input
from tests.saved.write import FIXTURE_DIRECTORY, read_fixture
from tests.text_data import make_reviews

QUICK = {"max_iter": 4, "interactions": 0, "random_state": 0}
TASKS = [
    ("squared_error", {"offset_column": "size"}),
    ("binary", {"offset_column": "size"}),
    ("multiclass", {}),
    ("poisson", {"exposure_column": "exposure"}),
    ("quantile", {"quantile": 0.8}),
    ("huber", {"link": "log"}),
    ("tweedie", {"exposure_column": "exposure", "offset_column": "size"}),
    ("gamma", {"bin_edges": {"size": [-0.5, 0.8]}}),
    ("binary", {"monotonic_cst": {"size": 1}, "smoothness": {"exposure": 0.6}}),
]
SUBPROCESS_SCRIPT = """
import json, sys
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
feeds = {"size": numpy.array([0.5]), "city": numpy.array(["Oslo"])}
print(json.dumps(session.run(["predictions"], feeds)[0].tolist()))
assert not {"skdigest", "torch", "onnx", "sklearn"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def small_model():
    X, y = make_table(300, 0)
    X = X[["size", "city", "exposure"]].fillna({"size": 0})
    model = GA2MRegressor(**QUICK | {"interactions": [("size", "city")]})
    return model.fit(X, y), X


def fit_generated_model(seed):
    """Return a model whose terms all have scores, and rows unlike those of fit."""
    task, parameters = TASKS[seed % len(TASKS)]
    X, y, new_rows, column_parameters = make_generated_case(seed, task)
    rng = np.random.default_rng(seed)
    fixed = {parameters.get("offset_column"), parameters.get("exposure_column")}
    for name in fixed - {None}:
        X[name] = X[name].fillna(1)
        new_rows[name] = new_rows[name].clip(-3, 3).fillna(1)
    columns = [name for name in X if name not in fixed | {"id"}]
    pairs = {tuple(sorted(rng.choice(columns, 2, replace=False))) for _ in range(3)}
    loss = "log_loss" if task in ("binary", "multiclass") else task
    parameters = QUICK | parameters | column_parameters
    if "smoothness" not in parameters:
        parameters["interactions"] = sorted(pairs)
    model = GA2M(loss, special_values={"amount": [-999]}, **parameters).fit(X, y)
    # Distinct scores reveal any row in a wrong bin.
    terms = [
        term._replace(scores=term.scores + rng.normal(0, 0.1, term.scores.shape))
        for term in model._get_model().terms
    ]
    model._store_model(replace(model._get_model(), terms=terms))
    return model, new_rows


@pytest.mark.parametrize(
    "seed",
    [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 18))],
)
def test_generated_model_matches_predict(seed):
    model, X = fit_generated_model(seed)
    session = create_session(model.to_onnx(contributions=True))
    for rows in (X, X[:1], X[:0]):
        outputs = run_session(session, make_feeds(session, rows))
        assert_outputs_match(outputs, model, rows)


@pytest.mark.slow
def test_learned_calendar_and_forecast_match_predict():
    rng = np.random.default_rng(0)
    dates = pd.date_range("2020-06-01", "2030-12-31")
    delays = rng.integers(10, size=len(dates))
    X = pd.DataFrame({"due": dates, "paid": dates + pd.to_timedelta(delays, "D")})
    sales = dates[40::97]
    y = rng.normal(np.arange(len(dates)) / 50, 2) + 10 * (delays > 6)
    y += 40 * dates.isin(sales) + 20 * (dates.day == 15) + 30 * dates.is_month_end
    y -= 60 * (dates.strftime("%m%d") == "0704")
    model = GA2MRegressor(holidays=sales, random_state=0).fit(X[:1300], y[:1300])
    parts = ["holiday", "special day", "day of month", "days to month end"]
    expected_names = {"paid (days since due)", *(f"due ({part})" for part in parts)}
    assert expected_names <= set(
        np.compress(model.term_importances_, model.term_names_)
    )
    assert_export_matches(model, X, contributions=True)


@pytest.mark.parametrize(
    "path",
    sorted(FIXTURE_DIRECTORY.glob("format_[12]/GA2M*.xz")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.slow
def test_saved_model_matches_predict(path):
    fixture = read_fixture(path)
    X = to_input(fixture["X"])
    files = fixture["files"]
    for model in (pickle.loads(files["pickle"]), GA2M.from_json(files["json"])):
        # The feature table has numbers and seconds in place of their text.
        columns = pd.DataFrame(model.feature_table(X))
        outputs = run_export(model.to_onnx(contributions=True), columns)
        assert_outputs_match(outputs, model, X)


def test_numbers_and_dates_stored_as_text_are_doubles():
    dates = pd.date_range("2024", periods=300, freq="7h")
    prices = 40.0 * np.arange(300)
    X = pd.DataFrame(
        {
            "when": dates.strftime("%Y-%m-%d %H:%MZ"),
            "price": [f"${price:,.2f}" for price in prices],
            "time": dates.strftime("%I:%M %p"),
        }
    )
    model = GA2MRegressor(**QUICK, required_terms=list(X)).fit(X, dates.hour + prices)
    parsed = {"when": dates.tz_localize("UTC"), "price": prices}
    parsed["time"] = 3600 * dates.hour
    assert_outputs_match(run_export(model.to_onnx(), pd.DataFrame(parsed)), model, X)


def test_survival_model_gives_the_log_relative_hazard(small_model):
    X = small_model[1]
    times = np.random.default_rng(0).exponential(np.exp(-X["size"]))
    y = pd.DataFrame({"event": times < 2, "duration": times.clip(max=2)})
    model = GA2MSurvival(**QUICK).fit(X, y)
    outputs = run_export(model.to_onnx(contributions=True), X)
    assert_outputs_match(outputs, model, X)
    assert np.corrcoef(outputs["predictions"], X["size"])[0, 1] > 0.8


def test_edited_model_matches_predict(small_model):
    model, X = small_model
    edited = model.scale_term("size", 0.5).recalibrate(X, X["size"])
    assert_export_matches(edited, X, contributions=True)


def test_constant_model_predicts_every_row(small_model):
    model, X = small_model
    for name in X:
        model = model.drop_feature(name)
    assert_export_matches(model, X, contributions=True)


def test_dropped_column_is_not_needed(small_model):
    model, X = small_model
    edited = model.drop_feature("city")
    expected = edited.predict(X[:3])
    rows = X[:3].drop(columns="city")
    for loaded in (edited, GA2M.from_json(edited.to_json())):
        assert_allclose(loaded.predict(rows.to_dict("records")), expected)
        assert_allclose(loaded.predict(rows.to_dict("list")), expected)
        assert_allclose(loaded.predict(rows.iloc[0].to_dict()), expected[:1])
    assert_allclose(run_export(edited.to_onnx(), rows)["predictions"], expected)
    assert "city" not in edited.to_sql()
    with pytest.raises(ValueError, match=r"lacks the columns \['city'\]"):
        model.predict(rows.to_dict("records"))
    with pytest.raises(ValueError, match=r"lacks the columns \['size'\]"):
        edited.predict({"exposure": 1.0})


@pytest.mark.parametrize(
    "names",
    [
        ["predictions", "probabilities", "predictions_"],
        ["unsqueeze_1", "constant_0", "rows"],
        ["größe ✓", "a'\"; {0}\n", "東京/0:1"],
        [0, 1, 5],
    ],
    ids=["outputs", "internal", "unicode", "integers"],
)
def test_inputs_have_the_names_of_the_columns(small_model, names):
    X = small_model[1].set_axis(names, axis=1)
    y = np.where(X[names[0]] > 0, "ja ✓", "predictions")
    model = GA2MClassifier(**QUICK, required_terms=[0, 1, 2]).fit(X, y)
    session = create_session(model.to_onnx())
    assert [tensor.name for tensor in session.get_inputs()] == list(map(str, names))
    results = session.run(None, make_feeds(session, X))
    outputs = dict(zip(["predictions", "probabilities"], results, strict=True))
    assert_outputs_match(outputs, model, X)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["ja ✓", "predictions"]
    assert json.loads(metadata["terms"]) == model.term_names_


@pytest.mark.parametrize(
    "labels", [[False, True], [0.5, 1.5], np.uint8([3, 7]), np.array([2, 10], object)]
)
def test_array_without_names_keeps_its_labels(labels):
    X = np.random.default_rng(0).normal(size=(100, 2)).round()
    y = np.take(labels, (X[:, 1] > 0).astype(int))
    model = GA2MClassifier(**QUICK, categorical_features=[1]).fit(X, y)
    assert_export_matches(model, X)


@pytest.mark.parametrize(
    ("name", "value"), [("exposure", -1), ("exposure", np.nan), ("size", np.nan)]
)
def test_invalid_exposure_or_offset_fails_the_run(small_model, name, value):
    X = small_model[1].copy()
    model = GA2MRegressor(
        "poisson", exposure_column="exposure", offset_column="size", **QUICK
    ).fit(X, np.arange(len(X)) % 3)
    X.loc[2, name] = value
    with pytest.raises(InvalidArgument, match=f"'{name}' must be a number"):
        run_export(model.to_onnx(), X)


def test_text_term_is_refused_until_it_is_dropped():
    X, y = make_reviews()
    model = GA2MClassifier(**QUICK).fit(X, y)
    with pytest.raises(ValueError, match="text column 'review'"):
        model.to_onnx()
    assert_export_matches(model.drop_feature("review"), X, contributions=True)


@pytest.mark.parametrize("offsets", [["-05:00"], ["+09:00", "-05:00"]], ids=str)
def test_dates_with_utc_offsets_are_refused_until_they_have_a_zone(offsets):
    dates = pd.date_range("2024", periods=200, freq="7h")
    texts = dates.strftime("%Y-%m-%d %H:%M") + np.resize(offsets, 200)
    model = GA2MRegressor(**QUICK).fit(pd.DataFrame({"when": texts}), dates.hour)
    with pytest.raises(ValueError, match=r"'when'.* UTC offset"):
        model.to_onnx()
    X = pd.DataFrame(
        {"when": pd.to_datetime(texts, utc=True).tz_convert("America/New_York")}
    )
    assert_export_matches(model.fit(X, dates.hour), X + pd.Timedelta(days=180))


def test_missing_extra_is_named(small_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx.helper", None)
    with pytest.raises(ImportError, match="'onnx' extra"):
        small_model[0].to_onnx()


def test_file_runs_without_skdigest_or_torch(small_model, tmp_path):
    model = small_model[0].drop_feature("exposure")
    path = tmp_path / "model.onnx"
    path.write_bytes(model.to_onnx().SerializeToString())
    command = [sys.executable, "-c", SUBPROCESS_SCRIPT, path]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    assert_allclose(json.loads(output), model.predict({"size": 0.5, "city": "Oslo"}))


@pytest.mark.slow
def test_export_does_not_import_torch(small_model):
    script = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer); "
        "assert 'onnx' not in sys.modules; model.to_onnx(); "
        "assert not {'torch', 'skl2onnx'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, input=pickle.dumps(small_model[0]), check=False)
    assert result.returncode == 0
