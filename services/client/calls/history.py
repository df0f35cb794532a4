"""The calls that read what has happened: decisions, reports, usage and the journal."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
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
        self,
        cursor: str = "",
        *,
        job: JobId | None = None,
        follow: bool = False,
        since: datetime | Duration | None = None,
        types: str | Sequence[str] = (),
    ) -> Decisions:
        """Decisions in order. With `follow` it waits for more: for ever, or until `job` ends.

        `since` is a time, or a duration back from now. `types` are names such as "place".
        """
        start, _ = _bounds(None, since, None)
        found = self._decisions(cursor, job, follow, start, _names_in(types))
        return self._subscription_class(found, cursor)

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
        by: Grouping | str | Sequence[str] = Grouping.BUDGET,
        interval: Duration | None = None,
        current_prices: bool = False,
    ) -> Report:
        """Metrics and costs for a `period` such as "last-month" or "7d", or between two times.

        By default it covers the policy's window. With an `interval` it has series too. `by` may
        name two groupings, as in "budget,user". `current_prices` charges it at today's prices.
        """
        groupings = _names_in(by)
        if not (0 < len(groupings) <= 2 and set(groupings) <= set(Grouping)):
            raise BadInput(
                f"a report cannot be by {','.join(groupings)!r}. "
                f"Use one or two of {', '.join(Grouping)}."
            )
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
            by=groupings[0],
            then_by=groupings[1] if groupings[1:] else None,
            interval=in_seconds(interval),
            current_prices=current_prices or None,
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
        self, cursor: str, job: JobId | None, follow: bool, since: float | None, names: list[str]
    ) -> AsyncIterator["Published"]:
        # These load slowly, and most programs never need them.
        from tenure.schemas.decision_json import decision_types, from_json
        from tenure.schemas.decisions import Finish

        types = decision_types(names)
        if job is not None:
            job = await id_of(self, job, retry_for=FOR_EVER if follow else None)
        if follow and job is not None and cursor:  # The job may have ended before the cursor.
            follow = not has_ended(await JobCalls.job(self, job))
        # Whoever follows a job must see its end, so its decisions are filtered only here.
        until_end = follow and job is not None
        filters = {} if until_end else {"since": since, "type": ",".join(types) or None}
        while True:
            page = await self._page(
                "decisions", DecisionPage, follow, cursor=cursor, job=job, **filters
            )
            for fields in page.decisions:
                published = from_json(fields)
                if fields["time"] >= (since or 0) and (not types or fields["type"] in types):
                    yield published
                if until_end and isinstance(published.decision, Finish):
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


def _names_in(names: str | Sequence[str]) -> list[str]:
    """Each text may hold several names, with commas between."""
    texts = [names] if isinstance(names, str) else names
    return [name.strip() for text in texts for name in str(text).split(",")]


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
