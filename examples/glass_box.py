"""
A glass-box model
=================

Fit a GA2M to a mixed table, plot it and export it as SQL. The optional argument is the
output directory for the plots.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from statsmodels.datasets import fair

from skdigest.additive import ContributionDisplay, GA2MClassifier, ShapeDisplay

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

# A 1974 survey of married women (Fair, 1978), with names for the occupation codes.
occupations = {
    1: "student",
    2: "manual",
    3: "clerical",
    4: "skilled",
    5: "managerial",
    6: "professional",
}
X = fair.load_pandas().data
y = X.pop("affairs") > 0
X["occupation"] = X["occupation"].map(occupations)
X["occupation_husb"] = X["occupation_husb"].map(occupations)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = GA2MClassifier(
    interactions=2, monotonic_cst={"rate_marriage": -1}, random_state=0
)
model.fit(X_train, y_train)
print(f"Test accuracy: {model.score(X_test, y_test):.3f}")
print(pd.DataFrame(model.term_table("occupation")))

terms = [
    "rate_marriage",
    "yrs_married",
    "religious",
    "age",
    "occupation",
    model.term_names_[8],
]
shapes = ShapeDisplay.from_estimator(model, terms)
shapes.figure_.savefig(output_directory / "shapes.png", dpi=80)
waterfall = ContributionDisplay.from_estimator(model, X_test[:1])
waterfall.figure_.savefig(output_directory / "waterfall.png", dpi=80)

with closing(sqlite3.connect(":memory:")) as database:
    X_test.to_sql("survey", database, index=False)
    query = f"SELECT {model.to_sql('predict_proba')} FROM survey"
    sql_probabilities = np.ravel(database.execute(query).fetchall())
print("SQL agrees:", np.allclose(sql_probabilities, model.predict_proba(X_test)[:, 1]))
