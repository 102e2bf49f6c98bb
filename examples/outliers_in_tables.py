"""
Outliers in a table
===================

Fit on normal rows, flag outliers and attribute their scores to columns.

Run it with the plot's output directory.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split

from skdigest.outlier import MahalanobisOODDetector, ScoreDisplay

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
y = np.where(benign, 1, -1)  # rows marked -1 are labeled outliers
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

search = GridSearchCV(
    MahalanobisOODDetector(random_state=0),
    {"shrinkage": ["auto", 0.5, 1.0]},
    scoring="roc_auc",
    cv=StratifiedKFold(5, shuffle=True, random_state=0),
).fit(X_train, y_train)
detector = search.best_estimator_
print(f"{search.best_params_}: test AUROC {detector.score(X_test, y_test):.3f}")
ScoreDisplay.from_estimator(detector, X_test, y_test).figure_.savefig(
    output_directory / "scores.png", dpi=90
)

# A benign row with a misplaced decimal point.
row = X_test[y_test == 1][:1].copy()
row["mean area"] *= 10
print(f"p-value {detector.p_values(row)[0]:.3f}")
print("Largest contribution:", X.columns[detector.contributions(row).argmax()])
