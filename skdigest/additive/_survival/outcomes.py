"""Validate a right-censored target, and the times at which to predict."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skdigest._inputs import Table, check_length, require_target

OUTCOME_DTYPE = np.dtype([("event", bool), ("duration", np.float64)])
# The unit of timedeltas. Plain numbers have the unit None.
DAYS = "days"
_SECONDS_PER_DAY = 86_400
_MAX_VALUES_SHOWN = 5


def read_outcomes(y: Any, row_mask: np.ndarray) -> tuple[np.ndarray, str | None]:
    """Return the masked rows of y with ``OUTCOME_DTYPE``, and the durations' unit."""
    table, event_index, duration_index = _find_fields(y)
    check_length(range(table.n_rows), len(row_mask), "y")
    event_name = f"y[{table.labels[event_index]!r}]"
    duration_name = f"y[{table.labels[duration_index]!r}]"
    events, event_unit = _read_field(table, event_index, event_name)
    durations, unit = _read_field(table, duration_index, duration_name)
    events = events[row_mask]
    durations = durations[row_mask]

    for name, values in ((event_name, events), (duration_name, durations)):
        n_invalid = np.count_nonzero(~np.isfinite(values))
        if n_invalid:
            raise ValueError(
                f"{name} is missing or infinite in {n_invalid:,} rows. Drop them; a "
                "row without an event needs event=False and the time it was observed."
            )
    is_indicator = event_unit is None and _is_binary(events)
    if not is_indicator and unit is None and _is_binary(durations):
        raise ValueError(
            f"The fields of y are swapped: {event_name} is read as the event, but "
            f"holds times, and {duration_name} as the duration, but holds 0 and 1. In "
            "a structured array the event comes first."
        )
    if not is_indicator:
        raise ValueError(
            f"{event_name} must be 1 or True for an event, and 0 or False for a "
            f"censored row; got {np.unique(events)[:_MAX_VALUES_SHOWN].tolist()}. "
            "Compare it with the code of the event, as in status == 2."
        )
    _check_non_negative(durations, duration_name)
    outcomes = np.empty(len(events), OUTCOME_DTYPE)
    outcomes["event"] = events
    outcomes["duration"] = durations
    return outcomes, unit


def read_times(times: Any, fitted_unit: str | None) -> np.ndarray:
    """Return one time or a sequence of them as a float64 vector."""
    if np.ndim(times) > 1 or not np.size(np.asarray(times)):
        raise ValueError(
            f"times must be one time or a 1-D sequence; got shape {np.shape(times)}."
        )
    table = Table(pd.DataFrame({"times": np.atleast_1d(times)}))
    values, unit = _read_field(table, 0, "times")
    check_unit(unit, fitted_unit, "times")
    if not np.isfinite(values).all():
        raise ValueError("times has a missing or infinite value.")
    _check_non_negative(values, "times")
    return values


def check_unit(unit: str | None, fitted_unit: str | None, name: str) -> None:
    """Reject timedeltas if the model's durations were numbers of an unknown unit."""
    if unit not in (None, fitted_unit):
        raise ValueError(
            f"{name} holds timedeltas, but the durations in fit were numbers. Pass "
            "numbers in the same unit."
        )


def check_has_events(outcomes: np.ndarray) -> None:
    """Raise a ``ValueError`` if every row is censored."""
    if not outcomes["event"].any():
        raise ValueError(
            f"y has no events: all {len(outcomes):,} rows with a positive weight are "
            "censored. The event must be 1 or True where it was observed."
        )


def _find_fields(y: Any) -> tuple[Table, int, int]:
    """Return y as a table, and the indices of its event and its duration."""
    require_target(y)
    if isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.names:
        if len(y.dtype.names) != 2:
            raise ValueError(
                "A structured y must have two fields, the event and then the duration; "
                f"got {list(y.dtype.names)}."
            )
        return Table(pd.DataFrame(y), allow_empty=True), 0, 1
    if not nw.dependencies.is_into_dataframe(y):
        raise ValueError(
            "y must be a data frame with the columns 'event' and 'duration', or a "
            f"structured array of the event and the duration; got {type(y).__name__}."
        )
    table = Table(y, allow_empty=True)
    labels = list(table.labels)
    if labels.count("event") != 1 or labels.count("duration") != 1:
        raise ValueError(
            f"y must have the columns 'event' and 'duration'; got {labels}. Rename "
            "them."
        )
    return table, labels.index("event"), labels.index("duration")


def _read_field(table: Table, index: int, name: str) -> tuple[np.ndarray, str | None]:
    """Return a column as float64 with NaN where it is missing, and its unit."""
    column = table.columns[index]
    if column.kind == "number":
        return column.to_float(), None
    hint = f"{name} must hold numbers, booleans or timedeltas."
    column_format = table.infer_format(index)
    if column_format["kind"] == "date":
        raise ValueError(f"{name} holds dates. Subtract each row's start date.")
    if column_format["kind"] == "duration":
        return table.read_column(index, column_format, hint) / _SECONDS_PER_DAY, DAYS
    unit = column_format.get("suffix", "").strip()
    if unit:  # dropping it could mix months and years
        raise ValueError(f"{hint} Got text in the unit {unit!r}.")
    return table.read_numbers([index], hint)[:, 0], None


def _is_binary(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _check_non_negative(values: np.ndarray, name: str) -> None:
    if (values < 0).any():
        raise ValueError(
            f"{name} has negative values, down to {values.min():g}. A duration is the "
            "time from the start of observation, so it must be >= 0."
        )
