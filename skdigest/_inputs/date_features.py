"""The values, levels and network inputs of every calendar part of a date column.

Besides the cycles, a date may have parts that a target supports. Its format has their
settings: ``holidays``, ``special_days``, ``since`` and ``elapsed_scaling``.
"""

from collections.abc import Sequence

import numpy as np

from skdigest._inputs.calendar import (
    CYCLES,
    MONTHLY_PARTS,
    compute_calendar_part,
    compute_harmonics,
    compute_utc_day_of_year,
    get_harmonic_names,
)
from skdigest._inputs.formats import Format
from skdigest._inputs.named_days import (
    ORDINARY_DAY,
    compute_rule_keys,
    encode_holidays,
    tabulate_special_days,
)
from skdigest._inputs.time_zones import DAY, compute_local_seconds

# The key of the format that each of these parts needs.
PART_SETTINGS = {
    "holiday": "holidays",
    "special day": "special_days",
    "elapsed": "since",
}
CALENDAR_PARTS = (*CYCLES, *MONTHLY_PARTS, *PART_SETTINGS)


def compute_part_values(
    codes: np.ndarray, column: int, date_format: Format, part: str
) -> np.ndarray:
    """Return a part of the date in ``codes[:, column]``; NaN where that is missing."""
    seconds = codes[:, column]
    zone = date_format.get("zone")
    if part == "elapsed":
        return np.asarray((seconds - codes[:, date_format["since"]]) / DAY)
    if part == "season" and "utc_season" in date_format:
        return compute_utc_day_of_year(seconds)
    if part == "hour" and "hour_step" in date_format:
        step = date_format["hour_step"]
        time_of_day = compute_local_seconds(seconds, zone) % DAY
        return np.asarray(np.floor(time_of_day / step) * step / 3600)
    if part not in PART_SETTINGS:
        return compute_calendar_part(seconds, zone, part)
    days = np.floor(np.nan_to_num(compute_local_seconds(seconds, zone)) / DAY)
    if part == "holiday":
        values = encode_holidays(days, date_format["holidays"])
    else:
        codes_by_key = tabulate_special_days(date_format["special_days"])
        values = codes_by_key[compute_rule_keys(days)]
    return np.where(np.isnan(seconds), np.nan, values)


def get_part_levels(date_format: Format, part: str) -> list[str] | None:
    """Return the names of a part's codes, or None if the part is a quantity."""
    if part not in ("holiday", "special day"):
        return None
    return [ORDINARY_DAY, *date_format[PART_SETTINGS[part]]]


def get_part_name(date_format: Format, part: str, column_names: Sequence[str]) -> str:
    """Return what follows the column's name in the name of a part's feature."""
    if part == "elapsed":
        return f"days since {column_names[date_format['since']]}"
    return part


def get_expanded_names(date_format: Format, part: str, part_name: str) -> list[str]:
    """Return the names of the columns of ``expand_part_values``."""
    if part in CYCLES:
        return get_harmonic_names(part)
    if part == "elapsed":
        return [part_name]
    indicated_values = get_indicated_values(date_format, part)
    return [f"{part}={name}" for name in indicated_values.values()]


def expand_part_values(
    values: np.ndarray, date_format: Format, part: str
) -> np.ndarray:
    """Return harmonics, indicators or one scaled column; zeros where missing."""
    if part in CYCLES:
        return compute_harmonics(values, part)
    if part == "elapsed":
        center, scale = date_format["elapsed_scaling"]
        return np.asarray(np.nan_to_num(np.arcsinh((values[:, None] - center) / scale)))
    indicated_values = get_indicated_values(date_format, part)
    return np.asarray(values[:, None] == list(indicated_values))


def get_indicated_values(date_format: Format, part: str) -> dict[int, object]:
    """Return the name of each value that has an indicator."""
    levels = get_part_levels(date_format, part)
    if levels is None:
        return {value: value for value in MONTHLY_PARTS[part]}
    return dict(enumerate(levels[1:], start=1))
