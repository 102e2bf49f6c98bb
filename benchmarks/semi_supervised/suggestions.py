"""Labels that FlowGMMClassifier suggests, against as many that are picked at random."""

import numpy as np

from benchmarks.harness import Metrics, Suite
from benchmarks.semi_supervised.accuracy import (
    ALL_TABLES,
    OURS,
    compute_metrics,
    format_report,
    make_classifier,
    mask_first_per_class,
    split_encoded_table,
)

N_ROUNDS = 3
BATCH_SIZE = 25
MAX_ROWS = 3000


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Start from ten labels a class, and add three batches."""
    X, X_test, y, y_test = split_encoded_table(dataset, seed)
    X = X[:MAX_ROWS]
    y = y[:MAX_ROWS]
    y_partial = np.where(mask_first_per_class(10, y), y, -1)
    model = make_classifier(OURS, seed)
    rng = np.random.default_rng(seed)
    for _ in range(N_ROUNDS):
        if method == "Suggested":
            rows = model.fit(X, y_partial).suggest_labels(X, y_partial, BATCH_SIZE)
        else:
            rows = rng.permutation(np.flatnonzero(y_partial < 0))[:BATCH_SIZE]
        y_partial[rows] = y[rows]
    return compute_metrics(y_test, model.fit(X, y_partial).predict_proba(X_test))


SUITE = Suite(
    name="semi_supervised_suggestions",
    methods=("Suggested", "Random"),
    datasets=ALL_TABLES,
    trial=run_trial,
    report=format_report,
    n_seeds=5,
)
