"""Future times and periods, as people write them."""

from datetime import datetime

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.times import parse_period, parse_time_ahead
from tenure.schemas.units import DAY, HOUR, SECOND

NOON = round(datetime(2030, 6, 10, 12).timestamp()) * SECOND


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("now", NOON),
        ("90", NOON + 90 * SECOND),
        (" 2H ", NOON + 2 * HOUR),
        ("14:00", NOON + 2 * HOUR),
        ("2030-06-11 12:00", NOON + DAY),
        ("2030-06-11", NOON + 12 * HOUR),
        ("2033-05-18T03:33:20Z", 2_000_000_000 * SECOND),
        ("2000000000", 2_000_000_000 * SECOND),
    ],
)
def test_a_time_is_read(text, time):
    assert parse_time_ahead(text, NOON) == time


def test_an_hour_needs_no_leading_zero():
    assert parse_time_ahead("9:00", NOON - 4 * HOUR) == NOON - 3 * HOUR


@pytest.mark.parametrize("text", ["", "soon", "-1h", "25:00", "2030-13-01", "nan", "9" * 400])
def test_what_is_not_a_time_is_refused(text):
    with pytest.raises(BadInput, match="is not a time"):
        parse_time_ahead(text, NOON)


@pytest.mark.parametrize("text", ["11:59", "2029-01-01", "1500000000"])
def test_a_time_that_is_past_is_refused(text):
    with pytest.raises(BadInput, match="is in the past: it is now 2030-06-10T12:00"):
        parse_time_ahead(text, NOON)


def millis(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


NOW = millis("2026-01-15T10:00")  # a Thursday


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("today", "2026-01-15", "2026-01-16"),
        ("Yesterday", "2026-01-14", "2026-01-15"),
        ("this week", "2026-01-12", "2026-01-19"),
        ("last-week", "2026-01-05", "2026-01-12"),
        ("last-month", "2025-12-01", "2026-01-01"),
        ("last-quarter", "2025-10-01", "2026-01-01"),
        ("this-year", "2026-01-01", "2027-01-01"),
        ("2025", "2025-01-01", "2026-01-01"),
        ("2025-Q3", "2025-07-01", "2025-10-01"),
        ("2024-02", "2024-02-01", "2024-03-01"),
        ("2024-02-29", "2024-02-29", "2024-03-01"),
        ("last 36h", "2026-01-13T22:00", "2026-01-15T10:00"),
    ],
)
def test_a_period_is_read(text, start, end):
    assert parse_period(text, NOW) == (millis(start), millis(end))


@pytest.mark.parametrize("text", ["", "30", "2025-13", "2025-02-30", "9999-12-31", "next-week"])
def test_what_is_not_a_period_is_refused(text):
    with pytest.raises(BadInput, match="is not a period"):
        parse_period(text, NOW)
