"""
Next quarter's sales, shop by shop
==================================

Three simulated shops have their own trends, and share weekdays, seasons, holidays and
promotions. Backtest a GA2M on the raw table, then draw one shop's forecast.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from skdigest import GA2MRegressor
from skdigest.additive import ForecastDisplay

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
growth_by_shop = {"Bergen": 0.2, "Oslo": 0.05, "Tromsø": -0.1}
days = pd.date_range("2021-01-01", "2024-12-31")
X = pd.MultiIndex.from_product([days, growth_by_shop], names=["day", "shop"])
X = X.to_frame(index=False)
X["promotion"] = rng.random(len(X)) < 0.03
easter = pd.to_datetime(["2021-04-04", "2022-04-17", "2023-04-09", "2024-03-31"])
day = X["day"].dt
log_sales = (
    X["shop"].map(growth_by_shop) * (X["day"] - days[0]).dt.days / 365
    + 0.15 * (day.day_of_week == 5)
    - 0.15 * np.cos(2 * np.pi * day.day_of_year / 365)
    + 0.3 * X["promotion"]
    - 0.7 * (X["day"].isin(easter) | ((day.month == 12) & (day.day == 25)))
)
y = rng.poisson(300 * np.exp(log_sales))

# Easter moves, so it is given. Christmas has a fixed date, which the model finds.
model = GA2MRegressor(
    link="log", holidays=dict.fromkeys(easter, "Easter"), random_state=0
)
# The rows are in order of time, and a fold holds whole days.
splits = TimeSeriesSplit(n_splits=3, test_size=91 * len(growth_by_shop))
for train, test in splits.split(X):
    model.fit(X.iloc[train], y[train])
    error = np.abs(model.predict(X.iloc[test]) - y[test]).mean()
    lower, upper = model.predict_interval(X.iloc[test]).T
    coverage = np.mean((lower <= y[test]) & (y[test] <= upper))
    start = X["day"].iloc[test[0]]
    print(f"From {start:%Y-%m-%d}: MAE {error:.1f}, coverage {coverage:.0%}")

is_shown = (X["shop"] == "Bergen") & (day.year == 2024)
display = ForecastDisplay.from_estimator(model, X[is_shown], y[is_shown])
display.figure_.savefig(output_directory / "forecast.png", dpi=90)
