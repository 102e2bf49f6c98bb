"""Every branch of every estimator, with data on which it is quick to fit.

A branch is a configuration that has its own kind of fitted state, or its own code path
to read it. Tables are dicts of lists, so that a fixture names no data frame library.
"""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier

from skdigest import neural
from skdigest.nn.decoders import UPSAMPLINGS
from tests.estimators import (
    NAMES,
    make_documents,
    make_small_data,
    make_survival_target,
    make_tiny_estimator,
    make_typical_data,
)

N_ROWS = 120
N_TEST_ROWS = 30
HOLIDAYS = [dt.datetime(year, 12, 5 + year % 7) for year in range(2021, 2025)]


@dataclass(frozen=True)
class Branch:
    """An estimator's name, its data, and the parameters that override ``TINY``."""

    name: str
    make_data: Callable
    parameters: dict | Callable = field(default_factory=dict)
    make_fit_params: Callable = lambda X, y: {}
    # Whether the state contains a user's object, which skops cannot serialize.
    has_user_objects: bool = False
    # The public methods that raise a ValueError in this branch.
    unsupported_methods: frozenset = frozenset()

    def make_estimator(self):
        parameters = self.parameters() if callable(self.parameters) else self.parameters
        if self.name.startswith("GA2M"):
            parameters = {"max_pair_bins": 6} | parameters
        return make_tiny_estimator(self.name, **parameters)

    def fit(self, model=None):
        X, y = self.make_data()
        model = self.make_estimator() if model is None else model
        return model.fit(to_input(X), y, **self.make_fit_params(X, y))

    def make_test_rows(self):
        """Return the rows to call the methods on; a table gets unseen values."""
        X, y = self.make_data()
        y = None if y is None else y[:N_TEST_ROWS]
        if not isinstance(X, dict):
            return X[:N_TEST_ROWS], y
        X = {name: values[:N_TEST_ROWS] for name, values in X.items()}
        for name in X.keys() & UNSEEN_VALUES.keys():
            X[name][: len(UNSEEN_VALUES[name])] = UNSEEN_VALUES[name]
        return X, y


UNSEEN_VALUES = {
    "sold": [dt.datetime(2024, 1, 31), dt.datetime(2024, 12, 6)],
    "a": [None, 40.0],
    "colour": ["mauve", "RED", "red ", None, "None"],
    "constant": [7.0, 8.0, None],
    "empty": [None, None, None, "text"],
    "wall": ["None", None, "NA", "Brick"],
    "month": ["Jan 05, 2021", "May 05, 2020"],
    "price": ["?", " 12.5 ", "n/a"],
    "zip": ["2139", "99999"],
}


def to_input(X):
    return pd.DataFrame(X) if isinstance(X, dict) else X


def make_features():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(N_ROWS, 2)) @ rng.normal(size=(2, 5))
    return X + 0.3 * rng.normal(size=X.shape)


def make_targets(kind):
    rng = np.random.default_rng(2)
    X = make_features()
    signal = X[:, 0] + X[:, 1] * X[:, 2] + (np.arange(N_ROWS) % 4 == 0)
    classes = np.digitize(signal, np.quantile(signal, [1 / 3, 2 / 3]))
    return {
        None: None,
        "binary": np.where(signal > np.median(signal), "yes", "no"),
        "classes": classes,
        "partial_labels": np.where(np.arange(N_ROWS) % 3 == 0, classes, -1),
        "number": signal + 0.1 * rng.normal(size=N_ROWS),
        "numbers": np.column_stack([signal, X[:, 3]]),
        "positive": 1 + rng.poisson(np.exp(signal.clip(-2, 2))).astype(float),
        "survival": make_survival_target(signal),
        "tags": (X[:, :2] > 0).astype(int),
    }[kind]


def make_array_factory(target=None):
    return lambda: (make_features(), make_targets(target))


def make_table_factory(target=None, column_names=None):
    """Return a data factory for a table with every common column kind."""

    def make_data():
        X = make_features()
        rows = range(N_ROWS)
        start = dt.datetime(2020, 1, 1)
        columns = {
            "a": X[:, 0].tolist(),
            "b": [None if i % 9 == 0 else X[i, 1].item() for i in rows],
            "c": X[:, 2].tolist(),
            "count": [1 + i * i % 7 for i in rows],
            "flag": (X[:, 3] > 0).tolist(),
            "colour": [*["red", "green", "blue", None] * 29, *"wxyz"],
            "day": [start + dt.timedelta(hours=61 * (i * 7 % N_ROWS)) for i in rows],
            "constant": [7.0] * N_ROWS,
            "empty": [None] * N_ROWS,
        }
        return {name: columns[name] for name in column_names or columns}, make_targets(
            target
        )

    return make_data


