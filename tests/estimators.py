"""Every public estimator, with parameters that make it quick to fit."""

import copy
import zlib

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils.validation import check_array, column_or_1d, has_fit_parameter

import skdigest
from skdigest._base.arrays import to_dense
from skdigest._inputs import require_target

TINY = {
    "AttentiveReader": {"max_iter": 1, "hidden_size": 4, "batch_size": 32},
    "ConstituencyParser": {"max_iter": 2, "hidden_size": 8, "beam_size": 2},
    "KnowledgeTracer": {
        "student_column": 0,
        "skill_column": 1,
        "outcome_column": 2,
        "max_iter": 1,
        "hidden_size": 4,
        "batch_size": 3,
    },
    "Seq2Seq": {"max_iter": 2, "hidden_size": 8, "beam_size": 2, "learning_rate": 0.05},
    "SequenceClassifier": {"max_iter": 1, "hidden_size": 4, "batch_size": 32},
    "SequenceEncoder": {"max_iter": 1, "hidden_size": 4, "batch_size": 32},
    **{
        name: {
            "max_iter": 6,
            "hidden_layer_sizes": 16,
            "n_inner_steps": 1,
            "learning_rate": 0.1,
        }
        for name in ("MAMLClassifier", "MAMLRegressor")
    },
    "SelectiveTransferClassifier": {
        "max_iter": 6,
        "hidden_layer_sizes": 16,
        "learning_rate": 0.1,
    },
    "PredictionDepth": {
        "estimator": skdigest.NeuralClassifier(4, max_iter=1, batch_size=64),
        "n_splits": 2,
        "n_repeats": 1,
    },
    "DRAGANSampler": {"max_iter": 3, "hidden_size": 8},
    "ImageRegressor": {"max_iter": 3, "width": 2, "depth": 1},
    "ImageSegmenter": {"max_iter": 3, "width": 2, "depth": 1},
    "ViewportLocator": {"max_iter": 3, "hidden_size": 4, "precision": None},
    "EmbeddingAligner": {
        "init": "adversarial",
        "n_init": 1,
        "max_iter": 3,
        "max_rows": 40,
        "hidden_size": 4,
    },
    "FrageEmbedding": {"n_components": 4, "max_iter": 2},
    "MomentLDA": {"n_components": 2, "max_iter": 2},
    "SupervisedLDAClassifier": {"n_components": 3, "n_layers": 2, "max_iter": 3},
    "SupervisedLDARegressor": {"n_components": 3, "n_layers": 2, "max_iter": 3},
    "FlowGMMClassifier": {"max_iter": 8, "n_couplings": 2, "hidden_size": 8},
    "GA2MClassifier": {"max_iter": 8, "interactions": 1},
    "GA2MRegressor": {"max_iter": 8, "interactions": 1},
    "GA2MSurvival": {"max_iter": 8, "interactions": 1},
    "GRUIImputer": {"max_iter": 3, "hidden_size": 4, "window": 6},
    "GeometricAnomalyDetector": {
        "max_iter": 3,
        "hidden_size": 8,
        "n_transformations": 2,
    },
    "NeuralClassifier": {
        "max_iter": 3,
        "hidden_layer_sizes": 16,
        "learning_rate": 0.03,
    },
    "NeuralRegressor": {"max_iter": 3, "hidden_layer_sizes": 16, "learning_rate": 0.03},
}
# The estimators warn that the small random data has no topics, alignment or tasks.
TINY_WARNINGS = (
    "ignore::skdigest.embedding.AlignmentWarning",
    "ignore:The cumulants show only",
    "ignore:.*is at its limit",
    "ignore:.*drop_feature removes them too",
    "ignore::skdigest.transfer.TaskWarning",
    "ignore::skdigest.sequence.UnknownTokenWarning",
)
# GA2M is neither classifier nor regressor before fit; its subclasses are tested.
NAMES = [
    name
    for name in skdigest.__all__
    if isinstance(estimator_class := getattr(skdigest, name), type)
    and issubclass(estimator_class, BaseEstimator)
    and name != "GA2M"
]
TEXT_ONLY = {"FrageEmbedding", "Vocabulary"}
COUNTS_ONLY = {"MomentLDA", "SupervisedLDAClassifier", "SupervisedLDARegressor"}
# The imputer's output for mixed tables is not numeric, so tests/impute covers those.
NUMBERS_ONLY = {"EmbeddingAligner", "GRUIImputer", "RollingFeatures", *COUNTS_ONLY}
# A row's output depends on the rows before it.
CAUSAL = {"RollingFeatures"}
TRANSLATORS = {"ConstituencyParser", "Seq2Seq"}
SEQUENCES = {"AttentiveReader", "SequenceClassifier", "SequenceEncoder", *TRANSLATORS}
IMAGES_ONLY = {"ImageRegressor", "ImageSegmenter", "ViewportLocator"}
NO_TABLES = {*IMAGES_ONLY, "KnowledgeTracer", *TEXT_ONLY, *SEQUENCES}
TABLE_NAMES = [name for name in NAMES if name not in NO_TABLES]
METHODS = ("predict_proba", "score_samples", "transform", "predict")


def make_tiny_estimator(name, **parameters):
    estimator = getattr(skdigest, name)(**copy.deepcopy(TINY.get(name, {})))
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    return estimator.set_params(**parameters)


def make_default_estimator(name, **parameters):
    """Return an estimator with default parameters, except for ``*_column``."""
    columns = {k: v for k, v in TINY.get(name, {}).items() if k.endswith("_column")}
    return getattr(skdigest, name)(**columns, **parameters)


def list_estimators_with(parameter):
    return [
        name for name in NAMES if parameter in make_tiny_estimator(name).get_params()
    ]


