"""How far the false-alarm rate of one fit on 200 rows lies from the requested 5%."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.data.anomaly import load_dataset
from benchmarks.harness import Metrics
from benchmarks.outlier import accuracy

N_TRAINING_ROWS = 200
# Fewer test rows would add much noise of their own.
MIN_TEST_ROWS = 400
MAX_TEST_ROWS = 2000


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on normal rows, and count the alarms among others."""
    X, normal, _ = load_dataset(dataset, seed)
    training, test = np.split(normal, [N_TRAINING_ROWS])
    if len(test) < MIN_TEST_ROWS:
        return {}
    detector = accuracy.make_detector(method, seed).fit(X[training])
    rate = 100 * np.mean(detector.predict(X[test[:MAX_TEST_ROWS]]) == -1)
    return {"alarms": rate, "inside": 100.0 * (2 <= rate <= 8)}


TITLES = {"inside": "Fits with 2% to 8%, %", "alarms": "False alarms, %"}
SUITE = replace(
    accuracy.SUITE,
    name="outlier_alarms",
    methods=("Geometric", "Mahalanobis"),
    trial=run_trial,
    n_seeds=2,
    report=partial(accuracy.format_means, titles=TITLES),
)
