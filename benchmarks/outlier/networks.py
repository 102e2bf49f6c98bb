"""Detect unfamiliar and adversarial images from inside a classifier."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score

import skdigest
from benchmarks.data.files import get_data_path, load_fashion_mnist
from benchmarks.harness import N_SEEDS, Metrics, Suite, format_table
from benchmarks.peers.pytorch_ood import PytorchOOD

N_KNOWN = 7
ATTACK_LEVELS = 8
N_TEST = 2000
VARIANTS = {
    "skdigest": {},
    "skdigest, perturbation=0.01": {"perturbation": 0.01},
    "skdigest, relative=False": {"relative": False},
}


def make_fgsm_examples(
    classifier: Any, images: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """FGSM on the true labels, within the range of grey levels."""
    import torch

    x = torch.tensor(
        classifier._inputs.prepare_rows(classifier._validate_and_encode(images)),
        requires_grad=True,
    )
    torch.nn.functional.cross_entropy(
        classifier._restore_network()(x), torch.tensor(labels)
    ).backward()
    return (images + ATTACK_LEVELS * x.grad.sign().numpy()[:, 0]).clip(0, 255)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Score every detector on one network, as training it takes most of the time."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(10)  # which classes are known changes with the seed
    (X, y), (X_test, y_test) = (
        (X, names[y]) for X, y in map(load_fashion_mnist, ("train", "t10k"))
    )
    X = X[y < N_KNOWN][:30_000]
    y = y[y < N_KNOWN][:30_000]
    normal = X_test[y_test < N_KNOWN][:N_TEST]
    labels = y_test[y_test < N_KNOWN][:N_TEST]
    with np.load(get_data_path("other/mnist_10k.npz")) as mnist:
        outliers = {
            "MNIST": mnist["X"][:N_TEST],
            "Unseen classes": X_test[y_test >= N_KNOWN][:N_TEST],
        }
    scorers: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
    if dataset == "ConvNet":
        classifier = skdigest.NeuralClassifier(
            max_iter=5, device="cpu", random_state=seed
        )
        classifier.fit(X[10_000:], y[10_000:])
        network = FrozenEstimator(classifier)
        layers = None
        variants = VARIANTS
        outliers["FGSM"] = make_fgsm_examples(classifier, normal, labels)
        scorers["Maximum softmax"] = lambda X: classifier.predict_proba(X).max(axis=1)

        def compute_features(X: np.ndarray) -> np.ndarray:
            return classifier.layer_features(X, ["hidden1"])["hidden1"]
    else:
        import torch

        from benchmarks.outlier.resnet18 import load_resnet18

        network = load_resnet18()
        layers = [f"layer{number}" for number in range(1, 5)]
        variants = {"skdigest": {}}

        @torch.no_grad()
        def compute_features(X: np.ndarray) -> np.ndarray:
            return torch.cat(
                [network[:-1](part) for part in torch.tensor(X).float().split(256)]
            ).numpy()

    peer = PytorchOOD().fit(compute_features(X[:10_000]), y[:10_000])
    scorers["pytorch-ood"] = lambda X: peer.score_samples(compute_features(X))
    for name, options in variants.items():
        detector = skdigest.MahalanobisOODDetector(
            network, layers=layers, random_state=seed, **options
        )
        scorers[name] = detector.fit(X[:10_000], y[:10_000]).score_samples
    metrics = {}
    for name, score in scorers.items():
        normal_scores = score(normal)
        for kind, images in outliers.items():
            is_normal = np.arange(len(normal) + len(images)) < len(normal)
            metrics[f"{name}|{kind}"] = 100 * roc_auc_score(
                is_normal, np.append(normal_scores, score(images))
            )
    return metrics


def count_seeds(method: str, dataset: str) -> int:
    """The pretrained network runs once."""
    return N_SEEDS if dataset == "ConvNet" else 1


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the AUROC by network, detector and kind of outlier."""
    long = results.melt("dataset", list(results.filter(like="|"))).dropna()
    long[["detector", "kind"]] = long["variable"].str.split("|", expand=True)
    long["row"] = long["dataset"] + ": " + long["detector"]
    return format_table(long.pivot_table("value", "row", "kind"), "AUROC, %")


SUITE = Suite(
    name="outlier_networks",
    methods=("all",),
    datasets=("ConvNet", "ResNet-18"),
    trial=run_trial,
    report=format_report,
    n_seeds=count_seeds,
)