def make_text_table_factory(target=None):
    """Return a data factory for a table with numbers and dates formatted as text."""

    def make_data():
        X = make_features()
        rows = range(N_ROWS)
        zone = dt.timezone(dt.timedelta(hours=2))
        start = dt.datetime(2020, 1, 1, tzinfo=zone)
        columns = {
            "price": [f"{x:.3f}" for x in X[:, 0]],
            "wall": ["None", "brick", "stone", "NA"] * 30,
            "month": [f"{m} 05, 2020" for m in ("Jan", "Feb", "Mar", "Apr")] * 30,
            "weight": [f"{i % 30} kg" for i in rows],
            "clock": [f"{i % 24:02}:30:00" for i in rows],
            "zip": ["02139", "10001", "94103"] * 40,
            "customer": [f"customer-{i:x}" for i in rows],
            "moment": [start + dt.timedelta(hours=9 * x) for x in X[:, 1].round(2)],
            "wait": [dt.timedelta(minutes=round(60 + 9 * x)) for x in X[:, 2]],
        }
        return columns, make_targets(target)

    return make_data


def make_sales_table():
    """Return orders with a trend and every calendar part."""
    rng = np.random.default_rng(7)
    days = pd.date_range("2021-01-01", "2023-12-31")
    delays = rng.integers(9, size=len(days))
    is_north = np.arange(len(days)) % 2
    columns = {
        "sold": days.to_pydatetime().tolist(),
        "paid": (days + pd.to_timedelta(delays, "D")).to_pydatetime().tolist(),
        "shop": np.where(is_north, "north", "south").tolist(),
    }
    effects = [days.day_of_year == 359, days.is_month_end, days.isin(HOLIDAYS)]
    trend = np.linspace(0, 9, len(days)) * is_north
    return columns, rng.normal(trend + 30 * np.sum(effects, axis=0) + delays / 3)


def make_high_cardinality_factory(target):
    def make_data():
        X = np.tile(make_features()[:, :2], (3, 1))
        shops = np.array([f"shop {chr(0x100 + i % 70)}" for i in range(len(X))], object)
        return np.column_stack([X, shops]), np.tile(make_targets(target), 3)

    return make_data


def make_image_factory(target=None, shape=(8, 8), dtype=np.float32):
    def make_data():
        rng = np.random.default_rng(3)
        pixels = 100 + 20 * rng.normal(size=(N_ROWS, *shape))
        pixels[:, :3] += 15 * make_targets("classes").reshape(-1, *[1] * len(shape))
        return pixels.clip(0, 255).astype(dtype), make_targets(target)

    return make_data


def make_waves():
    rng = np.random.default_rng(4)
    time = np.arange(240) / 2
    X = np.column_stack([np.sin(time), np.cos(time), 3 * np.sin(time)])
    X += 0.05 * rng.normal(size=X.shape)
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


