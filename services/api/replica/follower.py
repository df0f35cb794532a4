"""The API's own replica, kept at the journal's end, and the requests that wait on it.

The bell's subjects are a job's id, a host's name, and `EVERY_STEP`.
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

PATIENCE_SECONDS = 5.0  # with the log, the decision service or the processor
USUAL_LAG_SECONDS = 0.1  # Waiting so long costs less than asking Kafka where the journal ends.
ENDED_RUNS_KEPT = 10_000  # SQL has the rest
EVERY_STEP = object()
THE_LOG = "the log (Kafka, or the embedded log's disk)"

logger = logging.getLogger(__name__)


class Follower:
    def __init__(self, log: Log, replica: Replica) -> None:
        self.log = log
        self.replica = replica
        self.cluster = replica.cluster
        self.bell = Notifier()
        self.on_step: list[Callable[[Step], None]] = []
        self._open_runs = OpenRuns(replica.cluster)
        self._ended_runs: OrderedDict[tuple[int, int], RunSummary] = OrderedDict()

    @property
    def step(self) -> int:
        return self.replica.head.step

    def now(self) -> Millis:
        return max(self.cluster.time, wall_clock())

    def run_story(self, job: int, run: int) -> RunSummary | None:
        """A run that is going on, or that ended lately."""
        story = self._open_runs.by_job.get(job)
        return story if story and story.run == run else self._ended_runs.get((job, run))

    async def catch_up(self) -> None:
        async with aclosing(self.log.read(Topic.JOURNAL, self.replica.offset + 1)) as batches:
            async for records in batches:
                for record in records:
                    if step := self.replica.fold(record):
                        self._note(step)

    async def follow(self) -> None:
        async with aclosing(self.replica.follow(self.log)) as steps:
            async for step in steps:
                self._note(step)
                await self.replica.keep_snapshot()  # for an API on a machine of its own

    async def reach(self, step: int) -> None:
        """Wait for a step that a caller has seen, unless the journal ends before it."""
        await self.expect(lambda: self.step >= step)

    async def expect(self, probe: Callable[[], object]) -> None:
        """Wait for what a caller knows to be in the journal, unless that ends without it."""
        if not await self.bell.until(EVERY_STEP, probe, USUAL_LAG_SECONDS):
            await self.level()

    async def level(self) -> None:
        """Wait for what the journal holds now. Another API may have told the caller of it."""
        last = -1
        reading = self.log.read(Topic.JOURNAL, self.replica.offset + 1)
        async with with_timeout(THE_LOG), aclosing(reading) as batches:
            async for records in batches:
                last = max([last, *(each.offset for each in records if not is_barrier(each))])
            await self.bell.until(EVERY_STEP, lambda: self.replica.offset >= last, float("inf"))

    def _note(self, step: Step) -> None:
        for story in self._open_runs.fold(step):
            if story.end is not None:
                self._ended_runs[story.job, story.run] = story
        while len(self._ended_runs) > ENDED_RUNS_KEPT:
            self._ended_runs.popitem(last=False)
        for host in self.replica.assignments.changed_hosts:
            self.bell.ring(host)
        for decision in step.decisions():
            if isinstance(decision, d.AboutJob):
                self.bell.ring(decision.job)
        for listener in self.on_step:
            try:
                listener(step)
            except Exception:  # The view of the present must go on.
                logger.exception("the API could not take note of step %d", step.number)
        self.bell.ring(EVERY_STEP)


@asynccontextmanager
async def with_timeout(what: str, times: int = 1) -> AsyncIterator[None]:
    seconds = times * PATIENCE_SECONDS
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Unavailable(
            f"{what} did not answer within {seconds:g} s. See that it is running."
        ) from None
