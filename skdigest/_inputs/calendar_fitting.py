"""Add the calendar parts that holidays or a target call for to a schema.

A part is learned only if its effect in some rows predicts the target of the others.
"""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from skdigest._inputs.calendar import MONTHLY_PARTS, compute_resolution
from skdigest._inputs.day_effects import find_day_effects
from skdigest._inputs.elapsed_times import find_elapsed_times
from skdigest._inputs.named_days import ANNUAL_RULES, read_holidays
from skdigest._inputs.schema import Schema
from skdigest._inputs.time_zones import DAY, compute_local_seconds

MAX_ELAPSED_COLUMNS = 8
# Readings on a grid of these many seconds get a fractional hour.
HOUR_STEPS = (300, 600, 900, 1200, 1800)


def extend_calendar(
    schema: Schema, codes: np.ndarray, target: np.ndarray | None, holidays: Any
) -> Schema:
    """Return the schema with the parts for ``holidays``, and those ``target`` supports.

    ``target`` has a number for each row of ``codes``.
    """
    date_columns = [j for j, kind in enumerate(schema.kinds) if kind == "date"]
    formats = [dict(column_format) for column_format in schema.formats]
    calendar = list(schema.calendar)
    has_daily_column = False
    for j in date_columns:
        has_date = ~np.isnan(codes[:, j])
        seconds = compute_local_seconds(codes[has_date, j], formats[j]["zone"])
        resolution = compute_resolution(seconds)
        if resolution > 6 * DAY:
            continue
        has_daily_column = True
        days = np.floor(seconds / DAY).astype(np.int64)
        named_days = {} if holidays is None else read_holidays(holidays, days)
        if named_days:
            formats[j]["holidays"] = named_days
            calendar.append((j, "holiday"))
        if target is None:
            continue
        if resolution in HOUR_STEPS and (j, "hour") in calendar:
            formats[j]["hour_step"] = int(resolution)
        is_ordinary = ~np.isin(days, list(chain(*named_days.values())))
        names = find_day_effects(days[is_ordinary], target[has_date][is_ordinary])
        calendar += [(j, part) for part in MONTHLY_PARTS if part in names]
        special_days = [name for name in names if name in ANNUAL_RULES]
        if special_days:
            formats[j]["special_days"] = special_days
            calendar.append((j, "special day"))
    if holidays is not None and not has_daily_column:
        raise ValueError(
            "holidays needs a column of dates in X with a resolution of a day or finer."
        )

    if target is not None:
        elapsed = find_elapsed_times(codes, target, date_columns[:MAX_ELAPSED_COLUMNS])
        for j, settings in elapsed.items():
            formats[j] |= settings
            calendar.append((j, "elapsed"))
    return replace(schema, formats=formats, calendar=calendar)
