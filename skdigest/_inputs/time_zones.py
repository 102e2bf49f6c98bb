"""Find the time zone of dates, and convert instants to its local time."""

import datetime
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

DAY = 86400
# Offsets are looked up from 1700 to 2200; a sentinel date beyond that would overflow.
ZONE_DAY_RANGE = (-270 * 365, 230 * 365)


def find_zone(moments: Sequence[datetime.datetime]) -> str:
    """Return the zone of aware datetimes or, if unnamed, one with their offsets."""
    names = {get_zone_name(moment) for moment in moments}
    if len(names) == 1 and None not in names:
        return str(names.pop())
    offsets = {f"{moment:%z}" for moment in moments}
    if len(offsets) == 1:
        offset = offsets.pop()
        return "UTC" if offset == "+0000" else f"{offset[:3]}:{offset[3:5]}"
    moments = [moment for moment in moments if 1 < moment.year < datetime.MAXYEAR]
    for name in sorted(zoneinfo.available_timezones()):
        zone = zoneinfo.ZoneInfo(name)
        if all(
            moment.astimezone(zone).utcoffset() == moment.utcoffset()
            for moment in moments
        ):
            return name
    return "UTC"


def get_zone_name(moment: Any) -> str | None:
    """Return the IANA name of a zoneinfo or pytz zone; None for a fixed offset."""
    zone = getattr(moment, "tzinfo", None)
    return getattr(zone, "key", getattr(zone, "zone", None))


def compute_zone_offsets(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """Return a zone's UTC offset in seconds, at times in seconds since 1970."""
    if zone in (None, "UTC"):
        return np.zeros(len(seconds))
    instants = np.floor(np.nan_to_num(seconds)).clip(
        *DAY * np.array(ZONE_DAY_RANGE, float)
    )
    local = pd.DatetimeIndex(instants.astype("M8[s]"), tz="UTC").tz_convert(zone)
    return np.asarray(local.tz_localize(None).to_numpy().astype(np.float64) - instants)


def find_offset_changes(
    zone: str | None, day_range: tuple[int, int] = (0, 130 * 365)
) -> tuple[np.ndarray, np.ndarray]:
    """Return when a zone's offset changes, and the offsets before, between and after.

    ``day_range`` is in days since 1970, and by default ends in 2099.
    """
    days = DAY * np.arange(day_range[0], day_range[1] + 1.0)
    offsets = compute_zone_offsets(days, zone)
    changes = np.flatnonzero(np.diff(offsets))
    # A binary search for the last second that has the earlier offset.
    times = days[changes]
    for step in 2 ** np.arange(DAY.bit_length())[::-1]:
        times += step * (compute_zone_offsets(times + step, zone) == offsets[changes])
    return times + 1, offsets[np.append(0, changes + 1)]


def compute_local_seconds(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """Return the whole seconds since 1970 that a clock in ``zone`` shows."""
    local = np.floor(seconds)
    if zone not in (None, "UTC"):
        local += compute_zone_offsets(seconds, zone)
    return np.asarray(local)
