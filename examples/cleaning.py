"""
Cleaning a data set
===================

Corrupt a tenth of the labels, find them, and measure the gain from removing them.

Run it with the plot's output directory.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from skdigest.inspection import DepthDisplay, PredictionDepth

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

X, X_test, y, y_test = train_test_split(
    *load_digits(return_X_y=True), test_size=0.5, random_state=0
)
rng = np.random.default_rng(0)
y = np.where(rng.random(len(y)) < 0.1, (y + rng.integers(1, 10, len(y))) % 10, y)

audit = PredictionDepth(n_repeats=2, random_state=0).fit(X, y)
for name, rows in {
    "All rows": slice(None),
    "Cleaned": audit.label_quality_ > 0.1,
}.items():
    accuracy = KNeighborsClassifier(1).fit(X[rows], y[rows]).score(X_test, y_test)
    print(f"{name}: {accuracy:.3f}")
DepthDisplay.from_estimator(audit).figure_.savefig(
    output_directory / "depth.png", dpi=90
)
