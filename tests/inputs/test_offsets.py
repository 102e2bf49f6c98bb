"""The calendar parts of dates that have a UTC offset but no time zone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skdigest import TableEncoder

CONVERTERS = {
    "iso": lambda times: [time.isoformat() for time in times],
    "str": lambda times: times.astype(str),
    "compact": lambda times: times.strftime("%Y%m%dT%H%M%S%z"),
    "dtype": lambda times: pd.to_datetime(times.astype(str)),
    "objects": lambda times: pd.Series(
        pd.to_datetime(times.astype(str)).to_pydatetime(), dtype=object
    ),
}


def make_times(start, zone):
    return pd.date_range(start, periods=300, freq="173min", tz=zone)


def encode_hours(training, new):
    encoder = TableEncoder().fit(pd.DataFrame({"t": training}))
    is_local = [
        "hour" in name or "weekday" in name for name in encoder.get_feature_names_out()
    ]
    assert any(is_local)
    return encoder.transform(pd.DataFrame({"t": new}))[:, is_local]


@pytest.mark.parametrize("container", CONVERTERS)
@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Adelaide"])
@pytest.mark.parametrize("starts", [("2024-01", "2024-07"), ("2024-07", "2025-01")])
def test_local_time_follows_each_cell_across_daylight_saving(container, zone, starts):
    training, new = (make_times(start, zone) for start in starts)
    convert = CONVERTERS[container]
    expected = encode_hours(training.tz_localize(None), new.tz_localize(None))
    assert_array_equal(encode_hours(convert(training), convert(new)), expected)


@pytest.mark.parametrize("starts", [("2024-01", "2024-07"), ("2024-07", "2025-01")])
def test_offset_zero_is_an_offset(starts):
    training, new = (make_times(start, "Europe/London") for start in starts)
    expected = encode_hours(training.tz_localize(None), new.tz_localize(None))
    assert_array_equal(encode_hours(training.astype(str), new.astype(str)), expected)


def test_dates_in_utc_are_converted_to_the_training_offset():
    times = make_times("2024-01", "America/New_York")
    expected = encode_hours(times, times)
    in_utc = times.tz_convert("UTC")
    assert_array_equal(encode_hours(times.astype(str), in_utc), expected)
    assert_array_equal(
        encode_hours(times.astype(str), in_utc.strftime("%Y-%m-%dT%H:%MZ")), expected
    )


def test_offsets_of_several_regions_keep_their_local_time():
    parts = [make_times("2024-01", zone) for zone in ("Asia/Tokyo", "America/Lima")]
    texts = np.concatenate([part.astype(str) for part in parts])
    naive = np.concatenate([part.tz_localize(None) for part in parts])
    assert_array_equal(encode_hours(texts, texts), encode_hours(naive, naive))
    with pytest.raises(ValueError, match="local time is unknown"):
        encode_hours(texts, pd.to_datetime(texts, utc=True))
