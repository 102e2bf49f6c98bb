"""What numba's compilation adds to GA2M's first fit and prediction in a process."""

import os
import subprocess
import sys
import tempfile

import pandas as pd

from benchmarks.harness import Metrics, Suite, format_table

# A table with every kind of term, fitted twice; the difference is the start-up cost.
PROGRAM = """
import time
import numpy as np
from skdigest import GA2MClassifier
X = np.random.default_rng(0).integers(5, size=(200, 4))
seconds = []
for _ in range(2):
    start = time.process_time()
    model = GA2MClassifier(categorical_features=[0, 1], monotonic_cst={2: 1})
    model.fit(X, X.sum(axis=1) > 8).predict(X)
    seconds.append(time.process_time() - start)
print(seconds[0] - seconds[1])
"""


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Start a process on an empty cache, and then one on the filled cache."""
    command = [sys.executable, "-c", PROGRAM]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        cold_seconds = float(subprocess.check_output(command, env=environment))
        warm_seconds = float(subprocess.check_output(command, env=environment))
    return {"Empty cache": cold_seconds, "From the cache": warm_seconds}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both times."""
    table = results.set_index("dataset")[["Empty cache", "From the cache"]]
    return format_table(table, "CPU seconds")


SUITE = Suite(
    name="additive_compile",
    methods=("GA2M",),
    datasets=("every kind of term",),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
