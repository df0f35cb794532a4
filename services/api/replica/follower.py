"""Keeps the API's replica at the end of the journal, and wakes the requests that wait on it.

After each step it notifies the ids of the jobs that changed, the names of the hosts whose
assignments changed, and `EVERY_STEP`.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from tenure.projections.replica import Replica
from tenure.projections.runs import OpenRuns, RunSummary
from tenure.schemas import decisions as d
from tenure.schemas.errors import Unavailable
from tenure.schemas.steps import Step
from tenure.schemas.times import wall_clock
from tenure.schemas.units import Millis
from tenure.services.api.replica.notifier import Notifier
from tenure.streams.journal import is_barrier
from tenure.streams.log import Log
from tenure.streams.topics import Topic

TIMEOUT_SECONDS = 5.0  # For the log, the decision service or the processor.
USUAL_LAG_SECONDS = 0.1  # Waiting this long costs less than asking Kafka for the journal's end.
ENDED_RUNS_KEPT = 10_000  # Older ones are read from SQL.
EVERY_STEP = object()
THE_LOG = "the log (Kafka, or the embedded log's disk)"

logger = logging.getLogger(__name__)


class Follower:
    def __init__(self, log: Log, replica: Replica) -> None:
        self.log = log
        self.replica = replica
        self.cluster = replica.cluster
        self.notifier = Notifier()
        self.on_step: list[Callable[[Step], None]] = []
        self._open_runs = OpenRuns(replica.cluster)
        self._ended_runs: OrderedDict[tuple[int, int], RunSummary] = OrderedDict()

    @property
    def step(self) -> int:
        return self.replica.head.step

    def now(self) -> Millis:
        return max(self.cluster.time, wall_clock())

    def recent_run(self, job: int, run: int) -> RunSummary | None:
        """A run that is in progress or ended recently. Older ones are only in SQL."""
        summary = self._open_runs.by_job.get(job)
        return summary if summary and summary.run == run else self._ended_runs.get((job, run))

    async def catch_up(self) -> None:
        """Fold all that the journal holds now. This runs once, before `follow`."""
        await self.replica.catch_up(self.log, self._on_step)

    async def follow(self) -> None:
        async with aclosing(self.replica.follow(self.log)) as steps:
            async for step in steps:
                self._on_step(step)
                await self.replica.keep_snapshot()  # An API on its own machine needs its own.

    async def wait_for_step(self, step: int) -> None:
        """Wait for a step that the caller has seen, unless the journal ends before it."""
        await self.wait_for(lambda: self.step >= step)

    async def wait_for(self, condition: Callable[[], object]) -> None:
        """Wait for something that the caller has seen in the journal, or for the journal's end."""
        if not await self.notifier.wait_until(EVERY_STEP, condition, USUAL_LAG_SECONDS):
            await self.sync()

    async def sync(self) -> None:
        """Wait until the replica has all that the journal holds now.

        Call this before denying that something exists, since another API may be ahead of this one.
        """
        last = -1
        reading = self.log.read(Topic.JOURNAL, self.replica.offset + 1)
        async with with_timeout(THE_LOG), aclosing(reading) as batches:
            async for records in batches:
                last = max([last, *(each.offset for each in records if not is_barrier(each))])
            await self.notifier.wait_until(
                EVERY_STEP, lambda: self.replica.offset >= last, float("inf")
            )

    def _on_step(self, step: Step) -> None:
        for summary in self._open_runs.fold(step):
            if summary.end is not None:
                self._ended_runs[summary.job, summary.run] = summary
        while len(self._ended_runs) > ENDED_RUNS_KEPT:
            self._ended_runs.popitem(last=False)
        for host in sorted(self.replica.assignments.changed_hosts):
            self.notifier.notify(host)
        for decision in step.decisions():
            if isinstance(decision, d.AboutJob):
                self.notifier.notify(decision.job)
        for listener in self.on_step:
            try:
                listener(step)
            except Exception:  # One listener's bug must not stop the replica.
                logger.exception("a listener in the API failed on step %d", step.number)
        self.notifier.notify(EVERY_STEP)


@asynccontextmanager
async def with_timeout(what: str, times: int = 1) -> AsyncIterator[None]:
    """Raise `Unavailable`, naming the service `what`, if the block takes too long."""
    seconds = times * TIMEOUT_SECONDS
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Unavailable(
            f"{what} did not answer within {seconds:g} s. See that it is running."
        ) from None