def make_drifting_series():
    """Return a meter, an angle, and a level with a sentinel; some times are absent."""
    X = make_features()
    rows = np.arange(N_ROWS)
    columns = {
        "meter": np.abs(X[:, 0]).cumsum(),
        "direction": (20 * X[:, 1]) % 360,
        "level": np.where(rows % 40 == 13, -999, X[:, 2]),
    }
    incomplete = {
        name: np.where(rows % 7 == index, np.nan, values).tolist()
        for index, (name, values) in enumerate(columns.items())
    }
    return {"time": (rows + rows // 10).tolist(), **incomplete}, None


def make_long_table():
    start = dt.datetime(2021, 3, 1)
    rows = range(240)
    columns = {
        "site": [f"site {i // 20}" for i in rows],
        "time": [start + dt.timedelta(hours=i + i // 7) for i in rows],
    }
    return columns | dict(zip("uvw", make_waves().T.tolist(), strict=True)), None


def make_incomplete_rows():
    X = np.tanh(make_features()) ** 3
    X[:, 4] = np.abs(X[:, 0])
    return np.where(np.random.default_rng(5).random(X.shape) < 0.2, np.nan, X), None


def make_sequence_factory(target=None):
    def make_data():
        X = [make_waves()[i : i + 3 + i % 4] for i in range(N_ROWS)]
        return X, make_targets(target)

    return make_data


def make_labeled_outliers():
    return make_features(), np.where(np.arange(N_ROWS) % 20 == 0, -1, 1)


def add_unlocated_images(X, y):
    return X, np.where(np.arange(len(y))[:, None] % 3 == 0, np.nan, y)


def make_texts():
    return make_documents()[0], None


def make_counts():
    rates = 0.01 + 2 * (np.arange(200)[:, None] % 30 == np.arange(60) // 2)
    return np.random.default_rng(6).poisson(rates).astype(float), None


def make_default_factory(name):
    return lambda: make_small_data(make_tiny_estimator(name))


def make_transformed_factory(name, transform):
    return lambda: transform(*make_default_factory(name)())


# Fixtures pickle this function by name, so its name and module must not change.
def small_module(shape=(5,), n_outputs=3):
    layers = (
        torch.nn.Linear(shape[0], 6),
        torch.nn.Tanh(),
        torch.nn.Linear(6, n_outputs),
    )
    return torch.nn.Sequential(*layers)


def make_seeded_module():
    """Return a module whose weights need no global generator."""
    with torch.device("meta"):
        module = small_module()
    generator = torch.Generator().manual_seed(0)
    for weight in module.to_empty(device="cpu").parameters():
        weight.data.normal_(generator=generator)
    return module


def make_skorch_net():
    return NeuralNetClassifier(
        make_seeded_module(),
        criterion=torch.nn.CrossEntropyLoss,
        max_epochs=1,
        verbose=0,
    )


def make_task_params(X, y):
    return {"groups": np.arange(len(y)) % 10}


def make_source_params(X, y):
    return {"X_source": to_input(X), "y_source": np.arange(len(y)) % 4}


def make_technique_branch(name, make_data, *technique_classes):
    return Branch(
        name, make_data, lambda: {"techniques": [kind() for kind in technique_classes]}
    )


def make_detector_branch(make_data, estimator, has_user_objects=False, **parameters):
    return Branch(
        "MahalanobisOODDetector",
        make_data,
        lambda: {"estimator": estimator(), **parameters},
        has_user_objects=has_user_objects,
    )


def make_network():
    return make_tiny_estimator("NeuralClassifier")


IMPUTER_PARAMS = {"max_iter": 40, "learning_rate": 0.03}
KEY_PARAMS = {"id_column": "site", "time_column": "time"}
PAPER_PARAMS = {"teacher": False, "means": "fixed", "consistency_weight": 1.0}
HOLIDAY_PARAMS = {"holidays": [day.isoformat() for day in HOLIDAYS]}
SHAPE_PARAMS = {"monotonic_cst": {"a": 1}, "smoothness": {"c": 1.0}}
SCORECARD_PARAMS = {
    "bin_edges": {"a": [0.0]},
    "special_values": {"count": [1]},
    "offset_column": "c",
}
PAIR_PARAMS = {"interactions": [("b", "c"), ("colour", "a"), ("colour", "count")]}

_VARIANTS = {
    "AttentiveReader": {
        "impatient": (
            make_default_factory("AttentiveReader"),
            {"attention": "impatient"},
        ),
        "uniform": (make_default_factory("AttentiveReader"), {"attention": "uniform"}),
        "extractive": (
            make_transformed_factory(
                "AttentiveReader", lambda X, y: (X, [d[:2] for d in X[:, 0]])
            ),
        ),
    },
    "ConstituencyParser": {
        "paper": (
            make_default_factory("ConstituencyParser"),
            {"pointer": False, "n_layers": 2},
        ),
    },
    "DRAGANSampler": {
        "frame": (make_table_factory("binary"),),
        "tags": (make_array_factory("tags"),),
        "images": (make_image_factory("classes", (6, 6, 3), np.uint8),),
        "convolved": (make_image_factory("classes", (12, 13), np.uint8),),
        "spelled": (make_text_table_factory("binary"),),
    },
    "EmbeddingAligner": {
        "pairs": (
            make_default_factory("EmbeddingAligner"),
            {},
            lambda X, y: {"pairs": "rows"},
        ),
    },
    "FlowGMMClassifier": {
        "frame": (make_table_factory("partial_labels"),),
        "numbers": (make_array_factory("partial_labels"),),
        "categories": (make_table_factory("partial_labels", ["colour", "flag"]),),
        "paper": (make_array_factory("partial_labels"), PAPER_PARAMS),
        "images": (make_image_factory("partial_labels", (4, 4)),),
        "spelled": (make_text_table_factory("binary"),),
    },
    "FrageEmbedding": {"skip_gram": (make_texts, {"adversarial_weight": 0})},
    "GA2MClassifier": {
        "binary": (
            make_table_factory("binary"),
            PAIR_PARAMS | {"categorical_features": ["count"]},
        ),
        "multiclass": (make_table_factory("classes"),),
        "shaped": (make_table_factory("binary"), SHAPE_PARAMS),
        "filed": (make_table_factory("binary"), SCORECARD_PARAMS),
    },
    "GA2MRegressor": {
        "frame": (make_table_factory("number"), PAIR_PARAMS),
        "quantile": (
            make_array_factory("number"),
            {"loss": "quantile", "quantile": 0.8},
        ),
        "exposure": (
            make_table_factory("positive"),
            {"loss": "poisson", "exposure_column": "count"},
        ),
        "tweedie": (make_array_factory("positive"), {"loss": "tweedie"}),
        "log_link": (make_table_factory("positive"), {"link": "log"}),
        "forecast": (make_sales_table, HOLIDAY_PARAMS),
        "spelled": (make_text_table_factory("number"),),
    },
    "GA2MSurvival": {
        "frame": (make_table_factory("survival"), PAIR_PARAMS | {"horizon": 0.5}),
        "filed": (make_table_factory("survival"), SCORECARD_PARAMS),
    },
    "GRUIImputer": {
        "rows": (make_incomplete_rows, IMPUTER_PARAMS | {"ordered": False}),
        "series": (lambda: (make_waves(), None), IMPUTER_PARAMS | {"ordered": True}),
        "causal": (make_long_table, IMPUTER_PARAMS | KEY_PARAMS | {"causal": True}),
        "keys": (
            make_long_table,
            IMPUTER_PARAMS | KEY_PARAMS | {"keep_keys": True, "add_indicator": True},
        ),
        "drifting": (make_drifting_series, IMPUTER_PARAMS | {"time_column": "time"}),
        "drifting_causal": (
            make_drifting_series,
            IMPUTER_PARAMS | {"time_column": "time", "causal": True},
        ),
        "mixed": (
            make_table_factory(column_names=["a", "b", "count", "flag", "colour"]),
            IMPUTER_PARAMS,
        ),
        "adversarial": (
            lambda: (make_waves().reshape(20, 12, 3), None),
            IMPUTER_PARAMS | {"adversarial_weight": 0.1},
        ),
    },
    "GeometricAnomalyDetector": {
        "frame": (make_table_factory(),),
        "known": (make_labeled_outliers,),
        "images": (make_image_factory(), {"n_transformations": 8}),
        "shifts": (
            make_image_factory(None, (4, 6, 3)),
            {"n_transformations": 72, "image_score": "softmax", "learning_rate": 0.03},
        ),
        "wide_resnet": (
            make_image_factory(None, (4, 4)),
            {
                "n_transformations": 8,
                "image_network": "wide_resnet",
                "image_score": "softmax",
                "max_iter": 1,
            },
        ),
    },
    "ImageSegmenter": {
        kind: (
            make_default_factory("ImageSegmenter"),
            {"upsampling": kind, "skip": i % 2 == 0, "residual": i < 3},
        )
        for i, kind in enumerate(UPSAMPLINGS)
    },
    "KnowledgeTracer": {
        "timed": (
            make_transformed_factory(
                "KnowledgeTracer",
                lambda X, y: (np.column_stack([X, np.arange(len(X))[::-1] // 2]), y),
            ),
            {"time_column": 3},
        ),
    },
    "MAMLClassifier": {
        "tasks": (make_table_factory("binary"), {}, make_task_params),
        "ways": (
            make_image_factory("classes"),
            {"n_ways": 2, "hidden_layer_sizes": 4, "max_iter": 2},
        ),
    },
    "MAMLRegressor": {
        "targets": (
            make_table_factory("numbers"),
            {"first_order": True},
            make_task_params,
        )
    },
    "MahalanobisOODDetector": {
        "frame": (make_table_factory("binary"),),
        "known": (make_labeled_outliers,),
        "relative": (make_array_factory("classes"), {"relative": True}),
        "spelled": (make_text_table_factory(),),
    },
    "NeuralClassifier": {
        "frame": (make_table_factory("binary"),),
        "embedded": (make_high_cardinality_factory("classes"),),
        "images": (make_image_factory("classes", (6, 6, 3)),),
        "flat_images": (make_image_factory("classes", (36,)), {"image_shape": (6, 6)}),
    },
    "NeuralRegressor": {
        "targets": (make_table_factory("numbers"),),
        "calendar": (make_sales_table, HOLIDAY_PARAMS),
    },
    "NewSampClassifier": {
        "multiclass": (make_table_factory("classes"), {"scale": False})
    },
    "NewSampRegressor": {
        "poisson": (make_table_factory("positive"), {"loss": "poisson"})
    },
    "PIPDimensionSelector": {
        "sparse": (make_counts,),
        "frame": (make_table_factory(),),
        "unscaled": (make_array_factory(), {"scale": False}),
        **{
            kind: (make_texts, {"signal": kind})
            for kind in ("word2vec", "glove", "lsa")
        },
    },
    "PredictionDepth": {
        "frame": (make_table_factory("binary"),),
        "images": (make_image_factory("classes", (4, 4)),),
    },
    "SelectiveTransferClassifier": {
        "source": (make_table_factory("binary"), {}, make_source_params),
        "images": (
            make_image_factory("classes"),
            {"hidden_layer_sizes": 4},
            make_source_params,
        ),
    },
    "Seq2Seq": {
        "tokens": (
            make_transformed_factory(
                "Seq2Seq", lambda X, y: (X, [[ord(c), 7] for c in y])
            ),
            {"attention": False},
        ),
        "frames": (make_sequence_factory("binary"),),
    },
    "SequenceClassifier": {
        "frames": (make_sequence_factory("classes"), {"cell": "gru"}),
        "relational": (
            make_default_factory("SequenceClassifier"),
            {"cell": "relational"},
        ),
        "pretrained": (
            make_default_factory("SequenceClassifier"),
            {"pretrain": "autoencoder", "pretrain_iter": 1},
        ),
    },
    "SequenceEncoder": {
        "frames": (make_sequence_factory(), {"window": 1, "pooling": "max"}),
        "translator": (
            make_default_factory("SequenceEncoder"),
            lambda: {
                "translator": make_tiny_estimator("Seq2Seq").fit(
                    *make_default_factory("Seq2Seq")()
                )
            },
        ),
    },
    "SupervisedLDARegressor": {
        "targets": (
            make_transformed_factory(
                "SupervisedLDARegressor", lambda X, y: (X, make_targets("numbers"))
            ),
        ),
    },
    "TableEncoder": {
        "robust": (make_table_factory(), {"scaling": "robust", "max_categories": 2}),
        "holidays": (make_sales_table, HOLIDAY_PARAMS),
        "ordinal": (make_text_table_factory(), {"encoding": "ordinal"}),
        "spelled": (make_text_table_factory(),),
    },
    "ViewportLocator": {
        "gate": (
            make_transformed_factory("ViewportLocator", add_unlocated_images),
            {"gazetteer": [["Suva", 178.4, -18.1]]},
        ),
    },
    "Vocabulary": {"pruned": (make_texts, {"max_words": 9, "stop_words": ["a1"]})},
}

_BRANCHES = {
    **{name: Branch(name, lambda name=name: make_typical_data(name)) for name in NAMES},
    **{
        f"{name}-{variant}": Branch(name, *arguments)
        for name, variants in _VARIANTS.items()
        for variant, arguments in variants.items()
    },
    "GA2M": Branch("GA2M", make_table_factory("binary"), {"max_iter": 8}),
    "MahalanobisOODDetector-network": make_detector_branch(
        make_table_factory("binary"), make_network
    ),
    "MahalanobisOODDetector-images": make_detector_branch(
        make_image_factory("classes", (4, 4)),
        make_network,
        perturbation=0.01,
        relative=False,
        layers=["input", "hidden1"],
    ),
    "MahalanobisOODDetector-pipeline": make_detector_branch(
        make_array_factory("classes"),
        lambda: make_pipeline(StandardScaler(), make_network()),
        True,
    ),
    "MahalanobisOODDetector-frozen": make_detector_branch(
        make_array_factory(),
        lambda: FrozenEstimator(make_network().fit(*make_array_factory("classes")())),
        True,
    ),
    "MahalanobisOODDetector-module": make_detector_branch(
        make_array_factory("classes"), make_seeded_module, True
    ),
    "MahalanobisOODDetector-skorch": make_detector_branch(
        make_array_factory("classes"), make_skorch_net, True
    ),
    "NeuralClassifier-module": Branch(
        "NeuralClassifier",
        make_array_factory("classes"),
        lambda: {"module": make_seeded_module()},
        has_user_objects=True,
    ),
    "NeuralClassifier-factory": Branch(
        "NeuralClassifier",
        make_array_factory("classes"),
        {"module": small_module},
        has_user_objects=True,
    ),
    "NeuralClassifier-focal": make_technique_branch(
        "NeuralClassifier",
        make_array_factory("classes"),
        neural.Focal,
        neural.BatchNorm,
    ),
    "NeuralClassifier-dropmax": make_technique_branch(
        "NeuralClassifier",
        make_array_factory("classes"),
        neural.DropMax,
        neural.YellowFinTuning,
    ),
    "NeuralClassifier-pruning": make_technique_branch(
        "NeuralClassifier",
        make_array_factory("classes"),
        lambda: neural.Pruning(n_rounds=1),
    ),
    "NeuralClassifier-coord_conv": make_technique_branch(
        "NeuralClassifier",
        make_image_factory("classes", (6, 6)),
        neural.CoordConv,
        neural.Augmentation,
        neural.BatchNorm,
    ),
    "NeuralClassifier-constancy": make_technique_branch(
        "NeuralClassifier",
        make_image_factory("classes", (6, 6)),
        neural.VarianceConstancy,
    ),
    "NeuralRegressor-variational": make_technique_branch(
        "NeuralRegressor", make_array_factory("number"), neural.VariationalDropout
    ),
}

# For each method, the patterns of the branches in which it raises a ValueError.
_PIP_ON_TEXT = [f"PIP*-{signal}" for signal in ("glove", "lsa", "word2vec")]
_PIP_ON_TABLES = ["PIPDimensionSelector", "PIP*-frame", "PIP*-sparse", "PIP*-unscaled"]
_GA2M_WITHOUT_SCORECARD = [
    "GA2MClassifier-multiclass",
    "GA2MRegressor",
    *(
        f"GA2MRegressor-{variant}"
        for variant in ("forecast", "frame", "quantile", "spelled")
    ),
]
_UNSUPPORTED_IN = {
    "column_table": [
        "*images",
        "DRAGANSampler-convolved",
        "Geometric*-shifts",
        "Geometric*-wide_resnet",
        "MAMLClassifier-ways",
        *(
            f"Mahalanobis*-{variant}"
            for variant in ("frozen", "module", "network", "pipeline", "skorch")
        ),
        "NeuralClassifier-constancy",
        "NeuralClassifier-coord_conv",
        *_PIP_ON_TEXT,
    ],
    "contributions": [
        "Geometric*-images",
        "Geometric*-shifts",
        "Geometric*-wide_resnet",
    ],
    "create_stream": [
        f"GRUIImputer-{variant}"
        for variant in ("adversarial", "drifting", "keys", "series")
    ],
    "inverse_transform": _PIP_ON_TEXT,
    "loading_table": _PIP_ON_TEXT,
    "most_similar": _PIP_ON_TABLES,
    "move_channel": [
        "FlowGMMClassifier",
        *(
            f"FlowGMMClassifier-{variant}"
            for variant in ("categories", "frame", "numbers", "paper", "spelled")
        ),
    ],
    "points": [
        *_GA2M_WITHOUT_SCORECARD,
        "GA2MRegressor-exposure",
        "GA2MRegressor-log_link",
        "GA2MRegressor-tweedie",
        "GA2MSurvival*",
    ],
    "predict_class": [
        "MahalanobisOODDetector",
        "Mahalanobis*-frozen",
        "Mahalanobis*-spelled",
    ],
    "resample_series": [
        "GRUIImputer",
        *(
            f"GRUIImputer-{variant}"
            for variant in ("adversarial", "mixed", "rows", "series")
        ),
    ],
    "save_word2vec": _PIP_ON_TABLES,
    "scorecard": _GA2M_WITHOUT_SCORECARD,
    "to_sql": ["GA2MRegressor-spelled"],  # SQL has no portable type for durations
}


def _find_unsupported_methods(branch_name):
    return frozenset(
        method
        for method, patterns in _UNSUPPORTED_IN.items()
        if any(fnmatchcase(branch_name, pattern) for pattern in patterns)
    )


BRANCHES = {
    name: replace(branch, unsupported_methods=_find_unsupported_methods(name))
    for name, branch in _BRANCHES.items()
}
