"""
When customers leave
====================

Model the time to churn, although many customers have not left yet. Plot the hazard
ratios, and write a report. The optional argument is the output directory.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skdigest import GA2MSurvival
from skdigest.additive import ShapeDisplay

# %%
# Synthetic subscriptions. The young and the old leave sooner, and a high price drives
# away only those on a monthly plan.
rng = np.random.default_rng(0)
n_rows = 8000
X = pd.DataFrame(
    {
        "age": rng.integers(18, 80, n_rows),
        "price": rng.uniform(5, 50, n_rows).round(2),
        "plan": rng.choice(["monthly", "yearly"], n_rows),
    }
)
log_hazard = ((X["age"] - 50) / 30) ** 2 + (X["plan"] == "monthly") * X["price"] / 25
days_to_churn = np.ceil(2000 * rng.exponential(np.exp(-log_hazard)) ** 1.2)
days_since_signup = rng.integers(1, 1100, n_rows)

# A customer who has not left is censored: only a lower bound of the duration is known.
y = pd.DataFrame(
    {
        "event": days_to_churn <= days_since_signup,
        "duration": pd.to_timedelta(np.minimum(days_to_churn, days_since_signup), "D"),
    }
)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = GA2MSurvival(horizon=365, random_state=0).fit(X_train, y_train)
print("Terms:", model.term_names_)

# %%
# The probability that three new customers stay for a quarter, a year and two years.
times = pd.to_timedelta([91, 365, 730], "D")
retention = pd.DataFrame(model.predict_survival(X_test[:3], times), columns=times)
print(X_test[:3].reset_index(drop=True).join(retention.round(2)))

# %%
# The report has the calibration at one year, and Kaplan-Meier curves by risk group.
output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)
display = ShapeDisplay.from_estimator(model, n_cols=2)
display.figure_.savefig(output_directory / "hazard_ratios.png", dpi=90)
(output_directory / "churn.html").write_text(model.to_html(), encoding="utf-8")
print(f"Test concordance: {model.score(X_test, y_test):.2f}")