def make_documents(n_documents=120):
    """Return documents, and the topic (0 to 2) that supplies most words of each."""
    rng = np.random.default_rng(0)
    topics = np.arange(n_documents) % 3
    letters = np.where(rng.random((n_documents, 12)) < 0.85, topics[:, None], 3)
    texts = [" ".join(f"{'abcz'[k]}{rng.integers(10)}" for k in row) for row in letters]
    return texts, topics


def make_sequence_data(name, n_rows):
    """Return short texts, and a target that is a function of them."""
    texts, topics = make_documents(n_rows)
    words = [text.split()[: 2 + i % 3] for i, text in enumerate(texts)]
    X = np.array([" ".join(row) for row in words], object)
    if name == "ConstituencyParser":
        trees = ["".join(f"(P{w[0]} (T {w}))" for w in row) for row in words]
        return X, np.array([f"(S {tree})" for tree in trees], object)
    if name == "Seq2Seq":
        return X, np.array([row[0][0] for row in words], object)
    if name == "AttentiveReader":
        X = np.column_stack([X, ["what is it?"] * n_rows])
    return X, None if name == "SequenceEncoder" else topics % 2


def make_answer_log(n_rows):
    """Return a log of students who differ in ability, and its outcomes."""
    rng = np.random.default_rng(0)
    students = np.arange(n_rows) // 5
    y = (rng.random(n_rows) < 0.2 + 0.6 * (students % 2)).astype(int)
    return np.column_stack([students, rng.integers(3, size=n_rows), y]), y


def make_survival_target(risks):
    """Return events and durations that fall with ``risks``; a quarter is censored."""
    y = np.empty(len(risks), [("event", bool), ("duration", float)])
    y["event"] = np.arange(len(risks)) % 4 != 3
    y["duration"] = np.logaddexp(0, -risks)
    return y


class NumericTargetSurvival(skdigest.GA2MSurvival):
    """Converts the numeric y of scikit-learn's checks to a survival target."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self._convert_target(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, self._convert_target(y), sample_weight)

    def _convert_target(self, y):
        require_target(y)
        values = check_array(y, ensure_2d=False, ensure_min_samples=0, input_name="y")
        return make_survival_target(column_or_1d(values, warn=True).astype(float))


def make_small_data(estimator, n_rows=120):
    """Return a small input and a target, of the types that the estimator accepts."""
    name = type(estimator).__name__
    if name in IMAGES_ONLY:
        images = np.random.default_rng(0).normal(size=(n_rows, 6, 5))
        if name == "ViewportLocator":
            return images, images[:, 0, :1].clip(-2, 2) + np.array([0, 0, 3, 3])
        return images, (images > 0).astype(int)
    if name in SEQUENCES:
        return make_sequence_data(name, n_rows)
    if name == "KnowledgeTracer":
        return make_answer_log(n_rows)
    if name in TEXT_ONLY:
        return np.array(make_documents(n_rows)[0], object), None
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2)) @ rng.normal(size=(2, 5))
    X += 0.3 * rng.normal(size=X.shape)
    if name == "EmbeddingAligner":
        return X, X[:, ::-1] + 1
    if name == "GRUIImputer":
        X[::7, 1] = np.nan
    y = X[:, 0] + 0.1 * rng.normal(size=n_rows)
    if name == "GA2MSurvival":
        return X, make_survival_target(y)
    if name in COUNTS_ONLY:
        X = rng.poisson(9 * expit(3 * X)).astype(float)
    if is_classifier(estimator) or name == "PredictionDepth":
        return X, (y > 0).astype(int)
    return X, y if is_regressor(estimator) else None


def get_final_estimator(model):
    model = getattr(model, "best_estimator_", model)
    return model[-1] if hasattr(model, "steps") else model


def compute_output(estimator, X):
    """Return a numeric output for each row, from the first available of ``METHODS``."""
    model = get_final_estimator(estimator)
    if type(model).__name__ == "DRAGANSampler":
        # The sampler has no per-row output, so use its score and its weights.
        score = model.score(X)
        return np.full(
            np.shape(X)[0], score + sum(w.sum() for w in model.weights_.values())
        )
    if type(model).__name__ in TRANSLATORS:
        # Add a checksum of each predicted text to the sum of the weights.
        checksums = [zlib.crc32(text.encode()) % 1000 for text in estimator.predict(X)]
        return np.add(checksums, sum(w.sum() for w in model.weights_.values()))
    method = next(name for name in METHODS if hasattr(estimator, name))
    return to_dense(getattr(estimator, method)(X))


def make_typical_data(name):
    """Return small data, with a categorical column and missing values if supported."""
    X, y = make_small_data(make_tiny_estimator(name))
    if name in NUMBERS_ONLY | NO_TABLES:
        return X, y
    X[::9, 1] = np.nan
    return np.column_stack([X, np.array(["red", "blue", None] * 40, object)]), y


def make_parameter_grid(name):
    """Return a grid with two values of one parameter."""
    grids = {
        "doc_topic_prior": [1.0, 2.0],
        "learning_rate": [0.01, 0.02],
        "shrinkage": [0.1, 0.9],
        "alpha": [0.0, 1.0],
        "C": [0.1, 1.0],
        "n_neighbors": [3, 9],
    }
    return next(
        {key: grids[key]}
        for key in grids
        if key in make_tiny_estimator(name).get_params()
    )


GROUPED = [
    name for name in NAMES if has_fit_parameter(make_tiny_estimator(name), "groups")
]
# The tracer's labels are a column of X, so that y cannot be changed on its own.
SUPERVISED = [
    name
    for name in NAMES
    if (
        is_classifier(make_tiny_estimator(name))
        or is_regressor(make_tiny_estimator(name))
    )
    and name != "KnowledgeTracer"
]
