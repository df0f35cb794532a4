"""The calls that read what has happened: decisions, reports, usage and the journal."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Generic, TypeVar

from tenure.schemas.errors import BadInput
from tenure.schemas.http.monitoring import Starved
from tenure.schemas.http.protocol import DecisionPage, JournalPage
from tenure.schemas.http.reports import Grouping, Report, UsageView
from tenure.schemas.notation import JobId
from tenure.schemas.options.declarations import Duration
from tenure.schemas.times import parse_period, parse_time_past
from tenure.schemas.units import SECOND, seconds
from tenure.schemas.usage import DEFAULT_USAGE_DAYS
from tenure.services.client.base import FOR_EVER, BaseClient, request
from tenure.services.client.blocking import call, iterate
from tenure.services.client.calls.jobs import JobCalls, has_ended
from tenure.services.client.names import id_of
from tenure.services.client.submission import in_seconds

if TYPE_CHECKING:
    from tenure.schemas.decisions import Published

Decisions = TypeVar("Decisions")


class HistoryCalls(BaseClient, Generic[Decisions]):
    _subscription_class: Callable[..., Decisions]

    def decisions(
        self, cursor: str = "", *, job: JobId | None = None, follow: bool = False
    ) -> Decisions:
        """Decisions in order. With `follow` it waits for more: for ever, or until `job` ends."""
        return self._subscription_class(self._decisions(cursor, job, follow), cursor)

    @call
    async def report(
        self,
        period: str | None = None,
        *,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        pool: str | None = None,
        budget: str | None = None,
        user: str | None = None,
        by: Grouping | str = Grouping.BUDGET,
        interval: Duration | None = None,
    ) -> Report:
        """The four metrics for a `period` such as "last-month" or "7d", or between two times.

        By default it covers the policy's window. With an `interval` it has series too.
        """
        if by not in list(Grouping):
            raise BadInput(f"a report cannot be by {by!r}. Use one of {', '.join(Grouping)}.")
        start, end = _bounds(period, since, until)
        asked = request(
            "GET",
            "report",
            slow=True,
            since=start,
            until=end,
            pool=pool,
            budget=budget,
            user=user,
            by=str(by),
            interval=in_seconds(interval),
        )
        return await self._ask(asked, Report)

    @call
    async def usage(
        self,
        *,
        job: JobId | None = None,
        user: str | None = None,
        budget: str | None = None,
        days: int = DEFAULT_USAGE_DAYS,
    ) -> list[UsageView]:
        """What a job, user or budget really used, then its largest parts. By default, all use."""
        asked = request("GET", "usage", job=job, user=user, budget=budget, days=days)
        return await self._ask(asked, list[UsageView])

    @call
    async def starvation(self) -> list[Starved]:
        """The job sizes and budgets that are left waiting while others are served, worst first."""
        return await self._ask(request("GET", "starvation"), list[Starved], retry_for=0)

    @call
    async def journal(self, start: int = 0) -> JournalPage:
        """A page of steps as they are stored. Pass its `next` for more, until one is empty."""
        return await self._ask(request("GET", "journal", start=start), JournalPage)

    async def _decisions(
        self, cursor: str, job: JobId | None, follow: bool
    ) -> AsyncIterator["Published"]:
        # These load slowly, and most programs never need them.
        from tenure.schemas.decision_json import from_json
        from tenure.schemas.decisions import Finish

        if job is not None:
            job = await id_of(self, job, retry_for=FOR_EVER if follow else None)
        if follow and job is not None and cursor:  # The job may have ended before the cursor.
            follow = not has_ended(await JobCalls.job(self, job))
        while True:
            page = await self._page("decisions", DecisionPage, follow, cursor=cursor, job=job)
            for published in map(from_json, page.decisions):
                yield published
                if follow and job is not None and isinstance(published.decision, Finish):
                    return
            if not (follow or page.decisions):
                return
            cursor = page.cursor


class AsyncSubscription(AsyncIterator["Published"]):
    """Decisions, each once. Keep `cursor` after handling one, and pass it later to resume."""

    def __init__(self, decisions: AsyncIterator["Published"], cursor: str) -> None:
        self._decisions, self.cursor = decisions, cursor

    async def __anext__(self) -> "Published":
        published = await anext(self._decisions)
        self.cursor = f"{published.step}.{published.index}"
        return published


class Subscription(Iterator["Published"]):
    """Decisions, each once. Keep `cursor` after handling one, and pass it later to resume."""

    def __init__(self, decisions: AsyncIterator["Published"], cursor: str) -> None:
        self._decisions, self.cursor = iterate(decisions), cursor

    def __next__(self) -> "Published":
        published = next(self._decisions)
        self.cursor = f"{published.step}.{published.index}"
        return published


def _bounds(
    period: str | None, *ends: datetime | Duration | None
) -> tuple[float | None, float | None]:
    now = round(time.time() * SECOND)
    if period is None:
        start, end = (None if each is None else _past_time(each, now) for each in ends)
        return start, end
    if ends != (None, None):
        raise BadInput("a period is given, and `since` or `until` too. Keep one or the other.")
    first, last = parse_period(period, now)
    return seconds(first), None if last >= now > first else seconds(last)


def _past_time(moment: datetime | Duration, now: int) -> float:
    """As a Unix time. A duration counts back from now."""
    if isinstance(moment, datetime):
        return moment.timestamp()
    words = moment.total_seconds() if isinstance(moment, timedelta) else moment
    return seconds(parse_time_past(str(words), now))
