"""
Missing values in sensor data
=============================

Impute missing sensor readings, and forecast from them. The optional argument is the
output directory of the plot.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skdigest.impute import GRUIImputer, ImputationDisplay

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

# A simulated month of a greenhouse, whose sensors drop out for hours at a time.
rng = np.random.default_rng(0)
hours = pd.date_range("2024-05-01", periods=720, freq="h")
clouds = pd.Series(rng.normal(size=720)).ewm(span=12).mean().to_numpy()
light = (
    (np.sin((hours.hour - 6) * np.pi / 12) * (600 + 400 * clouds)).to_numpy().clip(0)
)
heat = 14 + pd.Series(light).ewm(span=6).mean().to_numpy() / 40
truth = pd.DataFrame(
    {
        "light": light,
        "temperature": heat + rng.normal(0, 0.4, 720),
        "humidity": 110 - 2 * heat + rng.normal(0, 2, 720),
    },
    index=hours,
)
readings = truth.mask(np.repeat(rng.random((90, 3)) < 0.2, 8, axis=0))
past = readings[:576]
future = readings[576:]

imputer = GRUIImputer(random_state=0).set_output(transform="pandas").fit(past)
for name, filled in [
    ("GRUIImputer", imputer.transform(future)),
    ("Interpolation", future.interpolate(limit_direction="both")),
]:
    errors = (filled - truth)[future.isna()]["temperature"]
    print(f"{name}: temperature is off by {errors.abs().mean():.2f}")
display = ImputationDisplay.from_estimator(imputer, future)
display.figure_.savefig(output_directory / "fills.png", dpi=90)

# Features of a forecast must not depend on later rows.
next_hour = truth["temperature"].shift(-1).ffill()
forecast = make_pipeline(GRUIImputer(causal=True, random_state=0), Ridge())
forecast.fit(past, next_hour[:576])
print(f"R² of the forecast: {forecast.score(future, next_hour[576:]):.2f}")
