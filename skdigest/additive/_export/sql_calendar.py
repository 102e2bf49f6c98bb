"""Write the SQL that bins a calendar part of the local time ``ga2m_l``.

From 1901 to 2099, every fourth year is a leap year; the expressions hold there.
"""

import numpy as np

from skdigest._inputs import (
    CYCLES,
    MONTHLY_PARTS,
    Format,
    compute_calendar_part,
    tabulate_holidays,
    tabulate_special_days,
)
from skdigest.additive._export.sql_dialects import Dialect

_DAY = "FLOOR(ga2m_l / 86400)"
_DAYS_PER_LEAP_CYCLE = 1461
# The index of 29 February in four years that end with a leap year.
_LEAP_DAY_INDEX = 3 * 365 + 59


def write_modulo(value: str, period: int) -> str:
    """Return the non-negative remainder, which ``%`` is not in every engine."""
    return f"({value} - {period} * FLOOR({value} / {period}))"


def find_calendar_bin(
    dialect: Dialect, date_format: Format, part: str, edges: np.ndarray
) -> str:
    """Return the bin index of a part other than the elapsed time; 0 for NULL."""
    if part in CYCLES:
        code = _write_cycle_code(date_format, part)
        return dialect.find_bin(code, edges, short_code=code)
    if part in MONTHLY_PARTS:
        index = write_modulo(_DAY, _DAYS_PER_LEAP_CYCLE)
        seconds = 86400.0 * np.arange(_DAYS_PER_LEAP_CYCLE)
        codes = compute_calendar_part(seconds, None, part)
    elif part == "holiday":
        first_day, codes = tabulate_holidays(date_format["holidays"])
        index = f"({_DAY} - ({first_day}))"
    else:
        weekday = _write_cycle_code(date_format, "weekday")
        season = _write_cycle_code(date_format, "season")
        index = f"({CYCLES['season'].n_values} * {weekday} + {season})"
        codes = tabulate_special_days(date_format["special_days"])

    # Neighbouring indices with the same bin form one run.
    bins = 1.0 + edges.searchsorted(codes)
    run_ends = np.flatnonzero(np.diff(bins))
    run = dialect.find_bin(index, run_ends + 0.5)
    bin_by_run = np.concatenate([[0], bins[run_ends], bins[-1:]])
    return dialect.cast_to_integer(dialect.look_up_value(run, bin_by_run))


def _write_cycle_code(date_format: Format, part: str) -> str:
    if part == "hour":
        step = date_format.get("hour_step", 3600)
        n_steps = write_modulo(f"FLOOR(ga2m_l / {step})", 86400 // step)
        return f"({n_steps} * {step} / 3600e0)" if step < 3600 else n_steps
    if part == "weekday":  # 1970 began on a Thursday
        return write_modulo(f"({_DAY} + 3)", 7)
    # 1969 was the first of four such years.
    index = write_modulo(f"({_DAY} + 365)", _DAYS_PER_LEAP_CYCLE)
    if "utc_season" in date_format:
        day = write_modulo(index, 365)
        return f"CASE WHEN {index} = 1460 THEN 366 ELSE {day} + 1 END"
    common_index = f"({index} - FLOOR({index} / {_LEAP_DAY_INDEX}))"
    return f"({write_modulo(common_index, 365)} + 1)"
