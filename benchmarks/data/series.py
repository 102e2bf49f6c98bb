"""The time-series sets as long tables of 48-hour series, and masks to hide cells."""

import numpy as np
import pandas as pd

from benchmarks.data.files import get_data_path

HOURS = 48
SERIES = ("etth1", "italy", "beijing", "physionet hourly", "physionet raw")
MASKS = ("points", "blocks", "outage")
KEYS = {"id_column": "id", "time_column": "hour"}


def load_series(dataset: str) -> pd.DataFrame:
    """Return the variables under a sorted index of id and hour."""
    if dataset.startswith("physionet"):
        table = pd.read_parquet(get_data_path("timeseries/physionet2012_a.parquet"))
        hours = (table.pop("minutes") / 60).rename("hour")
        if dataset == "physionet raw":
            return table.set_index(["id", hours]).sort_index().astype(float)
        table = table.groupby(["id", hours.astype(int).clip(upper=HOURS - 1)]).mean()
        grid = [table.index.levels[0], range(HOURS)]
        index = pd.MultiIndex.from_product(grid, names=["id", "hour"])
        return table.reindex(index).astype(float)
    name = dataset if dataset == "etth1" else f"{dataset}_air_quality"
    table = pd.read_parquet(get_data_path(f"timeseries/{name}.parquet"))
    if "station" in table:
        table = table.sort_values(["station", "time"])
        table = table.groupby("station").head(35_040)  # a multiple of 48 hours
    n_series = len(table) // HOURS
    grid = [range(n_series), range(HOURS)]
    index = pd.MultiIndex.from_product(grid, names=["id", "hour"])
    return table.select_dtypes("number").head(len(index)).set_index(index).astype(float)


def split_series(dataset: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hold out a fifth of the series, and standardise by the others."""
    table = load_series(dataset)
    ids = np.random.default_rng(0).permutation(table.index.unique("id"))
    is_test = table.index.isin(ids[: len(ids) // 5], level="id")
    train = table[~is_test]
    table = (table - train.mean()) / train.std().replace(0, 1)
    return table[~is_test], table[is_test]


def make_test_mask(table: pd.DataFrame, mask: str, seed: int = 0) -> np.ndarray:
    """Mark 10% of points, 12 hours in 30% of variables, or 6 hours in all of them.

    The mask "whole" marks 10% of the variables throughout their series.
    """
    rng = np.random.default_rng([*MASKS, "whole"].index(mask) + 10 * seed)
    is_observed = table.notna().to_numpy()
    if mask == "points":
        return is_observed & (rng.random(is_observed.shape) < 0.1)
    series, ids = table.index.get_level_values("id").factorize()
    if mask == "whole":
        return (
            is_observed & (rng.random((len(ids), is_observed.shape[1])) < 0.1)[series]
        )
    hours = table.index.get_level_values("hour").to_numpy()[:, None]
    width, length, fraction = (
        (is_observed.shape[1], 12, 0.3) if mask == "blocks" else (1, 6, 1)
    )
    starts = rng.integers(HOURS - length + 1, size=(len(ids), width))[series]
    is_selected = (rng.random((len(ids), width)) < fraction)[series]
    return is_observed & is_selected & (hours >= starts) & (hours < starts + length)


def load_mortality(stays: pd.DataFrame) -> pd.Series:
    """Return whether each stay ended in death."""
    outcomes = pd.read_parquet(
        get_data_path("timeseries/physionet2012_a_outcomes.parquet")
    )
    return outcomes.set_index("id").loc[stays.index.unique("id"), "target"]


def summarize_series(series: np.ndarray) -> np.ndarray:
    """Return each variable's mean, extremes and last value."""
    return np.hstack([series.mean(1), series.min(1), series.max(1), series[:, -1]])
