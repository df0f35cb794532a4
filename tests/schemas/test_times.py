"""Future times and periods, as people write them."""

from datetime import datetime

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.times import parse_time_ahead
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
