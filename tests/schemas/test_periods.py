from datetime import datetime

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.times import parse_period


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
