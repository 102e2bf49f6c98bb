"""Train a classifier on drawn digits, and test it on real ones."""

import numpy as np
import pandas as pd

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_summary, measure_cpu_time
from skdigest import DRAGANSampler, NeuralClassifier


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Learn from 8,000 digits, and test on 2,000 others."""
    mnist = np.load(get_data_path("other/mnist_10k.npz"))
    metrics = {}
    order = np.random.default_rng(0).permutation(10_000)
    X = mnist["X"][order]
    y = mnist["y"][order]
    images = X[:8000]
    labels = y[:8000]
    with measure_cpu_time(metrics, "fit"):
        if method == "DRAGANSampler":
            sampler = DRAGANSampler(device="cpu", random_state=seed)
            images, labels = sampler.fit(images, labels).sample(8000)
    classifier = NeuralClassifier(max_iter=4, device="cpu", random_state=seed)
    return metrics | {
        "accuracy": 100 * classifier.fit(images, labels).score(X[8000:], y[8000:])
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the accuracy and the sampler's time."""
    return format_summary(results, {"accuracy": "Accuracy, %", "fit": "Fit, CPU s"})


SUITE = Suite(
    "generative_digits",
    ("DRAGANSampler", "Real digits"),
    ("mnist",),
    run_trial,
    format_report,
    n_seeds=1,
)
