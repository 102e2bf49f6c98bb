"""
A few labels
============

Classify from a few labels, tune on held-out ones, and look at the latent space.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits, make_moons
from sklearn.model_selection import GridSearchCV

from skdigest import LabeledKFold, labeled_scorer
from skdigest.semi_supervised import FlowGMMClassifier, LatentDisplay

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)
figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")

X, y = load_digits(return_X_y=True)
y_partial = np.where(np.arange(len(y)) < 100, y, -1)
search = GridSearchCV(
    FlowGMMClassifier(random_state=0),
    {"n_couplings": [0, 4]},
    cv=LabeledKFold(2),
    scoring=labeled_scorer("neg_log_loss"),
).fit(X, y_partial)
model = search.best_estimator_
print(f"Digits from 100 labels: {model.score(X[100:], y[100:]):.3f}")
LatentDisplay.from_estimator(model, X, y_partial, ax=left)
left.set_title("Digits")

sevens, _ = model.sample(200, y=7)
print(f"Drawn sevens that pass for sevens: {np.mean(model.predict(sevens) == 7):.3f}")

# The paper's own objective: no teacher, fixed means, and the consistency loss.
# With fewer labels, some seeds cut across the moons.
X, y = make_moons(1000, noise=0.08, random_state=0)
y_partial = np.where(np.arange(len(y)) < 200, y, -1)
paper = FlowGMMClassifier(
    teacher=False, means="fixed", consistency_weight=1, random_state=0
).fit(X, y_partial)
print(f"Two moons from 200 labels: {paper.score(X[200:], y[200:]):.3f}")
LatentDisplay.from_estimator(paper, X, y_partial, ax=right)
right.set_title("Two moons, by the paper's objective")
figure.savefig(output_directory / "latent.png", dpi=90)
