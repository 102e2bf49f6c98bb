"""
From a credit table to a scorecard
==================================

Fit a constrained GA2M to a raw table, edit and recalibrate it, and get its points,
reasons, report and SQL. The optional argument is the report's output directory.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from skdigest import GA2MClassifier

# %%
# Synthetic applications, as in a raw export: amounts as text, a code of -999 for
# "never in arrears", and an ordered grade.
rng = np.random.default_rng(0)
n_rows = 12_000
age = rng.integers(18, 80, n_rows)
income = rng.lognormal(10.5, 0.5, n_rows)
months = np.where(rng.random(n_rows) < 0.5, -999, rng.integers(0, 60, n_rows))
grade = rng.integers(0, 4, n_rows)
utilization = rng.beta(2, 3, n_rows).round(2)
risk = 0.5 * grade - np.log(income / 3e4) + 2 * utilization * (1 + (age <= 25)) - 3.5
risk += np.where(months < 0, -0.5, 1.2 - months / 50)
defaulted = rng.random(n_rows) < expit(risk)
X = pd.DataFrame(
    {
        "application": [f"A-{i}" for i in range(n_rows)],
        "age": age,
        "income": [f"${amount:,.0f}" for amount in income],
        "months since arrears": months,
        "grade": pd.Categorical.from_codes(grade, list("ABCD"), ordered=True),
        "card use": utilization,
        "branch": rng.choice(["north", "south", "online"], n_rows),
    }
)
training_rows = slice(None, 9000)
recent_rows = slice(9000, None)

model = GA2MClassifier(
    bin_edges={"age": [25, 35, 50, 65], "income": [20_000, 30_000, 45_000, 70_000]},
    special_values={"months since arrears": [-999]},
    monotonic_cst={"income": -1, "grade": 1, "months since arrears": -1},
    random_state=0,
).fit(X[training_rows], defaulted[training_rows])
print("Held-out metrics:", model.validation_["figures"])

# %%
# Policy forbids the use of age. Remove it with its pairs, then recalibrate on recent
# rows.
model = model.drop_feature("age").recalibrate(X[recent_rows], defaulted[recent_rows])
scorecard = pd.DataFrame(model.scorecard(points=600, odds=50, points_to_double=20))
is_shown = scorecard["term"].isin(["(base)", "income"])
print(scorecard.loc[is_shown, ["term", "bin", "points"]])

# %%
# The applicant with the fewest points, and why.
points = model.points(X[recent_rows])
print("Points:", points.min())
print(pd.DataFrame(model.reasons(X[recent_rows].iloc[[points.argmin()]], n=3)))

# %%
# One page for the validator, and one expression for the database.
output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)
(output_directory / "report.html").write_text(model.to_html(), encoding="utf-8")

with closing(sqlite3.connect(":memory:")) as database:
    X[recent_rows].to_sql("applications", database)
    expression = model.to_sql("predict_proba", dialect="sqlite")
    query = f"SELECT {expression} FROM applications"
    sql_probabilities = np.ravel(database.execute(query).fetchall())
probabilities = model.predict_proba(X[recent_rows])[:, 1]
difference = np.abs(sql_probabilities - probabilities).max()
print(f"SQL differs from predict_proba by at most {difference:.0e}")
assert difference < 1e-9
