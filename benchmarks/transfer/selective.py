"""SelectiveTransferClassifier with ten target rows a class, against its controls."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.data.files import get_data_path, load_fashion_mnist
from benchmarks.data.tables import load_table
from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import NeuralClassifier, SelectiveTransferClassifier
from skdigest._training.inputs import NetworkInputs
from skdigest.nn import seeded

SELECTIONS = {"Selected": "nearest", "All source": "all", "Random source": "random"}
METHODS = (*SELECTIONS, "Target only", "Pretrain, fine-tune")
N_LABELS = 10


def load_digits(others: str, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return five digits; and the other five among photographs and other images."""
    mnist, omniglot, cifar = (
        np.load(get_data_path(f"other/{name}.npz"))
        for name in ("mnist_10k", "omniglot", "cifar10_6k")
    )
    X = mnist["X"]
    y = mnist["y"]
    is_target = np.isin(mnist["y"], rng.permutation(10)[:5])
    other_images, other_labels = (
        load_fashion_mnist("train")
        if others == "clothes"
        else (omniglot["X"], omniglot["alphabet"])
    )
    source = [X[~is_target], other_images, cifar["X_train"][:, 2:30, 2:30].mean(axis=3)]
    labels = [
        y[~is_target],
        10 + other_labels.astype(int),
        100 + cifar["y_train"].astype(int),
    ]
    return X[is_target], y[is_target], np.concatenate(source), np.concatenate(labels)


def load_letters(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return five letters, and the other 21."""
    table = load_table("letter")
    y = table.pop("target").to_numpy()
    X = table.to_numpy()
    is_target = np.isin(y, rng.permutation(np.unique(y))[:5])
    return X[is_target], y[is_target], X[~is_target], y[~is_target]


def load_houses(rng: np.random.Generator) -> tuple[Any, ...]:
    """Return half of one region in thirds of its prices; and all else in tenths."""
    table = load_table("california_housing").sample(frac=1, random_state=rng)
    price = table.pop("target").to_numpy()
    coordinates = table[["latitude", "longitude"]].to_numpy()
    region = np.linalg.norm(coordinates - coordinates[0], axis=1).argsort()[:2000]
    is_target = np.isin(np.arange(len(table)), region[::2])
    X = table.to_numpy()
    thirds = pd.qcut(price[is_target], 3, labels=False, duplicates="drop")
    return (
        X[is_target],
        thirds,
        X[~is_target],
        pd.qcut(price[~is_target], 10, labels=False),
    )


class UnscaledInputs(NetworkInputs):
    def prepare_rows(self, rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        return rows.astype(np.float32)


class FineTunedClassifier(NeuralClassifier):
    """Takes inputs that are already scaled by the statistics of the source."""

    @property
    def _inputs(self) -> NetworkInputs:
        return UnscaledInputs(**vars(super()._inputs))


def pretrain_and_fine_tune(
    X: Any, y: Any, source: Any, labels: Any, seed: int
) -> Pipeline:
    """Train on the source, then fine-tune with a new head on the target."""
    options = {"device": "cpu", "random_state": seed}
    first = NeuralClassifier(max_iter=3 if X.ndim > 2 else 30, **options).fit(
        source, labels
    )
    network = first._restore_network().float().requires_grad_(True)
    generator = torch.Generator().manual_seed(seed)
    network.output = seeded(
        torch.nn.Linear, network.output.in_features, len(set(y)), generator=generator
    )
    second = FineTunedClassifier(
        module=network, learning_rate=1e-3, early_stopping=False, max_iter=30, **options
    )
    return make_pipeline(
        FunctionTransformer(
            lambda X: first._inputs.prepare_rows(first._validate_and_encode(X))
        ),
        second,
    ).fit(X, y)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on ten rows of each target class, and test on the others."""
    rng = np.random.default_rng(seed)
    metrics: Metrics = {}
    X, y, source, labels = TASKS[dataset](rng)
    labeled_indices = np.concatenate(
        [rng.permutation(np.flatnonzero(y == c))[:N_LABELS] for c in np.unique(y)]
    )
    model = SelectiveTransferClassifier(device="cpu", random_state=seed)
    with measure_cpu_time(metrics, "Fit, CPU s"):
        if method in SELECTIONS:
            model.set_params(selection=SELECTIONS[method]).fit(
                X[labeled_indices], y[labeled_indices], source, labels
            )
        elif method == "Target only":
            model.set_params(max_iter=1500).fit(X[labeled_indices], y[labeled_indices])
        else:
            model = pretrain_and_fine_tune(
                X[labeled_indices], y[labeled_indices], source, labels, seed
            )
    return metrics | {
        "Accuracy, %": 100
        * model.score(np.delete(X, labeled_indices, 0), np.delete(y, labeled_indices))
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate accuracy and time."""
    return format_mean_and_std(results, ["Accuracy, %", "Fit, CPU s"])


TASKS = {
    "digits among clothes": partial(load_digits, "clothes"),
    "digits among characters": partial(load_digits, "characters"),
    "houses": load_houses,
    "letters": load_letters,
}
SUITE = Suite("transfer_selective", METHODS, tuple(TASKS), run_trial, format_report)
