"""Short series with real timestamps, and drifting columns that are made from them."""

import numpy as np
import pandas as pd

from benchmarks.data.files import get_data_path

N_ROWS = 1500
LAG = 5
# The file of each set, and the column of its ids.
SOURCES = {
    "etth1": ("timeseries/etth1", None),
    "beijing": ("timeseries/beijing_air_quality", "station"),
    "victoria_demand": ("forecast/victoria_demand", None),
    "us_births": ("forecast/us_births", None),
    "bank_calls": ("forecast/bank_calls", None),
    "us_gasoline": ("forecast/us_gasoline", None),
    "texas_housing": ("forecast/texas_housing", "city"),
    "aus_arrivals": ("forecast/aus_arrivals", "origin"),
    "bike_rentals": ("forecast/bike_rentals", None),
    "canadian_gas": ("forecast/canadian_gas", None),
    "italy": ("timeseries/italy_air_quality", None),
    "page_views": ("forecast/page_views", None),
    "oil_prices": ("other/oil_prices_daily", None),
    "skab": ("monitoring/skab", "run"),
}
# These were run only after the design was complete.
RESERVED = ("italy", "page_views", "oil_prices", "skab")
COMPASS_POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW"


def load_rows(dataset: str, segment: int = 0) -> pd.DataFrame:
    """Return ``N_ROWS`` consecutive rows of numbers, under an index of id and time."""
    name, id_column = SOURCES[dataset]
    table = pd.read_parquet(get_data_path(f"{name}.parquet"))
    ids = table.pop(id_column) if id_column else pd.Series("all", table.index)
    table = table.set_index([ids.rename("id"), "time"]).sort_index()
    table = table.iloc[segment * N_ROWS :][:N_ROWS]
    if "wd" in table:
        degrees = {point: 22.5 * i for i, point in enumerate(COMPASS_POINTS.split())}
        table["wd"] = table["wd"].map(degrees).astype(float)
    table = table.select_dtypes("number").astype(float)
    return table.loc[:, (table.nunique() > 5) & (table.isna().mean() < 0.5)]


def make_drifting_columns(dataset: str) -> pd.DataFrame:
    """Return a set's first column, and four kinds that are made from its columns.

    Each source is shifted by another ``LAG`` rows, so that none is a copy of another.
    """
    table = load_rows(dataset)
    parts = []
    for _, rows in table.groupby("id"):
        if len(rows) <= 8 * LAG:  # the last series may be cut short
            continue
        sources = rows.drop(columns="wd", errors="ignore")
        sources = sources.interpolate(limit_direction="both").to_numpy().T
        rows = rows[4 * LAG :]
        level, meter, trend, growth, angle = (
            sources[k % len(sources), k * LAG :][: len(rows)] for k in range(5)
        )
        steps = np.arange(len(rows))
        columns = {
            "level": level,
            "cumulative": np.abs(meter).cumsum(),
            "trend": trend + trend.std() * steps / 20,
            "growth": np.abs(growth) * np.exp(4 * steps / len(rows)),
            "angle": rows.get("wd", 60 * (angle - angle.mean()) / angle.std() % 360),
        }
        parts.append(pd.DataFrame(columns, rows.index))
    return pd.concat(parts)


def find_later_rows(table: pd.DataFrame) -> np.ndarray:
    """Return the mask of the last third of the timestamps."""
    times = table.index.get_level_values("time")
    distinct = times.unique().sort_values()
    return np.asarray(times >= distinct[2 * len(distinct) // 3])


def make_run_mask(
    shape: tuple[int, int], length: int, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark, in each column, ``fraction`` of the aligned runs of ``length`` rows."""
    n_rows, n_columns = shape
    is_selected = rng.random((n_rows // length + 1, n_columns)) < fraction
    return np.repeat(is_selected, length, axis=0)[:n_rows]
