"""A network for tables in ONNX Runtime gives the results of ``predict``."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from torch import nn
from torch.nn import functional

from skdigest import NeuralClassifier, NeuralRegressor, neural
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

QUICK = {"max_iter": 2, "hidden_layer_sizes": [8, 4], "random_state": 0}
CASES = [
    ("poisson", {"exposure_column": "exposure"}),
    ("multiclass", {}),
    ("squared_error", {}),
    ("binary", {"techniques": neural.DropMax()}),
    ("tweedie", {"techniques": neural.BatchNorm(), "n_members": 1}),
    ("squared_error", {"techniques": neural.VariationalDropout()}),
    ("multiclass", {"techniques": neural.Pruning(0.3, 1)}),
    ("gamma", {}),
]
TABLE, Y = make_table(200, 0)
NUMBERS = TABLE[["size", "exposure", "code"]]


class ResidualModule(nn.Module):
    def __init__(self, input_shape, n_outputs):
        super().__init__()
        self.first = nn.Linear(input_shape[0], 6)
        self.block = nn.Sequential(
            *(nn.LayerNorm(6), nn.ELU(), nn.Linear(6, 6), nn.ReLU(inplace=True)),
            *(nn.Dropout(), nn.LeakyReLU(), nn.GELU("tanh"), nn.Softplus(), nn.Tanh()),
        )
        self.last = nn.Linear(8, n_outputs)

    def forward(self, x):
        hidden = self.first(x.float())
        residual = self.block(hidden) * 2
        residual += hidden
        gate = 1 - torch.sigmoid(x[:, 0]).unsqueeze(1) ** 2 / 2
        features = torch.cat([residual * gate, -x[..., -2:]], dim=-1)
        return functional.softmax(self.last(features.view(len(x), -1)), dim=-1)


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(5, 1))
        self.function = function

    def forward(self, x):
        return self.function(x @ self.weight)


def mutate_view(x):
    x = x + 1
    x[:, :1].mul_(2)
    return x


@pytest.mark.parametrize(
    "seed",
    [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))],
)
def test_generated_network_matches_predict(seed):
    task, parameters = CASES[seed]
    X, y, new_rows, column_parameters = make_generated_case(seed, task)
    if task in ("binary", "multiclass"):
        model = NeuralClassifier()
    else:
        model = NeuralRegressor(loss=task)
    model.set_params(**QUICK | parameters | column_parameters).fit(X, y)
    session = create_session(model.to_onnx())
    for rows in (new_rows, new_rows[:1], new_rows[:0]):
        outputs = run_session(session, make_feeds(session, rows))
        assert_outputs_match(outputs, model, rows)


@pytest.mark.slow
def test_forecast_of_several_targets_and_many_shops_matches_predict():
    rng = np.random.default_rng(0)
    days = np.repeat(np.arange(400), 4)
    dates = pd.Timestamp("2022").as_unit("s") + pd.to_timedelta(days, "D")
    X = pd.DataFrame({"date": dates.as_unit("s"), "counter": days})
    X["region"] = np.resize(list("abcd"), len(X))
    X["shop"] = [f"shop {index}" for index in rng.integers(90, size=len(X))]
    X.loc[:2, "date"] = pd.Timestamp("9999-12-31")
    X.loc[3, "shop"] = None
    y = days[:, None] / [20, 50] * (X[["region"]] == "a").to_numpy() + 1000
    y = rng.normal(y, 0.3)
    model = NeuralRegressor(**QUICK).fit(X[:1200], y[:1200])
    assert model.inputs_["embedded"]
    assert model.trend_["forecast"]["drifts"]
    assert model.trend_["reference"]["columns"] == [0, 1]
    assert len(model.trend_["isolated_dates"])
    X.loc[1500, ["date", "shop"]] = [None, "unseen"]
    assert_export_matches(model, X)


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in sorted(FIXTURE_DIRECTORY.glob("format_[12]/Neural*.xz"))
        if not any(word in path.stem for word in ("images", "conv", "constancy"))
    ],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.slow
def test_saved_network_matches_predict(path):
    fixture = read_fixture(path)
    model = pickle.loads(fixture["files"]["pickle"])
    X = to_input(fixture["X"])
    outputs = run_export(model.to_onnx(), X)
    method = getattr(model, "predict_proba", model.predict)
    assert_allclose([*outputs.values()][-1], method(X), atol=1e-6)


def test_module_of_the_user_matches_predict():
    model = NeuralClassifier(module=ResidualModule, **QUICK).fit(NUMBERS, Y > 4)
    probabilities = run_export(model.to_onnx(), NUMBERS)["probabilities"]
    assert_allclose(probabilities, model.predict_proba(NUMBERS), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (torch.erf, "erf"),
        (lambda x: x * x.sum(1).tolist()[0], "tolist"),
        (lambda x: x + torch.ones(len(x), 1), "add"),
        (lambda x: functional.dropout(x), "dropout"),
        (mutate_view, "mul"),
        (lambda x: x + x.long() * 0.5, "mul"),
        (lambda x: x * x.to(torch.bool).float(), "to"),
    ],
)
def test_call_without_an_equivalent_is_refused(function, name):
    model = NeuralRegressor(module=FunctionModule(function), **QUICK).fit(NUMBERS, Y)
    with pytest.raises(ValueError, match=f"call of '{name}'"):
        model.to_onnx()


def test_only_used_columns_are_inputs_and_exposure_is_checked():
    X = TABLE[["id", "exposure", "constant", "size"]].copy()
    model = NeuralRegressor(loss="poisson", exposure_column="exposure", **QUICK)
    proto = model.fit(X, np.exp(Y / 4)).to_onnx()
    assert [tensor.name for tensor in proto.graph.input] == ["exposure", "size"]
    X.loc[0, "exposure"] = -1
    with pytest.raises(InvalidArgument, match="'exposure' must be a number"):
        run_export(proto, X)


def test_text_and_images_are_refused():
    X, y = make_reviews(100)
    with pytest.raises(ValueError, match="column 'review': it is read as text"):
        NeuralClassifier(**QUICK).fit(X, y).to_onnx()
    images = np.random.default_rng(0).random((20, 4, 4))
    with pytest.raises(ValueError, match="fitted on a table"):
        NeuralClassifier(**QUICK).fit(images, y[:20]).to_onnx()
