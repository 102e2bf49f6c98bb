"""
Outliers among images
=====================

Find unfamiliar images: from one normal class, and from inside a classifier.

Run it with the plot's output directory.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skdigest import GeometricAnomalyDetector, MahalanobisOODDetector, NeuralClassifier

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)
digits = load_digits()
X_train, X_test, y_train, y_test = train_test_split(
    digits.images, digits.target, random_state=0
)

# Only fours are normal. These images are tiny, so a short training is enough.
detector = GeometricAnomalyDetector(max_iter=100, random_state=0).fit(
    X_train[y_train == 4]
)
auroc = detector.score(X_test, np.where(y_test == 4, 1, -1))
print(f"Fours against the rest, AUROC {auroc:.3f}")

order = detector.score_samples(X_test).argsort()
figure, rows = pyplot.subplots(2, figsize=(8, 2.6), layout="constrained")
for ax, title, indices in zip(
    rows, ["Most normal", "Least normal"], [order[-10:], order[:10]], strict=True
):
    ax.imshow(np.hstack(X_test[indices]), cmap="gray_r")
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig(output_directory / "images.png", dpi=90)

# A classifier of the digits 0 to 5, and a detector of the digits it never saw.
is_seen_class = y_train < 6
ood_detector = MahalanobisOODDetector(NeuralClassifier(max_iter=10), random_state=0)
ood_detector.fit(X_train[is_seen_class], y_train[is_seen_class])
auroc = ood_detector.score(X_test, np.where(y_test < 6, 1, -1))
print(f"Known against unseen digits, AUROC {auroc:.3f}")
