"""The call for a report, as a dialogue."""

import time
from datetime import datetime, timedelta

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.http.reports import Grouping, Report
from tenure.schemas.times import parse_period, parse_time_past
from tenure.schemas.units import SECOND, seconds
from tenure.services.client.dialogue import Dialogue, ask, request
from tenure.services.client.submission import Duration, in_seconds

REPLY_SECONDS = 300.0  # A year of a large cluster takes a while.


def report(
    period: str | None = None,
    *,
    since: datetime | Duration | None = None,
    until: datetime | Duration | None = None,
    pool: str | None = None,
    budget: str | None = None,
    user: str | None = None,
    by: Grouping | str = Grouping.BUDGET,
    interval: Duration | None = None,
) -> Dialogue[Report]:
    """The four metrics for a `period` such as "last-month" or "7d", or between two times.

    By default it covers the policy's window. With an `interval` it has series too.
    """
    if by not in list(Grouping):
        raise BadInput(f"a report cannot be by {by!r}. Use one of {', '.join(Grouping)}.")
    start, end = _bounds(period, since, until)
    asked = request(
        *("GET", "report"),
        since=start,
        until=end,
        pool=pool,
        budget=budget,
        user=user,
        by=str(by),
        interval=in_seconds(interval),
    )
    return ask(replace(asked, timeout=REPLY_SECONDS), Report)


def _bounds(
    period: str | None, *ends: datetime | Duration | None
) -> tuple[float | None, float | None]:
    now = round(time.time() * SECOND)
    if period is None:
        start, end = (None if each is None else _unix_time(each, now) for each in ends)
        return start, end
    if ends != (None, None):
        raise BadInput("a period is given, and `since` or `until` too. Keep one or the other.")
    first, last = parse_period(period, now)
    return seconds(first), None if last >= now > first else seconds(last)


def _unix_time(moment: datetime | Duration, now: int) -> float:
    """A duration counts back from now."""
    if isinstance(moment, datetime):
        return moment.timestamp()
    words = moment.total_seconds() if isinstance(moment, timedelta) else moment
    return seconds(parse_time_past(str(words), now))
