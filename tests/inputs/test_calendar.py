"""Which calendar parts a date has, and their values."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skdigest import TableEncoder
from skdigest._inputs import CYCLES, Table, compute_calendar_part
from skdigest.preprocessing.table_encoder import fit_encoder


def get_parts(dates):
    encoder = TableEncoder().fit(pd.DataFrame({"date": dates}))
    return [part for _, part in encoder.calendar_]


@pytest.mark.parametrize(
    ("frequency", "count", "expected"),
    [
        ("h", 20, []),
        ("h", 100, ["hour"]),
        ("12h", 100, ["hour", "weekday"]),
        ("31h", 400, ["hour", "weekday", "season"]),
        ("D", 100, ["weekday"]),
        ("B", 400, ["weekday", "season"]),
        ("W", 100, ["season"]),
        ("SMS", 60, ["season"]),
        ("MS", 10, []),
        ("ME", 36, ["season"]),
        ("BME", 36, ["season"]),
        ("QS", 12, ["season"]),
        ("YE", 30, []),
    ],
)
def test_parts_follow_resolution_and_span(frequency, count, expected):
    dates = pd.date_range("2020-01-01", periods=count, freq=frequency)
    assert get_parts(dates.repeat(3)) == expected


def test_daylight_saving_gives_daily_dates_no_hour():
    dates = pd.date_range("2020-01-01", periods=200, tz="America/New_York")
    assert get_parts(dates.tz_convert("UTC")) == ["weekday"]


def test_stray_row_gives_monthly_dates_no_weekday():
    dates = pd.date_range("2020-01-01", periods=36, freq="MS")
    assert get_parts([*dates, pd.Timestamp("2021-03-02 10:00"), pd.NaT]) == ["season"]


@pytest.mark.parametrize("seed", range(5))
def test_sparse_events_have_all_parts(seed):
    seconds = np.random.default_rng(seed).uniform(0, 5 * 365 * 86400, 60)
    assert get_parts(pd.to_datetime(seconds, unit="s")) == ["hour", "weekday", "season"]


@pytest.mark.parametrize("zone", [None, "Pacific/Auckland"])
def test_parts_match_pandas(zone):
    seconds = np.random.default_rng(0).integers(-3e9, 5e9, 3000)
    dates = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    common_dates = pd.to_datetime(
        dates.strftime("2023-%m-%d").str.replace("02-29", "02-28")
    )
    expected = {
        "season": common_dates.day_of_year,
        "day of month": dates.day,
        "days to month end": dates.days_in_month - dates.day,
    }
    for part, values in expected.items():
        assert_array_equal(compute_calendar_part(1.0 * seconds, zone, part), values)


def find_learned_parts(dates, target):
    encoder, _ = fit_encoder(Table(pd.DataFrame({"date": dates})), target=target)
    parts = [part for _, part in encoder.calendar_ if part not in CYCLES]
    return parts, encoder.formats_[0].get("special_days")


def test_rules_are_told_apart():
    dates = pd.date_range("2015", "2023")
    is_last_monday = (dates.day_of_week == 0) & (dates.day > 24) & (dates.month == 5)
    is_christmas = (dates.month == 12) & (dates.day == 25)
    target = np.random.default_rng(0).normal(9 * is_last_monday + 9 * is_christmas)
    parts, names = find_learned_parts(dates, target)
    assert parts == ["special day"]
    assert sorted(names[:2]) == ["Dec 25", "last Mon of May"]


def test_noise_rarely_gives_a_part():
    dates = pd.date_range("2020", "2023")
    targets = np.random.default_rng(0).standard_t(3, (10, len(dates)))
    assert sum(bool(find_learned_parts(dates, target)[0]) for target in targets) <= 4


@pytest.mark.parametrize(
    "holidays",
    [["2024-01-02"], pd.to_datetime(["2024-01-02 23:00-05:00"]), {dt.date(2024, 1, 2)}],
)
def test_holiday_has_an_indicator(holidays):
    X = pd.DataFrame({"date": pd.date_range("2024", periods=4, tz="Asia/Tokyo")})
    encoder = TableEncoder(holidays=holidays).fit(X)
    assert encoder.get_feature_names_out()[-1] == "date (holiday=holiday)"
    assert_array_equal(encoder.transform(X)[:, -1], [0, 1, 0, 0])


@pytest.mark.parametrize(
    ("frequency", "holidays"), [("D", "US"), ("D", ["July"]), ("MS", ["2024-01-01"])]
)
def test_unusable_holidays_are_refused(frequency, holidays):
    X = pd.DataFrame({"date": pd.date_range("2024", periods=9, freq=frequency)})
    with pytest.raises(ValueError, match="holidays"):
        TableEncoder(holidays=holidays).fit(X)
