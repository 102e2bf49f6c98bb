"""Days with a name: the user's holidays, and annual rules such as "4th Thu of Nov".

Days are counted from 1970. A day's code is 0, or 1 plus the index of its name.
"""

import copy
import datetime
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from skdigest._base.parameters import NONE, Constraint
from skdigest._inputs.calendar import CYCLES, WEEKDAYS, compute_calendar_part
from skdigest._inputs.date_patterns import NAMES_BY_DIRECTIVE
from skdigest._inputs.time_zones import DAY

ORDINARY_DAY = "(ordinary)"
# A calendar that computes its dates on demand is read this far past the training dates.
N_HOLIDAY_YEARS = 30
HOLIDAYS = NONE | Constraint(
    "a list of dates or a mapping from dates to names",
    lambda value: isinstance(value, Collection) and not isinstance(value, str | bytes),
)

_MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_N_SEASON_VALUES = CYCLES["season"].n_values
# A rule key combines the weekday and the day of the year, which decide every rule.
N_RULE_KEYS = len(WEEKDAYS) * _N_SEASON_VALUES


def _build_annual_rules() -> dict[str, np.ndarray]:
    """Return, by name, the rule keys of each fixed date and each weekday of a month."""
    keys = np.arange(N_RULE_KEYS).reshape(len(WEEKDAYS), _N_SEASON_VALUES)
    rules = {}
    start = 1
    for month, length in zip(NAMES_BY_DIRECTIVE["%b"], _MONTH_LENGTHS, strict=True):
        month_keys = keys[:, start : start + length]
        for day in range(length):
            rules[f"{month} {day + 1}"] = month_keys[:, day]
        weeks = {"1st": 0, "2nd": 7, "3rd": 14, "4th": 21, "last": length - 7}
        for ordinal, first_day in weeks.items():
            for weekday, name in enumerate(WEEKDAYS):
                week_keys = month_keys[weekday, first_day : first_day + 7]
                rules[f"{ordinal} {name} of {month}"] = week_keys
        start += length
    return rules


ANNUAL_RULES = _build_annual_rules()


def compute_rule_keys(days: np.ndarray) -> np.ndarray:
    """Return the rule key of each day."""
    weekdays = compute_calendar_part(days * DAY, None, "weekday")
    seasons = compute_calendar_part(days * DAY, None, "season")
    return (weekdays * _N_SEASON_VALUES + seasons).astype(np.intp)


def tabulate_special_days(names: Sequence[str]) -> np.ndarray:
    """Return the code of each rule key; the first rule that matches applies."""
    codes = np.zeros(N_RULE_KEYS)
    for index in reversed(range(len(names))):
        codes[ANNUAL_RULES[names[index]]] = index + 1
    return codes


def tabulate_holidays(holidays: Mapping[str, list[int]]) -> tuple[int, np.ndarray]:
    """Return a first day, and the codes from it on. The first and last are 0."""
    days = np.concatenate(list(holidays.values()))
    first_day = int(days.min()) - 1
    codes = np.zeros(days.max() - first_day + 2)
    counts = list(map(len, holidays.values()))
    codes[days - first_day] = np.repeat(np.arange(len(counts)) + 1, counts)
    return first_day, codes


def encode_holidays(days: np.ndarray, holidays: Mapping[str, list[int]]) -> np.ndarray:
    """Return the code of each day."""
    first_day, codes = tabulate_holidays(holidays)
    return codes[(days - first_day).clip(0, len(codes) - 1).astype(np.intp)]


def read_holidays(holidays: Any, training_days: np.ndarray) -> dict[str, list[int]]:
    """Return the days of each holiday that occurs in training, commonest first."""
    if isinstance(holidays, Mapping):
        # The calendars of the holidays package add a year when it is first looked up.
        holidays = copy.deepcopy(holidays) if isinstance(holidays, dict) else holidays
        years = training_days.astype("M8[D]").astype("M8[Y]").astype(int) + 1970
        for year in np.unique(np.unique(years)[:, None] + np.arange(N_HOLIDAY_YEARS)):
            holidays.get(datetime.date(np.clip(year, 1, datetime.MAXYEAR), 1, 1))
    else:
        holidays = dict.fromkeys(holidays, "holiday")
    name_by_day = {_read_day(date): str(name) for date, name in holidays.items()}
    days_by_name = defaultdict(list)
    for day, name in sorted(name_by_day.items()):
        days_by_name[name].append(day)
    counts = {
        name: np.isin(days, training_days).sum() for name, days in days_by_name.items()
    }
    names = sorted(counts, key=lambda name: -counts[name])
    return {name: days_by_name[name] for name in names if counts[name]}


def _read_day(date: Any) -> int:
    """Return the local day of a date, a datetime or ISO text."""
    try:
        day = datetime.datetime.fromisoformat(str(date)).date()
    except ValueError as error:
        raise ValueError(
            f"holidays must hold dates, or ISO text such as '2024-12-25'; got {date!r}."
        ) from error
    return (day - datetime.date(1970, 1, 1)).days
