"""GeometricAnomalyDetector against two of PyOD's deep detectors."""

from dataclasses import replace
from functools import partial

from benchmarks.outlier import accuracy

# A time bound, for the peers.
MAX_TRAINING_ROWS = 1000

SUITE = replace(
    accuracy.SUITE,
    name="outlier_deep",
    methods=("Geometric", "AutoEncoder", "DeepSVDD"),
    datasets=("cardio", "annthyroid", "mnist", "satellite", "spambase"),
    trial=partial(accuracy.run_trial, max_rows=MAX_TRAINING_ROWS),
    report=partial(
        accuracy.format_means, titles={"auroc": "AUROC, %"} | accuracy.COSTS
    ),
)
