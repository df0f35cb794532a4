"""Finds jobs and runs on either side of the seam: the fold has the present, and SQL the past.

SQL trails the fold, so whatever is read there first waits for the processor to reach the fold.
A view of the present never fails for that: it goes without the earlier runs that SQL cannot give.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from tenure.projections.runs import RunSummary
from tenure.projections.sql.database import Database, DatabaseUnavailable
from tenure.projections.sql.history import History, JobFilter
from tenure.projections.sql.position import Position, check_origin, read_position
from tenure.projections.state.jobs import Job
from tenure.schemas.errors import Unavailable
from tenure.schemas.jobs import JobState
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.notation import (
    RANDOM_KEY_PREFIX,
    JobId,
    format_array,
    parse_reference,
)
from tenure.schemas.units import MINUTE, Millis
from tenure.services.api.errors import NotFound
from tenure.services.api.replica.follower import Follower, with_timeout

POLL_SECONDS = 0.02
JOBS_PER_QUERY = 1000
NO_WAIT_SECONDS = 30.0

T = TypeVar("T")


# An array is in the first of these states that any of its tasks is in.
_TELLING = (
    JobState.RUNNING,
    JobState.QUEUED,
    JobState.FAILED,
    JobState.CANCELLED,
    JobState.SUCCEEDED,
)


class JobSelection(NamedTuple):
    """What a request names: one job, or all the tasks of an array."""

    jobs: Sequence[Job]
    is_array: bool = False

    @property
    def first(self) -> Job:
        return self.jobs[0]

    @property
    def telling(self) -> Job:
        """The task whose state, exit code and reason speak for all."""
        return min(self.jobs, key=lambda job: (_TELLING.index(job.state), job.held))

    @property
    def live(self) -> list[Job]:
        return [job for job in self.jobs if job.ended is None]

    @property
    def waiting(self) -> list[Job]:
        return [job for job in self.live if job.run is None]

    @property
    def running(self) -> list[Job]:
        return [job for job in self.jobs if job.run is not None]


class Lookup:
    def __init__(self, follower: Follower, database: Database) -> None:
        self._follower = follower
        self._cluster = follower.cluster
        self._database = database
        self._history = History(database)
        self._no_wait_until = 0.0

    async def history(self, past: Millis | None = None) -> History:
        """SQL, once it holds every step that the fold does, or else all up to the time `past`."""
        step = self._follower.step

        def is_enough(position: Position) -> bool:
            return position.step >= step or (past is not None and position.time > past)

        position = None
        try:
            async with with_timeout("the database"):
                while not is_enough(position := await read_position(self._database)):
                    await asyncio.sleep(POLL_SECONDS)
        except Unavailable as error:
            if position is None or isinstance(error, DatabaseUnavailable):
                raise
            raise _behind(position.step, step) from None
        if step:
            check_origin(self._database, position, self._follower.replica.head.origin)
        return self._history

    async def recent_history(self) -> History:
        """SQL, once it lacks at most the last minute. After an upgrade it starts empty."""
        return await self.history(past=self._follower.now() - MINUTE)

    async def job(self, id: int) -> Job:
        if id > self._cluster.last_job:
            await self._follower.level()
        if not 0 < id <= self._cluster.last_job:
            raise NotFound(f"there is no job {id}. `tenure jobs --all` lists them.")
        return (await self.jobs(range(id, id + 1)))[0]

    async def one(self, id: JobId) -> Job:
        """The job or task that is named. An array's id gives its first task."""
        reference = parse_reference(id)
        job = await self.job(reference.id)
        if reference.task is None:
            return job
        if job.array != job.id or not job.request.array:
            raise NotFound(f"job {job.id} is not an array, so it has no task {reference.task}.")
        if (place := job.request.array.place_of(reference.task)) is None:
            indices = format_array(job.request.array)[:MAX_TEXT_LENGTH]
            raise NotFound(f"array {job.id} has no task {reference.task}. It has {indices}.")
        return await self.job(job.id + place)

    async def named(self, id: JobId) -> JobSelection:
        job = await self.one(id)
        return (
            await self.with_tasks(job) if parse_reference(id).task is None else JobSelection([job])
        )

    async def with_tasks(self, job: Job) -> JobSelection:
        """All that its id stands for."""
        if job.array != job.id:
            return JobSelection([job])
        return JobSelection(
            await self.jobs(range(job.id, job.id + job.request.size)), is_array=True
        )

    async def jobs(self, ids: range) -> list[Job]:
        """They must exist."""
        found = {id: job for id in ids if (job := self._cluster.jobs.get(id))}
        if missing := [id for id in ids if id not in found]:
            span = range(missing[0], missing[-1] + 1)
            forgotten = await (await self._forgotten()).ended_jobs(span, JobFilter())
            found = {job.id: job for job in forgotten} | found
            if len(found) < len(ids):  # A rebuild emptied the tables after the wait.
                raise _behind((await read_position(self._database)).step, self._follower.step)
        return [found[id] for id in ids]

    async def forgotten_jobs(
        self, wanted: JobFilter, matches: Callable[[Job], bool], after: int, limit: int
    ) -> list[Job]:
        """At least the first `limit` that match, if there are so many. The fold may have some."""
        found: list[Job] = []
        while self._has_forgotten() and len(found) < limit:
            ids = range(after + 1, self._cluster.last_job + 1)
            page = await (await self._forgotten()).ended_jobs(ids, wanted, limit)
            found += filter(matches, page)
            if len(page) < limit:
                break
            after = page[-1].id
        return found

    async def jobs_with_keys(self, user: str, keys: Collection[str]) -> list[Job]:
        found = [job for key in keys if (job := self._cluster.keys.get((user, key)))]
        unknown = [key for key in keys if (user, key) not in self._cluster.keys]
        if not (unknown and self._has_forgotten()):
            return found
        ask = partial(History.ended_jobs_with_keys, user=user, keys=unknown)
        if all(key.startswith(RANDOM_KEY_PREFIX) for key in unknown):
            # Such a key is repeated only by a prompt retry, whose job the fold still has.
            return found + (await self._if_possible(ask, self._cluster.ended[0].ended) or [])
        return found + await ask(await self._forgotten())

    async def runs(self, job: int, numbers: range, *, or_fewer: bool = False) -> list[RunSummary]:
        """The fold's part is as of the call. What SQL adds has ended, and cannot change."""
        stories = {n: story for n in numbers if (story := self._follower.run_story(job, n))}
        if len(stories) < len(numbers):
            ask = partial(History.ended_runs, job=job)
            ended = await (self._if_possible(ask) if or_fewer else ask(await self.history()))
            stories = {story.run: story for story in ended or ()} | stories
        return [stories[number] for number in numbers if number in stories]

    async def runs_until_now(self, job: Job) -> list[RunSummary]:
        """They agree with the job as it is on return."""
        stories = await self.runs(job.id, range(1, job.runs + 1), or_fewer=True)
        while stories and stories[-1] != (self._recent_run(job) or stories[-1]):
            stories = await self.runs(job.id, range(1, job.runs + 1), or_fewer=True)
        return stories

    async def with_last_runs(
        self, jobs: Iterable[Job]
    ) -> AsyncIterator[tuple[Job, RunSummary | None]]:
        remaining = iter(jobs)
        while batch := list(islice(remaining, JOBS_PER_QUERY)):
            last = {job.id: job.runs for job in batch if job.runs and not self._recent_run(job)}
            older = (
                await self._if_possible(partial(History.last_runs, numbers=last)) if last else None
            )
            for job in batch:
                yield job, self._recent_run(job) or (older or {}).get(job.id)

    async def _if_possible(
        self, ask: Callable[[History], Awaitable[T]], past: Millis | None = None
    ) -> T | None:
        """If the processor lags, it is what SQL has so far. One wait in vain serves for a while."""
        if time.monotonic() >= self._no_wait_until:
            try:
                await self.history(past)
            except Unavailable:
                self._no_wait_until = time.monotonic() + NO_WAIT_SECONDS
        with suppress(Unavailable):
            async with with_timeout("the database"):
                return await ask(self._history)
        return None

    def _recent_run(self, job: Job) -> RunSummary | None:
        """Its last, if that is going on or ended lately."""
        return self._follower.run_story(job.id, job.runs)

    def _has_forgotten(self) -> bool:
        return len(self._cluster.jobs) < self._cluster.last_job

    async def _forgotten(self) -> History:
        """The fold forgets the oldest first, so there is seldom any need to wait."""
        return await self.history(past=self._cluster.ended[0].ended)


def _behind(reached: int, step: int) -> Unavailable:
    return Unavailable(
        f"the history in SQL has reached step {reached:,} of {step:,}. After an upgrade or a "
        "rebuild, try again once it has caught up. Otherwise see that the processor is running."
    )
