"""Model size and prediction time after pruning and the removal of dead units."""

import pickle
from functools import partial

import pandas as pd

from benchmarks.data.tables import split_table
from benchmarks.harness import Metrics, Suite, format_table, measure_milliseconds
from skdigest.neural import NeuralClassifier, Pruning

KEPT_FRACTIONS = {"Whole": None, "10% kept": 0.1, "2% kept": 0.02}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit one wide network."""
    X, X_test, y, y_test = split_table(dataset, seed)
    fraction = KEPT_FRACTIONS[method]
    pruning = None if fraction is None else Pruning(fraction, n_rounds=3)
    model = NeuralClassifier(
        [256, 128], n_members=1, techniques=pruning, max_iter=6, random_state=seed
    ).fit(X, y)
    return {
        "accuracy": 100 * model.score(X_test, y_test),
        "weights": sum(weight.numel() for weight in model._network.parameters()),
        "size": len(pickle.dumps(model)) / 1000,
        "predict": measure_milliseconds(partial(model.predict, X_test)),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the results by kept fraction."""
    titles = {"accuracy": "Accuracy, %", "weights": "Dense weights left"}
    titles |= {"size": "Saved, kB", "predict": "Predict, ms"}
    table = results.set_index("method")[list(titles)].rename(columns=titles)
    return format_table(table, "")


SUITE = Suite(
    "techniques_pruning",
    tuple(KEPT_FRACTIONS),
    ("spambase",),
    run_trial,
    format_report,
    n_seeds=1,
)
