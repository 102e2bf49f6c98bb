"""Generate tables with every kind of column that an ONNX export reads."""

import numpy as np
import pandas as pd

CITIES = ["Oslo", "São Paulo", "it's", "predictions", "東京"]
ZONES = [None, "America/New_York", "UTC", "Asia/Kathmandu"]
FREQUENCIES = ["29h", "30min", "D", "7D", "5h"]
OPTIONAL_COLUMNS = ["flag", "code", "grade", "wait", "opened", "id", "constant"]


def make_table(n_rows, seed, zone=None, frequency="29h"):
    """Return a table with missing values, and a numeric target."""
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2021-02-01", periods=n_rows, freq=frequency, tz=zone)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows).round(2),
            "city": rng.choice(CITIES, n_rows).astype(object),
            "exposure": rng.uniform(0.5, 2, n_rows),
            "amount": np.where(rng.random(n_rows) < 0.1, -999, rng.random(n_rows)),
            "date": dates.as_unit("us"),
            "flag": rng.random(n_rows) < 0.4,
            "code": rng.integers(4, size=n_rows).astype(float),
            "grade": pd.Categorical(rng.choice(list("ABC"), n_rows), ordered=True),
            "wait": pd.to_timedelta(rng.integers(9000, size=n_rows), "s"),
            "opened": dates - pd.to_timedelta(rng.integers(9, size=n_rows), "D"),
            "id": [f"row-{index}" for index in range(n_rows)],
            "constant": 0.1,
        }
    )
    y = X["size"] * (1 + (X["city"] == "Oslo")) + (X["code"] == 2) + X["flag"]
    y += np.linspace(0, 3, n_rows) + (dates.day_of_week > 4) + (dates.hour < 9)
    y += (X["date"] - X["opened"]).dt.days / 4 + 0.3 * rng.normal(size=n_rows)
    for name in ("size", "city", "date", "code"):
        X.loc[rng.random(n_rows) < 0.04, name] = None
    return X, y.to_numpy()


def make_generated_case(seed, task):
    """Return X, y for ``task``, later and unusual rows, and the columns' parameters."""
    rng = np.random.default_rng(seed)
    frequency = FREQUENCIES[seed % len(FREQUENCIES)]
    table, y = make_table(600, seed, ZONES[seed % len(ZONES)], frequency)
    omitted_columns = rng.choice(OPTIONAL_COLUMNS, 3, replace=False)
    X = table[:400].drop(columns=omitted_columns)
    y = y[:400]
    if task == "binary":
        y = y > np.median(y)
    elif task == "multiclass":
        y = np.array(["low", "mid", "high"])[np.digitize(y, [3, 5])]
    elif task != "squared_error":
        y = np.exp(y / 4)

    new_rows = table[::3].reset_index(drop=True)
    new_rows.loc[:5, "city"] = ["never seen", "", " ", "OSLO", " são paulo", "N/A"]
    new_rows.loc[6:9, "amount"] = [np.inf, -np.inf, 1e300, np.nan]
    new_rows.loc[10, ["code", "constant"]] = [99, 0.2]
    new_rows.loc[11, ["grade", "wait", "opened"]] = None
    new_rows.loc[12:13, "date"] += pd.to_timedelta([-40_000, 30_000], "D")
    parameters = {}
    if frequency != "7D":
        parameters["holidays"] = table["opened"].dt.date[::45].tolist()
    if "code" in X:
        parameters["categorical_features"] = ["code"]
    return X, y, new_rows[X.columns], parameters
