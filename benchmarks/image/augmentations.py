"""Augmentations on CIFAR-10, at equal steps."""

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_mean_and_std
from skdigest import NeuralClassifier, compare_augmentations
from skdigest.nn import AUGMENTATIONS


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on 1,500 images, and test on the other 3,500."""
    data = np.load(get_data_path("other/cifar10_6k.npz"))
    model = NeuralClassifier(learning_rate=0.001, device="cpu", random_state=seed)
    cv = StratifiedShuffleSplit(1, train_size=1500, random_state=seed)
    ranking = compare_augmentations(model, data["X_train"], data["y_train"], cv=cv)
    return dict(zip(ranking["augmentation"], 100 * ranking["score"], strict=True))


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the accuracies, best first."""
    order = results[["none", *AUGMENTATIONS]].mean().sort_values(ascending=False).index
    long_results = results.melt("method", order, "dataset_", "Accuracy, %")
    return format_mean_and_std(
        long_results.rename(columns={"dataset_": "dataset"}), ["Accuracy, %"]
    )


SUITE = Suite("image", ("CIFAR-10",), ("all",), run_trial, format_report)
