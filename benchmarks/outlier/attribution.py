"""How often ``contributions`` ranks first the one column that was perturbed."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.data.anomaly import load_dataset
from benchmarks.harness import Metrics
from benchmarks.outlier import accuracy

MAX_TEST_ROWS = 400
SHIFT = 4


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Perturb normal test rows; count those that are flagged only afterwards."""
    X, normal, _ = load_dataset(dataset, seed)
    training, test_normal = (X[rows] for rows in np.array_split(normal, 2))
    detector = accuracy.make_detector(method, seed).fit(training)
    rng = np.random.default_rng(seed)
    test_normal = test_normal[:MAX_TEST_ROWS]
    test_normal = test_normal[detector.predict(test_normal) == 1]
    scale = training.std(axis=0)
    columns = rng.choice(np.flatnonzero(scale > 0), len(test_normal))
    test_normal[np.arange(len(test_normal)), columns] += (
        rng.choice([-SHIFT, SHIFT], len(test_normal)) * scale[columns]
    )
    is_flagged = detector.predict(test_normal) == -1
    is_first = detector.contributions(test_normal).argmax(axis=1) == columns
    top_fraction = is_first[is_flagged].mean() if is_flagged.any() else np.nan
    return {
        "flagged": 100 * float(is_flagged.mean()),
        "blamed": 100 * float(top_fraction),
    }


TITLES = {"blamed": "Ranked first, % of flagged", "flagged": "Flagged, %"}
SUITE = replace(
    accuracy.SUITE,
    name="outlier_blame",
    methods=("Geometric", "Mahalanobis"),
    trial=run_trial,
    report=partial(accuracy.format_means, titles=TITLES),
)
